"""A seekable stream over anything that can be read by range."""

import base64
import functools
import io
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO

import google_crc32c

from foldpack.records.errors import StorageError

Fetch = Callable[[int, int], bytes]  # from an offset and a length
_FIRST_BLOCK, _LARGEST_BLOCK = 256 << 10, 16 << 20


class Crc32c:
    """A running checksum, spelled as `FileInfo.checksum` is in Cloud Storage."""

    def __init__(self, blocks: Iterable[bytes] = ()) -> None:
        self._value = functools.reduce(google_crc32c.extend, blocks, 0)

    def update(self, data: bytes) -> None:
        self._value = google_crc32c.extend(self._value, data)

    @property
    def text(self) -> str:
        return base64.b64encode(self._value.to_bytes(4, "big")).decode()


def open_ranges(path: str, size: int, fetch: Fetch, checksum: str = "") -> BinaryIO:
    return io.BufferedReader(_RangeReader(path, size, fetch, checksum))


class _RangeReader(io.RawIOBase):
    """Reads blocks that grow while the reading is in order. A full pass checks the checksum."""

    def __init__(self, path: str, size: int, fetch: Fetch, checksum: str) -> None:
        self.name, self._size, self._fetch, self._checksum = path, size, fetch, checksum
        self._position = 0
        self._block, self._block_start = b"", 0
        self._checked, self._crc32c = 0, Crc32c()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = (0, self._position, self._size)[whence] + offset
        if position < 0:
            raise OSError(f"can't seek to before the start of {self.name}")
        self._position = position
        return position

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(min(self._size, _LARGEST_BLOCK)), b""))

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        if not 0 <= self._position - self._block_start < len(self._block):
            self._load(len(buffer))
        skip = self._position - self._block_start
        part = memoryview(self._block)[skip : skip + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

    def _load(self, wanted: int) -> None:
        # A short skip counts, or listing a tar would take a request for every few members.
        in_order = 0 <= self._position - self._block_start - len(self._block) <= 4 * _FIRST_BLOCK
        size = max(wanted, _FIRST_BLOCK, 4 * len(self._block) if in_order else 0)
        self._block = self._fetch(
            self._position, min(size, _LARGEST_BLOCK, self._size - self._position)
        )
        self._block_start = self._position
        if self._checksum and self._position == self._checked:
            self._checked += len(self._block)
            self._crc32c.update(self._block)
            if self._checked == self._size and self._checksum != self._crc32c.text:
                raise StorageError(
                    f"can't read {self.name}: it was damaged on the way\n  run again"
                )

"""What stores give and take. The package's docstring has the rules that all of them keep."""

import abc
import base64
import contextlib
import errno
import functools
import io
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple, Self

import google_crc32c

from foldpack.records.errors import StorageError, UnusableError

Fetch = Callable[[int, int], bytes]  # from an offset and a length
_FIRST_BLOCK, _LARGEST_BLOCK = 256 << 10, 16 << 20


class FileInfo(NamedTuple):
    path: str
    size: int
    stamp: str  # changes whenever the content may have
    checksum: str  # Cloud Storage's CRC32C, which can show files unequal but not equal; or ""
    modified: float  # seconds since the epoch


class Unusable(NamedTuple):
    """An entry that is there, but can't be read."""

    path: str
    reason: str  # such as "it's a named pipe, not a file"

    def error(self) -> UnusableError:
        error = UnusableError(f"can't read {self.path}: {self.reason}")
        error.reason = self.reason
        return error


def missing(path: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, "no such file", path)


class Listing(NamedTuple):
    """What is directly inside a folder, sorted. Folders and files are given by name."""

    folders: list[str]
    files: list[str]
    unusable: tuple[Unusable, ...] = ()


class NameSpan(NamedTuple):
    """The paths that sort after one, up to and with another. A blank is no bound."""

    after: str = ""
    until: str = ""


class Upload(abc.ABC):
    """A file being written. It appears whole on `commit`, or never.

    As a context manager it commits unless the block raises.
    """

    @abc.abstractmethod
    def write(self, data: bytes) -> None: ...

    @abc.abstractmethod
    def commit(self) -> None: ...

    @abc.abstractmethod
    def abort(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None:
            self.commit()
        else:
            self.abort()


@dataclass
class Glance:
    """Listings, shared among the many questions that recognising a source asks of a bucket."""

    most: int | None  # the names to ask for, in each folder
    listings: dict[str, Listing] = field(default_factory=dict)
    is_cut: bool = False  # whether some folder had more


current_glance: ContextVar[Glance | None] = ContextVar("glance", default=None)


@contextlib.contextmanager
def glance(most: int | None = None) -> Iterator[Glance]:
    """Meanwhile, this thread lists each folder once. Inside another glance, that one goes on."""
    token = current_glance.set(looking := current_glance.get() or Glance(most))
    try:
        yield looking
    finally:
        current_glance.reset(token)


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

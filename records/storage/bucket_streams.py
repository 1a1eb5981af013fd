"""Reading and writing an object a block at a time."""

import base64
import functools
import io
import queue
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO

import google_crc32c

from foldpack.records.errors import StorageError
from foldpack.records.storage.store import FileInfo, Upload

CHUNK = 8 << 20  # Google advises at least this, and S3 takes no part under 5 MiB
_FIRST_BLOCK, _LARGEST_BLOCK = 256 << 10, 16 << 20
_CANCEL_SECONDS = 5


def _checksum_text(crc32c: int) -> str:
    return base64.b64encode(crc32c.to_bytes(4, "big")).decode()


def checksum(blocks: Iterable[bytes]) -> str:
    return _checksum_text(functools.reduce(google_crc32c.extend, blocks, 0))


class _Pipe(io.RawIOBase):
    """A client pulls an upload from a stream, on this thread, while its writer pushes chunks."""

    def __init__(self, send: Callable[[BinaryIO], None]) -> None:
        self.chunks: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()  # b"" ends, None aborts
        self.room = threading.Semaphore(0)  # released when the client asks for a chunk
        self.failure: BaseException | None = None
        self._rest, self._position, self._ended = memoryview(b""), 0, False
        self.thread = threading.Thread(target=self._run, args=(send,), daemon=True)
        self.thread.start()

    def _run(self, send: Callable[[BinaryIO], None]) -> None:
        try:
            send(io.BufferedReader(self))
        except BaseException as error:
            self.failure = error
            self.room.release()

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        if not self._rest and not self._ended:
            self.room.release()
            if (chunk := self.chunks.get()) is None:
                raise StorageError("the upload was abandoned")  # an end would publish it
            self._rest, self._ended = memoryview(chunk), not chunk
        part = self._rest[: len(buffer)]
        self._rest = self._rest[len(buffer) :] or memoryview(b"")  # lets go of a finished chunk
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)


class BucketUpload(Upload):
    """Fills one chunk while the one before is sent. A file of one chunk takes one request."""

    def __init__(self, path: str, send: Callable[[bytes | BinaryIO], None]) -> None:
        self._path, self._send = path, send
        self._buffer = bytearray()
        self._pipe: _Pipe | None = None
        self._ended = False

    def write(self, data: bytes) -> None:
        self._require_sound()
        rest = memoryview(data)
        while len(rest) > (room := CHUNK - len(self._buffer)):
            self._buffer += rest[:room]
            rest = rest[room:]
            self._hand_over()
        self._buffer += rest

    def _hand_over(self) -> None:
        if not self._pipe:
            self._pipe = _Pipe(self._send)
            weakref.finalize(self, self._pipe.chunks.put, None)
        self._pipe.room.acquire()
        self._require_sound()
        self._pipe.chunks.put(bytes(self._buffer))
        self._buffer.clear()

    def commit(self) -> None:
        try:
            self._require_sound()
            if not self._pipe:
                self._send(bytes(self._buffer))
                return
            self._hand_over()
            self._pipe.chunks.put(b"")
            self._pipe.thread.join()
            self._require_sound()
        finally:
            self.abort()

    def abort(self) -> None:
        self._ended = True
        self._buffer.clear()
        if self._pipe:
            self._pipe.chunks.put(None)
            self._pipe.thread.join(_CANCEL_SECONDS)  # S3 bills for parts until it's told

    def _require_sound(self) -> None:
        if self._ended:
            raise StorageError(f"can't write {self._path}: its upload has ended\n  run again")
        if self._pipe and self._pipe.failure:
            raise self._pipe.failure


class BucketReader(io.RawIOBase):
    """Reads blocks that grow while the reading is in order. A full pass checks the checksum."""

    def __init__(self, file: FileInfo, fetch: Callable[[int, int], bytes]) -> None:
        self.name = file.path
        self._file, self._fetch = file, fetch
        self._position = 0
        self._block, self._block_start = b"", 0
        self._checked, self._crc32c = 0, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = (0, self._position, self._file.size)[whence] + offset
        if position < 0:
            raise OSError(f"can't seek to before the start of {self.name}")
        self._position = position
        return position

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(_LARGEST_BLOCK), b""))

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._file.size:
            return 0
        if not 0 <= self._position - self._block_start < len(self._block):
            self._load(len(buffer))
        skip = self._position - self._block_start
        part = memoryview(self._block)[skip : skip + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

    def _load(self, wanted: int) -> None:
        in_order = self._position == self._block_start + len(self._block)
        size = max(wanted, _FIRST_BLOCK, 4 * len(self._block) if in_order else 0)
        try:
            self._block = self._fetch(self._position, min(size, _LARGEST_BLOCK))
        except FileNotFoundError:
            raise StorageError(
                f"{self.name} was replaced or deleted while it was being read\n  run again"
            ) from None
        self._block_start = self._position
        if self._position == self._checked:
            self._checked += len(self._block)
            self._crc32c = google_crc32c.extend(self._crc32c, self._block)
            expected = self._file.checksum if self._checked == self._file.size else ""
            if expected and expected != _checksum_text(self._crc32c):
                raise StorageError(
                    f"can't read {self.name}: it was damaged on the way\n  run again"
                )

"""Writing an object a chunk at a time, through a client that wants a stream to read."""

import io
import queue
import threading
import weakref
from collections.abc import Callable
from typing import Any, BinaryIO

from foldpack.records.errors import StorageError
from foldpack.records.storage.store import Upload

CHUNK = 8 << 20  # Google advises at least this, and S3 takes no part under 5 MiB
_CANCEL_SECONDS = 5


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

"""What every service's buckets share: flat names seen as folders, uploads in chunks, one client."""

import abc
import contextlib
import functools
import io
import mimetypes
import os
import queue
import re
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, ClassVar, Self, cast

from foldpack.records import errors
from foldpack.records.errors import InputError, MissingBucketError, StorageError, UnreachableError
from foldpack.records.storage import store
from foldpack.records.storage.store import FileInfo, Listing, NameSpan, Upload, missing, open_ranges

CHUNK = 8 << 20  # Google advises at least this, and S3 takes no part under 5 MiB
_CANCEL_SECONDS = 5
WRITER = "foldpack-writer"  # the metadata key by which a write knows its own earlier attempt
CONNECTIONS = 64  # several `overlapped` maps can run at once
CONNECT_SECONDS, SILENT_SECONDS = 10, 60
_PATIENCE = "FOLDPACK_RETRY_SECONDS"
_PLACEHOLDERS = ("/", "_$folder$")  # end the objects that the console and Hadoop make for folders
_WHOLE = NameSpan()
_clients: dict[tuple[object, ...], "Buckets"] = {}
_locks: dict[tuple[object, ...], threading.Lock] = {}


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


class _Upload(Upload):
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


def no_bucket(path: str) -> StorageError:
    return MissingBucketError(f"there is no bucket {top(path)}\n  check its name")


def unreachable(action: str, path: str, cause: str) -> StorageError:
    remedy = "retries didn't help: check the network and run again; finished shards are reused"
    return UnreachableError(f"can't {action} {path}: {cause}\n  {remedy}")


def split(path: str) -> tuple[str, str]:
    """A URI's bucket and object name."""
    bucket, _, name = path.partition("://")[2].partition("/")
    return bucket, name


def top(path: str) -> str:
    return "/".join(path.split("/", 3)[:3])


def patience() -> float:
    """For how many seconds a request is retried."""
    try:
        return float(os.environ.get(_PATIENCE, 120))
    except ValueError:
        raise StorageError(f"{_PATIENCE} isn't a number of seconds: correct or unset it") from None


def content_type(path: str) -> str:
    kind, packing = mimetypes.guess_type(path.rpartition("/")[2])
    return kind if kind and not packing else "application/octet-stream"


def _names_a_file(path: str) -> bool:
    """Other names get a 400 from the service, or address something else."""
    name = split(path)[1]
    is_odd = name in ("", ".", "..") or re.search(r"[\r\n\0\ud800-\udfff]", name)
    return not is_odd and len(name.encode()) <= 1024 and not name.endswith(_PLACEHOLDERS)


def _listing(folder: str, entries: list[FileInfo | str]) -> Listing:
    skip = len(folder.rstrip("/")) + 1
    folders = {entry[skip:-1] for entry in entries if isinstance(entry, str)} - {""}
    paths = (entry.path for entry in entries if isinstance(entry, FileInfo))
    files = (path[skip:] for path in paths if not path.endswith(_PLACEHOLDERS))
    return Listing(sorted(folders), sorted(files))


class Buckets(abc.ABC):
    """A service adds its requests. Each raises FileNotFoundError for a 404, or StorageError."""

    SETTINGS: ClassVar[tuple[str, ...]]  # the environment variables that a client is made from
    FAILURES: ClassVar[tuple[type[Exception], ...]]  # what the client raises

    def __init__(self) -> None:
        self._known: set[str] = set()  # the buckets that have been seen to exist

    @abc.abstractmethod
    def _failure(self, action: str, path: str, error: Exception) -> Exception: ...

    @abc.abstractmethod
    def _describe(self, path: str) -> FileInfo: ...

    @abc.abstractmethod
    def _list(
        self, folder: str, deep: bool, most: int | None, span: NameSpan
    ) -> Iterator[FileInfo | str]:
        """The objects whose URIs start with `folder`, and unless `deep`, the inner folders'.

        Those outside the span may be left out.
        """

    @abc.abstractmethod
    def _get(self, path: str, offset: int, length: int | None, stamp: str | None) -> bytes:
        """A range. Given a stamp, an object that has another one counts as missing."""

    @abc.abstractmethod
    def _put(self, path: str, content: bytes | BinaryIO) -> None:
        """Store bytes in one request, or a stream in chunks. If it raises, nothing appears."""

    @abc.abstractmethod
    def _put_new(self, path: str, data: bytes, writer: str) -> bool:
        """Store bytes unless there is an object, and tell whether the object is `writer`'s."""

    @abc.abstractmethod
    def _copy_new(self, source: str, target: str) -> None: ...

    @abc.abstractmethod
    def _delete(self, path: str) -> None: ...

    @abc.abstractmethod
    def _start_and_cancel_upload(self, path: str) -> None: ...

    @abc.abstractmethod
    def _create_bucket(self, path: str, project: str | None) -> None: ...

    @classmethod
    def of_this_process(cls) -> Self:
        """A forked worker must share neither its parent's connections, nor a lock that was held."""
        key = (cls, os.getpid(), *map(os.environ.get, (_PATIENCE, *cls.SETTINGS)))
        with _locks.setdefault(key, threading.Lock()):
            if key not in _clients:
                _clients[key] = cls()
            return cast(Self, _clients[key])

    @contextlib.contextmanager
    def _explained(self, action: str, path: str) -> Iterator[None]:
        try:
            yield
        except self.FAILURES as error:
            raise self._failure(action, path, error) from error
        self._known.add(top(path))

    def _missing(self, path: str) -> FileNotFoundError:
        """The error for a 404, which a missing bucket also answers with."""
        if top(path) not in self._known:
            try:
                self.is_folder(top(path))
            except (MissingBucketError, UnreachableError):
                raise
            except StorageError:
                pass  # it's there, though this account may not list it
            self._known.add(top(path))
        return missing(path)

    def stat(self, path: str) -> FileInfo | None:
        try:
            return self._describe(path) if _names_a_file(path) else None
        except FileNotFoundError:
            return None

    def _entries(
        self, folder: str, deep: bool = True, most: int | None = None, span: NameSpan = _WHOLE
    ) -> Iterator[FileInfo | str]:
        folder = folder.rstrip("/")
        if folder == top(folder) or _names_a_file(folder):
            yield from self._list(f"{folder}/", deep, most, span)

    def names_after(self, folder: str, after: str, most: int) -> list[str]:
        """The first few paths in a folder from about there on, in one request."""
        found = self._entries(folder, True, most, NameSpan(after))
        return [file.path for file in found if isinstance(file, FileInfo)]

    def within(self, folder: str, span: NameSpan) -> Iterator[FileInfo]:
        """Walk one span of a folder, so that many workers can list it at once."""
        for file in cast(Iterator[FileInfo], self._entries(folder, span=span)):
            is_inside = span.after < file.path <= (span.until or file.path)
            if is_inside and not file.path.endswith(_PLACEHOLDERS):
                yield file

    def is_folder(self, path: str) -> bool:
        return bool(list(self._entries(path, most=1))) or path.rstrip("/") == top(path)

    def children(self, folder: str) -> Listing:
        glance = store.current_glance.get() or store.Glance(None)
        if folder not in glance.listings:
            entries = list(self._entries(folder, deep=False, most=glance.most))
            glance.is_cut |= glance.most is not None and len(entries) >= glance.most
            glance.listings[folder] = _listing(folder, entries)
        return glance.listings[folder]

    def folders_starting(self, folder: str, start: str) -> list[str]:
        entries = self._list(f"{folder.rstrip('/')}/{start}", False, None, _WHOLE)
        return _listing(folder, list(entries)).folders

    def batches(self, folder: str, most: int | None) -> Iterator[Listing]:
        yield self.children(folder)

    def walk(self, folder: str, enter: Callable[[str], bool]) -> Iterator[FileInfo]:
        start = len(folder.rstrip("/"))

        @functools.lru_cache(maxsize=1024)  # a folder's objects are listed together
        def entered(inner: str) -> bool:
            return len(inner) <= start or (entered(inner.rpartition("/")[0]) and enter(inner))

        return (one for one in self.within(folder, _WHOLE) if entered(one.path.rpartition("/")[0]))

    def read(self, path: str, offset: int, length: int | None) -> bytes:
        if not _names_a_file(path) or (length == 0 and not self.stat(path)):
            raise missing(path)
        return b"" if length == 0 else self._get(path, offset, length, None)

    def open_read(self, path: str) -> BinaryIO:
        if not _names_a_file(path):
            raise missing(path)
        file = self._describe(path)

        def fetch(offset: int, length: int) -> bytes:
            try:
                return self._get(path, offset, length, file.stamp)
            except errors.UnusableError:
                raise
            except FileNotFoundError:
                raise StorageError(
                    f"{path} was replaced or deleted while it was being read\n  run again"
                ) from None

        return open_ranges(path, file.size, fetch, file.checksum)

    def create(self, path: str) -> Upload:
        return _Upload(path, functools.partial(self._put, path))

    def write_new(self, path: str, data: bytes) -> bool:
        return self._put_new(path, data, uuid.uuid4().hex)

    def link_new(self, source: str, target: str) -> None:
        try:
            self._copy_new(source, target)
        except FileNotFoundError:
            if not self.stat(target):
                raise self._missing(source) from None

    def delete(self, path: str) -> None:
        if _names_a_file(path):
            with contextlib.suppress(FileNotFoundError):
                self._delete(path)

    def check_writable(self, folder: str, create_bucket: bool, project: str | None) -> None:
        # The service checks the permission at the start, and a cancelled upload leaves nothing.
        probe = f"{folder.rstrip('/')}/_work/probe"
        try:
            try:
                self._start_and_cancel_upload(probe)
            except MissingBucketError as error:
                if not create_bucket:
                    raise errors.NoBucketError(f"{error}, or give --create-bucket") from None
                self._create_bucket(folder, project)
                self._start_and_cancel_upload(probe)
        except UnreachableError:
            raise
        except StorageError as error:
            raise InputError(str(error).replace("/_work/probe", "", 1)) from error

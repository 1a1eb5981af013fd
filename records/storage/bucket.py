"""What every service's buckets share: flat names seen as folders, and one client per process."""

import abc
import contextlib
import functools
import mimetypes
import os
import threading
import uuid
from collections.abc import Callable, Iterator
from typing import BinaryIO, ClassVar, Self, cast

from foldpack.records.errors import (
    InputError,
    MissingBucketError,
    NoBucketError,
    StorageError,
    UnreachableError,
    UnusableError,
)
from foldpack.records.storage import glances
from foldpack.records.storage.bucket_tree import BucketTree, is_placeholder, listing
from foldpack.records.storage.bucket_upload import BucketUpload
from foldpack.records.storage.range_reader import open_ranges
from foldpack.records.storage.store import WHOLE, FileInfo, Listing, NameSpan, Tree, Upload, missing

WRITER = "foldpack-writer"  # the metadata key by which a write knows its own earlier attempt
CONNECTIONS = 64  # several `overlapped` maps can run at once
CONNECT_SECONDS, SILENT_SECONDS = 10, 60
_PATIENCE = "FOLDPACK_RETRY_SECONDS"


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
    try:
        name = split(path)[1].encode()
    except UnicodeEncodeError:
        return False
    if name in (b"", b".", b"..") or len(name) > 1024 or is_placeholder(path):
        return False
    return not any(character in name for character in b"\r\n\0")


def _listing(folder: str, entries: list[FileInfo | str]) -> Listing:
    skip = len(folder.rstrip("/")) + 1
    folders = {entry[skip:-1] for entry in entries if isinstance(entry, str)}
    return listing(folders, (e.path[skip:] for e in entries if isinstance(e, FileInfo)))


class Buckets(abc.ABC):
    """A service adds its requests. Each raises FileNotFoundError for a 404, or StorageError."""

    SETTINGS: ClassVar[tuple[str, ...]]  # the environment variables that a client is made from

    def __init__(self) -> None:
        self._known: set[str] = set()  # the buckets that have been seen to exist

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
        key = (cls, *map(os.environ.get, (_PATIENCE, *cls.SETTINGS)))
        with _lock:
            if key not in _clients:
                _clients[key] = cls()
            return cast(Self, _clients[key])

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
        self, folder: str, deep: bool = True, most: int | None = None, span: NameSpan = WHOLE
    ) -> Iterator[FileInfo | str]:
        folder = folder.rstrip("/")
        if folder == top(folder) or _names_a_file(folder):
            yield from self._list(f"{folder}/", deep, most, span)

    def _objects(self, folder: str, span: NameSpan = WHOLE) -> Iterator[FileInfo]:
        found = self._entries(folder, span=span)
        return (entry for entry in found if isinstance(entry, FileInfo) and span.has(entry.path))

    def names_after(self, folder: str, after: str, most: int) -> list[str]:
        found = self._entries(folder, True, most, NameSpan(after))
        return [file.path for file in found if isinstance(file, FileInfo)]

    def is_folder(self, path: str) -> bool:
        return bool(list(self._entries(path, most=1))) or path.rstrip("/") == top(path)

    def children(self, folder: str) -> Listing:
        glance = glances.current.get() or glances.Glance(None)
        if folder not in glance.listings:
            entries = list(self._entries(folder, deep=False, most=glance.most))
            glance.is_cut |= glance.most is not None and len(entries) >= glance.most
            glance.listings[folder] = _listing(folder, entries)
        return glance.listings[folder]

    def folders_starting(self, folder: str, start: str) -> list[str]:
        entries = self._list(f"{folder.rstrip('/')}/{start}", False, None, WHOLE)
        return _listing(folder, [entry for entry in entries if isinstance(entry, str)]).folders

    def batches(self, folder: str, most: int | None) -> Iterator[Listing]:
        yield self.children(folder)

    def walk(
        self, folder: str, enter: Callable[[str], bool], span: NameSpan = WHOLE
    ) -> Iterator[FileInfo]:
        start = len(folder.rstrip("/"))

        @functools.lru_cache(maxsize=1024)  # a folder's objects are listed together
        def entered(inner: str) -> bool:
            return len(inner) <= start or (entered(inner.rpartition("/")[0]) and enter(inner))

        for file in self._objects(folder, span):
            if not is_placeholder(file.path) and entered(file.path.rpartition("/")[0]):
                yield file

    def tree(self, folder: str) -> Tree:
        return BucketTree(folder, self._objects(folder), outside=self)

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
            except UnusableError:
                raise
            except FileNotFoundError:
                raise StorageError(
                    f"{path} was replaced or deleted while it was being read\n  run again"
                ) from None

        return open_ranges(path, file.size, fetch, file.checksum)

    def create(self, path: str) -> Upload:
        return BucketUpload(path, functools.partial(self._put, path))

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

    def delete_empty_folders(self, folder: str) -> None:  # noqa: B027
        """A bucket's folders go with their last object."""

    def flush_folder(self, folder: str) -> None:  # noqa: B027
        """An object is durable once it's visible."""

    def check_writable(self, folder: str, create_bucket: bool, project: str | None) -> None:
        # The service checks the permission at the start, and a cancelled upload leaves nothing.
        probe = f"{folder.rstrip('/')}/_work/probe"
        try:
            try:
                self._start_and_cancel_upload(probe)
            except MissingBucketError as error:
                if not create_bucket:
                    raise NoBucketError(f"{error}, or give --create-bucket") from None
                self._create_bucket(folder, project)
                self._start_and_cancel_upload(probe)
        except UnreachableError:
            raise
        except StorageError as error:
            raise InputError(str(error).replace("/_work/probe", "", 1)) from error


_lock = threading.Lock()
_clients: dict[tuple[object, ...], Buckets] = {}


def _after_fork() -> None:
    """A forked worker must not share its parent's connections, or a lock that a thread held."""
    global _lock
    _lock = threading.Lock()
    _clients.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

"""Bytes at a path, whichever store holds them: a disk, or a bucket of one of `_SERVICES`.

Only this package knows how a store is reached. Other code may ask `is_remote`, to choose how many
requests to make at once, and `scheme`, where another program has to open the path.

Every store keeps these rules, which tests/records/storage/test_contract.py checks:

- Functions take paths that `normalise` has made. Paths are literal, except in `glob`.
- A missing file raises FileNotFoundError. A store's own failure raises StorageError, so that it's
  never mistaken for a bad image.
- An entry that is there but can't be used, such as a broken link, a named pipe or a closed folder,
  costs only itself. It is an `Unusable`, with its path and the reason: `walk` hands it to
  `unusable`, and `children` lists it apart. `stat` gives None for it, and reading it raises
  UnusableError with the same reason. A closed folder is also among `children`'s folders, so that
  nobody takes it for absent.
- A file that is written appears whole or not at all.

A new store is one module with a `ReadableStore`, and a `WritableStore` if it can be one. For a
service's buckets, that is a subclass of `bucket.Buckets` called `Service`, and a line in
`_SERVICES`.
"""

import fnmatch
import importlib
import os
import posixpath
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, BinaryIO, TypeVar

from foldpack.records.errors import InputError, StorageError
from foldpack.records.storage.disk import CLOSED, PARTIAL, Disk
from foldpack.records.storage.store import (
    FileInfo,
    Listing,
    ReadableStore,
    Tree,
    Unusable,
    Upload,
    WritableStore,
)

if TYPE_CHECKING:
    from foldpack.records.storage.bucket import Buckets

__all__ = ["PARTIAL", "FileInfo", "Listing", "Tree", "Unusable", "Upload"]

T = TypeVar("T")
R = TypeVar("R")

# A scheme's module is imported on first use, since client libraries are slow to import.
_SERVICES = {"gs": "gcs", "s3": "s3"}
_REMOTE = tuple(f"{scheme}://" for scheme in _SERVICES)
_DISK = Disk()
_REQUESTS_AT_ONCE = 16
_BYTES_AHEAD = 64 << 20


def is_remote(path: str) -> bool:
    return path.startswith(_REMOTE)


def scheme(path: str) -> str:
    """Such as "gs"; "" for a path on a disk."""
    return path.partition("://")[0] if is_remote(path) else ""


def _store(path: str) -> "Disk | Buckets":
    if not path.startswith(_REMOTE):
        return _DISK
    service: type[Buckets] = importlib.import_module(
        f"{__name__}.{_SERVICES[scheme(path)]}"
    ).Service
    return service.of_this_process()


def _reader(path: str) -> ReadableStore:
    return _store(path)


def _writer(path: str) -> WritableStore:
    return _store(path)


def normalise(path: str | os.PathLike[str]) -> str:
    """Return an absolute path or a bucket's URI, without a trailing slash."""
    text = os.fspath(path)
    uri = re.match(r"([A-Za-z][A-Za-z0-9+.-]+)://", text)
    if not uri:
        if (start := text.partition(":/"))[1] and start[0] in _SERVICES:
            return normalise(f"{start[0]}://{start[2]}")  # pathlib drops one of a URI's slashes
        return os.path.abspath(os.path.expanduser(text))
    if (prefix := uri[0].lower()) not in _REMOTE:
        places = "a disk, or to " + " or ".join(_REMOTE)
        raise InputError(f"{uri[0]} isn't supported ({text}): copy the files to {places}")
    if not text[uri.end() :].split("/")[0]:
        raise InputError(f"{text} names no bucket: write {prefix}BUCKET/PATH")
    return prefix + text[uri.end() :].rstrip("/")


def shown(path: str) -> str:
    """A path as people would type it: relative, where it's under the current folder."""
    if is_remote(path) or not is_inside(path, here := os.getcwd()) or here == "/":
        return path
    return os.path.relpath(path, here)


def join(folder: str, *names: str) -> str:
    return "/".join((folder.rstrip("/"), *names))


def parent(path: str) -> str:
    if is_remote(path) and path.count("/") == 2:
        return path
    return posixpath.dirname(path)


def name(path: str) -> str:
    return posixpath.basename(path)


def is_inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def relative(path: str, folder: str) -> str:
    return path[len(folder.rstrip("/")) + 1 :]


def stat(path: str) -> FileInfo | None:
    """Describe a regular file; None for a folder or nothing."""
    return _reader(path).stat(path)


def is_folder(path: str) -> bool:
    return _reader(path).is_folder(path)


def children(folder: str) -> Listing:
    """The names in a folder; none if it's missing."""
    return _reader(folder).children(folder)


def walk(
    folder: str,
    enter: Callable[[str], bool] = lambda _: True,
    unusable: Callable[[Unusable], object] | None = None,
) -> Iterator[FileInfo]:
    """Every file under a folder, in no set order, skipping the folders that `enter` declines.

    With no `unusable` to tell, a closed folder raises, since it may hide any number of files.
    """
    for entry in _reader(folder).walk(folder, enter):
        if isinstance(entry, FileInfo):
            yield entry
        elif unusable:
            unusable(entry)
        elif entry.reason == CLOSED:
            raise StorageError(f"can't list {entry.path}: {CLOSED}\n  check its permissions")


def tree(folder: str) -> Tree:
    return _reader(folder).tree(folder)


def glob(pattern: str) -> list[FileInfo]:
    """The files that match, by path. A file with exactly that name wins over the pattern."""
    if literal := stat(pattern):
        return [literal]
    if not (magic := re.search(r"[*?\[]", pattern)):
        return []
    root = pattern[: pattern.rfind("/", 0, magic.start())] or "/"
    parts = relative(pattern, root).split("/")

    def matches(path: str) -> bool:
        return all(map(fnmatch.fnmatchcase, relative(path, root).split("/"), parts))

    def depth(path: str) -> int:
        return relative(path, root).count("/") + 1

    files = walk(root, lambda folder: depth(folder) < len(parts) and matches(folder))
    return sorted(f for f in files if depth(f.path) == len(parts) and matches(f.path))


def read(path: str, offset: int = 0, length: int | None = None) -> bytes:
    """Read a file, or a range of it. A range past the end comes back short."""
    return _reader(path).read(path, offset, length)


def open_read(path: str) -> BinaryIO:
    """Open a buffered, seekable stream."""
    return _reader(path).open_read(path)


def checksum(blocks: Iterable[bytes]) -> str:
    """What `FileInfo.checksum` would be for these bytes in Cloud Storage."""
    from foldpack.records.storage import bucket_streams

    return bucket_streams.checksum(blocks)


def create(path: str) -> Upload:
    """Start a file that appears whole or not at all, replacing any of that name."""
    return _writer(path).create(path)


def write(path: str, data: bytes) -> None:
    with create(path) as upload:
        upload.write(data)


def write_new(path: str, data: bytes) -> bool:
    """Create a file atomically, unless there is one. Of racing callers, one is told True."""
    return _writer(path).write_new(path, data)


def link_new(source: str, target: str) -> None:
    """Hard-link a file, or copy it on the server, unless the target is already there."""
    _writer(target).link_new(source, target)


def delete(path: str) -> None:
    """Delete a file, if it's there."""
    _writer(path).delete(path)


def delete_empty_folders(folder: str) -> None:
    _writer(folder).delete_empty_folders(folder)


def flush_folder(folder: str) -> None:
    """Make the names in a folder outlast a power cut."""
    _writer(folder).flush_folder(folder)


def check_writable(folder: str, create_bucket: bool = False, project: str | None = None) -> None:
    """Raise InputError, quickly and leaving nothing behind, if a folder can't be written to."""
    _writer(folder).check_writable(folder, create_bucket, project)


def overlapped(
    request: Callable[[T], R],
    items: Iterable[T],
    near: str,
    size: Callable[[T], int] = lambda _: 0,
) -> Iterator[R]:
    """Map in order. If `near` is in a bucket, requests run ahead, within a budget of bytes."""
    if not is_remote(near):
        yield from map(request, items)
        return
    pending: deque[tuple[Future[R], int]] = deque()
    ahead = 0
    pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE)
    try:
        for item in items:
            pending.append((pool.submit(request, item), size(item)))
            ahead += pending[-1][1]
            while pending and (len(pending) > 4 * _REQUESTS_AT_ONCE or ahead > _BYTES_AHEAD):
                future, taken = pending.popleft()
                ahead -= taken
                yield future.result()
        while pending:
            yield pending.popleft()[0].result()
    finally:
        pool.shutdown(cancel_futures=True)


def each(request: Callable[[str], object], paths: Iterable[str]) -> None:
    """Make one request per path, overlapped in a bucket."""
    if paths := list(paths):
        deque(overlapped(request, paths, paths[0]), maxlen=0)

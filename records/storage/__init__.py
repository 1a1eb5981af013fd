"""Bytes at a path, whichever store holds them: a disk, a bucket, or an archive in either.

Only this package knows how a store is reached. Other code may ask `is_remote`, to choose how many
requests to make at once, and `scheme`, where another program has to open the path.

Every store keeps these rules, which tests/records/storage/test_contract.py checks:

- Functions take paths that `normalise` has made. Paths are literal, except in `glob`.
- A missing file raises FileNotFoundError. A store's own failure raises StorageError, so that it's
  never mistaken for a bad image.
- An entry that is there but can't be used, such as a broken link, a named pipe, a closed folder or
  an encrypted member, costs only itself. It is an `Unusable`, with its path and the reason: `walk`
  hands it to `unusable`, and `children` lists it apart. `stat` gives None for it, and reading it
  raises UnusableError with the same reason. A closed folder is also among `children`'s folders, so
  that nobody takes it for absent.
- A file that is written appears whole or not at all.

An archive is a folder to whoever names it, or a path through it. A listing of the folder around it
shows a file, and doesn't go in.

A new service's buckets are a subclass of `bucket.Buckets`, and an entry in `paths.SERVICES`.
"""

import fnmatch
import hashlib
import os
import re
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, BinaryIO, TypeVar

from foldpack.records import cores
from foldpack.records.errors import InputError, StorageError
from foldpack.records.storage import archives, disk
from foldpack.records.storage.disk import CLOSED, PARTIAL, Disk
from foldpack.records.storage.paths import billed_to as billed_to
from foldpack.records.storage.paths import buckets_of as buckets_of
from foldpack.records.storage.paths import is_inside, join, name, normalise, parent, relative, shown
from foldpack.records.storage.paths import is_remote as is_remote
from foldpack.records.storage.paths import scheme as scheme
from foldpack.records.storage.paths import store_of as store_of
from foldpack.records.storage.store import Crc32c as Crc32c
from foldpack.records.storage.store import FileInfo, Listing, NameSpan, Unusable, Upload, glance

if TYPE_CHECKING:
    from foldpack.records.storage.bucket import Buckets

__all__ = ["CLOSED", "PARTIAL", "FileInfo", "Listing", "NameSpan", "Unusable", "Upload"]
__all__ += ["glance", "is_inside", "join", "name", "normalise", "parent", "relative", "shown"]

T = TypeVar("T")
R = TypeVar("R")

_REQUESTS_AT_ONCE = 16
_BLOCK = 1 << 20


def _reader(path: str) -> "archives.Archive | Disk | Buckets":
    return archives.holding(path) or store_of(path)


def _file_reader(path: str) -> "archives.Archive | Disk | Buckets":
    """An archive's own bytes lie in the store around it."""
    return archives.holding(path.rpartition("/")[0]) or store_of(path)


def _writer(path: str) -> "Disk | Buckets":
    if archive := archives.holding(path.rpartition("/")[0]):
        raise InputError(
            f"can't write in {shown(archive.path)}: an archive is only read\n  choose a folder"
        )
    return store_of(path)


def stat(path: str) -> FileInfo | None:
    """Describe a regular file; None for a folder or nothing."""
    return _reader(path).stat(path)


def is_folder(path: str) -> bool:
    return _reader(path).is_folder(path)


def children(folder: str) -> Listing:
    """The names in a folder; none if it's missing."""
    return _reader(folder).children(folder)


def folders_starting(folder: str, start: str) -> list[str]:
    """Some of `children`'s folders, for which a bucket needn't list the rest."""
    if archive := archives.holding(folder):
        return [name for name in archive.children(folder).folders if name.startswith(start)]
    return store_of(folder).folders_starting(folder, start)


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
    return _file_reader(path).read(path, offset, length)


def open_read(path: str) -> BinaryIO:
    """Open a buffered, seekable stream."""
    return _file_reader(path).open_read(path)


def bring(path: str, local: str) -> None:
    """Give a file a name on this machine's disk too: as a link, or from a bucket as a copy."""
    with open_read(path) as stream:
        if is_remote(path):
            with open(local, "wb") as copy:
                shutil.copyfileobj(stream, copy, 1 << 23)
        else:
            os.symlink(path, local)


def blocks(path: str) -> Iterator[bytes]:
    with open_read(path) as stream:
        yield from iter(lambda: stream.read(_BLOCK), b"")


def sha256(path: str) -> str:
    digest = hashlib.sha256()
    for block in blocks(path):
        digest.update(block)
    return digest.hexdigest()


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
    if not is_remote(folder):  # a bucket's go with their last object
        disk.delete_empty_folders(folder)


def delete_all(paths: Iterable[str], tidying: str) -> None:
    """Delete files, and then whatever that leaves empty of a folder."""
    each(delete, paths)
    delete_empty_folders(tidying)


def flush_names(paths: Iterable[str]) -> None:
    """Make these entries of their folders outlast a power cut, as a bucket's do anyway."""
    for folder in dict.fromkeys(map(parent, paths)):
        if not is_remote(folder):
            disk.flush_folder(folder)


def check_writable(folder: str, create_bucket: bool = False, project: str | None = None) -> None:
    """Raise InputError, quickly and leaving nothing behind, if a folder can't be written to."""
    _writer(f"{folder}/").check_writable(folder, create_bucket, project)


def overlapped(
    request: Callable[[T], R],
    items: Iterable[T],
    near: str,
    size: Callable[[T], int] = lambda _: 0,
) -> Iterator[R]:
    """Map in order. If `near` is in a bucket, requests run ahead, within a budget of bytes."""
    if is_remote(near):
        yield from cores.mapped(request, items, _REQUESTS_AT_ONCE, size)
    else:
        yield from map(request, items)


def each(request: Callable[[str], object], paths: Iterable[str]) -> None:
    """Make one request per path, overlapped in a bucket."""
    if paths := list(paths):
        deque(overlapped(request, paths, paths[0]), maxlen=0)

"""Storage on a local or mounted disk."""

import contextlib
import errno
import os
import shutil
import stat
import uuid
from collections.abc import Callable, Iterator
from typing import BinaryIO

from foldpack.records.errors import InputError, StorageError
from foldpack.records.storage.store import FileInfo, Listing, Unusable, Upload, missing

PARTIAL = ".partial"
CLOSED = "it's a folder that you have no permission to open"
_ABSENT = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.ELOOP}
_NO_HARD_LINKS = {errno.EPERM, errno.EXDEV, errno.EMLINK, errno.ENOSYS, errno.EOPNOTSUPP}
_NOT_FILES = {stat.S_IFIFO: "a named pipe", stat.S_IFSOCK: "a socket"}
_READING = os.O_RDONLY | os.O_NONBLOCK  # or opening a named pipe waits for a writer
_NAMES_AT_ONCE = 10_000  # so that a glance at a huge folder is quick
_BUFFER = 1 << 20
_WRITE_BACK = 8 << 20
_REMEDIES = {
    errno.ENOSPC: "free some space and run again; finished shards are reused",
    errno.EDQUOT: "free some space and run again; finished shards are reused",
    errno.EACCES: "check its permissions, and those of the folders above it",
    errno.EEXIST: "something else is in the way: move it",
    errno.EROFS: "choose a place that isn't read-only",
}


def _failure(action: str, path: str, error: OSError) -> StorageError:
    remedy = _REMEDIES.get(error.errno or 0, "check the disk and run again")
    return StorageError(f"can't {action} {path}: {error.strerror or error}\n  {remedy}")


def _fault(path: str) -> str | None:
    """Why an entry can't be used. None for a file, a folder that opens, or nothing at all."""
    try:
        kind = stat.S_IFMT(os.stat(path).st_mode)
    except OSError as error:
        if not os.path.islink(path):
            return None if error.errno in _ABSENT else f"it can't be reached: {error.strerror}"
        if error.errno == errno.ELOOP:
            return "it's a link that leads round in a circle"
        end = "isn't there" if error.errno in _ABSENT else f"can't be reached: {error.strerror}"
        return f"it's a link to {os.readlink(path)}, which {end}"
    if kind == stat.S_IFDIR:
        return None if os.access(path, os.R_OK | os.X_OK) else CLOSED
    return None if kind == stat.S_IFREG else f"it's {_NOT_FILES.get(kind, 'a device')}, not a file"


def _open(path: str) -> tuple[int, int]:
    """A regular file's descriptor and size."""
    try:
        descriptor = os.open(path, _READING)
    except OSError as error:
        if error.errno not in _ABSENT and error.errno != errno.ENXIO:  # as a socket answers
            raise _failure("read", path, error) from error
    else:
        if stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
            return descriptor, status.st_size
        os.close(descriptor)
    raise Unusable(path, reason).error() if (reason := _fault(path)) else missing(path)


def _info(path: str, status: os.stat_result) -> FileInfo:
    # ctime too, since `cp -p` and rsync can replace a file and keep its mtime.
    stamp = f"{status.st_mtime_ns:x}-{status.st_ctime_ns:x}"
    return FileInfo(path, status.st_size, stamp, "", status.st_mtime)


class _DiskUpload(Upload):
    def __init__(self, path: str, place: Callable[[str, str], None] = os.replace) -> None:
        self._path, self._place = path, place
        self._partial = f"{path}.{uuid.uuid4().hex[:8]}{PARTIAL}"
        self._unsynced = 0
        # A file that is to have such a name is read back by this run alone, best from memory.
        self._lasting = not path.endswith(PARTIAL)
        try:
            try:
                self._file = self._open()
            except FileNotFoundError:  # another run tidied the empty folder away just then
                self._file = self._open()
        except OSError as error:
            raise _failure("write", path, error) from error

    def _open(self) -> BinaryIO:
        os.makedirs(os.path.dirname(self._path), exist_ok=True)
        return open(self._partial, "xb", buffering=_BUFFER)

    def write(self, data: bytes) -> None:
        try:
            self._unsynced += self._file.write(data)
            if self._lasting and self._unsynced > _WRITE_BACK and hasattr(os, "posix_fadvise"):
                # Starts the disk on what is written, so that the fsync has little to wait for.
                os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                self._unsynced = 0
        except OSError as error:
            self.abort()
            raise _failure("write", self._path, error) from error

    def commit(self) -> None:
        try:
            self._file.flush()
            if self._lasting:
                os.fsync(self._file.fileno())
            self._file.close()
            self._place(self._partial, self._path)
        except FileExistsError:
            raise
        except OSError as error:
            raise _failure("write", self._path, error) from error
        finally:
            self.abort()

    def abort(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
        with contextlib.suppress(OSError):
            os.unlink(self._partial)


def _place_new(partial: str, path: str) -> None:
    """Give a finished file its name, or raise FileExistsError."""
    try:
        os.link(partial, path)
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        # Without hard links (exFAT, mounted drives) the claim and the content are two steps.
        # A crash between them leaves an empty file, which readers take for an abandoned one.
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY))
        os.replace(partial, path)


class Disk:
    def stat(self, path: str) -> FileInfo | None:
        try:
            status = os.stat(path)
        except ValueError:  # a NUL in the name
            return None
        except OSError as error:
            if error.errno in _ABSENT:
                return None
            raise _failure("read", path, error) from error
        return _info(path, status) if stat.S_ISREG(status.st_mode) else None

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def children(self, folder: str) -> Listing:
        (found,) = self.batches(folder, None)
        return Listing(sorted(found.folders), sorted(found.files), tuple(sorted(found.unusable)))

    def batches(self, folder: str, most: int | None) -> Iterator[Listing]:
        """A folder's files in no order, that many at a time. The last has its other entries."""
        folders: list[str] = []
        files: list[str] = []
        unusable = []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if len(files) == most:
                        yield Listing([], files)
                        files = []
                    if entry.is_file(follow_symlinks=False):  # which costs no system call
                        files.append(entry.name)
                        continue
                    if reason := _fault(entry.path):
                        unusable.append(Unusable(entry.path, reason))
                    if os.path.isdir(entry.path):
                        folders.append(entry.name)
                    elif not reason:
                        files.append(entry.name)
        except ValueError:  # a NUL in the name
            pass
        except OSError as error:
            if error.errno not in _ABSENT or folders or files:  # half a listing is no listing
                raise _failure("list", folder, error) from error
        yield Listing(folders, files, tuple(unusable))

    def folders_starting(self, folder: str, start: str) -> list[str]:
        found = (name for some in self.batches(folder, _NAMES_AT_ONCE) for name in some.folders)
        return sorted(name for name in found if name.startswith(start))

    def walk(
        self, folder: str, enter: Callable[[str], bool], above: frozenset[str] = frozenset()
    ) -> Iterator[FileInfo | Unusable]:
        real = os.path.realpath(folder)
        if real in above:
            yield Unusable(folder, "it leads back to a folder that it lies in")
            return
        for listing in self.batches(folder, _NAMES_AT_ONCE):
            paths = map(os.path.join(folder, "").__add__, sorted(listing.files))
            yield from filter(None, map(self.stat, paths))
        faults = {entry.path: entry for entry in sorted(listing.unusable)}
        for name in sorted(listing.folders):
            closed = faults.pop(inner := os.path.join(folder, name), None)
            if enter(inner):
                yield from [closed] if closed else self.walk(inner, enter, above | {real})
        yield from faults.values()

    def read(self, path: str, offset: int, length: int | None) -> bytes:
        # Without a file object: for a small image, its extra system calls cost as much again.
        descriptor, size = _open(path)
        end, data = size if length is None else min(size, offset + length), b""
        try:
            while offset < end and (more := os.pread(descriptor, end - offset, offset)):
                data, offset = data + more, offset + len(more)
            return data
        except OSError as error:
            raise _failure("read", path, error) from error
        finally:
            os.close(descriptor)

    def open_read(self, path: str) -> BinaryIO:
        return open(path, "rb", buffering=_BUFFER, opener=lambda *_: _open(path)[0])

    def create(self, path: str) -> Upload:
        return _DiskUpload(path)

    def write_new(self, path: str, data: bytes) -> bool:
        try:
            with _DiskUpload(path, _place_new) as upload:
                upload.write(data)
        except FileExistsError:
            return False
        return True

    def link_new(self, source: str, target: str) -> None:
        try:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.link(source, target)
        except OSError as error:
            if os.path.isfile(target):
                return
            if isinstance(error, FileNotFoundError):
                raise
            if error.errno not in _NO_HARD_LINKS:
                raise _failure("write", target, error) from error
            with self.open_read(source) as original, self.create(target) as copy:
                shutil.copyfileobj(original, copy, _BUFFER)

    def delete(self, path: str) -> None:
        try:
            os.unlink(path)
        except OSError as error:
            if error.errno not in _ABSENT:
                raise _failure("delete", path, error) from error

    def check_writable(self, folder: str, create_bucket: bool, project: str | None) -> None:
        nearest = folder
        while not os.path.lexists(nearest):
            nearest = os.path.dirname(nearest)
        if not os.path.isdir(nearest):
            raise InputError(f"can't write to {folder}: {nearest} isn't a folder; choose another")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(
                f"can't write to {folder}: {nearest} is read-only to you; choose another folder"
            )


def delete_empty_folders(folder: str) -> None:
    for inner, _, _ in os.walk(folder, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(inner)


def flush_folder(folder: str) -> None:
    with contextlib.suppress(OSError):  # not every file system can
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

"""What a store must offer. The package's docstring gives the rules that all of them keep."""

import abc
import errno
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import BinaryIO, NamedTuple, Protocol, Self

from foldpack.records.errors import UnusableError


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

    def has(self, path: str) -> bool:
        return self.after < path and (not self.until or path <= self.until)


WHOLE = NameSpan()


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

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if error is None:
            self.commit()
        else:
            self.abort()


class Tree(Protocol):
    """Cheap look-ups of many full paths under one folder: a bucket is listed once."""

    def stat(self, path: str) -> FileInfo | None: ...

    def children(self, folder: str) -> Listing: ...


class ReadableStore(Tree, Protocol):
    def is_folder(self, path: str) -> bool: ...

    def walk(self, folder: str, enter: Callable[[str], bool]) -> Iterator[FileInfo | Unusable]: ...

    def tree(self, folder: str) -> Tree: ...

    def read(self, path: str, offset: int, length: int | None) -> bytes: ...

    def open_read(self, path: str) -> BinaryIO: ...


class WritableStore(Protocol):
    def create(self, path: str) -> Upload: ...

    def write_new(self, path: str, data: bytes) -> bool: ...

    def link_new(self, source: str, target: str) -> None: ...

    def delete(self, path: str) -> None: ...

    def check_writable(self, folder: str, create_bucket: bool, project: str | None) -> None: ...

    def delete_empty_folders(self, folder: str) -> None: ...

    def flush_folder(self, folder: str) -> None: ...

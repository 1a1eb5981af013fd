"""What stores give and take. The package's docstring has the rules that all of them keep."""

import abc
import contextlib
import errno
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple, Self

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

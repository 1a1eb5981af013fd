"""Paths as text, and the store that each belongs to. Nothing here makes a request."""

import contextlib
import importlib
import os
import posixpath
import re
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING

from foldpack.records.errors import InputError
from foldpack.records.storage.disk import Disk

if TYPE_CHECKING:
    from foldpack.records.storage.bucket import Buckets

# A scheme's module is imported on first use, since client libraries are slow to import.
SERVICES = {"gs": "gcs:CloudStorage", "s3": "s3:S3"}
REMOTE = tuple(f"{scheme}://" for scheme in SERVICES)
PAYER = "FOLDPACK_BILLING_PROJECT"
_DISK = Disk()
_callers_folder: ContextVar[str] = ContextVar("folder", default="")


@contextlib.contextmanager
def billed_to(project: str | None) -> Iterator[None]:
    """Name who pays for a Requester Pays bucket, here and in the processes started meanwhile."""
    is_set = project and PAYER not in os.environ and os.environ.setdefault(PAYER, project)
    try:
        yield
    finally:
        if is_set:
            os.environ.pop(PAYER, None)


def is_remote(path: str) -> bool:
    return path.startswith(REMOTE)


def scheme(path: str) -> str:
    """Such as "gs"; "" for a path on a disk."""
    return path.partition("://")[0] if is_remote(path) else ""


def buckets_of(path: str) -> "Buckets":
    module, _, name = SERVICES[scheme(path)].partition(":")
    service: type[Buckets] = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    return service.of_this_process()


def store_of(path: str) -> "Disk | Buckets":
    return buckets_of(path) if path.startswith(REMOTE) else _DISK


def normalise(path: str | os.PathLike[str]) -> str:
    """Return an absolute path or a bucket's URI, without a trailing slash."""
    text = os.fspath(path)
    uri = re.match(r"([A-Za-z][A-Za-z0-9+.-]+)://", text)
    if not uri:
        if (start := text.partition(":/"))[1] and start[0] in SERVICES:
            return normalise(f"{start[0]}://{start[2]}")  # pathlib drops one of a URI's slashes
        return os.path.abspath(os.path.expanduser(text))
    if (prefix := uri[0].lower()) not in REMOTE:
        places = "a disk, or to " + " or ".join(REMOTE)
        raise InputError(f"{uri[0]} isn't supported ({text}): copy the files to {places}")
    if not text[uri.end() :].split("/")[0]:
        raise InputError(f"{text} names no bucket: write {prefix}BUCKET/PATH")
    return prefix + text[uri.end() :].rstrip("/")


def current_folder() -> str:
    return _callers_folder.get() or os.getcwd()


@contextlib.contextmanager
def shown_from(folder: str) -> Iterator[None]:
    """For a worker that has a current folder of its own."""
    before = _callers_folder.set(folder)
    try:
        yield
    finally:
        _callers_folder.reset(before)


def shown(path: str) -> str:
    """A path as people would type it: relative, where it's under the current folder."""
    if is_remote(path) or not is_inside(path, here := current_folder()) or here == "/":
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

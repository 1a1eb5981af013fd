"""Paths as text, for every store alike. Nothing here makes a request."""

import os
import posixpath
import re

from foldpack.records.errors import InputError
from foldpack.records.storage.registry import REMOTE, SERVICES, is_remote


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

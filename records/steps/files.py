"""The files that a step read, as the index lists them, and whether they have changed since."""

import functools
import hashlib
import json
from collections.abc import Mapping, Sequence

from foldpack.records import storage
from foldpack.records.errors import FoldpackError

State = tuple[str, str]  # a stamp that is quick to take, and a hash of the content


def spelled(states: Mapping[str, State]) -> str:
    return json.dumps(states, sort_keys=True, separators=(",", ":")) if states else ""


def have_changed(reads: Sequence[str]) -> list[bool]:
    """For each result of `spelled`. A file that was only touched hasn't changed."""
    listing = functools.cache(_listing)

    @functools.cache
    def has_changed(path: str, stamp: str, digest: str) -> bool:
        found = listing(path)
        return _stamp(found) != stamp and _digest(found) != digest

    return [
        any(has_changed(path, *state) for path, state in json.loads(one or "{}").items())
        for one in reads
    ]


def state_of(path: str) -> State:
    """Of a file, or of all the files in a folder or that fit a pattern."""
    found = _listing(path)
    return _stamp(found), _digest(found)


_Listing = tuple[tuple[str, storage.FileInfo], ...]  # by names that outlast a move


def _listing(path: str) -> _Listing:
    try:
        path = storage.normalise(path)
        if storage.is_folder(path):
            inside = storage.walk(path, unusable=lambda _: None)
            return tuple(sorted((storage.relative(file.path, path), file) for file in inside))
        return tuple((storage.name(file.path), file) for file in storage.glob(path))
    except (FoldpackError, OSError):  # the step met the same, and dealt with it
        return ()


def _stamp(listing: _Listing) -> str:
    stamps = [(name, file.size, file.stamp) for name, file in listing]
    return hashlib.sha256(ascii(stamps).encode()).hexdigest()[:16] if listing else ""


def _digest(listing: _Listing) -> str:
    hashes = [(name, _hash(file)) for name, file in listing]
    return hashlib.sha256(ascii(hashes).encode()).hexdigest()[:16] if listing else ""


@functools.lru_cache(maxsize=4096)  # so that weights are hashed once, and not for each image
def _hash(file: storage.FileInfo) -> str:
    if storage.is_remote(file.path):  # which says what it holds, with no download
        return file.checksum or file.stamp
    try:
        return storage.sha256(file.path)
    except (FoldpackError, OSError):
        return file.stamp

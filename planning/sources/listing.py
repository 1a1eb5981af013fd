"""Listing more files than a process can hold as objects: a disk streams, and a bucket has spans."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import pandas as pd
import pyarrow as pa

from foldpack.planning.sources.locating import ONE_BY_ONE
from foldpack.planning.sources.unused import storable
from foldpack.records import storage
from foldpack.records.format.index import to_frame
from foldpack.records.storage import FileInfo, Listing, NameSpan, archives

BATCH = 20_000
_BRANCHES, _MOST_SPANS = 100, 256  # with decimal names, one more than 100 would cost 1,000
_LAST = "\U0010ffff"  # of all characters
_TEXT = pa.large_string()


def entries(paths: Sequence[str], faults: Sequence[str] = ()) -> pd.DataFrame:
    """Files that are known only by name, and so have no size yet; or entries with a fault."""
    blank = pa.repeat(pa.scalar("", _TEXT), len(paths))
    unknown = {"size": pa.repeat(-1, len(paths)), "stamp": blank, "checksum": blank}
    fault = _stored(faults) if faults else blank
    return to_frame(pa.table({"path": _stored(paths), **unknown, "fault": fault}))


def _stored(texts: Sequence[str]) -> pa.Array:
    try:
        return pa.array(texts, _TEXT)
    except UnicodeError:
        return pa.array(map(storable, texts), _TEXT)


def described(files: Iterable[FileInfo], most: int) -> Iterator[pd.DataFrame]:
    """The same columns for files that a bucket lists, in tables of at most that many."""
    files, step = iter(files), min(most, BATCH)

    def batches() -> Iterator[pd.DataFrame]:
        while batch := list(itertools.islice(files, step)):
            paths, sizes, stamps, checksums, _ = zip(*batch, strict=True)
            known = {
                "size": pa.array(sizes),
                "stamp": _stored(stamps),
                "checksum": _stored(checksums),
            }
            yield entries(paths).assign(**to_frame(pa.table(known)))

    each = batches()
    while some := list(itertools.islice(each, most // step)):
        yield pd.concat(some, ignore_index=True)


def spans(cuts: Iterable[str]) -> list[NameSpan]:
    """Every name is in exactly one of them, wherever the cuts are."""
    usable = sorted(set(filter(_may_be_asked_for, cuts)))
    return list(itertools.starmap(NameSpan, itertools.pairwise(["", *usable, ""])))


def _may_be_asked_for(path: str) -> bool:
    """A service may refuse to start from anything but a plain name."""
    parts = path.partition("://")[2].split("/")
    return path.isprintable() and len(path.encode()) < 1000 and not {"", ".", ".."} & set(parts)


def probed_spans(folder: str) -> list[NameSpan]:
    """Cut a bucket's folder where nothing is known of its names, at about a request for each cut.

    It follows the names' first characters until they branch enough. The spans are even if the
    branches are, as with serial numbers and hashes.
    """
    firsts = {folder.rstrip("/") + "/": ""}
    while len(firsts) < _BRANCHES:
        each = storage.overlapped(functools.partial(_branches, folder), firsts, folder)
        if not (longer := {start: first for found in each for start, first in found.items()}):
            break
        firsts = longer
    step = math.ceil(len(firsts) / _MOST_SPANS)
    return spans(list(firsts.values())[step::step])


def _branches(folder: str, start: str) -> dict[str, str]:
    """The starts that are one character longer and that several names share, with their first."""
    found, after = {}, start if _may_be_asked_for(start) else f"{start}!"
    while names := [name for name in storage.names_after(folder, after, 3) if name > after]:
        branch = names[0][: len(start) + 1]
        if not branch.startswith(start) or not _may_be_asked_for(f"{branch}z"):
            break
        if len(names) > 1 and names[1].startswith(branch):
            found[branch] = names[0]
        after = max(branch + _LAST, names[0])
    return found


class FolderLister:
    """Lists the folders that have no spans: those on a disk, and those in an archive."""

    def __init__(self) -> None:
        self._archives = archives.ThroughArchives(ONE_BY_ONE)

    def has_spans(self, folder: str) -> bool:
        return storage.is_remote(folder) and not self._archives.holding(folder)

    def is_folder(self, path: str) -> bool:
        return (self._archives.holding(path) or storage).is_folder(path)

    def batches(self, folder: str) -> Iterator[Listing]:
        if archive := self._archives.holding(folder):
            return iter([archive.children(folder)])
        return storage.store_of(folder).batches(folder, BATCH)

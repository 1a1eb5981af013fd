"""Listing more files than a process can hold as objects: a disk streams, and a bucket has spans."""

import functools
import itertools
import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from foldpack.planning.row_schemas import FILES
from foldpack.planning.sources.cell_table import in_batches
from foldpack.planning.sources.rejects import BAD_NAME
from foldpack.planning.sources.unused import UNUSABLE, storable
from foldpack.planning.work_files import Workspace, WorkTable, rows_per_task
from foldpack.records import storage
from foldpack.records.storage import FileInfo, NameSpan, Unusable, archives

OURS = ("_commits", "_work")  # the folders that mark an output of foldpack's
CLUTTER = (
    r"(?i:\.[^/]*|__macosx|__pycache__|@eadir|\$recycle\.bin|lost\+found|thumbs\.db|desktop\.ini"
    r"|icon\r|~\$[^/]*|(?:readme|licen[cs]e|copying|notice)(?:\.[^/]*)?)"
)
IS_CLUTTER = "its name is that of a hidden or a system file"
LOOP = "it leads back to a folder that it lies in"
MOST_SPANS = 256
_BRANCHES = 100  # with decimal names, one more would cost 1,000
_BATCH = 20_000
_LAST = "\U0010ffff"  # of all characters
_is_like_clutter = re.compile(CLUTTER).fullmatch

Entry = str | FileInfo | Unusable  # a bare path is yet to be asked about
Part = WorkTable | tuple[str, NameSpan]  # a task's share: names, or a span of a bucket's folder


def is_clutter(name: str) -> bool:
    return bool(_is_like_clutter(name)) and not re.fullmatch(r"(?i)\w+\.(jpe?g|png)", name)


class Walk:
    """Lists folders on a disk or in an archive, without asking a disk about each file."""

    def __init__(self, excluded: Collection[str | None] = ()) -> None:
        self._excluded = excluded
        self._archive_at = functools.cache(archives.holding)
        self.seen: set[str] = set()

    def _holding(self, path: str) -> archives.Archive | None:
        """Each archive is looked for only once, since in a bucket that takes a request."""
        starts = (path[: suffix.end()] for suffix in archives.SUFFIX.finditer(path))
        return next(filter(None, map(self._archive_at, starts)), None)

    def has_spans(self, folder: str) -> bool:
        return storage.is_remote(folder) and not self._holding(folder)

    def is_folder(self, path: str) -> bool:
        return (self._holding(path) or storage).is_folder(path)

    def entries(self, folder: str, is_deep: bool = True) -> Iterator[Entry]:
        """A hidden folder is one entry, as is each of OURS."""
        if self.has_spans(folder):
            return storage.within(folder, NameSpan())
        return itertools.chain.from_iterable(self._batches(folder, is_deep, frozenset()))

    def _batches(
        self, folder: str, is_deep: bool, above: frozenset[str]
    ) -> Iterator[Iterable[Entry]]:
        if (real := os.path.realpath(folder)) in above:
            yield [Unusable(folder, LOOP)]
            return
        self.seen.add(folder)
        start, archive = storage.join(folder, ""), self._holding(folder)
        store = storage.store_of(folder)
        for found in [archive.children(folder)] if archive else store.batches(folder, _BATCH):
            paths = map(start.__add__, found.files)
            yield filter(None, map(archive.stat, paths)) if archive else paths
        faults = {one.path: one for one in found.unusable if one.reason != archives.LEAVES}
        yield faults.values()
        for name in found.folders:
            if (inner := start + name) in faults or inner in self._excluded:
                continue
            if name in OURS or is_clutter(name):
                yield [inner]
            elif is_deep:
                yield from self._batches(inner, is_deep, above | {real})


def tables(entries: Iterable[Entry]) -> Iterator[pa.Table]:
    """Entries as FILES, a task's worth at a time."""
    for some in in_batches(entries, rows_per_task()):
        paths = [entry for entry in some if isinstance(entry, str)]
        if len(paths) == len(some) and storable(text := "".join(paths)) == text:
            columns = [paths, *(pa.nulls(len(paths)) for _ in FILES.names[1:])]
        else:
            columns = list(zip(*map(_cells, some), strict=True))
        yield pa.table(columns, schema=FILES)


def _cells(entry: Entry) -> tuple[str | int | None, ...]:
    path = entry if isinstance(entry, str) else entry.path
    if isinstance(entry, Unusable):
        return storable(path), None, None, None, UNUSABLE, storable(entry.reason)
    if storable(path) != path:
        return storable(path), None, None, None, BAD_NAME, "its path isn't valid Unicode: rename it"
    size, stamp, checksum = (None, "", "") if isinstance(entry, str) else entry[1:4]
    return path, size, stamp or None, checksum or None, None, None


def in_parts(entries: Iterable[Entry], work: Workspace) -> list[Part]:
    return [work.write(FILES, [some]) for some in tables(entries)]


def described(part: Part) -> Iterator[pa.Table]:
    """List the span, or ask a disk about the names. A file that has gone gets no size."""
    if not isinstance(part, WorkTable):
        yield from tables(storage.within(*part))
        return
    files, stat = part.read(), storage.store_of("/").stat
    is_known = pc.or_(files["size"].is_valid(), files["reject_kind"].is_valid())
    yield files.filter(is_known)
    paths = files["path"].filter(pc.invert(is_known)).to_pylist()
    yield from tables(stat(path) or path for path in paths)


def spans(folder: str, cuts: Sequence[str]) -> list[Part]:
    """Every name of a bucket's folder is in exactly one of them, wherever the cuts are."""
    usable = sorted({cut for cut in cuts if cut.startswith(f"{folder}/") and _is_plain(cut)})
    return [(folder, NameSpan(*ends)) for ends in itertools.pairwise(["", *usable, ""])]


def _is_plain(path: str) -> bool:
    """A service may refuse to start from anything but a plain name."""
    parts = path.partition("://")[2].split("/")
    return path.isprintable() and len(path.encode()) < 1000 and not {"", ".", ".."} & set(parts)


def probed_spans(folder: str) -> list[Part]:
    """Cut a bucket's folder where nothing is known of its names, at about a request for each cut.

    It follows the names' first characters until they branch enough. The spans are even if the
    branches are, as with serial numbers and hashes.
    """
    firsts = {storage.join(folder, ""): ""}
    while len(firsts) < _BRANCHES:
        each = storage.overlapped(lambda start: _branches(folder, start), firsts, folder)
        if not (longer := {start: first for found in each for start, first in found.items()}):
            break
        firsts = longer
    step = math.ceil(len(firsts) / MOST_SPANS)
    return spans(folder, list(firsts.values())[step::step])


def _branches(folder: str, start: str) -> dict[str, str]:
    """The starts that are one character longer and that several names share, with their first."""
    found, after = {}, start if _is_plain(start) else f"{start}!"
    while names := [name for name in storage.names_after(folder, after, 3) if name > after]:
        branch = names[0][: len(start) + 1]
        if not branch.startswith(start) or not _is_plain(f"{branch}z"):
            break
        if len(names) > 1 and names[1].startswith(branch):
            found[branch] = names[0]
        after = max(branch + _LAST, names[0])
    return found

"""Listing more files than a process can hold as objects: a disk streams, and a bucket has spans."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from foldpack.planning.row_schemas import FILES
from foldpack.planning.sources.locating import ONE_BY_ONE, Miss
from foldpack.planning.sources.rejects import BAD_NAME
from foldpack.planning.sources.unused import UNUSABLE, storable
from foldpack.planning.work_files import Workspace, WorkTable, rows_per_task
from foldpack.records import storage
from foldpack.records.storage import FileInfo, Listing, NameSpan, Unusable, archives

BATCH = 20_000
_BRANCHES, MOST_SPANS = 100, 256  # with decimal names, one more than 100 would cost 1,000
_LAST = "\U0010ffff"  # of all characters

Entry = FileInfo | Unusable | Miss | None


def named(paths: Sequence[str]) -> pa.Table:
    """FILES that are known only by name so far."""
    try:
        column = pa.array(paths, pa.large_string())
    except UnicodeError:
        column = pa.array(map(storable, paths), pa.large_string())
    return pa.table([column, *(pa.nulls(len(paths)) for _ in FILES.names[1:])], schema=FILES)


def tabulated(entries: Iterable[Entry]) -> pa.Table:
    return pa.concat_tables([FILES.empty_table(), *in_tables(entries)])


def in_tables(entries: Iterable[Entry]) -> Iterator[pa.Table]:
    """Entries as FILES, in batches that keep few Python objects alive."""
    cells, width = itertools.chain.from_iterable(map(_cells, entries)), len(FILES)
    while flat := list(itertools.islice(cells, BATCH * width)):
        yield pa.table([flat[at::width] for at in range(width)], schema=FILES)


def _cells(found: Entry) -> tuple[str | int | None, ...]:
    if isinstance(found, FileInfo):
        path, size, stamp, checksum, _ = found
        if path.isascii() or storable(path) == path:
            return path, None if size < 0 else size, stamp or None, checksum or None, None, None
        found = Miss(BAD_NAME, "its path isn't valid Unicode: rename it", path)
    elif isinstance(found, Unusable):
        found = Miss(UNUSABLE, found.reason, found.path)
    kind, reason, path, _ = found or Miss("", "")
    return storable(path) or None, None, None, None, kind or None, storable(reason) or None


def described(files: pa.Table) -> pa.Table:
    """Ask a disk or an archive about the files known by name. One that has gone gets no size."""
    unknown = pc.and_(files["size"].is_null(), files["reject_kind"].is_null()).combine_chunks()
    paths = files["path"].filter(unknown)
    is_plain = not pc.any(pc.match_substring_regex(paths, archives.MAY_BE_A_MEMBER)).as_py()
    tree = storage.store_of("/") if is_plain else archives.ThroughArchives(ONE_BY_ONE)
    found = tabulated(map(tree.stat, paths.to_pylist()))
    for name in ("size", "stamp"):
        known, new = files[name].combine_chunks(), found[name].combine_chunks()
        column = pc.replace_with_mask(known, unknown, new)
        files = files.set_column(files.column_names.index(name), name, column)
    return files


class NameWriter:
    """Puts a listing into work files of about a task's worth each."""

    def __init__(self, work: Workspace) -> None:
        self._work = work
        self._waiting: list[pa.Table] = []
        self._rows = 0
        self._written: list[WorkTable] = []

    def add(self, files: pa.Table) -> None:
        self._waiting.append(files)
        self._rows += len(files)
        if self._rows >= rows_per_task():
            self.finish()

    def finish(self) -> list[WorkTable]:
        if self._rows:
            self._written.append(self._work.write(FILES, [pa.concat_tables(self._waiting)]))
        self._waiting, self._rows = [], 0
        return self._written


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
    step = math.ceil(len(firsts) / MOST_SPANS)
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

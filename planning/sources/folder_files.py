"""Listing a folder's images, and the clutter around them. Workers share a large listing."""

import functools
import itertools
import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldpack.planning.row_schemas import FILES
from foldpack.planning.sources import unused
from foldpack.planning.sources.cell_table import BATCH, Texts, in_batches
from foldpack.planning.sources.unused import DICOM, HIDDEN, NOT_AN_IMAGE, UNUSABLE, storable
from foldpack.planning.work_files import Workspace, WorkTable, rows_per_task
from foldpack.records import storage, vocabulary
from foldpack.records.errors import InputError
from foldpack.records.format.index import filled
from foldpack.records.format.rows import TEXT
from foldpack.records.names import version_number
from foldpack.records.storage import FileInfo, NameSpan, Unusable, archives

PICTURE_ENDING = rf"(?i)\.(?:{'|'.join(sorted(vocabulary.IMAGE_EXTENSIONS))})$"
# DICOM as it's exported: named by its UID, perhaps after the modality, or with Siemens' ending.
_FROM_A_SCANNER = re.compile(r"([A-Z]+\.?)?[012](\.\d+){4,}|.+\.ima", re.IGNORECASE)
OURS = ("_commits", "_work")  # the folders that mark an output of foldpack's
_OURS = rf"(?:^|/)(?:{'|'.join(OURS)})(?:/.*)?$"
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
            return storage.buckets_of(folder).within(folder, NameSpan())
        return itertools.chain.from_iterable(self._batches(folder, is_deep, frozenset()))

    def _batches(self, folder: str, is_deep: bool, above: Set[str]) -> Iterator[Iterable[Entry]]:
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


def _in_tables(entries: Iterable[Entry], size: int = _BATCH) -> Iterator[pa.Table]:
    """Entries as FILES, in batches that keep few Python objects alive."""
    for some in in_batches(entries, size):
        paths = [entry for entry in some if isinstance(entry, str)]
        if len(paths) == len(some) and storable(text := "".join(paths)) == text:
            yield pa.table([paths, *(pa.nulls(len(paths)) for _ in FILES.names[1:])], schema=FILES)
        else:
            flat = list(itertools.chain.from_iterable(map(_cells, some)))
            yield pa.table([flat[at :: len(FILES)] for at in range(len(FILES))], schema=FILES)


def _cells(entry: Entry) -> tuple[str | int | None, ...]:
    if isinstance(entry, Unusable):
        return storable(entry.path), None, None, None, UNUSABLE, storable(entry.reason)
    path, size, stamp, checksum, _ = (entry, None, "", "", 0) if isinstance(entry, str) else entry
    if path.isascii() or storable(path) == path:
        return path, size, stamp or None, checksum or None, None, None
    why = "its path isn't valid Unicode: rename it"
    return storable(path), None, None, None, unused.BAD_NAME, why


def in_parts(entries: Iterable[Entry], work: Workspace) -> list[Part]:
    return [work.write(FILES, [some]) for some in _in_tables(entries, rows_per_task())]


def described(part: Part) -> Iterator[pa.Table]:
    """List the span, or ask a disk about the names. A file that has gone gets no size."""
    if not isinstance(part, WorkTable):
        yield from _in_tables(storage.buckets_of(part[0]).within(*part))
        return
    files, stat = part.read(), storage.store_of("/").stat
    is_known = pc.or_(files["size"].is_valid(), files["reject_kind"].is_valid())
    yield files.filter(is_known)
    paths = files["path"].filter(pc.invert(is_known)).to_pylist()
    yield from _in_tables((stat(path) or path for path in paths), BATCH)


def spans(folder: str, cuts: Sequence[str]) -> list[Part]:
    """Every name of a bucket's folder is in exactly one of them, wherever the cuts are."""
    usable = sorted({cut for cut in cuts if cut.startswith(f"{folder}/") and _is_plain(cut)})
    return [(folder, NameSpan(*ends)) for ends in itertools.pairwise(["", *usable, ""])]


def _is_plain(path: str) -> bool:
    """A service may refuse to start from anything but a plain name."""
    parts = path.partition("://")[2].split("/")
    return path.isprintable() and len(path.encode()) < 1000 and not {"", ".", ".."} & set(parts)


def _probed_spans(folder: str) -> list[Part]:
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
    bucket = storage.buckets_of(folder)
    while names := [name for name in bucket.names_after(folder, after, 3) if name > after]:
        branch = names[0][: len(start) + 1]
        if not branch.startswith(start) or not _is_plain(f"{branch}z"):
            break
        if len(names) > 1 and names[1].startswith(branch):
            found[branch] = names[0]
        after = max(branch + _LAST, names[0])
    return found


def is_image_file(name: str) -> bool:
    """A file with no extension may be an image too: decoding goes by content."""
    return (vocabulary.is_image_name(name) or "." not in name) and not is_clutter(name)


def unwrapped(path: str) -> str:
    """The one folder that an archive holds, as packing a folder leaves it. Else the path itself."""
    if not (archive := archives.holding(path)) or archive.path != path or storage.stat(path):
        return path
    top = storage.children(path)
    if archive.directory.strays and not archive.directory.members:
        raise InputError(
            f"every name in {storage.shown(path)} leads out of it, such as "
            f"{archive.directory.strays[0].name!r}\n  pack it again from inside the folder"
        )
    found = [name for name in (*top.folders, *top.files) if not is_clutter(name)]
    return storage.join(path, *found) if len(found) == 1 and found[0] in top.folders else path


def _why_unused(name: str, fault: str) -> tuple[str, str]:
    """Why an entry gives no row. One that is named as an image gives a row, if only a reject."""
    if is_clutter(name):
        return HIDDEN, IS_CLUTTER
    if vocabulary.is_dicom_name(name) or _FROM_A_SCANNER.fullmatch(name):
        return DICOM, "it's a DICOM file among other images"
    if fault and not vocabulary.is_image_name(name):
        return UNUSABLE, fault
    if archives.SUFFIX.search(name):
        return NOT_AN_IMAGE, "an archive is read only if it's the source: unpack it"
    return ("", "") if is_image_file(name) else (NOT_AN_IMAGE, "it isn't named as an image")


@dataclass(frozen=True)
class FolderFiles:
    folder: str
    images: Texts  # each one's path within the folder, in order
    unused: pd.DataFrame  # in the same order, and indexed by that path

    @functools.cached_property
    def others(self) -> list[str]:
        """The files that aren't named as images."""
        return list(self.unused.index[self.unused["kind"] == NOT_AN_IMAGE].tolist())


@dataclass(frozen=True)
class Folder:
    """It's listed apart from the `excluded` folders, and from any output of foldpack.

    Unless `with_dicom`, DICOM files count as images only where there are no others.
    """

    path: str
    excluded: tuple[str | None, ...] = ()
    with_dicom: bool = False

    @property
    def start(self) -> str:
        return storable(storage.join(self.path, ""))

    def by_name(self) -> FolderFiles:
        """List it here, without asking a disk about each file."""
        return self.sorted_out(_in_tables(Walk(self.excluded).entries(self.path)))

    def paths(self) -> Texts:
        """Of all the entries, in order."""
        return self.start + self.own(_in_tables(Walk(self.excluded).entries(self.path)))["name"]

    def partitions(self, work: Workspace) -> list[Part]:
        walk = Walk(self.excluded)
        entries = walk.entries(self.path)
        if walk.has_spans(self.path):
            head = list(itertools.islice(entries, rows_per_task() + 1))
            if len(head) > rows_per_task() and head == sorted(head):  # as not all services list
                return _probed_spans(self.path)
            entries = itertools.chain(head, entries)
        return in_parts(entries, work) or [WorkTable(FILES)]

    def own(self, files: Iterable[pa.Table]) -> pd.DataFrame:
        """The `name` and any `reason` of the entries, in order. A hidden folder is one entry."""
        parts = []
        for some in itertools.chain(files, [FILES.empty_table()]):
            found = filled(some.select(["path", "reason"]))
            is_inside = found["path"].str.startswith(self.start)
            if apart := [f"{one}/" for one in self.excluded if one and one.startswith(self.start)]:
                is_inside &= ~found["path"].str.startswith(tuple(map(storable, apart)))
            names = found.pop("path")[is_inside].str.slice(len(self.start))
            hidden = names.str.replace(rf"((?:^|/){CLUTTER})/.*", r"\1", regex=True)
            parts.append(found[is_inside].assign(name=hidden))
        found = pd.concat(parts).sort_values("name", ignore_index=True)
        names = found["name"]
        is_ours = names.str.contains(_OURS)
        outputs = set(names[is_ours].str.replace(_OURS, "", regex=True).tolist())
        if "" in outputs or self.path in self.excluded:  # the output shares the folder
            inner = storage.children(self.path).folders
            outputs |= {name for name in inner if version_number(name) is not None}
        if starts := tuple(f"{output}/" for output in outputs - {""}):
            is_ours |= names.str.startswith(starts)
        return found[~is_ours & (names != names.shift(fill_value=""))]

    def sorted_out(self, files: Iterable[pa.Table]) -> FolderFiles:
        found = self.own(files)
        names = found["name"]
        is_plain = names.str.contains(PICTURE_ENDING) & ~names.str.contains(f"(?:^|/){CLUTTER}$")
        rest = found[~is_plain]
        reasons = map(_why_unused, map(storage.name, rest["name"]), rest["reason"])
        left = pd.DataFrame(reasons, rest.index, ["kind", "reason"], TEXT)
        is_image = is_plain | (left["kind"] == "").reindex(found.index, fill_value=False)
        if self.with_dicom or not names[is_image].str.contains(r"\.[^/]*$").any():
            is_image |= (left["kind"] == DICOM).reindex(found.index, fill_value=False)
        left, others = left[~is_image[left.index]], names[~is_image]
        entries = unused.of_files(self.start + others, left["kind"], left["reason"])
        images = names[is_image].reset_index(drop=True)
        return FolderFiles(self.path, images, entries.set_axis(others.array))

"""A folder's images, and the clutter around them. Workers share the listing of a large one."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import pandas as pd
import pyarrow as pa

from foldpack.planning.row_schemas import FILES
from foldpack.planning.sources import listing
from foldpack.planning.sources.cell_table import Texts, texts
from foldpack.planning.sources.unused import DICOM, HIDDEN, NOT_AN_IMAGE, UNUSABLE, Unused, storable
from foldpack.planning.work_files import Workspace, WorkTable, rows_per_task
from foldpack.records import names, storage, vocabulary
from foldpack.records.errors import InputError
from foldpack.records.format.index import filled
from foldpack.records.storage import FileInfo, NameSpan, Unusable, archives

OURS = ("_commits", "_work")
IS_CLUTTER = "its name is that of a hidden or a system file"
# DICOM as it's exported: named by its UID, perhaps after the modality, or with Siemens' ending.
_FROM_A_SCANNER = re.compile(r"([A-Z]+\.?)?[012](\.\d+){4,}|.+\.ima", re.IGNORECASE)
_CLUTTER = re.compile(
    r"\..*|__macosx|__pycache__|@eadir|\$recycle\.bin|lost\+found|thumbs\.db|desktop\.ini|icon\r"
    r"|~\$.*|(readme|licen[cs]e|copying|notice)(\.(?!jpe?g$|png$).*)?",
    re.IGNORECASE,
)

# A file that gives no row says why. An output of foldpack's is noted, since its files give none.
_WHY = [pa.field(f"unused_{name}", pa.large_string()) for name in Unused._fields]
_ENTRIES, _OUTPUT = pa.schema([*FILES, *_WHY]), "output"


def is_clutter(name: str) -> bool:
    return bool(_CLUTTER.fullmatch(name))


def is_image_file(name: str) -> bool:
    """A file with no extension may be an image too: decoding goes by content."""
    return (vocabulary.is_image_name(name) or "." not in name) and not is_clutter(name)


def unwrapped(path: str) -> str:
    """The one folder that an archive holds, as packing a folder leaves it. Else the path itself."""
    if not (archive := archives.holding(path)) or archive.path != path or storage.stat(path):
        return path
    listing = storage.children(path)
    if archive.directory.strays and not archive.directory.members:
        raise InputError(
            f"every name in {storage.shown(path)} leads out of it, such as "
            f"{archive.directory.strays[0].name!r}\n  pack it again from inside the folder"
        )
    found = [name for name in (*listing.folders, *listing.files) if not is_clutter(name)]
    return storage.join(path, *found) if len(found) == 1 and found[0] in listing.folders else path


@dataclass
class Entrance:
    """Says which folders a walk enters, and notes what it passes."""

    excluded: tuple[str | None, ...]
    outputs: set[str] = field(default_factory=set)
    others: list[Unusable] = field(default_factory=list)

    def enter(self, inner: str) -> bool:
        if storage.name(inner) in OURS:
            self.outputs.add(storage.parent(inner))
        elif inner not in self.excluded and is_clutter(storage.name(inner)):
            self.others.append(Unusable(inner, ""))
        else:
            return inner not in self.excluded
        return False


def _outputs_in(folder: str, noted: set[str], excluded: tuple[str | None, ...]) -> tuple[str, ...]:
    """How the paths of foldpack's own files start, given the outputs that a walk noted."""
    if folder in noted or folder in excluded:  # the output shares the folder: skip its versions
        noted = noted - {folder} | {
            storage.join(folder, name)
            for name in storage.children(folder).folders
            if names.version_number(name) is not None
        }
    return tuple(f"{output}/" for output in noted)


def _is_in_a_folder(entry: FileInfo | Unusable) -> bool:
    return isinstance(entry, FileInfo) or entry.reason != archives.LEAVES


def _why_unused(entry: FileInfo | Unusable) -> Unused | None:
    """Why an entry gives no row. One that is named as an image gives a row, if only a reject."""
    name = entry.path.rpartition("/")[2]
    if _CLUTTER.fullmatch(name):
        kind, reason = HIDDEN, IS_CLUTTER
    elif vocabulary.is_image_name(name):
        return None
    elif vocabulary.is_dicom_name(name) or _FROM_A_SCANNER.fullmatch(name):
        kind, reason = DICOM, "it's a DICOM file among other images"
    elif isinstance(entry, Unusable):
        kind, reason = UNUSABLE, entry.reason
    elif archives.SUFFIX.search(name):
        kind, reason = NOT_AN_IMAGE, "an archive is read only if it's the source: unpack it"
    elif not is_image_file(name):
        kind, reason = NOT_AN_IMAGE, "it isn't named as an image"
    else:
        return None
    return Unused(storage.shown(entry.path), kind, reason)


@dataclass(frozen=True)
class FolderFiles:
    folder: str
    images: Texts  # each one's path within the folder, in order
    unused: pd.DataFrame  # in the same order, with that path as its column `name`

    @functools.cached_property
    def others(self) -> list[str]:
        """The files that aren't named as images."""
        return list(self.unused["name"][self.unused["kind"] == NOT_AN_IMAGE].tolist())

    @property
    def paths(self) -> Texts:
        """Of all the entries, in order."""
        names = pd.concat([self.images, self.unused["name"]]).sort_values(ignore_index=True)
        return texts(storage.join(storable(self.folder), "") + names)

    def left_out(self, apart: str | None = None) -> pd.DataFrame:
        """The unused entries, but for those of an inner folder that is listed by itself."""
        own = ~self.unused["name"].str.startswith(f"{apart}/" if apart else "/")
        return self.unused.loc[own, list(Unused._fields)]


@dataclass(frozen=True)
class Folder:
    """It's listed apart from the `excluded` folders, and from any output of foldpack.

    Unless `with_dicom`, DICOM files count as images only where there are no others.
    """

    path: str
    excluded: tuple[str | None, ...] = ()
    with_dicom: bool = False

    def by_name(self) -> FolderFiles:
        """List it here, without asking a disk about each file."""
        entrance = Entrance(self.excluded)
        entries = storage.walk_by_name(self.path, entrance.enter)
        return self._gathered(_in_tables(entries, entrance))

    def holds_images(self) -> bool:
        return not self.by_name().images.empty

    def partitions(self, work: Workspace) -> Sequence[WorkTable | NameSpan]:
        """Names to be described; or for a large folder in a bucket, spans to be listed."""
        entrance = Entrance(self.excluded)
        entries: Iterable[FileInfo | Unusable] = storage.walk_by_name(self.path, entrance.enter)
        if listing.FolderLister().has_spans(self.path):
            head = list(itertools.islice(entries, rows_per_task() + 1))
            if len(head) > rows_per_task() and head == sorted(head):  # as not all services list
                return listing.probed_spans(self.path)
            entries = itertools.chain(head, entries)
        return [work.write(_ENTRIES, [some]) for some in _in_tables(entries, entrance)]

    def scan(self, partition: WorkTable | NameSpan, work: Workspace) -> WorkTable:
        if isinstance(partition, WorkTable):
            return work.write(_ENTRIES, [listing.described(partition.read())])
        entrance = Entrance(self.excluded)
        entries = storage.within(self.path, partition, entrance.enter)
        return work.write(_ENTRIES, _in_tables(entries, entrance))

    def joined(self, scans: Sequence[WorkTable]) -> tuple[FolderFiles, WorkTable]:
        """The names, which one process holds; and all that is known of the files."""
        columns = ["path", *(field.name for field in _WHY)]
        tables = storage.overlapped(lambda scan: scan.read(columns), scans, self.path)
        return self._gathered(tables), WorkTable.concat(_ENTRIES, scans)

    def _gathered(self, tables: Iterable[pa.Table]) -> FolderFiles:
        start, images, left = len(storable(self.path).rstrip("/")) + 1, [], []
        for table in tables:
            why = filled(table.select([field.name for field in _WHY])).set_axis(
                Unused._fields, axis=1
            )
            names, is_image = texts(table["path"]).str.slice(start), why["kind"] == ""
            images.append(names[is_image])
            left.append(why[~is_image].assign(name=names[~is_image]))
        unused = pd.concat(left).drop_duplicates("name")  # two spans may pass one hidden folder
        noted = set(unused["entry"][unused["kind"] == _OUTPUT].tolist())
        unused = unused[unused["kind"] != _OUTPUT].sort_values("name")
        outputs = _outputs_in(self.path, noted, self.excluded)
        if ours := tuple(storable(storage.relative(output, self.path)) for output in outputs):
            images = [names[~names.str.startswith(ours)] for names in images]
            unused = unused[~unused["name"].str.startswith(ours)]
        if self.with_dicom or not any(names.str.contains(r"\.[^/]*$").any() for names in images):
            images.append(unused["name"][unused["kind"] == DICOM])
            unused = unused[unused["kind"] != DICOM]
        return FolderFiles(self.path, pd.concat(images).sort_values(ignore_index=True), unused)


def _in_tables(entries: Iterable[FileInfo | Unusable], entrance: Entrance) -> Iterator[pa.Table]:
    """There is at least one. What the `entrance` passed by comes last."""
    wanted = filter(_is_in_a_folder, itertools.chain(entries, entrance.others))
    while len(some := list(itertools.islice(wanted, rows_per_task()))) == rows_per_task():
        yield _tabulated(some, ())
    yield _tabulated(some, sorted(entrance.outputs))


def _tabulated(entries: list[FileInfo | Unusable], outputs: Sequence[str]) -> pa.Table:
    reasons = [*map(_why_unused, entries), *(Unused(path, _OUTPUT, "") for path in outputs)]
    table = listing.tabulated([*entries, *(Unusable(f"{path}/_", "") for path in outputs)])
    for at, column in enumerate(_WHY):
        cells = [why and storable(why[at]) for why in reasons]
        table = table.append_column(column, pa.array(cells, column.type))
    return table

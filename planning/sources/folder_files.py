"""A folder's images, and the clutter around them. Workers share the listing of a large one."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from foldpack.planning.row_schemas import FILES
from foldpack.planning.sources import listing, walking
from foldpack.planning.sources.cell_table import Texts, texts
from foldpack.planning.sources.unused import DICOM, NOT_AN_IMAGE, Unused, storable
from foldpack.planning.work_files import Workspace, WorkTable, rows_per_task
from foldpack.records import storage
from foldpack.records.format.index import filled
from foldpack.records.storage import FileInfo, NameSpan, Unusable

# A file that gives no row says why. An output of foldpack's is noted, since its files give none.
_WHY = [pa.field(f"unused_{name}", pa.large_string()) for name in Unused._fields]
_ENTRIES, _OUTPUT = pa.schema([*FILES, *_WHY]), "output"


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
        entrance = walking.Entrance(self.excluded)
        entries = storage.walk_by_name(self.path, entrance.enter)
        return self._gathered(_in_tables(entries, entrance))

    def holds_images(self) -> bool:
        return not self.by_name().images.empty

    def partitions(self, work: Workspace) -> Sequence[WorkTable | NameSpan]:
        """Names to be described; or for a large folder in a bucket, spans to be listed."""
        entrance = walking.Entrance(self.excluded)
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
        entrance = walking.Entrance(self.excluded)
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
        outputs = walking.outputs_in(self.path, noted, self.excluded)
        if ours := tuple(storable(storage.relative(output, self.path)) for output in outputs):
            images = [names[~names.str.startswith(ours)] for names in images]
            unused = unused[~unused["name"].str.startswith(ours)]
        if self.with_dicom or not any(names.str.contains(r"\.[^/]*$").any() for names in images):
            images.append(unused["name"][unused["kind"] == DICOM])
            unused = unused[unused["kind"] != DICOM]
        return FolderFiles(self.path, pd.concat(images).sort_values(ignore_index=True), unused)


def _in_tables(
    entries: Iterable[FileInfo | Unusable], entrance: walking.Entrance
) -> Iterator[pa.Table]:
    """There is at least one. What the `entrance` passed by comes last."""
    wanted = filter(walking.is_in_a_folder, itertools.chain(entries, entrance.others))
    while len(some := list(itertools.islice(wanted, rows_per_task()))) == rows_per_task():
        yield _tabulated(some, ())
    yield _tabulated(some, sorted(entrance.outputs))


def _tabulated(entries: list[FileInfo | Unusable], outputs: Sequence[str]) -> pa.Table:
    reasons = [*map(walking.why_unused, entries), *(Unused(path, _OUTPUT, "") for path in outputs)]
    table = listing.tabulated([*entries, *(Unusable(f"{path}/_", "") for path in outputs)])
    for at, field in enumerate(_WHY):
        cells = [why and storable(why[at]) for why in reasons]
        table = table.append_column(field, pa.array(cells, field.type))
    return table

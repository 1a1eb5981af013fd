"""From the scans of a source's shards to one table, and from that to rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from foldpack.planning.queries import Query, numbered, query
from foldpack.planning.row_schemas import BULK
from foldpack.planning.sources import columns, earlier, unused
from foldpack.planning.sources.cell_table import (
    Table,
    TableOptions,
    Texts,
    free_name,
    texts,
    too_many_rows,
)
from foldpack.planning.sources.columns import Columns
from foldpack.planning.sources.protocol import SourceRows, SourceSpec
from foldpack.planning.sources.rejects import reject
from foldpack.planning.sources.rows import kept
from foldpack.planning.sources.rows.interpreting import interpret
from foldpack.planning.sources.sharded import files
from foldpack.planning.sources.tables import id_folders
from foldpack.planning.sources.unused import Unused
from foldpack.planning.work_files import Workspace, WorkTable
from foldpack.records import storage
from foldpack.records.annotations import Annotation
from foldpack.records.annotations.annotation import BLANK_LABEL
from foldpack.records.errors import InputError
from foldpack.records.format import index, rows
from foldpack.records.locator import LOCATOR_COLUMNS

_OF_THE_FILE = (*LOCATOR_COLUMNS, "checksum", "sha256")
# `mark` tells apart images of one name, and stands for a name that an image lacks.
IMAGE_COLUMNS = {
    "mark": rows.TEXT,
    **{c: rows.SOURCE_COLUMNS[c] for c in ("image_name", *_OF_THE_FILE, "reject_kind", "reason")},
}


@dataclass(frozen=True)
class ShardScan:
    """Consecutive samples of one file."""

    path: str
    cells: pd.DataFrame  # their columns, as text
    images: pd.DataFrame  # their IMAGE_COLUMNS, but for those that are in `bulk`
    floats: frozenset[str] = frozenset()
    classes: dict[str, tuple[str, ...]] = field(default_factory=dict)  # that a column declares
    unused: tuple[Unused, ...] = ()
    bulk: WorkTable = field(default=WorkTable(BULK))

    def in_work_file(self, work: Workspace) -> "ShardScan":
        """The same, with where its images are in a work file."""
        bulk = work.write(BULK, [index.with_nulls(self.images, BULK)])
        return replace(self, images=self.images.drop(columns=[*_OF_THE_FILE]), bulk=bulk)


@dataclass(frozen=True)
class JoinedShards:
    table: Table
    images: pd.DataFrame
    bulk: WorkTable
    image: str  # the column of ids
    split: str | None  # the column of the splits that the files' names give

    @classmethod
    def of(cls, spec: SourceSpec, scans: Sequence[ShardScan], image: str) -> "JoinedShards":
        name, limit = storage.shown(spec.path), spec.options.limits.max_rows
        images = pd.concat([scan.images for scan in scans], ignore_index=True)
        if len(images) > limit:
            raise too_many_rows(name, limit)
        if images.empty:
            raise InputError(f"there are no images in {name}\n  check the path")
        cells = pd.concat([_with_folders(scan, spec) for scan in scans], ignore_index=True)
        cells = cells.fillna("").astype(rows.TEXT)
        bulk = WorkTable.concat(BULK, (scan.bulk for scan in scans))
        image = free_name(image, cells)
        cells.insert(0, image, _ids(images, bulk, spec))
        split = None
        if splits := files.splits([scan.path for scan in scans]):
            split = free_name("split", cells)
            each = texts([splits[scan.path] for scan in scans])
            cells[split] = each.repeat([len(scan.images) for scan in scans]).array
        table = Table(
            name,
            cells.set_axis(pd.RangeIndex(1, len(cells) + 1, name="row")),
            floats=frozenset().union(*(scan.floats for scan in scans)),
            warnings=files.split_warnings([scan.path for scan in scans]),
            origins={split: "file names"} if split else {},
            skipped=tuple(entry for scan in scans for entry in scan.unused),
        )
        return cls(table, images, bulk, image, split)

    def roles(self, options: TableOptions, label: str | None) -> Columns:
        """`label` is the column that the format itself marks as the label, if any."""
        given = options.source
        by_flag = given.label_column or given.labels_from_paths or given.label_kind == "none"
        labels = (label,) if label and not by_flag else ()
        found = columns.choose(self.table, options, self.image, labels, self.split)
        kept.check_names(found.kept, self.table)
        return found

    def rows(
        self,
        options: TableOptions,
        roles: Columns,
        beside: Sequence[Unused],
        locate: Callable[[pd.DataFrame], pd.DataFrame] = lambda images: images,
        implied: Annotation | None = None,
    ) -> SourceRows:
        """`beside` are the files that are no shards. `locate` completes the images' table."""
        read = interpret(*id_folders.apply(self.table, roles, options), options, implied)
        frame, images = read.rows, locate(self.images)
        frame["place"] = range(1, len(frame) + 1)
        for column in images.columns.intersection(list(_OF_THE_FILE)):
            frame[column] = images[column]
        is_bad = images["reject_kind"] != ""
        # A label that couldn't be read is blank, but that isn't the cause.
        frame.loc[is_bad & (frame["reject_kind"] == BLANK_LABEL), "reject_kind"] = ""
        reject(frame, is_bad, images["reject_kind"], images["reason"])
        facts = read.facts.with_unused(unused.table(beside), len(beside))
        facts = replace(facts, labels_in_columns=False)
        return SourceRows(read.rows, facts, bulk=self.bulk)


def _with_folders(scan: ShardScan, spec: SourceSpec) -> pd.DataFrame:
    named = files.folder_columns(scan.path, spec.path)
    return scan.cells.assign(**{k: cell for k, cell in named.items() if k not in scan.cells})


def _owners(doubtful: pd.DataFrame, bulk: WorkTable, known: Query) -> list[int]:
    """Of images that share their names, those that had the name to themselves before."""
    # A tar's members aren't hashed yet and may have been edited, so the most alike is taken.
    best = query(
        """
        SELECT place, image_name, mark,
            if(bulk.size = known.size, 2, 0) + if(bulk.stamp = known.stamp, 1, 0) AS likeness
        FROM doubtful JOIN bulk ON bulk.seq = place + 1 JOIN known USING (image_name)
        WHERE bulk.sha256 = known.sha256 OR bulk.sha256 IS NULL
        QUALIFY likeness = max(likeness) OVER (PARTITION BY image_name)
        """,
        doubtful=pa.table(doubtful[["image_name", "mark"]].reset_index(names="place")),
        bulk=numbered(bulk),
        known=known,
    )
    alone = "SELECT place FROM best QUALIFY count(DISTINCT mark) OVER (PARTITION BY image_name) = 1"
    return [place for (place,) in query(alone, best=best).lines()]


def _ids(images: pd.DataFrame, bulk: WorkTable, spec: SourceSpec) -> Texts:
    """Names, where they are unique. Every sample has an image of its own, so none is a repeat.

    An image keeps the id that it had, and so its fold, when a namesake comes or goes.
    """
    names, marks = images["image_name"], images["mark"]
    marked = marks + "-" + names
    shared = images.groupby("image_name")["mark"].transform("nunique") > 1
    was_marked = np.zeros(len(images), bool)
    if known := earlier.index_of(spec):
        given = pa.table({"image_name": marked, "place": np.arange(len(marked))})
        found = "SELECT place FROM given SEMI JOIN known USING (image_name)"
        was_marked[query(found, given=given, known=known).frame()["place"]] = True
        if len(doubtful := images[shared & ~was_marked & (names != "")]):
            shared.loc[_owners(doubtful, bulk, known)] = False
    ids = names.mask(shared | was_marked, marked).mask(names == "", marks)
    again = ids.groupby(ids).cumcount()
    return ids.mask(again > 0, ids + "-" + (again + 1).astype(rows.TEXT)).astype(rows.TEXT)

"""Which files such a source has, and from their scans to one table and to rows."""

import contextlib
import itertools
import re
import urllib.parse
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from foldpack.planning.queries import Query, numbered, query
from foldpack.planning.row_schemas import BULK
from foldpack.planning.sources import columns, earlier, folder_files, path_fields, unused
from foldpack.planning.sources.cell_table import Table, TableOptions, Texts, free_name, texts
from foldpack.planning.sources.columns import Columns
from foldpack.planning.sources.protocol import SourceRows, SourceSpec
from foldpack.planning.sources.rejects import reject
from foldpack.planning.sources.rows import kept
from foldpack.planning.sources.rows.interpreting import interpret
from foldpack.planning.sources.size_limits import too_many_rows
from foldpack.planning.sources.unused import HIDDEN, NOT_A_SHARD, UNUSABLE, Unused, storable
from foldpack.planning.work_files import Workspace, WorkTable
from foldpack.records import storage, vocabulary
from foldpack.records.annotations import Annotation
from foldpack.records.annotations.label_columns import BLANK_LABEL
from foldpack.records.errors import InputError
from foldpack.records.format import index, rows
from foldpack.records.locator import LOCATOR_COLUMNS
from foldpack.records.reading import foreign
from foldpack.records.reading.foreign.files import split_of_file
from foldpack.records.storage import FileInfo, Unusable, archives
from foldpack.records.vocabulary import split_named
from foldpack.records.wording import listed

_MOST_STRAY_IMAGES = 10  # such as previews, beside the shards
_NUMBERED = re.compile(r"(\w+)-\d{5}-of-\d{5}\b")  # as Hugging Face names them
_NAME = re.compile(r"^(?:[^\W\d_]+(?:[-_][^\W\d_]+)*)?")  # the words that start it, if any

_OF_THE_FILE = (*LOCATOR_COLUMNS, "checksum", "sha256")
# `mark` tells apart images of one name, and stands for a name that an image lacks.
IMAGE_COLUMNS = {
    "mark": rows.TEXT,
    **{c: rows.SOURCE_COLUMNS[c] for c in ("image_name", *_OF_THE_FILE, "reject_kind", "reason")},
}


class ShardFiles(NamedTuple):
    files: list[FileInfo]  # by path
    unused: list[Unused]


def find_shards(spec: SourceSpec, is_shard: Callable[[str], object]) -> ShardFiles:
    """The file, the glob's matches, or a folder's shards. A folder of other data has none."""
    entries: Sequence[FileInfo | Unusable] = _in_folder(spec) if spec.is_folder else _named(spec)
    found = ShardFiles([], [])
    for entry in sorted(entries, key=lambda one: one.path):
        shown = storage.shown(entry.path)
        if entry.path != spec.path and folder_files.is_clutter(storage.name(entry.path)):
            found.unused.append(Unused(shown, HIDDEN, folder_files.IS_CLUTTER))
        elif isinstance(entry, Unusable):
            found.unused.append(Unused(shown, UNUSABLE, entry.reason))
        elif is_shard(entry.path):
            found.files.append(entry)
        else:
            found.unused.append(Unused(shown, NOT_A_SHARD, "it isn't one of the source's shards"))
    if found.files and spec.is_folder and _is_other_data(spec, entries):
        return ShardFiles([], [])
    return found


def _is_other_data(spec: SourceSpec, entries: Sequence[FileInfo | Unusable]) -> bool:
    """A few images may be previews, unless they are what the last version was made of."""
    pictures = [
        storable(storage.relative(e.path, spec.path))
        for e in entries
        if vocabulary.names_an_image(e.path)
    ]
    known, records = earlier.labels(spec, texts(pictures)) if pictures else (texts([]), 0)
    was_images = 2 * len(known) > records
    return was_images or foreign.holds_tfrecords(spec.path, spec.output)


def _named(spec: SourceSpec) -> list[FileInfo]:
    """A zip of one file stands for that file."""
    archive = archives.holding(spec.path)
    if archive and archive.path == spec.path and archive.is_one_packed_file():
        with contextlib.suppress(InputError):  # whoever reads it finds what it really is
            inner = (storage.stat(storage.join(spec.path, n)) for n in archive.directory.members)
            return [file for file in inner if file]
    return list(storage.glob(spec.path))


def _in_folder(spec: SourceSpec) -> list[FileInfo | Unusable]:
    apart = (spec.output, spec.options.source.test_images)

    def enter(inner: str) -> bool:
        if inner in apart or storage.name(inner) in folder_files.OURS:
            return False
        if is_hidden := folder_files.is_clutter(storage.name(inner)):
            entries.append(Unusable(inner, folder_files.IS_CLUTTER))
        return not is_hidden

    entries: list[FileInfo | Unusable] = []
    pictures = 0
    for file in storage.walk(spec.path, enter, entries.append):
        entries.append(file)
        if (pictures := pictures + vocabulary.names_an_image(file.path)) > _MOST_STRAY_IMAGES:
            return []
    return entries


def splits_of(paths: Sequence[str]) -> dict[str, str]:
    """Each file's split. None has one unless there are several."""
    levels = zip(*(path.split("/")[:-1] for path in paths), strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    inner = {path: path.split("/")[shared:] for path in paths}
    found = {path: split_of_file(path) or _innermost_split(inner[path]) for path in paths}
    if any(found.values()):  # beside a usual split, `extra-00000-of-00001` names one too
        named = {path: _NUMBERED.match(storage.name(path)) for path in paths}
        usual = {path for path in paths if found[path] and not split_named(storage.name(path))}
        found |= {path: match[1] for path, match in named.items() if match and path not in usual}
    if "train" in found.values():  # and so do holdout/0.parquet and holdout.parquet
        found = {path: found[path] or _NAME.findall(inner[path][0])[0] for path in paths}
    return found if len(set(found.values())) > 1 else {}


def _innermost_split(parts: list[str]) -> str:
    return next(filter(None, map(split_named, reversed(parts[:-1]))), "")


def _split_warnings(paths: Sequence[str]) -> tuple[str, ...]:
    """Names such as easy-00000-of-00002 may be splits, or only parts of one set."""
    matches = (_NUMBERED.match(storage.name(path)) for path in paths)
    if len(named := sorted({match[1] for match in matches if match})) < 2 or splits_of(paths):
        return ()
    return (
        f"the files named {listed(named, 4)} are pooled, since none is train, val or test\n"
        "  to keep one apart, choose the others with a quoted glob",
    )


def _folder_columns(path: str, source: str) -> dict[str, str]:
    """The cells that Spark and Arrow keep in the names of folders, such as label=cat."""
    outside = source.split("/")
    folders = (part for part in path.split("/")[:-1] if "=" in part and part not in outside)
    pairs = (map(urllib.parse.unquote, folder.split("=", 1)) for folder in folders)
    return {name: "" if cell == "__HIVE_DEFAULT_PARTITION__" else cell for name, cell in pairs}


def check_one_dataset(spec: SourceSpec, paths: Sequence[str]) -> None:
    """A repository may have a folder for each variant of its data, with the same images in each."""
    folders = defaultdict(set)
    for path in paths if spec.is_folder else ():
        if _folder_columns(path, spec.path):
            continue
        match = _NUMBERED.match(storage.name(path))
        if split := match[1] if match else split_of_file(path):
            folders[split].add(storage.shown(storage.parent(path)))
    for split, found in folders.items():
        if len(found) > 1:
            raise InputError(
                f"the split {split} is in several folders, which may be variants of one dataset: "
                f"{listed(sorted(found), 4)}\n"
                "  give one of them as the source, or a quoted glob to read them together"
            )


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
        if splits := splits_of([scan.path for scan in scans]):
            split = free_name("split", cells)
            each = texts([splits[scan.path] for scan in scans])
            cells[split] = each.repeat([len(scan.images) for scan in scans]).array
        table = Table(
            name,
            cells.set_axis(pd.RangeIndex(1, len(cells) + 1, name="row")),
            floats=frozenset().union(*(scan.floats for scan in scans)),
            warnings=_split_warnings([scan.path for scan in scans]),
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
        read = interpret(*path_fields.from_ids(self.table, roles, options), options, implied)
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
    named = _folder_columns(scan.path, spec.path)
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

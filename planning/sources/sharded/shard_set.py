"""What Parquet and WebDataset share: which files they have, and from scans to rows."""

import abc
import contextlib
import itertools
import operator
import re
import urllib.parse
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from foldpack.planning.queries import Query, index_table, numbered, query
from foldpack.planning.row_schemas import BULK
from foldpack.planning.sources import cell_table, columns, unused
from foldpack.planning.sources.cell_table import Table, Texts, free_name, texts
from foldpack.planning.sources.columns import Columns
from foldpack.planning.sources.folder_files import IS_CLUTTER, OURS, is_clutter
from foldpack.planning.sources.protocol import ImageSearch, Source, SourceRows, SourceSpec
from foldpack.planning.sources.rows.interpreting import interpret
from foldpack.planning.sources.size_limits import check_rows
from foldpack.planning.sources.unused import HIDDEN, NOT_A_SHARD, UNUSABLE, Unused, reject, storable
from foldpack.planning.work_files import Workspace, WorkTable
from foldpack.records import storage, vocabulary
from foldpack.records.annotations import MULTI_LABEL, ONE_CLASS
from foldpack.records.annotations.spelling import told_apart
from foldpack.records.errors import InputError
from foldpack.records.format import index, rows
from foldpack.records.format.rows import BLANK_LABEL
from foldpack.records.reading import foreign
from foldpack.records.reading.foreign.files import MOST_PREVIEWS, split_of_file
from foldpack.records.storage import FileInfo, Unusable, archives
from foldpack.records.vocabulary import split_named
from foldpack.records.wording import listed

_NUMBERED = re.compile(r"(\w+)-\d{5}-of-\d{5}\b")  # as Hugging Face names them
_NAME = re.compile(r"^(?:[^\W\d_]+(?:[-_][^\W\d_]+)*)?")  # the words that start it, if any

# What one process holds of each image. `mark` tells apart images of one name, and stands for a
# name that an image lacks. It's blank where the name is that of a file.
_HELD = dict.fromkeys(("image_name", "mark", "reject_kind", "reason"), rows.TEXT)


class ShardFiles(NamedTuple):
    files: list[FileInfo]  # by path
    unused: list[Unused]


def find_shards(spec: SourceSpec, is_shard: Callable[[str], object]) -> ShardFiles:
    """The file, the glob's matches, or a folder's shards. A folder of other data has none."""
    entries: Sequence[FileInfo | Unusable] = _in_folder(spec) if spec.is_folder else _named(spec)
    found = ShardFiles([], [])
    for entry in sorted(entries, key=lambda one: one.path):
        shown = storage.shown(entry.path)
        if entry.path != spec.path and is_clutter(storage.name(entry.path)):
            found.unused.append(Unused(shown, HIDDEN, IS_CLUTTER))
        elif isinstance(entry, Unusable):
            found.unused.append(Unused(shown, UNUSABLE, entry.reason))
        elif is_shard(entry.path):
            found.files.append(entry)
        else:
            found.unused.append(Unused(shown, NOT_A_SHARD, "it isn't one of the source's shards"))
    if not found.files or not spec.is_folder:
        return found
    # A few images may be previews, unless they are what the last version was made of.
    names = (storable(storage.relative(entry.path, spec.path)) for entry in entries)
    pictures = texts(list(filter(vocabulary.names_an_image, names)))
    known, records = spec.earlier_labels(pictures) if len(pictures) else (pictures, 0)
    is_other = 2 * len(known) > records or foreign.holds_tfrecords(spec.path, spec.output)
    return ShardFiles([], []) if is_other else found


def _named(spec: SourceSpec) -> list[FileInfo]:
    """A zip of one file stands for that file."""
    archive = archives.holding(spec.path)
    if archive and archive.path == spec.path and archive.is_one_packed_file():
        with contextlib.suppress(InputError):  # whoever reads it finds what it really is
            inner = (storage.stat(storage.join(spec.path, n)) for n in archive.directory.members)
            return [file for file in inner if file]
    return list(storage.glob(spec.path))


def _in_folder(spec: SourceSpec) -> list[FileInfo | Unusable]:
    def enter(inner: str) -> bool:
        if is_clutter(name := storage.name(inner)):
            entries.append(Unusable(inner, IS_CLUTTER))
        return not (is_clutter(name) or name in OURS or inner in spec.folder(spec.path).excluded)

    entries: list[FileInfo | Unusable] = []
    pictures = 0
    for file in storage.walk(spec.path, enter, entries.append):
        entries.append(file)
        if (pictures := pictures + vocabulary.names_an_image(file.path)) > MOST_PREVIEWS:
            return []
    return entries


def splits_of(paths: Sequence[str]) -> dict[str, str]:
    """Each file's split. None has one unless there are several."""
    levels = zip(*(path.split("/")[:-1] for path in paths), strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    inner = {path: path.split("/")[shared:] for path in paths}
    folders = {path: filter(None, map(split_named, inner[path][-2::-1])) for path in paths}
    found = {path: split_of_file(path) or next(folders[path], "") for path in paths}
    if any(found.values()):  # beside a usual split, `extra-00000-of-00001` names one too
        named = {path: _NUMBERED.match(storage.name(path)) for path in paths}
        usual = {path for path in paths if found[path] and not split_named(storage.name(path))}
        found |= {path: match[1] for path, match in named.items() if match and path not in usual}
    if "train" in found.values():  # and so do holdout/0.parquet and holdout.parquet
        found = {path: found[path] or _NAME.findall(inner[path][0])[0] for path in paths}
    return found if len(set(found.values())) > 1 else {}


def _folder_columns(path: str, source: str) -> dict[str, str]:
    """The cells that Spark and Arrow keep in the names of folders, such as label=cat."""
    outside = source.split("/")
    folders = (part for part in path.split("/")[:-1] if "=" in part and part not in outside)
    pairs = (map(urllib.parse.unquote, folder.split("=", 1)) for folder in folders)
    return {name: "" if cell == "__HIVE_DEFAULT_PARTITION__" else cell for name, cell in pairs}


def check_one_dataset(spec: SourceSpec, paths: Sequence[str]) -> None:
    """A repository may have a folder for each variant of its data, with the same images in each."""
    folders = defaultdict(set)
    for path in (one for one in paths if spec.is_folder and not _folder_columns(one, spec.path)):
        match = _NUMBERED.match(storage.name(path))
        folders[match[1] if match else split_of_file(path)].add(storage.shown(storage.parent(path)))
    for split, found in folders.items():
        if split and len(found) > 1:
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
    images: pd.DataFrame  # where those are, until that is in `bulk`
    floats: frozenset[str] = frozenset()
    classes: dict[str, tuple[str, ...]] = field(default_factory=dict)  # that a column declares
    unused: Sequence[Unused] = ()
    bulk: WorkTable = field(default=WorkTable(BULK))

    def with_folders(self, source: str) -> pd.DataFrame:
        named = _folder_columns(self.path, source)
        return self.cells.assign(**{k: cell for k, cell in named.items() if k not in self.cells})

    def in_work_file(self, work: Workspace) -> Self:
        bulk = work.write(BULK, [index.with_nulls(self.images, BULK)] if len(self.images) else [])
        return replace(self, images=rows.conform(self.images, _HELD), bulk=bulk)


@dataclass(frozen=True)
class ShardedSource(Source):
    has_images_inside = True
    column: str  # of the images

    @abc.abstractmethod
    def shards(self) -> ShardFiles: ...

    @abc.abstractmethod
    def heads(self) -> list[ShardScan]:
        """A few first samples, from a quick look."""

    @abc.abstractmethod
    def own_label(self, names: list[str], scans: Sequence[ShardScan]) -> str | None:
        """The column that the format itself marks as the label, if any."""

    def check(self) -> None:
        if heads := self.heads():
            self.with_roles(heads, None)

    def column_names(self) -> list[str]:
        return list(dict.fromkeys(name for head in self.heads() for name in head.cells.columns))

    def cells(self, scans: Sequence[ShardScan]) -> pd.DataFrame:
        return self.with_roles(scans, self.spec.from_earlier(index_table))[0].cells

    def with_roles(self, scans: Sequence[ShardScan], known: Query | None) -> tuple[Table, Columns]:
        """All the samples as one table. `known` is the last version's index."""
        spec, name, paths = self.spec, self.spec.shown, [one.path for one in scans]
        check_rows(name, count := sum(len(scan.cells) for scan in scans), spec.options.limits)
        if not count:
            raise InputError(f"there are no images in {name}\n  check the path")
        cells = pd.concat((scan.with_folders(spec.path) for scan in scans), ignore_index=True)
        cells, split = cells.fillna("").astype(rows.TEXT), None
        cells.insert(0, image := free_name(self.column, cells), _ids(scans, known))
        named = sorted({m[1] for path in paths if (m := _NUMBERED.match(storage.name(path)))})
        warnings = []
        if splits := splits_of(paths):
            each = texts([splits[path] for path in paths]).repeat([len(s.cells) for s in scans])
            cells[split := free_name("split", cells)] = each.array
        elif len(named) > 1:  # such as easy-00000-of-00002, which may be a split or only a part
            warnings.append(
                f"the files named {listed(named, 4)} are pooled, since none is train, val or test\n"
                "  to keep one apart, choose the others with a quoted glob"
            )
        table = Table(
            name,
            cell_table.numbered(cells),
            floats=frozenset().union(*(scan.floats for scan in scans)),
            warnings=tuple(warnings),
            origins={split: "file names"} if split else {},
            skipped=tuple(entry for scan in scans for entry in scan.unused),
        )
        given, label = spec.options.source, self.own_label(table.names, scans)
        by_flag = given.label_column or given.labels_from_paths or given.label_kind == "none"
        labels = (label,) if label and not by_flag else ()
        return table, columns.choose(table, spec.table_options, image, labels, split)

    def rows(self, scans: Sequence[ShardScan]) -> SourceRows:
        options = self.spec.table_options
        table, roles = self.with_roles(scans, self.spec.from_earlier(index_table))
        label = roles.labels[0] if len(roles.labels) == 1 else ""
        names, kind = _declared(scans, label, table.name), None
        if names:  # a name may hold a comma, and be one class
            are_lists = table.cells[label].str.startswith("[") & ~table.cells[label].isin(names)
            kind = MULTI_LABEL if are_lists.any() else ONE_CLASS
        read = interpret(*columns.from_ids(table, roles, options), options, kind)
        images = pd.concat([scan.images for scan in scans], ignore_index=True)
        is_bad = images["reject_kind"] != ""
        # A label that couldn't be read is blank, but that isn't the cause.
        read.rows.loc[is_bad & (read.rows["reject_kind"] == BLANK_LABEL), "reject_kind"] = ""
        reject(read.rows, is_bad, images["reject_kind"], images["reason"])
        beside = unused.table(self.shards().unused)
        facts = replace(read.facts.with_unused(beside), labels_in_columns=False)
        is_named = names and facts.annotation.has_classes and not options.source.class_names
        if is_named and set(names) != {"-1", "1"}:  # which are read as 0 and 1
            facts = facts.declaring(names, names)
        search = None
        if self.spec.locate and (images["mark"] == "").any():  # no other file is the source's
            finder = self.spec.finder(self.spec.images_root)
            search = ImageSearch(finder, None, restate=operator.methodcaller("head", 0))
        bulk = WorkTable.concat(BULK, (scan.bulk for scan in scans))
        return SourceRows(read.rows, facts, bulk=bulk, search=search)


def are_distinct(names: Sequence[str]) -> bool:
    """If they aren't, as ImageNet has two cranes, the cells stay the classes' ids."""
    return len(set(names) - {""}) == len(names)


def _declared(scans: Sequence[ShardScan], column: str, shown: str) -> dict[str, str]:
    """The name of each class that the files declare for a column, by its cell."""
    lists = list(dict.fromkeys(scan.classes[column] for scan in scans if column in scan.classes))
    if all(map(are_distinct, lists)):
        return {name: name for found in lists for name in found}
    if len(lists) > 1:
        raise InputError(
            f"the files of {shown} list different classes, and repeat a name\n"
            "  choose files with the same list, by a quoted glob"
        )
    return {str(id_): name for id_, name in told_apart(dict(enumerate(lists[0]))).items()}


def _owners(doubtful: pd.DataFrame, bulk: WorkTable, known: Query) -> list[int]:
    """Of images that share their names, those that had the name to themselves before."""
    # A tar's members aren't hashed yet and may have been edited, so the most alike is taken.
    sql = """
        SELECT place, image_name, mark,
            if(bulk.size = known.size, 2, 0) + if(bulk.stamp = known.stamp, 1, 0) AS likeness
        FROM doubtful JOIN bulk ON bulk.seq = place + 1 JOIN known USING (image_name)
        WHERE bulk.sha256 = known.sha256 OR bulk.sha256 IS NULL
        QUALIFY likeness = max(likeness) OVER (PARTITION BY image_name)
    """
    given = pa.table(doubtful.reset_index(names="place"))
    best = query(sql, doubtful=given, bulk=numbered(bulk), known=known)
    alone = "SELECT place FROM best QUALIFY count(DISTINCT mark) OVER (PARTITION BY image_name) = 1"
    return query(alone, best=best).values()


def _ids(scans: Sequence[ShardScan], known: Query | None) -> Texts:
    """Names, where they are unique. Every sample has an image of its own, so none is a repeat.

    An image keeps the id that it had, and so its fold, when a namesake comes or goes.
    """
    images = pd.concat([rows.conform(scan.images, _HELD) for scan in scans], ignore_index=True)
    names, marks = images["image_name"], images["mark"]
    marked = marks + "-" + names
    shared = images.groupby("image_name")["mark"].transform("nunique") > 1
    was_marked = np.zeros(len(images), bool)
    if known:
        given = pa.table({"image_name": marked, "place": np.arange(len(marked))})
        found = "SELECT place FROM given SEMI JOIN known USING (image_name)"
        was_marked[query(found, given=given, known=known).frame()["place"]] = True
        if len(doubtful := images[shared & ~was_marked & (names != "")]):
            bulk = WorkTable.concat(BULK, (scan.bulk for scan in scans))
            shared.loc[_owners(doubtful, bulk, known)] = False
    ids = names.mask(shared | was_marked, marked).mask(names == "", marks)
    again = ids.groupby(ids).cumcount()
    ids = ids.mask(again > 0, ids + "-" + (again + 1).astype(rows.TEXT))
    return ids.mask(marks == "", names).astype(rows.TEXT)

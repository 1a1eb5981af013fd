"""What a kind of source has to do, and what it gives."""

import abc
import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from foldpack.planning.queries import Query, index_table, query
from foldpack.planning.row_schemas import SOURCE_ROWS, as_lists
from foldpack.planning.sources import unused as unused_entries
from foldpack.planning.sources.cell_table import Table, TableOptions, Texts, texts
from foldpack.planning.sources.folder_files import OURS, Folder, is_clutter, unwrapped
from foldpack.planning.sources.locating import Finder, finds_any, not_found
from foldpack.planning.work_files import ROWS_PER_GROUP, Workspace, WorkTable
from foldpack.records import annotations, storage, vocabulary
from foldpack.records.annotations import Annotation
from foldpack.records.annotations.spatial.cells import Spatial
from foldpack.records.errors import FoldpackError, InputError
from foldpack.records.format.descriptor_files import EditedCopies
from foldpack.records.format.index import WRITTEN, with_nulls
from foldpack.records.format.manifest import Feature, Legend
from foldpack.records.format.rows import CELLS, KEPT, SOURCE
from foldpack.records.options import Options, SourceOptions
from foldpack.records.storage import archives
from foldpack.records.versions import finding

T = TypeVar("T")


@dataclass(frozen=True)
class SourceFacts:
    """What holds for a source as a whole."""

    annotation: Annotation
    # How it was read, for the summary: "images from column image_id, labels from column label".
    description: str = ""
    labels_in_columns: bool = False  # whether --label-column could have chosen them
    # Classes that the source or --class-names declares, as spelled in the label column.
    declared_classes: tuple[str, ...] = ()
    declared_in_order: bool = False  # whether a list fixed their ids
    declared_as_names: bool = False  # whether they are names even where they look like ids
    class_names: dict[str, str] = field(default_factory=dict)  # label as spelled -> its name
    kept: tuple[Feature, ...] = ()  # each has the column KEPT + its name
    test_columns: tuple[str, ...] = ()  # those of them that the unlabelled test images have too
    warnings: tuple[str, ...] = ()
    seen: int = 0  # lines, records and files: each becomes a row, or is listed as unused
    unused: pd.DataFrame = field(default_factory=unused_entries.table)
    read_files: tuple[str, ...] = ()  # its tables, which aren't unused where they lie among images
    legend: Legend = field(default_factory=Legend)
    # Where a table has a row for each object, the one among them that stands for each one's image.
    first_rows: Mapping[int, int] = field(default_factory=dict)
    presumes_empty: bool = False  # whether any row is only there by --unannotated
    group_columns: tuple[str, ...] = ()  # those that give the groups, though no flag names them
    untrained: Mapping[int, str] = field(default_factory=dict)  # by seq, --exclude's reasons
    edited_copies: EditedCopies | None = None  # once they have been sought

    def with_unused(self, entries: pd.DataFrame, seen: int | None = None) -> Self:
        """Add entries that give no row. `seen` is how many more were seen, if not just those."""
        unused = pd.concat([self.unused, entries], ignore_index=True)
        more = len(entries) if seen is None else seen
        return replace(self, unused=unused, seen=self.seen + more)

    def without_unused(self, is_spurious: "pd.Series[bool]") -> Self:
        unused = self.unused[~is_spurious]
        return replace(self, unused=unused, seen=self.seen - len(self.unused) + len(unused))

    def warning(self, *warnings: str) -> Self:
        return replace(self, warnings=(*self.warnings, *warnings))

    def classes_among(self, rows: Query) -> set[str]:
        cells = query("SELECT DISTINCT label FROM rows WHERE label NOTNULL", rows=rows)
        found = cells.values() if self.annotation.has_classes else ()
        return {name for cell in found for name in self.annotation.classes_in(cell)}

    def declaring(self, classes: Iterable[str], names: Mapping[str, str]) -> Self:
        """With a list of classes that fixes their ids, if there is one, and any names for them."""
        declared = tuple(dict.fromkeys(classes))
        return replace(
            self,
            declared_classes=declared or self.declared_classes,
            declared_in_order=bool(declared),
            class_names={label: name for label, name in names.items() if label != name},
        )


@dataclass(frozen=True)
class ImageSearch:
    """How ids lead to files, for a source that only names its images."""

    finder: Finder
    # All of it is the source's. Else only the images' own folders are: a table may lie anywhere.
    whole: Folder | None
    other_folders: Sequence[str] = ()  # of the source's, whose files must be accounted for too
    # What the source makes of the unused entries for the files that no id leads to.
    restate: Callable[[pd.DataFrame], pd.DataFrame] = pd.DataFrame.copy


@dataclass(frozen=True)
class SourceRows:
    """Every input row, in the source's order, with those `rows.SOURCE_COLUMNS` that it knows.

    One process holds `rows`, which are text as short as a table's. Anything longer, such as hashes
    and outlines, stays in `bulk`: work files of some of those columns, in the rows' order unless
    a row has its `place` there, from 1. A file that neither gives is still to be found by `search`,
    or else its id is its path within `folder`, which `files` lists.
    """

    rows: pd.DataFrame
    facts: SourceFacts
    test_folder: str | None = None  # the source's own folder of unlabelled test images
    bulk: WorkTable | None = None
    search: ImageSearch | None = None
    files: WorkTable | None = None
    folder: str = ""  # with its last slash
    places: Callable[[int], str] | None = None  # names a row, where several tables are joined

    def batches(self, first_seq: int) -> Iterator[pa.Table]:
        """The rows in the one schema that the later steps know."""
        for start in range(0, len(self.rows), ROWS_PER_GROUP):
            rows = self.rows.iloc[start : start + ROWS_PER_GROUP].rename(columns={CELLS: "cells"})
            rows = rows.assign(seq=np.arange(len(rows)) + first_seq + start)
            if self.bulk and "place" not in rows:
                rows["place"] = rows["seq"] - first_seq + 1
            if self.search:
                rows["path"] = self.search.finder.paths(rows["image_name"])
            elif self.files:
                rows["path"] = self.folder + rows["image_name"]
            table = with_nulls(rows, SOURCE_ROWS)
            if self.facts.kept:
                cells = [pa.array(rows[KEPT + feature.name]) for feature in self.facts.kept]
                table = table.drop_columns("kept").append_column("kept", as_lists(cells))
            yield table

    def check_one_test_split(self, given: SourceOptions) -> None:
        supplied = self.test_folder or (self.rows["given_split"] == "test").any()
        # A table may describe the source's own folder of test images.
        if supplied and (given.test_images or (given.test_table and not self.test_folder)):
            flag = "--test-images" if given.test_images else "--test-table"
            raise InputError(
                f"the source has a test split of its own, and {flag} gives another\n"
                f"  drop {flag}, or rename the source's split"
            )


@dataclass(frozen=True)
class SourceSpec:
    """What is to be read."""

    path: str
    options: Options
    output: str | None = None  # which is never read as input
    locate: bool = True  # whether to look for the images at all
    scratch: str | None = None  # where a source may be unpacked; None if nothing may be written
    previous: str | None = None  # the folder of the version that is being refreshed
    work: Workspace = field(default_factory=Workspace, compare=False)

    @functools.cached_property
    def is_folder(self) -> bool:
        return storage.stat(self.path) is None and storage.is_folder(self.path)

    @property
    def shown(self) -> str:
        return storage.shown(self.path)

    def folder(self, path: str, apart: str | None = None, with_dicom: bool = False) -> Folder:
        """A folder of the source's, without the output, the test images, or what is `apart`."""
        return Folder(path, (self.output, self.options.source.test_images, apart), with_dicom)

    @property
    def table_options(self) -> TableOptions:
        given = self.options
        return TableOptions(given.source, given.folds, given.limits, bool(given.images.step))

    @property
    def images_root(self) -> str:
        """What ids are relative to, unless the format says otherwise."""
        own = self.path if self.is_folder else storage.parent(self.path)
        return self.options.source.images or own

    def finder(self, folder: str, sample: Sequence[str] = ()) -> Finder:
        """For ids that are relative to the folder, unless --images says otherwise."""
        given = self.options.source
        prefix = (given.strip_prefix or "").replace("\\", "/")
        found = Finder(given.images or folder, bool(given.images), prefix, self.output)
        # The ids may or may not start with the name of an archive's wrapping folder.
        inner = unwrapped(found.root) if given.images else found.root
        is_wrapped = inner != found.root and not any(map(found.may_hold, filter(None, sample)))
        return replace(found, root=inner if is_wrapped else found.root)

    def search(self, table: Table, column: str) -> ImageSearch | None:
        """How a column leads to its images, if they are wanted. It's refused if none is there."""
        if not self.locate:
            return None
        finder = self.finder(table.folder, table.sample(column))
        if not finds_any(table.column(column), finder):
            raise not_found(table, column, finder)
        is_whole = self.options.source.images or self.is_folder
        whole = self.folder(finder.root, table.test_folder) if is_whole else None
        return ImageSearch(replace(finder), whole)  # without the listings that it holds

    def folders_in(self, folder: str) -> list[str]:
        """The names of the inner folders that may be the source's."""
        apart, names = self.folder(folder).excluded, storage.children(folder).folders
        own = (name for name in names if name not in OURS and not is_clutter(name))
        return sorted(name for name in own if storage.join(folder, name) not in apart)

    def split_folders(self) -> list[str]:
        names = filter(vocabulary.folder_split, self.folders_in(self.path))
        return [storage.join(self.path, name) for name in names]

    @property
    def stated_shapes(self) -> Spatial | None:
        kind = annotations.stated(self.options.source)
        return kind if isinstance(kind, Spatial) else None

    @property
    def asks_for_shapes(self) -> bool:
        """Whether a flag says that the labels have a place in the image."""
        return bool(self.options.source.shape_flags or self.stated_shapes)

    @property
    def allows_shapes(self) -> bool:
        kind = annotations.stated(self.options.source)
        return not self.options.source.labels_from_paths and (kind is None or kind.spatial)

    def from_earlier(self, read: Callable[[str], T]) -> T | None:
        """Read the version that is being refreshed, which settles what would be a doubt.

        The check before a run knows only the output, where a run knows its own previous version.
        """
        with contextlib.suppress(FoldpackError):  # which the refresh itself will report
            if folder := self.previous or (self.output and finding.find_version(self.output)):
                return read(folder)
        return None

    def earlier_labels(self, ids: Texts) -> tuple[Texts, int]:
        """The labels of these ids' records, by the id's place; and how many records there are."""
        if not (known := self.from_earlier(index_table)):
            return texts([]), 0
        own = known.where("origin = $source AND status = $done", source=SOURCE, done=WRITTEN)
        given = pa.table({"image_name": ids, "place": np.arange(len(ids))})
        both = "SELECT place, label FROM own JOIN given USING (image_name)"
        return query(both, given=given, own=own).frame().set_index("place")["label"], own.count()

    def with_options(self, **groups: Any) -> Self:
        return replace(self, options=replace(self.options, **groups))

    def tars(self) -> list[archives.Archive]:
        """The tars that the paths go through. Listing one takes as long as reading it."""
        given = self.options.source
        paths = self.path, given.images, given.masks, given.test_images, given.class_names
        found = map(archives.holding, filter(None, paths))
        return [archive for archive in found if archive and not archive.is_zip]

    def stage(self) -> None:
        """Call it in each process that reads the source: only the run's first does the work."""
        for archive in self.tars():
            archive.stage(self.scratch, self.options.limits.max_file_size)


@dataclass(frozen=True)
class Source(abc.ABC):
    """A kind of input. A source, its partitions and their scans may each travel between workers."""

    flags: ClassVar[tuple[str, ...]] = ()  # those it takes of the flags about boxes and masks
    has_images_inside: ClassVar[bool] = False  # so that a scan may have to read them
    spec: SourceSpec

    @classmethod
    @abc.abstractmethod
    def recognise(cls, spec: SourceSpec) -> Self | None:
        """The source, if the path is of this kind."""

    @abc.abstractmethod
    def check(self) -> None:
        """Raise quickly the InputError that a wrong path, column or flag would raise later."""

    def column_names(self) -> list[str]:
        """The columns that flags can name, from a quick look."""
        return []

    def partitions(self) -> Sequence[Any]:
        """Parts that can be scanned apart. The rows must not depend on how they are cut."""
        return [self.spec.path]

    @abc.abstractmethod
    def scan(self, partition: Any) -> Any:
        """Read one partition's metadata. What it returns holds no image."""

    @abc.abstractmethod
    def cells(self, scans: Sequence[Any]) -> pd.DataFrame:
        """The source as a table of text, indexed by `row`, from each partition's scan in order."""

    @abc.abstractmethod
    def rows(self, scans: Sequence[Any]) -> SourceRows:
        """Every row, from each partition's scan in order."""

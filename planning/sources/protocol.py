"""What a kind of source has to do, and what it gives."""

import abc
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from foldpack.planning.row_schemas import SOURCE_ROWS, as_lists
from foldpack.planning.sources import unused as unused_entries
from foldpack.planning.sources.cell_table import TableOptions
from foldpack.planning.sources.folder_files import Folder
from foldpack.planning.sources.locating import Finder
from foldpack.planning.work_files import ROWS_PER_GROUP, Workspace, WorkTable
from foldpack.records import storage
from foldpack.records.annotations import Annotation
from foldpack.records.errors import InputError
from foldpack.records.format.descriptor_files import EditedCopies
from foldpack.records.format.index import with_nulls
from foldpack.records.format.manifest import Legend
from foldpack.records.format.rows import CELLS, KEPT
from foldpack.records.format.schema import Feature
from foldpack.records.locator import Locator
from foldpack.records.options import Options, SourceOptions
from foldpack.records.storage import archives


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

    def with_unused(self, entries: pd.DataFrame, seen: int) -> Self:
        """Add entries that give no row. `seen` is how many more were seen, used or not."""
        unused = pd.concat([self.unused, entries], ignore_index=True)
        return replace(self, unused=unused, seen=self.seen + seen)


@dataclass(frozen=True)
class ImageSearch:
    """How ids lead to files, for a source that only names its images."""

    finder: Finder
    other_folders: Sequence[str] = ()  # of the source's, whose files must be accounted for too
    # What the source makes of the unused entries for the files that no id leads to.
    restate: Callable[[pd.DataFrame], pd.DataFrame] = pd.DataFrame.copy


@dataclass(frozen=True)
class SourceRows:
    """Every input row, in the source's order, with those `rows.SOURCE_COLUMNS` that it knows.

    One process holds `rows`, which are text as short as a table's. Anything longer, such as hashes
    and outlines, stays in `bulk`: work files of some of those columns, where a row's own line is
    its `place`, from 1. A file that neither gives is still to be found by `search`, or else its id
    is its path within `folder`, which `files` lists.
    """

    rows: pd.DataFrame
    facts: SourceFacts
    test_folder: str | None = None  # the source's own folder of unlabelled test images
    bulk: WorkTable | None = None
    search: ImageSearch | None = None
    files: WorkTable | None = None
    folder: str = ""
    places: Callable[[int], str] | None = None  # names a row, where several tables are joined

    def batches(self, first_seq: int) -> Iterator[pa.Table]:
        """The rows in the one schema that the later steps know."""
        for start in range(0, len(self.rows), ROWS_PER_GROUP):
            rows = self.rows.iloc[start : start + ROWS_PER_GROUP].rename(columns={CELLS: "cells"})
            rows = rows.assign(seq=np.arange(len(rows)) + first_seq + start)
            if self.search:
                paths = self.search.finder.paths(rows["image_name"])
                rows["path"] = paths.mask(self.search.finder.in_output(paths), "")
            elif self.files:
                rows["path"] = storage.join(self.folder, "") + rows["image_name"]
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

    def folder(self, path: str, apart: str | None = None, with_dicom: bool = False) -> Folder:
        """A folder of the source's, without the output, the test images, or what is `apart`."""
        return Folder(path, (self.output, self.options.source.test_images, apart), with_dicom)

    @property
    def table_options(self) -> TableOptions:
        given = self.options
        return TableOptions(given.source, given.folds, given.limits, bool(given.images.step))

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

    name: ClassVar[str]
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

    @classmethod
    def unwrap(cls, data: bytes, locator: Locator) -> bytes:
        """The image in the bytes of a locator whose `wrapping` this kind of source wrote."""
        return data

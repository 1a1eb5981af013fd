"""What a kind of source has to do, and what it gives."""

import abc
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import pandas as pd

from foldpack.planning.sources import unused as unused_entries
from foldpack.planning.spreading.rounds import Pending, Round
from foldpack.planning.spreading.shelf import Part, Shelf
from foldpack.records import storage
from foldpack.records.annotations import Annotation
from foldpack.records.format.descriptor_files import EditedCopies
from foldpack.records.format.legend import Legend
from foldpack.records.format.rows import KEPT, SOURCE_COLUMNS, TEXT, conform
from foldpack.records.format.schema import Feature
from foldpack.records.locator import Locator
from foldpack.records.options import Options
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
    presumed_empty: frozenset[str] = frozenset()  # the paths that only --unannotated gives a row
    edited_copies: EditedCopies | None = None  # once they have been sought

    def with_unused(self, entries: pd.DataFrame, seen: int) -> Self:
        """Add entries that give no row. `seen` is how many more were seen, used or not."""
        unused = pd.concat([self.unused, entries], ignore_index=True)
        return replace(self, unused=unused, seen=self.seen + seen)


@dataclass(frozen=True)
class SourceRows:
    """Every input row, in the source's order, with the columns of `rows.SOURCE_COLUMNS`."""

    rows: pd.DataFrame
    facts: SourceFacts
    test_folder: str | None = None  # the source's own folder of unlabelled test images


@dataclass(frozen=True)
class SourceParts:
    """The same rows in one or more parts, which have the same columns and types."""

    parts: Sequence[Part]
    facts: SourceFacts

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)


class Slice(NamedTuple):
    """Consecutive rows that any worker can make, with their kept columns still as text."""

    rows: int
    make: Callable[[], pd.DataFrame]


@dataclass(frozen=True)
class SlicedRows:
    """A source's rows on their way to being parts."""

    slices: Sequence[Slice]
    facts: SourceFacts
    kept: tuple[str, ...]  # the columns beyond `rows.SOURCE_COLUMNS`, which a slice may lack
    has_test_split: bool
    test_folder: str | None = None

    @classmethod
    def of(cls, read: SourceRows, shelf: Shelf) -> "SlicedRows":
        slices = [Slice(part.rows, part.read) for part in shelf.cut(read.rows)]
        return cls.like(read, slices)

    @classmethod
    def like(cls, read: SourceRows, slices: Sequence[Slice] = ()) -> "SlicedRows":
        kept = tuple(name for name in read.rows.columns if name.startswith(KEPT))
        has_test_split = bool((read.rows["given_split"] == "test").any())
        return cls(slices, read.facts, kept, has_test_split, read.test_folder)

    @property
    def rows(self) -> int:
        return sum(one.rows for one in self.slices)

    def whole(self) -> SourceRows:
        return SourceRows(made(self.slices, self.kept), self.facts, self.test_folder)


def made(slices: Sequence[Slice], kept: Sequence[str]) -> pd.DataFrame:
    """The slices' rows end to end, with blanks for what they lack."""
    columns = SOURCE_COLUMNS | dict.fromkeys(kept, TEXT)
    return pd.concat([conform(one.make(), columns) for one in slices], ignore_index=True)


@dataclass(frozen=True)
class SourceSpec:
    """What is to be read."""

    path: str
    options: Options
    output: str | None = None  # which is never read as input
    locate: bool = True  # whether to look for the images at all
    scratch: str | None = None  # where a source may be unpacked; None if nothing may be written
    previous: str | None = None  # the folder of the version that is being refreshed

    @functools.cached_property
    def is_folder(self) -> bool:
        return storage.stat(self.path) is None and storage.is_folder(self.path)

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

    def sliced(self, shelf: Shelf) -> Pending[SlicedRows]:
        """The same rows. A kind overrides this so that no process has to hold them all."""
        if not shelf.scratch:
            scans = storage.overlapped(self.scan, self.partitions(), self.spec.path)
            return self._gathered(shelf, list(scans))
        tasks = [functools.partial(self._staged_scan, part) for part in self.partitions()]
        return Round(tasks, functools.partial(self._gathered, shelf))

    def _staged_scan(self, partition: Any) -> Any:
        self.spec.stage()
        return self.scan(partition)

    def _gathered(self, shelf: Shelf, scans: list[Any]) -> SlicedRows:
        self.spec.stage()
        return SlicedRows.of(self.rows(scans), shelf)

    @classmethod
    def unwrap(cls, data: bytes, locator: Locator) -> bytes:
        """The image in the bytes of a locator whose `member` this kind of source wrote."""
        return data

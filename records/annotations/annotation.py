"""What a kind of label is given to parse, and what it has to say for itself."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import numpy.typing as npt

from foldpack.records.errors import InputError
from foldpack.records.format.manifest import Feature
from foldpack.records.format.rows import BAD_LABEL
from foldpack.records.hashing import stable_hashes
from foldpack.records.images.geometry import Geometry
from foldpack.records.options import ImageOptions, RecordOptions, SourceOptions
from foldpack.records.options.images import UnstatedFit
from foldpack.records.steps.step import Sample
from foldpack.records.wording import quoted

RowMask = npt.NDArray[np.bool_]
Ids = Mapping[str, int]  # of the classes, by their labels
Names = Mapping[str, str]
Codes = npt.NDArray[np.int64]


@dataclass(frozen=True)
class CodedText:
    """A column of text, with each distinct value once, so that it's parsed once."""

    codes: npt.NDArray[np.intp]  # each row's place in `values`
    values: list[str]

    def mapped(self, change: Callable[[str], str]) -> "CodedText":
        return CodedText(self.codes, [change(value) for value in self.values])

    def where(self, test: Callable[[str], object]) -> RowMask:
        return np.array([bool(test(value)) for value in self.values], bool)[self.codes]


@dataclass
class LabelColumns:
    """The columns that hold a source's labels, and the rows that parsing sets aside."""

    names: list[str]
    columns: list[CodedText]
    usable: RowMask
    table: str  # as messages call it
    what: str  # as messages call the column, such as "column label of train.csv"
    options: SourceOptions
    ids_repeat: Callable[[], bool] = bool
    named_by_position: bool = False
    is_kind_known: bool = True  # or else only guessed from the cells, which may call for a doubt
    rejects: list[tuple[RowMask, str, str | CodedText]] = field(default_factory=list)

    def counts(self, column: CodedText) -> dict[str, int]:
        """The usable rows of each value that has some."""
        counts: dict[str, int] = {}
        rows = np.bincount(column.codes[self.usable], minlength=len(column.values)).tolist()
        for value, count in zip(column.values, rows, strict=True):
            if count:
                counts[value] = counts.get(value, 0) + count
        return counts

    def reject(self, where: RowMask, kind: str, reason: str | CodedText) -> None:
        if (where := where & self.usable).any():
            self.rejects.append((where, kind, reason))
            self.usable = self.usable & ~where

    def reject_values(self, where: RowMask, column: CodedText, why: str) -> None:
        if (where & self.usable).any():
            self.reject(where, BAD_LABEL, column.mapped(lambda v: f"its label {quoted(v)} {why}"))


@dataclass(frozen=True)
class ParsedLabels:
    cells: CodedText
    declared: tuple[str, ...] = ()  # the classes or the targets that the columns name
    remark: str = ""  # for the description of how the source was read
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Strata:
    """What the folds balance: a list of strata for each of some cells."""

    starts: Codes  # where each cell's list begins in `stratum`, and where the last ends
    stratum: Codes
    names: list[str]  # of each stratum; "" if it is no class

    @classmethod
    def of_classes(cls, lists: Sequence[Sequence[str]], seed: int) -> "Strata":
        found = sorted({name for names in lists for name in names})
        # In seeded order, or the same rare classes would share a fold under every seed.
        names = [found[at] for at in np.argsort(stable_hashes(found, seed, "class"), kind="stable")]
        code = {name: at for at, name in enumerate(names)}
        stratum = np.array([code[name] for one in lists for name in one], np.int64)
        return cls(np.cumsum([0, *map(len, lists)]), stratum, names)

    @classmethod
    def of_bins(cls, bins: Codes) -> "Strata":
        """`bins` has a row for each cell, with a bin for each of its measures."""
        found, codes = np.unique(bins.ravel(), return_inverse=True)
        return cls(np.arange(len(bins) + 1) * bins.shape[1], codes, [""] * max(len(found), 1))


class Annotation:
    """A kind of label. As it stands it's the kind `none`, from which each other kind departs.

    Between parsing and storing, a row's label is a *cell*: one text, in a spelling that the kind
    chooses, which is also what the index holds. An unlabelled row's cell is blank. Methods that
    take `cells` get each distinct one once, with its number of rows in `counts`.
    """

    name: ClassVar[str] = "none"  # as --label-kind and the manifest spell it
    plural: ClassVar[str] = "unlabelled images"  # what a message calls such labels
    has_classes: ClassVar[bool] = False
    exclusive: ClassVar[bool] = False  # each image is in exactly one class
    accumulates: ClassVar[bool] = False  # a label is a list, which each row of an image adds to
    continuous: ClassVar[bool] = False  # a label is a measurement, with a range and an order
    spatial: ClassVar[bool] = False  # a label has a place in the image, and a `detail` that says it
    has_background: ClassVar[bool] = False  # a class for the pixels that no shape covers
    preset: ClassVar[str] = ""  # of those for spatial labels, the one whose readers take this kind
    blank_advice: ClassVar[str] = ""  # for a row whose label is blank

    @property
    def labelled(self) -> bool:
        return self.name != Annotation.name

    # Parsing

    def parse(self, given: LabelColumns) -> ParsedLabels:
        """Spell each row's cell, and reject in `given` the rows that have no usable one."""
        return ParsedLabels(CodedText(np.zeros(len(given.usable), np.intp), [""]))

    def suits(self, sample: Sequence[str]) -> bool:
        """Whether a column with these values could hold such labels."""
        return True

    def classes_in(self, cell: str) -> list[str]:
        """The classes that a cell names, as the source spells them."""
        return []

    def objects_in(self, cell: str) -> dict[str, int]:
        """How often a cell has each of its classes."""
        return dict.fromkeys(self.classes_in(cell), 1)

    def cell_of(self, labels: Sequence[str]) -> str:
        """The cell of a label with these parts: classes, or numbers."""
        return " ".join(labels)

    def merged(self, cells: Sequence[str]) -> str:
        """The label of an image that has several rows. Unless it `accumulates`, they agree."""
        return cells[0]

    # Stratifying

    def strata(self, cells: Sequence[str], counts: Codes, seed: int) -> Strata:
        """What the folds should balance."""
        return Strata.of_bins(np.zeros((len(cells), 1), np.int64))

    def ranks(self, cells: Sequence[str], counts: Codes) -> Codes:
        """An order in which dealing rows out in turn gives every shard the same mix."""
        return np.zeros(len(cells), np.int64)

    # Storing

    def moved(self, cell: str, geometry: Geometry) -> str:
        """The label once its image has been turned, cropped, scaled, padded or mirrored."""
        return cell

    def outcome(self, cell: str) -> str:
        """What the index keeps of a label that has been moved: see `index.OUTCOME`."""
        return ""

    def moved_as_before(self, cell: str, outcome: str) -> str | None:
        """A new label for a stored image, given its last outcome. None if that can't tell."""
        return cell

    def fitting(self, options: ImageOptions) -> ImageOptions:
        """Unless --fit is given, a crop mustn't lose objects."""
        pads = self.spatial and options.size and isinstance(options.fit, UnstatedFit)
        return dataclasses.replace(options, fit="pad") if pads else options

    def features(self, width: int, options: RecordOptions) -> list[Feature]:
        """The features that hold the label. `width` counts the classes, or else `declared`."""
        if options.one_hot:
            preset = f"if --preset {options.preset} asks for it, choose another preset"
            raise InputError(
                f"--one-hot needs classes, and the labels here are of the kind {self.name}\n"
                f"  {preset if options.preset else 'drop it'}"
            )
        return []

    def values(self, feature: Feature, cell: str, ids: Ids, names: Names) -> list[Any]:
        """What one of those features holds for a cell."""
        return []

    def image_features(self, options: RecordOptions) -> list[Feature]:
        """What this kind's readers want to know of the image, even of an unlabelled one."""
        return []

    def image_number(self, cell: str) -> int | None:
        """The source's own number for the image."""
        return None

    def side_files(
        self, classes: Sequence[str], options: RecordOptions
    ) -> Iterator[tuple[str, bytes]]:
        """The name and content of each file that its readers need beside the shards."""
        yield from ()

    def label_of(self, cell: str) -> Any:
        """A cell that isn't blank, as `Sample.label`."""
        return cell

    def to_sample(self, cell: str) -> dict[str, Any]:
        """The fields of a step's `Sample` that hold the label."""
        return {"label": self.label_of(cell) if cell else None}

    def from_sample(self, cell: str, given: Mapping[str, Any], sample: Sample) -> str:
        """The cell after a step that was `given` the fields of `to_sample`.

        Raise ValueError, worded to follow the step's name, if it went wrong.
        """
        if not np.array_equal(sample.label, self.to_sample(cell)["label"]):
            raise ValueError("changed the label, on which the folds are already planned")
        return cell

    # Loading and showing

    def loaded(self, stored: Any, classes: int, one_hot: bool | None) -> Any:
        """The tensor that `load` gives for the parsed feature `label`."""
        return stored

    def caption(self, cell: str, class_names: Mapping[str, str]) -> str:
        """What is written under the image."""
        if not self.has_classes:
            return cell
        return ", ".join(class_names[c] for c in self.classes_in(cell) if c in class_names)

    def for_table(self, cells: Sequence[str], class_labels: Sequence[str]) -> Sequence[str]:
        """Cells as people would write them in a table, in a form that parses again."""
        return cells


def ranks_by(keys: Sequence[Any]) -> Codes:
    """Each key's place in sorted order."""
    ranks = np.empty(len(keys), np.int64)
    ranks[sorted(range(len(keys)), key=keys.__getitem__)] = np.arange(len(keys))
    return ranks

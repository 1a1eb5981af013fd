"""What a kind of label is given to parse, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt

from foldpack.records.options import SourceOptions
from foldpack.records.wording import quoted

BLANK_LABEL, BAD_LABEL = "blank_label", "bad_label"
RowMask = npt.NDArray[np.bool_]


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

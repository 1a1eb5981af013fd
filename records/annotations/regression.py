"""The kind `regression`: a number for each image. Its cell is the number, as Python prints it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from foldpack.records.annotations import spelling
from foldpack.records.annotations.annotation import Annotation, Codes, Strata
from foldpack.records.annotations.label_columns import CodedText, LabelColumns, ParsedLabels
from foldpack.records.errors import InputError
from foldpack.records.format.schema import FLOAT, Feature
from foldpack.records.options import RecordOptions
from foldpack.records.wording import quoted

_LARGEST = float(np.finfo(np.float32).max)  # records hold 32 bits
_QUANTILES = 20  # finer ones add little, and are harder to balance in whole groups


class Regression(Annotation):
    name, plural = "regression", "regression labels"
    continuous = True

    def parse(self, given: LabelColumns) -> ParsedLabels:
        return ParsedLabels(numbers_in(given.columns[0], given, given.what))

    def suits(self, sample: Sequence[str]) -> bool:
        return spelling.mostly(sample, spelling.is_number)

    def strata(self, cells: Sequence[str], counts: Codes, seed: int) -> Strata:
        return Strata.of_bins(quantile_bins(_values(cells), counts, _QUANTILES))

    def ranks(self, cells: Sequence[str], counts: Codes) -> Codes:
        return np.unique(_values(cells), return_inverse=True)[1].astype(np.int64)

    def features(self, width: int, options: RecordOptions) -> list[Feature]:
        self._refuse_one_hot(options)
        return [Feature("label", "label", FLOAT)]

    def values(self, feature: Feature, cell: str, class_ids: Mapping[str, int]) -> list[Any]:
        return [float(cell or "nan")]

    def label_of(self, cell: str) -> Any:
        return float(cell)


def numbers_in(column: CodedText, given: LabelColumns, what: str) -> CodedText:
    """Spell a column's numbers, and reject the rows that have none."""
    distinct = list(given.counts(column))
    read = spelling.number_reader(distinct, given.options.decimal_mark, what)

    def spell(value: str) -> str:
        number = read(value)
        return "" if math.isnan(number) or abs(number) > _LARGEST else repr(number + 0.0)

    cells = column.mapped(spell)
    if distinct and not any(cells.values):
        raise InputError(
            f"{what} holds no numbers, but text such as {quoted(distinct[0])}\n"
            "  name another column with --label-column, or drop --label-kind regression"
        )
    given.reject_values(~cells.where(bool), column, "isn't a number that a record can hold")
    return cells


def _values(cells: Sequence[str]) -> npt.NDArray[np.float64]:
    # A blank, as an unlabelled test row has, sorts last.
    return np.array([float(cell or "inf") for cell in cells])


def quantile_bins(values: npt.NDArray[np.float64], counts: Codes, bins: int) -> Codes:
    """Bin values by their rank among the rows. Equal values share a bin."""
    ranks = np.unique(values, return_inverse=True)[1]
    rows = np.bincount(ranks, counts).astype(np.int64)
    middles = np.cumsum(rows) - (rows + 1) // 2
    found = np.unique(middles * bins // max(rows.sum(), 1), return_inverse=True)[1]
    return found.astype(np.int64)[ranks]


REGRESSION = Regression()

"""The kind `regression`: a number for each image. Its cell is the number, as Python prints it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from foldpack.records.annotations import spelling
from foldpack.records.annotations.annotation import Annotation, Codes, Strata
from foldpack.records.annotations.label_columns import LabelColumns, ParsedLabels
from foldpack.records.errors import InputError
from foldpack.records.format.schema import FLOAT, Feature
from foldpack.records.options import RecordOptions
from foldpack.records.wording import listed, quoted

_LARGEST = float(np.finfo(np.float32).max)  # records hold 32 bits
_QUANTILES = 20  # finer ones add little, and are harder to balance in whole groups


class Regression(Annotation):
    name, plural = "regression", "regression labels"
    continuous = True

    def parse(self, given: LabelColumns) -> ParsedLabels:
        if len(given.columns) > 1:
            raise InputError(
                f"--label-kind regression takes one column, not {listed(given.names)}\n"
                "  name it with --label-column, and store the others with --keep-columns"
            )
        column = given.columns[0]
        distinct = list(given.counts(column))
        read = spelling.number_reader(distinct, given.options.decimal_mark, given.what)

        def spell(value: str) -> str:
            number = read(value)
            return "" if math.isnan(number) or abs(number) > _LARGEST else repr(number + 0.0)

        cells = column.mapped(spell)
        if distinct and not any(cells.values):
            raise InputError(
                f"{given.what} holds no numbers, but text such as {quoted(distinct[0])}\n"
                "  name another column with --label-column, or drop --label-kind regression"
            )
        given.reject_values(~cells.where(bool), column, "isn't a number that a record can hold")
        return ParsedLabels(cells)

    def suits(self, sample: Sequence[str]) -> bool:
        return spelling.mostly(sample, spelling.is_number)

    def strata(self, cells: Sequence[str], counts: Codes, seed: int) -> Strata:
        """Bin rows by the rank of their value. Equal values share a bin."""
        ranks = self.ranks(cells, counts)
        rows = np.bincount(ranks, counts).astype(np.int64)
        middles = np.cumsum(rows) - (rows + 1) // 2
        bins = np.unique(middles * _QUANTILES // max(rows.sum(), 1), return_inverse=True)[1]
        return Strata.of_bins(bins.astype(np.int64)[ranks])

    def ranks(self, cells: Sequence[str], counts: Codes) -> Codes:
        # A blank, as an unlabelled test row has, sorts last.
        values = np.array([float(cell or "inf") for cell in cells])
        return np.unique(values, return_inverse=True)[1].astype(np.int64)

    def features(self, classes: int, options: RecordOptions) -> list[Feature]:
        self._refuse_one_hot(options)
        return [Feature("label", "label", FLOAT)]

    def values(self, feature: Feature, cell: str, class_ids: Mapping[str, int]) -> list[Any]:
        return [float(cell or "nan")]


REGRESSION = Regression()

"""The kind `regression`: a number for each image. Its cell is the number, as Python prints it.

With several columns, or with lists, it becomes the kind `vector`, whose cell is a JSON list.
"""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from foldpack.records.annotations import label_lists, spelling
from foldpack.records.annotations.annotation import Annotation, Codes, Strata
from foldpack.records.annotations.label_columns import (
    BLANK_LABEL,
    CodedText,
    LabelColumns,
    ParsedLabels,
)
from foldpack.records.errors import InputError
from foldpack.records.format.schema import FLOAT, Feature
from foldpack.records.options import RecordOptions
from foldpack.records.wording import quoted

_LARGEST = float(np.finfo(np.float32).max)  # records hold 32 bits
_QUANTILES = 20  # finer ones add little, and are harder to balance in whole groups
_TARGET_QUANTILES = 10  # for each target; finer ones would leave the folds too little freedom


class Regression(Annotation):
    name, plural = "regression", "regression labels"
    continuous = True

    def parse(self, given: LabelColumns) -> ParsedLabels:
        return ParsedLabels(_numbers_in(given.columns[0], given, given.what))

    def suits(self, sample: Sequence[str]) -> bool:
        return spelling.mostly(sample, spelling.is_number)

    def strata(self, cells: Sequence[str], counts: Codes, seed: int) -> Strata:
        return Strata.of_bins(_quantile_bins(_values(cells), counts, _QUANTILES))

    def ranks(self, cells: Sequence[str], counts: Codes) -> Codes:
        return np.unique(_values(cells), return_inverse=True)[1].astype(np.int64)

    def features(self, width: int, options: RecordOptions) -> list[Feature]:
        self._refuse_one_hot(options)
        return [Feature("label", "label", FLOAT)]

    def values(self, feature: Feature, cell: str, class_ids: Mapping[str, int]) -> list[Any]:
        return [float(cell or "nan")]

    def label_of(self, cell: str) -> Any:
        return float(cell)


def _numbers_in(column: CodedText, given: LabelColumns, what: str) -> CodedText:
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


def _quantile_bins(values: npt.NDArray[np.float64], counts: Codes, bins: int) -> Codes:
    """Bin values by their rank among the rows. Equal values share a bin."""
    ranks = np.unique(values, return_inverse=True)[1]
    rows = np.bincount(ranks, counts).astype(np.int64)
    middles = np.cumsum(rows) - (rows + 1) // 2
    found = np.unique(middles * bins // max(rows.sum(), 1), return_inverse=True)[1]
    return found.astype(np.int64)[ranks]


REGRESSION = Regression()


class Vector(Annotation):
    name, plural = "vector", "several regression targets"

    def parse(self, given: LabelColumns) -> ParsedLabels:
        names, columns = (given.names, given.columns) if len(given.columns) > 1 else _apart(given)
        spelled = []
        for name, column in zip(names, columns, strict=True):
            given.reject(~column.where(bool), BLANK_LABEL, f"its cell under {name} is blank")
            spelled.append(_numbers_in(column, given, f"column {name} of {given.table}"))
        rows, codes = np.unique(
            np.column_stack([c.codes for c in spelled]), axis=0, return_inverse=True
        )
        parts = (
            [c.values[at] for c, at in zip(spelled, row, strict=True)] for row in rows.tolist()
        )
        cells = [self.cell_of(numbers) if all(numbers) else "" for numbers in parts]
        return ParsedLabels(CodedText(codes.ravel(), cells), declared=tuple(names))

    def suits(self, sample: Sequence[str]) -> bool:
        return REGRESSION.suits(sample) or label_lists.are_lists(list(sample))

    def cell_of(self, labels: Sequence[str]) -> str:
        return f"[{', '.join(labels)}]"

    def strata(self, cells: Sequence[str], counts: Codes, seed: int) -> Strata:
        """A row is in one quantile of each target."""
        targets = _matrix(cells).T
        bins = [_quantile_bins(values, counts, _TARGET_QUANTILES) for values in targets]
        stratum = np.column_stack(bins) + _TARGET_QUANTILES * np.arange(len(targets))
        found, codes = np.unique(stratum.ravel(), return_inverse=True)
        return Strata(np.arange(len(cells) + 1) * len(targets), codes, [""] * len(found))

    def ranks(self, cells: Sequence[str], counts: Codes) -> Codes:
        return np.unique(_matrix(cells), axis=0, return_inverse=True)[1].ravel()

    def features(self, width: int, options: RecordOptions) -> list[Feature]:
        self._refuse_one_hot(options)
        return [Feature("label", "label", FLOAT, (width,))]

    def values(self, feature: Feature, cell: str, class_ids: Mapping[str, int]) -> list[Any]:
        return list(json.loads(cell)) if cell else [math.nan] * (feature.shape[0] or 0)

    def label_of(self, cell: str) -> Any:
        return np.array(json.loads(cell))


def _apart(given: LabelColumns) -> tuple[list[str], list[CodedText]]:
    """A column of lists, as a column for each place. Their commonest length is the right one."""
    column = given.columns[0]
    lists = [label_lists.bracketed_items(value) for value in column.values]
    lengths = np.array([len(items) for items in lists])[column.codes]
    width = max(1, int(np.bincount(lengths[given.usable], minlength=1).argmax()))
    given.reject_values(lengths != width, column, f"isn't a list of {width} numbers")
    padded = [items if len(items) == width else [""] * width for items in lists]
    columns = [CodedText(column.codes, [items[at] for items in padded]) for at in range(width)]
    return [f"{given.names[0]}[{at}]" for at in range(width)], columns


def _matrix(cells: Sequence[str]) -> Any:
    """A blank, as an unlabelled test row has, sorts last."""
    lists = [json.loads(cell or "[]") for cell in cells]
    width = max([1, *map(len, lists)])
    return np.array([numbers or [math.inf] * width for numbers in lists]).reshape(-1, width)


VECTOR = Vector()

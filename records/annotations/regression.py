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
from foldpack.records.annotations.annotation import (
    BLANK_LABEL,
    Annotation,
    CodedText,
    Codes,
    LabelColumns,
    ParsedLabels,
    Strata,
)
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import FLOAT, Feature
from foldpack.records.options import RecordOptions
from foldpack.records.wording import quoted

_LARGEST = float(np.finfo(np.float32).max)  # records hold 32 bits


class Regression(Annotation):
    name, plural = "regression", "regression labels"
    continuous = True
    _quantiles = 20  # finer ones add little, and are harder to balance in whole groups

    def parse(self, given: LabelColumns) -> ParsedLabels:
        return ParsedLabels(_numbers_in(given.columns[0], given, given.what))

    def suits(self, sample: Sequence[str]) -> bool:
        return spelling.mostly(sample, spelling.is_number)

    def _targets(self, cells: Sequence[str]) -> npt.NDArray[np.float64]:
        """A row for each target. A blank, as an unlabelled test row has, sorts last."""
        return np.array([[float(cell or "inf") for cell in cells]])

    def strata(self, cells: Sequence[str], counts: Codes, seed: int) -> Strata:
        """A row is in one quantile of each target."""
        bins = [_quantile_bins(one, counts, self._quantiles) for one in self._targets(cells)]
        return Strata.of_bins(np.column_stack(bins) + self._quantiles * np.arange(len(bins)))

    def ranks(self, cells: Sequence[str], counts: Codes) -> Codes:
        return np.unique(self._targets(cells)[0], return_inverse=True)[1]

    def features(self, width: int, options: RecordOptions) -> list[Feature]:
        shape = () if self.continuous else (width,)
        return [*super().features(width, options), Feature("label", "label", FLOAT, shape)]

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


def _quantile_bins(values: npt.NDArray[np.float64], counts: Codes, bins: int) -> Codes:
    """Bin values by their rank among the rows. Equal values share a bin."""
    ranks = np.unique(values, return_inverse=True)[1]
    rows = np.bincount(ranks, counts).astype(np.int64)
    middles = np.cumsum(rows) - (rows + 1) // 2
    return np.asarray(middles * bins // max(rows.sum(), 1))[ranks]


class Vector(Regression):
    name, plural = "vector", "several regression targets"
    continuous = False
    _quantiles = 10  # finer ones would leave the folds too little freedom

    def parse(self, given: LabelColumns) -> ParsedLabels:
        names, columns = (given.names, given.columns) if len(given.columns) > 1 else _apart(given)
        spelled = []
        for name, column in zip(names, columns, strict=True):
            given.reject(~column.where(bool), BLANK_LABEL, f"its cell under {name} is blank")
            spelled.append(_numbers_in(column, given, f"column {name} of {given.table}"))
        places = np.column_stack([column.codes for column in spelled])
        rows, codes = np.unique(places, axis=0, return_inverse=True)
        parts = ([c.values[at] for c, at in zip(spelled, r, strict=True)] for r in rows.tolist())
        cells = [self.cell_of(numbers) if all(numbers) else "" for numbers in parts]
        return ParsedLabels(CodedText(codes.ravel(), cells), declared=tuple(names))

    def suits(self, sample: Sequence[str]) -> bool:
        return super().suits(sample) or label_lists.are_lists(list(sample))

    def cell_of(self, labels: Sequence[str]) -> str:
        return f"[{', '.join(labels)}]"

    def _targets(self, cells: Sequence[str]) -> npt.NDArray[np.float64]:
        lists = [json.loads(cell or "[]") for cell in cells]
        width = max([1, *map(len, lists)])
        return np.array([numbers or [math.inf] * width for numbers in lists]).reshape(-1, width).T

    def ranks(self, cells: Sequence[str], counts: Codes) -> Codes:
        return np.unique(self._targets(cells).T, axis=0, return_inverse=True)[1].ravel()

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


REGRESSION, VECTOR = Regression(), Vector()

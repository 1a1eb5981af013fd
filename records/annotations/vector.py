"""The kind `vector`: several numbers for each image, as targets or as soft labels.

It's what `regression` becomes with several columns, or with lists. Its cell is a JSON list.
"""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from foldpack.records.annotations import label_lists
from foldpack.records.annotations.annotation import Annotation, Codes, Strata
from foldpack.records.annotations.label_columns import (
    BLANK_LABEL,
    CodedText,
    LabelColumns,
    ParsedLabels,
)
from foldpack.records.annotations.regression import REGRESSION, numbers_in, quantile_bins
from foldpack.records.format.schema import FLOAT, Feature
from foldpack.records.options import RecordOptions

_QUANTILES = 10  # for each target; finer ones would leave the folds too little freedom


class Vector(Annotation):
    name, plural = "vector", "several regression targets"

    def parse(self, given: LabelColumns) -> ParsedLabels:
        names, columns = (given.names, given.columns) if len(given.columns) > 1 else _apart(given)
        spelled = []
        for name, column in zip(names, columns, strict=True):
            given.reject(~column.where(bool), BLANK_LABEL, f"its cell under {name} is blank")
            spelled.append(numbers_in(column, given, f"column {name} of {given.table}"))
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
        bins = [quantile_bins(values, counts, _QUANTILES) for values in targets]
        stratum = np.column_stack(bins) + _QUANTILES * np.arange(len(targets))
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

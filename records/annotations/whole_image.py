"""The kinds of label that are of a whole image, and their cells.

`class`: the class, as the source spells it. `multi`: a sorted JSON list of those.
`regression`: a number, as Python prints it. `vector`, for several columns or lists: a JSON list.
"""

import json
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from foldpack.records.annotations import label_lists, label_warnings, spelling
from foldpack.records.annotations.annotation import (
    Annotation,
    CodedText,
    Codes,
    Ids,
    LabelColumns,
    Names,
    ParsedLabels,
    Strata,
    ranks_by,
)
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import FLOAT, INT64, Feature
from foldpack.records.format.rows import BAD_LABEL, BLANK_LABEL
from foldpack.records.options import RecordOptions
from foldpack.records.wording import quoted

_LARGEST = float(np.finfo(np.float32).max)  # records hold 32 bits


def _class_of(value: str) -> str:
    found = label_lists.items(value)
    return spelling.canonical(value if found is None else " ".join(found))


class OneClass(Annotation):
    name, plural = "class", "classes"
    has_classes = exclusive = True

    def parse(self, given: LabelColumns) -> ParsedLabels:
        if marked := label_lists.marks_in(given):
            return self.from_marks(marked, given)
        label_lists.set_structures_aside(given)
        return self._from_text(given.columns[0], given)

    def _from_text(self, column: CodedText, given: LabelColumns) -> ParsedLabels:
        several = column.where(lambda value: len(label_lists.items(value) or ()) > 1)
        given.reject_values(several, column, "has several classes: give --label-kind multi")
        cells = column.mapped(_class_of)
        given.reject(~cells.where(bool), BLANK_LABEL, "its label is blank")
        counts = given.counts(cells)
        if counts.keys() == {"-1", "1"}:
            return ParsedLabels(cells.mapped(lambda c: "0" if c == "-1" else c), (), " (-1 as 0)")
        warnings = [] if given.is_kind_known else label_warnings.about_kind(counts, given.what)
        warnings += [*label_warnings.about_spelling(counts), *label_warnings.about_strays(counts)]
        return ParsedLabels(cells, warnings=tuple(warnings))

    def from_marks(self, marked: label_lists.Marks, given: LabelColumns) -> ParsedLabels:
        ones, classes = marked
        counts = ones.sum(axis=1)
        remedy = "; if that's meant, give --label-kind multi"
        given.reject(counts == 0, BLANK_LABEL, f"no class is marked{remedy}")
        given.reject(counts > 1, BAD_LABEL, f"several classes are marked{remedy}")
        codes = np.where(counts == 1, ones.argmax(axis=1), len(classes))
        return ParsedLabels(CodedText(codes, [*classes, ""]), tuple(dict.fromkeys(classes)))

    def classes_in(self, cell: str) -> list[str]:
        return [cell] if cell else []

    def strata(self, cells: Sequence[str], counts: Codes, seed: int) -> Strata:
        # Rows without a class are a stratum too.
        return Strata.of_classes([self.classes_in(cell) or [""] for cell in cells], seed)

    def ranks(self, cells: Sequence[str], counts: Codes) -> Codes:
        return ranks_by(cells)

    def features(self, width: int, options: RecordOptions) -> list[Feature]:
        dtype = INT64 if options.label_dtype == "int" else FLOAT
        label = Feature("label", "label", dtype, () if self.exclusive else (None,))
        one_hot = Feature("hotencode", "hotencode", FLOAT, (width,))
        return [label, one_hot] if options.one_hot else [label]

    def values(self, feature: Feature, cell: str, ids: Ids, names: Names) -> list[Any]:
        own = {ids[name] for name in self.classes_in(cell)}
        if feature.name == "hotencode":
            return [float(id_ in own) for id_ in range(feature.shape[0] or 0)]
        return [-1] if self.exclusive and not own else sorted(own)

    def loaded(self, stored: Any, classes: int, one_hot: bool | None) -> Any:
        import tensorflow as tf

        ids = tf.cast(stored, tf.int64)
        return tf.one_hot(ids, classes) if one_hot else ids


class MultiLabel(OneClass):
    name, plural = "multi", "multi-label rows"
    exclusive, accumulates = False, True
    blank_advice = " (write [] for an image with no class)"

    def _from_text(self, column: CodedText, given: LabelColumns) -> ParsedLabels:
        distinct, separator = list(given.counts(column)), given.options.label_separator
        split = label_lists.splitter(distinct, separator, given.ids_repeat(), given.what)
        warnings = label_warnings.about_spelling({n for value in distinct for n in split(value)})
        cells = column.mapped(lambda value: self.cell_of(split(value)) if value else "")
        return ParsedLabels(cells, warnings=tuple(warnings))

    def from_marks(self, marked: label_lists.Marks, given: LabelColumns) -> ParsedLabels:
        ones, classes = marked
        patterns, codes = np.unique(np.packbits(ones, axis=1), axis=0, return_inverse=True)
        present = (np.flatnonzero(np.unpackbits(pattern)) for pattern in patterns)
        cells = [self.cell_of([classes[at] for at in found]) for found in present]
        return ParsedLabels(CodedText(codes.ravel(), cells), tuple(dict.fromkeys(classes)))

    def classes_in(self, cell: str) -> list[str]:
        return list(json.loads(cell)) if cell else []

    def cell_of(self, labels: Sequence[str]) -> str:
        return json.dumps(sorted(set(labels)), ensure_ascii=False)

    def merged(self, cells: Sequence[str]) -> str:
        return self.cell_of([name for cell in cells for name in self.classes_in(cell)])

    def ranks(self, cells: Sequence[str], counts: Codes) -> Codes:
        """Bring together the rows of each rare class."""
        lists = [self.classes_in(cell) for cell in cells]
        totals: Counter[str] = Counter()
        for names, count in zip(lists, counts.tolist(), strict=True):
            totals.update(dict.fromkeys(names, count))
        rank = {name: at for at, name in enumerate(sorted(totals, key=lambda n: (totals[n], n)))}
        rarest_first = (sorted(map(rank.__getitem__, names)) for names in lists)
        return ranks_by(list(zip(rarest_first, cells, strict=True)))

    def label_of(self, cell: str) -> Any:
        return self.classes_in(cell)

    def loaded(self, stored: Any, classes: int, one_hot: bool | None) -> Any:
        import tensorflow as tf

        each = super().loaded(stored, classes, one_hot is None or one_hot)
        return tf.minimum(tf.reduce_sum(each, axis=-2), 1) if each.dtype.is_floating else each

    def for_table(self, cells: Sequence[str], class_labels: Sequence[str]) -> Sequence[str]:
        between = "|" if any(" " in label for label in class_labels) else " "
        # A row with no class stays [], since a blank would read back as a missing label.
        return [between.join(self.classes_in(cell)) or cell for cell in cells]


ONE_CLASS, MULTI_LABEL = OneClass(), MultiLabel()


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

    def values(self, feature: Feature, cell: str, ids: Ids, names: Names) -> list[Any]:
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

    def values(self, feature: Feature, cell: str, ids: Ids, names: Names) -> list[Any]:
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

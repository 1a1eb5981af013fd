"""The kind `class`: one class for each image. Its cell is the class, as the source spells it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from foldpack.records.annotations import label_lists, label_warnings, spelling
from foldpack.records.annotations.annotation import Annotation, Codes, Strata, ranks_by
from foldpack.records.annotations.label_columns import (
    BAD_LABEL,
    BLANK_LABEL,
    CodedText,
    LabelColumns,
    ParsedLabels,
)
from foldpack.records.format.schema import FLOAT, INT64, Feature
from foldpack.records.options import RecordOptions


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
        column = given.columns[0]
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
        return Strata.of_classes([[cell] for cell in cells], seed)

    def ranks(self, cells: Sequence[str], counts: Codes) -> Codes:
        return ranks_by(cells)

    def features(self, width: int, options: RecordOptions) -> list[Feature]:
        return class_features((), width, options)

    def values(self, feature: Feature, cell: str, class_ids: Mapping[str, int]) -> list[Any]:
        return class_values(feature, [class_ids[cell] if cell else -1])

    def loaded(self, stored: Any, classes: int, one_hot: bool | None) -> Any:
        import tensorflow as tf

        ids = tf.cast(stored, tf.int64)
        return tf.one_hot(ids, classes) if one_hot else ids


ONE_CLASS = OneClass()


def class_features(shape: tuple[None, ...], classes: int, options: RecordOptions) -> list[Feature]:
    label = Feature("label", "label", INT64 if options.label_dtype == "int" else FLOAT, shape)
    one_hot = Feature("hotencode", "hotencode", FLOAT, (classes,))
    return [label, one_hot] if options.one_hot else [label]


def class_values(feature: Feature, ids: list[int]) -> list[Any]:
    if feature.name == "label":
        return ids
    hot = set(ids)
    return [float(id_ in hot) for id_ in range(feature.shape[0] or 0)]

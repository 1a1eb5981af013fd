"""The kind `multi`: any number of classes for each image. Its cell is a sorted JSON list."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from foldpack.records.annotations import label_lists, label_warnings, one_class
from foldpack.records.annotations.annotation import Annotation, Codes, Strata, ranks_by
from foldpack.records.annotations.label_columns import CodedText, LabelColumns, ParsedLabels
from foldpack.records.format.schema import Feature
from foldpack.records.options import RecordOptions


class MultiLabel(Annotation):
    name, plural = "multi", "multi-label rows"
    has_classes = accumulates = True
    blank_advice = " (write [] for an image with no class)"

    def parse(self, given: LabelColumns) -> ParsedLabels:
        if marked := label_lists.marks_in(given):
            return self.from_marks(marked)
        label_lists.set_structures_aside(given)
        column, separator = given.columns[0], given.options.label_separator
        distinct = list(given.counts(column))
        split = label_lists.splitter(distinct, separator, given.ids_repeat(), given.what)
        warnings = label_warnings.about_spelling({n for value in distinct for n in split(value)})
        cells = column.mapped(lambda value: self.cell_of(split(value)) if value else "")
        return ParsedLabels(cells, warnings=tuple(warnings))

    def from_marks(self, marked: label_lists.Marks) -> ParsedLabels:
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

    def strata(self, cells: Sequence[str], counts: Codes, seed: int) -> Strata:
        # Rows without a class are a stratum too.
        return Strata.of_classes([self.classes_in(cell) or [""] for cell in cells], seed)

    def ranks(self, cells: Sequence[str], counts: Codes) -> Codes:
        """Bring together the rows of each rare class."""
        lists = [self.classes_in(cell) for cell in cells]
        totals: Counter[str] = Counter()
        for names, count in zip(lists, counts.tolist(), strict=True):
            totals.update(dict.fromkeys(names, count))
        rank = {name: at for at, name in enumerate(sorted(totals, key=lambda n: (totals[n], n)))}
        rarest_first = (sorted(map(rank.__getitem__, names)) for names in lists)
        return ranks_by(list(zip(rarest_first, cells, strict=True)))

    def features(self, width: int, options: RecordOptions) -> list[Feature]:
        return one_class.class_features((None,), width, options)

    def values(self, feature: Feature, cell: str, class_ids: Mapping[str, int]) -> list[Any]:
        return one_class.class_values(feature, sorted(class_ids[c] for c in self.classes_in(cell)))

    def label_of(self, cell: str) -> Any:
        return self.classes_in(cell)

    def loaded(self, stored: Any, classes: int, one_hot: bool | None) -> Any:
        import tensorflow as tf

        ids = tf.cast(stored, tf.int64)
        if one_hot is not None and not one_hot:
            return ids
        return tf.minimum(tf.reduce_sum(tf.one_hot(ids, classes), axis=-2), 1)

    def for_table(self, cells: Sequence[str], class_labels: Sequence[str]) -> Sequence[str]:
        between = "|" if any(" " in label for label in class_labels) else " "
        # A row with no class stays [], since a blank would read back as a missing label.
        return [between.join(self.classes_in(cell)) or cell for cell in cells]


MULTI_LABEL = MultiLabel()

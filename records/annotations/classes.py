"""The kinds `class` and `multi`: one class for each image, or any number.

The first's cell is the class, as the source spells it. The second's is a sorted JSON list of those.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from foldpack.records.annotations import label_lists, label_warnings, spelling
from foldpack.records.annotations.annotation import (
    BAD_LABEL,
    BLANK_LABEL,
    Annotation,
    CodedText,
    Codes,
    LabelColumns,
    ParsedLabels,
    Strata,
    ranks_by,
)
from foldpack.records.format.manifest import FLOAT, INT64, Feature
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

    def values(self, feature: Feature, cell: str, class_ids: Mapping[str, int]) -> list[Any]:
        ids = {class_ids[name] for name in self.classes_in(cell)}
        if feature.name == "hotencode":
            return [float(id_ in ids) for id_ in range(feature.shape[0] or 0)]
        return [-1] if self.exclusive and not ids else sorted(ids)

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

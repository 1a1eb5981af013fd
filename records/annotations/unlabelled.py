"""The kind `none`: images without labels. Every cell is blank."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from foldpack.records.annotations.annotation import Annotation, Codes, Strata
from foldpack.records.annotations.label_columns import CodedText, LabelColumns, ParsedLabels
from foldpack.records.format.schema import Feature
from foldpack.records.options import RecordOptions


class Unlabelled(Annotation):
    name, plural = "none", "unlabelled images"
    labelled = False

    def parse(self, given: LabelColumns) -> ParsedLabels:
        return ParsedLabels(CodedText(np.zeros(len(given.usable), np.intp), [""]))

    def strata(self, cells: Sequence[str], counts: Codes, seed: int) -> Strata:
        return Strata.of_bins(self.ranks(cells, counts))

    def ranks(self, cells: Sequence[str], counts: Codes) -> Codes:
        return np.zeros(len(cells), np.int64)

    def features(self, width: int, options: RecordOptions) -> list[Feature]:
        self._refuse_one_hot(options)
        return []

    def values(self, feature: Feature, cell: str, class_ids: Mapping[str, int]) -> list[Any]:
        return []


UNLABELLED = Unlabelled()

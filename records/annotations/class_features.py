"""How classes are stored: as ids, and on request as a one-hot vector too."""

from typing import Any

from foldpack.records.format.schema import FLOAT, INT64, Feature
from foldpack.records.options import RecordOptions


def described(shape: tuple[None, ...], classes: int, options: RecordOptions) -> list[Feature]:
    label = Feature("label", "label", INT64 if options.label_dtype == "int" else FLOAT, shape)
    one_hot = Feature("hotencode", "hotencode", FLOAT, (classes,))
    return [label, one_hot] if options.one_hot else [label]


def values(feature: Feature, ids: list[int]) -> list[Any]:
    if feature.name == "label":
        return ids
    hot = set(ids)
    return [float(id_ in hot) for id_ in range(feature.shape[0] or 0)]

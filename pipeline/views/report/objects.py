"""The objects of each class in each split, and how large their boxes are."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldpack.records import names
from foldpack.records.annotations.spatial.drawing import FATES
from foldpack.views.index_rows import IndexRows
from foldpack.views.report.sizes import Histogram
from foldpack.views.stored import COLUMNS, StoredVersion

_MOST_CLASSES, _MOST_SPLITS, _SAMPLE = 300, 20, 500


@dataclass(frozen=True)
class ObjectTable:
    splits: list[str]
    rows: list[tuple[str, int, list[int], int | None]]  # a class, its total, by split, its spread
    empty: list[int]  # images with no object, by split
    hidden: int  # classes
    fates: list[tuple[int, bool, str]]  # how many, whether they're stored, and why they're listed
    sampled: int  # records
    sides: Histogram | None
    small: int  # of the sampled boxes, by COCO's measure
    boxes: int


def table(version: StoredVersion, written: IndexRows) -> ObjectTable | None:
    manifest = version.manifest
    if not version.annotation.spatial:
        return None
    written = written.where("label", lambda cells: cells != "")
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    empty: Counter[str] = Counter()
    parts = written.parts(["split", "label"])
    for split, cell in (row for part in parts for row in part.itertuples(index=False)):
        found = version.annotation.objects_in(cell)
        empty[split] += not found
        for label, count in found.items():
            counts[label][split] += count
    splits = sorted(empty, key=names.split_order)
    folds = [split for split in splits if names.fold_number(split) is not None]
    called = dict(zip(manifest.class_labels, manifest.classes, strict=True))
    rows = []
    for label in sorted(counts, key=lambda one: (-counts[one].total(), one))[:_MOST_CLASSES]:
        own, in_folds = counts[label], [counts[label][fold] for fold in folds]
        spread = max(in_folds) - min(in_folds) if folds else None
        rows.append((called[label], own.total(), [own[s] for s in splits[:_MOST_SPLITS]], spread))
    chosen = written.sample(_SAMPLE, (*COLUMNS, "width", "height"))
    pixels = (chosen["width"] * chosen["height"]).tolist()
    sides: list[float] = []
    for (_, shapes), area in zip(version.images_and_shapes(chosen), pixels, strict=True):
        if shapes is not None and shapes.boxes is not None:
            sides += np.sqrt((shapes.boxes[:, 2:] - shapes.boxes[:, :2]).prod(1) * area).tolist()
    return ObjectTable(
        splits[:_MOST_SPLITS],
        rows,
        [empty[split] for split in splits[:_MOST_SPLITS]],
        len(counts) - len(rows),
        [(n, FATES[f].stored, FATES[f].reason) for f, n in manifest.objects.items() if f in FATES],
        len(chosen),
        Histogram.of(pd.Series(sides).round()) if sides else None,
        sum(side < 32 for side in sides),
        len(sides),
    )

"""How large the images, splits, shards and boxes are, and how labels and objects are spread."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pandas as pd

from foldpack.planning.queries import query
from foldpack.records import names
from foldpack.records.annotations.spatial.drawing import FATES
from foldpack.records.format.manifest import Manifest, Shard
from foldpack.views.stored import StoredVersion, sample

_BINS, _COMMONEST = 32, 5
_MOST_CLASSES, _MOST_SPLITS, _SAMPLE = 300, 20, 500


@dataclass(frozen=True)
class Histogram:
    bins: list[tuple[float, float, int]]  # from, to and count
    tallest: int

    @classmethod
    def of(cls, values: npt.ArrayLike, weights: npt.ArrayLike | None = None) -> "Histogram":
        numbers = np.asarray(values, float)
        low, high = numbers.min(), numbers.max()
        if (numbers % 1 == 0).all() and max(-low, high) < 2**31:
            # Bins that took in unequal numbers of whole values would show peaks that aren't there.
            step = (high - low) // _BINS + 1
            counts, edges = np.histogram(
                numbers, np.arange(low, high + step + 1, step), weights=weights
            )
            ends = np.minimum(edges[1:] - 1, high)
        else:
            counts, edges = np.histogram(numbers, _BINS, weights=weights)
            ends = edges[1:]
        bins = zip(edges[:-1].tolist(), ends.tolist(), counts.tolist(), strict=True)
        return cls(list(bins), int(counts.max()))


@dataclass(frozen=True)
class ImageSizes:
    distinct: int
    commonest: list[tuple[int, int, int]]  # width, height and count
    widths: Histogram
    heights: Histogram


@dataclass(frozen=True)
class Measures:
    histogram: Histogram
    by_split: list[tuple[str, int, float, float, float, float]]  # count, mean, deviation, extremes


@dataclass(frozen=True)
class SplitRow:
    name: str
    labelled: bool
    records: int
    bytes: int
    shards: list[Shard]


def image_sizes(version: StoredVersion) -> ImageSizes | None:
    if not (sizes := version.image_sizes()):
        return None
    commonest = [(*size, count) for size, count in sizes.most_common(_COMMONEST)]
    counts = np.array(list(sizes.values()))
    widths, heights = (Histogram.of(sides, counts) for sides in zip(*sizes, strict=True))
    return ImageSizes(len(sizes), commonest, widths, heights)


def measures(version: StoredVersion) -> Measures | None:
    numbers = query(
        "SELECT split, seq, try_cast(label AS DOUBLE) AS x FROM records WHERE isfinite(x)",
        records=version.records,
    )
    figures = "split, count(*), avg(x), stddev_pop(x), min(x), max(x)"
    by_split = query(f"SELECT {figures} FROM rows GROUP BY ALL ORDER BY min(seq)", rows=numbers)
    values = query("SELECT x FROM rows", rows=numbers).frame()["x"]
    return Measures(Histogram.of(values), by_split.lines()) if len(values) else None


def splits(manifest: Manifest) -> list[SplitRow]:
    found = []
    for split in manifest.splits:
        shards = [shard for shard in manifest.shards if shard.split == split.name]
        records, size = sum(s.records for s in shards), sum(s.bytes for s in shards)
        found.append(SplitRow(split.name, split.labelled, records, size, shards))
    return found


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


def object_table(version: StoredVersion) -> ObjectTable | None:
    manifest = version.manifest
    if not version.annotation.spatial:
        return None
    labelled = version.records.where("label <> ''")
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    empty: Counter[str] = Counter()
    alike = query("SELECT split, label, count(*) FROM labelled GROUP BY ALL", labelled=labelled)
    for split, cell, records in (row for rows in alike.frames() for row in rows.to_numpy()):
        found = version.annotation.objects_in(cell)
        empty[split] += 0 if found else records
        for label, count in found.items():
            counts[label][split] += count * records
    splits = sorted(empty, key=names.split_order)
    folds = [split for split in splits if names.fold_number(split) is not None]
    called = dict(zip(manifest.class_labels, manifest.classes, strict=True))
    rows = []
    for label in sorted(counts, key=lambda one: (-counts[one].total(), one))[:_MOST_CLASSES]:
        own, in_folds = counts[label], [counts[label][fold] for fold in folds]
        spread = max(in_folds) - min(in_folds) if folds else None
        rows.append((called[label], own.total(), [own[s] for s in splits[:_MOST_SPLITS]], spread))
    chosen = sample(labelled, _SAMPLE)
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

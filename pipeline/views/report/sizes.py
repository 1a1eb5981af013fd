"""How large the images, splits and shards are, and how regression labels are spread."""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pandas as pd

from foldpack.records.format.manifest import Manifest, Shard
from foldpack.views.index_rows import IndexRows

_BINS, _COMMONEST = 32, 5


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


def image_sizes(written: IndexRows) -> ImageSizes | None:
    if not (sizes := written.image_sizes()):
        return None
    commonest = [(*size, count) for size, count in sizes.most_common(_COMMONEST)]
    counts = np.array(list(sizes.values()))
    widths, heights = (Histogram.of(sides, counts) for sides in zip(*sizes, strict=True))
    return ImageSizes(len(sizes), commonest, widths, heights)


def measures(written: IndexRows) -> Measures | None:
    values, count = np.empty(len(written)), 0
    runs: dict[str, list[slice]] = {}  # where each split's values are
    for rows in written.parts(["label", "split"]):
        numbers = pd.to_numeric(rows["label"], errors="coerce").astype(float)
        for name, found in numbers[np.isfinite(numbers)].groupby(rows["split"], sort=False):
            runs.setdefault(str(name), []).append(run := slice(count, count + len(found)))
            values[run], count = found, run.stop
    if not count:
        return None
    by_split = []
    for split, places in runs.items():
        own = np.concatenate([values[run] for run in places])
        by_split.append((split, len(own), own.mean(), own.std(), own.min(), own.max()))
    return Measures(Histogram.of(values[:count]), by_split)


def splits(manifest: Manifest) -> list[SplitRow]:
    found = []
    for split in manifest.splits:
        shards = [shard for shard in manifest.shards if shard.split == split.name]
        records, size = sum(s.records for s in shards), sum(s.bytes for s in shards)
        found.append(SplitRow(split.name, split.labelled, records, size, shards))
    return found

"""How large the images and the boxes are, and how labels and objects are spread."""

from collections import Counter
from typing import Any

import numpy as np
import numpy.typing as npt

from foldpack.counting import ClassCounts
from foldpack.planning.queries import query
from foldpack.records import names
from foldpack.records.annotations.spatial.drawing import FATES
from foldpack.views.stored import StoredVersion, sample

_BINS, _MOST_CLASSES, _MOST_SPLITS, _SAMPLE = 32, 300, 20, 500


def histogram(values: npt.ArrayLike, weights: Any = None) -> list[tuple[float, float, int]]:
    """Each bin's first value, last value and count."""
    numbers = np.asarray(values, float)
    low, high = numbers.min(), numbers.max()
    are_whole = (numbers % 1 == 0).all() and max(-low, high) < 2**31
    # Bins that took in unequal numbers of whole values would show peaks that aren't there.
    step = (high - low) // _BINS + 1
    bins: Any = np.arange(low, high + step + 1, step) if are_whole else _BINS
    counts, edges = np.histogram(numbers, bins, weights=weights)
    ends = np.minimum(edges[1:] - 1, high) if are_whole else edges[1:]
    return list(zip(edges[:-1].tolist(), ends.tolist(), counts.tolist(), strict=True))


def of_images(version: StoredVersion) -> dict[str, Any] | None:
    if not (sizes := version.image_sizes()):
        return None
    widths, heights = (histogram(sides, [*sizes.values()]) for sides in zip(*sizes, strict=True))
    return {"counts": sizes, "widths": widths, "heights": heights}


def measures(version: StoredVersion) -> dict[str, Any] | None:
    text = "SELECT split, seq, try_cast(label AS DOUBLE) AS x FROM records WHERE isfinite(x)"
    numbers = query(text, records=version.records)
    figures = "split, count(*), avg(x), stddev_pop(x), min(x), max(x)"
    by_split = query(f"SELECT {figures} FROM rows GROUP BY ALL ORDER BY min(seq)", rows=numbers)
    values = query("SELECT x FROM rows", rows=numbers).frame()["x"]
    return {"bins": histogram(values), "by_split": by_split.lines()} if len(values) else None


def objects(version: StoredVersion) -> dict[str, Any]:
    labelled, counts, empty = version.records.where("label <> ''"), ClassCounts(), Counter[str]()
    alike = query("SELECT split, label, count(*) FROM labelled GROUP BY ALL", labelled=labelled)
    for split, cell, records in (row for rows in alike.frames() for row in rows.to_numpy()):
        found = version.annotation.objects_in(cell)
        counts.add(split, records, {version.ids[label]: n * records for label, n in found.items()})
        empty[split] += 0 if found else records
    chosen, sides = sample(labelled, _SAMPLE), []
    for shown, area in zip(version.read(chosen), chosen["width"] * chosen["height"], strict=True):
        if shown.shapes and (boxes := shown.shapes.boxes) is not None:
            sides += np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1) * area).tolist()
    return {
        "counts": counts,
        "ids": counts.largest()[:_MOST_CLASSES],
        "splits": sorted(empty, key=names.split_order)[:_MOST_SPLITS],
        "empty": empty,
        "fates": [
            (n, FATES[fate]) for fate, n in version.manifest.objects.items() if fate in FATES
        ],
        "sampled": len(chosen),
        "sides": sides,
        "bins": histogram(np.round(sides)) if sides else None,
    }

"""Times the fold assignment on generated tables."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from foldpack.planning.arrays import stretches
from foldpack.planning.duplicates import near
from foldpack.planning.folds import assign
from foldpack.records.annotations import named
from foldpack.records.format.rows import TEXT
from foldpack.records.images.similarity import WAVES
from foldpack.records.options.folds import FoldOptions

SIZES = (100_000, 1_000_000)


def generated(count: int, classes: int = 5, groups: int = 0) -> pd.DataFrame:
    """Imbalanced classes, with one row in 10,000 a copy of another."""
    random = np.random.default_rng(0)
    odds = 1 / np.arange(1, classes + 1)
    content = random.integers(0, 2**64, count, np.uint64)
    content[: count // 10_000] = content[count - count // 10_000 :]
    digits = pd.Series([f"{value:016x}" for value in content.tolist()], dtype=TEXT)
    columns = {
        "image_name": [f"{row}.jpg" for row in range(count)],
        "label": random.choice(classes, count, p=odds / odds.sum()),
        "group": random.integers(0, groups, count) if groups else "",
        "given_split": "",
        "sha256": digits + digits + digits + digits,
        "previous_split": "",
    }
    return pd.DataFrame(columns).astype(TEXT).assign(active=True)


def _cpu_seconds(work: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return round(float(np.median(times)), 3)


def _trial(rows: pd.DataFrame, runs: int, **options: Any) -> dict[str, Any]:
    chosen = FoldOptions(**options)
    counts = rows.assign(split=assign(rows, named("class"), chosen).split).value_counts(
        ["label", "split"]
    )
    table = counts.unstack(fill_value=0).to_numpy()
    return {
        "rows": len(rows),
        "cpu_seconds": _cpu_seconds(lambda: assign(rows, named("class"), chosen), runs),
        "class_spread": int(np.ptp(table, axis=1).max()),
        "size_spread": int(np.ptp(table.sum(axis=0))),
    }


def _search(count: int, runs: int) -> dict[str, Any]:
    """The default search alone. One fingerprint in 100 is another's, blurred by some noise."""
    random, planted = np.random.default_rng(0), count // 100
    vectors = np.empty((count, len(WAVES)), np.int16)
    for some in stretches(count):
        waves = random.standard_normal(vectors[some].shape, np.float32)
        vectors[some] = waves * (2048 / np.linalg.norm(waves, axis=1, keepdims=True))
    vectors[:planted] = vectors[-planted:] + random.normal(0, 7, (planted, len(WAVES)))
    found: list[pd.DataFrame] = []
    seconds = _cpu_seconds(lambda: found.append(near.search(vectors)), runs)
    right = int((found[0]["other"] - found[0]["one"] == count - planted).sum())
    return {"cpu_seconds": seconds, "found": right / planted, "false": len(found[0]) - right}


def measure(sizes: tuple[int, int] = SIZES, runs: int = 3) -> dict[str, Any]:
    """Each time is the median of `runs`, in seconds of CPU."""
    small, large = (_trial(generated(size, groups=size // 10), runs) for size in sizes)
    plain = generated(sizes[1])
    placed = plain.assign(previous_split=assign(plain, named("class"), FoldOptions()).split)
    return {
        "grouped_small": small,
        "grouped_large": large,
        "growth": round(large["cpu_seconds"] / small["cpu_seconds"], 1),
        "ungrouped": _trial(plain, runs),
        "unchanged_refresh": _trial(placed, runs),
        "1000_classes_100_folds": _trial(generated(sizes[1], classes=1000), runs, folds=100),
        "search": (search := [_search(size, runs) for size in sizes]),
        "search_growth": round(search[1]["cpu_seconds"] / search[0]["cpu_seconds"], 1),
    }

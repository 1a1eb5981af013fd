"""How many lone rows of each stratum go to each split. This part is solved exactly."""

import numpy as np

from foldpack.planning.arrays import Floats, Ints, Mask

TOLERANCE = 1e-6  # for rounding errors in counts that shares have multiplied


def pour(heights: Floats, amounts: Ints) -> tuple[Ints, Floats]:
    """Pour each line's amount into its lowest cells, like water. Return wholes and fractions."""
    filled = np.cumsum(np.sort(heights, axis=1), axis=1) + amounts[:, None]
    level = (filled / np.arange(1, heights.shape[1] + 1)).min(axis=1)
    depth = np.maximum(level[:, None] - heights, 0)
    whole = np.floor(depth + TOLERANCE)
    return whole.astype(np.int64), np.where(depth - whole > TOLERANCE, depth - whole, 0)


def quotas(table: Ints, amounts: Ints, shares: Floats, trains: Mask) -> Ints:
    """Share out `amounts` on top of `table`: first the strata come out even, then the sizes."""
    counts, sizes = table[:-1], table[-1]
    totals = counts.sum(axis=1) + amounts
    whole, fraction = pour(counts - totals[:, None] * shares, amounts)
    spare = amounts - whole.sum(axis=1)
    excess = sizes + whole.sum(axis=0) - (sizes.sum() + amounts.sum()) * shares

    # Round up where the most is owed, and carry the error on to the next stratum.
    extra = np.zeros(counts.shape, bool)
    owed = -excess - fraction.sum(axis=0)
    lone = totals == 1  # a class's only image is of use in training alone
    for stratum in np.flatnonzero(spare)[np.argsort(~lone[spare > 0], kind="stable")]:
        owed += fraction[stratum]
        order = np.lexsort((-owed.round(6), lone[stratum] & ~trains, fraction[stratum] == 0))
        extra[stratum, order[: spare[stratum]]] = True
        owed -= extra[stratum]

    commonest = np.argsort(-totals, kind="stable")
    extra[commonest] = _even_sizes(extra[commonest], fraction[commonest] > 0, excess)
    return whole + extra


def _even_sizes(extra: Mask, allowed: Mask, excess: Floats) -> Mask:
    """Pass rounded-up rows along chains of splits, from large to small, while that helps."""
    excess = excess + extra.sum(axis=0)
    stuck = np.zeros(len(excess), bool)
    while not stuck.all():
        source = int(np.where(stuck, -np.inf, excess).argmax())
        smaller = excess < excess[source] - 1 - TOLERANCE
        if not smaller.any():
            break
        parent = _reach(source, extra, allowed & ~extra, smaller)
        if not (ends := smaller & (parent >= 0)).any():
            stuck |= parent >= 0
            continue
        split = int(np.where(ends, excess, np.inf).argmin())
        excess[source] -= 1
        excess[split] += 1
        while split != source:
            stratum = (extra[:, parent[split]] & allowed[:, split] & ~extra[:, split]).argmax()
            extra[stratum, parent[split]], extra[stratum, split] = False, True
            split = parent[split]
    return extra


def _reach(source: int, gives: Mask, takes: Mask, goals: Mask) -> Ints:
    """Search breadth first until a goal is met. Return the split each was reached from, or -1."""
    parent = np.full(len(goals), -1)
    parent[source] = source
    queue = [source]
    for split in queue:
        reached = takes[gives[:, split]].any(axis=0) & (parent < 0)
        parent[reached] = split
        if (reached & goals).any():
            break
        queue.extend(np.flatnonzero(reached).tolist())
    return parent

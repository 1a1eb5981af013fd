"""Named splits in time order: train is the earliest, and test the latest."""

import numpy as np

from foldpack.planning.arrays import Floats, Ints, Mask
from foldpack.records.errors import InputError


def in_time(times: Floats, place: Ints, settled: Mask, roots: Ints, shares: Floats) -> Ints:
    """Fill in each -1 of `place`. For those rows, `roots` says which move as one.

    Rows that move as one count as their latest, so that training never holds the future. The
    `settled` rows, which an earlier version placed, fix where each split ends.
    """
    free, place = place < 0, place.copy()
    latest = np.full(len(roots), -np.inf)
    np.maximum.at(latest, roots, times[free])
    latest = latest[roots]
    if settled.any():
        ends = ends_so_far(times[settled], place[settled], len(shares))
    else:
        ends = _ends(latest, shares)
    place[free] = np.searchsorted(ends, latest)
    return place


def _ends(times: Floats, shares: Floats) -> Floats:
    """The last time of each split but the last. Equal times stay together."""
    moments, counts = np.unique(times, return_counts=True)
    if len(moments) < len(shares):
        raise InputError(
            f"{len(shares)} splits in time order need as many different times, and with groups and "
            f"duplicates kept whole there are {len(moments)}\n"
            "  choose a finer --time-column, or another --group-column, such as none"
        )
    reached, ends = np.cumsum(counts), [-1]
    for number, goal in enumerate(np.cumsum(shares)[:-1] * len(times)):
        nearest = int(np.abs(reached - goal).argmin())
        ends.append(min(max(nearest, ends[-1] + 1), len(moments) - len(shares) + number))
    return np.asarray(moments[ends[1:]])


def ends_so_far(times: Floats, place: Ints, splits: int) -> Floats:
    """The cuts that leave the fewest placed rows on the wrong side.

    Not each split's latest row: one that followed its group would draw all later rows after it.
    """
    order = np.argsort(times, kind="stable")
    times, place, ends = times[order], place[order], np.empty(splits - 1)
    last_of_its_time = np.flatnonzero(np.append(times[1:] != times[:-1], True))
    for split in range(splits - 1):
        gain = np.cumsum(np.where(place <= split, 1, -1))[last_of_its_time]
        ends[split] = times[last_of_its_time[gain.argmax()]]
    return np.maximum.accumulate(ends)

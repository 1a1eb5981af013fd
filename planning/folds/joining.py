"""New rows follow their group or their duplicate to its split."""

import numpy as np

from foldpack.planning.arrays import Ints, Mask, components, paired, run_lengths, where
from foldpack.planning.duplicates.links import Links


def join(place: Ints, free: Mask, anchors: Mask, active: Mask, links: Links, guard: Ints) -> Ints:
    """Return `place` with each free row that is linked to an anchor in that anchor's split.

    `guard` is 0 for a split that is trained on, and higher the more it must be kept clean. A row
    torn between splits goes to the most guarded, so that training never gains a relative of a
    test image. Otherwise a group counts for more than a duplicate.
    """
    if not (anchors.any() and free.any()):
        return place
    place = place.copy()
    present = anchors & active
    by_group, by_copy = (
        _elect(key[present], place[present], guard, _count(key))[key]
        for key in (links.group, links.duplicate)
    )
    grouped = free & (by_group >= 0)
    by_group, by_copy = by_group[grouped], by_copy[grouped]
    safer = (by_copy >= 0) & (guard[by_copy] > guard[by_group])
    place[grouped] = np.where(safer, by_copy, by_group)

    # The others move in whole linked sets. A removed row decides only where no present one does.
    rest = where(free & ~grouped)
    unit = components(links.group[rest], links.duplicate[rest])
    for voters in (anchors & ~active, present | grouped):
        voted = [_units_of(key, rest, unit)[voters] for key in (links.group, links.duplicate)]
        chosen = _elect(np.concatenate(voted), np.tile(place[voters], 2), guard, len(rest))[unit]
        place[rest] = np.where(chosen >= 0, chosen, place[rest])
    return place


def _count(key: Ints) -> int:
    """Codes may outnumber the rows, since test images and extra rows were coded with them."""
    return int(key.max(initial=-1)) + 1


def _units_of(key: Ints, rest: Ints, unit: Ints) -> Ints:
    """For every row, the unit among `rest` that shares its key, or -1."""
    by_key = np.full(_count(key) + 1, -1, np.int32)
    by_key[key[rest]] = unit
    by_key[-1] = -1
    return by_key[key]


def _elect(keys: Ints, votes: Ints, guard: Ints, count: int) -> Ints:
    """Each key's split: the most guarded, then the commonest, then the first. -1 gives -1."""
    pairs, totals = np.unique(
        paired(keys[keys >= 0], votes[keys >= 0], len(guard)), return_counts=True
    )
    keys, votes = np.divmod(pairs, len(guard))
    order = np.lexsort((-votes, totals, guard[votes], keys))
    winners = order[np.cumsum(run_lengths(keys[order])) - 1]
    chosen = np.full(count + 1, -1, np.int32)
    chosen[keys[winners]] = votes[winners]
    return chosen

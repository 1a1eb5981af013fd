"""Improves a placement by moving and swapping units between two splits at a time."""

import numpy as np

from foldpack.planning.arrays import Floats, Ints, ranks_in_runs, run_lengths
from foldpack.planning.folds.stratification import Units
from foldpack.records.hashing import stable_hashes

# Effort is bounded by counts, never by the clock, so that the result is reproducible.
_ROUNDS = 60
_PAIRS = 32  # of splits, in a round
_PATIENCE = 3  # rounds in a row without a gain
_CANDIDATES = 128  # from each split of a pair
_PRODUCTS = 50_000  # fewer candidates if each spans many strata
_ALIKE = 4  # more units of one make-up in a split offer no new swap
_MOVABLE = 40_000


def improve(units: Units, place: Ints, deviation: Floats, weights: Floats, seed: int) -> Ints:
    """Lower the weighted sum of squared deviations. Units must be numbered in seeded order."""
    place, deviation = place.copy(), deviation.copy()
    movable, norms = _movable(units, place, len(weights)), units.norms(weights)
    idle = 0
    for turn in range(_ROUNDS):
        uneven = np.argwhere(np.abs(deviation) >= 1)
        if not len(uneven) or idle == _PATIENCE:
            break
        idle += 1
        for draw in stable_hashes((f"{turn}.{n}" for n in range(_PAIRS)), seed, "swap").tolist():
            line, one = uneven[draw % len(uneven)]
            ahead = (deviation[line, one] - deviation[line]) * np.sign(deviation[line, one])
            partners = np.flatnonzero(ahead > 1)
            if abs(deviation[line, one]) < 1 or not len(partners):
                continue
            other = partners[(draw >> 24) % len(partners)]
            slope = weights * (deviation[:, other] - deviation[:, one])
            sides = [
                _candidates(units, movable[place[movable] == split], sign * slope, norms, draw)
                for split, sign in ((one, 1), (other, -1))
            ]
            if moved := _exchange(units, sides[0], sides[1], slope, weights):
                idle = 0
            for unit in moved:
                _, lines, counts = units.entries(np.array([unit]))
                deviation[lines, place[unit]] -= counts
                place[unit] = one + other - place[unit]
                deviation[lines, place[unit]] += counts
    return place


def _movable(units: Units, place: Ints, lines: int) -> Ints:
    """A bounded, varied choice of units, so that a swap costs the same in any size of table."""
    salts = stable_hashes(map(str, range(lines)), 0, "make-up")
    terms = salts[units.line] * units.count.astype(np.uint64)
    make_up = np.add.reduceat(terms, units.starts[:-1]) + place.astype(np.uint64)
    order = np.argsort(make_up, kind="stable")
    return np.sort(order[ranks_in_runs(run_lengths(make_up[order])) < _ALIKE])[:_MOVABLE]


def _candidates(units: Units, members: Ints, slope: Floats, norms: Floats, draw: int) -> Ints:
    """The units that gain most by leaving, and others by lot, since a pair may gain more."""
    if not len(members):
        return members
    length = (units.starts[members + 1] - units.starts[members]).mean()
    most = int(np.clip(np.sqrt(_PRODUCTS / length), 4, _CANDIDATES))
    members = np.roll(members, (draw >> 40) % len(members))[: 16 * most]
    owner, line, count = units.entries(members)
    change = np.bincount(owner, slope[line] * count) + norms[members]
    change[: most // 2] = -np.inf
    return members[np.argsort(change, kind="stable")[:most]]


def _exchange(units: Units, ours: Ints, theirs: Ints, slope: Floats, weights: Floats) -> list[int]:
    """Make the best move or swap while any gains. Return the units that change sides."""
    chosen = np.concatenate([ours, [-1], theirs, [-1]])  # a swap with -1, nothing, is a move
    real, cut = np.flatnonzero(chosen >= 0), len(ours) + 1
    owner, line, count = units.entries(chosen[real])
    lines, column = np.unique(line, return_inverse=True)
    owner = real[owner]
    count = np.where(owner < cut, count, -count)
    weighted = np.zeros((len(lines), len(chosen)))
    weighted[column, owner] = weights[line] * count
    # Not a matrix product: most cells are 0, and BLAS would spin threads for so small a job.
    products = np.zeros((len(chosen), len(chosen)))
    firsts = np.searchsorted(owner, real)
    products[real] = np.add.reduceat(weighted[column] * count[:, None], firsts)
    # Half the change in cost: of each unit's move alone, and what a pair adds to its two moves.
    alone = np.bincount(owner, slope[line] * count, len(chosen)) + products.diagonal()
    together = 2 * products[:cut, cut:]
    moved: list[int] = []
    while True:
        change = alone[:cut, None] + alone[cut:] + together
        row, col = divmod(int(change.argmin()), change.shape[1])
        if change[row, col] >= 0:
            return moved
        for at in (row, cut + col):
            if chosen[at] >= 0:
                moved.append(int(chosen[at]))
                alone += 2 * products[at]
                alone[at] = np.inf

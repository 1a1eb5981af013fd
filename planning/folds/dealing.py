"""Places the rows that nothing ties to a split, so that strata and sizes come out even.

Bulky units (groups, duplicate sets, rows with several labels) go first, greedily. Lone rows then
fill the gaps exactly. Only if that leaves a count uneven are units swapped.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foldpack.planning.arrays import Floats, Hashes, Ints, Mask, in_order_met, where
from foldpack.planning.folds.quotas import quotas
from foldpack.planning.folds.stratification import RowStrata, Units, deviations, line_weights
from foldpack.planning.folds.swaps import improve


@dataclass(frozen=True)
class Goal:
    """The splits to fill."""

    shares: Floats
    trains: Mask
    seed: int


def deal(labels: RowStrata, place: Ints, roots: Ints, hashes: Hashes, goal: Goal) -> Ints:
    """Fill in each -1 of `place`. For those rows, `roots` says which move as one."""
    order = np.argsort(hashes).astype(np.int32)
    rows, unit = where(place < 0)[order], in_order_met(roots[order])
    lone = (np.bincount(unit) == 1)[unit] & (np.diff(labels.starts) == 1)[labels.cell[rows]]
    place, splits = place.copy(), len(goal.shares)
    weights = line_weights(labels.table(np.zeros_like(place), 1)[:, 0])

    if not lone.all():
        bulky = in_order_met(unit[~lone])
        units = Units.of(labels, rows[~lone], bulky)
        lots = np.zeros(len(units), np.uint16)
        np.bitwise_xor.at(lots, bulky, hashes.astype(np.uint16)[order][~lone] % 1024)
        place[rows[~lone]] = _greedy(units, labels.table(place, splits), weights, lots, goal)[bulky]
        del bulky, units
    _fill(labels, place, rows[lone], goal)

    deviation = deviations(labels.table(place, splits), goal.shares)
    if not lone.all() and np.abs(deviation).max() >= 1:
        units = Units.of(labels, rows, unit)
        start = np.empty(len(units), np.int32)
        start[unit] = place[rows]
        place[rows] = improve(units, start, deviation, weights, goal.seed)[unit]
        _fill(labels, place, rows[lone], goal)
    _leave_none_empty(place, rows, unit, goal.shares)
    return place


def deal_in_order(labels: RowStrata, folds: int) -> Ints:
    """The folds of scikit-learn's StratifiedKFold without shuffling.

    Classes, in order of first appearance, are counted out to the folds in turn. Each class then
    fills its quotas in row order.
    """
    classes = in_order_met(labels.stratum[labels.cell])
    order = np.argsort(classes, kind="stable")
    turns = np.arange(len(order)) % folds
    place = np.empty_like(order)
    place[order] = turns[np.lexsort((turns, classes[order]))]
    return place


def _greedy(units: Units, table: Ints, weights: Floats, lots: Any, goal: Goal) -> Ints:
    """Put each unit, the weightiest first, where its strata are furthest below their share."""
    counts, weighted = table.astype(np.float64), weights[units.line] * units.count
    norms = units.norms(weights)
    # The lots loosen the order, or groups of distinct sizes would ignore the seed.
    order = np.argsort(-norms * (256 + lots), kind="stable")
    place, starts, halves = np.empty(len(units), np.int32), units.starts, norms / 2
    for unit in order:
        span = slice(starts[unit], starts[unit + 1])
        lines = units.line[span]
        load = weighted[span].dot(counts.take(lines, axis=0))
        place[unit] = split = ((load + halves[unit]) / goal.shares).argmin()
        counts[:, split][lines] += units.count[span]
    return place


def _fill(labels: RowStrata, place: Ints, rows: Ints, goal: Goal) -> None:
    """Place lone rows anew, which come in seeded order."""
    if not len(rows):
        return
    place[rows] = -1
    splits, stratum = len(goal.shares), labels.stratum[labels.starts[:-1]][labels.cell[rows]]
    amounts = np.bincount(stratum, minlength=len(labels.names))
    quota = quotas(labels.table(place, splits), amounts, goal.shares, goal.trains)
    cells = np.flatnonzero(quota)
    rows = rows[np.argsort(stratum, kind="stable")]
    place[rows] = np.repeat((cells % splits).astype(np.int32), quota.flat[cells])


def _leave_none_empty(place: Ints, rows: Ints, unit: Ints, shares: Floats) -> None:
    """Give each split whose share rounds to nothing the smallest unit that another can spare."""
    for empty in np.flatnonzero(np.bincount(place, minlength=len(shares)) == 0):
        sizes, weight = np.bincount(place, minlength=len(shares)), np.bincount(unit)[unit]
        spare = np.flatnonzero(sizes[place[rows]] > weight)
        if len(spare):
            excess = (sizes - len(place) * shares)[place[rows[spare]]]
            place[rows[unit == unit[spare[np.lexsort((-excess, weight[spare]))[0]]]]] = empty

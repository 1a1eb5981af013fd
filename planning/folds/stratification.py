"""What the solver works on: the strata of rows, and of the units of rows that move as one."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldpack.planning.arrays import (
    Floats,
    Ints,
    coded,
    gather,
    paired,
    run_lengths,
    stretches,
    tally,
)
from foldpack.planning.folds.quotas import TOLERANCE
from foldpack.records.annotations import Annotation


@dataclass(frozen=True)
class RowStrata:
    """The strata of some rows. Only a multi-label row is in more than one."""

    cell: Ints  # for each row, which of the distinct lists of strata it has
    starts: Ints  # where each list begins in `stratum`
    stratum: Ints
    names: list[str]  # of each stratum; "" if it is no class

    @classmethod
    def of(cls, labels: pd.Series, annotation: Annotation, seed: int) -> "RowStrata":
        cell, distinct = coded(labels)
        found = annotation.strata(distinct, np.bincount(cell), seed)
        return cls(cell, found.starts, found.stratum.astype(np.int32), found.names)

    def entries(self, rows: Ints) -> tuple[Ints, Ints]:
        """Each pair of a place in `rows` and a stratum."""
        if len(self.stratum) == len(self.starts) - 1:
            return np.arange(len(rows)), self.stratum[self.cell[rows]]
        owner, index = gather(self.starts, self.cell[rows])
        return owner, self.stratum[index]

    def table(self, place: Ints, splits: int) -> Ints:
        """Count the placed rows by stratum and split. A last line holds the splits' sizes."""
        counts = np.zeros((len(self.names) + 1, splits), np.int64)
        for stretch in stretches(len(place)):
            rows = stretch.start + np.flatnonzero(place[stretch] >= 0)
            owner, stratum = self.entries(rows)
            counts += tally(stratum, place[rows][owner], (len(counts), splits))
            counts[-1] += np.bincount(place[rows], minlength=splits)
        return counts


def strata(labels: pd.Series, annotation: Annotation) -> Ints:
    """Code each row, so that dealing rows in turn in code order mirrors the label mix."""
    cell, distinct = coded(labels)
    return annotation.ranks(distinct, np.bincount(cell)).astype(np.int32)[cell]


@dataclass(frozen=True)
class Units:
    """What each unit adds to the lines of `RowStrata.table`, as ragged lists."""

    starts: Ints
    line: Ints
    count: Floats

    @classmethod
    def of(cls, labels: RowStrata, rows: Ints, unit: Ints) -> "Units":
        """`unit` numbers the units of `rows` from 0, without a gap."""
        lines, sizes = len(labels.names) + 1, np.bincount(unit)
        found = [paired(np.arange(len(sizes)), np.full(len(sizes), lines - 1), lines)]
        for stretch in stretches(len(rows)):
            owner, stratum = labels.entries(rows[stretch])
            found.append(paired(unit[stretch][owner], stratum, lines))
        cells = np.concatenate(found)
        del found
        cells.sort()
        count = run_lengths(cells)
        cells = cells[np.cumsum(count) - 1]
        starts = np.concatenate([[0], np.cumsum(np.bincount(cells // lines))])
        count[starts[1:] - 1] = sizes
        return cls(starts, (cells % lines).astype(np.int32), count.astype(np.float64))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def entries(self, chosen: Ints) -> tuple[Ints, Ints, Floats]:
        """For each entry of the chosen units: its place in `chosen`, its line and its count."""
        owner, index = gather(self.starts, chosen)
        return owner, self.line[index], self.count[index]

    def norms(self, weights: Floats) -> Floats:
        return np.add.reduceat(weights[self.line] * self.count**2, self.starts[:-1])


def line_weights(totals: Ints) -> Floats:
    """What a row too many costs on each line: more in a rare class, as in a chi-squared test.

    They are whole numbers, so that sums are exact and no choice depends on the processor.
    """
    totals = np.maximum(totals, 1)
    weights: Floats = np.minimum(totals[-1] / totals, 10_000)
    weights[-1] = np.sqrt(len(totals) - 1)
    return np.ceil(4 * weights)


def deviations(table: Ints, shares: Floats) -> Floats:
    """How far each count is from its share. Rounding either way is as good: 0.5 or -0.5."""
    ideal = table.sum(axis=1)[:, None] * shares
    middle: Floats = (np.floor(ideal + TOLERANCE) + np.ceil(ideal - TOLERANCE)) / 2
    return table - middle

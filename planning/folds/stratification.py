"""The rows' strata, as the integer arrays that the solver works on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Ints, gather, stretches, tally
from foldpack.planning.coding import coded
from foldpack.records.annotations import Annotation


@dataclass(frozen=True)
class RowStrata:
    """The strata of some rows. Only a multi-label row is in more than one."""

    cell: Ints  # for each row, which of the distinct lists of strata it has
    starts: Ints  # where each list begins in `stratum`
    stratum: Ints
    names: list[str]  # of each stratum; "" if it is no class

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


def stratify(labels: pd.Series, annotation: Annotation, seed: int) -> RowStrata:
    cell, distinct = coded(labels)
    found = annotation.strata(distinct, np.bincount(cell), seed)
    return RowStrata(cell, found.starts, found.stratum.astype(np.int32), found.names)


def strata(labels: pd.Series, annotation: Annotation) -> Ints:
    """Code each row, so that dealing rows in turn in code order mirrors the label mix."""
    cell, distinct = coded(labels)
    return annotation.ranks(distinct, np.bincount(cell)).astype(np.int32)[cell]

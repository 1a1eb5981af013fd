"""What is balanced for each kind of label: classes, single labels, or quantiles."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Ints, gather, tally
from foldpack.records.format.rows import split_labels
from foldpack.records.hashing import stable_hashes

_QUANTILES = 20  # finer ones add little, and are harder to balance in whole groups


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
        rows = np.flatnonzero(place >= 0)
        owner, stratum = self.entries(rows)
        counts = tally(stratum, place[rows][owner], (len(self.names) + 1, splits))
        counts[-1] = np.bincount(place[rows], minlength=splits)
        return counts


def coded(column: pd.Series) -> tuple[Ints, list[str]]:
    """Number the distinct texts of a column in order of first appearance."""
    codes, distinct = column.factorize()
    return codes.astype(np.int64, copy=False), list(np.asarray(distinct, object))


def stratify(labels: pd.Series, label_kind: str, seed: int) -> RowStrata:
    if label_kind in ("regression", "none"):
        bins = _quantiles(strata(labels, label_kind))
        count = int(bins.max(initial=0)) + 1
        return RowStrata(bins, np.arange(count + 1), np.arange(count), [""] * count)
    cell, distinct = coded(labels)
    # Multi-label rows without a label are a stratum too.
    lists = [(split_labels(c) or [""]) if label_kind == "multi" else [c] for c in distinct]
    found = sorted({name for names in lists for name in names})
    # In seeded order, or the same rare classes would share a fold under every seed.
    names = [found[at] for at in np.argsort(stable_hashes(found, seed, "class"), kind="stable")]
    code = {name: at for at, name in enumerate(names)}
    stratum = np.array([code[name] for one in lists for name in one], np.int64)
    return RowStrata(cell, np.cumsum([0, *map(len, lists)]), stratum, names)


def strata(labels: pd.Series, label_kind: str) -> Ints:
    """Code each row, so that dealing rows in turn in code order mirrors the label mix."""
    if label_kind == "none":
        return np.zeros(len(labels), np.int64)
    cell, distinct = coded(labels)
    if label_kind == "regression":
        # A blank, as an unlabelled test row has, sorts last.
        values = np.array([float(text or "inf") for text in distinct])
        return np.unique(values, return_inverse=True)[1].astype(np.int64)[cell]
    keys: list[Any] = distinct
    if label_kind == "multi":
        keys = _rarest_first(distinct, np.bincount(cell))
    code = np.empty(len(keys), np.int64)
    code[sorted(range(len(keys)), key=keys.__getitem__)] = np.arange(len(keys))
    return code[cell]


def _rarest_first(cells: list[str], counts: Ints) -> list[tuple[list[int], str]]:
    """Sort keys that bring together the rows of each rare label."""
    lists = [split_labels(cell) for cell in cells]
    totals: Counter[str] = Counter()
    for names, count in zip(lists, counts.tolist(), strict=True):
        for name in names:
            totals[name] += count
    rank = {name: at for at, name in enumerate(sorted(totals, key=lambda n: (totals[n], n)))}
    return [(sorted(map(rank.__getitem__, n)), c) for n, c in zip(lists, cells, strict=True)]


def _quantiles(ranks: Ints) -> Ints:
    """Bin rows by the rank of their value. Equal values share a bin."""
    counts = np.bincount(ranks)
    middles = np.cumsum(counts) - (counts + 1) // 2
    bins = np.unique(middles * _QUANTILES // max(len(ranks), 1), return_inverse=True)[1]
    return bins.astype(np.int64)[ranks]

"""Which images get balancing copies, and how many each."""

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Ints, coded, one_by_one, paired, ranks_in_runs, tally
from foldpack.planning.folds.quotas import pour
from foldpack.records import names
from foldpack.records.errors import InputError
from foldpack.records.hashing import stable_hashes
from foldpack.records.options.folds import FoldOptions

_MOST_COPIES = 50_000_000  # a slip of the finger shouldn't exhaust memory


def balancing_copies(rows: pd.DataFrame, options: FoldOptions) -> pd.DataFrame:
    """List the copies that top up each class: `source` indexes `rows`, `copy` counts from 0."""
    training = rows["split"].isin([s for s in rows["split"].unique() if names.trains(s)])
    sources = rows.loc[training, ["image_name", "label", "split"]]
    copies = np.zeros(len(sources), np.int64)
    if options.balance is not None and len(sources):
        copies = _copies_per_source(sources, options)
    source = np.repeat(sources.index.to_numpy(np.int64), copies)
    return pd.DataFrame({"source": source, "copy": ranks_in_runs(copies)})


def _copies_per_source(sources: pd.DataFrame, options: FoldOptions) -> Ints:
    label, classes = coded(sources["label"])
    split, splits = coded(sources["split"])
    counts = tally(label, split, (len(classes), len(splits)))
    quota = _copies_per_split(counts, classes, splits, options).ravel()

    # Every source of a class in a split gets the same number, and the lowest hashes one more.
    cell = paired(label, split, len(splits))
    rows = np.flatnonzero(quota[cell])
    hashes = stable_hashes(one_by_one(sources["image_name"], rows), options.seed, "balance")
    rows = rows[np.lexsort((hashes, cell[rows]))]
    each, spare = np.divmod(quota[cell[rows]], counts.ravel()[cell[rows]])
    copies = np.zeros(len(sources), np.int64)
    copies[rows] = each + (ranks_in_runs(counts.ravel()[quota > 0]) < spare)
    return copies


def _copies_per_split(
    counts: Ints, classes: list[str], splits: list[str], options: FoldOptions
) -> Ints:
    totals = counts.sum(axis=1)
    target = options.balance if isinstance(options.balance, int) else int(totals.max())
    lacking = [max(target - total, 0) for total in totals.tolist()]
    if sum(lacking) > _MOST_COPIES:
        raise InputError(
            f"topping up each class to {target:,} takes {sum(lacking):,} copies, and the limit is "
            f"{_MOST_COPIES:,}\n  give --balance a smaller number"
        )
    amounts = np.array(lacking, np.int64)
    # A copy stays in its source's fold, so a fold without the class gets none.
    quota, fraction = pour(np.where(counts > 0, counts, np.inf), amounts)
    # Ties go by hash, not by the folds' sizes, so that no class's copies depend on another's.
    line, column = np.nonzero(fraction)
    cells = (f"{splits[s]} {classes[c]}" for c, s in zip(line, column, strict=True))
    order = np.lexsort((stable_hashes(cells, options.seed, "balance ties"), line))
    chosen = order[ranks_in_runs(np.bincount(line)) < (amounts - quota.sum(axis=1))[line]]
    quota[line[chosen], column[chosen]] += 1
    return quota

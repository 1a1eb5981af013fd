"""Adding the rows of --balance's copies, each beside its source and with its own history."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from foldpack.planning.arrays import ranks_in_runs
from foldpack.planning.folds import balancing_copies
from foldpack.planning.frames import flags
from foldpack.planning.matching import Matched, index_rows
from foldpack.planning.refresh import comparing
from foldpack.planning.spreading.rounds import Pending, Round
from foldpack.planning.spreading.sheet import ORDER, Sheet, Strip, frame_of, strip_of, with_hash
from foldpack.planning.spreading.shelf import Part, Shelf
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.rows import COPY, SOURCE, TEXT
from foldpack.records.options import Options


def with_copies(
    rows: Sheet, matched: Matched, then: Manifest | None, options: Options
) -> Pending[Sheet]:
    if not options.folds.balance:
        return rows
    if not (kind := matched.facts.annotation).exclusive:
        raise InputError(
            f"--balance needs one class per image, and the labels here are of the kind {kind.name}"
        )
    table = pd.DataFrame({name: rows.coded(name) for name in ("label", "split")})
    table["image_name"] = rows.text("image_name")
    chosen = balancing_copies(table[flags(rows.coded("origin") == SOURCE)], options.folds)
    counts = np.bincount(chosen["source"], minlength=len(rows))
    firsts = matched.rows + np.cumsum(counts) - counts
    counted = rows.with_columns(matched.shelf, copies=counts, first_copy=firsts)
    reseeded = bool(then and then.options.folds.seed != options.folds.seed)
    tasks = [
        partial(_copies, strip, bucket.known, reseeded, matched.shelf)
        for strip, bucket in zip(counted.strips, matched.buckets, strict=True)
    ]
    return Round(tasks, partial(_joined, rows))


def _copies(strip: Strip, known: Sequence[Part], reseeded: bool, shelf: Shelf) -> Strip:
    rows = frame_of(strip)
    copies = rows.take(np.repeat(np.arange(len(rows)), rows["copies"]))
    numbers = pd.Series(ranks_in_runs(rows["copies"].to_numpy()))
    copies = copies.reset_index(drop=True)
    copies = copies.assign(
        source_name=copies["image_name"],
        image_name=copies["image_name"] + ("#" + numbers.astype(TEXT)),
        origin=pd.Series(COPY, index=copies.index, dtype=TEXT),
        duplicate_set=np.full(len(copies), -1, np.int32),
        **{ORDER: copies["first_copy"] + numbers},
    )
    copies = comparing.with_history(copies, index_rows(known))
    copies = with_hash(copies, np.zeros(len(copies), bool), 0, "order")  # not its source's
    copies["edited"] |= reseeded  # the seed decides their pixels
    return strip_of(copies, shelf)


def _joined(rows: Sheet, copies: list[Strip]) -> Sheet:
    return Sheet([*rows.strips, *copies])

"""How the records of any two versions differ."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from foldpack.planning.frames import flags, look_up, positions
from foldpack.records.format import index
from foldpack.records.format.manifest import read_manifest
from foldpack.records.format.regrouping import regrouped

_COMPARED = ("label", "split", "sha256", "kept_hash")


@dataclass(frozen=True)
class Difference:
    """The changes by their kind."""

    counts: dict[str, int]
    rows: dict[str, pd.DataFrame]  # each `image_name`, and what it had `before` and `after`
    relabelled_or_columns: int  # a record with both changes counts once


def between(before: str, after: str, most: int | None = None) -> Difference:
    """`most` keeps only the first rows of each kind. The counts are of all."""
    # Under other flags the hashes are of other columns, and all of them differ.
    hashed = {
        (options.source.keep_columns, bool(options.images.step))
        for options in (read_manifest(folder).options for folder in (before, after))
    }
    counts: Counter[str] = Counter()
    kept: dict[str, list[pd.DataFrame]] = {}
    either = 0
    for pair in side_by_side(before, after, ("status", *_COMPARED)):
        was, now = (rows[rows["status"] == index.WRITTEN] for rows in pair)
        found = _changes(was, now, same_columns=len(hashed) == 1)
        either += len(found["relabelled"].index.union(found["columns"].index))
        for kind, rows in found.items():
            counts[kind] += len(rows)
            # Not a slice, which would keep all the text that it was cut from.
            kept.setdefault(kind, []).append(rows.take(np.arange(len(rows))[:most]))
    listed = {kind: pd.concat(kept.pop(kind)).sort_index().iloc[:most] for kind in counts}
    return Difference(dict(counts), listed, either)


def side_by_side(
    one: str, other: str, columns: Sequence[str]
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Two versions' indexes in pairs of pieces, with all the rows of an id in the same pair.

    A row's label in its frame is its position in its index.
    """
    columns = ("origin", "image_name", *columns)
    first, second = index.count_rows(one), index.count_rows(other)

    def numbered() -> Iterator[pa.Table]:
        start = 0
        for folder in (one, other):
            for part in index.parts(folder, columns):
                yield part.append_column("at", pa.array(np.arange(start, start + len(part))))
                start += len(part)

    for pile in regrouped(numbered(), "image_name", first + second):
        at, rows = pile["at"].to_numpy(), index.filled(pile.select(columns))
        cut = int(np.searchsorted(at, first))
        yield rows.iloc[:cut].set_axis(at[:cut]), rows.iloc[cut:].set_axis(at[cut:] - first)


def _changes(was: pd.DataFrame, now: pd.DataFrame, same_columns: bool) -> dict[str, pd.DataFrame]:
    old, stays = look_up(now, was, _COMPARED), positions(now, was) >= 0
    if not same_columns:
        old["kept_hash"] = ""

    def changed(column: str, needs_both: bool = False) -> pd.DataFrame:
        differs = stays & flags(old[column] != now[column])
        if needs_both:  # a version from `write` has no hashes, and one with no kept columns none
            differs &= flags((old[column] != "") & (now[column] != ""))
        return now[["image_name"]].assign(before=old[column], after=now[column])[differs]

    return {
        "added": now[["image_name"]].assign(before="", after=now["split"])[~stays],
        "removed": was[["image_name"]].assign(before=was["split"], after="")[
            positions(was, now) < 0
        ],
        "relabelled": changed("label"),
        "moved": changed("split"),
        "edited": changed("sha256", needs_both=True),
        "columns": changed("kept_hash", needs_both=True),
    }

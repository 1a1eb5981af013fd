"""Comparing every bucket with the previous version, and gathering what the planner needs of it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pandas as pd

from foldpack.planning.frames import flags
from foldpack.planning.matching import Bucket, Matched, index_rows
from foldpack.planning.refresh import borrowed_folds, comparing
from foldpack.planning.spreading import shelf as shelves
from foldpack.planning.spreading.rounds import Pending, Round
from foldpack.planning.spreading.sheet import ORDER, Sheet, Strip, strip_of, with_hash, with_key
from foldpack.planning.spreading.shelf import Part, Shelf
from foldpack.records.format import index
from foldpack.records.format.manifest import Manifest
from foldpack.records.options import Options

REJECT_COLUMNS = ["image_name", "origin", "row", "reject_kind", "reason", "fresh"]
_ANCHOR_COLUMNS = ["image_name", "label", "group", "sha256", "phash", "split", ORDER]


@dataclass(frozen=True)
class SortedOut:
    """The sound rows stay in their strips. The others, which are normally few, are here whole."""

    sound: Sheet  # as in a `Comparison`, with `earlier_split`, `regrouped` and `label_changed`
    rejected: pd.DataFrame  # REJECT_COLUMNS
    absent: pd.DataFrame
    removed: pd.DataFrame  # image_name and origin
    anchors: pd.DataFrame  # ids with a fold and no record, which draw their group and duplicates
    lent_anchors: pd.DataFrame
    differs: bool  # in a way that the sound rows don't show


class _Compared(NamedTuple):
    sound: Strip
    others: Sequence[Part]  # the tables of `SortedOut`
    differs: bool


def sort_out(matched: Matched, then: Manifest | None, options: Options) -> Pending[SortedOut]:
    brief = then and dataclasses.replace(then, shards=(), augmented=())
    tasks = [partial(_compare, one, brief, options, matched.shelf) for one in matched.buckets]
    return Round(tasks, partial(_gather, then.rejects if then else None))


def _compare(bucket: Bucket, then: Manifest | None, options: Options, shelf: Shelf) -> _Compared:
    known = index_rows(bucket.known)
    found = comparing.compare(bucket.hashed_rows(), known, then, options)
    rows, absent, earlier = found.sound, found.absent, found.sound["old_split"]
    if options.run.reassign:
        absent, earlier = absent.assign(split=absent["split"].str[:0]), earlier.str[:0]
    anchors = comparing.anchors(absent)
    theirs = anchors.iloc[:0]
    if options.source.folds_from:
        lent, anchors, theirs = borrowed_folds.lend(rows, anchors, index_rows(bucket.lent))
        rows, earlier = (
            rows.assign(**{borrowed_folds.LENT: lent}),
            earlier.mask(earlier == "", lent),
        )
    rows = rows.assign(
        earlier_split=earlier,
        source_name=earlier.str[:0],
        regrouped=flags(rows["group"] != rows["old_group"]),
        label_changed=rows["had_record"] & flags(rows["label"] != rows["old_label"]),
    ).drop(columns=["old_group", "old_label"])
    rows, seed = with_key(rows, "sha256"), options.folds.seed
    rows = with_hash(rows, flags(earlier == ""), seed, "fold")
    rows = with_hash(rows, flags(earlier == "") | ~flags(rows["had_record"]), seed, "order")
    others = [found.rejected[[*REJECT_COLUMNS, ORDER]], absent, found.removed]
    others += [anchors[_ANCHOR_COLUMNS], theirs[_ANCHOR_COLUMNS]]
    unsettled = (known["stamp"] == index.UNSETTLED) & (known["status"] != index.REMOVED)
    differs = found.rejects_differ or bool(unsettled.any())
    return _Compared(strip_of(rows, shelf), shelf.put_each(others), differs)


def _gather(rejects: dict[str, int] | None, compared: list[_Compared]) -> SortedOut:
    rejected, absent, removed, anchors, lent_anchors = (
        _in_order(parts) for parts in zip(*(one.others for one in compared), strict=True)
    )
    differs = any(one.differs for one in compared)
    differs |= rejected["reject_kind"].value_counts().to_dict() != rejects
    sound = Sheet([one.sound for one in compared])
    return SortedOut(sound, rejected, absent, removed, anchors, lent_anchors, differs)


def _in_order(parts: Sequence[Part]) -> pd.DataFrame:
    rows = shelves.read([part for part in parts if part.rows] or parts[:1])
    return rows.sort_values(ORDER, ignore_index=True).drop(columns=ORDER)

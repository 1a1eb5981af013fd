"""Gathering the rows of neighbouring shards on a worker, which gives each its position."""

import dataclasses
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldpack.planning import packing
from foldpack.planning.arrays import Ints
from foldpack.planning.shards import piece_files
from foldpack.planning.shards.decoding import PIECE_COLUMNS
from foldpack.planning.shards.elements import Receipt
from foldpack.planning.shards.plan import Plan, PlannedShard
from foldpack.planning.spreading import shelf as shelves
from foldpack.planning.spreading.rounds import Pending, Round
from foldpack.planning.spreading.sheet import ORDER, Sheet, Strip, frame_of
from foldpack.planning.spreading.shelf import Part, Shelf
from foldpack.records.format.rows import CELLS, KEPT, TEST_IMAGES
from foldpack.records.hashing import stable_hashes
from foldpack.records.versions.commit import Target

ROUNDS = 2
_FOR_THE_SINK = [
    *("image_name", "origin", "row", "split", "group", "label", "source_name", "duplicate_set"),
    *("size", "stamp", "checksum", "sha256", "phash", "kept_hash"),
    *("had_record", "edited", "relabelled", "fresh"),
    *("old_split", "old_offset", "old_length", "old_height", "old_width", "old_outcome"),
    "old_reads",
]
_AS_IN_A_PIECE = {
    "old_height": "height",
    "old_width": "width",
    "old_outcome": "outcome",
    "old_reads": "reads",
}
_WANTED = {*_FOR_THE_SINK, *PIECE_COLUMNS, ORDER, "shard_number", "home"}


@dataclass(frozen=True)
class Section:
    """Consecutive shards, with their rows in order."""

    shards: Sequence[PlannedShard]
    keys: Sequence[str]  # a hash of all that decides each one's bytes; "" for an untouched one
    done: Sequence[Sequence[tuple[Receipt, int]]]  # what a run that died has written of each
    for_pieces: Part  # the rows of the shards that are to be written
    for_costs: Part  # a few numbers of those
    for_sink: Part | None  # the rows of all, in a work file


@dataclass(frozen=True)
class Ordered:
    plan: Plan
    sections: Sequence[Section]


def order(plan: Plan, target: Target | None) -> Pending[Ordered]:
    if not plan.changed:
        return Ordered(plan, ())
    counts = np.array([shard.rows for shard in plan.shards])
    # By where each shard starts, so a section is at most one shard more than a part.
    firsts = (np.cumsum(counts) - counts) // shelves.rows_per_part(len(plan.rows))
    starts = np.unique(firsts, return_index=True)[1]
    columns = [name for name in plan.rows.strips[0] if name in _WANTED or name.startswith(KEPT)]
    tasks = [partial(_deal, strip, columns, starts, plan.shelf) for strip in plan.rows.strips]
    return Round(tasks, partial(_order_all, plan, starts.tolist(), target))


def _deal(strip: Strip, columns: list[str], starts: Ints, shelf: Shelf) -> dict[int, Part]:
    rows = frame_of(strip, columns)
    return shelf.deal(rows, np.searchsorted(starts, rows["shard_number"], side="right") - 1)


def _order_all(
    plan: Plan, starts: list[int], target: Target | None, dealt: list[dict[int, Part]]
) -> Pending[Ordered]:
    resumed = bool(target and piece_files.leftovers(target))
    task = partial(_order, _common_key(plan), plan.draft.options.folds.seed, plan.shelf, target)
    edges = [*starts, len(plan.shards)]
    tasks = [
        partial(task, resumed, plan.shards[edges[number] : edges[number + 1]], parts)
        for number, parts in shelves.collect(dealt).items()
    ]
    without_rows = dataclasses.replace(plan, rows=Sheet([]))
    return Round(tasks, partial(Ordered, without_rows))


def _common_key(plan: Plan) -> bytes:
    draft, options, previous = plan.draft, plan.draft.options, plan.previous
    shared = (
        *(draft.schema, draft.class_labels, draft.label_kind, draft.libraries, options.images),
        *(options.limits.max_pixels, options.records.compression, options.shards.tfds_metadata),
        *(options.folds.seed, options.source.shape, previous.manifest.run if previous else ""),
        piece_files.OUTCOMES.names,
        *(draft.classes, draft.decoding, draft.scales),
    )
    return hashlib.sha256(repr(shared).encode()).digest()


def _order(
    common: bytes,
    seed: int,
    shelf: Shelf,
    target: Target | None,
    resumed: bool,
    shards: Sequence[PlannedShard],
    parts: Sequence[Part],
) -> Section:
    rows, counts = shelves.read(parts), [shard.rows for shard in shards]
    members = np.split(np.lexsort((rows[ORDER], rows["shard_number"])), np.cumsum(counts)[:-1])
    deciding = rows[["image_name", "origin", "row", "home", "old_offset"]]
    members = [
        at[_positions(deciding.take(at), bool(shard.untouched), seed)]
        for shard, at in zip(shards, members, strict=True)
    ]
    known = packing.to_table(rows[["image_name", "label", "kept_hash", "size", "stamp"]])
    keys = [
        "" if shard.untouched else _key(common, shard, known.take(at))
        for shard, at in zip(shards, members, strict=True)
    ]
    left = piece_files.leftovers(target, CELLS in rows) if target and resumed else {}
    written = np.concatenate([at if key else at[:0] for key, at in zip(keys, members, strict=True)])
    pieces = _piece_rows(rows).take(written)
    in_order = packing.to_table(rows[_FOR_THE_SINK]).take(np.concatenate(members))
    for_pieces, for_costs = shelf.put_each(
        [pieces, pieces.select(["action", "size", "old_length"])]
    )
    return Section(
        shards,
        keys,
        [piece_files.cover(left.get(key, [])) for key in keys],
        for_pieces,
        for_costs,
        Shelf(target.scratch).put(in_order) if target else None,
    )


def _positions(rows: pd.DataFrame, untouched: bool, seed: int) -> Ints:
    """The order of one shard's rows."""
    offsets, homes = rows["old_offset"].to_numpy(), rows["home"].to_numpy()
    if untouched:
        return np.argsort(offsets)
    if rows["origin"].iloc[0] == TEST_IMAGES:
        return np.argsort(rows["row"].to_numpy(), kind="stable")
    # One hash deals rows to shards. Were it their order too, all shards would run through the
    # classes in step, and a reader that interleaves them would get batches of one class.
    ids = rows["image_name"].tolist()
    order = np.argsort(stable_hashes(ids, seed, "position"), kind="stable")
    stored = order[homes[order] >= 0]
    if len(np.unique(homes[stored])) == 1 and (np.diff(offsets[stored]) < 0).any():
        # A stored shard that is in the dealing order stays so, to be read in long runs.
        return np.argsort(stable_hashes(ids, seed, "order"), kind="stable")
    return order


def _key(common: bytes, shard: PlannedShard, rows: pa.Table) -> str:
    digest = hashlib.sha256(common + f"{shard.split} {shard.is_copies}".encode())
    cells = [column.cast(pa.string()) for column in rows.columns]
    digest.update("\0".join(pc.binary_join_element_wise(*cells, "\0").to_pylist()).encode())
    return digest.hexdigest()[:24]


def _piece_rows(rows: pd.DataFrame) -> pa.Table:
    rows = rows.rename(columns=_AS_IN_A_PIECE | {CELLS: "cells"})
    if "cells" not in rows:
        rows["cells"] = rows["member"].str[:0]
    kept = [name for name in rows.columns if name.startswith(KEPT)]
    return packing.to_table(rows[[*PIECE_COLUMNS, *kept]])

"""Making one file of each shard's pieces, and the index's rows of what became of its images."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldpack.planning.row_schemas import OUTCOMES, PLANNED_ROWS, STORED_ROWS
from foldpack.planning.shards import piece_files
from foldpack.planning.shards.elements import Receipt
from foldpack.planning.shards.plan import OrderedPlan, PlannedShard
from foldpack.planning.work_files import RowRange, Workspace, WorkTable
from foldpack.records import storage
from foldpack.records.errors import FoldpackError
from foldpack.records.format import index
from foldpack.records.format.manifest import Shard, read_manifest
from foldpack.records.versions.commit import Target

_AS_BEFORE = ("offset", "length", "height", "width", index.OUTCOME, index.READS)
_PLANNED = [
    *(name for name in STORED_ROWS.names if name in PLANNED_ROWS.names),
    *(f"old_{name}" for name in _AS_BEFORE),
]


@dataclass(frozen=True)
class ShardPieces:
    planned: PlannedShard
    rows: RowRange
    receipts: Sequence[Receipt]
    untouched: Shard | None  # as the previous version describes it


@dataclass(frozen=True)
class JoinedShard:
    shard: Shard  # whose name depends on all the others, so it has none yet
    is_copies: bool
    path: str
    rows: WorkTable


def by_shard(
    plan: OrderedPlan, receipts: Iterable[Receipt], target: Target
) -> Iterator[ShardPieces]:
    found = defaultdict(list)
    for receipt in (*receipts, *plan.finished):
        found[receipt.span.shard].append(receipt)
    if missing := [shard for shard in plan.shards if shard.key and shard.key not in found]:
        raise FoldpackError(
            f"{len(missing):,} planned shards never reached the sink\n"
            "  a step between the stages must pass on every element"
        )
    previous = read_manifest(target.parent_folder) if target.parent_folder else None
    old = {one.file: one for one in (*previous.shards, *previous.augmented)} if previous else {}
    start = 0
    for shard in plan.shards:
        rows = plan.rows.range(start, start := start + shard.rows)
        yield ShardPieces(shard, rows, found.get(shard.key, ()), old.get(shard.untouched))


def join(pieces: ShardPieces, target: Target, compression: str | None) -> JoinedShard:
    planned, rows = pieces.planned, pieces.rows.read(_PLANNED)
    if old := pieces.untouched:
        path = storage.join(target.parent_folder or "", old.file)
        described = old.bytes, old.sha256, planned.crc32c
        outcomes = {name: pa.nulls(len(rows)) for name in OUTCOMES.names}
        outcomes |= {name: rows[f"old_{name}"] for name in _AS_BEFORE}
        outcomes |= {name: rows[name] for name in ("size", "sha256")}
        made = pa.table(outcomes, OUTCOMES)
    else:
        receipt = piece_files.join(pieces.receipts, target, compression)
        path, written = receipt.stem + piece_files.RECORDS, piece_files.read_written(receipt)
        described = written.bytes, written.sha256, written.crc32c
        if len(made := written.outcomes) != planned.rows:
            raise FoldpackError(f"{receipt.stem} doesn't match the plan\n  delete it")
    size, sha256, crc32c = described
    shard = Shard(
        "", planned.split, len(made) - made["offset"].null_count, size, sha256, {}, crc32c
    )
    stored = Workspace(target.scratch).write(STORED_ROWS, [_stored(rows, made, pieces.rows)])
    return JoinedShard(shard, planned.is_copies, path, stored)


def _stored(rows: pa.Table, outcomes: pa.Table, positions: RowRange) -> pa.Table:
    """The rows with their outcomes. An image that changed during the run is marked UNSETTLED."""
    changed = pc.not_equal(rows["sha256"], outcomes["sha256"])
    # Where there is a checksum, no stamp recurs, and an object may be unpacked as it's read.
    resized = pc.and_(rows["checksum"].is_null(), pc.not_equal(rows["size"], outcomes["size"]))
    swapped = pc.or_kleene(changed, resized).fill_null(False)
    columns = {name: rows[name] for name in rows.column_names}
    columns |= {name: outcomes[name] for name in OUTCOMES.names if name != "size"}
    for name, mark in (("stamp", index.UNSETTLED), ("checksum", None), ("fingerprint", None)):
        columns[name] = pc.if_else(swapped, mark, rows[name])
    return pa.table(columns | {"position": np.arange(positions.start, positions.stop)})

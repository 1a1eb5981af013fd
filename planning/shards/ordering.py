"""Giving each row its position in its shard, and each shard a key."""

import dataclasses
import hashlib
from collections.abc import Sequence

from foldpack.planning.queries import Query, query
from foldpack.planning.row_schemas import OUTCOMES, PLANNED_ROWS
from foldpack.planning.shards import piece_files
from foldpack.planning.shards.plan import OrderedPlan, Plan, PlannedShard, save_plan
from foldpack.planning.work_files import WorkTable
from foldpack.records.format.rows import TEST_IMAGES
from foldpack.records.versions import commit
from foldpack.records.versions.commit import Target


def order(plan: Plan, target: Target | None) -> OrderedPlan | None:
    """Leave the plan for the sink, or else the verdict that there is nothing to publish."""
    ordered = None if plan.rows is None else _ordered(plan, plan.rows, target)
    if target:
        commit.clear_old_verdicts(target.output)
        if ordered:
            save_plan(ordered, target)
        else:
            noticed = commit.Unchanged(plan.draft.warnings, plan.draft.ignored_moves)
            commit.leave_unchanged(target, noticed)
    return ordered


def _ordered(plan: Plan, rows: Query, target: Target | None) -> OrderedPlan:
    # One hash deals rows to shards. Were it their order too, all shards would run through the
    # classes in step, and a reader that interleaves them would get batches of one class.
    ranked = query(
        """
        SELECT *, CASE
            WHEN $untouched[shard_number + 1] THEN old_offset::UBIGINT
            WHEN origin = $tests THEN "row"::UBIGINT
            WHEN shard_number IN $as_dealt::BIGINT[] THEN order_hash
            ELSE position_hash
        END AS rank
        FROM rows
        """,
        rows=rows,
        untouched=[bool(shard.untouched) for shard in plan.shards],
        tests=TEST_IMAGES,
        as_dealt=_stored_as_dealt(rows, plan.shards) if plan.previous else [],
    )
    blank = ranked.blank_among(PLANNED_ROWS.names)
    ordered = ranked.save(plan.work, PLANNED_ROWS, "shard_number, rank, seq", blank)
    shards = _with_keys(plan, ordered)
    left = piece_files.leftovers(target, bool(plan.draft.options.images.step)) if target else {}
    finished = [receipt for shard in shards for receipt in left.get(shard.key, ())]
    return OrderedPlan(plan.draft, ordered, shards, finished, plan.tables, plan.kept)


def _stored_as_dealt(rows: Query, shards: Sequence[PlannedShard]) -> list[int]:
    """Format 1 stored a shard in the dealing order. Rewritten, it keeps that order."""
    staying = query(
        """
        SELECT shard_number, old_shard, old_offset < lag(old_offset) OVER (
            PARTITION BY shard_number ORDER BY position_hash, seq
        ) AS goes_back
        FROM rows WHERE stays AND NOT $untouched[shard_number + 1]
        """,
        rows=rows,
        untouched=[bool(shard.untouched) for shard in shards],
    )
    sql = """
        SELECT shard_number FROM staying
        GROUP BY ALL HAVING min(old_shard) = max(old_shard) AND bool_or(goes_back)
    """
    return query(sql, staying=staying).values()


def _with_keys(plan: Plan, rows: WorkTable) -> list[PlannedShard]:
    """By its key, a run finds the pieces that one which died has written of the same shard."""
    digests = query(
        """
        SELECT shard_number, bit_xor(md5_number(concat_ws(
            chr(0), rank, origin, image_name, size, stamp,
            coalesce(label, ''), coalesce(kept_hash, '')
        )))
        FROM rows WHERE NOT $untouched[shard_number + 1] GROUP BY ALL
        """,
        rows=rows,
        untouched=[bool(shard.untouched) for shard in plan.shards],
    )
    draft, options, previous = plan.draft, plan.draft.options, plan.previous
    shared = (
        *(draft.schema, draft.class_labels, draft.label_kind, draft.libraries, options.images),
        *(options.limits.max_pixels, options.records.compression, options.shards.tfds_metadata),
        *(options.folds.seed, options.source.shape, previous.manifest.run if previous else ""),
        *(draft.classes, draft.decoding, draft.scales, OUTCOMES.names),
    )
    shards, common = list(plan.shards), hashlib.sha256(repr(shared).encode()).hexdigest()
    for number, digest in digests.lines():
        key = hashlib.sha256(f"{common} {shards[number]} {digest}".encode()).hexdigest()[:24]
        shards[number] = dataclasses.replace(shards[number], key=key)
    return shards

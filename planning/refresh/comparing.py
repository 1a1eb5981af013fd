"""How the source's rows differ from the previous version."""

from dataclasses import dataclass
from typing import get_args

from foldpack.planning.queries import Query, Rows, all_of, numbered, query, with_columns_of
from foldpack.planning.refresh.history import lacking, with_changes
from foldpack.planning.row_schemas import ABSENT, REJECTED
from foldpack.planning.work_files import Workspace, WorkTable
from foldpack.records import images
from foldpack.records.format import index
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.rows import BY_STEP, COPY, LEAK, MISFIT, NOT_BAD, REPEAT
from foldpack.records.images.faults import Kind
from foldpack.records.options import ImageOptions, Limits


@dataclass(frozen=True)
class Comparison:
    sound: Query  # hashed rows, with what `history.with_changes` adds
    rejected: WorkTable  # `fresh` if the row wasn't seen like this before
    absent: WorkTable  # index rows of the ids that get no record: rejected, or removed
    removed: Query  # the ids that had a record, and lose it
    differs: bool  # in a way that the sound rows don't show


def compare(
    rows: Rows,
    known: Query,
    previous: Manifest | None,
    work: Workspace,
    rejects_stand: bool = False,
    reassign: bool = False,
) -> Comparison:
    """`known` is the previous version's index."""
    if rejects_stand:
        rows = _with_standing_rejects(rows)
    sound = all_of(rows).where("reject_kind IS NULL")
    rejected = query(
        """
        SELECT *, image_name NOTNULL AND (
            coalesce(old_status = $removed, true)
            OR sha256 NOTNULL AND sha256 IS DISTINCT FROM old_sha256
        ) AS fresh
        FROM rows WHERE reject_kind NOTNULL
        """,
        rows=rows,
        removed=index.REMOVED,
    )
    listed = rejected.save(work, REJECTED)
    gone = lacking(numbered(known), sound).where("origin <> $copy", copy=COPY)
    absent = WorkTable(ABSENT)
    if listed.rows or (previous and gone.count()):
        absent = _absent(_rejected_ids(rejected, sound), gone, reassign).save(work, ABSENT)
    removed = gone.where("status = $written", written=index.WRITTEN)
    differs = previous is not None and _differs_otherwise(listed, absent, known, previous)
    return Comparison(with_changes(sound), listed, absent, removed, differs)


def judges_alike(previous: Manifest, options: ImageOptions, limits: Limits) -> bool:
    """Whether an image that was bad then is bad now: a new codec or limit may let it in."""
    return (
        previous.options.images == options
        and previous.options.limits.max_pixels == limits.max_pixels
        and previous.options.limits.max_file_size == limits.max_file_size
        and previous.libraries == images.libraries()
    )


def _with_standing_rejects(rows: Rows) -> Query:
    """Reject again, without decoding it, an unchanged image that was found bad."""
    # Only an image that was itself found bad keeps its stamp: see `_rejected_ids`. But a source
    # that hashes its members leaves a stamp on every reject, even for a blank label.
    stands = """
        reject_kind IS NULL AND old_status = $rejected AND old_stamp NOTNULL
        AND sha256 = old_sha256 AND NOT outdated AND old_reject_kind NOT IN $not_bad
        AND (wrapping IS NULL OR old_reject_kind IN $of_images)
        AND (old_reject_kind NOT IN $of_rows
             OR label IS NOT DISTINCT FROM old_label
             AND kept_hash IS NOT DISTINCT FROM old_kept_hash)
    """
    return query(
        f"""
        SELECT * REPLACE (
            if({stands}, old_reject_kind, reject_kind) AS reject_kind,
            if({stands}, old_reason, reason) AS reason
        ) FROM rows
        """,
        rows=rows,
        rejected=index.REJECTED,
        of_images=[*get_args(Kind), BY_STEP],
        not_bad=list(NOT_BAD),
        of_rows=[BY_STEP, MISFIT],
    )


def _rejected_ids(rejected: Query, sound: Query) -> Query:
    """An index row for each id that has only rejected rows. It keeps the id's fold."""
    return query(
        """
        SELECT seq, image_name, origin, $rejected AS status, label, kept_hash, reject_kind, reason,
            old_reads AS reads,
            old_split AS split, coalesce("group", old_group) AS "group",
            if(sha256 IS NULL, NULL, stamp) AS stamp,
            if(sha256 IS NULL, old_size, size) AS size,
            if(sha256 IS NULL, old_checksum, checksum) AS checksum,
            if(sha256 IS NULL, old_fingerprint, fingerprint) AS fingerprint,
            coalesce(sha256, old_sha256) AS sha256
        FROM rows WHERE image_name NOTNULL AND reject_kind <> $repeat
        QUALIFY seq = min(seq) OVER (PARTITION BY origin, image_name)
        """,
        rows=lacking(rejected, sound),
        rejected=index.REJECTED,
        repeat=REPEAT,
    )


def as_removed(known: Rows) -> Query:
    """Index rows without their records. They keep their folds, in case the images return."""
    return query(
        """
        SELECT * EXCLUDE (shard, "offset", length, height, width, duplicate_set,
            reject_kind, reason) REPLACE ($removed AS status)
        FROM known
        """,
        known=known,
        removed=index.REMOVED,
    )


def _absent(refused: Query, gone: Query, reassign: bool) -> Query:
    both = query(
        "FROM refused UNION ALL BY NAME FROM removed",
        refused=refused,
        removed=as_removed(lacking(gone, refused)),
    )
    return query(
        """
        SELECT * REPLACE (
            row_number() OVER (ORDER BY status = $removed, seq) AS seq,
            if($reassign AND reject_kind IS DISTINCT FROM $leak, NULL, split) AS split
        ) FROM rows
        """,
        rows=with_columns_of(ABSENT, both),
        removed=index.REMOVED,
        reassign=reassign,
        leak=LEAK,
    )


def _differs_otherwise(rejected: Rows, absent: Rows, known: Query, previous: Manifest) -> bool:
    """Whether the rejects differ, or an image changed while that version was made."""
    counts = query("SELECT reject_kind, count(*) FROM rejected GROUP BY ALL", rejected=rejected)
    rejects = "SELECT origin, image_name, reject_kind FROM {} WHERE status = $rejected"
    now, before = rejects.format("absent"), rejects.format("known")
    found = query(
        f"""
        SELECT EXISTS ({now} EXCEPT {before}) OR EXISTS ({before} EXCEPT {now})
            OR EXISTS (FROM known WHERE stamp = $unsettled AND status <> $removed)
        """,
        absent=absent,
        known=known,
        rejected=index.REJECTED,
        unsettled=index.UNSETTLED,
        removed=index.REMOVED,
    )
    return dict(counts.lines()) != previous.rejects or bool(found.value())

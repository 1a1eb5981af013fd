"""The last step: check the totals, describe what was written, and hand it to the publisher."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import pandas as pd
import pyarrow as pa

from foldpack.planning import cross_checks
from foldpack.planning.classes import count_classes
from foldpack.planning.queries import Query, all_of, query
from foldpack.planning.refresh import guards
from foldpack.planning.row_schemas import STORED_ROWS
from foldpack.planning.shards.joining import JoinedShard
from foldpack.planning.shards.plan import OrderedPlan, load_plan
from foldpack.planning.work_files import WorkTable
from foldpack.records import annotations, names, storage
from foldpack.records.format import index
from foldpack.records.format.manifest import Changes, Manifest, Shard, read_manifest
from foldpack.records.format.rows import COPY, SOURCE, TEXT
from foldpack.records.options import RunOptions
from foldpack.records.versions import commit, publisher
from foldpack.records.versions.commit import Target


def publish(shards: Sequence[JoinedShard], source: str, target: Target, run: RunOptions) -> str:
    """Publish the target's version, and return the newest one's folder. Safe to repeat."""
    if not commit.is_unchanged(target) and commit.finish_own(target):
        publisher.prune(target.output, run.keep_versions)
    elif plan := load_plan(target, run):
        shown = names.SPILLED if storage.name(source) == names.SPILLED else source
        _publish(plan, dataclasses.replace(plan.draft, source=shown), shards, target)
    else:
        publisher.prune(target.output, run.keep_versions)  # the run that published may have died
        commit.discard_own_work(target)
        return target.parent_folder or ""
    return target.folder


def _publish(
    plan: OrderedPlan, draft: Manifest, shards: Sequence[JoinedShard], target: Target
) -> None:
    rows = all_of(WorkTable.concat(STORED_ROWS, (shard.rows for shard in shards)))
    if draft.options.folds.balance:
        rows = cross_checks.with_copies_compared(rows)
    written = rows.where('"offset" NOTNULL')
    records = written.where("origin <> $copy", copy=COPY)
    # A copy of a bad image is no input row, so it's simply not made.
    bad = rows.where('"offset" IS NULL AND origin <> $copy', copy=COPY)
    if all(one.shard.records == one.rows.rows for one in shards):  # then none need be sought
        bad = all_of(WorkTable(STORED_ROWS))
    rejected = query(
        "FROM early UNION ALL BY NAME SELECT *, $seen + position AS seq FROM bad",
        early=plan.tables.rejected,
        bad=bad,
        seen=draft.seen,
    )

    draft, fresh = _with_totals(draft, rows, rejected, target.run)
    sound = draft.changes.converted + draft.changes.reused
    if draft.rejects:
        before = read_manifest(target.parent_folder) if target.parent_folder else None
        max_bad, lost = draft.options.run.max_bad, bad.where("had_record")
        guards.check_rejects(rejected, sound, max_bad, target, before, fresh, lost)
    guards.check_accounts(draft.seen or 0, sound + draft.rejected, plan.tables.unused.rows)
    objects = cross_checks.count_objects(records, annotations.named(draft.label_kind))
    cross_checks.check_objects(objects, draft.options.run.max_lost, target)

    draft, files = with_shards(draft, [(s.shard, s.is_copies) for s in shards], written)
    warnings = (*draft.warnings, *cross_checks.warnings(written, bad, draft), *objects.warnings)
    leaks = cross_checks.leaks(written, draft.options.folds.duplicates)
    draft = dataclasses.replace(draft, leaks=leaks, objects=objects.fates, warnings=warnings)

    tables: dict[str, Iterable[pd.DataFrame]] = {
        names.FOLDS_CSV: _folds_table(records, draft),
        names.REJECTED_CSV: guards.rejects_table(rejected),
    }
    if plan.tables.unused.rows:
        unused = query("SELECT entry, reason FROM unused ORDER BY seq", unused=plan.tables.unused)
        tables[names.UNUSED_CSV] = unused.frames()
    if draft.options.folds.duplicates != "off":
        tables[names.DUPLICATES_CSV] = _duplicates_table(plan.tables.duplicates, bad, draft)
    if objects.listed is not None:
        tables[names.OBJECTS_CSV] = [objects.listed]
    entries = partial(_index, written, files, bad, plan.tables.absent, draft.options.run.reassign)
    paths = {file: one.path for file, one in zip(files, shards, strict=True) if file}
    beside = partial(publisher.side_files, entries, tables)
    publisher.publish(target, draft, {**paths, **plan.tables.paths}, beside)


def _with_totals(draft: Manifest, rows: Query, rejected: Query, run: str) -> tuple[Manifest, int]:
    """The second result is how many of the records are of fresh images."""
    totals = query(
        """
        SELECT
            count(*) FILTER (is_record AND NOT had_record) AS added,
            count(*) FILTER (is_own AND NOT is_record AND had_record) + $removed AS removed,
            count(*) FILTER (is_record AND relabelled) AS relabelled,
            count(*) FILTER (is_record AND edited) AS edited,
            count(*) FILTER (is_record AND decoded_by = $run) AS converted,
            count(*) FILTER (is_record AND decoded_by IS DISTINCT FROM $run) AS reused,
            count(*) FILTER (is_record AND fresh) AS fresh,
            coalesce(sum(size) FILTER (is_record), 0)::BIGINT AS source_bytes,
            if(min(width) = max(width) AND min(height) = max(height),
               [min(width), min(height)], NULL) AS sides
        FROM (SELECT *, origin <> $copy AS is_own, is_own AND "offset" NOTNULL AS is_record
              FROM rows)
        """,
        rows=rows,
        copy=COPY,
        run=run,
        removed=draft.changes.removed,
    ).table()
    found = totals.to_pylist()[0]
    fresh, source_bytes, sides = (found.pop(name) for name in ("fresh", "source_bytes", "sides"))
    return dataclasses.replace(
        draft,
        changes=Changes(**found, renamed=draft.changes.renamed),
        source_bytes=source_bytes,
        image_size=sides and tuple(sides),
        rejects=guards.count_rejects(rejected),
    ), fresh


def with_shards(
    draft: Manifest, joined: Sequence[tuple[Shard, bool]], written: Query
) -> tuple[Manifest, list[str]]:
    """Name the shards, each given with whether it holds copies, and count their classes."""
    sizes = [(shard.split, is_copies, shard.records) for shard, is_copies in joined]
    files = names.shard_files(sizes, draft.options.shards.name_template)
    # An outcome's first line is what the record holds, which a crop may have made less.
    held = "SELECT shard_number, coalesce(split_part(outcome, chr(10), 1), label) AS label"
    counts = count_classes(query(f"{held} FROM rows", rows=written), len(joined), draft)
    own, copies = list[Shard](), list[Shard]()
    for (shard, is_copies), file, classes in zip(joined, files, counts, strict=True):
        if file:
            named = dataclasses.replace(shard, file=file, class_counts=classes)
            (copies if is_copies else own).append(named)
    return dataclasses.replace(draft, shards=tuple(own), augmented=tuple(copies)), files


def _index(
    written: Query, files: Sequence[str], bad: Query, absent: WorkTable, reassign: bool
) -> Iterator[pa.Table]:
    # The shards' files are in the index's order already, and DuckDB's scans keep their order.
    yield from query(
        """
        SELECT *, $files[shard_number + 1] AS shard, if(origin = $copy, $made, $written) AS status
        FROM rows
        """,
        rows=written,
        files=files,
        copy=COPY,
        made=index.AUGMENTED,
        written=index.WRITTEN,
    ).batches()
    # An image that was never stored has no fold to keep. One that vanished wasn't judged, so it
    # keeps no stamp, and is tried again.
    rejects = query(
        """
        SELECT * EXCLUDE (duplicate_set) REPLACE (
            if($reassign, NULL, old_split) AS split, if(sha256 IS NULL, NULL, stamp) AS stamp
        ), $rejected AS status, 0 AS seq
        FROM bad UNION ALL BY NAME FROM absent
        """,
        bad=bad,
        absent=absent,
        reassign=reassign,
        rejected=index.REJECTED,
    )
    yield from query("FROM rows ORDER BY seq, position", rows=rejects).batches()


def _folds_table(records: Query, draft: Manifest) -> Iterator[pd.DataFrame]:
    rows = query(
        'SELECT image_name, label, split FROM rows ORDER BY origin, "row", position', rows=records
    )
    return (publisher.folds_table(_spelled(some, draft)) for some in rows.frames())


def _duplicates_table(duplicates: WorkTable, bad: Query, draft: Manifest) -> Iterator[pd.DataFrame]:
    rows = all_of(duplicates)  # in their order
    if (lost := bad.where("origin = $source", source=SOURCE)).count():
        rows = query(
            """
            FROM rows ANTI JOIN lost USING (image_name)
            QUALIFY count(*) OVER (PARTITION BY "set") > 1 ORDER BY seq
            """,
            rows=rows,
            lost=lost,
        )
    for some in rows.frames():
        yield _spelled(some.drop(columns="seq"), draft)


def _spelled(rows: pd.DataFrame, manifest: Manifest) -> pd.DataFrame:
    """With labels as people's tables have them."""
    codes, cells = pd.factorize(rows["label"])
    spelled = annotations.named(manifest.label_kind).for_table(
        cells.tolist(), manifest.class_labels
    )
    return rows.assign(label=pd.array(spelled, dtype=TEXT).take(codes))

"""A dry run: the graph's first two stages as plain functions, writing nothing to the output."""

import dataclasses

import numpy as np

from foldpack.fold_table import read_labels
from foldpack.planning.classes import count_classes
from foldpack.planning.planner import plan
from foldpack.planning.queries import Query, query
from foldpack.planning.refresh import guards
from foldpack.planning.shards.estimating import SizeEstimate
from foldpack.planning.shards.plan import CONVERT, Plan
from foldpack.planning.work_files import Workspace
from foldpack.records.format.manifest import Manifest, Shard
from foldpack.records.format.rows import COPY
from foldpack.records.versions.commit import Target, Unchanged
from foldpack.summary import Result, planned, unchanged
from foldpack.transforms.job import Job


def dry_run(job: Job, target: Target) -> Result:
    spec = dataclasses.replace(job.source_spec(), work=Workspace())
    made = plan(read_labels(spec), job.parent_folder, job.options, None)
    if made.rows is None:
        assert made.previous
        noticed = Unchanged(made.draft.warnings, made.draft.ignored_moves)
        return unchanged(made.previous.manifest, made.previous.folder, noticed, dry_run=True)
    to_decode = made.rows.where(f"action = {CONVERT}")
    sizes = query("SELECT size FROM rows", rows=to_decode).frame()["size"].to_numpy()
    estimate = SizeEstimate(to_decode, sizes, made.draft)
    manifest = _as_planned(made, made.rows, target, estimate)
    growth = estimate.growth() if len(sizes) else 1
    return planned(manifest, target.folder, _difference(made, made.rows), growth)


def _as_planned(made: Plan, rows: Query, target: Target, estimate: SizeEstimate) -> Manifest:
    """The manifest that the plan would give, were no image found bad. Sizes are estimates."""
    totals = query(
        f"""
        SELECT count(*) FILTER (action = {CONVERT}), avg(size) FILTER (action = {CONVERT}),
            coalesce(sum(old_length) FILTER (action <> {CONVERT}), 0), sum(size)
        FROM rows GROUP BY shard_number ORDER BY shard_number
        """,
        rows=rows,
    ).lines()
    counts = count_classes(rows, len(made.shards), made.draft)
    shards: dict[bool, list[Shard]] = {False: [], True: []}  # by whether they hold copies
    converted = source_bytes = 0
    for one, (new, mean, old, read), classes in zip(made.shards, totals, counts, strict=True):
        size = old + (new and new * estimate.sampled(np.array([mean])))
        shards[one.is_copies].append(Shard("", one.split, one.rows, int(size), "", classes))
        if not one.is_copies:
            converted, source_bytes = converted + new, source_bytes + read
    reused = sum(shard.records for shard in shards[False]) - converted
    return dataclasses.replace(
        made.draft,
        version=target.version,
        parent=target.parent,
        shards=tuple(shards[False]),
        augmented=tuple(shards[True]),
        rejects=guards.count_rejects(made.tables.rejected),
        source_bytes=source_bytes,
        changes=dataclasses.replace(made.draft.changes, converted=converted, reused=reused),
    )


def _difference(made: Plan, rows: Query) -> list[str]:
    own = rows.where("origin <> $copy", copy=COPY)
    explained = "SELECT seq, concat(image_name, ' (', reason, ')') AS image_name FROM rows"
    changed = {
        "added": own.where("NOT had_record"),
        "removed": made.removed,
        "relabelled": own.where("relabelled"),
        "edited": own.where("edited"),
        "renamed": own.where("renamed_from NOTNULL"),
        "rejected": query(explained, rows=made.tables.rejected),
    }
    ids = {what: some.first_ids()[1] for what, some in changed.items() if some}
    return [f"  {what}: {found}" for what, found in ids.items() if found]

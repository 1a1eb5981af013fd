"""A dry run: the graph's first two stages as plain functions, writing nothing."""

import dataclasses

import pandas as pd

from foldpack import summary
from foldpack.planning import file_hashes, sources
from foldpack.planning.classes import count_classes
from foldpack.planning.planner import plan
from foldpack.planning.refresh.previous import Previous
from foldpack.planning.shards.estimating import SizeEstimate
from foldpack.planning.shards.plan import CONVERT, Plan
from foldpack.records.format.manifest import Manifest, Shard
from foldpack.records.format.rows import COPY
from foldpack.records.versions.commit import Target
from foldpack.records.versions.verdicts import Unchanged
from foldpack.records.wording import listed
from foldpack.result import Result, result_of, unchanged
from foldpack.transforms.job import Job


def dry_run(job: Job, target: Target) -> Result:
    source = file_hashes.with_hashes(
        sources.read(job.source_spec()), job.parent_folder, job.options
    )
    previous = (
        Previous.read(job.parent_folder, job.options.run.repair) if job.parent_folder else None
    )
    made = plan(source, previous, job.options)
    if previous and not made.changed:
        noticed = Unchanged(made.draft.warnings, made.draft.ignored_moves)
        return unchanged(previous.manifest, previous.folder, noticed, dry_run=True)
    to_decode = made.rows[made.rows["action"] == CONVERT]
    estimate = SizeEstimate(to_decode, made.draft.schema, job.options)
    manifest = _as_planned(made, target, estimate)
    growth = estimate.growth() if len(to_decode) else 1
    text = summary.planned(manifest, target.folder, _difference(made), growth)
    return result_of(manifest, target.folder, changed=False, dry_run=True, _summary=text)


def _as_planned(made: Plan, target: Target, estimate: SizeEstimate) -> Manifest:
    """The manifest that the plan would give, were no image found bad. Sizes are estimates."""
    lengths = [shard.stop - shard.start for shard in made.shards]
    counts = count_classes(made.rows["label"], lengths, made.draft)
    sizes = made.rows[["action", "size", "old_length"]]
    shards: dict[bool, list[Shard]] = {False: [], True: []}
    for planned, records, classes in zip(made.shards, lengths, counts, strict=True):
        part = sizes.iloc[planned.start : planned.stop]
        new, old = part[part["action"] == CONVERT], part[part["action"] != CONVERT]
        size = old["old_length"].sum() + (len(new) * estimate.sampled(new) if len(new) else 0)
        shards[planned.is_copies].append(Shard("", planned.split, records, int(size), "", classes))
    rows = made.rows[made.rows["origin"] != COPY]
    converted = int((rows["action"] == CONVERT).sum())
    return dataclasses.replace(
        made.draft,
        version=target.version,
        parent=target.parent,
        shards=tuple(shards[False]),
        augmented=tuple(shards[True]),
        rejects={str(k): n for k, n in made.rejected["reject_kind"].value_counts().items()},
        source_bytes=int(rows["size"].sum()),
        changes=dataclasses.replace(
            made.draft.changes, converted=converted, reused=len(rows) - converted
        ),
    )


def _difference(made: Plan) -> list[str]:
    rows = made.rows[made.rows["origin"] != COPY].sort_values("row")
    ids: dict[str, pd.Series[str]] = {
        "added": rows.loc[~rows["had_record"], "image_name"],
        "removed": made.removed,
        "relabelled": rows.loc[rows["relabelled"], "image_name"],
        "edited": rows.loc[rows["edited"], "image_name"],
        "rejected": made.rejected["image_name"] + " (" + made.rejected["reason"] + ")",
    }
    return [f"  {what}: {listed(found, 5)}" for what, found in ids.items() if len(found)]

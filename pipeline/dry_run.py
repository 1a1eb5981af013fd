"""A dry run: the graph's first two stages as plain functions, writing nothing."""

import dataclasses

import pandas as pd

from foldpack import summary
from foldpack.planning import file_hashes, sources
from foldpack.planning.classes import count_classes
from foldpack.planning.planner import plan
from foldpack.planning.refresh.previous import Previous
from foldpack.planning.shards.plan import CONVERT, Plan
from foldpack.records.format.manifest import Changes, Manifest, Shard, read_manifest
from foldpack.records.format.rows import COPY
from foldpack.records.versions.commit import Target
from foldpack.records.wording import listed
from foldpack.result import Result, result_of
from foldpack.transforms.job import Job


def dry_run(job: Job, target: Target) -> Result:
    source = file_hashes.with_hashes(
        sources.read(job.source_spec()), job.parent_folder, job.options
    )
    previous = Previous.read(job.parent_folder) if job.parent_folder else None
    made = plan(source, previous, job.options)
    if job.parent_folder and not made.changed:
        manifest, folder = read_manifest(job.parent_folder), job.parent_folder
        changes, text = Changes(reused=manifest.records), summary.unchanged(manifest, folder)
    else:
        manifest, folder = _as_planned(made, target), target.folder
        changes, text = manifest.changes, summary.planned(manifest, folder, _difference(made))
    return result_of(manifest, folder, changes, changed=False, dry_run=True, _summary=text)


def _as_planned(made: Plan, target: Target) -> Manifest:
    """The manifest that the plan would give, were no image found bad. Sizes aren't known."""
    lengths = [shard.stop - shard.start for shard in made.shards]
    counts = count_classes(made.rows["label"], lengths, made.draft)
    shards: dict[bool, list[Shard]] = {False: [], True: []}
    for planned, records, classes in zip(made.shards, lengths, counts, strict=True):
        shards[planned.is_copies].append(Shard("", planned.split, records, 0, "", classes))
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

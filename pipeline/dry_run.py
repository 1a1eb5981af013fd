"""A dry run: the graph's first two stages as plain functions, writing nothing to the output."""

import dataclasses

import numpy as np
import pandas as pd

from foldpack import summary
from foldpack.planning import matching, sources
from foldpack.planning.arrays import Mask
from foldpack.planning.classes import count_classes
from foldpack.planning.frames import flags
from foldpack.planning.planner import plan
from foldpack.planning.refresh.previous import Previous
from foldpack.planning.shards.estimating import SizeEstimate
from foldpack.planning.shards.plan import CONVERT, Plan
from foldpack.planning.spreading.rounds import finish
from foldpack.planning.spreading.shelf import Shelf, temporary_files
from foldpack.records.format.manifest import Manifest, Shard
from foldpack.records.format.rows import COPY
from foldpack.records.versions.commit import Target
from foldpack.records.versions.verdicts import Unchanged
from foldpack.records.wording import listed
from foldpack.result import Result, result_of, unchanged
from foldpack.transforms.job import Job


def dry_run(job: Job, target: Target) -> Result:
    options, folder = job.options, job.parent_folder
    with temporary_files() as scratch:
        source = finish(sources.in_parts(sources.recognise(job.source_spec()), Shelf(scratch)))
        matched = matching.match_here(source, folder, options, Shelf(scratch))
        previous = Previous.read(folder, options.run.repair) if folder else None
        made = finish(plan(matched, previous, options))
        if previous and not made.changed:
            noticed = Unchanged(made.draft.warnings, made.draft.ignored_moves)
            return unchanged(previous.manifest, previous.folder, noticed, dry_run=True)
        to_decode = made.rows.numbers("action") == CONVERT
        estimate = SizeEstimate(made.rows, to_decode, made.draft, options)
        manifest = _as_planned(made, target, estimate)
        growth = estimate.growth() if to_decode.any() else 1
        text = summary.planned(manifest, target.folder, _difference(made), growth)
    return result_of(manifest, target.folder, changed=False, dry_run=True, _summary=text)


def _as_planned(made: Plan, target: Target, estimate: SizeEstimate) -> Manifest:
    """The manifest that the plan would give, were no image found bad. Sizes are estimates."""
    rows, lengths = made.rows, [shard.rows for shard in made.shards]
    order = np.argsort(rows.numbers("shard_number"), kind="stable")
    counts = count_classes(pd.Series(rows.coded("label").array[order]), lengths, made.draft)
    is_new = rows.numbers("action") == CONVERT
    sizes, old_lengths = rows.numbers("size"), rows.numbers("old_length")
    shards: dict[bool, list[Shard]] = {False: [], True: []}
    members = np.split(order, np.cumsum(lengths)[:-1])
    for planned, at, classes in zip(made.shards, members, counts, strict=True):
        new, old = sizes[at[is_new[at]]], old_lengths[at[~is_new[at]]]
        size = old.sum() + (len(new) * estimate.sampled(new) if len(new) else 0)
        shards[planned.is_copies].append(Shard("", planned.split, len(at), int(size), "", classes))
    own = flags(rows.coded("origin") != COPY)
    converted, rejects = int(is_new[own].sum()), made.tables["rejected"].read()["reject_kind"]
    return dataclasses.replace(
        made.draft,
        version=target.version,
        parent=target.parent,
        shards=tuple(shards[False]),
        augmented=tuple(shards[True]),
        rejects={str(kind): count for kind, count in rejects.value_counts().items()},
        source_bytes=int(sizes[own].sum()),
        changes=dataclasses.replace(
            made.draft.changes, converted=converted, reused=int(own.sum()) - converted
        ),
    )


def _difference(made: Plan) -> list[str]:
    rows, own = made.rows, flags(made.rows.coded("origin") != COPY)
    removed, rejected = (made.tables[name].read() for name in ("removed", "rejected"))

    def of(chosen: Mask) -> str:
        return listed(rows.first(own & chosen, 5), 5, int((own & chosen).sum()))

    ids = {
        "added": of(~rows.numbers("had_record")),
        "removed": listed(removed["image_name"], 5),
        "relabelled": of(rows.numbers("relabelled")),
        "edited": of(rows.numbers("edited")),
        "rejected": listed(rejected["image_name"] + " (" + rejected["reason"] + ")", 5),
    }
    return [f"  {what}: {found}" for what, found in ids.items() if found]

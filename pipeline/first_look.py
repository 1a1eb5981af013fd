"""A look at a refresh while Beam loads. One that finds no change then needs no graph."""

import dataclasses

from foldpack.planning import labels, planner, publishing, sources
from foldpack.planning.queries import all_of
from foldpack.planning.shards import ordering
from foldpack.planning.work_files import Workspace
from foldpack.records import storage
from foldpack.records.versions import finding
from foldpack.transforms.job import Job

_MOST_RECORDS = 200_000  # beyond which Beam's start is a small part of a run
_LOOKS_NEW = """
    reject_kind IS NULL AND (unread OR old_status IS NULL OR label IS DISTINCT FROM old_label)
"""


def finds_no_change(job: Job) -> bool:
    """Take the graph's own steps here, if they're cheap enough to take twice, and end the run."""
    target, options = job.target, job.options
    spec = dataclasses.replace(job.source_spec(), work=Workspace())
    then = finding.manifest_of(spec.previous) if spec.previous else None
    if not (target and then) or then.records > _MOST_RECORDS:
        return False
    if any(storage.is_remote(path or "") for path in (job.source, options.source.images)):
        return False
    if options.images.step or options.run.repair or options.folds.duplicates == "edited":
        return False
    if spec.tars() or (source := sources.recognise(spec)).has_images_inside:
        return False
    inputs, listed = labels.listed_here(source)
    rows = sum(one.rows.rows for one in inputs)
    if rows < then.records or (rows > (then.seen or rows) and not options.source.where):
        return False
    read, tasks = labels.match_files(inputs, listed)
    if all_of(read.rows).where(_LOOKS_NEW).count():
        return False
    read = labels.gather_hashes(read, list(map(labels.hash_files, tasks)))
    plan = planner.plan(read, spec.previous, options, target)
    if plan.rows is not None:
        return False
    ordering.order(plan, target)
    publishing.publish([], job.source, target, options.run)
    return True

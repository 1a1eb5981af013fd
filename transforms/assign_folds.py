"""The stage AssignFolds."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import Any

import apache_beam as beam

from foldpack.planning import planner
from foldpack.planning.matching import Matched
from foldpack.planning.refresh.previous import Previous
from foldpack.planning.shards import cutting, ordering, saved_plan
from foldpack.planning.shards.ordering import Ordered
from foldpack.planning.spreading.rounds import Pending, after
from foldpack.records.versions import commit
from foldpack.transforms.rounds import InRounds, Work
from foldpack.transforms.tracing import traced
from foldpack.transforms.wiring import Element, JobFn, Keyed, Stage, count


class _Plan(Work):
    def begin(self, matched: Matched, *_: Any) -> Pending[Ordered]:
        job, target, folder = self.job, self.job.target, self.job.parent_folder
        if target:
            commit.is_committed(target)  # if a rival has won already, stop before the work
        previous = Previous.read(folder, job.options.run.repair) if folder else None
        keep = partial(saved_plan.keep_rejects, target=target) if target else None
        made = planner.plan(matched, previous, job.options, keep)
        return after(made, partial(ordering.order, target=target))


class _Cut(JobFn):
    def process(self, ordered: Ordered) -> Iterator[tuple[str, cutting.Share]]:
        with traced("Cut"):
            self._keep(ordered)
            shares = list(cutting.shares(ordered, self.job.lanes))
        yield from shares

    def _keep(self, ordered: Ordered) -> None:
        plan = ordered.plan
        rejected = plan.tables["rejected"].read()
        for kind, rows in rejected["reject_kind"].value_counts().items():
            count(f"rejected_{kind}", rows)
        if self.job.target:
            saved_plan.save(ordered, self.job.target)
        else:  # there's no manifest or rejected.csv to say these
            log = logging.getLogger("foldpack")
            for warning in plan.draft.warnings:
                log.warning("%s", warning)
            for name, reason in rejected[["image_name", "reason"]].itertuples(index=False):
                log.warning("rejected %s: %s", name, reason)


class _Pack(JobFn):
    def process(self, keyed: Any) -> Iterator[Any]:
        return map(cutting.piece_of, keyed[1])


class AssignFolds(Stage):
    """Plans each row's fold, shard and position, and deals the work out in pieces.

    Only the names of work files are shuffled: images are read after this stage. The plan itself
    waits for the sink in the output's work folder.
    """

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        most = self.rounds(planner.rounds(self.job.options) + ordering.ROUNDS)
        return (
            rows
            | "Plan" >> InRounds(_Plan(self.job), most)
            | "Cut" >> _Cut(self.job).step(Keyed)
            | "Spread" >> beam.GroupByKey()
            | "Pack" >> _Pack(self.job).step(Element)
        )

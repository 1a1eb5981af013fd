"""The stage AssignFolds."""

import logging
from collections.abc import Iterator
from functools import partial

import apache_beam as beam

from foldpack.planning import planner
from foldpack.planning.labels import Labels
from foldpack.planning.queries import all_of
from foldpack.planning.refresh import guards
from foldpack.planning.shards import cutting, ordering
from foldpack.planning.shards.elements import Piece
from foldpack.planning.shards.plan import OrderedPlan, Plan
from foldpack.records.versions import commit
from foldpack.transforms.job import Job
from foldpack.transforms.wiring import JobFn, Keyed, Spread, Stage, count


class AssignFolds(Stage):
    """Plans each row's fold, shard and position, and deals the work out in pieces.

    Only the names of work files are shuffled: images are read after this stage. The plan itself
    waits for the sink in the output's work folder.
    """

    def expand(self, labels: beam.PCollection) -> beam.PCollection:
        return (
            labels
            | "CompareAndSolveFolds" >> self.step(partial(_solve_folds, self.job))
            | "OrderShards" >> self.step(partial(ordering.order, target=self.job.target))
            | "CutIntoPieces" >> _CutIntoPieces(self.job).step(Keyed)
            | "SpreadPieces" >> Spread()
        )


def _solve_folds(job: Job, labels: Labels) -> Plan:
    if job.target:
        commit.is_committed(job.target)  # if a rival has won already, stop before the work
    plan = planner.plan(labels, job.parent_folder, job.options, job.target)
    rejected = all_of(plan.tables.rejected)
    for kind, rows in guards.count_rejects(rejected).items():
        count(f"rejected_{kind}", rows)
    if not job.target:  # there's no manifest or rejected.csv to say these
        log = logging.getLogger("foldpack")
        for warning in plan.draft.warnings:
            log.warning("%s", warning)
        for table in guards.rejects_table(rejected):
            for name, reason, _ in table.itertuples(index=False):
                log.warning("rejected %s: %s", name, reason)
    return plan


class _CutIntoPieces(JobFn):
    def process(self, plan: OrderedPlan | None) -> Iterator[tuple[str, Piece]]:
        if plan:
            given = plan, self.job.parent_folder, self.job.lanes
            for lane, piece in self.call("cut_into_pieces", cutting.pieces, *given):
                yield self.lane(lane), piece

"""The stage AssignFolds."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import pandas as pd

from foldpack.planning import packing
from foldpack.planning.planner import plan
from foldpack.planning.refresh.previous import Previous
from foldpack.planning.shards import cutting, piece_files, saved_plan
from foldpack.planning.shards.elements import Piece
from foldpack.planning.shards.plan import Plan
from foldpack.planning.sources.protocol import SourceRows
from foldpack.records.versions import commit
from foldpack.transforms.packed_rows import PackedRows
from foldpack.transforms.wiring import JobFn, Keyed, Spread, Stage, count


def _gather(parts: Iterable[PackedRows]) -> SourceRows:
    ordered = sorted({part.start: part for part in parts}.items())
    facts = ordered[0][1].facts
    assert facts is not None
    return SourceRows(packing.unpack_frame(*(part.packed for _, part in ordered)), facts)


class _Plan(JobFn):
    def process(self, keyed: tuple[str, Iterable[PackedRows]]) -> Iterator[tuple[str, Piece]]:
        job, target = self.job, self.job.target
        if target:
            commit.is_committed(target)  # if a rival has won already, stop before the work
        made, previous = self._plan(_gather(keyed[1]))
        for kind, rows in made.rejected["reject_kind"].value_counts().items():
            count(f"rejected_{kind}", rows)
        keys = cutting.shard_keys(made, previous) if made.changed else []
        left = piece_files.leftovers(target) if target else {}
        done = {key: piece_files.cover(left[key]) for key in keys if key in left}
        if target:
            saved_plan.save(made, keys, [r for found in done.values() for r, _ in found], target)
        else:
            _log(made)
        if made.changed:
            yield from cutting.pieces(made, previous, keys, done, job.lanes)

    def _plan(self, source: SourceRows) -> tuple[Plan, Previous | None]:
        job, target = self.job, self.job.target
        previous = (
            Previous.read(job.parent_folder, job.options.run.repair) if job.parent_folder else None
        )

        def keep(rejected: pd.DataFrame) -> str | None:
            return saved_plan.keep_rejects(rejected, target) if target else None

        return plan(source, previous, job.options, keep), previous


def _log(made: Plan) -> None:
    """With another sink there's no manifest or rejected.csv to say these."""
    log = logging.getLogger("foldpack")
    for warning in made.draft.warnings:
        log.warning("%s", warning)
    for name, reason in made.rejected[["image_name", "reason"]].itertuples(index=False):
        log.warning("rejected %s: %s", name, reason)


def _together(rows: Any) -> tuple[str, Any]:
    return "rows", rows


class AssignFolds(Stage):
    """Plans each row's fold, shard and position, and deals the work out in pieces.

    Only metadata is shuffled: images are read after this stage. The plan itself waits for the
    sink in the output's work folder.
    """

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        return (
            rows
            | "Key" >> beam.Map(_together).with_output_types(Keyed)
            | "Gather" >> beam.GroupByKey()
            | "Plan" >> _Plan(self.job).step(Keyed)
            | Spread()
        )

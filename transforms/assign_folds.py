"""The stage AssignFolds."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from foldpack.planning import packing, progress
from foldpack.planning.planner import plan
from foldpack.planning.refresh.previous import Previous
from foldpack.planning.shards import cutting, piece_files, saved_plan
from foldpack.planning.shards.elements import Receipt
from foldpack.planning.shards.estimating import SizeEstimate
from foldpack.planning.shards.plan import Plan
from foldpack.planning.sources.protocol import SourceRows
from foldpack.records.versions import commit
from foldpack.transforms.read_labels import Rows
from foldpack.transforms.wiring import JobFn, Keyed, Spread, Stage, count


def _gather(parts: Iterable[Rows]) -> SourceRows:
    ordered = sorted({part.start: part for part in parts}.items())
    facts = ordered[0][1].facts
    assert facts is not None
    return SourceRows(packing.unpack_frame(*(part.packed for _, part in ordered)), facts)


class _Plan(JobFn):
    def process(self, keyed: tuple[str, Iterable[Rows]]) -> Iterator[tuple[str, Any]]:
        job, target = self.job, self.job.target
        if target:
            commit.is_committed(target)  # if a rival has won already, stop before the work
        source = _gather(keyed[1])
        layouts = source.facts.layouts
        previous = Previous.read(job.parent_folder) if job.parent_folder else None
        made = plan(
            source,
            previous,
            job.options,
            lambda rows, schema: SizeEstimate(rows, schema, layouts, job.options),
            lambda rejected: saved_plan.keep_rejects(rejected, target) if target else None,
        )
        del source
        for kind, rows in made.rejected["reject_kind"].value_counts().items():
            count(f"rejected_{kind}", rows)
        keys = cutting.shard_keys(made, previous) if made.changed else []
        done = self._finished(keys)
        if made.changed:
            yield from self._pieces(made, keys, done, cutting.PieceMaker(made, previous, layouts))
        # These come last, so that a runner which deals keys out in turn deals the lanes evenly.
        if target:
            yield "ledger", saved_plan.save(made, keys, target)
            yield from (("ledger", receipt) for found in done.values() for receipt, _ in found)
        else:
            _log(made)

    def _finished(self, keys: list[str]) -> dict[str, list[tuple[Receipt, int]]]:
        """What an earlier run, since dead, wrote of each shard."""
        left = piece_files.leftovers(self.job.target) if self.job.target else {}
        return {key: piece_files.cover(left[key]) for key in keys if key in left}

    def _pieces(
        self,
        made: Plan,
        keys: list[str],
        done: dict[str, list[tuple[Receipt, int]]],
        maker: cutting.PieceMaker,
    ) -> Iterator[tuple[str, Any]]:
        numbers, ranges = [], []
        for number, (shard, key) in enumerate(zip(made.shards, keys, strict=True)):
            for start, stop in piece_files.gaps(shard.stop - shard.start, done.get(key, [])):
                if key:
                    numbers.append(number)
                    ranges.append((shard.start + start, shard.start + stop))
        progress.announce(progress.CONVERTING, total=sum(stop - start for start, stop in ranges))
        for lane, which, start, stop in cutting.cut(ranges, cutting.costs(made), self.job.lanes):
            yield str(lane), maker.make(numbers[which], keys[numbers[which]], start, stop)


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

    Only metadata is shuffled: images are read after this stage.
    """

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        return (
            rows
            | "Key" >> beam.Map(_together).with_output_types(Keyed)
            | "Gather" >> beam.GroupByKey()
            | "Plan" >> _Plan(self.job).step(Keyed)
            | Spread()
        )

"""The stage ReadLabels."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions

from foldpack.planning import matching, sources
from foldpack.planning.matching import Matched
from foldpack.planning.sources import given_rows
from foldpack.planning.sources.cell_table import BATCH
from foldpack.planning.sources.protocol import SourceParts
from foldpack.planning.spreading.rounds import Pending
from foldpack.records import extras, storage
from foldpack.records.errors import InputError
from foldpack.records.names import GIVEN_ROWS
from foldpack.transforms.job import Job
from foldpack.transforms.rounds import InRounds, Work
from foldpack.transforms.wiring import Element, Stage, count


@dataclasses.dataclass(frozen=True)
class _Read(Work):
    folder: str  # the caller's, which needn't be a worker's

    def begin(self, _: Any, *given: Iterable[Any]) -> Pending[SourceParts]:
        spec = self.job.source_spec()
        if given:
            table = given_rows.table(given[0], self.folder, self.job.options.limits)
            return sources.in_parts(sources.of_table(spec, table), self.job.shelf())
        return sources.in_parts(sources.recognise(spec), self.job.shelf())


class _Match(Work):
    def begin(self, source: SourceParts, *_: Any) -> Pending[Matched]:
        count("read", source.rows)
        return matching.match(source, self.job.parent_folder, self.job.options, self.job.shelf())


class _Hash(Work):
    def begin(self, matched: Matched, *_: Any) -> Pending[Matched]:
        return matching.hashed(matched, self.job.options, self.job.lanes)


class ReadLabels(Stage):
    """Reads the source inside the graph, finds each file, and hashes those that need it.

    Apply it to a pipeline, or to a PCollection of dicts or rows if the job has no source.
    """

    def _given(self, start: beam.pvalue.PValue) -> beam.PCollection | None:
        if isinstance(start, beam.PCollection) != (self.job.source == GIVEN_ROWS):
            raise InputError(
                "ReadLabels takes its rows from either the job's source or a PCollection\n"
                "  write `pipeline | ReadLabels(job)` for a job with a source, and "
                "`rows | ReadLabels(job)` for Job.create(output=...)"
            )
        if not isinstance(start, beam.PCollection):
            return None
        if not start.is_bounded:
            raise InputError("folds are planned over all the rows: give ReadLabels a bounded input")
        return (
            start
            | "OneWindow" >> beam.WindowInto(beam.window.GlobalWindows())
            | "Batch" >> beam.BatchElements(BATCH, BATCH)
            | "Spell" >> beam.Map(given_rows.spelled).with_output_types(Element)
        )

    def expand(self, start: Any) -> beam.PCollection:
        given = self._given(start)
        pipeline = start.pipeline
        job, read = _with_spare_folder(self.job, pipeline), self.rounds(sources.ROUNDS, if_small=1)
        hashed = (
            pipeline
            | beam.Impulse()
            | "Read" >> InRounds(_Read(job, storage.normalise(".")), read, after=given)
            | "Match" >> InRounds(_Match(job), self.rounds(matching.ROUNDS))
            | "Hash" >> InRounds(_Hash(job), 1)
        )
        if self.job.options.folds.duplicates != "edited":
            return hashed
        extras.require_audit("--duplicates edited")
        from foldpack.transforms.edited_copies import FindEditedCopies

        return hashed | FindEditedCopies(job)


def _with_spare_folder(job: Job, pipeline: beam.Pipeline) -> Job:
    folder = None if job.target else pipeline.options.view_as(GoogleCloudOptions).temp_location
    return dataclasses.replace(job, spare_folder=storage.normalise(folder)) if folder else job

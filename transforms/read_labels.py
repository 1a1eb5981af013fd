"""The stage ReadLabels."""

import dataclasses
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions

from foldpack.planning import labels, sources
from foldpack.planning.labels import FoundSource, Labels, ScanTask
from foldpack.planning.matching.files import list_files
from foldpack.planning.sources import table_formats
from foldpack.planning.sources.cell_table import BATCH
from foldpack.planning.work_files import WorkTable
from foldpack.records import extras, storage
from foldpack.records.errors import InputError
from foldpack.records.names import GIVEN_ROWS
from foldpack.transforms.job import Job
from foldpack.transforms.wiring import AfterAll, Keyed, Stage, count


class ReadLabels(Stage):
    """Reads the source inside the graph, finds each file, and hashes those that need it.

    Apply it to a pipeline, or to a PCollection of dicts or rows if the job has no source.
    """

    def expand(self, start: Any) -> beam.PCollection:
        job = _with_spare_folder(self.job, start.pipeline)
        hashed = (
            self.listed(start)
            | "MatchIdsToFiles" >> self.join_and_fork(partial(labels.match_files, lanes=job.lanes))
            | "HashFiles" >> self.fan_out(labels.hash_files)
            | "GatherHashes" >> self.join(_gather_hashes)
        )
        if job.options.folds.duplicates != "edited":
            return hashed
        extras.require_audit("--duplicates edited")
        from foldpack.transforms.edited_copies import FindEditedCopies

        return hashed | FindEditedCopies(job)

    def listed(self, start: Any) -> beam.PCollection:
        """The first half, which an audit shares: the source's rows, and its folders' files."""
        job = _with_spare_folder(self.job, start.pipeline)
        return (
            self._start(start)
            | "FindSource" >> self.fork(partial(_find_source, job, storage.normalise(".")))
            | "ScanSource" >> self.fan_out(labels.scan)
            | "ReadRows" >> self.join_and_fork(labels.read_rows)
            | "ListFiles" >> self.fan_out(list_files)
        )

    def _start(self, start: beam.pvalue.PValue) -> beam.PCollection:
        """One element, which has any given rows."""
        if isinstance(start, beam.PCollection) != (self.job.source == GIVEN_ROWS):
            raise InputError(
                "ReadLabels takes its rows from either the job's source or a PCollection\n"
                "  write `pipeline | ReadLabels(job)` for a job with a source, and "
                "`rows | ReadLabels(job)` for Job.create(output=...)"
            )
        if not isinstance(start, beam.PCollection):
            return start | "Start" >> self.start()
        if not start.is_bounded:
            raise InputError("folds are planned over all the rows: give ReadLabels a bounded input")
        return (
            start
            | "OneWindow" >> beam.WindowInto(beam.window.GlobalWindows())
            | "Batch" >> beam.BatchElements(BATCH, BATCH)
            | "Spell" >> beam.Map(_spelled).with_output_types(Keyed)
            | "AllRows" >> AfterAll()
        )


def _spelled(elements: Iterable[Any]) -> tuple[str, table_formats.SpelledRows]:
    return AfterAll.KEY, table_formats.spelled_rows(elements)


def _find_source(job: Job, folder: str, start: Any) -> tuple[FoundSource, list[ScanTask]]:
    """Given rows' ids are relative to `folder`: the caller's, which needn't be a worker's."""
    spec = job.source_spec()
    if job.source != GIVEN_ROWS:
        return labels.find_source(sources.recognise(spec))
    table = table_formats.of_rows(AfterAll.values(start), folder, job.options.limits)
    return labels.find_source(sources.of_table(spec, table))


def _gather_hashes(matched: Labels, hashed: Sequence[WorkTable]) -> Labels:
    count("read", matched.rows.rows)
    return labels.gather_hashes(matched, hashed)


def _with_spare_folder(job: Job, pipeline: beam.Pipeline) -> Job:
    folder = pipeline.options.view_as(GoogleCloudOptions).temp_location
    if job.target or job.spare_folder or not folder:
        return job
    return dataclasses.replace(job, spare_folder=storage.normalise(folder))

"""The stage ReadLabels."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam

from foldpack.planning import file_hashes, packing, progress, sources
from foldpack.planning.refresh import respelling
from foldpack.planning.sources import given_rows
from foldpack.planning.sources.cell_table import BATCH
from foldpack.planning.sources.protocol import Source
from foldpack.records import extras, storage
from foldpack.records.errors import InputError
from foldpack.records.names import GIVEN_ROWS
from foldpack.transforms.job import Job
from foldpack.transforms.packed_rows import PackedRows
from foldpack.transforms.wiring import Element, JobFn, Keyed, Spread, Stage, count

_MOST_ROWS = 20_000
_MOST_BYTES_TO_HASH = 256 << 20


class _Recognise(JobFn):
    def process(self, _: Any) -> Iterator[tuple[Source, Sequence[Any]]]:
        source = sources.recognise(self.job.source_spec())
        yield source, source.partitions()


class _Tabulate(JobFn):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._folder = storage.normalise(".")  # the caller's, which needn't be a worker's

    def process(self, _: Any, parts: Iterable[Any]) -> Iterator[tuple[Source, Sequence[Any]]]:
        table = given_rows.table(parts, self._folder, self.job.options.limits)
        source = sources.of_table(self.job.source_spec(), table)
        yield source, source.partitions()


def _deal(found: Any) -> Iterator[tuple[str, Any]]:
    """A lone partition is left for `_Gather` to scan, which spares its rows two shuffles."""
    source, partitions = found
    for number, partition in enumerate(partitions if len(partitions) > 1 else ()):
        yield str(number), (number, source, partition)


def _scan(dealt: Any) -> tuple[int, Any]:
    number, source, partition = dealt
    return number, sources.scan(source, partition)


class _Gather(JobFn):
    def process(self, found: Any, scanned: Iterable[Any]) -> Iterator[tuple[str, PackedRows]]:
        job, (source, partitions), scans = self.job, found, dict(scanned)
        read = sources.gather(
            source,
            [
                scans.pop(n) if n in scans else sources.scan(source, p)
                for n, p in enumerate(partitions)
            ],
        )
        read = respelling.as_known(read, job.parent_folder, job.options.run.repair)
        rows = file_hashes.nominate(read.rows, job.parent_folder, job.options)
        count("read", len(rows))
        progress.announce(progress.HASHING, total=int(rows["unread"].sum()))
        to_hash = rows.loc[rows["unread"], "size"].sum()
        parts = max(len(rows) / _MOST_ROWS, to_hash / _MOST_BYTES_TO_HASH, 1)
        lanes = job.lanes or 1
        step = math.ceil(len(rows) / (math.ceil(parts / lanes) * lanes)) or 1
        table = packing.to_table(rows)
        for start in range(0, len(rows) or 1, step):
            packed = packing.pack(table.slice(start, step))
            yield str(start), PackedRows(start, packed, None if start else read.facts)


class _Hash(JobFn):
    def process(self, rows: PackedRows) -> Iterator[PackedRows]:
        ticker = progress.Ticker(progress.HASHING)
        frame = packing.unpack_frame(rows.packed)
        hashed = file_hashes.hash_nominated(frame, self.job.options, ticker.tick)
        ticker.flush()
        yield dataclasses.replace(rows, packed=packing.pack(packing.to_table(hashed)))


class ReadLabels(Stage):
    """Reads the source inside the graph, finds each file, and hashes those that need it.

    Apply it to a pipeline, or to a PCollection of dicts or rows if the job has no source.
    """

    def _source(self, start: beam.Pipeline | beam.PCollection) -> beam.PCollection:
        if isinstance(start, beam.PCollection) != (self.job.source == GIVEN_ROWS):
            raise InputError(
                "ReadLabels takes its rows from either the job's source or a PCollection\n"
                "  write `pipeline | ReadLabels(job)` for a job with a source, and "
                "`rows | ReadLabels(job)` for Job.create(output=...)"
            )
        if not isinstance(start, beam.PCollection):
            return start | beam.Impulse() | "Recognise" >> _Recognise(self.job).step()
        if not start.is_bounded:
            raise InputError("folds are planned over all the rows: give ReadLabels a bounded input")
        parts = (
            start
            | "OneWindow" >> beam.WindowInto(beam.window.GlobalWindows())
            | "Batch" >> beam.BatchElements(BATCH, BATCH)
            | "Spell" >> beam.Map(given_rows.spelled).with_output_types(Element)
        )
        tabulate = _Tabulate(self.job).step(after=parts)
        return start.pipeline | beam.Impulse() | "Tabulate" >> tabulate

    def expand(self, start: Any) -> beam.PCollection:
        source = self._source(start)
        scans = (
            source
            | "Partition" >> beam.FlatMap(_deal).with_output_types(Keyed)
            | "SpreadPartitions" >> Spread()
            | "Scan" >> beam.Map(_scan).with_output_types(Element)
        )
        hashed = (
            source
            | "Gather" >> _Gather(self.job).step(Keyed, after=scans)
            | "SpreadRows" >> Spread()
            | "Hash" >> _Hash(self.job).step()
        )
        if self.job.options.folds.duplicates != "edited":
            return hashed
        extras.require_audit("--duplicates edited")
        from foldpack.transforms.edited_copies import FindEditedCopies

        return hashed | FindEditedCopies(self.job)

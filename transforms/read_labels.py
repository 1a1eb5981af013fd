"""The stage ReadLabels."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam

from foldpack.planning import file_hashes, packing, progress
from foldpack.planning.sources.protocol import SourceFacts
from foldpack.planning.surveyed import read_and_nominate
from foldpack.records.reading.foreign import ImageLayout
from foldpack.transforms.wiring import JobFn, Keyed, Spread, Stage, count

_MOST_ROWS = 20_000
_MOST_BYTES_TO_HASH = 256 << 20


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of the source, packed."""

    start: int
    packed: bytes
    facts: SourceFacts | None  # only the first rows carry them
    layouts: dict[str, ImageLayout]


class _Read(JobFn):
    def process(self, _: Any) -> Iterator[tuple[str, Rows]]:
        job = self.job
        source = read_and_nominate(job)
        rows = source.rows
        count("read", len(rows))
        progress.announce(progress.HASHING, total=int(rows["unread"].sum()))
        to_hash = rows.loc[rows["unread"], "size"].sum()
        parts = max(len(rows) / _MOST_ROWS, to_hash / _MOST_BYTES_TO_HASH, 1)
        lanes = job.lanes or 1
        step = math.ceil(len(rows) / (math.ceil(parts / lanes) * lanes)) or 1
        table, layouts = packing.to_table(rows), source.facts.layouts
        for start in range(0, len(rows) or 1, step):
            part = table.slice(start, step)
            paths = part["path"].unique().to_pylist() if layouts else []
            used = {path: layouts[path] for path in paths if path in layouts}
            yield str(start), Rows(start, packing.pack(part), None if start else source.facts, used)


class _Survey(JobFn):
    def process(self, rows: Rows) -> Iterator[Rows]:
        ticker = progress.Ticker(progress.HASHING)
        frame = packing.unpack_frame(rows.packed)
        surveyed = file_hashes.survey(frame, rows.layouts, self.job.options, ticker.tick)
        ticker.flush()
        yield dataclasses.replace(rows, packed=packing.pack(packing.to_table(surveyed)))


class ReadLabels(Stage):
    """Reads the source inside the graph, finds each file, and hashes those that need it."""

    def expand(self, start: beam.Pipeline) -> beam.PCollection:
        return (
            start
            | beam.Impulse()
            | "Read" >> _Read(self.job).step(Keyed)
            | Spread()
            | "Survey" >> _Survey(self.job).step()
        )

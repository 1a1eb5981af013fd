"""The stage WriteToTFRecord: our sink, which writes by fold and publishes."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from foldpack.planning import progress, publishing
from foldpack.planning.shards import piece_files
from foldpack.planning.shards.elements import Item, Receipt, Rejection, SerialisedExample
from foldpack.records.errors import FoldpackError, InputError
from foldpack.records.versions import commit
from foldpack.transforms.job import Job
from foldpack.transforms.wiring import JobFn, Keyed, Stage, count

_LEDGER = "ledger"


def _target_of(job: Job) -> commit.Target:
    if job.target is None:
        raise InputError("WriteToTFRecordByFold needs somewhere to write: give the Job an output")
    return job.target


def _keyed(element: Any) -> tuple[str, Any]:
    return element.span.shard if isinstance(element, Receipt) else _LEDGER, element


class _WritePieces(JobFn):
    """Writes each run of consecutive positions to a file of its own.

    Runners fuse the stages, so a run is normally a whole piece. Where they don't, there are
    more and shorter runs, perhaps overlapping, and joining them gives the same bytes.
    """

    _writer: piece_files.PieceWriter | None = None

    def start_bundle(self) -> None:
        self.teardown()
        self._ticker = progress.Ticker(progress.CONVERTING)
        self._counts: Counter[str] = Counter()

    def process(self, item: Any) -> Iterable[tuple[str, Any]]:
        if not isinstance(item, Item):
            return [_keyed(item)]
        receipts = self._close() if self._writer and not self._writer.continues_with(item) else []
        if self._writer is None:
            compression = self.job.options.records.compression
            self._writer = piece_files.PieceWriter(item, _target_of(self.job), compression)
        self._count(item)
        return receipts + self._close() if self._writer.add(item) else receipts

    def _count(self, item: Item) -> None:
        self._ticker.tick()
        if isinstance(item.content, SerialisedExample):
            self._counts["written"] += 1
            self._counts["bytes_written"] += len(item.content.payload)
            self._counts["bytes_read"] += item.placement.size if item.decoded else 0
        elif isinstance(item.content, Rejection):
            self._counts[f"rejected_{item.content.kind}"] += 1

    def _close(self) -> list[tuple[str, Any]]:
        writer, self._writer = self._writer, None
        return [_keyed(writer.close())] if writer else []

    def finish_bundle(self) -> Iterator[Any]:
        yield from map(GlobalWindows.windowed_value, self._close())
        self._ticker.flush()
        for name, amount in self._counts.items():
            count(name, amount)

    def teardown(self) -> None:
        if self._writer:
            self._writer.abort()
            self._writer = None


@contextlib.contextmanager
def _unless_overtaken(target: commit.Target) -> Iterator[None]:
    """Work files vanish when the version comes out: by a rival, or another attempt of ours."""
    try:
        yield
    except FileNotFoundError as error:
        if not commit.finish_own(target):
            raise FoldpackError(f"{error.filename} vanished during the run\n  run again") from None


class _JoinPieces(JobFn):
    def process(self, keyed: tuple[str, Iterable[Any]]) -> Iterator[tuple[str, Any]]:
        key, elements = keyed[0], list(keyed[1])
        target, joined = _target_of(self.job), elements[0]
        progress.announce(progress.PUBLISHING)
        if key != _LEDGER:
            with _unless_overtaken(target):
                joined = piece_files.join(elements, target, self.job.options.records.compression)
        yield "version", joined


class _Publish(JobFn):
    def process(self, keyed: tuple[str, Iterable[Any]]) -> Iterator[str]:
        elements = list(keyed[1])
        receipts = {e.span.shard: e for e in elements if isinstance(e, Receipt)}
        ledger = next((e for e in elements if not isinstance(e, Receipt)), None)
        if ledger is None:
            raise FoldpackError(
                "the plan never reached the sink\n"
                "  a step between the stages must pass on every element"
            )
        target = _target_of(self.job)
        folder = target.folder
        with _unless_overtaken(target):
            folder = publishing.publish(ledger, receipts, self.job.source, target)
        yield folder


class WriteToTFRecordByFold(Stage):
    """Streams records to shards by fold, and publishes them as a version.

    Only receipts are shuffled. The output is the newest version's folder, once it is whole.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        _target_of(job)

    def expand(self, records: beam.PCollection) -> beam.PCollection:
        return (
            records
            | "WritePieces" >> _WritePieces(self.job).step(Keyed)
            | "ByShard" >> beam.GroupByKey()
            | "JoinPieces" >> _JoinPieces(self.job).step(Keyed)
            | "Gather" >> beam.GroupByKey()
            | "Publish" >> _Publish(self.job).step(str)
        )

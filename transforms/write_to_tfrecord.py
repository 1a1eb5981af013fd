"""The stage WriteToTFRecord: our sink, which writes by fold and publishes."""

import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from foldpack.planning import progress, publishing
from foldpack.planning.shards import piece_files, saved_plan
from foldpack.planning.shards.elements import Item, Receipt, Rejection, SerialisedExample
from foldpack.planning.spreading.rounds import Pending
from foldpack.records.errors import FoldpackError, InputError
from foldpack.records.versions import commit
from foldpack.transforms.job import Job
from foldpack.transforms.rounds import InRounds, Work
from foldpack.transforms.tracing import traced
from foldpack.transforms.wiring import JobFn, Keyed, Spread, Stage, count


def _target_of(job: Job) -> commit.Target:
    if job.target is None:
        raise InputError("WriteToTFRecordByFold needs somewhere to write: give the Job an output")
    return job.target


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

    def process(self, item: Item) -> Iterable[Receipt]:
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

    def _close(self) -> list[Receipt]:
        writer, self._writer = self._writer, None
        return [writer.close()] if writer else []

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


class _ByShard(JobFn):
    """Once every piece is written, gathers each shard's receipts with those of a dead run."""

    def process(self, _: Any, receipts: Iterable[Receipt]) -> Iterator[tuple[str, list[Receipt]]]:
        target, shards = _target_of(self.job), defaultdict(list)
        receipts = list(receipts)  # first, since Dask does the earlier steps only when asked
        progress.announce(progress.PUBLISHING)
        with traced("ByShard"), _unless_overtaken(target):
            plan = saved_plan.load(target, self.job.options.run)
            for receipt in itertools.chain(receipts, plan.finished if plan else ()):
                shards[receipt.span.shard].append(receipt)
        yield from shards.items()


class _JoinPieces(JobFn):
    def process(self, receipts: list[Receipt]) -> Iterator[Receipt]:
        target, joined = _target_of(self.job), receipts[0]
        with _unless_overtaken(target):
            joined = piece_files.join(receipts, target, self.job.options.records.compression)
        yield joined


class _Publish(Work):
    def begin(self, _: Any, *shards: Iterable[Receipt]) -> Pending[str]:
        job, receipts = self.job, {receipt.span.shard: receipt for receipt in shards[0]}
        return publishing.publish(receipts, job.source, _target_of(job), job.options.run)

    def guard(self, action: Callable[[], Any]) -> Any:
        with _unless_overtaken(target := _target_of(self.job)):
            return super().guard(action)
        return target.folder


class WriteToTFRecordByFold(Stage):
    """Streams records to shards by fold, and publishes them as a version.

    Only receipts are shuffled. The output is the newest version's folder, once it is whole.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        _target_of(job)

    def expand(self, records: beam.PCollection) -> beam.PCollection:
        # A refresh may have no record to write, so the last steps have a start of their own.
        once = records.pipeline | beam.Impulse()
        receipts = records | "WritePieces" >> _WritePieces(self.job).step()
        shards = (
            once
            | "ByShard" >> _ByShard(self.job).step(Keyed, after=receipts)
            | Spread()
            | "JoinPieces" >> _JoinPieces(self.job).step()
        )
        most = self.rounds(publishing.ROUNDS)
        return once | "Publish" >> InRounds(_Publish(self.job), most, str, after=shards)

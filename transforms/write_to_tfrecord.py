"""The stage WriteToTFRecord: our sink, which writes by fold and publishes."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from foldpack.planning import progress, publishing
from foldpack.planning.shards import joining, piece_files
from foldpack.planning.shards.elements import Item, Piece, Receipt, Rejection, SerialisedExample
from foldpack.planning.shards.joining import JoinedShard, ShardPieces
from foldpack.planning.shards.plan import load_plan
from foldpack.records.errors import FoldpackError, InputError, StorageError
from foldpack.records.versions import commit
from foldpack.transforms.decode_and_encode import Decode, Encode
from foldpack.transforms.job import Job
from foldpack.transforms.to_example import Build
from foldpack.transforms.wiring import AfterAll, JobFn, Keyed, Stage, count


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

    def process(self, item: Item) -> Iterable[tuple[str, Receipt]]:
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

    def _close(self) -> list[tuple[str, Receipt]]:
        writer, self._writer = self._writer, None
        return [(AfterAll.KEY, writer.close())] if writer else []

    def finish_bundle(self) -> Iterator[Any]:
        yield from map(GlobalWindows.windowed_value, self._close())
        self._ticker.flush()
        for name, amount in self._counts.items():
            count(name, amount)

    def teardown(self) -> None:
        if self._writer:
            self._writer.abort()
            self._writer = None


class _ConvertPieces(JobFn):
    """The steps from a piece to its files as one, since a cluster would keep each step's images."""

    def process(self, piece: Piece) -> Iterable[tuple[str, Receipt]]:
        return self.call("convert", self._convert, piece, part=piece.span)

    def _convert(self, piece: Piece) -> list[tuple[str, Receipt]]:
        items: Iterable[Any] = [piece]
        (writer := _WritePieces(self.job)).start_bundle()
        for step in (Decode(self.job), Encode(self.job), Build(self.job), writer):
            items = itertools.chain.from_iterable(map(step.process, items))
        try:
            return [*items, *(last.value for last in writer.finish_bundle())]
        finally:
            writer.teardown()

    def finish_bundle(self) -> Iterator[Any]:
        yield GlobalWindows.windowed_value((AfterAll.KEY, None))  # a refresh may have no pieces


@contextlib.contextmanager
def _unless_overtaken(target: commit.Target) -> Iterator[None]:
    """Work files vanish when the version comes out: by a rival, or another attempt of ours."""
    try:
        yield
    except FileNotFoundError as error:
        if not commit.finish_own(target):
            raise FoldpackError(f"{error.filename} vanished during the run\n  run again") from None
    except StorageError:  # as a query puts it
        if not commit.finish_own(target):
            raise


def _sort_by_shard(job: Job, receipts: Any) -> tuple[Job, list[ShardPieces]]:
    target = _target_of(job)
    progress.announce(progress.PUBLISHING)
    with _unless_overtaken(target):
        if plan := load_plan(target, job.options.run):
            return job, list(joining.by_shard(plan, AfterAll.values(receipts), target))
    return job, []


def _join_shard(job: Job, pieces: ShardPieces) -> JoinedShard | None:
    with _unless_overtaken(target := _target_of(job)):
        return joining.join(pieces, target, job.options.records.compression)
    return None


def _publish(job: Job, shards: list[JoinedShard]) -> str:
    with _unless_overtaken(target := _target_of(job)):
        return publishing.publish(shards, job.source, target, job.options.run)
    return target.folder


class WriteToTFRecordByFold(Stage):
    """Streams records to shards by fold, and publishes them as a version.

    Only receipts are shuffled. The output is the newest version's folder, once it is whole.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        _target_of(job)

    def expand(self, records: beam.PCollection) -> beam.PCollection:
        if self.job.cluster:  # `records` are still pieces, and AfterAll would add a partition
            receipts = records | _ConvertPieces(self.job).step(Keyed) | beam.GroupByKey()
        else:
            written = records | "WritePieces" >> _WritePieces(self.job).step(Keyed)
            receipts = written | "AllReceipts" >> AfterAll()  # a refresh may have none
        return (
            receipts
            | "SortByShard" >> self.fork(partial(_sort_by_shard, self.job))
            | "JoinShards" >> self.fan_out(partial(_join_shard, self.job))
            | "WriteIndexAndPublish" >> self.join(_publish, str)
        )

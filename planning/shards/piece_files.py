"""Work files: a span's records, and beside them what became of each of its rows."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.parquet as pq

from foldpack.planning.row_schemas import OUTCOMES
from foldpack.planning.shards.elements import Item, Receipt, Rejection, SerialisedExample, Span
from foldpack.records import storage
from foldpack.records.errors import FoldpackError
from foldpack.records.format import framing, index
from foldpack.records.format.framing import ShardWriter
from foldpack.records.steps import files as step_files
from foldpack.records.versions.commit import Target

RECORDS = ".piece"
_ROWS_FILE = re.compile(r"(([0-9a-f]+)\.[0-9a-f-]+)\.(\d+)-(\d+)-of-(\d+)\.parquet")


@dataclass(frozen=True)
class Written:
    """A row of OUTCOMES for each position of a span, and a description of its records' file."""

    outcomes: pa.Table
    bytes: int
    sha256: str
    crc32c: str
    compression: str | None


def _rows_path(receipt: Receipt) -> str:
    span = receipt.span
    return f"{receipt.stem}.{span.start}-{span.stop}-of-{span.shard_length}.parquet"


def read_written(receipt: Receipt) -> Written:
    stored = pa.BufferReader(storage.read(_rows_path(receipt)))
    outcomes = pq.ParquetFile(stored).read(use_threads=False)
    described = json.loads(outcomes.schema.metadata[b"file"])
    return Written(outcomes.replace_schema_metadata(None), **described)


def _sign(receipt: Receipt, file: ShardWriter, compression: str | None, rows: pa.Table) -> Receipt:
    """Finish a span's files. Its rows come last, so they vouch for its records."""
    file.commit()
    described = {
        "bytes": file.size,
        "sha256": file.sha256,
        "crc32c": file.crc32c.text,
        "compression": compression,
    }
    rows = rows.replace_schema_metadata({"file": json.dumps(described)})
    pq.write_table(rows, stored := io.BytesIO(), write_statistics=False)
    storage.write(_rows_path(receipt), stored.getvalue())
    return receipt


def leftovers(target: Target, has_steps: bool = False) -> dict[str, list[Receipt]]:
    """The spans that earlier runs finished for this version, and that still hold, by shard."""
    files = set(storage.children(target.work).files)
    found = defaultdict(list)
    for match in filter(None, map(_ROWS_FILE.fullmatch, sorted(files))):
        stem, shard, start, stop, length = match.groups()
        if stem + RECORDS in files:
            span = Span(shard, int(length), int(start), int(stop))
            receipt = Receipt(span, storage.join(target.work, stem))
            if not (has_steps and _is_stale(receipt)):
                found[shard].append(receipt)
    return found


def _is_stale(receipt: Receipt) -> bool:
    reads = read_written(receipt).outcomes[index.READS].drop_null().unique().to_pylist()
    return any(step_files.have_changed(reads))


class PieceWriter:
    """Streams items of consecutive positions, from `first`, to a private file."""

    def __init__(self, first: Item, target: Target, compression: str | None) -> None:
        self._span = replace(first.batch.span, start=first.placement.position)
        self._next = self._span.start
        # Part of a shard will be read again to be joined, so it isn't compressed yet.
        is_whole = self._span.stop - self._span.start == self._span.shard_length
        self._compression = compression if is_whole else None
        self._run = target.run
        self._stem = target.scratch(self._span.shard)
        self._file = ShardWriter(self._stem + RECORDS, self._compression)
        self._outcomes: list[tuple[int | str, ...]] = []

    def continues_with(self, item: Item) -> bool:
        return item.placement.position == self._next and item.batch.span.shard == self._span.shard

    def add(self, item: Item) -> bool:
        """Write an item. Return whether it was the last of its piece."""
        content, by = item.content, self._run if item.decoded else ""
        source = item.placement.size, item.sha256
        if isinstance(content, SerialisedExample):
            offset, length = self._file.add(content.payload)
            height, width = content.height, content.width
            notes = item.placement.outcome, item.placement.reads
            self._outcomes.append((offset, length, height, width, *source, "", "", by, *notes))
        elif isinstance(content, Rejection):
            self._outcomes.append((-1, -1, -1, -1, *source, *content, by, "", item.placement.reads))
        else:
            raise TypeError("WriteToTFRecordByFold takes the output of ToExample")
        self._next += 1
        return self._next == self._span.stop

    def close(self) -> Receipt:
        rows = index.with_nulls(
            dict(zip(OUTCOMES.names, zip(*self._outcomes, strict=True), strict=True)), OUTCOMES
        )
        receipt = Receipt(replace(self._span, stop=self._next), self._stem)
        return _sign(receipt, self._file, self._compression, rows)

    def abort(self) -> None:
        self._file.abort()


def cover(receipts: Sequence[Receipt]) -> list[tuple[Receipt, int]]:
    """Pick from one shard's receipts, which may overlap: each, and the position to use it from."""
    chosen: list[tuple[Receipt, int]] = []
    reached = 0
    for receipt in sorted(receipts, key=lambda r: (r.span.start, -r.span.stop, r.stem)):
        if receipt.span.stop > reached:
            chosen.append((receipt, max(reached, receipt.span.start)))
            reached = receipt.span.stop
    return chosen


def gaps(length: int, chosen: Sequence[tuple[Receipt, int]]) -> list[tuple[int, int]]:
    """The positions of a shard that `cover` left out."""
    starts = [0, *(receipt.span.stop for receipt, _ in chosen)]
    stops = [*(start for _, start in chosen), length]
    return [(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]


def join(receipts: Sequence[Receipt], target: Target, compression: str | None) -> Receipt:
    """Make one file of a shard's pieces. A lone, whole piece is that file already."""
    chosen = cover(receipts)
    span = replace(receipts[0].span, start=0, stop=receipts[0].span.shard_length)
    if missing := gaps(span.stop, chosen):
        raise FoldpackError(
            f"{sum(stop - start for start, stop in missing):,} planned images never reached the "
            "sink\n  a step between the stages must pass on every element"
        )
    if len(chosen) == 1 and (not compression or read_written(chosen[0][0]).compression):
        return chosen[0][0]
    stem = target.scratch(span.shard)
    file = ShardWriter(stem + RECORDS, compression)
    parts = []
    try:
        for receipt, start in chosen:
            written = read_written(receipt)
            rows = written.outcomes.slice(start - receipt.span.start)
            places = list(_append(file, receipt, rows, written.compression, compression))
            for column, values in enumerate(zip(*places, strict=True)):
                rows = rows.set_column(column, OUTCOMES.field(column), pa.array(values, pa.int64()))
            parts.append(rows)
    except BaseException:
        file.abort()
        raise
    return _sign(Receipt(span, stem), file, compression, pa.concat_tables(parts))


def _append(
    file: ShardWriter, receipt: Receipt, rows: pa.Table, stored: str | None, wanted: str | None
) -> Iterator[tuple[int | None, int | None]]:
    """Copy rows' records to a file, yielding each one's new offset and length."""
    offsets, lengths = rows["offset"].to_pylist(), rows["length"].to_pylist()
    with storage.open_read(receipt.stem + RECORDS) as stream:
        stream.seek(next((offset for offset in offsets if offset is not None), 0))
        for length in lengths:
            if length is None:
                yield None, None
            elif stored or wanted:
                yield file.add(framing.unframe(stream.read(length), stored))
            else:
                yield file.size, length
                record = stream.read(length)
                if len(record) < length:
                    raise FoldpackError(f"{receipt.stem}{RECORDS} is cut short\n  delete it")
                file.write(record)

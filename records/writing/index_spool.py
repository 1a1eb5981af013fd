"""The rows of the index, kept on disk until the shards have their names."""

import io
import pickle
from array import array
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from foldpack.records import names
from foldpack.records.format import index, rows, spreadsheet
from foldpack.records.format.manifest import Shard, SideFile, Split
from foldpack.records.format.shard import ShardWriter
from foldpack.records.writing.encoder import NAME, Row, misfit
from foldpack.records.writing.shards import Work

_BATCH = 20_000
_COLUMNS = (
    "image_name",
    "origin",
    "split",
    "label",
    "height",
    "width",
    "number",
    "offset",
    "length",
)


class _Sink(io.RawIOBase):
    """Lets Arrow write to an upload."""

    def __init__(self, writer: ShardWriter) -> None:
        self._writer = writer

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._writer.write(bytes(data))
        return len(data)


class IndexSpool:
    """Holds one batch of rows in memory, and 8 bytes for each record that has its own name."""

    def __init__(self, spill: IO[bytes]) -> None:
        self._spill = spill
        self._batch: list[tuple[Any, ...]] = []
        self._spilled = 0
        self._hashes = array("q")

    def add(self, split: Split, row: Row, place: tuple[int, int, int], named: bool) -> None:
        # As in conversion, an unlabelled test image may have the name of a training image.
        apart = split.name == "test" and not split.labelled
        origin = rows.TEST_IMAGES if apart else rows.SOURCE
        self._batch.append((row.name, origin, split.name, row.label, row.height, row.width, *place))
        if named:
            self._hashes.append(hash((row.name, origin)))  # only nominates, so any hash will do
        if len(self._batch) == _BATCH:
            pickle.dump(self._batch, self._spill)
            self._batch = []
            self._spilled += 1

    def _batches(self) -> Iterator[list[tuple[Any, ...]]]:
        self._spill.seek(0)
        for _ in range(self._spilled):
            yield pickle.load(self._spill)
        if self._batch:
            yield self._batch

    def refuse_repeats(self) -> None:
        hashes = np.frombuffer(self._hashes, np.int64)
        hashes.sort()
        if not (suspects := set(hashes[1:][hashes[1:] == hashes[:-1]][:1000].tolist())):
            return
        seen: dict[tuple[str, str], str] = {}
        positions: dict[str, int] = {}
        for name, origin, split, *_ in (row for batch in self._batches() for row in batch):
            position = positions[split] = positions.get(split, -1) + 1
            if (name, origin) in seen:
                what = f"{NAME!r} is {name!r}, as in {seen[name, origin]}: names must differ"
                raise misfit(split, position, what)
            if hash((name, origin)) in suspects:
                seen[name, origin] = f"record {position} of {split}"

    def side_files(self, work: Work, shards: Sequence[Shard], dali: bool) -> dict[str, SideFile]:
        """Write the files beside the shards. Return each by its path until it's published."""
        files = {name: work.create(name) for name in (names.INDEX, names.FOLDS_CSV)}
        shard_names = np.array([shard.file for shard in shards], dtype=object)
        sink = _Sink(files[names.INDEX][1])
        with pq.ParquetWriter(sink, index.ARROW_SCHEMA, compression="zstd") as parquet:
            for count, batch in enumerate(self._batches()):
                frame = pd.DataFrame(batch, columns=list(_COLUMNS))
                frame = frame.assign(status=index.WRITTEN, shard=shard_names[frame["number"]])
                parquet.write_table(index.to_arrow(frame))
                csv = spreadsheet.to_csv(_folds_table(frame))
                files[names.FOLDS_CSV][1].write(csv.partition(b"\n")[2] if count else csv)
        files[names.REJECTED_CSV] = work.create(names.REJECTED_CSV)
        files[names.REJECTED_CSV][1].write(b"image_name,reason,row\n")
        done = dict(_finished(name, *file) for name, file in files.items())
        return done | dict(self._dali_indexes(work, shards) if dali else ())

    def _dali_indexes(self, work: Work, shards: Sequence[Shard]) -> Iterator[tuple[str, SideFile]]:
        places = (row[-2:] for batch in self._batches() for row in batch)
        for shard in shards:
            path, writer = work.create(names.DALI_INDEX)
            for _, (offset, length) in zip(range(shard.records), places, strict=False):
                writer.write(b"%d %d\n" % (offset, length))
            yield _finished(names.dali_index_name(shard.file), path, writer)


def _folds_table(frame: pd.DataFrame) -> pd.DataFrame:
    numbers = {split: names.fold_number(split) for split in frame["split"].unique()}
    folds = {split: split if n is None else str(n) for split, n in numbers.items()}
    return frame[["image_name", "label"]].assign(fold=frame["split"].map(folds))


def _finished(name: str, path: str, writer: ShardWriter) -> tuple[str, SideFile]:
    writer.commit()
    return path, SideFile(name, writer.size, writer.sha256)

"""Where a stream of records waits for the final counts: in shards, and as rows of the index."""

import itertools
import os
import pickle
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
import pandas as pd

from foldpack.records import names
from foldpack.records.errors import InputError
from foldpack.records.format import index, rows
from foldpack.records.format.manifest import Shard, Split
from foldpack.records.format.shard import ShardWriter
from foldpack.records.options.records import ShardOptions
from foldpack.records.versions.commit import Target
from foldpack.records.writing.encoder import NAME, Row, misfit

_BATCH = 20_000
_COLUMNS = ("image_name", "origin", "split", "label", "height", "width")
_PLACE = ("number", "offset", "length")  # of the shard, and in it


@dataclass
class _Part:
    split: str
    path: str
    records: int = 0
    bytes: int = 0
    sha256: str = ""
    class_counts: Counter[int] = field(default_factory=Counter)


class ShardCutter:
    def __init__(self, target: Target, options: ShardOptions, compression: str | None) -> None:
        self._target = target
        self._options, self._compression = options, compression
        self._parts: list[_Part] = []
        self._writer: ShardWriter | None = None

    def add(self, split: str, payload: bytes, ids: list[int]) -> tuple[int, int, int]:
        """Return the shard's number among all of them, and the record's offset and length."""
        if self._writer is None or self._parts[-1].split != split or self._is_full(self._writer):
            self._end_shard()
            self._check_name(split)
            path = self._target.scratch("shard")
            self._writer = ShardWriter(path, self._compression)
            self._parts.append(_Part(split, path))
        part = self._parts[-1]
        part.records += 1
        for id_ in ids:
            part.class_counts[id_] += 1
        return len(self._parts) - 1, *self._writer.add(payload)

    def _is_full(self, writer: ShardWriter) -> bool:
        if most := self._options.records_per_shard:
            return self._parts[-1].records >= most
        return writer.size >= self._options.shard_size

    def _check_name(self, split: str) -> None:
        """Refuse a template that can't tell shards apart now, not after the whole stream."""
        template = self._options.name_template
        second = self._parts and self._parts[-1].split == split
        if second and len({names.shard_name(template, split, n, 2, 1) for n in (0, 1)}) == 1:
            raise InputError(
                f"{split} needs a second shard, and {template} would give it the same name\n"
                "  add {shard} to name_template, or raise shard_size"
            )

    def _end_shard(self) -> None:
        if self._writer:
            self._writer.commit()
            self._parts[-1].bytes, self._parts[-1].sha256 = self._writer.size, self._writer.sha256
            self._writer = None

    def close(self) -> None:
        """Drop any shard that is unfinished."""
        if self._writer:
            self._writer.abort()

    def finish(self, has_classes: bool) -> dict[str, Shard]:
        """Each shard, by the path that it has until it's published."""
        self._end_shard()
        counted = [(part.split, False, part.records) for part in self._parts]
        files = names.shard_files(counted, self._options.name_template)
        shards = {}
        for part, file in zip(self._parts, files, strict=True):
            counts = dict(sorted(part.class_counts.items())) if has_classes else {}
            shards[part.path] = Shard(
                file, part.split, part.records, part.bytes, part.sha256, counts
            )
        return shards


class IndexSpool:
    """Holds one batch of rows in memory, and 8 bytes for each record that has its own name."""

    def __init__(self, spill: IO[bytes]) -> None:
        self._spill = spill
        self._batch: list[tuple[Any, ...]] = []
        self._ends = [0]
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
            self._spill.flush()
            self._ends.append(self._spill.tell())

    def _batches(self) -> Iterator[list[tuple[Any, ...]]]:
        for start, stop in itertools.pairwise(self._ends):
            # By position, since threads may be reading it for several files at once.
            yield pickle.loads(os.pread(self._spill.fileno(), stop - start, start))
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

    def frames(self, shards: Sequence[Shard]) -> Iterator[pd.DataFrame]:
        """The index's rows, in batches."""
        files = np.array([shard.file for shard in shards], dtype=object)
        for batch in self._batches():
            frame = pd.DataFrame(batch, columns=[*_COLUMNS, *_PLACE])
            yield frame.assign(status=index.WRITTEN, shard=files[frame["number"]])

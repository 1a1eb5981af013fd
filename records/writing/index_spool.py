"""The rows of the index, kept on disk until the shards have their names."""

import itertools
import os
import pickle
from array import array
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
import pandas as pd

from foldpack.records.format import index, rows
from foldpack.records.format.manifest import Shard, Split
from foldpack.records.writing.encoder import NAME, Row, misfit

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
            frame = pd.DataFrame(batch, columns=list(_COLUMNS))
            yield frame.assign(status=index.WRITTEN, shard=files[frame["number"]])

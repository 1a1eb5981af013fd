"""Random access to records, by position or by name."""

import bisect
import hashlib
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, SupportsIndex

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from foldpack.records import names, storage
from foldpack.records.errors import DamageError, InputError
from foldpack.records.format import index
from foldpack.records.format.manifest import Shard
from foldpack.records.reading.payloads import damaged, read_record
from foldpack.records.reading.unpacking import Record, Unpacker

_ENTRY = np.dtype([("digest", "V16"), ("position", "u4")])
_SORTABLE = np.dtype(f"S{_ENTRY.itemsize}")  # the same bytes, which NumPy sorts far quicker


class RandomAccess:
    """A map-style dataset for PyTorch's DataLoader, and a data source for Grain.

    It holds no open file, and no Python object per record, so it is cheap to fork or pickle.
    """

    def __init__(
        self,
        folder: str,
        shards: Sequence[Shard],
        unpacker: Unpacker,
        transform: Callable[[Record], Any] | None,
        compression: str | None = None,
    ) -> None:
        self._folder = folder
        self._shards = list(shards)
        self._unpacker = unpacker
        self._transform = transform
        self._compression = compression
        self._starts = [0, *itertools.accumulate(shard.records for shard in shards)]
        self._offsets = np.zeros(len(self), np.int64)
        self._lengths = np.zeros(len(self), np.uint32)  # an Example is under 2 GB
        for start, rows in _runs(folder, shards, ("offset", "length")):
            self._offsets[start : start + len(rows)] = rows["offset"]
            self._lengths[start : start + len(rows)] = np.clip(rows["length"], 0, 2**32 - 1)
        self._directory: npt.NDArray[np.void] | None = None  # made when a name is first sought
        self._names: pa.Array | None = None

    @property
    def names(self) -> list[str]:
        """Each record's name, by position."""
        if self._names is None:
            rows = index_rows(self._folder, self._shards, ("image_name",))
            self._names = rows["image_name"].combine_chunks()
        return list(self._names.to_pylist())

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self._positions(name))

    def __getitem__(self, which: SupportsIndex | str | slice) -> Any:
        if isinstance(which, slice):
            return [self[position] for position in range(len(self))[which]]
        position = self._find(which) if isinstance(which, str) else operator.index(which)
        if not -len(self) <= position < len(self):
            raise IndexError(f"there is no record {position}: there are {len(self):,}")
        record = self._read(position % len(self))
        return self._transform(record) if self._transform else record

    def __repr__(self) -> str:
        # Grain compares this when it restores a checkpoint, so it holds no address.
        splits = ", ".join(dict.fromkeys(shard.split for shard in self._shards))
        return f"<{len(self):,} records of {splits} in {self._folder}>"

    def _read(self, position: int) -> Record:
        number = bisect.bisect_right(self._starts, position) - 1
        shard, offset = self._shards[number], int(self._offsets[position])
        path = storage.join(self._folder, shard.file)
        where = f"{path}: record {position - self._starts[number]} at offset {offset}"
        place = offset, int(self._lengths[position])
        payload = read_record(self._folder, shard, place, self._compression, where)
        return self._unpacker.unpack(payload, shard.split, where)

    def _positions(self, name: str) -> list[int]:
        """Where the records of that name are; no more than two."""
        if self._directory is None:
            assert len(self) < 2**32
            directory = np.zeros(len(self), _ENTRY)
            for start, rows in _runs(self._folder, self._shards, ("image_name",)):
                entries = directory[start : start + len(rows)]
                entries["digest"] = [_digest(one or "") for one in rows["image_name"].to_pylist()]
                entries["position"] = np.arange(start, start + len(rows))
            directory.view(_SORTABLE).sort()
            self._directory = directory
        digest = _digest(name)
        first = self._directory.view(_SORTABLE).searchsorted(np.array(digest, _SORTABLE))
        nearest = self._directory[first : first + 2].tolist()
        return [position for found, position in nearest if found == digest]

    def _find(self, name: str) -> int:
        positions = self._positions(name)
        if not positions:
            raise KeyError(f"no record is named {name} among {self!r}")
        if len(positions) > 1:
            raise InputError(f"more than one split has a record named {name}: choose the split")
        return positions[0]


def _digest(name: str) -> bytes:
    # Long enough to stand for the name, so that a look-up needn't read the index again.
    return hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=16).digest()


def _runs(
    folder: str, shards: Sequence[Shard], columns: Sequence[str]
) -> Iterator[tuple[int, pa.Table]]:
    """Runs of these shards' rows in the index, each with the position of its first record."""
    ends = dict(
        zip((s.file for s in shards), itertools.accumulate(s.records for s in shards), strict=True)
    )
    left = {shard.file: shard.records for shard in shards}
    try:
        for part in index.parts(folder, [*columns, "status", "shard"], as_stored=True):
            for file, start, length in index.shard_runs(part):
                if file in left:
                    if length <= left[file]:
                        yield ends[file] - left[file], part.slice(start, length).select(columns)
                    left[file] -= length
    except DamageError as error:
        raise damaged(folder, str(error)) from None
    for file, unlisted in left.items():
        if unlisted:
            raise damaged(folder, f"{names.INDEX} doesn't list the records of {file}")


def index_rows(folder: str, shards: Sequence[Shard], columns: Sequence[str]) -> pa.Table:
    """What the index says of these shards' records, in their order."""
    runs = [rows for _, rows in sorted(_runs(folder, shards, columns), key=operator.itemgetter(0))]
    return pa.concat_tables(runs) if runs else index.ARROW_SCHEMA.empty_table().select(columns)

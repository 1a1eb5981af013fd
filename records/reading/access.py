"""Random access to records, by position or by name."""

import bisect
import functools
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
    ) -> None:
        self._folder, self._shards = folder, list(shards)
        self._unpacker, self._transform = unpacker, transform
        self._compression = unpacker.manifest.options.records.compression
        self._starts = [0, *itertools.accumulate(shard.records for shard in shards)]
        self._offsets = np.zeros(len(self), np.int64)
        self._lengths = np.zeros(len(self), np.uint32)  # an Example is under 2 GB
        for start, rows in _runs(folder, shards, ("offset", "length")):
            self._offsets[start : start + len(rows)] = rows["offset"]
            self._lengths[start : start + len(rows)] = np.clip(rows["length"], 0, 2**32 - 1)

    @functools.cached_property
    def _names(self) -> pa.ChunkedArray:
        return index_rows(self._folder, self._shards, ("image_name",))["image_name"]

    @property
    def names(self) -> list[str]:
        """Each record's name, by position."""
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

    @functools.cached_property
    def _directory(self) -> npt.NDArray[np.void]:
        directory = np.zeros(len(self), _ENTRY)
        directory["position"] = np.arange(len(self), dtype=np.uint32)
        for start, rows in _runs(self._folder, self._shards, ("image_name",)):
            digests = [_digest(name or "") for name in rows["image_name"].to_pylist()]
            directory["digest"][start : start + len(rows)] = digests
        directory.view(_SORTABLE).sort()
        return directory

    def _positions(self, name: str) -> list[int]:
        """Where the records of that name are; no more than two."""
        digest = _digest(name)
        first = self._directory.view(_SORTABLE).searchsorted(np.array(digest, _SORTABLE))
        return [at for found, at in self._directory[first : first + 2].tolist() if found == digest]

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
    left = {shard.file: shard.records for shard in shards}
    ends = dict(zip(left, itertools.accumulate(left.values()), strict=True))
    try:
        for file, rows in index.shard_runs(folder, columns):
            if file in left:
                if len(rows) <= left[file]:
                    yield ends[file] - left[file], rows
                left[file] -= len(rows)
    except DamageError as error:
        raise damaged(folder, str(error)) from None
    for file, unlisted in left.items():
        if unlisted:
            raise damaged(folder, f"{names.INDEX} doesn't list the records of {file}")


def index_rows(folder: str, shards: Sequence[Shard], columns: Sequence[str]) -> pa.Table:
    """What the index says of these shards' records, in their order."""
    runs = [rows for _, rows in sorted(_runs(folder, shards, columns), key=operator.itemgetter(0))]
    return pa.concat_tables(runs) if runs else index.ARROW_SCHEMA.empty_table().select(columns)

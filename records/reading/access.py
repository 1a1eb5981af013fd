"""Random access to records, by position or by name."""

import bisect
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, SupportsIndex

import numpy as np
import pyarrow as pa

from foldpack.records import names, storage
from foldpack.records.errors import DamageError, InputError
from foldpack.records.format import framing, index
from foldpack.records.format.manifest import Shard
from foldpack.records.reading.payloads import damaged
from foldpack.records.reading.unpacking import Record, Unpacker

_AMBIGUOUS = -1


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
        self._folder = folder
        self._shards = list(shards)
        self._unpacker = unpacker
        self._transform = transform
        self._starts = [0, *itertools.accumulate(shard.records for shard in shards)]
        rows = index_rows(folder, shards, ("image_name", "offset", "length"))
        self._offsets = np.array(rows["offset"], np.int64)
        self._lengths = np.array(rows["length"], np.int64)
        self._names = rows["image_name"].combine_chunks()
        self._positions: dict[str, int] | None = None

    @property
    def names(self) -> list[str]:
        """Each record's name, by position."""
        return list(self._names.to_pylist())

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._by_name()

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
        try:
            length = int(self._lengths[position])
            if not 0 <= offset < offset + length <= shard.bytes:
                raise DamageError("the index places it outside the shard")
            payload = framing.unframe(storage.read(path, offset, length))
        except FileNotFoundError:
            raise damaged(self._folder, f"{path} is missing") from None
        except DamageError as error:
            raise damaged(self._folder, f"{where}: {error}") from None
        return self._unpacker.unpack(payload, shard.split, where)

    def _by_name(self) -> dict[str, int]:
        if self._positions is None:
            positions: dict[str, int] = {}
            for position, name in enumerate(self.names):
                positions[name] = _AMBIGUOUS if name in positions else position
            self._positions = positions
        return self._positions

    def _find(self, name: str) -> int:
        position = self._by_name().get(name)
        if position is None:
            raise KeyError(f"no record is named {name} among {self!r}")
        if position == _AMBIGUOUS:
            raise InputError(f"more than one split has a record named {name}: choose the split")
        return position


def index_rows(folder: str, shards: Sequence[Shard], columns: Sequence[str]) -> pa.Table:
    """What the index says of these shards' records, in their order."""
    try:
        table = index.read_table(
            folder, list(dict.fromkeys((*columns, "status", "shard", "offset"))), as_stored=True
        )
    except DamageError as error:
        raise damaged(folder, str(error)) from None
    found = index.by_shard(table)
    for shard in shards:
        if len(found.get(shard.file, ())) != shard.records:
            raise damaged(folder, f"{names.INDEX} doesn't list the records of {shard.file}")
    return pa.concat_tables([table.slice(0, 0), *(found[s.file] for s in shards if s.records)])

"""Where parts of a table wait between rounds: in work files, or in memory if there's one part."""

import math
import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa

from foldpack.planning import packing
from foldpack.planning.spreading.rounds import Pending, Round, T, Task
from foldpack.records import names, storage
from foldpack.records.format.index import to_frame

# No result depends on it, which tests show by setting it to a handful.
ROWS_PER_PART = "FOLDPACK_ROWS_PER_PART"
_MOST_PARTS = 256  # a shuffle reads each part once for every other
Key = TypeVar("Key", int, tuple[str, int])


@dataclass(frozen=True)
class Part:
    """Some rows: a range of a work file, or the table itself."""

    rows: int
    path: str = ""
    offset: int = 0
    length: int = 0
    held: pa.Table | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        if self.held is None:
            return Part, (self.rows, self.path, self.offset, self.length)
        return _unpickled, (packing.pack(self.held),)  # pickle takes all of a slice's buffers

    def table(self) -> pa.Table:
        if self.held is not None:
            return self.held
        return packing.unpack(storage.read(self.path, self.offset, self.length))

    def read(self) -> pd.DataFrame:
        return to_frame(self.table())


def _unpickled(packed: bytes) -> Part:
    return Part(len(table := packing.unpack(packed)), held=table)


def tables(parts: Sequence[Part]) -> Iterable[pa.Table]:
    """Each part in turn, with a bucket's requests running ahead."""
    near = parts[0].path if parts else ""
    return storage.overlapped(Part.table, parts, near, lambda part: part.length)


def read(parts: Sequence[Part]) -> pd.DataFrame:
    """One or more parts with the same columns, end to end."""
    return to_frame(pa.concat_tables(tables(parts)).combine_chunks())


def rows_per_part(rows: int = 0) -> int:
    """How many rows a task takes, of a table of this many."""
    return max(int(os.environ.get(ROWS_PER_PART, 100_000)), math.ceil(rows / _MOST_PARTS))


def parts_for(rows: int) -> int:
    return math.ceil(rows / rows_per_part(rows)) or 1


@dataclass(frozen=True)
class Shelf:
    """`scratch` gives a new path that every worker reaches. Without it, parts stay in memory."""

    scratch: Callable[[str], str] | None = None

    def for_rows(self, rows: int) -> "Shelf":
        """The shelf for a table of this size: a small one needs no files."""
        return self if parts_for(rows) > 1 else Shelf()

    def round(self, tasks: Sequence[Task], then: Callable[[list[Any]], Pending[T]]) -> Pending[T]:
        """Tasks that put parts here. Parts in memory can't travel, so those run at once."""
        return Round(tasks, then) if self.scratch else then([task() for task in tasks])

    def put(self, rows: pd.DataFrame | pa.Table) -> Part:
        return self.put_each([rows])[0]

    def put_each(self, each: Iterable[pd.DataFrame | pa.Table]) -> list[Part]:
        """Store tables in one file, from which any can be read alone."""
        given = (t if isinstance(t, pa.Table) else packing.to_table(t) for t in each)
        if self.scratch is None:
            return [Part(len(table), held=table) for table in given]
        packed, parts, offset = [], [], 0
        for table in given:
            packed.append(packing.pack(table))
            parts.append(Part(len(table), "", offset, len(packed[-1])))
            offset += len(packed[-1])
        if parts:
            storage.write(path := self.scratch(names.PART), b"".join(packed))
        return [replace(part, path=path) for part in parts]

    def cut(self, rows: pd.DataFrame) -> list[Part]:
        """A whole table as one or more parts."""
        shelf, step = self.for_rows(len(rows)), rows_per_part(len(rows))
        return [shelf.put(rows.iloc[at : at + step]) for at in range(0, len(rows) or 1, step)]

    def deal(self, rows: pd.DataFrame, keys: npt.NDArray[np.integer]) -> dict[int, Part]:
        """The first half of a shuffle: a part for each key that some row has, in row order."""
        table, order = packing.to_table(rows), np.argsort(keys, kind="stable")
        found, starts = np.unique(keys[order], return_index=True)
        if len(found) < 2:
            return {int(key): self.put(table) for key in found}
        table = table.combine_chunks()
        parts = self.put_each(table.take(chosen) for chosen in np.split(order, starts[1:]))
        return dict(zip(found.tolist(), parts, strict=True))


@contextmanager
def temporary_files() -> Iterator[Callable[[str], str]]:
    with tempfile.TemporaryDirectory(prefix="foldpack-") as folder:
        yield lambda stem: storage.join(folder, f"{stem}.{uuid.uuid4().hex}")


def collect(dealt: Iterable[dict[Key, Part]]) -> dict[Key, list[Part]]:
    """The second half of a shuffle: each key's parts, in the order of their dealers."""
    found: dict[Key, list[Part]] = {}
    for parts in dealt:
        for key, part in parts.items():
            found.setdefault(key, []).append(part)
    return dict(sorted(found.items()))


def buckets(texts: "pd.Series[str]", count: int) -> npt.NDArray[np.int64]:
    """A number below `count` for each text. Equal texts get the same one on any worker."""
    if count == 1:
        return np.zeros(len(texts), np.int64)
    return (fingerprints(texts) % np.uint64(count)).astype(np.int64)


def fingerprints(texts: "pd.Series[str]") -> npt.NDArray[np.uint64]:
    """64 bits for each text, to nominate equal ones. They are never stored in a version."""
    return pd.util.hash_array(texts.to_numpy(object), categorize=False)

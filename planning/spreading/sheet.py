"""A table too wide for one process, of which the planner reads a column or a few rows at a time."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldpack.planning import packing
from foldpack.planning.arrays import Hashes, Ints, Mask, none, numbered, where
from foldpack.planning.coding import as_coded
from foldpack.planning.spreading import shelf as shelves
from foldpack.planning.spreading.shelf import Part, Shelf
from foldpack.records.format.index import to_frame
from foldpack.records.format.rows import TEXT
from foldpack.records.hashing import stable_hashes

Strip = Mapping[str, Part]  # some rows, with each column stored apart
ORDER = "order"  # a column that gives each row its rank among those of all the strips


def strip_of(rows: pd.DataFrame, shelf: Shelf) -> Strip:
    table = packing.to_table(rows)
    columns = shelf.put_each(table.select([name]) for name in table.column_names)
    return dict(zip(table.column_names, columns, strict=True))


def table_of(strip: Strip, columns: Sequence[str] | None = None) -> pa.Table:
    names = list(strip if columns is None else columns)
    return pa.table([one[0] for one in shelves.tables([strip[name] for name in names])], names)


def frame_of(strip: Strip, columns: Sequence[str] | None = None) -> pd.DataFrame:
    return to_frame(table_of(strip, columns))


class Sheet:
    """Strips as one table: by their ORDER if they have it, and otherwise end to end."""

    def __init__(self, strips: Sequence[Strip]) -> None:
        self.strips = list(strips)
        self._lengths = [next(iter(strip.values())).rows for strip in strips]

    def __reduce__(self) -> tuple[type["Sheet"], tuple[list[Strip]]]:
        return Sheet, (self.strips,)  # without what has been read

    def __len__(self) -> int:
        return sum(self._lengths)

    @functools.cached_property
    def places(self) -> list[Ints]:
        """Where each strip's rows stand in the table."""
        if ORDER not in self.strips[0]:
            return np.split(numbered(len(self)), np.cumsum(self._lengths)[:-1])
        orders = [column.to_numpy().astype(np.int32) for column in self._columns(ORDER)]
        is_used = np.zeros(max(order.max(initial=0) for order in orders) + 1, bool)
        for order in orders:
            is_used[order] = True
        ranks = np.cumsum(is_used, dtype=np.int32) - 1
        return [ranks[order] for order in orders]

    def _columns(self, name: str) -> Iterator[pa.ChunkedArray]:
        return (table[0] for table in shelves.tables([strip[name] for strip in self.strips]))

    def _placed(self, name: str) -> Iterator[tuple[Ints, pa.ChunkedArray]]:
        return zip(self.places, self._columns(name), strict=True)

    def numbers(self, name: str) -> np.ndarray:
        """A column of numbers or of truth values."""
        found: np.ndarray | None = None
        for place, column in self._placed(name):
            values = column.to_numpy()
            found = np.empty(len(self), values.dtype) if found is None else found
            found[place] = values
        assert found is not None
        return found

    def coded(self, name: str) -> pd.Series:
        """A column of text, with each distinct one held once."""
        codes, texts, count = np.empty(len(self), np.int32), [], 0
        for place, column in self._placed(name):
            encoded = column.cast(pa.large_string()).combine_chunks().dictionary_encode()
            codes[place] = encoded.indices.to_numpy() + count
            texts.append(encoded.dictionary)
            count += len(encoded.dictionary)
        merged = pa.concat_arrays(texts).dictionary_encode()
        distinct = to_frame(pa.table({name: merged.dictionary}))[name]
        return as_coded(merged.indices.to_numpy()[codes], distinct.array)

    def text(self, name: str) -> "pd.Series[str]":
        """A column of text that is mostly distinct."""
        order = np.empty(len(self), np.int32)
        order[np.concatenate(self.places)] = numbered(len(self))
        column = pa.concat_arrays([c.combine_chunks() for c in self._columns(name)]).take(order)
        return to_frame(pa.table({name: column}))[name]

    def holding(self, name: str, texts: Sequence[str]) -> Mask:
        found = np.empty(len(self), bool)
        for place, column in self._placed(name):
            found[place] = pc.is_in(column, pa.array(texts, column.type)).to_numpy()
        return found

    def equal(self, *names: str) -> Ints:
        """A code that rows share if these columns agree, by a hash of 128 bits.

        A row whose first column is blank gets -1.
        """
        halves, filled = (
            [np.zeros(len(self), np.uint64) for _ in range(2)],
            np.zeros(len(self), bool),
        )
        for strip, place in zip(self.strips, self.places, strict=True):
            rows = frame_of(strip, names)
            filled[place] = chosen = (rows.iloc[:, 0] != "").to_numpy(bool)
            rows = rows[chosen].astype(object)
            for half, key in zip(halves, ("one half of hash", "its other halves"), strict=True):
                hashes = pd.util.hash_pandas_object(rows, False, hash_key=key, categorize=False)
                half[place[chosen]] = hashes.to_numpy()
        return _numbered_alike(halves, filled) if filled.any() else none(len(self))

    def hashes(self, chosen: Mask, seed: int, purpose: str) -> Hashes:
        """`stable_hashes` of some rows' ids, in the table's order."""
        found = np.zeros(len(self), np.uint64)
        for strip, place in zip(self.strips, self.places, strict=True):
            if (wanted := chosen[place]).any():
                ids = strip["image_name"].table()[0].filter(wanted).to_numpy()
                found[place[wanted]] = stable_hashes(ids, seed, purpose)
        return found if chosen.all() else found[chosen]

    def take(self, chosen: Ints | Mask, columns: Sequence[str]) -> pd.DataFrame:
        """Some columns of a few rows, which are indexed by their places, in the table's order."""
        if chosen.dtype != bool:
            at, chosen = chosen, np.zeros(len(self), bool)
            chosen[at] = True
        wanted = [
            (strip, place)
            for number, (strip, place) in enumerate(zip(self.strips, self.places, strict=True))
            if not number or chosen[place].any()
        ]
        table = pa.concat_tables(table_of(s, columns).filter(chosen[at]) for s, at in wanted)
        found = np.concatenate([place[chosen[place]] for _, place in wanted])
        return to_frame(table.take(np.argsort(found))).set_axis(np.sort(found))

    def first(self, chosen: Mask, count: int) -> list[str]:
        """The ids of the first of some rows."""
        if not chosen.any():
            return []
        return self.take(where(chosen)[:count], ["image_name"])["image_name"].tolist()

    def with_columns(self, shelf: Shelf, **added: Any) -> "Sheet":
        """Add or replace columns, which are given whole."""
        columns = pd.DataFrame(added, copy=False)
        strips = [
            {**strip, **strip_of(_plain(columns.take(place)), shelf)}
            for strip, place in zip(self.strips, self.places, strict=True)
        ]
        sheet = Sheet(strips)
        sheet.places = self.places
        return sheet


def _plain(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.astype(dict.fromkeys(rows.select_dtypes("category"), TEXT))


def _numbered_alike(halves: list[np.ndarray], filled: Mask) -> Ints:
    """It empties `halves`, to free them as it goes."""
    order = np.argsort(halves[0]).astype(np.int32)
    high, low = (halves.pop(0)[order] for _ in range(2))
    if ((high[1:] == high[:-1]) & (low[1:] != low[:-1])).any():
        again = np.lexsort((low, high))
        order, low = order[again], low[again]
    is_new = np.append(True, (high[1:] != high[:-1]) | (low[1:] != low[:-1]))
    del high, low
    codes = np.empty(len(order), np.int32)
    codes[order] = np.cumsum(is_new, dtype=np.int32) - 1
    codes[~filled] = -1
    return codes

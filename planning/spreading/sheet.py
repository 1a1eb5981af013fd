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
from foldpack.planning.frames import flags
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


def with_key(rows: pd.DataFrame, *names: str) -> pd.DataFrame:
    """Add the hash that `Sheet.equal` needs for these columns, to spare one process the work."""
    chosen, halves = flags(rows[names[0]] != ""), {}
    values = rows.loc[chosen, list(names)].astype(object)
    for name, key in zip(_halves(names), ("one half of hash", "its other halves"), strict=True):
        halves[name] = np.zeros(len(rows), np.uint64)
        hashes = pd.util.hash_pandas_object(values, False, hash_key=key, categorize=False)
        halves[name][chosen] = hashes.to_numpy() | np.uint64(1)  # since 0 is a blank
    return rows.assign(**halves)


def _halves(names: Sequence[str]) -> list[str]:
    return [f"{half} of {' '.join(names)}" for half in ("high", "low")]


def with_hash(rows: pd.DataFrame, chosen: Mask, seed: int, purpose: str) -> pd.DataFrame:
    """The same for `Sheet.hashes`, for the rows that will probably need one."""
    hashes = np.zeros(len(rows), np.uint64)
    hashes[chosen] = stable_hashes(rows["image_name"][chosen].tolist(), seed, purpose)
    return rows.assign(**{f"hash for {purpose}": hashes})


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
        """A code that rows share if these columns agree, by a hash of 126 bits.

        A row whose first column is blank gets -1.
        """
        halves = {name: np.empty(len(self), np.uint64) for name in _halves(names)}
        for strip, place in zip(self.strips, self.places, strict=True):
            is_keyed = halves.keys() <= strip.keys()
            rows = (
                frame_of(strip, list(halves))
                if is_keyed
                else with_key(frame_of(strip, names), *names)
            )
            for name in halves:
                halves[name][place] = rows[name].to_numpy()
        return _numbered_alike(halves)

    def hashes(self, chosen: Mask, seed: int, purpose: str) -> Hashes:
        """`stable_hashes` of some rows' ids, in the table's order."""
        found = np.zeros(len(self), np.uint64)
        for strip, place in zip(self.strips, self.places, strict=True):
            if (wanted := chosen[place]).any() and (ready := strip.get(f"hash for {purpose}")):
                found[place] = hashes = ready.table()[0].to_numpy()
                wanted &= hashes == 0
            if wanted.any():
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


def _numbered_alike(halves: dict[str, Hashes]) -> Ints:
    """It empties `halves`, to free them as it goes."""
    first, second = halves
    if not (filled := halves[first] > 0).any():
        return none(len(filled))
    order = np.argsort(halves[first]).astype(np.int32)
    high, low = halves.pop(first)[order], halves.pop(second)[order]
    if ((high[1:] == high[:-1]) & (low[1:] != low[:-1])).any():
        again = np.lexsort((low, high))
        order, low = order[again], low[again]
    is_new = np.append(True, (high[1:] != high[:-1]) | (low[1:] != low[:-1]))
    del high, low
    codes = np.empty(len(order), np.int32)
    codes[order] = np.cumsum(is_new, dtype=np.int32) - 1
    codes[~filled] = -1
    return codes

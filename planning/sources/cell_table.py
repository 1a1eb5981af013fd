"""A table of text cells: what every kind of source becomes before its meaning is read."""

import datetime
import itertools
import json
import math
import os
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldpack.planning.arrays import Ints
from foldpack.planning.sources.unused import Unused, storable
from foldpack.records.annotations.spelling import PADDING
from foldpack.records.format.rows import TEXT
from foldpack.records.options import FoldOptions, Limits, SourceOptions

T = TypeVar("T")
Texts: TypeAlias = "pd.Series[str]"

# The header and the columns' roles are settled from this many rows. So the quick check agrees
# with the full read, and rows added below can't change how a table is read.
HEAD = 1000
BATCH = 5_000  # rows held as Python objects at a time
_CHUNK = 50_000
BINARY = "<binary data>"
_LISTS = (list, tuple, set, frozenset, np.ndarray)


@dataclass(frozen=True)
class TableOptions:
    """The options that decide how a table is read, and what its columns mean."""

    source: SourceOptions = field(default_factory=SourceOptions)
    folds: FoldOptions = field(default_factory=FoldOptions)
    limits: Limits = field(default_factory=Limits)
    has_steps: bool = False  # which are given each row's cells

    @property
    def placing_columns(self) -> dict[str, str]:
        """By flag, the columns that are named to decide where a row goes."""
        flags = {
            "--group-column": self.folds.named_group,
            "--fold-column": self.folds.fold_column,
            "--split-column": self.folds.split_column,
            "--time-column": self.folds.time_column,
        }
        return {flag: name for flag, name in flags.items() if name}


@dataclass(frozen=True)
class Table:
    name: str  # as messages call it
    cells: pd.DataFrame  # TEXT, trimmed, "" where blank; the index is `row`
    folder: str = ""  # what ids are relative to, unless --images says otherwise
    unnamed: frozenset[str] = frozenset()  # columns known by their position alone
    floats: frozenset[str] = frozenset()  # columns that the format itself types as floats
    derived: frozenset[str] = frozenset()  # columns that only spell out the folders' names
    origins: Mapping[str, str] = field(default_factory=dict)  # of columns that are no table's
    overfull: tuple[int, ...] = ()  # rows with more cells than the table has columns
    unmatched: tuple[int, ...] = ()  # rows whose id fits no --path-pattern
    skipped: tuple[Unused, ...] = ()  # lines with text that aren't rows
    unterminated: bool = False  # whether the last line lacks its line end
    notes: tuple[str, ...] = ()  # for the description
    warnings: tuple[str, ...] = ()
    files: tuple[str, ...] = ()  # that it was read from
    places: Callable[[int], str] | None = None  # names a row, where several tables are joined
    test_folder: str | None = None  # the source's own folder of unlabelled test images

    @property
    def names(self) -> list[str]:
        return list(self.cells.columns)

    def column(self, name: str) -> Texts:
        """A column, indexed by position."""
        return self.cells[name].reset_index(drop=True)

    def sample(self, name: str) -> list[str]:
        """The cells of a column's head that aren't blank."""
        return list(filter(None, pa.array(self.cells[name].array[:HEAD]).to_pylist()))

    def origin(self, name: str) -> str:
        """Where a column's cells come from, as messages say it."""
        return self.origins.get(name) or ("folders" if name in self.derived else f"column {name}")


def texts(values: Any) -> Texts:
    return pd.Series(pd.array(values, dtype=TEXT))


def numbered(cells: pd.DataFrame) -> pd.DataFrame:
    cells.index = pd.RangeIndex(1, len(cells) + 1, name="row")
    return cells


def repeated(text: str, count: int) -> Texts:
    """A column of one value, which takes the same memory at any length."""
    chunk = pa.repeat(pa.scalar(text, pa.large_string()), min(count, _CHUNK))
    chunks = pa.chunked_array([chunk] * (count // _CHUNK + 1))
    return pd.Series(pd.arrays.ArrowStringArray(chunks.slice(0, count)))


def batches(cells: Texts, size: int = _CHUNK) -> Iterator[Texts]:
    """A long column in slices, so that what is made of each can go before the next."""
    return (cells.iloc[start : start + size] for start in range(0, len(cells) or 1, size))


def in_batches(items: Iterable[T], size: int = BATCH) -> Iterator[list[T]]:
    items = iter(items)
    while batch := list(itertools.islice(items, size)):
        yield batch


def places(cells: Any, among: Any) -> Ints:
    """Where each text first stands among others, or -1. Pandas' `isin` takes them one by one."""
    cells, among = (pa.array(column, pa.large_string()) for column in (cells, among))
    return np.asarray(pc.index_in(cells, value_set=among).fill_null(-1), np.int64)


def map_distinct(cells: Texts, change: Callable[[str], str]) -> Texts:
    """Apply a function once per distinct cell."""
    distinct = texts(cells.unique())
    each = (texts(list(map(change, batch.tolist()))) for batch in batches(distinct))
    if (changed := pd.concat(each, ignore_index=True)).equals(distinct):
        return cells.copy()  # which shares the text
    return pd.Series(changed.array.take(places(cells, distinct)), index=cells.index)


def column_names(header: Sequence[str]) -> list[str]:
    """Give every column a name of its own: its position, if it has none."""
    seen: Counter[str] = Counter()
    names = []
    for position, given in enumerate(header, 1):
        name = base = given.strip(PADDING) or str(position)
        while seen[name]:
            seen[base] += 1
            name = f"{base} ({seen[base]})"
        seen[name] += 1
        names.append(name)
    return names


def free_name(wanted: str, taken: Container[str]) -> str:
    """A name for a column of our own, beside the source's."""
    return free_name(f"{wanted}_", taken) if wanted in taken else wanted


def spelled(lines: Sequence[Mapping[Any, Any]]) -> tuple[pd.DataFrame, frozenset[str]]:
    """Rows of any values as cells; and the columns that have floats."""
    floats = (str(k) for line in lines for k, value in line.items() if isinstance(value, float))
    cells = [
        {storable(str(name)): storable(as_cell(v)).strip(PADDING) for name, v in line.items()}
        for line in lines
    ]
    return pd.DataFrame(cells, range(len(cells)), dtype=TEXT).fillna(""), frozenset(floats)


def as_cell(value: Any) -> str:
    """Blank for no value, 3 for 3.0, and JSON for a list."""
    if isinstance(value, str):
        return value
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, float | np.floating):
        if math.isnan(value):
            return ""
        return str(int(value)) if abs(float(value)) < 2**63 and value.is_integer() else str(value)
    if isinstance(value, os.PathLike):
        return as_cell(os.fspath(value))
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return BINARY
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return as_cell(value.item())
    if isinstance(value, _LISTS):
        items = [as_cell(item) for item in value]
        ordered = sorted(items) if isinstance(value, set | frozenset) else items
        return json.dumps(ordered, ensure_ascii=False)
    if isinstance(value, Mapping):
        return json.dumps({str(k): as_cell(v) for k, v in value.items()}, ensure_ascii=False)
    if isinstance(value, datetime.datetime) and value.timetz() == datetime.time():
        return value.date().isoformat()
    return str(value)

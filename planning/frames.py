"""Choosing rows of a DataFrame, and matching them to another's by id."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldpack.planning.arrays import Ints, Mask, stretches
from foldpack.records.format import index
from foldpack.records.format.rows import TEXT, blank
from foldpack.records.locator import LOCATOR_COLUMNS, Locator


def flags(condition: "pd.Series[bool]") -> Mask:
    return condition.to_numpy(dtype=bool)


def _keys(rows: pd.DataFrame) -> pa.Array:
    origins, ids = (pa.array(rows[c]).cast(pa.large_string()) for c in ("origin", "image_name"))
    return pc.binary_join_element_wise(origins, ids, pa.scalar(":", pa.large_string()))


def positions(rows: pd.DataFrame, among: pd.DataFrame) -> Ints:
    """Where each row's id stands in another table, or -1."""
    if not len(rows) or not len(among):
        return np.full(len(rows), -1)
    found = pc.index_in(_keys(rows), value_set=_keys(among))
    return np.asarray(found.fill_null(-1), dtype=np.int64)


def look_up(rows: pd.DataFrame, known: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """What an index says of each row's id; blanks for an id that it lacks."""
    at = positions(rows, known)
    no_text = pd.array([""], dtype=TEXT).repeat(len(rows))  # one array for all the blank columns

    def found(name: str) -> Any:
        if index.COLUMNS[name] == TEXT and (known[name] == "").all():
            return no_text.copy()  # which shares the text
        return known[name].array.take(at, allow_fill=True, fill_value=blank(index.COLUMNS[name]))

    return pd.DataFrame({name: found(name) for name in columns}, index=rows.index, copy=False)


def one_by_one(column: "pd.Series[str]", rows: Ints) -> Iterator[str]:
    """Quicker than iterating over Arrow's strings, and smaller than a list of them all."""
    for stretch in stretches(len(rows)):
        yield from column.array.take(rows[stretch]).to_numpy(object)


def select(rows: pd.DataFrame, chosen: Mask) -> pd.DataFrame:
    """The chosen rows, renumbered, without a copy if that's all of them."""
    return rows.copy(deep=False) if chosen.all() else rows[chosen].reset_index(drop=True)


def locators(rows: pd.DataFrame) -> list[Locator]:
    columns = (rows[name].tolist() for name in LOCATOR_COLUMNS)
    return list(map(Locator._make, zip(*columns, strict=True)))

"""A table's columns as numbers where they are numbers: for --where, --time-column and steps."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from foldpack.planning.sources import columns
from foldpack.planning.sources.cell_table import Table, Texts, texts
from foldpack.planning.sources.rejects import BAD_TIME, reject, usable
from foldpack.planning.sources.rows import kept, where
from foldpack.planning.sources.unused import FILTERED
from foldpack.records.errors import InputError, suggestion
from foldpack.records.format.rows import TEST_IMAGES
from foldpack.records.options import SourceOptions
from foldpack.records.wording import listed, quoted


def _typed(table: Table, name: str, options: SourceOptions) -> "pd.Series[Any]":
    cells, what = table.column(name), f"column {name} of {table.name}"
    distinct = cells.unique().tolist()
    return kept.as_typed(cells, distinct, name in table.floats, options.decimal_mark, what)[1]


def filter_rows(frame: pd.DataFrame, table: Table, options: SourceOptions) -> None:
    """Set aside the rows that --where doesn't keep."""
    if not (test := options.where):
        return
    names = {name.strip("{}"): name for name in table.names}

    def column(word: str) -> "pd.Series[Any]":
        if not (alike := columns.named_like(word, list(names))) and word == "index":
            return frame.index.to_series()
        if len(alike) != 1:
            raise InputError(
                f"--where names {word}, which isn't a column of {table.name}"
                f"{suggestion(word, names)}\n"
                f"  put text in quotes; its columns are {listed(names)}"
            )
        return _typed(table, names[alike[0]], options)

    if not (keeps := where.evaluate(test, column)).any():
        raise InputError(f"--where {quoted(test)} keeps no row of {table.name}\n  {where.EXAMPLE}")
    reject(frame, ~keeps, FILTERED, "it doesn't match --where")


def add_times(frame: pd.DataFrame, table: Table, name: str) -> None:
    """Only numbers, and dates that start with the year, can be read in just one way."""
    cells = table.column(name)
    is_placed = frame["origin"] != TEST_IMAGES  # which are the split test, whatever their time
    reject(frame, (cells == "") & is_placed, BAD_TIME, f"its cell under {name} is blank")
    needed = usable(frame) & is_placed
    times = pd.to_numeric(cells.astype(object), errors="coerce").astype(float)
    if not (is_read := np.isfinite(times))[needed].all():
        dates = pd.to_datetime(cells.astype(object), errors="coerce", format="ISO8601", utc=True)
        if dates.notna().sum() >= is_read.sum():
            times = (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    if (odd := ~np.isfinite(times) & needed).any():
        raise InputError(
            f"row {frame['row'][odd].iloc[0]} of {table.name} has {quoted(cells[odd].iloc[0])} "
            f"under {name}, which --time-column can't put in order\n"
            "  write numbers throughout, or dates such as 2024-03-01 or 2024-03-01T14:30"
        )
    frame["time"] = times.fillna(-1)


def for_steps(table: Table, left_out: Iterable[str], options: SourceOptions) -> Texts:
    """Each row's other cells, as a JSON object."""
    values = {}
    for name in sorted(set(table.names).difference(left_out)):
        if not columns.is_counter(table, name):  # which would change in every row below a new one
            try:
                column = _typed(table, name, options)
            except InputError:  # a step that needs it can read it either way
                column = table.column(name)
            values[name.strip("{}") if name in table.derived else name] = column.tolist()
    lines = zip(*values.values(), strict=True) if values else [()] * len(table.cells)
    return texts([json.dumps(dict(zip(values, line, strict=True))) for line in lines])

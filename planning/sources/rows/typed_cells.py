"""A table's columns as numbers where they are numbers: for --where, --time-column and steps."""

import json
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from foldpack.planning.sources import columns
from foldpack.planning.sources.cell_table import Table, Texts, texts
from foldpack.planning.sources.rejects import BAD_TIME, reject, usable
from foldpack.planning.sources.rows import kept
from foldpack.planning.sources.unused import FILTERED
from foldpack.records.errors import InputError, suggestion
from foldpack.records.format.rows import TEST_IMAGES
from foldpack.records.options import SourceOptions
from foldpack.records.wording import listed, quoted

_EXAMPLE = (
    """write a test such as "age > 30 and site in ['A', 'B']", with `ticks` around odd names"""
)
_WORDS = re.compile(r"""'[^']*'|"[^"]*"|`([^`]*)`|\b([^\W\d]\w*)""")  # outside quotes


def _typed(table: Table, name: str, options: SourceOptions) -> "pd.Series[Any]":
    cells, what = table.column(name), f"column {name} of {table.name}"
    distinct = cells.unique().tolist()
    return kept.as_typed(cells, distinct, name in table.floats, options.decimal_mark, what)[1]


def words_in(test: str | None) -> list[str]:
    """What may be the names of columns in --where."""
    return list(filter(None, ("".join(found) for found in _WORDS.findall(test or ""))))


def filter_rows(frame: pd.DataFrame, table: Table, options: SourceOptions) -> None:
    """Set aside the rows that --where doesn't keep."""
    if not (test := options.where):
        return
    names = {name.strip("{}"): name for name in table.names}
    used = {
        word: names[alike[0]]
        for word in words_in(test)
        if len(alike := columns.named_like(word, list(names))) == 1
    }
    typed = {word: _typed(table, name, options) for word, name in used.items()}
    cells = pd.DataFrame(typed, frame.index)
    _check_types(test, cells)
    try:
        keeps = cells.eval(test, engine="python", local_dict={}, global_dict={})
    except Exception as error:  # pandas raises all sorts for an expression that it can't follow
        if unknown := re.fullmatch(r"name '(.+)' is not defined", str(error)):
            raise InputError(
                f"--where names {unknown[1]}, which isn't a column of {table.name}"
                f"{suggestion(unknown[1], names)}\n"
                f"  put text in quotes; its columns are {listed(names)}"
            ) from None
        raise InputError(f"--where can't test {quoted(test)}: {error}\n  {_EXAMPLE}") from None
    if not isinstance(keeps, pd.Series) or not pd.api.types.is_bool_dtype(keeps):
        raise InputError(f"--where {quoted(test)} isn't true or false for each row\n  {_EXAMPLE}")
    if not (keeps := keeps.fillna(False).astype(bool)).any():
        raise InputError(f"--where {quoted(test)} keeps no row of {table.name}\n  {_EXAMPLE}")
    reject(frame, ~keeps, FILTERED, "it doesn't match --where")


def _check_types(test: str, cells: pd.DataFrame) -> None:
    """Text never equals a number, so such a test would be true, or false, of every row."""
    for name, column in cells.items():
        is_text = not pd.api.types.is_numeric_dtype(column)
        other = r"-?\d" if is_text else "['\"]"
        start = rf"(?<![\w'\"])`?{re.escape(str(name))}`?\s*([=!<>]=|[<>]|(not\s+)?in\s*[\[(])\s*"
        if re.search(start + other, test):
            held, remedy = "numbers, with text", "drop the quotes around the value"
            if is_text:
                held, remedy = "text, with a number", "put quotes around the value"
                if word := kept.word_among_numbers(column.unique().tolist()):
                    remedy = f"among its numbers is {quoted(word)}: correct that, or leave it blank"
            raise InputError(f"--where compares column {name}, which holds {held}\n  {remedy}")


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

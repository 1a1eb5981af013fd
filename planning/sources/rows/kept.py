"""--keep-columns: one type for each column, with no nulls."""

import dataclasses
import math
import re
from typing import Any

import numpy as np
import pandas as pd

from foldpack.planning.sources.cell_table import Table, Texts
from foldpack.planning.sources.protocol import SourceRows
from foldpack.planning.sources.rejects import usable
from foldpack.records.annotations import spelling
from foldpack.records.annotations.spelling import mostly
from foldpack.records.errors import InputError
from foldpack.records.format import rows
from foldpack.records.format.schema import BYTES, FLOAT, INT64, Feature
from foldpack.records.wording import quoted

_EXACT_AS_FLOAT = 2**24  # records hold 32-bit floats
_TRUTHS = {"true": "1", "false": "0"}
_INFINITE = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE)


def check_names(names: tuple[str, ...], table: Table) -> None:
    for name in sorted(rows.BUILT_IN.intersection(names)):
        raise InputError(
            f"--keep-columns can't store column {name}: records have a feature of that name\n"
            f"  leave it out, or rename the column in {table.name}"
        )


def add_kept(frame: pd.DataFrame, table: Table, names: tuple[str, ...]) -> tuple[Feature, ...]:
    """Add the columns as text. `typed` settles their types, once every table has been read."""
    check_names(names, table)
    for name in names:
        frame[rows.KEPT + name] = table.column(name)
    return tuple(Feature(name, name, FLOAT if name in table.floats else BYTES) for name in names)


def typed(read: SourceRows, decimal_mark: str | None) -> SourceRows:
    """Only usable rows decide a type, so that a line of totals can't."""
    frame, features, warnings = read.rows, [], []
    for name, is_float in ((f.name, f.dtype == FLOAT) for f in read.facts.kept):
        has_it = (frame["origin"] != rows.TEST_IMAGES) | (name in read.facts.test_columns)
        cells, what = frame[rows.KEPT + name], f"column {name}"
        distinct = cells[usable(frame) & has_it].unique().tolist()
        dtype, frame[rows.KEPT + name] = as_typed(cells, distinct, is_float, decimal_mark, what)
        if dtype == BYTES and (word := word_among_numbers(distinct)):
            warnings.append(
                f"{what} is stored as text, because among its numbers is {quoted(word)}"
            )
        features.append(Feature(name, name, dtype, (), "text" if dtype == BYTES else None))
    warned = (*read.facts.warnings, *warnings)
    return SourceRows(frame, dataclasses.replace(read.facts, kept=tuple(features), warnings=warned))


def as_typed(
    cells: Texts, deciding: list[str], is_float: bool, mark: str | None, what: str
) -> tuple[str, "pd.Series[Any]"]:
    """A column as numbers, if the `deciding` cells all are, and its type in a record."""
    dtype, numbers = _numbers(deciding, is_float, mark, what)
    if dtype == BYTES:
        return dtype, cells
    codes, found = pd.factorize(cells)
    blank, kind = (0, np.int64) if dtype == INT64 else (math.nan, np.float64)
    values = np.array([numbers.get(cell, blank) for cell in found.tolist()], kind)
    return dtype, pd.Series(values[codes], cells.index)


def _is_blank(cell: str) -> bool:
    missing = not cell or cell.lower() in spelling.MISSING
    return missing or bool(spelling.SPREADSHEET_ERROR.fullmatch(cell))


def _numbers(
    cells: list[str], typed_float: bool, mark: str | None, what: str
) -> tuple[str, dict[str, Any]]:
    filled = {cell: _TRUTHS.get(cell.lower(), cell) for cell in cells if not _is_blank(cell)}
    infinite = {cell: float(cell) for cell in filled if _INFINITE.fullmatch(cell)}
    finite = [text for cell, text in filled.items() if cell not in infinite]
    if not typed_float and (
        not filled or any(re.match(r"0\d", t) or not spelling.is_number(t) for t in finite)
    ):
        return BYTES, {}
    if not typed_float and all(re.fullmatch(r"[+-]?\d+", text) for text in filled.values()):
        if any(len(text) > 20 for text in finite):
            return BYTES, {}
        whole = {cell: int(text) for cell, text in filled.items()}
        largest = max(map(abs, whole.values()))
        if len(filled) == len(cells) and largest < 2**63:
            return INT64, whole
        return (FLOAT, whole) if largest <= _EXACT_AS_FLOAT else (BYTES, {})
    read = spelling.number_reader(finite, "point" if typed_float else mark, what)
    numbers = {cell: infinite.get(cell) or read(text) for cell, text in filled.items()}
    return (BYTES, {}) if any(map(math.isnan, numbers.values())) else (FLOAT, numbers)


def word_among_numbers(cells: list[str]) -> str | None:
    """A cell that alone may have made a column of numbers text."""
    filled = [cell for cell in cells if not _is_blank(cell)]
    word = next((cell for cell in filled if not spelling.is_number(cell)), None)
    return word if word and mostly(filled, spelling.is_number) else None

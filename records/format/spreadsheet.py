"""CSV files for people, safe to open in a spreadsheet."""

import io
import re

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldpack.records.format.rows import TEXT

_FORMULA = r"[=+\-@\t\r]"
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_NEEDS_QUOTES = r'[",\r\n]'


def escaped(text: str) -> str:
    """One cell, for a writer that does its own quoting."""
    return f"'{text}" if re.match(_FORMULA, text) and not re.fullmatch(_NUMBER, text) else text


def _cells(column: "pd.Series[str]") -> "pd.Series[str]":
    cells = column.astype(TEXT).fillna("")
    formula = cells.str.match(_FORMULA)
    if formula.any():
        cells = cells.mask(formula & ~cells.str.fullmatch(_NUMBER), "'" + cells)
    awkward = cells.str.contains(_NEEDS_QUOTES)
    if awkward.any():
        cells = cells.mask(awkward, '"' + cells.str.replace('"', '""') + '"')
    return cells


def to_csv(table: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    header = ",".join(_cells(pd.Series(table.columns, dtype=TEXT)))
    comma, quotes = (pa.scalar(text, pa.large_string()) for text in (",", '""'))
    lines = pc.binary_join_element_wise(*(_spelled(column) for _, column in table.items()), comma)
    lines = pc.if_else(pc.equal(lines, ""), quotes, lines)  # readers skip a blank line
    return "\n".join([header, *lines.to_numpy(zero_copy_only=False), ""]).encode()


def _spelled(column: "pd.Series[str]") -> pa.Array:
    if column.dtype.kind in "ib" or isinstance(column.dtype, pd.CategoricalDtype):
        codes, distinct = column.factorize(use_na_sentinel=False)  # and each is spelled once
        return pa.array(_cells(pd.Series(distinct)), pa.large_string()).take(codes)
    return pa.array(_cells(column), pa.large_string())


def from_csv(data: bytes) -> pd.DataFrame:
    """Read back what `to_csv` wrote, as text."""
    return unescaped(pd.read_csv(io.BytesIO(data), dtype=TEXT, keep_default_na=False))


def unescaped(table: pd.DataFrame) -> pd.DataFrame:
    return table.replace(f"^'({_FORMULA})", r"\1", regex=True)

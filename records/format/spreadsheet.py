"""CSV files for people, safe to open in a spreadsheet."""

import io

import pandas as pd

from foldpack.records.format.rows import TEXT

_FORMULA = r"[=+\-@\t\r]"
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_NEEDS_QUOTES = r'[",\r\n]'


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
    lines = _cells(table.iloc[:, 0])
    for position in range(1, table.shape[1]):
        lines = lines + "," + _cells(table.iloc[:, position])
    lines = lines.mask(lines == "", '""')  # readers skip a blank line
    return "\n".join([header, *lines.tolist(), ""]).encode()


def from_csv(data: bytes) -> pd.DataFrame:
    """Read back what `to_csv` wrote, as text."""
    table = pd.read_csv(io.BytesIO(data), dtype=TEXT, keep_default_na=False)
    return table.replace(f"^'({_FORMULA})", r"\1", regex=True)

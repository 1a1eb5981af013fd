"""CSV files for people, safe to open in a spreadsheet."""

import io
import re
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldpack.records.format.rows import TEXT

_FORMULA = r"[=+\-@\t\r]"
_NUMBER = r"(?a)[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_NEEDS_QUOTES = r'[",\r\n]'
_text = partial(pa.scalar, type=pa.large_string())


def escaped(text: str) -> str:
    """One cell, for a writer that does its own quoting."""
    return f"'{text}" if re.match(_FORMULA, text) and not re.fullmatch(_NUMBER, text) else text


def to_csv(table: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    header = ",".join(_cell(str(name)) for name in table.columns)
    lines = pc.binary_join_element_wise(*(_cells(one) for _, one in table.items()), _text(","))
    lines = pc.if_else(pc.equal(lines, ""), _text('""'), lines)  # readers skip a blank line
    whole = pa.concat_arrays([pa.array([header], lines.type), lines, pa.array([""], lines.type)])
    text = pc.binary_join(pa.LargeListArray.from_arrays([0, len(whole)], whole), _text("\n"))
    return bytes(text[0].as_buffer())


def _cell(text: str) -> str:
    text = escaped(text)
    return '"' + text.replace('"', '""') + '"' if re.search(_NEEDS_QUOTES, text) else text


def _cells(column: "pd.Series[str]") -> pa.Array:
    if column.dtype.kind == "b" or isinstance(column.dtype, pd.CategoricalDtype):
        codes, distinct = column.factorize(use_na_sentinel=False)  # and each is spelled once
        return _cells(pd.Series(distinct).astype(TEXT)).take(codes)
    given = pa.chunked_array(pa.array(column if column.dtype.kind == "i" else column.astype(TEXT)))
    cells = given.cast(pa.large_string()).fill_null("").combine_chunks()
    is_odd = pc.match_substring_regex(cells, f"^{_FORMULA}|{_NEEDS_QUOTES}")
    mended = map(_cell, cells.filter(is_odd).to_pylist())
    return pc.replace_with_mask(cells, is_odd, pa.array(mended, cells.type))


def from_csv(data: bytes) -> pd.DataFrame:
    """Read back what `to_csv` wrote, as text."""
    return unescaped(pd.read_csv(io.BytesIO(data), dtype=TEXT, keep_default_na=False))


def unescaped(table: pd.DataFrame) -> pd.DataFrame:
    return table.replace(f"^'({_FORMULA})", r"\1", regex=True)

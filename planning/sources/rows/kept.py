"""--keep-columns: one type for each column, with no nulls."""

import math
import operator
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldpack.planning.queries import Query, query
from foldpack.planning.row_schemas import as_lists
from foldpack.planning.sources.cell_table import Table, Texts, texts
from foldpack.planning.sources.protocol import SourceFacts
from foldpack.planning.sources.unused import usable
from foldpack.records.annotations import spelling
from foldpack.records.errors import InputError
from foldpack.records.format import rows
from foldpack.records.format.index import filled
from foldpack.records.format.manifest import BYTES, FLOAT, INT64, Feature
from foldpack.records.wording import quoted

_EXACT_AS_FLOAT = 2**24  # records hold 32-bit floats
_TRUTHS = {"true": "1", "false": "0"}
_INFINITE = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE)

_Numbers = tuple[str, dict[str, Any]]  # a column's type in a record, and each cell's value


@dataclass(frozen=True)
class KeptColumn:
    feature: Feature
    in_test_rows: bool  # whether the unlabelled test images have it
    witnesses: Sequence[str] = ()  # a few cells that decide as all of them would
    is_float: bool = False  # by the table's own format
    mark: str | None = None


def choose_types(
    rows: Query, facts: SourceFacts, mark: str | None, before: Mapping[str, str]
) -> tuple[list[KeptColumn], list[str]]:
    """Each kept column, and any warnings. The types that they had `before` still hold."""
    columns, warnings = [], []
    for place, given in enumerate(facts.kept, 1):
        name, was, is_float = given.name, before.get(given.name), given.dtype == FLOAT
        in_tests = name in facts.test_columns
        witnesses, are_numbers = ([], False) if was == BYTES else _witnesses(rows, place, in_tests)
        if was == FLOAT:
            witnesses.append("")  # which keeps whole numbers floats
        dtype = BYTES if was == BYTES else _numbers(witnesses, is_float, mark, f"column {name}")[0]
        word = first_word(witnesses)
        if was and dtype != was:
            cause = word or next((cell for cell in witnesses if not spelling.is_whole(cell)), "")
            raise InputError(
                f"the kept column {name} is {was} in the last version, and "
                f"{quoted(cause) if cause else 'a blank'} would make it {dtype} in every record\n"
                "  correct its new cells, or pass --retype once and update your parsers"
            )
        if dtype == BYTES and word and are_numbers:
            why = f"among its numbers is {quoted(word)}"
            warnings.append(f"column {name} is stored as text, because {why}")
        feature = Feature(name, name, dtype, (), "text" if dtype == BYTES else None)
        columns.append(KeptColumn(feature, in_tests, witnesses, is_float, mark))
    return columns, warnings


def _witnesses(given: Query, place: int, in_test_rows: bool) -> tuple[list[str], bool]:
    """Also say whether most of the distinct cells are numbers.

    Only usable rows decide, so that a line of totals can't. Cells of one shape are read alike,
    apart from their size, and all words are.
    """
    sql = r"""
        SELECT regexp_replace(regexp_replace(cell, '[1-9]', '1', 'g'), '\B0', '1', 'g') AS shape,
            arg_min(cell, seq), max(cell), count(DISTINCT cell)
        FROM (SELECT coalesce(kept[$place], '') AS cell, seq FROM given
              WHERE reject_kind IS NULL AND (origin <> $tests OR $in_test_rows))
        GROUP BY shape ORDER BY min(seq)
    """
    shapes = query(sql, given=given, place=place, tests=rows.TEST_IMAGES, in_test_rows=in_test_rows)
    witnesses, numbers, others, has_word = [], 0, 0, False
    for batch in shapes.batches():
        for shape, first, largest, cells in zip(*batch.to_pydict().values(), strict=True):
            if spelling.is_number(shape):
                witnesses += [first, largest]
                numbers += cells
                continue
            # These leave a column one of numbers.
            is_special = _is_blank(first) or first.lower() in _TRUTHS or _INFINITE.fullmatch(first)
            if is_special or not has_word:
                witnesses.append(first)
            has_word |= not is_special
            others += 0 if _is_blank(first) else cells
    return list(dict.fromkeys(witnesses)), numbers > others


def typed(table: pa.Table, columns: Sequence[KeptColumn]) -> tuple[pa.Table, list[list[Any]]]:
    """The rows with their numbers spelled plainly, for `values`; and each column's values."""
    if not columns:
        return table, []
    about, found = filled(table.select(["origin", "reject_kind"])), []
    for at, column in enumerate(columns):
        cells = texts(pc.list_element(table["kept"], at).fill_null(""))
        if column.feature.dtype != BYTES:
            decide = usable(about) & ((about["origin"] != rows.TEST_IMAGES) | column.in_test_rows)
            deciding = list(dict.fromkeys([*column.witnesses, *cells[decide].unique().tolist()]))
            cells = _as_typed(cells, *_numbers(deciding, column.is_float, column.mark, ""))
        found.append(cells.tolist())
    spelled = as_lists([pa.array(map(str, one), pa.large_string()) for one in found])
    return table.drop_columns("kept").append_column("kept", spelled), found


def values(kept: Iterable[list[str]], features: Sequence[Feature]) -> Iterator[tuple[Any, ...]]:
    """Each row's values, from the column that `typed` made."""
    readers = [{INT64: int, FLOAT: float}.get(feature.dtype, str) for feature in features]
    return (tuple(map(operator.call, readers, cells or ())) for cells in kept)


def typed_column(table: Table, name: str, mark: str | None) -> "pd.Series[Any]":
    """A column as numbers, if all its cells are."""
    cells, what = table.column(name), f"column {name} of {table.name}"
    return _as_typed(cells, *_numbers(cells.unique().tolist(), name in table.floats, mark, what))


def _as_typed(cells: Texts, dtype: str, numbers: dict[str, Any]) -> "pd.Series[Any]":
    if dtype == BYTES:
        return cells
    codes, found = pd.factorize(cells)
    blank, kind = (0, np.int64) if dtype == INT64 else (math.nan, np.float64)
    values = np.array([numbers.get(cell, blank) for cell in found.tolist()], kind)
    return pd.Series(values[codes], cells.index)


def _is_blank(cell: str) -> bool:
    missing = not cell or cell.lower() in spelling.MISSING
    return missing or bool(spelling.SPREADSHEET_ERROR.fullmatch(cell))


def first_word(cells: list[str]) -> str | None:
    return next((cell for cell in cells if not (_is_blank(cell) or spelling.is_number(cell))), None)


def _numbers(cells: list[str], is_float: bool, mark: str | None, what: str) -> _Numbers:
    filled = {cell: _TRUTHS.get(cell.lower(), cell) for cell in cells if not _is_blank(cell)}
    infinite = {cell: float(cell) for cell in filled if _INFINITE.fullmatch(cell)}
    finite = [text for cell, text in filled.items() if cell not in infinite]
    has_text = any(re.match(r"0\d", text) or not spelling.is_number(text) for text in finite)
    if not is_float and (has_text or not filled):
        return BYTES, {}
    if not is_float and all(re.fullmatch(r"[+-]?\d+", text) for text in filled.values()):
        if any(len(text) > 20 for text in finite):
            return BYTES, {}
        whole = {cell: int(text) for cell, text in filled.items()}
        largest = max(map(abs, whole.values()))
        if len(filled) == len(cells) and largest < 2**63:
            return INT64, whole
        return (FLOAT, whole) if largest <= _EXACT_AS_FLOAT else (BYTES, {})
    read = spelling.number_reader(finite, "point" if is_float else mark, what)
    numbers = {cell: infinite.get(cell) or read(text) for cell, text in filled.items()}
    return (BYTES, {}) if any(map(math.isnan, numbers.values())) else (FLOAT, numbers)

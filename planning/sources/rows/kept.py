"""--keep-columns: one type for each column, with no nulls."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from foldpack.planning.sources.cell_table import Table, Texts, map_distinct, places
from foldpack.planning.sources.protocol import SourceFacts
from foldpack.planning.sources.rejects import usable
from foldpack.planning.spreading import shelf as shelves
from foldpack.planning.spreading.shelf import Part, Shelf
from foldpack.records.annotations import spelling
from foldpack.records.annotations.spelling import mostly
from foldpack.records.errors import InputError
from foldpack.records.format import rows
from foldpack.records.format.schema import BYTES, FLOAT, INT64, Feature
from foldpack.records.wording import quoted

_EXACT_AS_FLOAT = 2**24  # records hold 32-bit floats
_WORD = "word"
_TRUTHS = {"true": "1", "false": "0"}
_INFINITE = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE)


def check_names(names: tuple[str, ...], table: Table) -> None:
    for name in sorted(rows.BUILT_IN.intersection(names)):
        raise InputError(
            f"--keep-columns can't store column {name}: records have a feature of that name\n"
            f"  leave it out, or rename the column in {table.name}"
        )


def add_kept(frame: pd.DataFrame, table: Table, names: tuple[str, ...]) -> tuple[Feature, ...]:
    """Add the columns as text. Their types are settled, once every table has been read."""
    check_names(names, table)
    for name in names:
        frame[rows.KEPT + name] = table.column(name)
    return tuple(Feature(name, name, FLOAT if name in table.floats else BYTES) for name in names)


class Survey(NamedTuple):
    """What one part has in a kept column. Only usable rows decide, so that a total can't."""

    witnesses: list[str]
    deciding: Part  # the distinct cells of those rows, and whether each is a number
    others: Part  # the distinct cells that only other rows have


def survey(frame: pd.DataFrame, name: str, facts: SourceFacts, shelf: Shelf) -> Survey:
    has_it = (frame["origin"] != rows.TEST_IMAGES) | (name in facts.test_columns)
    cells = frame[rows.KEPT + name]
    deciding, others = (cells[usable(frame) & has_it].drop_duplicates(), cells.drop_duplicates())
    # Cells of one shape are read alike, apart from their size. All words are of one shape.
    shapes = deciding.str.replace(r"[1-9]", "1", regex=True)
    shapes = shapes.str.replace(r"\B0", "1", regex=True)
    shapes = map_distinct(shapes, lambda shape: shape if spelling.is_number(shape) else _WORD)
    is_number = shapes != _WORD
    special = [cell for cell in deciding[~is_number].tolist() if _is_special(cell)]
    shapes = shapes.mask(deciding.isin(special), deciding)
    largest = shapes[deciding[is_number].sort_values().index].drop_duplicates(keep="last").index
    witnesses = deciding[~shapes.duplicated() | deciding.index.isin(largest)].tolist()
    blank = deciding.isin(list(filter(_is_blank, special)))
    tables = (
        pd.DataFrame({"cell": deciding, "is_number": is_number.astype(bool)})[~blank],
        others[places(others, deciding) < 0].to_frame("cell"),
    )
    return Survey(witnesses, *shelf.put_each(tables))


@dataclass(frozen=True)
class Typing:
    """How every part turns a kept column into numbers."""

    name: str
    witnesses: list[str]  # a few cells that decide as all of them would
    is_float: bool
    mark: str | None
    shared: Part  # the cells that a part has only in other rows, but that decide elsewhere

    def apply(self, frame: pd.DataFrame, own: Survey) -> None:
        cells = (part.read()["cell"].tolist() for part in (own.deciding, self.shared))
        deciding = list(dict.fromkeys(itertools.chain(self.witnesses, *cells)))
        column = rows.KEPT + self.name
        frame[column] = as_typed(frame[column], deciding, self.is_float, self.mark, "")[1]


def settle(
    given: Feature, surveys: Sequence[Survey], mark: str | None, shelf: Shelf, before: str | None
) -> tuple[Feature, Typing | None, list[str]]:
    """A column's feature, its typing unless it stays text, and any warning."""
    if before == BYTES:  # its type in the last version, which holds
        return Feature(given.name, given.name, BYTES, (), "text"), None, []
    name, is_float = given.name, given.dtype == FLOAT
    witnesses = list(dict.fromkeys(cell for one in surveys for cell in one.witnesses))
    if before == FLOAT:
        witnesses.append("")  # which keeps whole numbers floats
    dtype, _ = _numbers(witnesses, is_float, mark, f"column {name}")
    if before and dtype != before:
        odd = (cell for cell in witnesses if not spelling.is_whole(cell))
        cause = _first_word(witnesses) or next(odd, "")
        raise InputError(
            f"the kept column {name} is {before} in the last version, and "
            f"{quoted(cause) if cause else 'a blank'} would make it {dtype} in every record\n"
            "  correct its new cells, or pass --retype once and update your parsers"
        )
    deciding = [one.deciding for one in surveys]
    if dtype != BYTES:
        others = shelves.read([one.others for one in surveys]).drop_duplicates()
        decides = np.zeros(len(others), bool)
        for table in shelves.tables(deciding) if len(others) else ():
            at = places(table["cell"], others["cell"])
            decides[at[at >= 0]] = True
        typing = Typing(name, witnesses, is_float, mark, shelf.put(others[decides]))
        return Feature(name, name, dtype, (), None), typing, []
    warnings = []
    if (word := _first_word(witnesses)) and any(map(spelling.is_number, witnesses)):
        numbers = shelves.read(deciding).drop_duplicates("cell")["is_number"]
        if numbers.mean() > 0.5:
            why = f"among its numbers is {quoted(word)}"
            warnings.append(f"column {name} is stored as text, because {why}")
    return Feature(name, name, dtype, (), "text"), None, warnings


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


def _is_special(cell: str) -> bool:
    """Whether a cell that isn't a number leaves a column one of numbers."""
    return _is_blank(cell) or cell.lower() in _TRUTHS or bool(_INFINITE.fullmatch(cell))


def _first_word(cells: list[str]) -> str | None:
    return next((cell for cell in cells if not (_is_blank(cell) or spelling.is_number(cell))), None)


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
    word = _first_word(filled)
    return word if word and mostly(filled, spelling.is_number) else None

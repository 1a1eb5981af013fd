"""From the records of a text file or a sheet to a table."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldpack.planning.sources.cell_table import BATCH, HEAD, Table, column_names, too_many_rows
from foldpack.planning.sources.table_formats import header
from foldpack.planning.sources.table_formats.header import Line
from foldpack.records.annotations.spelling import PADDING
from foldpack.records.errors import InputError
from foldpack.records.format.rows import TEXT
from foldpack.records.options import Options
from foldpack.records.wording import listed

MOST_COLUMNS = 50_000
_BATCH_CELLS = 500_000


def build(records: Iterator[Line], name: str, options: Options, most: int | None) -> Table:
    trimmed = ((line, [cell.strip(PADDING) for cell in cells]) for line, cells in records)
    head = list(itertools.islice((r for r in trimmed if _has_content(r[1])), HEAD))
    if not head:
        raise InputError(f"{name} is empty\n  if it's still being written, wait for it")
    check_width(max(len(cells) for _, cells in head), name)
    layout = header.find(head, options)
    names = column_names(layout.header)
    repeated_header = head[layout.start - 1][1] if any(layout.header) else None
    data = itertools.chain(head[layout.start :], records)
    cells, overfull = _collect(data, names, repeated_header, name, options.limits.max_rows, most)
    unnamed = {n for n, given in zip(names, layout.header, strict=True) if not given}
    empty = [n for n in unnamed if not (cells[n] != "").any()]
    whole = most is None or len(cells) < most
    return Table(
        name,
        cells.drop(columns=empty),
        unnamed=frozenset(unnamed.difference(empty)),
        overfull=tuple(overfull),
        notes=_notes(layout),
        warnings=_check_count(layout.above, len(cells), name) if whole else (),
    )


def check_width(columns: int, name: str) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(
            f"{name} has more than {MOST_COLUMNS:,} columns\n  export only those that are needed"
        )


def _has_content(cells: list[str]) -> bool:
    return any(cells) and not cells[0].startswith("```")


def _collect(
    records: Iterator[Line],
    names: list[str],
    repeated_header: list[str] | None,
    name: str,
    max_rows: int,
    most: int | None,
) -> tuple[pd.DataFrame, list[int]]:
    width = len(names)
    size = max(1, min(most or BATCH, _BATCH_CELLS // width))
    batches: list[pa.Table] = []
    overfull: list[int] = []
    count = 0
    while most is None or count < most:
        # One flat list, since a list kept for each row would keep the garbage collector busy.
        lines: list[int] = []
        flat: list[str] = []
        line = 0
        for line, cells in itertools.islice(records, size):
            if cells == repeated_header:  # as where files were joined
                continue
            if len(cells) != width:
                if any(cell.strip(PADDING) for cell in cells[width:]):
                    overfull.append(line)
                elif not _has_content(cells):
                    continue
                cells = cells[:width] + [""] * (width - len(cells))
            lines.append(line)
            flat += cells
        if not line:
            break
        if lines:
            batches.append(_without_blank_rows(lines, flat, overfull))
            count += len(batches[-1])
        if count > max_rows:
            raise too_many_rows(name, max_rows)
    if not batches:
        return pd.DataFrame(columns=names, dtype=TEXT), []
    *columns, numbers = pa.concat_tables(batches).columns
    return frame(names, columns, numbers.to_numpy()), overfull


def _without_blank_rows(lines: list[int], flat: list[str], overfull: list[int]) -> pa.Table:
    width, numbers = len(flat) // len(lines), np.array(lines, np.int64)
    columns = [trim(pa.array(flat[at::width], pa.large_string())) for at in range(width)]
    filled = np.isin(numbers, overfull[-len(lines) :])
    for column in columns:
        filled |= pc.binary_length(column).to_numpy() > 0
    arrays = [*columns, pa.array(numbers)]
    return pa.table(arrays, names=list(map(str, range(len(arrays))))).filter(filled)


def trim(column: pa.Array) -> pa.Array:
    return pc.utf8_trim(column, PADDING)


def frame(names: list[str], columns: list[pa.ChunkedArray], rows: object) -> pd.DataFrame:
    arrays = {n: pd.arrays.ArrowStringArray(c) for n, c in zip(names, columns, strict=True)}
    return pd.DataFrame(arrays, index=pd.Index(np.asarray(rows, np.int64), name="row"))


def _notes(layout: header.HeaderPlace) -> tuple[str, ...]:
    notes = [] if any(layout.header) else ["no header"]
    if lines := [line for line, _ in layout.above]:
        notes.append(f"line{'s' * (len(lines) > 1)} {listed(lines, 5)} above the table left out")
    return tuple(notes)


def _check_count(above: list[Line], rows: int, name: str) -> tuple[str, ...]:
    stated = "".join(above[0][1]) if above else ""
    if stated.isdecimal() and len(stated) < 12 and int(stated) != rows:
        return (f"{name} starts with the count {stated}, but has {rows:,} rows: is it whole?",)
    return ()

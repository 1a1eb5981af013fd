"""From the records of a text file or a sheet to a table."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldpack.planning.sources import vocabulary
from foldpack.planning.sources.cell_table import (
    BATCH,
    HEAD,
    Table,
    TableOptions,
    column_names,
    skipped_line,
    too_many_rows,
)
from foldpack.planning.sources.table_formats import header
from foldpack.planning.sources.table_formats.header import Line
from foldpack.planning.sources.unused import Unused
from foldpack.records.annotations.spelling import PADDING, mostly
from foldpack.records.errors import InputError
from foldpack.records.format.rows import TEXT
from foldpack.records.wording import listed

MOST_COLUMNS = 50_000
_BATCH_CELLS = 500_000


def build(records: Iterator[Line], name: str, options: TableOptions, most: int | None) -> Table:
    trimmed = ((line, [cell.strip(PADDING) for cell in cells]) for line, cells in records)
    skipped: list[Unused] = []

    def is_row(line: int, cells: list[str], has_comments: bool = False) -> bool:
        remark = cells[0].startswith(("```", "#") if has_comments else "```")
        if remark := remark and not any(map(vocabulary.names_an_image, cells)):
            skipped.append(skipped_line(name, line, "it's a comment", " ".join(cells)))
        return not remark

    head = list(itertools.islice((r for r in trimmed if any(r[1]) and is_row(*r)), HEAD))
    if not head:
        raise InputError(f"{name} is empty\n  if it's still being written, wait for it")
    check_width(max(len(cells) for _, cells in head), name)
    layout = header.find(head, options)
    names = column_names(layout.header)
    repeated_header = head[layout.start - 1][1] if any(layout.header) else None
    for line, above in layout.above:
        skipped.append(skipped_line(name, line, "it lies above the table", " ".join(above)))
    # Where most lines start with #, that is how the ids are spelled.
    has_comments = not mostly([c[0] for _, c in head[layout.start :]], lambda c: c.startswith("#"))

    def data() -> Iterator[Line]:
        for line, cells in itertools.chain(head[layout.start :], records):
            if cells == repeated_header:  # as where files were joined
                skipped.append(skipped_line(name, line, "it repeats the header", " ".join(cells)))
            elif cells and (cells[0][:1] not in "#`" or is_row(line, cells, has_comments)):
                yield line, cells

    cells, overfull = _collect(data(), names, name, options.limits.max_rows, most)
    unnamed = {n for n, given in zip(names, layout.header, strict=True) if not given}
    empty = [n for n in unnamed if not (cells[n] != "").any()]
    if most is None or len(cells) < most:
        _check_count(layout.above, len(cells), name)
    return Table(
        name,
        cells.drop(columns=empty),
        unnamed=frozenset(unnamed.difference(empty)),
        overfull=tuple(overfull),
        skipped=tuple(skipped),
        notes=_notes(layout),
    )


def check_width(columns: int, name: str) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(
            f"{name} has more than {MOST_COLUMNS:,} columns\n  export only those that are needed"
        )


def _collect(
    records: Iterator[Line],
    names: list[str],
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
            if len(cells) != width:
                if any(cell.strip(PADDING) for cell in cells[width:]):
                    overfull.append(line)
                elif not any(cells):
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
        notes.append(
            f"line{'s' if len(lines) > 1 else ''} {listed(lines, 5)} above the table left out"
        )
    return tuple(notes)


def _check_count(above: list[Line], rows: int, name: str) -> None:
    stated = "".join(above[0][1]) if above else ""
    if stated.isdecimal() and len(stated) < 12 and int(stated) != rows:
        raise InputError(
            f"{name} starts with the count {stated}, but has {rows:,} rows\n"
            "  if it was cut short, export it again; otherwise correct or delete that line"
        )

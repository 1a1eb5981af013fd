"""From the records of a text file or a sheet to a table. When in doubt, a line is data."""

import itertools
import re
import statistics
from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldpack.planning.sources.cell_table import BATCH, HEAD, Table, TableOptions, column_names
from foldpack.planning.sources.size_limits import check_rows
from foldpack.planning.sources.unused import Unused, skipped_line
from foldpack.records import vocabulary
from foldpack.records.annotations.spelling import PADDING, mostly
from foldpack.records.errors import InputError
from foldpack.records.options import Limits
from foldpack.records.wording import listed

MOST_COLUMNS = 50_000
_BATCH_CELLS = 500_000
Line = tuple[int, list[str]]  # a line's number, and its cells
Grid = list[list[str]]

SEARCHED = 40  # records that may lie above the data
_has_digit = re.compile(r"\d").search
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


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
    header, start = _find_header([cells for _, cells in head], options)
    names, above = column_names(header), head[: start - 1 if any(header) else start]
    repeated_header = head[start - 1][1] if any(header) else None
    skipped += [skipped_line(name, n, "it lies above the table", " ".join(c)) for n, c in above]
    # Where most lines start with #, that is how the ids are spelled.
    has_comments = not mostly([c[0] for _, c in head[start:]], lambda cell: cell.startswith("#"))

    def data() -> Iterator[Line]:
        for line, cells in itertools.chain(head[start:], records):
            if cells == repeated_header:  # as where files were joined
                skipped.append(skipped_line(name, line, "it repeats the header", " ".join(cells)))
            elif cells and (cells[0][:1] not in "#`" or is_row(line, cells, has_comments)):
                yield line, cells

    cells, overfull = _collect(data(), names, name, options.limits, most)
    stated, is_whole = "".join(above[0][1]) if above else "", most is None or len(cells) < most
    if is_whole and stated.isdecimal() and len(stated) < 12 and int(stated) != len(cells):
        raise InputError(
            f"{name} starts with the count {stated}, but has {len(cells):,} rows\n"
            "  if it was cut short, export it again; otherwise correct or delete that line"
        )
    notes = [] if any(header) else ["no header"]
    if lines := [line for line, _ in above]:
        word = "lines" if len(lines) > 1 else "line"
        notes.append(f"{word} {listed(lines, 5)} above the table left out")
    unnamed = {n for n, given in zip(names, header, strict=True) if not given}
    empty = [n for n in unnamed if not (cells[n] != "").any()]
    return Table(
        name,
        cells.drop(columns=empty) if empty else cells,
        unnamed=frozenset(unnamed.difference(empty)),
        overfull=tuple(overfull),
        skipped=tuple(skipped),
        notes=tuple(notes),
    )


def check_width(columns: int, name: str) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(
            f"{name} has more than {MOST_COLUMNS:,} columns\n  export only those that are needed"
        )


def _collect(
    records: Iterator[Line], names: list[str], name: str, limits: Limits, most: int | None
) -> tuple[pd.DataFrame, list[int]]:
    """The cells of the rows that aren't blank, and the lines of those that have too many."""
    width, count, overfull = len(names), 0, []
    size, batches = max(1, min(most or BATCH, _BATCH_CELLS // width)), []
    while most is None or count < most:
        # One flat list, since a list kept for each row would keep the garbage collector busy.
        lines, flat = [], []
        for line, cells in itertools.islice(records, size):
            if len(cells) != width:
                if any(cell.strip(PADDING) for cell in cells[width:]):
                    overfull.append(line)
                cells = cells[:width] + [""] * (width - len(cells))
            lines.append(line)
            flat += cells
        columns = [trim(pa.array(flat[at::width], pa.large_string())) for at in range(width)]
        is_filled = np.isin(numbers := np.array(lines, np.int64), overfull[-size:])
        for column in columns:
            is_filled |= pc.binary_length(column).to_numpy() > 0
        batches.append(pa.table([*columns, numbers], [*names, ""]).filter(is_filled))
        check_rows(name, count := count + len(batches[-1]), limits)
        if len(lines) < size:
            break
    *columns, rows = pa.concat_tables(batches).columns
    return frame(names, columns, rows.to_numpy()), overfull


def trim(column: pa.Array) -> pa.Array:
    return pc.utf8_trim(column, PADDING)


def frame(names: list[str], columns: list[pa.ChunkedArray], rows: object) -> pd.DataFrame:
    arrays = {n: pd.arrays.ArrowStringArray(c) for n, c in zip(names, columns, strict=True)}
    return pd.DataFrame(arrays, index=pd.Index(np.asarray(rows, np.int64), name="row"))


def known_names(options: TableOptions) -> frozenset[str]:
    source, placing = options.source, options.placing_columns.values()
    given = source.image_column or "", *placing, *source.label_column, *source.keep_columns
    usual = vocabulary.IMAGE_COLUMNS | vocabulary.ID_COLUMNS | vocabulary.LABEL_COLUMNS
    return usual | {vocabulary.key(name) for name in given if not name.isdigit()} - {""}


def _find_header(rows: Grid, options: TableOptions) -> tuple[list[str], int]:
    """From a table's first records: each column's name or "", and how many precede the data."""
    pictured = (any(map(vocabulary.names_an_image, row)) for row in rows[:SEARCHED])
    first_image = next(itertools.compress(itertools.count(), pictured), None)
    body = rows[first_image:] if first_image is not None else rows[len(rows) // 2 :]
    extents = Counter(_extent(row) for row in body)
    width = max(extents, key=lambda extent: (extents[extent], extent))
    limit = min(SEARCHED, len(rows)) if first_image is None else first_image
    at = _named_header(rows, limit, width, known_names(options))
    if at is None:
        at = _unlike_data(rows, limit, width, anchored=first_image is not None)
    if at is not None:
        return _aligned(rows[at], rows[at + 1 :]), at + 1
    # A column that is mostly blank is still a column; one stray cell isn't.
    return [""] * max(width, statistics.mode(map(len, body))), _titles(rows, limit, width)


def _extent(row: list[str]) -> int:
    return next((i for i in range(len(row), 0, -1) if row[i - 1]), 0)


def _filled(row: list[str]) -> int:
    return len(row) - row.count("")


def _named_header(rows: Grid, limit: int, width: int, known: frozenset[str]) -> int | None:
    """The line with most of the usual names, unless those are really a column's values."""
    best, most = None, (0, 0)
    for at, row in enumerate(rows[:limit]):
        hits = [i for i, cell in enumerate(row) if vocabulary.key(cell) in known]
        if not hits or _filled(row) < min(2, width - 1):
            continue
        others = [other for other in rows[at + 1 : at + 200] if other != row]
        is_value = [any(other[i : i + 1] == [row[i]] for other in others) for i in hits]
        # A lone usual word, in a line like those above and below it, is a class such as "photo".
        if all(is_value) or (len(hits) == 1 and _is_like(row, others, width)):
            continue
        merit = len(hits), min(_filled(row), width)
        if merit >= most and (best is None or row != rows[best]):
            best, most = at, merit
    return best


def _is_like(row: list[str], others: Grid, width: int) -> bool:
    """Whether a line starts with an id of the same make as the others', such as img_12."""
    own, *firsts = (re.sub(r"\d+", "0", one[0]) for one in (row, *others))
    return width > 1 and "0" in own and own in firsts


def _unlike_data(rows: Grid, limit: int, width: int, anchored: bool) -> int | None:
    """A header of unusual names: text over numbers or file names, with no value among it."""
    full = [at for at in range(limit) if _filled(rows[at]) >= max(min(2, width), width - 1)]
    for at in reversed(full) if anchored else full[:1]:
        row, below = rows[at], rows[at + 1 :]
        if not below:
            return None
        if anchored and [cell for cell in row if cell] == list(map(str, range(_filled(row)))):
            return at  # what pandas writes for columns without names
        columns = zip_longest(*(one[:width] for one in below[:200]), fillvalue="")
        named = zip(_aligned(row, below), columns, strict=False)
        pairs = [(cell, list(filter(None, column))) for cell, column in named if cell]
        if any(cell in column or _NUMBER.fullmatch(cell) for cell, column in pairs):
            continue
        worded = (column for cell, column in pairs if column and not _has_digit(cell))
        if anchored or any(mostly(column, _has_digit, 0.9) for column in worded):
            return at
    return None


def _titles(rows: Grid, limit: int, width: int) -> int:
    """How many lines above headerless data are a title, a comment or a count."""
    for at, row in enumerate(rows[:limit]):
        is_count = at == 0 and row[0] == str(len(rows) - 1)
        lone = _filled(row) == 1 < width and (is_count or not _is_like(row, rows[at + 1 :], width))
        if not (lone or row[0].startswith("# ") or row[0] == "#"):
            return at
    return limit


def _aligned(header: list[str], below: Grid) -> list[str]:
    """Set names over their columns. A header one name short leaves the first one unnamed."""
    if header[0] == "#" and below and len(header) > len(below[0]):
        header = header[1:]
    header = [header[0].removeprefix("# "), *header[1:]]
    longer = sum(_extent(row) == len(header) + 1 for row in below)
    names_image = vocabulary.key(header[0]) in vocabulary.IMAGE_COLUMNS | vocabulary.ID_COLUMNS
    # R numbers its rows in a column without a name, even when the next one is the image.
    is_second = any(vocabulary.names_an_image(cell) for row in below[:5] for cell in row[1:2])
    numbered = is_second and all(row[0].isdigit() for row in below)
    return ["", *header] if longer > len(below) / 2 and (numbered or not names_image) else header

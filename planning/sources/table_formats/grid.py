"""From the records of a text file or a sheet to a table. When in doubt, a line is data."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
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
from foldpack.records.format.rows import TEXT
from foldpack.records.options import Limits
from foldpack.records.wording import listed

MOST_COLUMNS = 50_000
_BATCH_CELLS = 500_000
Line = tuple[int, list[str]]  # a line's number, and its cells

SEARCHED = 40  # records that may lie above the data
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
    layout = _find_header(head, options)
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

    cells, overfull = _collect(data(), names, name, options.limits, most)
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
    records: Iterator[Line], names: list[str], name: str, limits: Limits, most: int | None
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
        check_rows(name, count, limits)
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


@dataclass(frozen=True)
class HeaderPlace:
    header: list[str]  # a name per column; "" where it has none
    start: int  # how many records precede the data
    above: list[Line]  # titles and the like


def _notes(layout: HeaderPlace) -> tuple[str, ...]:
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


def known_names(options: TableOptions) -> frozenset[str]:
    source, folds = options.source, options.folds
    flagged = (source.image_column, folds.named_group, folds.fold_column, folds.split_column)
    given = [name for name in (*flagged, *source.label_column, *source.keep_columns) if name]
    usual = vocabulary.IMAGE_COLUMNS | vocabulary.ID_COLUMNS | vocabulary.LABEL_COLUMNS
    return usual | {vocabulary.key(name) for name in given if not name.isdigit()} - {""}


def _find_header(head: list[Line], options: TableOptions) -> HeaderPlace:
    """Lay out a table from its first records, which are trimmed and not blank."""
    rows = [cells for _, cells in head]
    first_image = next(
        (i for i, row in enumerate(rows[:SEARCHED]) if any(map(vocabulary.names_an_image, row))),
        None,
    )
    body = rows[first_image:] if first_image is not None else rows[len(rows) // 2 :]
    extents = Counter(_extent(row) for row in body)
    width = max(extents, key=lambda extent: (extents[extent], extent))
    limit = min(SEARCHED, len(rows)) if first_image is None else first_image
    at = _named_header(rows, limit, width, known_names(options))
    if at is None:
        at = _unlike_data(rows, limit, width, anchored=first_image is not None)
    if at is None:
        start = _titles(rows, limit, width)
        # A column that is mostly blank is still a column; one stray cell isn't.
        lengths = Counter(map(len, body))
        return HeaderPlace([""] * max(width, lengths.most_common(1)[0][0]), start, head[:start])
    return HeaderPlace(_aligned(rows[at], rows[at + 1 :]), at + 1, head[:at])


def _extent(row: list[str]) -> int:
    return next((i for i in range(len(row), 0, -1) if row[i - 1]), 0)


def _filled(row: list[str]) -> int:
    return len(row) - row.count("")


def _columns(rows: list[list[str]], width: int) -> list[list[str]]:
    columns = zip_longest(*(row[:width] for row in rows[:200]), fillvalue="")
    return [[cell for cell in column if cell] for column in columns]


def _named_header(
    rows: list[list[str]], limit: int, width: int, known: frozenset[str]
) -> int | None:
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
        if (merit := (len(hits), min(_filled(row), width))) >= most and (
            best is None or row != rows[best]
        ):
            best, most = at, merit
    return best


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _is_like(row: list[str], others: list[list[str]], width: int) -> bool:
    """Whether a line starts with an id of the same make as the others', such as img_12."""
    firsts = {_shape(other[0]) for other in others}
    return width > 1 and "0" in _shape(row[0]) and _shape(row[0]) in firsts


def _unlike_data(rows: list[list[str]], limit: int, width: int, anchored: bool) -> int | None:
    """A header of unusual names: text over numbers or file names, with no value among it."""
    full = [at for at in range(limit) if _filled(rows[at]) >= max(min(2, width), width - 1)]
    for at in reversed(full) if anchored else full[:1]:
        row, below = rows[at], rows[at + 1 :]
        if not below:
            return None
        if anchored and [cell for cell in row if cell] == list(map(str, range(_filled(row)))):
            return at  # what pandas writes for columns without names
        named = _aligned(row, below)
        pairs = [(c, col) for c, col in zip(named, _columns(below, width), strict=False) if c]
        if any(cell in column or _NUMBER.fullmatch(cell) for cell, column in pairs):
            continue
        if anchored or any(
            not re.search(r"\d", cell) and column and mostly(column, re.compile(r"\d").search, 0.9)
            for cell, column in pairs
        ):
            return at
    return None


def _titles(rows: list[list[str]], limit: int, width: int) -> int:
    """How many lines above headerless data are a title, a comment or a count."""
    for at, row in enumerate(rows[:limit]):
        lone = _filled(row) == 1 and width > 1 and not _is_like(row, rows[at + 1 :], width)
        counts = at == 0 and row[:1] == [str(len(rows) - 1)] and _filled(row) == 1 < width
        if not (lone or counts or row[0].startswith("# ") or row[0] == "#"):
            return at
    return limit


def _aligned(header: list[str], below: list[list[str]]) -> list[str]:
    """Set names over their columns. A header one name short leaves the first one unnamed."""
    if header[0] == "#" and below and len(header) > len(below[0]):
        header = header[1:]
    header = [header[0].removeprefix("# "), *header[1:]]
    longer = sum(_extent(row) == len(header) + 1 for row in below)
    names_image = vocabulary.key(header[0]) in vocabulary.IMAGE_COLUMNS | vocabulary.ID_COLUMNS
    # R numbers its rows in a column without a name, even when the next one is the image.
    numbered = all(row[0].isdigit() for row in below) and any(
        vocabulary.names_an_image(cell) for row in below[:5] for cell in row[1:2]
    )
    if longer > len(below) / 2 and (numbered or not names_image):
        return ["", *header]
    return header

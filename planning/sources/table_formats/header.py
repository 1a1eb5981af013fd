"""Where a table starts, and whether it has a header. When in doubt, a line is data."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import zip_longest

from foldpack.planning.sources import vocabulary
from foldpack.planning.sources.cell_table import TableOptions
from foldpack.records.annotations.spelling import mostly

Line = tuple[int, list[str]]  # a line's number, and its cells

SEARCHED = 40  # records that may lie above the data
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


@dataclass(frozen=True)
class HeaderPlace:
    header: list[str]  # a name per column; "" where it has none
    start: int  # how many records precede the data
    above: list[Line]  # titles and the like


def known_names(options: TableOptions) -> frozenset[str]:
    source, folds = options.source, options.folds
    flagged = (source.image_column, folds.named_group, folds.fold_column, folds.split_column)
    given = [name for name in (*flagged, *source.label_column, *source.keep_columns) if name]
    usual = vocabulary.IMAGE_COLUMNS | vocabulary.ID_COLUMNS | vocabulary.LABEL_COLUMNS
    return usual | {vocabulary.key(name) for name in given if not name.isdigit()} - {""}


def find(head: list[Line], options: TableOptions) -> HeaderPlace:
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

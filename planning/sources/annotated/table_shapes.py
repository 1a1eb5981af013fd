"""From a table's cells to each row's box or run lengths."""

import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from foldpack.planning.sources.annotated.entries import numbers
from foldpack.planning.sources.annotated.table_columns import ObjectColumns
from foldpack.planning.sources.cell_table import HEAD, Table
from foldpack.planning.sources.vocabulary import key
from foldpack.records.annotations import spelling
from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.drawing import Shape
from foldpack.records.errors import InputError
from foldpack.records.images.geometry import Size
from foldpack.records.options import SourceOptions, box_formats
from foldpack.records.wording import listed, quoted

_NOTHING = spelling.MISSING | {"", "[]", "-1"}
_AROUND_WORDS = str.maketrans(dict.fromkeys("[](),;\"'", " "))
_SHARES = 1.5  # boxes whose numbers are all below this aren't in pixels

Four = list[float] | None  # a row's numbers: none of them if it has no box, None if unreadable


@dataclass(frozen=True)
class RowShapes:
    shape: Callable[[int, str], Shape | None]  # of a row, by its place and its class
    note: str
    relative: bool = False
    size: Callable[[int], Size | None] = lambda _: None  # of a row's image, as it's declared


def read(table: Table, found: ObjectColumns, options: SourceOptions) -> RowShapes:
    cells = table.cells[list(found.shape)].to_numpy(object).tolist()
    unwanted = "--box-format" if found.are_runs else "--run-order"
    if unwanted in options.shape_flags:
        held = "run lengths" if found.are_runs else "boxes"
        raise InputError(f"{table.name} holds {held}, so {unwanted} has no use: drop it")
    sides = _size_columns(table, found)
    numeric = [*sides, *found.shape] if len(found.shape) == 4 else sides
    every = sorted({cell for name in numeric for cell in table.cells[name].unique().tolist()})
    number = spelling.number_reader(
        every, options.decimal_mark, f"{listed(numeric)} of {table.name}"
    )
    size = _sizes(table, sides, number)
    if found.are_runs:
        order = regions.RUN_ORDERS[options.run_order]
        way = "along the rows" if options.run_order == "rows" else "down the columns"
        return RowShapes(
            lambda at, name: _runs(name, cells[at][0], order),
            f"run lengths in {found.shape[0]}, {way}",
            size=size,
        )
    fours = [_four(row, number) for row in cells]
    box_format = options.box_format or _box_format(table, found, fours)

    def box(at: int, name: str) -> Shape | None:
        if (four := fours[at]) is None:
            return Shape.unreadable(name or "?", " ".join(cells[at]))
        if not any(four):
            return None
        if not name:
            return Shape.unreadable("?", f"{' '.join(cells[at])}: it has no class")
        return Shape(name, box_formats.to_corners(box_format, *four))

    pairs = [(size(at), box(at, "?")) for at in range(min(HEAD, len(cells)))]
    extents = [(s, b.box) for s, b in pairs if s and b and b.box]
    is_box_size = sum(math.dist(s, (b[2] - b[0], b[3] - b[1])) < 3 for s, b in extents)
    return RowShapes(
        box,
        f"{listed(found.shape)} as {box_format}",
        box_formats.is_relative(box_format),
        (lambda _: None) if 2 * is_box_size > len(extents) else size,
    )


def _words(cell: str) -> list[str]:
    """Of a list, however it's written. A table's own lists come as JSON, with text for numbers."""
    return cell.translate(_AROUND_WORDS).split()


def _runs(name: str, cell: str, order: str) -> Shape | None:
    if cell.lower() in _NOTHING:
        return None
    words = _words(cell)
    if not name or len(words) % 2 or not re.fullmatch(r"[0-9]+", "".join(words)):
        return Shape.unreadable(name or "?", cell)
    region = order + " ".join(words)
    if max(map(len, words)) > 15 or regions.runs_overlap([region]):
        return Shape.unreadable(name, f"runs that aren't each a start and a length: {cell}")
    return Shape(name, region=region)


def _four(row: list[str], number: Callable[[str], float]) -> Four:
    if all(cell.lower() in _NOTHING for cell in row):
        return []
    words = _words(row[0]) if len(row) == 1 else map(number, row)
    try:
        read = numbers(words)
    except ValueError:
        return None
    return read if len(read) == 4 else None


def _box_format(table: Table, found: ObjectColumns, fours: list[Four]) -> str:
    head = [four for four in fours[:HEAD] if four and any(four)]
    relative = bool(head) and max(map(max, head)) <= _SHARES
    has_size = "wh" in (found.box_format or "")
    if not found.box_format:
        problem = "could be two corners, or a corner and a size"
    elif relative and key(found.shape[0]) == "x":
        problem = "could start with a corner, or with a centre as YOLO's do"
    elif has_size and len(head) > 3 and len({(four[2], four[3]) for four in head}) == 1:
        problem = "all have one size, which may be the image's"
    else:
        return f"rel_{found.box_format}" if relative else found.box_format
    example = f", such as {quoted(' '.join(f'{n:g}' for n in head[0]))}," if head else ""
    raise InputError(
        f"the boxes under {listed(found.shape)} of {table.name}{example} {problem}\n"
        f"  give --box-format, one of {', '.join(box_formats.BOX_FORMATS)}"
    )


def _size_columns(table: Table, found: ObjectColumns) -> list[str]:
    """Images that were resized after labelling show by these."""
    free = {key(name): name for name in table.names if name not in found.shape}
    for start in ("image", "img", ""):
        if f"{start}width" in free and f"{start}height" in free:
            return [free[f"{start}width"], free[f"{start}height"]]
    return []


def _sizes(
    table: Table, sides: list[str], number: Callable[[str], float]
) -> Callable[[int], Size | None]:
    cells, read = table.cells[sides].to_numpy(object), functools.cache(number)

    def size(at: int) -> Size | None:
        width, height = map(read, cells[at]) if sides else (0, 0)
        return (round(width), round(height)) if 1 <= width < 1e9 and 1 <= height < 1e9 else None

    return size

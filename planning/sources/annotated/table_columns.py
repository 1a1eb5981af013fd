"""Which columns of a table hold a box or run lengths, and what each row's cells there mean."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from foldpack.planning.sources import columns, table_formats
from foldpack.planning.sources.annotated.figures import numbers
from foldpack.planning.sources.cell_table import HEAD, Table, TableOptions
from foldpack.records import vocabulary
from foldpack.records.annotations import spelling
from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.drawing import Shape
from foldpack.records.errors import InputError, undecided
from foldpack.records.images.geometry import Size
from foldpack.records.options import SourceOptions, box_formats
from foldpack.records.vocabulary import key
from foldpack.records.wording import listed, quoted

_PREFIX = r"(b?box|roi)?"
_WIDTH, _HEIGHT = r"w|(b?box)?width|b?boxw", r"h|(b?box)?height|b?boxh"
# The first that a table has all four of. None where the names don't say how to read them.
_FOURS = (
    (
        "xyxy",
        (
            "xmin|minx|x1|left|xtl",
            "ymin|miny|y1|top|ytl",
            "xmax|maxx|x2|right|xbr",
            "ymax|maxy|y2|bottom|ybr",
        ),
    ),
    (
        "center_xywh",
        ("cx|xc|xcent(er|re)|cent(er|re)x", "cy|yc|ycent(er|re)|cent(er|re)y", _WIDTH, _HEIGHT),
    ),
    ("xywh", ("x|xmin|x1|left", "y|ymin|y1|top", _WIDTH, _HEIGHT)),
)
_ONE_CELL = ("bbox", "box", "boundingbox")
_RUNS = ("encodedpixels", "rle", "rlemask", "maskrle", "segmentation", "annotation", "encoding")
_ARE_RUNS = re.compile(r"-1|\d+ \d+( \d+ \d+)*")
_WORD = re.compile(r'[^\s\[\],"]+')
_SIZES = re.compile(r"(image|img)?(width|height)|area|source|conf(idence)?|score|pose")
MARKS = {"iscrowd": "crowd", "difficult": "difficult"}  # a column's key, and the field of a Shape
_STATES = {*MARKS, "truncated", "occluded"}
_FRACTION = re.compile(r"\d*[.,]\d*[1-9]\d*")
CLASS_IN_ID = re.compile(r"(.*\.\w{3,4})_([^/]+)")  # as in a.jpg_3
_NOTHING = spelling.MISSING | {"", "[]", "-1"}
_AROUND_WORDS = str.maketrans(dict.fromkeys("[](),;\"'", " "))
_SHARES = 1.5  # boxes whose numbers are all below this aren't in pixels

Four = list[float] | None  # a row's numbers: none of them if it has no box, None if unreadable


@dataclass(frozen=True)
class ObjectColumns:
    shape: tuple[str, ...]  # four of a box, or one
    box_format: str | None = None  # as the names imply
    are_runs: bool = False


def find(table: Table, options: TableOptions) -> ObjectColumns | None:
    if named := options.source.box_columns:
        found = tuple(columns.find(table, name, "--box-columns") for name in named)
        return ObjectColumns(found)
    for name in table.names:
        cells = [" ".join(_WORD.findall(cell)) for cell in table.sample(name)]
        cells = [cell for cell in cells if cell]
        are_runs = cells and spelling.mostly(cells, lambda c: bool(_ARE_RUNS.fullmatch(c)))
        if key(name) in _RUNS[:4] and (are_runs or not cells):
            return ObjectColumns((name,), are_runs=True)
        if key(name) in _RUNS and are_runs and max(map(len, cells)) > 20:
            return ObjectColumns((name,), are_runs=True)
    for box_format, patterns in _FOURS:
        each = [
            [n for n in table.names if re.fullmatch(f"{_PREFIX}({p})", key(n))] for p in patterns
        ]
        # Beside `w`, `width` is the image's.
        each = [[n for n in names if key(n) not in ("width", "height")] or names for names in each]
        if all(len(names) == 1 for names in each):
            return ObjectColumns(tuple(names[0] for names in each), box_format)
    cell = [name for name in table.names if key(name) in _ONE_CELL]
    return ObjectColumns((cell[0],)) if len(cell) == 1 else None


def image_column(table: Table, found: ObjectColumns, options: TableOptions) -> str:
    if flagged := options.source.image_column:
        return columns.find(table, flagged, "--image-column")
    if joint := [n for n in table.names if re.fullmatch(r"image(id)?(class|label)(id)?", key(n))]:
        return joint[0]
    return columns.image_column(table, found.shape)


def flagged_keys(options: TableOptions) -> set[str]:
    """Of the columns that flags give a use for each image."""
    return set(map(key, (*options.placing_columns.values(), *options.source.keep_columns)))


def class_column(
    table: Table, found: ObjectColumns, image: str, options: TableOptions
) -> str | None:
    """None where every object is of one class."""
    if flagged := options.source.label_column:
        if len(flagged) > 1:
            raise InputError("an object has one class: give --label-column once")
        return columns.find(table, flagged[0], "--label-column")
    taken = {*map(key, (image, *found.shape)), *flagged_keys(options)}
    free = [n for n in table.names if key(n) not in taken and table.sample(n)]
    usual = [n for n in free if key(n) in vocabulary.LABEL_COLUMNS - {"y"}]
    if len(usual) == 2 and {key(n)[-2:] == "id" for n in usual} == {True, False}:
        usual = [n for n in usual if key(n)[-2:] != "id"]  # class_name beside class_id
    others = [
        n for n in free if not _SIZES.fullmatch(key(n)) and not columns.is_bookkeeping(table, n)
    ]
    others = [n for n in others if key(n) not in vocabulary.SPLIT_COLUMNS | _STATES]
    others = [n for n in others if not any(map(_FRACTION.fullmatch, table.sample(n)))]  # a score
    if len(candidates := usual or others) > 1:
        raise undecided(
            f"can't tell which column of {table.name} is the objects' class\n"
            f"  it could be {listed(candidates)}",
            "label",
            ", or if there is one class, store the others with --keep-columns",
        )
    return candidates[0] if candidates else None


def lists_objects(path: str, options: TableOptions) -> bool:
    try:
        return is_of_objects(table_formats.load(path, options, HEAD), options)
    except InputError:  # which reading it as any other table will report
        return False


def is_of_objects(table: Table, options: TableOptions) -> bool:
    """Whether a table can only be of objects: with one row an image, it may be of classes."""
    try:
        if not (found := find(table, options)):
            return False
        image = image_column(table, found, options)
        has_class = _has_a_label(table, found, image, options)
    except InputError:  # which reading it as any other table will report
        return False
    shapes = defaultdict(set)
    for name, *shape in table.cells[[image, *found.shape]].iloc[:HEAD].itertuples(index=False):
        shapes[name].add(tuple(shape))
    several = any(len(one) > 1 for name, one in shapes.items() if name)
    return found.are_runs or several or not has_class


def _has_a_label(table: Table, found: ObjectColumns, image: str, options: TableOptions) -> bool:
    """Whether anything but the boxes could be a label of the whole image."""
    taken = {*map(key, (image, *found.shape)), *flagged_keys(options), *vocabulary.SPLIT_COLUMNS}
    others = (n for n in table.names if key(n) not in taken | vocabulary.FILE_COLUMNS)
    return bool(options.source.label_column or any(map(table.sample, others)))


@dataclass(frozen=True)
class RowShapes:
    shape: Callable[[int, str], Shape | None]  # of a row, by its place and its class
    note: str
    relative: bool = False
    size: Callable[[int], Size | None] = lambda _: None  # of a row's image, as it's declared


def row_shapes(table: Table, found: ObjectColumns, options: SourceOptions) -> RowShapes:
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

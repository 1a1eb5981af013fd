"""Which columns of a table hold a box or run lengths, and which the image and the class."""

import contextlib
import re
from dataclasses import dataclass

from foldpack.planning.sources import columns, table_formats
from foldpack.planning.sources.cell_table import HEAD, Table, TableOptions
from foldpack.records import vocabulary
from foldpack.records.annotations import spelling
from foldpack.records.errors import InputError, undecided
from foldpack.records.vocabulary import key
from foldpack.records.wording import listed

_PREFIX = r"(b?box|roi)?"
_WIDTH, _HEIGHT = r"w|(b?box)?width|b?boxw", r"h|(b?box)?height|b?boxh"
_START = "xmin|minx|x1|left|xtl", "ymin|miny|y1|top|ytl"
_END = "xmax|maxx|x2|right|xbr", "ymax|maxy|y2|bottom|ybr"
_CENTRE = "cx|xc|xcent(er|re)|cent(er|re)x", "cy|yc|ycent(er|re)|cent(er|re)y"
_FOURS = {  # the first that a table has all four of
    "xyxy": (*_START, *_END),
    "center_xywh": (*_CENTRE, _WIDTH, _HEIGHT),
    "xywh": ("x|xmin|x1|left", "y|ymin|y1|top", _WIDTH, _HEIGHT),
}
_ONE_CELL = ("bbox", "box", "boundingbox")
_RUNS = ("encodedpixels", "rle", "rlemask", "maskrle", "segmentation", "annotation", "encoding")
_ARE_RUNS = re.compile(r"-1|\d+ \d+( \d+ \d+)*")
_WORD = re.compile(r'[^\s\[\],"]+')
MARKS = {"iscrowd": "crowd", "difficult": "difficult"}  # a column's key, and the field of a Shape
_FACTS = "(image|img)?(width|height)|area|source|conf(idence)?|score|pose|truncated|occluded"
_NO_CLASS = re.compile("|".join([_FACTS, *MARKS, *vocabulary.SPLIT_COLUMNS]))
_FRACTION = re.compile(r"\d*[.,]\d*[1-9]\d*")


@dataclass(frozen=True)
class ObjectColumns:
    shape: tuple[str, ...]  # four of a box, or one
    box_format: str | None = None  # as the names imply
    are_runs: bool = False


def find(table: Table, options: TableOptions) -> ObjectColumns | None:
    if named := options.source.box_columns:
        return ObjectColumns(tuple(columns.find(table, name, "--box-columns") for name in named))
    for name in table.names:
        cells = [" ".join(words) for words in map(_WORD.findall, table.sample(name)) if words]
        are_runs = cells and spelling.mostly(cells, lambda c: bool(_ARE_RUNS.fullmatch(c)))
        is_named = key(name) in _RUNS[:4] and (are_runs or not cells)
        if is_named or (key(name) in _RUNS and are_runs and max(map(len, cells)) > 20):
            return ObjectColumns((name,), are_runs=True)
    for box_format, patterns in _FOURS.items():
        whole = (re.compile(f"{_PREFIX}({pattern})") for pattern in patterns)
        each = [[name for name in table.names if one.fullmatch(key(name))] for one in whole]
        # Beside `w`, `width` is the image's.
        each = [[n for n in names if key(n) not in ("width", "height")] or names for names in each]
        if all(len(names) == 1 for names in each):
            return ObjectColumns(tuple(names[0] for names in each), box_format)
    cell = [name for name in table.names if key(name) in _ONE_CELL]
    return ObjectColumns((cell[0],)) if len(cell) == 1 else None


def image_column(table: Table, found: ObjectColumns, options: TableOptions) -> str:
    flagged = options.source.image_column
    joint = [n for n in table.names if re.fullmatch(r"image(id)?(class|label)(id)?", key(n))]
    return joint[0] if joint and not flagged else columns.image_column(table, flagged, found.shape)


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
    others = [n for n in free if not columns.is_bookkeeping(table, n)]
    others = [n for n in others if not _NO_CLASS.fullmatch(key(n))]
    others = [n for n in others if not any(map(_FRACTION.fullmatch, table.sample(n)))]  # a score
    if len(candidates := usual or others) > 1:
        problem = f"can't tell which column of {table.name} is the objects' class"
        otherwise = ", or if there is one class, store the others with --keep-columns"
        raise undecided(f"{problem}\n  it could be {listed(candidates)}", "label", otherwise)
    return candidates[0] if candidates else None


def lists_objects(path: str, options: TableOptions) -> bool:
    with contextlib.suppress(InputError):  # which reading it as any other table will report
        return is_of_objects(table_formats.load(path, options, HEAD), options)
    return False


def is_of_objects(table: Table, options: TableOptions) -> bool:
    """Whether a table can only be of objects: with one row an image, it may be of classes."""
    try:
        if not (found := find(table, options)):
            return False
        image = image_column(table, found, options)
    except InputError:  # which reading it as any other table will report
        return False
    head = table.cells[[image, *found.shape]].iloc[:HEAD].drop_duplicates().iloc[:, 0]
    taken = {*map(key, (image, *found.shape)), *flagged_keys(options), *vocabulary.SPLIT_COLUMNS}
    others = (n for n in table.names if key(n) not in taken | vocabulary.FILE_COLUMNS)
    has_label = options.source.label_column or any(map(table.sample, others))
    return found.are_runs or not head[head != ""].is_unique or not has_label

"""A table with a row for each box, or for each of Kaggle's run-length masks."""

import contextlib
import functools
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from foldpack.planning.sources import tables
from foldpack.planning.sources.annotated import figures, layouts
from foldpack.planning.sources.annotated.figures import ONLY_CLASS, in_number_order, numbers
from foldpack.planning.sources.annotated.source import AnnotatedImage, AnnotatedSource, Contents
from foldpack.planning.sources.cell_table import HEAD, Table, texts
from foldpack.planning.sources.locating import finds_first
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.rows import where
from foldpack.planning.sources.tables import TableSource, box_columns
from foldpack.planning.sources.tables.box_columns import ObjectColumns
from foldpack.records import storage, vocabulary
from foldpack.records.annotations import spelling
from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.drawing import REPEATED, Drawing, Shape
from foldpack.records.annotations.spatial.kinds import INSTANCES, MASK
from foldpack.records.errors import InputError
from foldpack.records.images.geometry import Size
from foldpack.records.options import SourceOptions, box_formats
from foldpack.records.vocabulary import key
from foldpack.records.wording import listed, quoted

_CLASS_IN_ID = re.compile(r"(.*\.\w{3,4})_([^/]+)")  # as in a.jpg_3
_NOTHING = spelling.MISSING | {"", "[]", "-1"}
_AROUND_WORDS = str.maketrans(dict.fromkeys("[](),;\"'", " "))
_SHARES = 1.5  # boxes whose numbers are all below this aren't in pixels

_Own = tuple[dict[str, list[str]], dict[str, str]]  # each column's cells, and each id's fault
Four = list[float] | None  # a row's numbers: none of them if it has no box, None if unreadable


@dataclass(frozen=True)
class ObjectTableSource(AnnotatedSource):
    title = "a table"
    flags = ("--box-format", "--box-columns", "--run-order", "--label-column")
    source: TableSource = field(kw_only=True)

    @classmethod
    def find(cls, spec: SourceSpec) -> Self | None:
        found = tables.SplitTablesSource.recognise(spec) or TableSource.recognise(spec)
        if not spec.options.source.label_column:  # no other format of annotations is left to try
            for path in found.files if found else _unread_exports(spec):
                start = layouts.start_of(path, (".json", ".csv", ".txt"))
                layouts.refuse_other_tool(path, start)
        if not found:
            return None
        each = (box_columns.lists_objects(path, spec.table_options) for path in found.files)
        return cls(spec, source=found) if spec.asks_for_shapes or any(each) else None

    def column_names(self) -> list[str]:
        return self.source.column_names()

    def check(self) -> None:
        self._refuse_other_flags()
        table, roles = self._table(scanned := self.read(self.spec.path, HEAD))
        if len(scanned.first_rows) < HEAD:  # in a longer table, they may be further down
            self.spec.search(table, roles.image)

    def _load(self, most: int | None) -> tuple[Table, ObjectColumns, str, list[str]]:
        """All the tables as one, its columns of shapes and of images, and each row's split."""
        options, parts = self.spec.table_options, self.source.scan(self.source.files, most)
        if not (found := box_columns.find(first := parts[0], options)):
            raise InputError(
                f"{first.name} has no columns of boxes or run lengths\n"
                f"  its columns are {listed(first.names)}\n"
                "  name a box's four with --box-columns, and say what they are with --box-format"
            )
        image = box_columns.image_column(first, found, options)
        if not isinstance(self.source, tables.SplitTablesSource):
            return first, found, image, [""] * len(first.cells)
        frames, splits = [], []
        for part in parts:
            if lacking := sorted({image, *found.shape} - set(part.names)):
                raise InputError(f"{part.name} lacks {listed(lacking)}, as {first.name} has")
            ids, folder = part.cells[image], storage.name(storage.parent(part.files[0]))
            frames.append(part.cells.assign(**{image: ids.where(ids == "", f"{folder}/" + ids)}))
            splits += [vocabulary.folder_split(folder) or ""] * len(ids)
        return tables.end_to_end(self.spec, parts, frames), found, image, splits

    def read(self, partition: str, most: int | None = None) -> Contents:
        options, (table, found, image, splits) = self.spec.table_options, self._load(most)
        label = box_columns.class_column(table, found, image, options)
        ids, classes = _ids_and_classes(table, image, label)
        shapes, sizes, box_format = _shapes(table, found, classes, options.source)
        rows, members = table.cells.index.tolist(), defaultdict(list)
        for at, id_ in enumerate(ids):
            members[id_ or at].append(at)
        free = [name for name in table.names if name not in (image, label, *found.shape)]
        own, faults = self._image_columns(table, ids, free, image)
        scanned = Contents(self._root(table, ids), files=table.files, image_column=image)
        several, overlapping = False, ""
        for places in members.values():
            # In an order of their own, so that sorting the table changes no record.
            drawn = sorted(filter(None, (shapes[at] for at in places)), key=_order)
            drawn, first = figures.with_repeats_marked(drawn), places[0]
            names = [shape.name for shape in drawn if shape.fate != REPEATED]
            several |= len(set(names)) < len(names)
            runs = [shape.region for shape in drawn if shape.region and not shape.fate]
            if len(runs) > 1 and not (several or overlapping) and regions.runs_overlap(runs):
                overlapping = ids[first]
            size = max(filter(None, (sizes[at] for at in places)), default=None)
            columns = {name: column[first] for name, column in own.items()}
            entry = AnnotatedImage(ids[first], splits[first], columns=columns)
            entry = entry.drawn(Drawing(drawn, box_formats.is_relative(box_format), size))
            scanned.entries.append(entry._replace(fault=faults.get(entry.name, "")))
        scanned.table = table
        scanned.first_rows = {rows[at]: rows[p[0]] for p in members.values() for at in p}
        note = f"{listed(found.shape)} as {box_format}"
        if found.are_runs:
            way = "along the rows" if options.source.run_order == "rows" else "down the columns"
            note = f"run lengths in {found.shape[0]}, {way}"
            scanned.kind = INSTANCES if several or overlapping else MASK
            scanned.classes = in_number_order(set(classes) - {""})
            if overlapping and not several and not options.source.label_kind:
                scanned.warnings = (
                    f"classes overlap, as in {overlapping}, which one mask can't hold\n"
                    "  --label-kind instances keeps a mask for each, and mask paints the later "
                    "class over the earlier",
                )
        notes = note, label and f"classes in {label}", *table.notes
        scanned.notes = ("; ".join(filter(None, notes)),)
        return scanned

    def _root(self, table: Table, ids: list[str]) -> str:
        """Exports often keep their images in a folder `images` beside the table."""
        inner, first = storage.join(table.folder, "images"), texts(ids[:HEAD])
        if self.spec.options.source.images or not storage.is_folder(inner):
            return table.folder
        finders = (self.spec.finder(root) for root in (table.folder, inner))
        return next((one.root for one in finders if finds_first(first, one)), table.folder)

    def _image_columns(self, table: Table, ids: list[str], free: list[str], image: str) -> _Own:
        """The columns that are about an image, and a fault where its rows differ in one."""
        needed = {*box_columns.flagged_keys(self.spec.table_options), *vocabulary.SPLIT_COLUMNS}
        own = {}
        faults: dict[str, str] = {}
        for name in free:
            values = table.cells[name].groupby(ids).nunique().drop("", errors="ignore")
            differing = values.index[values > 1].tolist()
            if not differing or key(name) in needed:
                own[name] = table.cells[name].tolist()
                faults |= dict.fromkeys(differing, f"its rows differ under {name}")
        for name in where.words_in(self.spec.options.source.where):
            if name in table.names and name not in (*own, image):
                raise InputError(
                    f"--where chooses whole images, and {name} of {table.name} is about single "
                    "objects\n  to leave out objects, remove their rows from the table"
                )
        return own, faults


def _unread_exports(spec: SourceSpec) -> list[str]:
    """The files of a folder that might be another tool's labels of its images."""
    found = list(layouts.files_near(spec, ".json"))
    for above in (spec.path, *spec.split_folders()):
        if storage.is_folder(folder := storage.join(above, "labelTxt")):
            found += [storage.join(folder, n) for n in sorted(storage.children(folder).files)[:5]]
    return [] if not found or layouts.has_classes_of_its_own(spec) else found


def _order(shape: Shape) -> tuple[str, tuple[float, ...], str, str]:
    return shape.name, shape.box or (), shape.region, shape.said


def _ids_and_classes(table: Table, image: str, label: str | None) -> tuple[list[str], list[str]]:
    ids = table.cells[image].tolist()
    classes = table.cells[label].tolist() if label else [ONLY_CLASS] * len(ids)
    joint = [] if label else list(map(_CLASS_IN_ID.fullmatch, ids))
    if joint and all(m and vocabulary.names_an_image(m[1]) for m in joint[:HEAD]):
        classes = [m[2] if m else "" for m in joint]
        ids = [m[1] if m else id_ for m, id_ in zip(joint, ids, strict=True)]
    return ids, list(map(functools.cache(spelling.canonical), classes))


def _shapes(
    table: Table, found: ObjectColumns, classes: list[str], options: SourceOptions
) -> tuple[list[Shape | None], list[Size | None], str]:
    """Each row's shape and its image's declared size; and the format, if they are boxes."""
    if (unwanted := "--box-format" if found.are_runs else "--run-order") in options.shape_flags:
        held = "run lengths" if found.are_runs else "boxes"
        raise InputError(f"{table.name} holds {held}, so {unwanted} has no use: drop it")
    cells = table.cells[list(found.shape)].to_numpy(object).tolist()
    sides = _size_columns(table, found)
    numeric = [*sides, *found.shape] if len(found.shape) == 4 else sides
    every = sorted({cell for name in numeric for cell in table.cells[name].unique().tolist()})
    what, box_format = f"{listed(numeric)} of {table.name}", ""
    number = spelling.number_reader(every, options.decimal_mark, what)

    @functools.cache
    def size(*row: str) -> Size | None:
        width, height = map(number, row) if row else (0, 0)
        return (round(width), round(height)) if 1 <= width < 1e9 and 1 <= height < 1e9 else None

    sizes = list(itertools.starmap(size, table.cells[sides].to_numpy(object)))
    if found.are_runs:
        order = regions.RUN_ORDERS[options.run_order]
        shapes = [_runs(name, cell, order) for name, (cell,) in zip(classes, cells, strict=True)]
    else:
        head = [_four(row, number) for row in cells[:HEAD]]
        box_format = options.box_format or _box_format(table, found, head)
        pairs = zip(classes, cells, strict=True)
        shapes = [_box(name, row, _four(row, number), box_format) for name, row in pairs]
        extents = [(s, one.box) for s, one in zip(sizes, shapes[:HEAD], strict=False) if s and one]
        fits = [math.dist(s, (b[2] - b[0], b[3] - b[1])) < 3 for s, b in extents if b]
        if 2 * sum(fits) > len(fits):  # so those are the boxes' sizes, and not the images'
            sizes = [None] * len(sizes)
    for at in np.flatnonzero(table.cells.index.isin(table.overfull)).tolist():
        why = f"row {table.cells.index[at]} has too many cells"
        shapes[at] = Shape.unreadable(classes[at] or "?", why)
    for name in (name for name in table.names if key(name) in box_columns.MARKS):
        for shape, cell in zip(shapes, table.cells[name].tolist(), strict=True):
            if shape:
                setattr(shape, box_columns.MARKS[key(name)], spelling.mark(cell) == 1)
    return shapes, sizes, box_format


def _box(name: str, row: Iterable[str], four: Four, box_format: str) -> Shape | None:
    if four is None:
        return Shape.unreadable(name or "?", " ".join(row))
    if not any(four):
        return None
    if not name:
        return Shape.unreadable("?", f"{' '.join(row)}: it has no class")
    return Shape(name, box_formats.to_corners(box_format, *four))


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


def _four(row: Sequence[str], number: Callable[[str], float]) -> Four:
    if all(cell.lower() in _NOTHING for cell in row):
        return []
    with contextlib.suppress(ValueError):
        if len(read := numbers(_words(row[0]) if len(row) == 1 else map(number, row))) == 4:
            return read
    return None


def _box_format(table: Table, found: ObjectColumns, fours: list[Four]) -> str:
    head = [four for four in fours if four and any(four)]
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
    pairs = ((f"{start}width", f"{start}height") for start in ("image", "img", ""))
    return next(([free[w], free[h]] for w, h in pairs if w in free and h in free), [])

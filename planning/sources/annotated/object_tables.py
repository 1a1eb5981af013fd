"""A table with a row for each box, or for each of Kaggle's run-length masks."""

import dataclasses
import itertools
import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Self

import pandas as pd

from foldpack.planning.sources import table_formats, tables
from foldpack.planning.sources.annotated import recognising, table_columns
from foldpack.planning.sources.annotated.entries import AnnotatedImage, AnnotatedImages
from foldpack.planning.sources.annotated.figures import ONLY_CLASS, in_number_order
from foldpack.planning.sources.annotated.source import AnnotatedSource
from foldpack.planning.sources.annotated.table_columns import CLASS_IN_ID, ObjectColumns
from foldpack.planning.sources.cell_table import HEAD, Table, texts
from foldpack.planning.sources.locating import Finder
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.tables import in_folders, probing
from foldpack.records import storage, vocabulary
from foldpack.records.annotations import spelling
from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.drawing import REPEATED, Drawing, Shape
from foldpack.records.annotations.spatial.objects import INSTANCES
from foldpack.records.annotations.spatial.pixel_classes import MASK
from foldpack.records.errors import InputError
from foldpack.records.format.rows import TEXT
from foldpack.records.wording import listed


@dataclass(frozen=True)
class ObjectTableSource(AnnotatedSource):
    name, title = "object_table", "a table"
    flags = ("--box-format", "--box-columns", "--run-order", "--label-column")
    files: tuple[tuple[str, str], ...]  # each with its split's folder

    @classmethod
    def find(cls, spec: SourceSpec) -> Self | None:
        options = spec.table_options
        if not spec.is_folder:
            files = [(spec.path, "")]
        elif found := in_folders.split_tables(spec.path, options, spec.output):
            files = [(path, folder) for folder, path in sorted(found.items()) if path]
        else:
            files = [(own, "")] if (own := in_folders.own_table(spec.path, options)) else []
        if not options.source.label_column:  # no other format of annotations is left to try
            recognising.refuse_other_tools([path for path, _ in files] or _unread_exports(spec))
        if recognising.is_asked(spec):
            return cls(spec, tuple(files)) if files else None
        is_one = any(table_columns.lists_objects(path, options) for path, _ in files)
        return cls(spec, tuple(files)) if is_one else None

    def column_names(self) -> list[str]:
        return self._table(self.files[0][0], HEAD).names

    def _table(self, path: str, most: int | None) -> Table:
        return table_formats.load(path, self.spec.table_options, most)

    def check(self) -> None:
        self._refuse_other_flags()
        scanned = self._scan(HEAD)
        loaded = self._joined_table(scanned, [""] * len(scanned.entries))
        if len(scanned.first_rows) < HEAD:  # in a longer table, they may be further down
            tables.check_images(self.spec, loaded.table, loaded.columns)

    def read(self, partition: str) -> AnnotatedImages:
        return self._scan(None)

    def _load(self, most: int | None) -> tuple[Table, ObjectColumns, str, list[str]]:
        """All the tables as one, its columns, and each row's split."""
        options = self.spec.table_options
        parts = [self._table(path, most) for path, _ in self.files]
        if not (found := table_columns.find(first := parts[0], options)):
            raise InputError(
                f"{first.name} has no columns of boxes or run lengths\n"
                f"  its columns are {listed(first.names)}\n"
                "  name a box's four with --box-columns, and say what they are with --box-format"
            )
        image = table_columns.image_column(first, found, options)
        if not self.files[0][1]:
            return first, found, image, [""] * len(first.cells)
        frames = []
        splits: list[str] = []
        overfull: list[int] = []
        for part, (_, folder) in zip(parts, self.files, strict=True):
            if lacking := {image, *found.shape} - set(part.names):
                raise InputError(
                    f"{part.name} lacks {listed(sorted(lacking))}, as {first.name} has"
                )
            ids = part.cells[image]
            frames.append(part.cells.assign(**{image: ids.where(ids == "", f"{folder}/" + ids)}))
            overfull += [
                n for n, row in enumerate(ids.index, len(splits) + 1) if row in part.overfull
            ]
            splits += [vocabulary.folder_split(folder) or ""] * len(ids)
        cells = pd.concat(frames).fillna("").astype(TEXT)
        cells.index = pd.RangeIndex(1, len(cells) + 1, name="row")
        skipped = tuple(line for part in parts for line in part.skipped)
        whole = Table(storage.shown(self.spec.path), cells, self.spec.path, skipped=skipped)
        whole = dataclasses.replace(whole, files=tuple(path for path, _ in self.files))
        return dataclasses.replace(whole, overfull=tuple(overfull)), found, image, splits

    def _scan(self, most: int | None) -> AnnotatedImages:
        options = self.spec.table_options
        table, found, image, splits = self._load(most)
        label = table_columns.class_column(table, found, image, options)
        ids = table.cells[image].tolist()
        classes = table.cells[label].tolist() if label else [ONLY_CLASS] * len(ids)
        joint = [CLASS_IN_ID.fullmatch(id_) for id_ in ids] if not label else []
        if joint and all(m and vocabulary.names_an_image(m[1]) for m in joint[:HEAD]):
            classes = [m[2] if m else "" for m in joint]
            ids = [m[1] if m else id_ for m, id_ in zip(joint, ids, strict=True)]
        spelled = {cell: spelling.canonical(cell) for cell in set(classes)}
        classes = [spelled[cell] for cell in classes]
        read = table_columns.row_shapes(table, found, options.source)
        rows, crowded = table.cells.index.tolist(), set(table.overfull)
        members = defaultdict(list)
        for at, id_ in enumerate(ids):
            members[id_ or at].append(at)
        own, faults = self._image_columns(table, ids, image, {label, *found.shape})
        scanned = AnnotatedImages(
            self._root(table, ids), table=table, image_column=image, warnings=table.warnings
        )
        marks = _marks(table)
        several, overlapping = False, ""
        for places in members.values():
            shapes = [
                Shape.unreadable(classes[at] or "?", f"row {rows[at]} has too many cells")
                if rows[at] in crowded
                else read.shape(at, classes[at])
                for at in places
            ]
            for field, marked in marks.items():
                for at, shape in zip(places, shapes, strict=True):
                    if shape:
                        setattr(shape, field, marked[at])
            drawing = Drawing(_once_each(shapes), read.relative)
            drawing.size = max(filter(None, map(read.size, places)), default=None)
            names = [shape.name for shape in drawing.shapes if shape.fate != REPEATED]
            several |= len(set(names)) < len(names)
            first = places[0]
            runs = [shape.region for shape in drawing.shapes if shape.region and not shape.fate]
            if len(runs) > 1 and not (several or overlapping) and regions.runs_overlap(runs):
                overlapping = ids[first]
            columns = {name: column[first] for name, column in own.items()}
            entry = AnnotatedImage.of(ids[first], drawing, splits[first], columns)
            scanned.entries.append(entry._replace(fault=faults.get(entry.name, "")))
        scanned.first_rows = {rows[at]: rows[p[0]] for p in members.values() for at in p}
        if found.are_runs:
            scanned.kind = INSTANCES if several or overlapping else MASK
            if overlapping and not several and not options.source.label_kind:
                scanned.warnings += (
                    f"classes overlap, as in {overlapping}, which one mask can't hold\n"
                    "  --label-kind instances keeps a mask for each, and mask paints the later "
                    "class over the earlier",
                )
            scanned.classes = in_number_order(set(classes) - {""})
        notes = read.note, label and f"classes in {label}", *table.notes
        scanned.notes = ("; ".join(filter(None, notes)),)
        return scanned

    def _root(self, table: Table, ids: list[str]) -> str:
        """Exports often keep their images in a folder `images` beside the table."""
        inner, given = storage.join(table.folder, "images"), self.spec.options.source
        if given.images or not storage.is_folder(inner):
            return table.folder
        beside, inside = (
            Finder(root, False, given.strip_prefix, None, False) for root in (table.folder, inner)
        )
        first = texts(ids[:HEAD])
        is_inside = not probing.finds_first(first, beside) and probing.finds_first(first, inside)
        return inner if is_inside else table.folder

    def _image_columns(
        self, table: Table, ids: list[str], image: str, taken: set[str | None]
    ) -> tuple[dict[str, list[str]], dict[str, str]]:
        """The columns that are about an image, and a fault where its rows differ in one."""
        needed = {*table_columns.flagged_keys(self.spec.table_options), *vocabulary.SPLIT_COLUMNS}
        own = {}
        faults: dict[str, str] = {}
        for name in (name for name in table.names if name not in {image, *taken}):
            values = table.cells[name].groupby(ids).nunique().drop("", errors="ignore")
            differing = values.index[values > 1].tolist()
            if not differing or vocabulary.key(name) in needed:
                own[name] = table.cells[name].tolist()
                faults |= dict.fromkeys(differing, f"its rows differ under {name}")
        test = re.sub(r"'[^']*'|\"[^\"]*\"", "", self.spec.options.source.where or "")
        for name in table.names:
            if name not in (*own, image) and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", test):
                raise InputError(
                    f"--where chooses whole images, and {name} of {table.name} is about single "
                    "objects\n  to leave out objects, remove their rows from the table"
                )
        return own, faults


def _unread_exports(spec: SourceSpec) -> list[str]:
    """The files of a folder that might be another tool's labels of its images."""
    inner = [
        name for name in recognising.folders_in(spec, spec.path) if vocabulary.folder_split(name)
    ]
    found = list(recognising.files_near(spec, ".json"))
    for name in ("", *inner):
        if storage.is_folder(folder := storage.join(spec.path, posixpath.join(name, "labelTxt"))):
            found += [storage.join(folder, n) for n in sorted(storage.children(folder).files)[:5]]
    return [] if not found or recognising.has_classes_of_its_own(spec) else found


def _marks(table: Table) -> dict[str, list[bool]]:
    """By the field of a `Shape`, whether each row has that mark."""
    return {
        field: [spelling.mark(cell) == 1 for cell in table.cells[name].tolist()]
        for name in table.names
        if (field := table_columns.MARKS.get(vocabulary.key(name)))
    }


def _once_each(shapes: list[Shape | None]) -> list[Shape]:
    """In an order of their own, so that sorting the table changes no record."""
    found = sorted(filter(None, shapes), key=lambda s: (s.name, s.box or (), s.region, s.said))
    for before, shape in itertools.pairwise(found):
        if (before.name, before.box, before.region) == (shape.name, shape.box, shape.region):
            shape.fate = shape.fate or REPEATED
    return found

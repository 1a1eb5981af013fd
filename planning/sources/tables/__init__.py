"""Label tables as sources: one table, a glob of them, or one in each split's folder."""

import bisect
import dataclasses
import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from foldpack.planning.sources import columns, table_formats
from foldpack.planning.sources.cell_table import HEAD, Table, TableOptions, numbered
from foldpack.planning.sources.columns import Columns
from foldpack.planning.sources.folder_files import Folder, is_clutter
from foldpack.planning.sources.protocol import Source, SourceRows, SourceSpec
from foldpack.planning.sources.rows.interpreting import interpret
from foldpack.planning.sources.size_limits import check_rows
from foldpack.planning.sources.tables import box_columns
from foldpack.records import annotations, storage, vocabulary
from foldpack.records.annotations.spelling import mostly
from foldpack.records.errors import InputError
from foldpack.records.format import rows
from foldpack.records.wording import counted, listed

_WILDCARD = re.compile(r"[*?\[]")
_USUAL = re.compile(r"_?(classes|labels?|metadata|annotations)\.", re.IGNORECASE)


@dataclass(frozen=True)
class TableSource(Source):
    """A table's file, a folder that its own table labels, or rows that lie in no file."""

    files: tuple[str, ...]
    given: Table | None = None

    @classmethod
    def recognise(cls, spec: SourceSpec) -> Self | None:
        file = own_table(spec.path, spec.table_options) if spec.is_folder else spec.path
        return cls(spec, (file,)) if file else None

    def check(self) -> None:
        for most in (HEAD, None):  # the rest may clear a doubt, and only a failing run pays for it
            table, roles = self._with_roles(self.scan(self.files, most))
            try:
                self.spec.search(table, roles.image)
                read = interpret(table, roles, self.spec.table_options)
                read.check_one_test_split(self.spec.options.source)
                return
            except InputError:
                if not most or len(table.cells) < HEAD:
                    raise

    def column_names(self) -> list[str]:
        return self.scan(self.files, 1)[-1].names

    def partitions(self) -> list[tuple[str, ...]]:
        return [self.files]

    def scan(self, partition: Sequence[str], most: int | None = None) -> list[Table]:
        """With `most`, only the head of each."""
        options = self.spec.table_options
        return [self.given or table_formats.load(f, options, most and HEAD) for f in partition]

    def cells(self, scans: Sequence[list[Table]]) -> pd.DataFrame:
        return self._as_one(list(itertools.chain(*scans))).cells

    def rows(self, scans: Sequence[list[Table]]) -> SourceRows:
        table, roles = self._with_roles(list(itertools.chain(*scans)))
        read = interpret(table, roles, self.spec.table_options)
        return dataclasses.replace(read, search=self.spec.search(table, roles.image))

    def _as_one(self, tables: list[Table]) -> Table:
        (table,) = tables
        where = (f"in {table.name}",) if self.spec.is_folder else ()
        return dataclasses.replace(table, notes=(*where, *table.notes))

    def _with_roles(self, tables: list[Table]) -> tuple[Table, Columns]:
        table, options = self._as_one(tables), self.spec.table_options
        return columns.from_ids(table, columns.choose(table, options), options)


class SplitTablesSource(TableSource):
    """A folder of splits, each with a table beside its images."""

    @classmethod
    def recognise(cls, spec: SourceSpec) -> Self | None:
        if not spec.is_folder or spec.options.source.labels_from_paths:  # which spares a listing
            return None
        found = (own_table(split, spec.table_options) for split in spec.split_folders())
        return cls(spec, files) if (files := tuple(filter(None, found))) else None

    def _as_one(self, tables: list[Table]) -> Table:
        return self._with_roles(tables)[0]

    def _with_roles(self, tables: list[Table]) -> tuple[Table, Columns]:
        return columns.from_ids(*_of_splits(self.spec, tables), self.spec.table_options)


class TableGlobSource(TableSource):
    """Tables with the same columns, such as a database's export in many files."""

    @classmethod
    def recognise(cls, spec: SourceSpec) -> Self | None:
        path = spec.path
        is_glob = _WILDCARD.search(path) and path.lower().endswith(table_formats.EXTENSIONS)
        if not is_glob or spec.is_folder or storage.stat(path):
            return None
        found = (file.path for file in storage.glob(path))
        if not (files := tuple(file for file in found if not is_clutter(storage.name(file)))):
            raise InputError(f"no table matches {storage.shown(path)}\n  check the path")
        return cls(spec, files)

    def partitions(self) -> list[tuple[str, ...]]:
        return [(file,) for file in self.files]

    def scan(self, partition: Sequence[str], most: int | None = None) -> list[Table]:
        """With `most`, only the tables that hold about that many rows."""
        found: list[Table] = []
        for file in partition:
            found.append(table_formats.load(file, self.spec.table_options, most and HEAD, True))
            if most and sum(len(table.cells) for table in found) >= most:
                break
        return found

    def _as_one(self, tables: list[Table]) -> Table:
        path, options = self.spec.path, self.spec.table_options
        first, *others = filled = [table for table in tables if len(table.cells)] or tables
        for table in (table for table in others if set(table.names) != set(first.names)):
            raise InputError(
                f"{table.name} has the columns {listed(table.names)}, and {first.name} has "
                f"{listed(first.names)}\n  give every table the same header, or narrow the glob"
            )
        table = dataclasses.replace(
            end_to_end(self.spec, tables, [table.cells for table in filled]),
            folder=storage.parent(_WILDCARD.split(path)[0] + "x"),
            unnamed=first.unnamed,
            notes=(counted(len(self.files), "table"), *first.notes),
        )
        table_formats.check_size(table, options.limits.max_cell_length)
        are_objects = self.spec.allows_shapes and box_columns.is_of_objects(table, options)
        if are_objects or self.spec.asks_for_shapes:
            remedy = f"join {table.name} into one table"
            raise InputError(f"a glob of tables can't give boxes or masks\n  {remedy}")
        return table


def own_table(folder: str, options: TableOptions) -> str | None:
    """The table that labels a folder's images. Beside class folders it needs a usual name."""
    if options.source.labels_from_paths:
        return None
    listing = storage.children(folder)
    names = (*listing.files, *(storage.relative(entry.path, folder) for entry in listing.unusable))
    found = [n for n in names if n.lower().endswith(table_formats.EXTENSIONS)]
    found = [name for name in found if not is_clutter(name)]
    is_image = vocabulary.is_image_name if listing.folders else vocabulary.names_an_image
    flat = any(map(is_image, listing.files))
    has_no_classes = all(map(vocabulary.is_container, listing.folders))
    may_be_any = flat or (has_no_classes and vocabulary.folder_split(storage.name(folder)))
    found = list(filter(_USUAL.match, found)) or (found if may_be_any else [])
    paths = [storage.join(folder, name) for name in found]
    fits = columns.names_images if flat or has_no_classes else _overrides_folders
    paths = [path for path in paths if fits(table_formats.load(path, options, HEAD), options)]
    if len(paths) > 1:
        raise InputError(
            f"{storage.shown(folder)} holds several tables: {listed(map(storage.name, paths))}\n"
            "  give the right one as the source, or move the others out"
        )
    return paths[0] if paths else None


def _overrides_folders(table: Table, options: TableOptions) -> bool:
    """Whether a table beside class folders plainly has images and labels, or a flag needs it."""
    if options.source.label_column or options.source.image_column:
        return True
    try:
        found = columns.choose(table, options)
    except InputError:
        return False
    labelled = len(found.labels) != 1 or vocabulary.key(found.labels[0]) in vocabulary.LABEL_COLUMNS
    return labelled and mostly(table.sample(found.image), re.compile(r"[/\\]").search)


def _of_splits(spec: SourceSpec, tables: list[Table]) -> tuple[Table, Columns]:
    """Join the splits' tables. A test split with no labels is left to be read as a folder."""
    options, shown, folders = spec.table_options, spec.shown, spec.split_folders()
    if options.source.images not in (None, spec.path):
        raise InputError(f"each split of {shown} has its images beside its table: drop --images")
    found, unlabelled = {storage.parent(table.files[0]): table for table in tables}, None
    for folder in folders:
        if table := found.get(folder):
            filled = [column for column in table.names if table.sample(column)]
            lacks_labels = len(filled) == 1 and annotations.are_wanted(options.source)
        else:
            lacks_labels = not Folder(folder).by_name().images.empty
        is_test = vocabulary.folder_split(storage.name(folder)) == "test"
        if lacks_labels and is_test and len(folders) > 1 and not unlabelled:
            unlabelled = folder
        elif lacks_labels and not table:
            raise InputError(
                f"{storage.shown(folder)} has no table, as the other splits do\n"
                "  add one, or move the folder out"
            )
    if not (parts := {storage.name(at): table for at, table in found.items() if at != unlabelled}):
        raise InputError(f"no table in {shown} has labels: give --label-kind none")
    roles = {name: columns.choose(table, options) for name, table in parts.items()}
    first = _with_all_labels(parts, roles)
    taken = {name for table in parts.values() for name in table.names}
    split = next(name for name in ("split", "folder", "split_folder") if name not in taken)
    frames = [_cells(n, table, roles[n], first, split, options) for n, table in parts.items()]
    joined = dataclasses.replace(
        end_to_end(spec, list(parts.values()), frames),
        derived=frozenset([split]),
        notes=(f"a table in each of {listed(f'{name}/' for name in parts)}",),
        test_folder=unlabelled,
    )
    return joined, first if options.folds.split_column else dataclasses.replace(first, split=split)


def end_to_end(spec: SourceSpec, tables: list[Table], frames: list[pd.DataFrame]) -> Table:
    """Tables as one, with these frames for their cells. The rows are numbered straight through."""
    name, cells = spec.shown, pd.concat(frames, ignore_index=True)
    for column in (column for column in cells if any(column not in frame for frame in frames)):
        cells[column] = cells[column].fillna("")
    check_rows(name, len(cells), spec.options.limits)
    is_overfull = np.concatenate([table.cells.index.isin(table.overfull) for table in tables])
    return Table(
        name,
        numbered(cells.astype(rows.TEXT)),
        spec.path,
        floats=frozenset().union(*(table.floats for table in tables)),
        overfull=tuple((np.flatnonzero(is_overfull) + 1).tolist()),
        skipped=tuple(line for table in tables for line in table.skipped),
        files=tuple(file for table in tables for file in table.files),
        places=functools.partial(_place, _line_runs(tables)),
    )


def _with_all_labels(parts: dict[str, Table], roles: dict[str, Columns]) -> Columns:
    """The first table's columns. A small split's 0/1 columns may lack a class of the others."""
    first = max(roles.values(), key=lambda found: len(found.labels))
    if len(first.labels) < 2:
        return first
    for name, found in roles.items():
        if not all(columns.holds_marks(parts[name], label) for label in found.labels):
            raise InputError(
                f"{parts[name].name} has its labels in column {found.labels[0]}, and another split "
                "in columns of 0 and 1\n  give all the tables one form"
            )
    labels = (label for found in (first, *roles.values()) for label in found.labels)
    return dataclasses.replace(first, labels=tuple(dict.fromkeys(labels)))


def _cells(
    name: str, table: Table, own: Columns, first: Columns, split: str, options: TableOptions
) -> pd.DataFrame:
    roles = ((one.image, one.group, one.fold, one.time, *one.kept) for one in (own, first))
    pairs = list(zip(*roles, strict=True))
    if len(first.labels) == 1:
        pairs.append((own.labels[0], first.labels[0]))
    if options.folds.split_column:
        pairs.append((own.split, first.split))
    renames = {old: new for old, new in pairs if old and new and old != new}
    cells = table.cells.drop(columns=list(renames.values()), errors="ignore")
    cells = cells.rename(columns=renames)
    ids = cells[first.image]
    if prefix := options.source.strip_prefix:
        ids = ids.str.removeprefix(prefix).str.lstrip("/\\")
    # Always prefixed, so that an id can't change when another split gains the same name.
    prefixed = ids.str.startswith((f"{name}/", f"{name}\\", "/")) | (ids == "")
    cells[first.image] = ids.where(prefixed, f"{name}/" + ids)
    cells[split] = vocabulary.folder_split(name)
    return cells.assign(**{label: "0" for label in first.labels if label not in cells})


def _line_runs(tables: list[Table]) -> list[tuple[int, int, str]]:
    """For each run of consecutive lines: its first row when joined, its first line, its table."""
    runs, row = [], 1
    for table in tables:
        lines = table.cells.index.to_numpy()
        starts = np.flatnonzero(np.diff(lines, prepend=-1) != 1).tolist()
        runs += [(row + at, int(lines[at]), table.name) for at in starts]
        row += len(lines)
    return runs


def _place(runs: list[tuple[int, int, str]], row: int) -> str:
    first, line, name = runs[bisect.bisect(runs, (row + 1,)) - 1]
    return f"{line + row - first} of {name}"

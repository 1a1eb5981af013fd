"""Which table labels a folder, and several tables as one."""

import bisect
import dataclasses
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from foldpack.planning.sources import columns, table_formats
from foldpack.planning.sources.cell_table import HEAD, Table, TableOptions, numbered
from foldpack.planning.sources.columns import Columns
from foldpack.planning.sources.folder_files import Folder
from foldpack.planning.sources.listing import is_clutter
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.size_limits import check_rows
from foldpack.records import annotations, storage, vocabulary
from foldpack.records.annotations.spelling import mostly
from foldpack.records.errors import InputError
from foldpack.records.format import rows
from foldpack.records.wording import listed

_USUAL = re.compile(r"_?(classes|labels?|metadata|annotations)\.", re.IGNORECASE)


class RowPlaces:
    """Names a row of joined tables by its own table and line."""

    def __init__(self, tables: Iterable[Table]) -> None:
        self._runs: list[tuple[int, int, str]] = []  # of consecutive lines: row, line and table
        row = 1
        for table in tables:
            lines = table.cells.index.to_numpy()
            starts = np.flatnonzero(np.diff(lines, prepend=-1) != 1).tolist()
            self._runs += [(row + at, int(lines[at]), table.name) for at in starts]
            row += len(lines)

    def __call__(self, row: int) -> str:
        first, line, name = self._runs[bisect.bisect(self._runs, (row + 1,)) - 1]
        return f"{line + row - first} of {name}"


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
    in_split = vocabulary.folder_split(storage.name(folder)) and all(
        map(vocabulary.is_container, listing.folders)
    )
    found = list(filter(_USUAL.match, found)) or (found if flat or in_split else [])
    paths = [storage.join(folder, name) for name in found]
    alone = flat or all(map(vocabulary.is_container, listing.folders))
    fits = columns.names_images if alone else _overrides_folders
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


def of_splits(spec: SourceSpec, tables: list[Table]) -> tuple[Table, Columns]:
    """Join the splits' tables. A test split with no labels is left to be read as a folder."""
    options, shown, folders = spec.table_options, storage.shown(spec.path), spec.split_folders()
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
    name, cells = storage.shown(spec.path), pd.concat(frames, ignore_index=True)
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
        places=RowPlaces(tables),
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
    pairs = [(own.image, first.image), (own.group, first.group), (own.fold, first.fold)]
    pairs.append((own.time, first.time))
    pairs += zip(own.kept, first.kept, strict=True)
    if len(first.labels) == 1:
        pairs.append((own.labels[0], first.labels[0]))
    if options.folds.split_column:
        pairs.append((own.split, first.split))
    renames = {old: new for old, new in pairs if old and new and old != new}
    cells = table.cells.drop(columns=list(renames.values()), errors="ignore").rename(
        columns=renames
    )
    ids = cells[first.image]
    if prefix := options.source.strip_prefix:
        ids = ids.str.removeprefix(prefix).str.lstrip("/\\")
    # Always prefixed, so that an id can't change when another split gains the same name.
    prefixed = ids.str.startswith((f"{name}/", f"{name}\\", "/")) | (ids == "")
    added = {
        first.image: ids.where(prefixed, f"{name}/" + ids),
        split: vocabulary.folder_split(name),
    }
    absent = {label: "0" for label in first.labels if label not in cells}
    return cells.assign(**added, **absent)

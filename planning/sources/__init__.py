"""From a source, which is a table, a folder or TFRecords, to its rows."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pandas as pd

from foldpack.planning.sources import columns, table_formats, tfrecords, walking
from foldpack.planning.sources.cell_table import BATCH, HEAD, Table, too_many_rows
from foldpack.planning.sources.columns import Columns
from foldpack.planning.sources.folders import layout
from foldpack.planning.sources.locating import Miss, add_files
from foldpack.planning.sources.protocol import SourceRows
from foldpack.planning.sources.rejects import usable
from foldpack.planning.sources.rows import class_files, kept, test_images
from foldpack.planning.sources.rows.interpreting import interpret
from foldpack.planning.sources.table_formats.parquet import spill
from foldpack.planning.sources.tables import in_folders, probing
from foldpack.records import annotations, storage
from foldpack.records.errors import InputError
from foldpack.records.format import rows
from foldpack.records.options import Options
from foldpack.records.storage import FileInfo

__all__ = ["check_source", "read_source", "read_table", "spill"]


@dataclass(frozen=True)
class _Opened:
    table: Table
    columns: Columns
    files: list[FileInfo] | None = None  # each row's file, if the rows came from a listing
    test_folder: str | None = None  # the source's own folder of unlabelled test images
    place: Callable[[int], str] = str


def read_source(
    source: str,
    options: Options,
    *,
    output: str | None = None,
    locate: bool = True,
    scratch: str | None = None,
) -> SourceRows:
    """Every row of the source, in its order, and then any unlabelled test images.

    Without `locate`, no image is looked for. `scratch` is for sources that must be unpacked.
    """
    if tfrecords.recognises(source, options, output):
        return tfrecords.read(source, options, output, locate, scratch)
    opened = _open_tables(source, options, output) or _open_folder(source, options, output)

    def add(frame: pd.DataFrame) -> None:
        if locate:
            add_files(frame, opened.files or _find(frame, opened, options, output))

    read = interpret(opened.table, opened.columns, options, add, opened.place)
    if opened.place is not str:
        _add_places(read.rows, opened.place)
    return test_images.add_test_images(read, opened.test_folder, options, output, locate)


def check_source(source: str, options: Options, *, output: str | None = None) -> None:
    """Raise quickly the InputError that a wrong path, column or flag would raise later."""
    if options.source.class_names:
        class_files.load(options.source.class_names)
    test_images.check_folder(options)
    if tfrecords.recognises(source, options, output):
        tfrecords.check(source, options, output)
        return
    head = _open_tables(source, options, output, HEAD)
    if head is None:
        layout.check_options(source, options)
        listing = storage.children(source)
        by_folder = not options.source.label_pattern and annotations.are_wanted(options.source)
        if not listing.folders and (by_folder or not listing.files):
            _open_folder(source, options, output)  # which says what is lacking
        return
    kept.check_names(head.columns.kept, head.table)
    try:
        _check(head, options, output)
    except InputError:
        if len(head.table.cells) < HEAD:
            raise
        # The rest of the table may clear the doubt, and only a failing run pays for reading it.
        _check(_open_tables(source, options, output) or head, options, output)


def read_table(source: str, options: Options) -> pd.DataFrame:
    """The table's own cells as text, indexed by `row`. A folder gives image, label and split."""
    if tfrecords.recognises(source, options, None):
        return tfrecords.read_table(source, options)
    if not _is_folder(source):
        return table_formats.load(source, options).cells
    return (_open_tables(source, options, None) or _open_folder(source, options, None)).table.cells


def _check(opened: _Opened, options: Options, output: str | None) -> None:
    _check_images(opened, options, output)
    # Which labels need a name depends on which images are there.
    unnamed = dataclasses.replace(options.source, class_names=None, keep_columns=())
    columns = dataclasses.replace(opened.columns, kept=())
    read = interpret(opened.table, columns, dataclasses.replace(options, source=unnamed))
    test_images.check_one_test_split(read, opened.test_folder, options)


def _is_folder(source: str) -> bool:
    return storage.stat(source) is None and storage.is_folder(source)


def _open_tables(
    source: str, options: Options, output: str | None, most: int | None = None
) -> _Opened | None:
    """Open a table, or the tables of a folder. None for a folder that has only images."""
    if _is_folder(source):
        if found := in_folders.split_tables(source, options, output):
            joined = in_folders.join(source, found, options, most)
            test = joined.unlabelled and storage.join(source, joined.unlabelled)
            return _Opened(joined.table, joined.columns, None, test, joined.place)
        if not (own := in_folders.own_table(source, options)):
            return None
        table = table_formats.load(own, options, most)
        table = dataclasses.replace(table, notes=(f"in {table.name}", *table.notes))
    else:
        table = table_formats.load(source, options, most)
    return _Opened(table, columns.settle(table, options))


def _open_folder(source: str, options: Options, output: str | None) -> _Opened:
    layout.check_options(source, options)
    contents = walking.list_images(source, (output, options.source.test_images))
    if len(contents.images) > options.limits.max_rows:
        raise too_many_rows(storage.shown(source), options.limits.max_rows)
    laid = layout.lay_out(source, contents, options)
    warnings = (*laid.table.warnings, *walking.about_others(contents.others, source))
    return _Opened(
        dataclasses.replace(laid.table, warnings=warnings),
        laid.columns,
        [contents.images[name] for name in laid.names],
        laid.unlabelled and storage.join(source, laid.unlabelled),
    )


def _check_images(opened: _Opened, options: Options, output: str | None) -> None:
    finder = probing.finder(opened.table, options.source, output, in_bulk=False)
    if not probing.finds_any(opened.table.column(opened.columns.image), finder):
        raise probing.not_found(opened.table, opened.columns.image, finder)


def _find(
    frame: pd.DataFrame, opened: _Opened, options: Options, output: str | None
) -> Iterator[FileInfo | Miss | None]:
    _check_images(opened, options, output)
    finder = probing.finder(opened.table, options.source, output, in_bulk=True)
    ids = frame["image_name"].where(usable(frame), "")
    finder.expect(ids)
    for start in range(0, len(ids), BATCH):
        for name in ids.iloc[start : start + BATCH].tolist():
            yield finder.find(name) if name else None


def _add_places(frame: pd.DataFrame, place: Callable[[int], str]) -> None:
    """Rows of joined tables are numbered straight through, so each reason says where to look."""
    pairs = zip(frame["reason"].tolist(), frame["row"].tolist(), strict=True)
    reasons = [reason and f"{reason} (row {place(row)})" for reason, row in pairs]
    frame["reason"] = pd.array(reasons, dtype=rows.TEXT)

"""The kinds of source, a module or folder each. Code elsewhere never asks which one it has."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from foldpack.planning.sources import archived, columns, folder_files, folders
from foldpack.planning.sources.annotated.coco import CocoSource
from foldpack.planning.sources.annotated.cvat import CvatSource
from foldpack.planning.sources.annotated.mask_files import MaskSource
from foldpack.planning.sources.annotated.object_tables import ObjectTableSource
from foldpack.planning.sources.annotated.sidecars import LabelMeSource, VocSource
from foldpack.planning.sources.annotated.source import stays_whole
from foldpack.planning.sources.annotated.yolo import YoloSource
from foldpack.planning.sources.cell_table import Table
from foldpack.planning.sources.folders import FolderSource
from foldpack.planning.sources.protocol import Source, SourceRows, SourceSpec
from foldpack.planning.sources.rows import class_names, corrections
from foldpack.planning.sources.sharded import parquet_images
from foldpack.planning.sources.sharded.parquet_images import ParquetImageSource
from foldpack.planning.sources.sharded.webdataset import WebDatasetSource
from foldpack.planning.sources.tables import SplitTablesSource, TableGlobSource, TableSource
from foldpack.planning.sources.tables.box_columns import is_of_objects
from foldpack.planning.sources.tfrecords import TFRecordSource, scan
from foldpack.records import annotations, storage
from foldpack.records.errors import InputError, UndecidedError
from foldpack.records.locator import Locator
from foldpack.records.names import GIVEN_ROWS
from foldpack.records.options import FoldOptions, SourceOptions
from foldpack.records.options.folds import NO_GROUPS

# The first to recognise a path reads it.
KINDS: tuple[type[Source], ...] = (
    ParquetImageSource,
    WebDatasetSource,
    TableGlobSource,
    TFRecordSource,
    MaskSource,
    CocoSource,
    YoloSource,
    VocSource,
    CvatSource,
    LabelMeSource,
    ObjectTableSource,
    SplitTablesSource,
    TableSource,
    FolderSource,
)
_NAMES_SAMPLED = 1000  # of each folder in a bucket, which is one request
# By how a locator's `wrapping` starts, what gives the image in its bytes.
_UNWRAP = {
    archived.WRAPPER: archived.unwrap,
    parquet_images.WRAPPER: parquet_images.unwrap,
    scan.WRAPPER: scan.unwrap,
}
_OF_LABELS = ("class_names", "label_separator", "decimal_mark", "blank_means", "minus_one_means")
_OF_SHAPES = ("annotation_frame", "unannotated")
_OF_TABLES = ("box_format", "box_columns", "run_order")


def recognise(spec: SourceSpec) -> Source:
    spec.stage()
    return _checked(spec) if spec.locate and spec.tars() else _kind_of(spec)


def check(spec: SourceSpec) -> None:
    """Raise quickly the InputError that a wrong path, column or flag would raise later."""
    if spec.tars():  # which can't be quick, so `recognise` checks them
        return
    with storage.glance(_NAMES_SAMPLED) as sample:
        try:
            _checked(spec)
            return
        except InputError:
            if not sample.is_cut:
                raise
    with storage.glance():  # the rest of a folder may clear the doubt
        _checked(spec)


def of_table(spec: SourceSpec, table: Table) -> Source:
    """The source of rows that lie in no file."""
    return _checked(spec, _kind_of(spec, table))


def _kind_of(spec: SourceSpec, table: Table | None = None) -> Source:
    annotations.stated(spec.options.source)  # which refuses flags that contradict it
    spec.stage()
    with storage.glance():
        spec = archived.without_wrapping(spec)
        found = (kind.recognise(spec) for kind in KINDS)
        return _kind_of_rows(spec, table) if table else next(filter(None, found))


def _kind_of_rows(spec: SourceSpec, table: Table) -> Source:
    """The rows are of objects where the same rows in a file would be."""
    if spec.options.source.masks:
        remedy = "give a table's file, or a folder, as the source"
        raise InputError(f"--masks can't go with the {GIVEN_ROWS}\n  {remedy}")
    rows = TableSource(spec, (spec.path,), table)
    if not spec.allows_shapes or stays_whole(spec):
        return rows
    are_objects = spec.asks_for_shapes or is_of_objects(table, spec.table_options)
    return ObjectTableSource(spec, source=rows) if are_objects else rows


def _checked(spec: SourceSpec, source: Source | None = None) -> Source:
    given = spec.options.source
    if given.class_names:
        class_names.load(given.class_names)
    if given.exclude:
        corrections.exclusions(given.exclude, spec.options.limits)
    folders.test_images_in(spec, given.test_images)
    (source := source or _kind_of(spec)).check()
    with _advising():
        for extra in extra_specs(spec, given.label_kind):
            check(extra)
        if given.test_images and (test := test_spec(spec, None)):
            check(test)
    return source


def scans_of(source: Source, partitions: Sequence[Any]) -> list[Any]:
    source.spec.stage()
    return list(storage.overlapped(source.scan, partitions, source.spec.path))


def rows_of(source: Source) -> SourceRows:
    """Scan a source in this process."""
    return source.rows(scans_of(source, source.partitions()))


def further_rows(spec: SourceSpec) -> SourceRows:
    """Of --test-table or --extra."""
    with _advising():
        return rows_of(recognise(spec))


def read_cells(spec: SourceSpec) -> pd.DataFrame:
    source = recognise(spec)
    return source.cells(scans_of(source, source.partitions()))


def image_in(data: bytes, locator: Locator) -> bytes:
    """The image file in what `locator.read()` gave."""
    if not locator.wrapping:
        return data
    return _UNWRAP[locator.wrapping.partition(":")[0]](data, locator)


def holds_images(folder: str) -> bool:
    """A folder of annotations may come without them."""
    return any(folder_files.is_image_file(storage.name(file.path)) for file in storage.walk(folder))


def _fitted(main: SourceSpec, path: str, source: SourceOptions) -> SourceSpec:
    """Give a further source the first one's column flags, as far as it has those columns."""
    given, theirs = main.options.source, main.options.folds
    unnamed = NO_GROUPS if theirs.named_group else theirs.group_column
    folds = FoldOptions(duplicates=theirs.duplicates, group_column=unnamed)
    time = theirs.time_column if path in given.extra and theirs.leaks == "drop" else None
    spec = replace(main, path=path).with_options(source=source, folds=folds)
    found, group = _kind_of(spec), theirs.named_group
    flagged = given.image_column, given.label_column, given.keep_columns, given.shape_flags, group
    names = found.column_names() if any(flagged) or time else []  # which may take reading all of it
    if "--mask-values" in found.flags:
        source = replace(source, mask_values=given.mask_values)

    def there(name: str | None) -> str | None:
        return name if name and columns.named_like(name, names) else None

    labels = given.label_column if annotations.are_wanted(source) else ()
    source = replace(
        source,
        image_column=there(given.image_column),
        label_column=labels if all(there(p) for n in labels for p in n.split(",")) else (),
        keep_columns=tuple(filter(there, given.keep_columns)),
    )
    is_alike = given.shape_flags and names and names == _kind_of(main).column_names()
    if is_alike and annotations.are_wanted(source):  # so it writes its boxes or runs the same way
        source = replace(source, **{n: getattr(given, n) for n in _OF_TABLES})
    folds = replace(folds, group_column=there(group) or unnamed, time_column=there(time))
    return spec.with_options(source=source, folds=folds)


def test_spec(main: SourceSpec, own_folder: str | None) -> SourceSpec | None:
    given = main.options.source
    if not given.test_table or not main.locate:
        return None
    source = SourceOptions(
        images=given.test_images or own_folder or given.images,
        label_kind=annotations.UNLABELLED.name,
        decimal_mark=given.decimal_mark,
    )
    return _fitted(main, given.test_table, source)


def extra_specs(main: SourceSpec, kind: str | None) -> Iterator[SourceSpec]:
    given = main.options.source
    for number, path in enumerate(given.extra if main.locate else ()):
        folders = given.extra_images
        source = SourceOptions(
            images=folders[number % len(folders)] if folders else None,
            label_kind=kind,
            **{name: getattr(given, name) for name in (*_OF_LABELS, *_OF_SHAPES)},
        )
        yield _fitted(main, path, source)


@contextlib.contextmanager
def _advising() -> Iterator[None]:
    """A further source has no column flags of its own, so advice to give one would mislead."""
    try:
        yield
    except UndecidedError as error:
        advice = "name its columns as the main source's are named"
        raise InputError(f"{error.problem}\n  {advice}") from None

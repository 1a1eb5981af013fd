"""The kinds of source, a module or folder each. Code elsewhere never asks which one it has."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from foldpack.planning.sources import (
    archived,
    folder_files,
    folders,
    given_rows,
    side_tables,
)
from foldpack.planning.sources.annotated.coco import CocoSource
from foldpack.planning.sources.annotated.cvat import CvatSource
from foldpack.planning.sources.annotated.mask_files import MaskSource
from foldpack.planning.sources.annotated.object_tables import ObjectTableSource
from foldpack.planning.sources.annotated.sidecars import LabelMeSource, VocSource
from foldpack.planning.sources.annotated.yolo import YoloSource
from foldpack.planning.sources.cell_table import Table
from foldpack.planning.sources.folders import FolderSource
from foldpack.planning.sources.protocol import Source, SourceRows, SourceSpec
from foldpack.planning.sources.rows import class_names, excluded
from foldpack.planning.sources.sharded import row_groups
from foldpack.planning.sources.sharded.parquet_images import ParquetImageSource
from foldpack.planning.sources.sharded.webdataset import WebDatasetSource
from foldpack.planning.sources.tables import SplitTablesSource, TableGlobSource, TableSource
from foldpack.planning.sources.tfrecords import TFRecordSource, scan
from foldpack.records import annotations, storage
from foldpack.records.errors import InputError
from foldpack.records.locator import Locator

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
    row_groups.WRAPPER: row_groups.unwrap,
    scan.WRAPPER: scan.unwrap,
}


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
    annotations.stated(spec.options.source)
    spec.stage()
    spec = archived.without_wrapping(spec)
    return _checked(spec, given_rows.source(spec, table))


def _kind_of(spec: SourceSpec) -> Source:
    annotations.stated(spec.options.source)  # which refuses flags that contradict it
    with storage.glance():
        spec = archived.without_wrapping(spec)
        return next(filter(None, (kind.recognise(spec) for kind in KINDS)))


def _checked(spec: SourceSpec, source: Source | None = None) -> Source:
    if spec.options.source.class_names:
        class_names.load(spec.options.source.class_names)
    if spec.options.source.exclude:
        excluded.load(spec.options.source.exclude, spec.options.limits)
    folders.check_test_folder(spec.options.source.test_images)
    (source := source or _kind_of(spec)).check()
    given = spec.options.source
    with side_tables.advising():
        for extra in side_tables.extra_specs(spec, given.label_kind, _kind_of):
            check(extra)
        if given.test_images and (test := side_tables.test_spec(spec, None, _kind_of)):
            check(test)
    return source


def scans_of(source: Source, partitions: Sequence[Any]) -> list[Any]:
    source.spec.stage()
    return list(storage.overlapped(source.scan, partitions, source.spec.path))


def rows_of(source: Source) -> SourceRows:
    """Scan a source in this process."""
    return source.rows(scans_of(source, source.partitions()))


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

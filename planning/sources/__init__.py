"""The kinds of source, a module or folder each. Code elsewhere never asks which one it has."""

import dataclasses
from functools import partial

import pandas as pd

from foldpack.planning.sources import (
    annotated,
    archived,
    finishing,
    given_rows,
    side_tables,
    unused,
    walking,
)
from foldpack.planning.sources.cell_table import Table
from foldpack.planning.sources.folders import FolderSource
from foldpack.planning.sources.protocol import (
    SlicedRows,
    Source,
    SourceParts,
    SourceRows,
    SourceSpec,
)
from foldpack.planning.sources.rows import class_files, excluded, submission
from foldpack.planning.sources.sharded.parquet_images import ParquetImageSource
from foldpack.planning.sources.sharded.webdataset import WebDatasetSource
from foldpack.planning.sources.table_globs import TableGlobSource
from foldpack.planning.sources.tables import SplitTablesSource, TableSource
from foldpack.planning.sources.tfrecords import TFRecordSource
from foldpack.planning.spreading import shelf as shelves
from foldpack.planning.spreading.rounds import Pending, after, finish
from foldpack.planning.spreading.shelf import Shelf
from foldpack.records import annotations, storage
from foldpack.records.errors import InputError
from foldpack.records.locator import Locator

# The first to recognise a path reads it.
KINDS: tuple[type[Source], ...] = (
    ParquetImageSource,
    WebDatasetSource,
    TableGlobSource,
    TFRecordSource,
    *annotated.KINDS,
    SplitTablesSource,
    TableSource,
    FolderSource,
)
_NAMES_SAMPLED = 1000  # of each folder in a bucket, which is one request
ROUNDS = 5  # the most that `in_parts` has
_UNWRAP = {kind.name: kind.unwrap for kind in KINDS} | {archived.NAME: archived.unwrap}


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
        class_files.load(spec.options.source.class_names)
    if spec.options.source.exclude:
        excluded.load(spec.options.source.exclude, spec.options.limits)
    submission.check_folder(spec.options)
    (source := source or _kind_of(spec)).check()
    given = spec.options.source
    with side_tables.advising():
        for extra in side_tables.extra_specs(spec, given.label_kind, _kind_of):
            check(extra)
        if given.test_images and (test := side_tables.test_spec(spec, None, _kind_of)):
            check(test)
    return source


def in_parts(source: Source, shelf: Shelf) -> Pending[SourceParts]:
    """Every row of the source, in its order; then any unlabelled test images, and extra rows."""
    (spec := source.spec).stage()
    work = submission.with_test_images(spec, shelf, source.sliced(shelf))
    if spec.locate and (spec.options.source.test_table or spec.options.source.extra):
        work = after(work, partial(_with_side_tables, spec, shelf))
    return after(work, partial(finishing.in_parts, spec, shelf))


def read(spec: SourceSpec) -> SourceRows:
    """The same rows as one table, read in this process."""
    found = finish(in_parts(recognise(spec), Shelf()))
    return SourceRows(shelves.read(found.parts), found.facts)


def _with_side_tables(spec: SourceSpec, shelf: Shelf, own: SlicedRows) -> SlicedRows:
    """This holds every row in one process."""
    spec.stage()
    read = own.whole()
    if test := side_tables.test_spec(spec, own.test_folder, recognise):
        read = side_tables.with_test_rows(read, _own_rows(test), test)
    for number, extra in enumerate(
        side_tables.extra_specs(spec, read.facts.annotation.name, recognise), 1
    ):
        read = side_tables.with_extra_rows(read, _own_rows(extra), extra, number, spec)
    # Tables that share a folder each list the others' images, and any stray.
    left = read.facts.unused
    named = left["entry"].isin(read.rows["path"].map(storage.shown)) | left.duplicated()
    again = named & left["kind"].isin([unused.UNLISTED, unused.UNANNOTATED])
    seen = read.facts.seen - int(again.sum())
    facts = dataclasses.replace(read.facts, unused=left[~again], seen=seen)
    return SlicedRows.of(SourceRows(read.rows, facts), shelf)


def _own_rows(spec: SourceSpec) -> SourceRows:
    with side_tables.advising():
        return finish(recognise(spec).sliced(Shelf())).whole()


def read_cells(spec: SourceSpec) -> pd.DataFrame:
    source = recognise(spec)
    return source.cells(list(storage.overlapped(source.scan, source.partitions(), spec.path)))


def image_in(data: bytes, locator: Locator) -> bytes:
    """The image file in what `locator.read()` gave."""
    if not locator.member:
        return data
    return _UNWRAP[locator.member.partition(":")[0]](data, locator)


def holds_images(folder: str) -> bool:
    """A folder of annotations may come without them."""
    return any(walking.is_image_file(storage.name(file.path)) for file in storage.walk(folder))

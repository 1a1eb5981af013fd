"""The kinds of source, a module or folder each. Code elsewhere never asks which one it has."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import pandas as pd

from foldpack.planning.sources import (
    annotated,
    archived,
    given_rows,
    side_tables,
    unused,
    walking,
)
from foldpack.planning.sources.cell_table import Table
from foldpack.planning.sources.folders import FolderSource
from foldpack.planning.sources.protocol import Source, SourceParts, SourceRows, SourceSpec
from foldpack.planning.sources.rows import class_files, excluded, kept, submission
from foldpack.planning.sources.sharded.parquet_images import ParquetImageSource
from foldpack.planning.sources.sharded.webdataset import WebDatasetSource
from foldpack.planning.sources.tables import SplitTablesSource, TableSource
from foldpack.planning.sources.tfrecords import TFRecordSource
from foldpack.planning.spreading.rounds import Pending, Round
from foldpack.planning.spreading.shelf import Shelf, rows_per_part
from foldpack.records import annotations, storage
from foldpack.records.errors import InputError
from foldpack.records.format.rows import TEST_IMAGES
from foldpack.records.locator import Locator
from foldpack.records.wording import counted

# The first to recognise a path reads it.
KINDS: tuple[type[Source], ...] = (
    ParquetImageSource,
    WebDatasetSource,
    TFRecordSource,
    *annotated.KINDS,
    SplitTablesSource,
    TableSource,
    FolderSource,
)
_NAMES_SAMPLED = 1000  # of each folder in a bucket, which is one request
ROUNDS = 1  # the most that `in_parts` has
_UNWRAP = {kind.name: kind.unwrap for kind in KINDS} | {archived.NAME: archived.unwrap}


def recognise(spec: SourceSpec) -> Source:
    archived.stage(spec)
    return _checked(spec) if spec.locate and archived.tars(spec) else _kind_of(spec)


def check(spec: SourceSpec) -> None:
    """Raise quickly the InputError that a wrong path, column or flag would raise later."""
    if archived.tars(spec):  # which can't be quick, so `recognise` checks them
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
    archived.stage(spec)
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


def scan(source: Source, partition: Any) -> Any:
    """Scan a partition, perhaps in another process than the one that recognised the source."""
    archived.stage(source.spec)
    return source.scan(partition)


def gather(source: Source, scans: Sequence[Any]) -> SourceRows:
    """Every row of the source, in its order; then any unlabelled test images, and extra rows."""
    spec = source.spec
    archived.stage(spec)
    own = source.rows(scans)
    read = submission.add_test_images(own, spec)
    if test := side_tables.test_spec(spec, own.test_folder, recognise):
        read = side_tables.with_test_rows(read, _own_rows(test), test)
    for number, extra in enumerate(
        side_tables.extra_specs(spec, read.facts.annotation.name, recognise), 1
    ):
        read = side_tables.with_extra_rows(read, _own_rows(extra), extra, number, spec)
    read = _with_unused_settled(read, has_side_tables=bool(test or spec.options.source.extra))
    read = excluded.leave_out(archived.with_ranges(read, spec), spec.options)
    return kept.typed(read, spec.options.source.decimal_mark)


def in_parts(source: Source, shelf: Shelf) -> Pending[SourceParts]:
    """The same rows as `gather` gives, read by many workers."""
    scans = [functools.partial(scan, source, partition) for partition in source.partitions()]
    return Round(scans, functools.partial(_shelved, source, shelf))


def _shelved(source: Source, shelf: Shelf, scans: list[Any]) -> SourceParts:
    read = gather(source, scans)
    rows, step = read.rows, rows_per_part(len(read.rows))
    shelf = shelf.for_rows(len(rows))
    parts = [shelf.put(rows.iloc[start : start + step]) for start in range(0, len(rows) or 1, step)]
    return SourceParts(parts, read.facts)


def _own_rows(spec: SourceSpec) -> SourceRows:
    with side_tables.advising():
        source = recognise(spec)
        return source.rows(_scans(source))


def _with_unused_settled(read: SourceRows, has_side_tables: bool) -> SourceRows:
    rows, left, seen = read.rows, read.facts.unused, read.facts.seen
    if has_side_tables:  # tables that share a folder each list the others' images, and any stray
        named = left["entry"].isin(rows["path"].map(storage.shown)) | left.duplicated()
        again = named & left["kind"].isin([unused.UNLISTED, unused.UNANNOTATED])
        left, seen = left[~again], seen - int(again.sum())
    filtered, warnings = rows["reject_kind"] == unused.FILTERED, read.facts.warnings
    if lost := int((filtered & (rows["origin"] == TEST_IMAGES)).sum()):
        warnings += (
            f"--where leaves out {counted(lost, 'unlabelled test image')}, which a submission needs"
            "\n  to keep them, make its test true for them too, or give them as --test-table",
        )
    if filtered.any():
        left = pd.concat([left, unused.of_filtered(rows[filtered])], ignore_index=True)
        rows = rows[~filtered].reset_index(drop=True)
    warnings = (*warnings, *unused.warnings(left))
    return SourceRows(
        rows, dataclasses.replace(read.facts, unused=left, seen=seen, warnings=warnings)
    )


def read(spec: SourceSpec) -> SourceRows:
    """Recognise, scan and gather, all in this process."""
    source = recognise(spec)
    return gather(source, _scans(source))


def read_cells(spec: SourceSpec) -> pd.DataFrame:
    source = recognise(spec)
    return source.cells(_scans(source))


def _scans(source: Source) -> list[Any]:
    return list(storage.overlapped(source.scan, source.partitions(), source.spec.path))


def image_in(data: bytes, locator: Locator) -> bytes:
    """The image file in what `locator.read()` gave."""
    if not locator.member:
        return data
    return _UNWRAP[locator.member.partition(":")[0]](data, locator)


def holds_images(folder: str) -> bool:
    """A folder of annotations may come without them."""
    return any(walking.is_image_file(storage.name(file.path)) for file in storage.walk(folder))

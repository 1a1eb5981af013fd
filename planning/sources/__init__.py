"""The kinds of source, a module or folder each. Code elsewhere never asks which one it has."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import pandas as pd

from foldpack.planning.sources import archived, unused
from foldpack.planning.sources.folders import FolderSource
from foldpack.planning.sources.protocol import Source, SourceRows, SourceSpec
from foldpack.planning.sources.rows import class_files, excluded, test_images
from foldpack.planning.sources.tables import SplitTablesSource, TableSource
from foldpack.planning.sources.tfrecords import TFRecordSource
from foldpack.records import annotations, storage
from foldpack.records.locator import Locator

# The first to recognise a path reads it.
KINDS: tuple[type[Source], ...] = (TFRecordSource, SplitTablesSource, TableSource, FolderSource)
_UNWRAP = {kind.name: kind.unwrap for kind in KINDS} | {archived.NAME: archived.unwrap}


def recognise(spec: SourceSpec) -> Source:
    archived.stage(spec)
    return _checked(spec) if spec.locate and archived.tars(spec) else _kind_of(spec)


def check(spec: SourceSpec) -> None:
    """Raise quickly the InputError that a wrong path, column or flag would raise later."""
    if not archived.tars(spec):  # which can't be quick, so `recognise` checks them
        _checked(spec)


def _kind_of(spec: SourceSpec) -> Source:
    annotations.stated(spec.options.source)  # which refuses flags that contradict it
    spec = archived.without_wrapping(spec)
    return next(filter(None, (kind.recognise(spec) for kind in KINDS)))


def _checked(spec: SourceSpec) -> Source:
    if spec.options.source.class_names:
        class_files.load(spec.options.source.class_names)
    if spec.options.source.exclude:
        excluded.load(spec.options.source.exclude, spec.options.limits)
    test_images.check_folder(spec.options)
    (source := _kind_of(spec)).check()
    return source


def scan(source: Source, partition: Any) -> Any:
    """Scan a partition, perhaps in another process than the one that recognised the source."""
    archived.stage(source.spec)
    return source.scan(partition)


def gather(source: Source, scans: Sequence[Any]) -> SourceRows:
    """Every row of the source, in its order, and then any unlabelled test images."""
    archived.stage(source.spec)
    read = test_images.add_test_images(source.rows(scans), source.spec)
    read = excluded.leave_out(archived.with_ranges(read, source.spec), source.spec.options)
    warnings = (*read.facts.warnings, *unused.warnings(read.facts.unused))
    return SourceRows(read.rows, dataclasses.replace(read.facts, warnings=warnings))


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

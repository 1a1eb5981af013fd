"""The kinds of source, a module or folder each. Code elsewhere never asks which one it has."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from foldpack.planning.sources.folders import FolderSource
from foldpack.planning.sources.protocol import Source, SourceRows, SourceSpec
from foldpack.planning.sources.rows import class_files, test_images
from foldpack.planning.sources.tables import SplitTablesSource, TableSource
from foldpack.planning.sources.tfrecords import TFRecordSource
from foldpack.records import annotations, storage
from foldpack.records.locator import Locator

# The first to recognise a path reads it.
KINDS: tuple[type[Source], ...] = (TFRecordSource, SplitTablesSource, TableSource, FolderSource)
_BY_NAME = {kind.name: kind for kind in KINDS}


def recognise(spec: SourceSpec) -> Source:
    annotations.stated(spec.options.source)  # which refuses flags that contradict it
    return next(filter(None, (kind.recognise(spec) for kind in KINDS)))


def check(spec: SourceSpec) -> None:
    """Raise quickly the InputError that a wrong path, column or flag would raise later."""
    if spec.options.source.class_names:
        class_files.load(spec.options.source.class_names)
    test_images.check_folder(spec.options)
    recognise(spec).check()


def gather(source: Source, scans: Sequence[Any]) -> SourceRows:
    """Every row of the source, in its order, and then any unlabelled test images."""
    return test_images.add_test_images(source.rows(scans), source.spec)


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
    return _BY_NAME[locator.member.partition(":")[0]].unwrap(data, locator)

"""A folder of images as a source, whose layout gives their classes; and one of test images."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from foldpack.planning.sources.cell_table import repeated
from foldpack.planning.sources.folder_files import Folder
from foldpack.planning.sources.folders import layout
from foldpack.planning.sources.protocol import Source, SourceFacts, SourceRows, SourceSpec
from foldpack.planning.sources.rows.interpreting import interpret
from foldpack.planning.sources.unused import storable
from foldpack.planning.work_files import WorkTable
from foldpack.records import annotations, storage
from foldpack.records.errors import InputError
from foldpack.records.format.rows import TEST_IMAGES
from foldpack.records.storage import NameSpan


@dataclass(frozen=True)
class FolderSource(Source):
    name = "folder"

    @classmethod
    def recognise(cls, spec: SourceSpec) -> Self | None:
        return cls(spec) if spec.is_folder else None

    @property
    def folder(self) -> Folder:
        given = self.spec.options.source
        layout.check_options(self.spec.path, self.spec.table_options)
        return self.spec.folder(self.spec.path, with_dicom=bool(given.path_pattern))

    def check(self) -> None:
        folder, given = self.folder, self.spec.options.source
        listing = storage.children(folder.path)
        is_named = given.label_pattern or given.path_pattern
        by_folder = not is_named and annotations.are_wanted(given)
        if not listing.folders and (by_folder or not listing.files):
            layout.lay_out(self.spec, folder.by_name())  # which says what is lacking

    def partitions(self) -> Sequence[WorkTable | NameSpan]:
        return self.folder.partitions(self.spec.work)

    def scan(self, partition: WorkTable | NameSpan) -> WorkTable:
        return self.folder.scan(partition, self.spec.work)

    def cells(self, scans: Sequence[WorkTable]) -> pd.DataFrame:
        return layout.lay_out(self.spec, self.folder.joined(scans)[0]).table.cells

    def rows(self, scans: Sequence[WorkTable]) -> SourceRows:
        spec, (found, files) = self.spec, self.folder.joined(scans)
        laid = layout.lay_out(spec, found)
        read = interpret(laid.table, laid.columns, spec.table_options)
        left = pd.concat([found.left_out(laid.unlabelled), laid.unmatched])
        read = dataclasses.replace(
            read,
            facts=read.facts.with_unused(left, len(left)),
            test_folder=laid.unlabelled and storage.join(spec.path, laid.unlabelled),
        )
        if not spec.locate:
            return read
        return dataclasses.replace(read, files=files, folder=storable(spec.path))


@dataclass(frozen=True)
class TestImageFolder(FolderSource):
    path: str

    @property
    def folder(self) -> Folder:
        return Folder(self.path, (self.spec.output,))

    def rows(self, scans: Sequence[WorkTable]) -> SourceRows:
        (found, files), shown = self.folder.joined(scans), storage.shown(self.path)
        if not (count := len(found.images)):
            raise InputError(f"there are no images in {shown}, which --test-images names")
        rows = {
            "image_name": found.images,
            "row": np.arange(1, count + 1),
            "origin": repeated(TEST_IMAGES, count),
            "given_split": repeated("test", count),
        }
        left = found.left_out()
        facts = SourceFacts(annotations.UNLABELLED, f"test images from {shown}")
        facts = facts.with_unused(left, count + len(left))
        return SourceRows(
            pd.DataFrame(rows, copy=False), facts, files=files, folder=storable(self.path)
        )


def test_images_in(spec: SourceSpec, folder: str | None) -> TestImageFolder | None:
    """Where a table describes the test images, that is read instead."""
    if not folder or not spec.locate or spec.options.source.test_table:
        return None
    check_test_folder(spec.options.source.test_images)
    return TestImageFolder(spec, folder)


def check_test_folder(folder: str | None) -> None:
    if folder and not storage.is_folder(folder):
        hint = "\n  give a table, Parquet or shards as --test-table" if storage.stat(folder) else ""
        raise InputError(
            f"there is no folder {storage.shown(folder)}, which --test-images names{hint}"
        )

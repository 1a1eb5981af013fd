"""A folder of images as a source, whose layout gives their classes; and one of test images."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from foldpack.planning.row_schemas import FILES
from foldpack.planning.sources import folder_files
from foldpack.planning.sources.cell_table import repeated
from foldpack.planning.sources.folder_files import Folder, FolderFiles, Part
from foldpack.planning.sources.folders import layout
from foldpack.planning.sources.protocol import Source, SourceFacts, SourceRows, SourceSpec
from foldpack.planning.sources.rows.interpreting import interpret
from foldpack.planning.work_files import WorkTable
from foldpack.records import annotations, storage
from foldpack.records.errors import InputError
from foldpack.records.format.rows import TEST_IMAGES


@dataclass(frozen=True)
class FolderSource(Source):
    @classmethod
    def recognise(cls, spec: SourceSpec) -> Self | None:
        return cls(spec) if spec.is_folder else None

    @property
    def folder(self) -> Folder:
        spec, given = self.spec, self.spec.options.source
        flags = {
            "--images": given.images not in (None, spec.path),
            "--image-column": given.image_column,
            "--label-column": given.label_column,
            "--keep-columns": given.keep_columns,
            **spec.table_options.placing_columns,
        }
        for flag in filter(flags.get, flags):
            raise InputError(
                f"{flag} needs a table, and {spec.shown} is a folder of images\n"
                f"  give the table as the source, or drop {flag}"
            )
        return spec.folder(spec.path, with_dicom=bool(given.path_pattern))

    def check(self) -> None:
        folder, given = self.folder, self.spec.options.source
        top = storage.children(folder.path)
        is_named = given.label_pattern or given.path_pattern
        by_folder = not is_named and annotations.are_wanted(given)
        if not top.folders and (by_folder or not top.files):
            layout.lay_out(self.spec, folder.by_name())  # which says what is lacking

    def partitions(self) -> list[Part]:
        return self.folder.partitions(self.spec.work)

    def scan(self, partition: Part) -> WorkTable:
        return self.spec.work.write(FILES, folder_files.described(partition))

    def _contents(self, scans: Sequence[WorkTable]) -> FolderFiles:
        tables = storage.overlapped(lambda s: s.read(["path", "reason"]), scans, self.spec.path)
        return self.folder.sorted_out(tables)

    def cells(self, scans: Sequence[WorkTable]) -> pd.DataFrame:
        return layout.lay_out(self.spec, self._contents(scans))[0].cells

    def rows(self, scans: Sequence[WorkTable]) -> SourceRows:
        table, roles, left = layout.lay_out(self.spec, self._contents(scans))
        read = interpret(table, roles, self.spec.table_options)
        files = WorkTable.concat(FILES, scans) if self.spec.locate else None
        facts = read.facts.with_unused(left)
        return dataclasses.replace(read, facts=facts, files=files, folder=self.folder.start)


@dataclass(frozen=True)
class TestImageFolder(FolderSource):
    path: str

    @property
    def folder(self) -> Folder:
        return Folder(self.path, (self.spec.output,))

    def rows(self, scans: Sequence[WorkTable]) -> SourceRows:
        found, shown = self._contents(scans), storage.shown(self.path)
        if not (count := len(found.images)):
            raise InputError(f"there are no images in {shown}, which --test-images names")
        rows = pd.DataFrame({"image_name": found.images, "row": np.arange(1, count + 1)})
        rows["origin"], rows["given_split"] = repeated(TEST_IMAGES, count), repeated("test", count)
        facts = SourceFacts(annotations.UNLABELLED, f"test images from {shown}")
        facts = facts.with_unused(found.unused, count + len(found.unused))
        files = WorkTable.concat(FILES, scans)
        return SourceRows(rows, facts, files=files, folder=self.folder.start)


def test_images_in(spec: SourceSpec, folder: str | None) -> TestImageFolder | None:
    """Where a table describes the test images, that is read instead."""
    if folder and not storage.is_folder(folder):
        problem = f"there is no folder {storage.shown(folder)}, which --test-images names"
        hint = "\n  give a table, Parquet or shards as --test-table" if storage.stat(folder) else ""
        raise InputError(problem + hint)
    is_wanted = spec.locate and not spec.options.source.test_table
    return TestImageFolder(spec, folder) if folder and is_wanted else None

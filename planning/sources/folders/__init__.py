"""A folder of images as a source. Its layout gives each image's class and split."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd

from foldpack.planning.sources.folder_files import Folder
from foldpack.planning.sources.folders import layout
from foldpack.planning.sources.protocol import Source, SourceRows, SourceSpec
from foldpack.planning.sources.rows.interpreting import interpret
from foldpack.planning.sources.unused import storable
from foldpack.planning.work_files import WorkTable
from foldpack.records import annotations, storage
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

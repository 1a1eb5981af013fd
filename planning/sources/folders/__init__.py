"""A folder of images as a source. Its layout gives each image's class and split."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import pandas as pd

from foldpack.planning.sources import folder_files
from foldpack.planning.sources.folder_files import FolderFiles
from foldpack.planning.sources.folders import layout
from foldpack.planning.sources.protocol import Slice, SlicedRows, Source, SourceRows, SourceSpec
from foldpack.planning.sources.rejects import usable
from foldpack.planning.sources.rows import class_names
from foldpack.planning.sources.rows.interpreting import without_files
from foldpack.planning.spreading.rounds import Pending, after, finish
from foldpack.planning.spreading.shelf import Shelf
from foldpack.records import annotations, storage


@dataclass(frozen=True)
class FolderSource(Source):
    name = "folder"

    @classmethod
    def recognise(cls, spec: SourceSpec) -> Self | None:
        return cls(spec) if spec.is_folder else None

    def check(self) -> None:
        folder, options = self.spec.path, self.spec.options
        layout.check_options(folder, options)
        listing, given = storage.children(folder), options.source
        by_folder = not (given.label_pattern or given.path_pattern) and annotations.are_wanted(
            given
        )
        if not listing.folders and (by_folder or not listing.files):
            self.cells([self.scan(folder)])  # which says what is lacking

    def scan(self, partition: str) -> FolderFiles:
        return finish(self._files(Shelf()))

    def cells(self, scans: Sequence[FolderFiles]) -> pd.DataFrame:
        return layout.lay_out(self.spec, scans[0]).table.cells

    def rows(self, scans: Sequence[FolderFiles]) -> SourceRows:
        return self._laid_out(Shelf(), scans[0]).whole()

    def sliced(self, shelf: Shelf) -> Pending[SlicedRows]:
        return after(self._files(shelf), partial(self._laid_out, shelf))

    def _files(self, shelf: Shelf) -> Pending[FolderFiles]:
        folder, given = self.spec.path, self.spec.options.source
        layout.check_options(folder, self.spec.options)
        excluded = self.spec.output, given.test_images
        return folder_files.find(folder, excluded, bool(given.path_pattern), shelf)

    def _laid_out(self, shelf: Shelf, found: FolderFiles) -> SlicedRows:
        spec, laid = self.spec, layout.lay_out(self.spec, found)
        read = without_files(laid.table, laid.columns, spec.options)
        rows = read.rows
        if spec.locate:
            slices = found.slices(rows, shelf)
        else:
            slices = [Slice(part.rows, part.read) for part in shelf.cut(rows)]
        left = pd.concat([found.left_out(laid.unlabelled), laid.unmatched])
        facts = read.facts.with_unused(left, len(left))
        if spec.options.source.class_names:
            is_sound = ~rows["image_name"].isin(found.faulty * spec.locate)
            facts = class_names.apply(facts, [rows["label"][usable(rows) & is_sound]], spec.options)
        test_folder = laid.unlabelled and storage.join(spec.path, laid.unlabelled)
        return SlicedRows.like(SourceRows(rows, facts, test_folder), slices)

"""A folder of images as a source. Its layout gives each image's class and split."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd

from foldpack.planning.sources import unused, walking
from foldpack.planning.sources.cell_table import too_many_rows
from foldpack.planning.sources.folders import layout
from foldpack.planning.sources.locating import add_files
from foldpack.planning.sources.protocol import Source, SourceRows, SourceSpec
from foldpack.planning.sources.rows.interpreting import interpret
from foldpack.planning.sources.walking import FolderContents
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

    def scan(self, partition: str) -> FolderContents:
        options = self.spec.options
        layout.check_options(partition, options)
        excluded = self.spec.output, options.source.test_images
        contents = walking.list_images(partition, excluded, bool(options.source.path_pattern))
        if len(contents.images) > options.limits.max_rows:
            raise too_many_rows(storage.shown(partition), options.limits.max_rows)
        return contents

    def cells(self, scans: Sequence[FolderContents]) -> pd.DataFrame:
        return layout.lay_out(self.spec, scans[0]).table.cells

    def rows(self, scans: Sequence[FolderContents]) -> SourceRows:
        folder, contents = self.spec.path, scans[0]
        laid = layout.lay_out(self.spec, contents)

        def locate(frame: pd.DataFrame) -> None:
            if self.spec.locate:
                add_files(frame, (contents.images[name] for name in laid.names))

        read = interpret(laid.table, laid.columns, self.spec.options, locate)
        test_folder = laid.unlabelled and storage.join(folder, laid.unlabelled)
        own = contents.without(laid.unlabelled)
        left = unused.table([*own.unused.values(), *laid.unmatched])
        facts = read.facts.with_unused(left, own.seen - read.facts.seen)
        return SourceRows(read.rows, facts, test_folder)

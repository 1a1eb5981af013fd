"""A competition's test images: a folder without labels, as the split `test`, in name order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldpack.planning.sources.cell_table import repeated
from foldpack.planning.sources.folder_files import Folder
from foldpack.planning.sources.folders import FolderSource
from foldpack.planning.sources.protocol import SourceFacts, SourceRows, SourceSpec
from foldpack.planning.sources.unused import storable
from foldpack.planning.work_files import WorkTable
from foldpack.records import annotations, storage
from foldpack.records.errors import InputError
from foldpack.records.format.rows import TEST_IMAGES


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


def in_folder(spec: SourceSpec, folder: str | None) -> TestImageFolder | None:
    """Where a table describes the test images, that is read instead."""
    if not folder or not spec.locate or spec.options.source.test_table:
        return None
    check_folder(spec.options.source.test_images)
    return TestImageFolder(spec, folder)


def check_folder(folder: str | None) -> None:
    if folder and not storage.is_folder(folder):
        hint = "\n  give a table, Parquet or shards as --test-table" if storage.stat(folder) else ""
        raise InputError(
            f"there is no folder {storage.shown(folder)}, which --test-images names{hint}"
        )

"""A competition's test images: no labels, the split `test`, in name order or a table's."""

import dataclasses
from functools import partial

import numpy as np
import pandas as pd

from foldpack.planning.sources import folder_files
from foldpack.planning.sources.cell_table import repeated, too_many_rows
from foldpack.planning.sources.folder_files import FolderFiles
from foldpack.planning.sources.protocol import SlicedRows, SourceSpec
from foldpack.planning.spreading.rounds import Pending, after
from foldpack.planning.spreading.shelf import Shelf
from foldpack.records import storage
from foldpack.records.errors import InputError
from foldpack.records.format import rows
from foldpack.records.options import Options


def check_folder(options: Options) -> None:
    if (folder := options.source.test_images) and not storage.is_folder(folder):
        hint = "\n  give a table, Parquet or shards as --test-table" if storage.stat(folder) else ""
        raise InputError(
            f"there is no folder {storage.shown(folder)}, which --test-images names{hint}"
        )


def check_one_test_split(read: SlicedRows, own_folder: str | None, options: Options) -> None:
    supplied = own_folder or read.has_test_split
    given = options.source
    # A table may describe the source's own folder of test images.
    if (supplied and given.test_images) or (supplied and not own_folder and given.test_table):
        flag = "--test-images" if given.test_images else "--test-table"
        raise InputError(
            f"the source has a test split of its own, and {flag} gives another\n"
            f"  drop {flag}, or rename the source's split"
        )


def add_test_images(spec: SourceSpec, shelf: Shelf, read: SlicedRows) -> Pending[SlicedRows]:
    """Append the images of --test-images, or of the source's own unlabelled test folder."""
    options, own_folder = spec.options, read.test_folder
    check_one_test_split(read, own_folder, options)
    folder = options.source.test_images or own_folder
    if not folder or not spec.locate or options.source.test_table:
        return read
    check_folder(options)
    found = folder_files.find(folder, (spec.output,), False, shelf)
    return after(found, partial(_with_test_images, options, shelf, read))


def _with_test_images(
    options: Options, shelf: Shelf, read: SlicedRows, found: FolderFiles
) -> SlicedRows:
    shown, count = storage.shown(found.folder), len(found.images)
    if not count:
        raise InputError(f"there are no images in {shown}, which --test-images names")
    if read.rows + count > options.limits.max_rows:
        raise too_many_rows("the source with its test images", options.limits.max_rows)
    same = {"origin": rows.TEST_IMAGES, "given_split": "test", "reject_kind": "", "reason": ""}
    given = {"image_name": found.images, "row": np.arange(1, count + 1)}
    frame = pd.DataFrame(given | {c: repeated(cell, count) for c, cell in same.items()}, copy=False)
    facts = dataclasses.replace(
        read.facts.with_unused(found.left_out(), count + len(found.unused)),
        description=f"{read.facts.description}, test images from {shown}",
    )
    return dataclasses.replace(
        read, slices=[*read.slices, *found.slices(frame, shelf)], facts=facts
    )


def appended(frame: pd.DataFrame, more: pd.DataFrame) -> pd.DataFrame:
    """Add rows, with blanks for the kept columns that they lack."""
    kept = list(frame.columns[len(rows.SOURCE_COLUMNS) :])
    blanks = {c: pd.Series("", more.index, rows.TEXT) for c in kept if c not in more}
    return rows.conform(
        pd.concat([frame, more.assign(**blanks)[frame.columns]]), rows.SOURCE_COLUMNS
    )

"""A competition's test images: no labels, the split `test`, in name order or a table's."""

import dataclasses
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from foldpack.planning.sources import folder_files
from foldpack.planning.sources.cell_table import repeated, too_many_rows
from foldpack.planning.sources.folder_files import FolderFiles
from foldpack.planning.sources.protocol import Slice, SlicedRows, SourceSpec
from foldpack.planning.spreading.rounds import Pending, after, both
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


class _Unlabelled(NamedTuple):
    folder: str
    slices: list[Slice]
    unused: pd.DataFrame


def with_test_images(
    spec: SourceSpec, shelf: Shelf, own: Pending[SlicedRows]
) -> Pending[SlicedRows]:
    """Append the images of --test-images, or of the source's own unlabelled test folder."""
    given = _listed(spec, shelf, spec.options.source.test_images)
    return after(both(own, given), partial(_with_either, spec, shelf))


def _with_either(
    spec: SourceSpec, shelf: Shelf, found: tuple[SlicedRows, _Unlabelled | None]
) -> Pending[SlicedRows]:
    read, given = found
    check_one_test_split(read, read.test_folder, spec.options)
    test = given or _listed(spec, shelf, read.test_folder)
    return after(test, partial(_added, spec.options, read))


def _listed(spec: SourceSpec, shelf: Shelf, folder: str | None) -> Pending[_Unlabelled | None]:
    if not folder or not spec.locate or spec.options.source.test_table:
        return None
    spec.stage()
    return after(folder_files.find(folder, (spec.output,), False, shelf), partial(_as_rows, shelf))


def _as_rows(shelf: Shelf, found: FolderFiles) -> _Unlabelled | None:
    count = len(found.images)
    same = {"origin": rows.TEST_IMAGES, "given_split": "test", "reject_kind": "", "reason": ""}
    given = {"image_name": found.images, "row": np.arange(1, count + 1)}
    frame = pd.DataFrame(given | {c: repeated(cell, count) for c, cell in same.items()}, copy=False)
    return _Unlabelled(found.folder, found.slices(frame, shelf) if count else [], found.left_out())


def _added(options: Options, read: SlicedRows, test: _Unlabelled | None) -> SlicedRows:
    if not test:
        return read
    check_folder(options)
    shown, count = storage.shown(test.folder), sum(one.rows for one in test.slices)
    if not count:
        raise InputError(f"there are no images in {shown}, which --test-images names")
    if read.rows + count > options.limits.max_rows:
        raise too_many_rows("the source with its test images", options.limits.max_rows)
    facts = dataclasses.replace(
        read.facts.with_unused(test.unused, count + len(test.unused)),
        description=f"{read.facts.description}, test images from {shown}",
    )
    return dataclasses.replace(read, slices=[*read.slices, *test.slices], facts=facts)


def appended(frame: pd.DataFrame, more: pd.DataFrame) -> pd.DataFrame:
    """Add rows, with blanks for the kept columns that they lack."""
    kept = list(frame.columns[len(rows.SOURCE_COLUMNS) :])
    blanks = {c: pd.Series("", more.index, rows.TEXT) for c in kept if c not in more}
    return rows.conform(
        pd.concat([frame, more.assign(**blanks)[frame.columns]]), rows.SOURCE_COLUMNS
    )

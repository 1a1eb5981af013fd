"""A competition's test images: no labels, the split `test`, in name order or a table's."""

import dataclasses

import pandas as pd

from foldpack.planning.sources import unused, walking
from foldpack.planning.sources.cell_table import texts, too_many_rows
from foldpack.planning.sources.locating import add_files
from foldpack.planning.sources.protocol import Slice, SlicedRows, SourceSpec
from foldpack.planning.sources.unused import storable
from foldpack.planning.spreading.rounds import Pending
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
    contents = walking.list_images(folder, (spec.output,))
    if not contents.images:
        raise InputError(
            f"there are no images in {storage.shown(folder)}, which --test-images names"
        )
    if read.rows + len(contents.images) > options.limits.max_rows:
        raise too_many_rows("the source with its test images", options.limits.max_rows)
    ids = texts([storable(name) for name in contents.images])
    given = pd.DataFrame({"image_name": ids, "row": range(1, len(ids) + 1)})
    given = given.assign(origin=rows.TEST_IMAGES, given_split="test")
    frame = rows.conform(given, rows.SOURCE_COLUMNS)
    add_files(frame, contents.images.values())
    facts = dataclasses.replace(
        read.facts.with_unused(unused.table(contents.unused.values()), contents.seen),
        description=f"{read.facts.description}, test images from {storage.shown(folder)}",
    )
    slices = [*read.slices, *(Slice(part.rows, part.read) for part in shelf.cut(frame))]
    return dataclasses.replace(read, slices=slices, facts=facts)


def appended(frame: pd.DataFrame, more: pd.DataFrame) -> pd.DataFrame:
    """Add rows, with blanks for the kept columns that they lack."""
    kept = list(frame.columns[len(rows.SOURCE_COLUMNS) :])
    blanks = {c: pd.Series("", more.index, rows.TEXT) for c in kept if c not in more}
    return rows.conform(
        pd.concat([frame, more.assign(**blanks)[frame.columns]]), rows.SOURCE_COLUMNS
    )

"""Spreadsheets: which sheet holds the table, and its cells."""

import contextlib
import dataclasses
import io
import re
import zipfile
from typing import BinaryIO

from python_calamine import CalamineError, CalamineWorkbook

from foldpack.planning.sources import size_limits
from foldpack.planning.sources.cell_table import HEAD, Table, TableOptions, as_cell
from foldpack.planning.sources.columns import names_images
from foldpack.planning.sources.size_limits import damaged
from foldpack.planning.sources.table_formats import grid
from foldpack.records.errors import InputError, suggestion
from foldpack.records.wording import listed

_SAVE_AGAIN = "save it again, without a password"
_MOST_CELLS = 100_000_000
_MOST_TIMES = 100  # a sheet's XML numbers every cell, so it packs to about a tenth


def check_extent(archive: zipfile.ZipFile, name: str) -> None:
    """A sheet is loaded as a full rectangle, so one stray cell far away can exhaust memory."""
    for part in archive.infolist():
        size_limits.check_expansion(name, part.compress_size, part.file_size, _MOST_TIMES)
        if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", part.filename):
            continue
        with archive.open(part) as sheet:
            start = sheet.read(4096).decode(errors="replace")
        if corner := re.search(r'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', start):
            width = sum((ord(c) - 64) * 26**i for i, c in enumerate(reversed(corner[1])))
            if width * int(corner[2]) > _MOST_CELLS:
                raise InputError(
                    f"a sheet of {name} reaches to cell {corner[1]}{corner[2]}\n"
                    "  delete the rows and columns beyond the table, or save it as CSV"
                )


def read(stream: BinaryIO, name: str, options: TableOptions, most: int | None) -> Table:
    def table(title: str, most: int | None) -> Table:
        rows = book.get_sheet_by_name(title).to_python(skip_empty_area=False)
        records = ((line, list(map(as_cell, row))) for line, row in enumerate(rows, 1))
        return grid.build(records, name, options, most)

    def fits(title: str) -> bool:
        with contextlib.suppress(InputError):
            return len((head := table(title, HEAD)).cells) > 0 and names_images(head, options)
        return False

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
        titles, named = book.sheet_names, options.source.sheet
        if named and named not in titles:
            raise InputError(
                f"{name} has no sheet {named}{suggestion(named, titles)}\n"
                f"  its sheets are {listed(titles)}: name one with --sheet"
            )
        fitting = [named] if named else titles if len(titles) == 1 else list(filter(fits, titles))
        if len(fitting) != 1:
            raise InputError(
                f"can't tell which sheet of {name} holds the labels\n"
                f"  name one with --sheet: {listed(fitting or titles)}"
            )
        found = table(fitting[0], most)
    except CalamineError as error:
        raise damaged(f"{name} is a workbook that can't be read ({error})", _SAVE_AGAIN) from None
    notes = (f"sheet {fitting[0]}",) if len(titles) > 1 else ()
    return dataclasses.replace(found, notes=(*notes, *found.notes))

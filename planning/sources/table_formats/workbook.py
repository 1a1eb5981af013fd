"""Spreadsheets: which sheet holds the table, and its cells."""

import dataclasses
import io
import re
import zipfile
from typing import BinaryIO

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from foldpack.planning.sources import cell_table, columns, size_limits
from foldpack.planning.sources.cell_table import HEAD, Table, TableOptions
from foldpack.planning.sources.table_formats import grid
from foldpack.records.errors import InputError, suggestion
from foldpack.records.wording import listed

_MOST_CELLS = 100_000_000
_MOST_TIMES = 100  # a sheet's XML numbers every cell, so it packs to about a tenth


def check_extent(archive: zipfile.ZipFile, name: str) -> None:
    """A sheet is loaded as a full rectangle, so one stray cell far away can exhaust memory."""
    for part in archive.infolist():
        size_limits.check_expansion(name, part.compress_size, part.file_size, _MOST_TIMES)
    for member in archive.namelist():
        if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", member):
            continue
        try:
            with archive.open(member) as sheet:
                start = sheet.read(4096).decode(errors="replace")
        except (RuntimeError, ValueError, OSError) as error:
            raise zipfile.BadZipFile(error) from None
        if corner := re.search(r'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', start):
            width = sum((ord(c) - 64) * 26**i for i, c in enumerate(reversed(corner[1])))
            if width * int(corner[2]) > _MOST_CELLS:
                raise InputError(
                    f"a sheet of {name} reaches to cell {corner[1]}{corner[2]}\n"
                    "  delete the rows and columns beyond the table, or save it as CSV"
                )


def read(stream: BinaryIO, name: str, options: TableOptions, most: int | None) -> Table:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
        title = options.source.sheet or _choose(book, name, options)
        if title not in book.sheet_names:
            raise InputError(
                f"{name} has no sheet {title}{suggestion(title, book.sheet_names)}\n"
                f"  its sheets are {listed(book.sheet_names)}: name one with --sheet"
            )
        table = _table(book.get_sheet_by_name(title), name, options, most)
    except CalamineError as error:
        raise InputError(
            f"{name} is a workbook that can't be read ({error})\n"
            "  if it's still being written, wait; otherwise save it again, without a password"
        ) from None
    notes = (f"sheet {title}",) if len(book.sheet_names) > 1 else ()
    return dataclasses.replace(table, notes=(*notes, *table.notes))


def _table(sheet: CalamineSheet, name: str, options: TableOptions, most: int | None) -> Table:
    rows = sheet.to_python(skip_empty_area=False)
    records = ((line, list(map(cell_table.as_cell, row))) for line, row in enumerate(rows, 1))
    return grid.build(records, name, options, most)


def _choose(book: CalamineWorkbook, name: str, options: TableOptions) -> str:
    if len(book.sheet_names) == 1:
        return book.sheet_names[0]
    fitting = []
    for title in book.sheet_names:
        try:
            table = _table(book.get_sheet_by_name(title), name, options, HEAD)
        except InputError:
            continue
        if not table.cells.empty and columns.names_images(table, options):
            fitting.append(title)
    if len(fitting) != 1:
        raise InputError(
            f"can't tell which sheet of {name} holds the labels\n"
            f"  name one with --sheet: {listed(fitting or book.sheet_names)}"
        )
    return fitting[0]

"""To a `Table`: from a file in any format, recognised by its content, or a pipeline's rows."""

import contextlib
import dataclasses
import gzip
import io
import itertools
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO, cast

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from foldpack.planning.sources import cell_table, size_limits
from foldpack.planning.sources.cell_table import HEAD, Table, TableOptions, as_cell
from foldpack.planning.sources.columns import names_images
from foldpack.planning.sources.size_limits import check_expansion, damaged
from foldpack.planning.sources.table_formats import delimited, grid, json_rows, parquet
from foldpack.records import storage
from foldpack.records.errors import InputError, StorageError, UnusableError, suggestion
from foldpack.records.format.rows import TEXT
from foldpack.records.names import GIVEN_ROWS
from foldpack.records.options import Limits
from foldpack.records.wording import listed

EXTENSIONS = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".csv.gz", ".tsv.gz", ".jsonl.gz")
_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_TAR, _PACKED = rb"(?s).{257}ustar(\x0000|  \x00)", rb"7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd"
_NO_TABLES = {
    rb"version https://git-lfs": "a Git LFS pointer, not the data\n  run git lfs pull",
    rb"(?i)\s*<(!doctype html|html)": "a web page\n  fetch it again, or save it as CSV",
    _TAR: "a tar archive under another name\n  end its name with .tar, or .tar.gz if compressed",
    _PACKED: "packed with 7-Zip, RAR or Zstandard, which aren't read\n  unpack it, or use a zip",
}
_BLOCK = 1 << 16
_LONGEST_LINE = 1 << 24  # beyond the longest cell
_JSON = re.compile(r'[\s\ufeff]*((```|//|# ).*\n\s*)*(\[\s*)?\{\s*["}]')
_SAVE_AGAIN = "save it again, without a password"
_MOST_CELLS = 100_000_000
_MOST_TIMES = 100  # a sheet's XML numbers every cell, so it packs to about a tenth
_GIVEN = f"the {GIVEN_ROWS}"

SpelledRows = tuple[pd.DataFrame, frozenset[str]]


def load(
    path: str, options: TableOptions, most: int | None = None, may_be_empty: bool = False
) -> Table:
    """Read a table; with `most`, stop soon after that many rows."""
    name = storage.shown(path)
    try:
        with contextlib.ExitStack() as stack:
            stream = _unpacked(stack.enter_context(storage.open_read(path)), name, stack)
            readers = {b"PAR1": parquet.read, _ZIP: _read_workbook, _OLD_EXCEL: _read_workbook}
            table = readers.get(_magic(stream), _read_text)(stream, name, options, most)
    except UnusableError:
        raise
    except FileNotFoundError:
        beside = storage.children(storage.parent(path))
        near = suggestion(storage.name(path), [*beside.folders, *beside.files][:5000])
        raise InputError(f"there is no table or folder {name}{near}") from None
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        raise damaged(f"{name} is cut short or damaged ({error})") from None
    except OSError as error:
        raise StorageError(f"can't read {name}: {error}") from error
    if len(table.cells) or not may_be_empty:
        check_size(table, options.limits.max_cell_length)
    return dataclasses.replace(table, folder=table.folder or storage.parent(path), files=(path,))


def _magic(stream: BinaryIO) -> bytes:
    start = stream.read(4)
    stream.seek(0)
    return start


def _unpacked(stream: BinaryIO, name: str, stack: contextlib.ExitStack) -> BinaryIO:
    magic = _magic(stream)
    if magic.startswith(b"\x1f\x8b"):
        return io.BufferedReader(stack.enter_context(size_limits.LimitedGzip(stream, name)))
    if magic != _ZIP:
        return stream
    try:
        archive = stack.enter_context(zipfile.ZipFile(stream))
        members = [m for m in archive.namelist() if not m.startswith("__MACOSX") and m[-1:] != "/"]
        if len(members) == 1:
            only = archive.getinfo(members[0])
            check_expansion(name, only.compress_size, only.file_size)
            return cast(BinaryIO, stack.enter_context(archive.open(members[0])))
        if not _WORKBOOK_PARTS.intersection(members):
            raise InputError(
                f"{name} is an archive of {len(members):,} files: unpack it first, "
                "or if it isn't inside another, end its name with .zip"
            )
        _check_extent(archive, name)
    except InputError:
        raise
    except (RuntimeError, ValueError, OSError) as error:  # a password, or a damaged directory
        raise zipfile.BadZipFile(error) from None
    stream.seek(0)
    return stream


def check_fetched(stream: BinaryIO, name: str) -> None:
    """Refuse what only stands in for the data, and archives of kinds that aren't read."""
    start = stream.read(512)
    stream.seek(0)
    for pattern, what in _NO_TABLES.items():
        if re.match(pattern, start):
            raise InputError(f"{name} is {what}")


def check_size(table: Table, limit: int) -> None:
    if table.cells.empty:
        raise InputError(f"{table.name} has no rows\n  if it's still being written, wait for it")
    for _, cells in table.cells.items():
        if (long := cells.str.len() > limit).any():
            raise size_limits.cell_too_long(table.name, cells.index[long].min(), limit)


def _read_text(stream: BinaryIO, name: str, options: TableOptions, most: int | None) -> Table:
    encoding = options.source.table_encoding or "UTF-8"
    check_fetched(stream, name)
    try:
        with io.TextIOWrapper(stream, encoding) as text:
            if "\0" in (start := text.read(1024))[:4].rstrip("\0"):  # as in UTF-16, and in no table
                raise UnicodeError
            text.seek(0)
            blocks = _blocks(text, name, options.limits.max_cell_length)
            parse = json_rows.read if _JSON.match(start) else delimited.read
            return parse(itertools.chain.from_iterable(blocks), name, options, most)
    except UnicodeError as error:
        raise InputError(
            f"{name} isn't a table, or isn't whole {encoding} text{_near(error)}\n"
            "  save it as UTF-8; or if it's the source, name its encoding with --table-encoding, "
            "such as cp1252 for Excel's CSV in western languages, or utf-16"
        ) from None


def decode_text(data: bytes, name: str) -> str:
    """The text of a small file, such as a list of classes."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"{name} isn't UTF-8 text{_near(error)}\n  save it as UTF-8") from None


def _near(error: UnicodeError) -> str:
    if not isinstance(error, UnicodeDecodeError):
        return ""
    return f", as in {error.object[max(0, error.start - 15) : error.end + 10]!r}"


def _blocks(text: io.TextIOBase, name: str, longest_cell: int) -> Iterator[io.StringIO]:
    """Runs of whole lines, never holding more of an endless line than the limits allow."""
    longest, line = longest_cell + _LONGEST_LINE, 1
    while block := text.read(_BLOCK):
        line += block.count("\n")
        if len(rest := text.readline(longest)) == longest:
            raise size_limits.cell_too_long(name, line, longest_cell)
        if (block := block + rest).endswith("\0\0\0\0"):
            raise damaged(f"{name} is half-written: it ends in zero bytes, from line {line}")
        line += 1
        yield io.StringIO(block.replace("\ufeff", ""))


def _check_extent(archive: zipfile.ZipFile, name: str) -> None:
    """A sheet is loaded as a full rectangle, so one stray cell far away can exhaust memory."""
    for part in archive.infolist():
        check_expansion(name, part.compress_size, part.file_size, _MOST_TIMES)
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


def _read_workbook(stream: BinaryIO, name: str, options: TableOptions, most: int | None) -> Table:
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


def spelled_rows(elements: Iterable[Any]) -> SpelledRows:
    return cell_table.spelled(list(map(_fields, elements)))


def _fields(element: Any) -> Mapping[Any, Any]:
    if dataclasses.is_dataclass(element) and not isinstance(element, type):
        return dataclasses.asdict(element)
    fields = element._asdict() if hasattr(element, "_asdict") else element
    if not isinstance(fields, Mapping):
        raise InputError(
            f"ReadLabels was given a {type(element).__name__}, which doesn't name its columns\n"
            "  give it dicts, named tuples or beam.Rows, such as {'image': 'a.jpg', 'label': 'cat'}"
        )
    return fields


def of_rows(parts: Iterable[SpelledRows], folder: str, limits: Limits) -> Table:
    """A pipeline's rows, sorted since they have no order. Ids are relative to `folder`."""
    frames, floats, count = [pd.DataFrame()], set[str](), 0
    for frame, found in parts:
        frames.append(frame)
        floats |= found
        size_limits.check_rows(_GIVEN, count := count + len(frame), limits)
    cells = pd.concat(frames, ignore_index=True).fillna("").astype(TEXT).sort_index(axis=1)
    cells = cell_table.numbered(cells.sort_values(list(cells.columns)))
    made = Table(_GIVEN, cells, folder, floats=frozenset(floats))
    check_size(made, limits.max_cell_length)
    return made

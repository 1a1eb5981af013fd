"""Text files as tables. They are UTF-8, unless --table-encoding names another encoding."""

import io
import itertools
import re
from collections.abc import Iterator
from typing import BinaryIO

from foldpack.planning.sources.cell_table import Table, TableOptions, cell_too_long
from foldpack.planning.sources.table_formats import delimited, json_rows
from foldpack.records.errors import InputError

_BLOCK = 1 << 16
_LONGEST_LINE = 1 << 24  # beyond the longest cell
_JSON = re.compile(r'[\s\ufeff]*((```|//|# ).*\n\s*)*(\[\s*)?\{\s*["}]')


def read(stream: BinaryIO, name: str, options: TableOptions, most: int | None) -> Table:
    encoding = options.source.table_encoding or "UTF-8"
    try:
        return _parse(stream, encoding, name, options, most)
    except UnicodeError as error:
        raise InputError(
            f"{name} isn't a table, or isn't whole {encoding} text{_near(error)}\n"
            "  save it as UTF-8; or if it's the source, name its encoding with --table-encoding, "
            "such as cp1252 for Excel's CSV in western languages, or utf-16"
        ) from None


def decode(data: bytes, name: str) -> str:
    """The text of a small file, such as a list of classes."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"{name} isn't UTF-8 text{_near(error)}\n  save it as UTF-8") from None


def _near(error: UnicodeError) -> str:
    if not isinstance(error, UnicodeDecodeError):
        return ""
    return f", as in {error.object[max(0, error.start - 15) : error.end + 10]!r}"


def _parse(
    stream: BinaryIO, encoding: str, name: str, options: TableOptions, most: int | None
) -> Table:
    stream.seek(0)
    text = io.TextIOWrapper(stream, encoding)
    try:
        if "\0" in (start := text.read(1024))[:4].rstrip("\0"):  # as in UTF-16, and in no table
            raise UnicodeError
        text.seek(0)
        lines = itertools.chain.from_iterable(_blocks(text, name, options.limits.max_cell_length))
        parse = json_rows.read if _JSON.match(start) else delimited.read
        return parse(lines, name, options, most)
    finally:
        text.detach()


def _blocks(text: io.TextIOBase, name: str, longest_cell: int) -> Iterator[io.StringIO]:
    """Runs of whole lines, never holding more of an endless line than the limits allow."""
    longest, line = longest_cell + _LONGEST_LINE, 1
    while block := text.read(_BLOCK):
        line += block.count("\n")
        if len(rest := text.readline(longest)) == longest:
            raise cell_too_long(name, line, longest_cell)
        if (block := block + rest).endswith("\0\0\0\0"):
            raise InputError(
                f"{name} is half-written: it ends in zero bytes, from line {line}\n"
                "  if it's still being written, wait; otherwise export it again"
            )
        line += 1
        yield io.StringIO(block.replace("\ufeff", ""))

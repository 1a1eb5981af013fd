"""Text files: their encoding, and their lines."""

import dataclasses
import io
import itertools
import json
import re
from collections.abc import Iterator
from typing import BinaryIO

import chardetng_py  # type: ignore[import-untyped]

from foldpack.planning.sources.cell_table import Table, cell_too_long
from foldpack.planning.sources.table_formats import delimited, json_rows
from foldpack.records.errors import InputError
from foldpack.records.options import Options
from foldpack.records.wording import quoted

_SAMPLE = 1 << 16
_LONGEST_LINE = 1 << 24  # beyond the longest cell
# The detector uses the web's names, which stand for Windows' larger character sets.
_WINDOWS = {"Shift_JIS": "cp932", "GBK": "gb18030", "EUC-KR": "cp949", "Big5": "cp950"}
_NAME_IT = "name its encoding with --table-encoding, such as cp1252, cp932 or utf-16-le"
_JSON = re.compile(r'[\s\ufeff]*((```|//|# ).*\n\s*)*(\[\s*)?\{\s*["}]')


def read(stream: BinaryIO, name: str, options: Options, most: int | None) -> Table:
    given = options.source.table_encoding
    sample = b"" if given else _sample(stream)
    encoding = given or _encoding_of(sample, name)
    try:
        table = _parse(stream, encoding, name, options, most)
    except UnicodeError:
        raise InputError(
            f"{name} isn't a table, or isn't whole {encoding} text\n"
            "  give a CSV, TSV, JSON Lines, Parquet or .xlsx file, or a folder of images\n"
            f"  if it was cut short, export it again; otherwise {_NAME_IT}"
        ) from None
    if given or encoding.startswith("utf"):
        return table
    warning = (
        f"{name} isn't UTF-8, and was read as {encoding}, which gives "
        f"{quoted(sample.decode(encoding, 'replace').splitlines()[0])}; "
        "if that's wrong, give --table-encoding"
    )
    return dataclasses.replace(table, warnings=(*table.warnings, warning))


def decode(data: bytes, name: str) -> str:
    """The text of a small file."""
    try:
        return data.decode(_encoding_of(data, name)).removeprefix("\ufeff")
    except UnicodeError:
        raise InputError(f"{name} isn't text in any one encoding\n  save it as UTF-8") from None


def _encoding_of(sample: bytes, name: str) -> str:
    """The standard library tells Unicode's forms apart, and Firefox's detector the older sets."""
    found = json.detect_encoding(sample)
    found = chardetng_py.detect(sample, allow_utf8=True) if found == "utf-8" else found
    if found.lower().startswith("utf"):
        return found.lower()
    lines = [line for line in sample.splitlines() if not line.isascii()]
    broken = [line for line in lines if line.decode(errors="ignore").encode() != line]
    if len(broken) <= len(lines) / 2:  # any one encoding would garble some of it
        raise InputError(
            f"{name} is UTF-8, but a line isn't: {broken[0][:80]!r}\n  mend it, or {_NAME_IT}"
        )
    # One accent or symbol, however often repeated, is too little to tell a language by.
    is_telling = len({byte for byte in sample if byte > 127}) > 2
    return _WINDOWS.get(found, found.replace("windows-", "cp")) if is_telling else "cp1252"


def _sample(stream: BinaryIO) -> bytes:
    """The first lines that aren't plain ASCII, however far down they are."""
    sample = b""
    while len(sample) <= _SAMPLE and (block := stream.read(_SAMPLE) + stream.readline(_SAMPLE)):
        if not block.isascii() or 0 in block[:2]:
            sample += b"".join(
                line for line in block.splitlines(True) if not line.isascii() or 0 in line
            )
    return sample


def _parse(stream: BinaryIO, encoding: str, name: str, options: Options, most: int | None) -> Table:
    stream.seek(0)
    text = io.TextIOWrapper(stream, encoding)
    try:
        is_json = _JSON.match(text.read(1024))
        text.seek(0)
        lines = itertools.chain.from_iterable(_blocks(text, name, options.limits.max_cell_length))
        parse = json_rows.read if is_json else delimited.read
        return parse(lines, name, options, most)
    finally:
        text.detach()


def _blocks(text: io.TextIOBase, name: str, longest_cell: int) -> Iterator[io.StringIO]:
    """Runs of whole lines, never holding more of an endless line than the limits allow."""
    longest, line = longest_cell + _LONGEST_LINE, 1
    while block := text.read(_SAMPLE):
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

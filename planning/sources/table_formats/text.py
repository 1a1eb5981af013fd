"""Text files: their encoding, and their lines."""

import codecs
import dataclasses
import io
import itertools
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
_WESTERN = "cp1252"
# The detector uses the web's names, which stand for Windows' larger character sets.
_WINDOWS = {"Shift_JIS": "cp932", "GBK": "gb18030", "EUC-KR": "cp949", "Big5": "cp950"}
_JSON = re.compile(r'[\s\ufeff]*((```|//|# ).*\n\s*)*(\[\s*)?\{\s*["}]')


def read(stream: BinaryIO, name: str, options: Options, most: int | None) -> Table:
    given = options.source.table_encoding
    encoding = given or _unicode_encoding(stream.read(_SAMPLE), name)
    try:
        return _parse(stream, encoding, name, options, most)
    except UnicodeError:
        if given or encoding != "utf-8":
            raise _undecodable(name, encoding) from None
    encoding, example = legacy_encoding(stream, name)
    try:
        table = _parse(stream, encoding, name, options, most)
    except UnicodeError:
        raise _undecodable(name, f"UTF-8 or {encoding}") from None
    warning = (
        f"{name} isn't UTF-8, and was read as {encoding}, which gives {quoted(example)}; "
        "if that's wrong, give --table-encoding"
    )
    return dataclasses.replace(table, warnings=(*table.warnings, warning))


def decode(data: bytes, name: str) -> str:
    """The text of a small file."""
    encoding = _unicode_encoding(data[:_SAMPLE], name)
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeError:
        return data.decode(legacy_encoding(io.BytesIO(data), name)[0], errors="replace")


def _undecodable(name: str, encoding: str) -> InputError:
    return InputError(
        f"{name} isn't whole {encoding} text\n"
        "  if it was cut short, export it again; otherwise name its encoding with --table-encoding"
    )


def _unicode_encoding(start: bytes, name: str) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    for encoding, line_end in (("utf-16-le", b"\n\0"), ("utf-16-be", b"\0\n")):
        if start[:2].find(0) == line_end.find(0) and line_end in start:
            return encoding
    if len(re.findall(rb"[\x01-\x08\x0e-\x19]", start)) > len(start) / 100:
        raise InputError(
            f"{name} isn't a table\n"
            "  give a CSV, TSV, JSON Lines, Parquet or .xlsx file, or a folder of images"
        )
    return "utf-8"


def legacy_encoding(stream: BinaryIO, name: str) -> tuple[str, str]:
    """Guess from the lines that aren't ASCII. Return the encoding and a line read in it."""
    stream.seek(0)
    numbered = enumerate(iter(lambda: stream.readline(_SAMPLE), b""), 1)
    lines = dict(itertools.islice(((n, line) for n, line in numbered if not line.isascii()), 200))
    broken = [n for n, line in lines.items() if line.decode(errors="ignore").encode() != line]
    if len(broken) <= len(lines) / 2:  # any single encoding would garble some of it
        where = f"line {broken[0]}" if broken else "a later line"
        raise InputError(
            f"{name} is UTF-8, but {where} isn't\n"
            "  mend that line, or name the file's encoding with --table-encoding"
        )
    sample = b"".join(lines.values())
    # One accent or symbol, however often repeated, is too little to tell a language by.
    telling = len({byte for byte in sample if byte > 127}) > 2
    encoding = chardetng_py.detect(sample) if telling else _WESTERN
    encoding = _WINDOWS.get(encoding, encoding.replace("windows-", "cp"))
    return encoding, lines[broken[0]].decode(encoding, errors="replace").strip()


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

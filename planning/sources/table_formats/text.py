"""Text files: their encoding, and their lines."""

import dataclasses
import io
import itertools
import re
from collections.abc import Iterator
from typing import BinaryIO

import chardet

from foldpack.planning.sources.cell_table import Table, cell_too_long
from foldpack.planning.sources.table_formats import delimited, json_rows
from foldpack.records.errors import InputError
from foldpack.records.options import Options
from foldpack.records.wording import quoted

_SAMPLE = 1 << 16
_LONGEST_LINE = 1 << 24  # beyond the longest cell
# What tables are saved in. Left out are encodings such as UTF-7, which plain ASCII can look like.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("cp932", "cp949", "gb18030", "big5", "euc-jp", "koi8-r", "cp866"),
)
_LEAST = 0.002  # short labels score little even when read right, but nonsense scores less
_CLOSE = 0.7  # a reading with this share of the best score is about as likely
_NAME_IT = "name its encoding with --table-encoding, such as cp1252, cp932 or utf-16-le"
_JSON = re.compile(r'[\s\ufeff]*((```|//|# ).*\n\s*)*(\[\s*)?\{\s*["}]')


def read(stream: BinaryIO, name: str, options: Options, most: int | None) -> Table:
    given = options.source.table_encoding
    encoding, example = (
        (given, "") if given else _guess(stream, name, f"save it as UTF-8, or {_NAME_IT}")
    )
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
        f"{name} isn't UTF-8, and was read as {encoding}, which gives {example}; "
        "if that's wrong, give --table-encoding"
    )
    return dataclasses.replace(table, warnings=(*table.warnings, warning))


def decode(data: bytes, name: str) -> str:
    """The text of a small file."""
    encoding, _ = _guess(io.BytesIO(data), name, "save it as UTF-8")
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise InputError(f"{name} isn't whole {encoding} text\n  save it as UTF-8") from None


def _guess(stream: BinaryIO, name: str, remedy: str) -> tuple[str, str]:
    """Return the likeliest encoding, and a line as it reads. Refuse where there is a doubt."""
    sample = _sample(stream)
    found = chardet.detect_all(
        sample,
        ignore_threshold=True,
        max_bytes=_SAMPLE,
        compat_names=False,
        include_encodings=_ENCODINGS,
        no_match_encoding="utf-8",
    )
    best, score = found[0]["encoding"] or "utf-8", found[0]["confidence"]
    if best.startswith("utf-8") and 0 not in sample:
        return best, ""
    text = sample.decode(best, "replace")
    rivals = [f["encoding"] or best for f in found if f["confidence"] >= _CLOSE * score]
    disputed = any(sample.decode(rival, "replace") != text for rival in rivals)
    # UTF-16 that is read as anything else keeps its zeros, or loses its line ends.
    garbled = 0 in sample and ("\0" in text or not {"\r", "\n"} & set(text))
    if disputed or garbled or score < _LEAST:
        raise InputError(
            f"{name} isn't UTF-8, and its encoding can't be told from its text\n  {remedy}"
        )
    return best, quoted(text.splitlines()[0])


def _sample(stream: BinaryIO) -> bytes:
    """The first lines that aren't ASCII, however far down they are."""
    sample, start = b"", stream.read(4)
    if 0 in start:  # wide characters, which can't be cut into lines as bytes
        return start + stream.read(_SAMPLE)
    stream.seek(0)
    while len(sample) <= _SAMPLE and (block := stream.read(_SAMPLE) + stream.readline(_SAMPLE)):
        if not block.isascii():
            lines = block.replace(b"\0", b"").splitlines(keepends=True)
            sample += b"".join(line for line in lines if not line.isascii())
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

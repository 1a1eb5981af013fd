"""Quick refusals of input that is past a limit, or isn't whole."""

import gzip
import io
from typing import BinaryIO

from foldpack.records.errors import InputError
from foldpack.records.options import Limits
from foldpack.records.wording import byte_size

_BLOCK, _HARMLESS = 1 << 16, 16 << 20
_MOST_TIMES = 400  # a thousand one-hot columns pack to a hundredth, and endless repeats to less


def check_expansion(name: str, packed: int, unpacked: int, most_times: int = _MOST_TIMES) -> None:
    """Refuse a small file that unpacks to far more than any table does."""
    if unpacked > max(_HARMLESS, most_times * packed):
        raise InputError(
            f"{byte_size(packed)} of {name} unpack to {byte_size(unpacked)}, over the limit of "
            f"{most_times} times their size\n"
            "  look for huge cells or endless blank lines; if it's right, save it uncompressed"
        )


class LimitedGzip(gzip.GzipFile):
    """It stops at the limit, and unpacks a block at a time however much is asked for."""

    readinto = io.BufferedIOBase.readinto  # which calls `read`, as a newer GzipFile's doesn't

    def __init__(self, packed: BinaryIO, name: str) -> None:
        super().__init__(fileobj=packed)
        self._packed, self._shown = packed, name

    def read(self, size: int | None = -1) -> bytes:
        check_expansion(self._shown, self._packed.tell(), self.tell())
        return super().read(size if size and 0 < size < _BLOCK else _BLOCK)


def check_rows(name: str, count: int, limits: Limits) -> None:
    if count > limits.max_rows:
        raise InputError(
            f"{name} has more than {limits.max_rows:,} rows\n  if that's right, raise --max-rows"
        )


def cell_too_long(name: str, row: int, limit: int) -> InputError:
    return InputError(
        f"{name} has a cell of more than {limit:,} characters in row {row}\n"
        "  look there for a quote that is never closed, or raise --max-cell-length"
    )


def damaged(problem: str, remedy: str = "export it again") -> InputError:
    return InputError(f"{problem}\n  if it's still being written, wait; otherwise {remedy}")

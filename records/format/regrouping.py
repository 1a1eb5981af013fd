"""Bringing together the rows that share a value, when there are too many rows to hold."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from foldpack.records.errors import StorageError
from foldpack.records.format.suspects import hashes

ROWS_AT_ONCE = 200_000
_MOST_PILES = 256  # each table is cut into this many batches, and tiny ones are slow


def regrouped(tables: Iterable[pa.Table], column: str, rows: int) -> Iterator[pa.Table]:
    """Deal about that many rows into piles, so that each value of a column is in only one.

    A pile keeps its rows' order. Where there are several, they wait in a temporary file.
    """
    count = min(-(-rows // ROWS_AT_ONCE), _MOST_PILES)
    if count <= 1:
        yield pa.concat_tables(tables)
        return
    piles: list[list[int]] = [[] for _ in range(count)]  # where each one's batches start
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with _explained(), tempfile.TemporaryFile() as file:
        for table in _gathered(tables):
            dealt = hashes(table[column].to_pylist()) % count
            ordered, start = table.take(np.argsort(dealt, kind="stable")), 0
            for pile, length in zip(piles, np.bincount(dealt, minlength=count), strict=True):
                pile.append(file.tell())
                with pa.ipc.new_stream(file, table.schema, options=options) as writer:
                    writer.write_table(ordered.slice(start, length))
                start += length
        for pile in piles:
            batches = []
            for offset in pile:
                file.seek(offset)
                reading = pa.ipc.IpcReadOptions(use_threads=False)
                batches.append(pa.ipc.open_stream(file, options=reading).read_all())
            yield pa.concat_tables(batches).combine_chunks()


def _gathered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Short tables put together."""
    held, rows = [], 0
    for table in tables:
        held.append(table)
        if (rows := rows + len(table)) >= ROWS_AT_ONCE // 2:
            yield pa.concat_tables(held)
            held, rows = [], 0
    if held:
        yield pa.concat_tables(held)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"can't keep a temporary file in {tempfile.gettempdir()}: {error.strerror or error}\n"
            "  make room there, or set TMPDIR to another folder"
        ) from error

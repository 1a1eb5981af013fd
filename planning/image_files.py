"""Reading one image's file apart from the rest, to have a look at it while planning."""

import pyarrow as pa

from foldpack.planning import sources
from foldpack.planning.queries import Query, query
from foldpack.records import images, storage
from foldpack.records.locator import LOCATOR_COLUMNS, Locator

_HEAD = 512  # bytes, which tell a file's format


def sample(rows: Query, count: int, *more: str) -> pa.Table:
    """Where the files of some rows are, and `more` columns. Only the ids decide which rows."""
    columns = ", ".join([*LOCATOR_COLUMNS, *more])
    first = f"SELECT {columns} FROM rows ORDER BY sample_hash, seq LIMIT {count}"
    return query(first, rows=rows).table()


def whole(locator: Locator) -> bytes:
    """Empty if the file has gone or can't be unwrapped, which converting it will report."""
    try:
        return sources.image_in(data, locator) if (data := locator.read()) else b""
    except images.BadImage:
        return b""


def head(locator: Locator) -> bytes:
    """At least the start of `whole`."""
    if locator.wrapping:
        return whole(locator)
    path, offset, length = locator.extent
    try:
        return storage.read(path, offset, min(length, _HEAD))
    except FileNotFoundError:
        return b""

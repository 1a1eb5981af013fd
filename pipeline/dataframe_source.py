"""A DataFrame as a source: it goes to Parquet, since the graph holds no rows."""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import Any

from foldpack.records import storage
from foldpack.records.names import SPILLED


@contextlib.contextmanager
def as_path(source: Any) -> Iterator[str]:
    """A path that holds the source for as long as the block lasts."""
    if isinstance(source, str):
        yield source
        return
    from foldpack.planning.sources.table_formats.parquet import spill

    with tempfile.TemporaryDirectory(prefix="foldpack-") as folder:
        spill(source, path := storage.join(folder, SPILLED))
        yield path

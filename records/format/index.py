"""index.parquet: every id ever seen, and where its record is."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from foldpack.records import names, storage
from foldpack.records.errors import DamageError
from foldpack.records.format.parquet import read_parquet
from foldpack.records.format.rows import TEXT, blank, conform

WRITTEN, REJECTED, REMOVED, AUGMENTED = "written", "rejected", "removed", "augmented"

# Written rows come first, shard by shard in the manifest's order, and by offset within a shard.
COLUMNS: dict[str, Any] = {
    "image_name": TEXT,
    "origin": TEXT,  # rows.SOURCE, TEST_IMAGES or COPY; an id is unique within its origin
    "status": TEXT,  # WRITTEN, REJECTED, REMOVED, or AUGMENTED for a balancing copy
    "split": TEXT,  # outlives the record, so that a returning image goes back to its fold
    "group": TEXT,
    "label": TEXT,
    "shard": TEXT,
    "offset": "int64",  # with length, the framed record's bytes in the shard
    "length": "int64",
    "height": "int64",
    "width": "int64",
    "size": "int64",  # this and the next four describe the source image
    "stamp": TEXT,
    "checksum": TEXT,
    "sha256": TEXT,
    "phash": TEXT,
    "duplicate_set": "int64",  # as in duplicates.csv
    "kept_hash": TEXT,  # of the values of --keep-columns
    "source_name": TEXT,  # of a balancing copy
    "reject_kind": TEXT,
    "reason": TEXT,
}
ARROW_SCHEMA = pa.schema(
    [(name, pa.large_string() if kind is TEXT else pa.int64()) for name, kind in COLUMNS.items()]
)


def to_arrow(index: pd.DataFrame) -> pa.Table:
    """The index as it's stored, with nulls for blanks."""
    index = conform(index, COLUMNS)
    columns = []
    for field in ARROW_SCHEMA:
        column = pa.array(index[field.name]).cast(field.type)
        columns.append(pc.if_else(pc.equal(column, blank(COLUMNS[field.name])), None, column))
    return pa.table(columns, schema=ARROW_SCHEMA)


def to_parquet(table: pa.Table) -> bytes:
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer, compression="zstd", row_group_size=100_000)
    return bytes(buffer.getvalue())


def to_frame(table: pa.Table) -> pd.DataFrame:
    """A table as a DataFrame that shares its text."""
    frame: pd.DataFrame = table.to_pandas(
        types_mapper={pa.large_string(): TEXT, pa.string(): TEXT}.get, ignore_metadata=True
    )
    return frame


def read_index(folder: str, columns: Sequence[str] = tuple(COLUMNS)) -> pd.DataFrame:
    """Read some columns of a version's index, with blanks for nulls."""
    path = storage.join(folder, names.INDEX)
    try:
        table = read_parquet(path, columns)
        filled = {name: table[name].fill_null(blank(COLUMNS[name])) for name in columns}
    except (OSError, KeyError, pa.ArrowException) as error:
        what = "is missing" if isinstance(error, FileNotFoundError) else "is damaged"
        raise DamageError(f"{storage.shown(path)} {what}\n  restore it from a copy") from error
    return to_frame(pa.table(filled))

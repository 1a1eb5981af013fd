"""index.parquet: every id ever seen, and where its record is."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import pyarrow as pa
import pyarrow.parquet as pq

from foldpack.records import names, storage
from foldpack.records.errors import DamageError
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.rows import TEXT

if TYPE_CHECKING:
    import pandas as pd

WRITTEN, REJECTED, REMOVED, AUGMENTED = "written", "rejected", "removed", "augmented"
UNSETTLED = "unsettled"  # the stamp of an image that changed while it was being converted

# Only versions with boxes or masks have this column. Its first line is the cell of what the record
# holds, which a crop may have made less than `label`. The rest is the kind of label's own.
OUTCOME = "outcome"
# Only versions with steps have this one: the files that they read, as `steps.files` spells them.
READS = "reads"
# Only versions that compare pictures have this one: see `images.similarity`.
FINGERPRINT = "fingerprint"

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
    "phash": TEXT,  # always null: only earlier releases filled it in, and they need the column
    "duplicate_set": "int64",  # as in duplicates.csv
    "kept_hash": TEXT,  # of the values of --keep-columns
    "source_name": TEXT,  # of a balancing copy
    "reject_kind": TEXT,
    "reason": TEXT,
    OUTCOME: TEXT,
    READS: TEXT,
    FINGERPRINT: TEXT,
}
ARROW_SCHEMA = pa.schema(
    [(name, pa.large_string() if kind == TEXT else pa.int64()) for name, kind in COLUMNS.items()]
)


def parts(folder: str, columns: Sequence[str], *, as_stored: bool = False) -> Iterator[pa.Table]:
    """Some columns of each of the file's row groups, without slow pandas.

    There is always a first part, though it may have no rows. With `as_stored`, `label` says what
    each record holds, and not what the source had.
    """
    schema = pa.schema(map(ARROW_SCHEMA.field, columns))
    with _opened(folder) as file:
        stored = file.schema_arrow.names
        if lacking := {*columns} - {*stored, OUTCOME, READS, FINGERPRINT}:
            raise KeyError(lacking)
        restates = as_stored and OUTCOME in stored and "label" in columns
        # In the file's order, so that a bucket's stream never goes back.
        wanted = [name for name in stored if name in columns or (restates and name == OUTCOME)]
        for groups in [[number] for number in range(file.num_row_groups)] or [[]]:
            table = file.read_row_groups(groups, wanted, use_threads=False)
            table.validate(full=True)
            yield conformed(_with_stored_labels(table) if restates else table, schema)


def conformed(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """A schema's columns in its types, with nulls in those that the rows lack."""
    present = rows.column_names
    columns = [rows[f.name] if f.name in present else pa.nulls(len(rows), f.type) for f in schema]
    return pa.Table.from_arrays(columns, schema=schema)


def footer(folder: str) -> pq.FileMetaData:
    with _opened(folder) as file:
        return file.metadata


def check_hash(folder: str, manifest: Manifest) -> None:
    """Raise DamageError unless the index has the SHA-256 that the manifest lists, if any."""
    with _explained(folder) as path:
        if (listed := manifest.side_file(names.INDEX)) and storage.sha256(path) != listed.sha256:
            raise ValueError("it isn't the file that the manifest lists")


def without_nulls(table: pa.Table) -> pa.Table:
    """The table with blanks for nulls: "" in text, and -1 in numbers."""
    for at, column in enumerate(table.columns):
        if column.null_count and (blank := _blank(column.type)) is not None:
            table = table.set_column(at, table.field(at), column.fill_null(blank))
    return table


def _blank(kind: pa.DataType) -> str | int | None:
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return ""
    return -1 if pa.types.is_signed_integer(kind) or pa.types.is_floating(kind) else None


def filled(table: pa.Table) -> "pd.DataFrame":
    """The same as a DataFrame."""
    return to_frame(without_nulls(table))


def with_nulls(rows: "pd.DataFrame | Mapping[str, Any]", schema: pa.Schema) -> pa.Table:
    """The way back. A column that the rows lack is all nulls."""
    import pyarrow.compute as pc

    def column(field: pa.Field) -> pa.Array:
        given = pa.array(rows[field.name]).cast(field.type)
        blank = _blank(field.type)
        return given if blank is None else pc.if_else(pc.equal(given, blank), None, given)

    return conformed(pa.table({f.name: column(f) for f in schema if f.name in rows}), schema)


def read_index(folder: str, columns: Sequence[str], *, as_stored: bool = False) -> "pd.DataFrame":
    """All the parts as a DataFrame, with blanks for nulls."""
    return filled(pa.concat_tables(parts(folder, columns, as_stored=as_stored)))


@contextlib.contextmanager
def _explained(folder: str) -> Iterator[str]:
    try:
        yield (path := storage.join(folder, names.INDEX))
    except (OSError, KeyError, ValueError, pa.ArrowException) as error:
        what = "is missing" if isinstance(error, FileNotFoundError) else "is damaged"
        raise DamageError(f"{storage.shown(path)} {what}\n  restore it from a copy") from error


@contextlib.contextmanager
def _opened(folder: str) -> Iterator[pq.ParquetFile]:
    # Not on Arrow's threads: one that lets go of Python's bytes during exit aborts the process.
    with _explained(folder) as path, storage.open_read(path) as stream:
        yield pq.ParquetFile(stream, pre_buffer=False)


def _with_stored_labels(table: pa.Table) -> pa.Table:
    import pyarrow.compute as pc

    outcomes = table[OUTCOME].cast(pa.large_string()).fill_null("")
    stored = pc.list_element(pc.split_pattern(outcomes, "\n", max_splits=1), 0)
    labels = pc.if_else(pc.equal(outcomes, ""), table["label"], stored)
    return table.set_column(table.column_names.index("label"), "label", labels)


def to_frame(table: pa.Table) -> "pd.DataFrame":
    """A table as a DataFrame that shares its text."""
    import pandas as pd

    text = dict.fromkeys((pa.large_string(), pa.string()), pd.StringDtype("pyarrow"))
    frame = table.to_pandas(types_mapper=text.get, ignore_metadata=True, use_threads=False)
    return cast(pd.DataFrame, frame)


def shard_runs(folder: str, columns: Sequence[str]) -> Iterator[tuple[str, pa.Table]]:
    """Each run of one shard's records within a part: the shard, and what the records hold."""
    for part in parts(folder, list({*columns, "shard", "status"}), as_stored=True):
        rows = zip(part["shard"].to_pylist(), part["status"].to_pylist(), strict=True)
        start = 0
        for (shard, status), run in itertools.groupby(rows):
            length = sum(1 for _ in run)
            if status in (WRITTEN, AUGMENTED):
                yield shard, part.slice(start, length).select(columns)
            start += length

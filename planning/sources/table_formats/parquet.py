"""Parquet files, and DataFrames, which travel to the graph as Parquet."""

import contextlib
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from foldpack.planning.sources import cell_table
from foldpack.planning.sources.cell_table import BATCH, Table, TableOptions, column_names
from foldpack.planning.sources.size_limits import check_expansion, check_rows, damaged
from foldpack.planning.sources.table_formats import grid
from foldpack.records import storage
from foldpack.records.errors import InputError

_FOLDER = b"foldpack.folder"  # the caller's current folder, which a DataFrame's ids are relative to
_TEXTS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


@contextlib.contextmanager
def explained(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        if getattr(error, "errno", None):  # the disk's fault, not the file's
            raise
        cause = str(error).strip()
        raise damaged(f"{name} is a Parquet file that is cut short or damaged ({cause})") from None


def read(stream: BinaryIO, name: str, options: TableOptions, most: int | None) -> Table:
    with explained(name):
        file = pq.ParquetFile(stream, pre_buffer=False)
        schema = file.schema_arrow
        folder = (schema.metadata or {}).get(_FOLDER, b"").decode(errors="surrogateescape")
        name = "the DataFrame" if folder else name
        check_rows(name, file.metadata.num_rows, options.limits)
        columns = text_columns(stream, file.metadata, name, most)
    names = column_names(schema.names)
    floats = (n for n, field in zip(names, schema, strict=True) if pa.types.is_floating(field.type))
    rows = np.arange(len(columns[0]) if columns else 0) + 1
    unnamed = frozenset(n for n in names if n.startswith("__index_level_"))
    return Table(name, grid.frame(names, columns, rows), folder, unnamed, frozenset(floats))


def text_columns(
    stream: BinaryIO,
    metadata: pq.FileMetaData,
    name: str,
    most: int | None,
    wanted: Sequence[str] | None = None,
    row_groups: Sequence[int] = (),
) -> list[pa.ChunkedArray]:
    """All the columns, or those `wanted`, of which the last is one field of a struct: `a.b`."""
    packed = stream.seek(0, io.SEEK_END)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    check_expansion(name, packed, sum(group.total_byte_size for group in groups))
    # As dictionaries, so that a long value which many rows share is measured before it's repeated.
    leaves = [metadata.schema.column(at).path for at in range(metadata.num_columns)]
    file = pq.ParquetFile(stream, metadata=metadata, read_dictionary=leaves, pre_buffer=False)
    chunks: list[list[pa.Array]] = [[] for _ in wanted or file.schema_arrow]
    count = unpacked = 0
    # One row group at a time, since Arrow can't join their dictionaries inside a nested column.
    chosen = row_groups or range(metadata.num_row_groups)
    each = (file.iter_batches(most or BATCH, [n], wanted, use_threads=False) for n in chosen)
    for batch in itertools.chain.from_iterable(each):
        found = batch.columns
        found[-1:] = found[-1].flatten() if wanted else found[-1:]
        unpacked += sum(map(_decoded_size, found))
        check_expansion(name, packed, unpacked)
        for parts, column in zip(chunks, found, strict=True):
            parts.append(grid.trim(_as_text(column)))
        if most and (count := count + len(batch)) >= most:
            break
    return [pa.chunked_array(parts, pa.large_string()) for parts in chunks]


def _decoded_size(column: pa.Array) -> int:
    if pa.types.is_dictionary(column.type) and column.type.value_type in _TEXTS:
        return int(pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0)
    if pa.types.is_struct(column.type):
        return sum(map(_decoded_size, column.flatten()))
    return _decoded_size(column.values) if pa.types.is_nested(column.type) else 0


def _as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_integer(kind):
        column.validate(full=True)
        return pc.cast(column, pa.large_string()).fill_null("")
    # Through NumPy, a float32 keeps its short spelling.
    cells = column.to_numpy(False) if pa.types.is_floating(kind) else column.to_pylist()
    return pa.array([cell_table.as_cell(cell) for cell in cells], pa.large_string())


def spill(frame: pd.DataFrame, path: str) -> None:
    """Write a DataFrame as a table whose row N is the frame's Nth row, counting from 1."""
    columns = [(_name(label), column) for label, column in frame.items()]
    for level, label in enumerate(frame.index.names):
        index = frame.index.get_level_values(level)
        name = f"__index_level_{level}__" if label is None else _name(label)
        only_counts = label is None and pd.api.types.is_numeric_dtype(index)
        if not only_counts and name not in dict(columns):
            columns.append((name, index.to_series()))
    names = column_names([name for name, _ in columns])
    table = pa.table([_storable(column) for _, column in columns], names=names)
    here = storage.normalise(".").encode(errors="surrogateescape")
    pq.write_table(table.replace_schema_metadata({_FOLDER: here}), sink := io.BytesIO())
    storage.write(path, sink.getvalue())


def _name(label: Any) -> str:
    parts = label if isinstance(label, tuple) else (label,)
    return "_".join(filter(None, map(cell_table.as_cell, parts)))


def _storable(column: "pd.Series[Any]") -> pa.Array:
    if re.match(r"u?int\d|float(32|64)|double|str", str(column.dtype), re.IGNORECASE):
        return pa.array(column, from_pandas=True)
    cells = (cell_table.as_cell(cell) for cell in column.tolist())
    return pa.array([c.encode(errors="backslashreplace") for c in cells], pa.large_string())

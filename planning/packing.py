"""Tables as compact bytes, to cross a shuffle or wait in a work file."""

import pandas as pd
import pyarrow as pa

from foldpack.records.format.index import to_frame

_WRITING = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
_READING = pa.ipc.IpcReadOptions(use_threads=False)


def to_table(rows: pd.DataFrame) -> pa.Table:
    # Column by column, since Table.from_pandas would turn a kept column's NaN into null.
    return pa.table(
        {
            name: pa.array(column.to_numpy() if column.dtype.kind == "f" else column)
            for name, column in rows.items()
        }
    )


def pack(table: pa.Table) -> bytes:
    buffer = pa.BufferOutputStream()
    with pa.ipc.new_stream(buffer, table.schema, options=_WRITING) as writer:
        writer.write_table(table)
    return bytes(buffer.getvalue())


def unpack(packed: bytes) -> pa.Table:
    return pa.ipc.open_stream(packed, options=_READING).read_all()


def unpack_frame(packed: bytes) -> pd.DataFrame:
    return to_frame(unpack(packed))

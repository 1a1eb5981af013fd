"""Where rows wait between steps: Parquet files that every worker reaches, each with its schema.

A step may run twice, so every file gets a new name, and none is ever changed.
"""

import contextlib
import io
import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from foldpack.records import storage
from foldpack.records.format.index import conformed, with_nulls
from foldpack.records.temporary import temporary_folder

# No result depends on it, which tests show by setting it to a handful.
ROWS_PER_TASK = "FOLDPACK_ROWS_PER_TASK"
ROWS_PER_GROUP = 32_768  # of a Parquet file: the least that a task can read
_QUICKLY = {"write_statistics": False, "use_dictionary": False}


def rows_per_task() -> int:
    return int(os.environ.get(ROWS_PER_TASK, 100_000))


@dataclass(frozen=True)
class RowRange:
    """Consecutive rows of one work file, as a task is given them."""

    path: str
    start: int
    stop: int

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        with storage.open_read(self.path) as stream:
            file, groups, end, skipped = pq.ParquetFile(stream, pre_buffer=False), [], 0, 0
            for number in range(file.num_row_groups):
                first, end = end, end + file.metadata.row_group(number).num_rows
                if end <= self.start:
                    skipped = end
                elif first < self.stop:
                    groups.append(number)
            table = file.read_row_groups(groups, columns, use_threads=False)
        return table.slice(self.start - skipped, self.stop - self.start)


@dataclass(frozen=True)
class WorkTable:
    """The rows of some Parquet files, end to end. It holds only names, so it can be shuffled."""

    schema: pa.Schema
    files: tuple[str, ...] = ()  # none if there are no rows
    rows: int = 0

    @classmethod
    def concat(cls, schema: pa.Schema, tables: Iterable["WorkTable"]) -> Self:
        tables = list(tables)
        files = tuple(file for table in tables for file in table.files)
        return cls(schema, files, sum(table.rows for table in tables))

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkTable, (self.schema, self.files, self.rows)  # without its local folder

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        """All of a table that is at most one file."""
        if not self.files:
            return self.schema.empty_table().select(columns or self.schema.names)
        return self.range(0, self.rows).read(columns)

    def range(self, start: int, stop: int) -> RowRange:
        """Some rows of a table that is one file."""
        (path,) = self.files
        return RowRange(path, start, stop)

    @cached_property
    def local_folder(self) -> "tempfile.TemporaryDirectory[str]":
        """The files under their numbers on this machine, for as long as this object lives."""
        folder = temporary_folder()
        places = {file: f"{folder.name}/{n}" for n, file in enumerate(self.files)}
        storage.each(lambda file: storage.bring(file, places[file]), places)
        return folder


class _TemporaryFiles:
    """Paths in a folder that is made when first needed, and goes with this object."""

    @cached_property
    def _folder(self) -> "tempfile.TemporaryDirectory[str]":
        return temporary_folder()

    def __call__(self, stem: str) -> str:
        return storage.join(self._folder.name, f"{stem}.{uuid.uuid4().hex}")


@dataclass(frozen=True)
class Workspace:
    """`scratch` gives a new path, from the start of a name. By default it serves one process."""

    scratch: Callable[[str], str] = field(default_factory=_TemporaryFiles)

    def new_path(self) -> str:
        """Named as an unfinished file, which a disk needn't flush and a failed run clears."""
        return self.scratch("rows") + storage.PARTIAL

    def write(self, schema: pa.Schema, batches: Iterable[pa.Table]) -> WorkTable:
        """Stream tables into one file, with nulls in any of the schema's columns that they lack."""
        buffer, rows, path = io.BytesIO(), 0, self.new_path()
        with contextlib.ExitStack() as stack:
            upload = None
            with pq.ParquetWriter(buffer, schema, **_QUICKLY) as writer:
                for batch in filter(len, batches):
                    writer.write_table(conformed(batch, schema), ROWS_PER_GROUP)
                    upload = upload or stack.enter_context(storage.create(path))
                    upload.write(buffer.getvalue())
                    buffer.seek(0)
                    buffer.truncate()
                    rows += len(batch)
            if upload:
                upload.write(buffer.getvalue())
        return WorkTable(schema, (path,) if rows else (), rows)

    def write_numbered(self, schema: pa.Schema, rows: pd.DataFrame) -> WorkTable:
        """A DataFrame, whose rows get their places as `seq`."""
        starts = range(0, len(rows), ROWS_PER_GROUP)
        batches = (
            with_nulls(
                (some := rows.iloc[at : at + ROWS_PER_GROUP]).assign(seq=range(at, at + len(some))),
                schema,
            )
            for at in starts
        )
        return self.write(schema, batches)

"""Comparing rows with rows, in DuckDB, which spills to this machine's disk.

    repeated = query("SELECT image_name FROM rows GROUP BY ALL HAVING count(*) > $n", rows=t, n=1)

A keyword that is a table, or another query, is known in the text by that name. Any other is a
bound parameter, so users' text is never part of a query. Nothing runs until rows are asked for.
A join runs as it's written: the table on its right is held, and the one on its left streams by.
A file's column is left out unless it's named or reaches the result, so unite tables BY NAME.
"""

import contextlib
import ctypes
import functools
import glob
import itertools
import os
import re
import tempfile
import threading
import uuid
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import duckdb
import pandas as pd
import pyarrow as pa

from foldpack.planning.work_files import ROWS_PER_GROUP, Workspace, WorkTable, rows_per_task
from foldpack.records import names, storage
from foldpack.records.cores import usable_cores
from foldpack.records.errors import StorageError
from foldpack.records.format import index
from foldpack.records.format.index import filled
from foldpack.records.temporary import no_room
from foldpack.records.wording import listed

T = TypeVar("T")

_TYPES = {
    pa.large_string(): "VARCHAR",
    pa.list_(pa.large_string()): "VARCHAR[]",
    pa.int64(): "BIGINT",
    pa.uint64(): "UBIGINT",
    pa.float64(): "DOUBLE",
    pa.bool_(): "BOOLEAN",
}
_BATCH = ROWS_PER_GROUP
_ALL = "FROM rows"
_NAMES_ITS_COLUMNS = re.compile(r"\s*SELECT(?!.*([^(]\*|UNION))", re.DOTALL)
_BRINGING = threading.Lock()  # so that threads share one local folder for a table
# Left alone, each process would take 80% of the machine's memory.
_MOST_THREADS, _BYTES_PER_THREAD, _BYTES_PER_ROW = 8, 160 << 20, 40
_MOST_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2


class _Engine:
    """Each process keeps its own, since opening one takes as long as several small queries."""

    def __init__(self, _pid: int, is_long: bool) -> None:
        threads = min(usable_cores(), _MOST_THREADS) if is_long else 1
        self.limit = self._least = max(threads, 2) * _BYTES_PER_THREAD
        settings: dict[str, Any] = {
            "threads": threads,
            "async_threads": 0,  # the files are on this machine
            "memory_limit": f"{self.limit}B",
            "temp_directory": os.path.join(tempfile.gettempdir(), f"foldpack-{uuid.uuid4().hex}"),
            "autoinstall_known_extensions": False,  # so that it never reaches the network
            "autoload_known_extensions": False,
            "preserve_insertion_order": True,  # of a query that only filters and computes columns
            "python_enable_replacements": False,
            "enable_external_file_cache": False,
            "arrow_large_buffer_size": True,  # since a batch of masks may have over 2 GB of text
            # They go by the numbers of rows, and would hold the wide side of a join in memory.
            "disabled_optimizers": "join_order,build_side_probe_side",
        }
        self.connection = duckdb.connect(config=settings)
        if not is_long:  # on a few rows, threads and most optimizers take longer than they save
            every = self.connection.execute("FROM duckdb_optimizers()").fetchall()
            idle = {name for (name,) in every} - {"unused_columns", "cte_inlining", "top_n"}
            self.connection.execute("SET disabled_optimizers = ?", [",".join(idle)])

    def make_room_for(self, rows: int) -> None:
        if (limit := self._least + rows * _BYTES_PER_ROW) > self.limit + _BATCH * _BYTES_PER_ROW:
            self.limit = limit
            self.give_back_memory()  # which sets the new limit

    def give_back_memory(self) -> None:
        """DuckDB, Arrow and glibc each keep what was freed, and the solver would come on top."""
        self.connection.cursor().execute(f"SET memory_limit = '{self.limit}B'")  # which flushes
        pa.default_memory_pool().release_unused()
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)


_engine = functools.cache(_Engine)


class _Statement:
    """A query's text, with all that it names, for one connection."""

    def __init__(self, cursor: duckdb.DuckDBPyConnection, rows: "Query") -> None:
        self.cursor, self._numbers = cursor, itertools.count()
        self.parameters: dict[str, Any] = {}
        self.text = self._text_of(rows, None)

    def _text_of(self, rows: "Rows", wanted: set[str] | None) -> str:
        """`wanted` is None for every column. Each takes time to plan, at each level."""
        if isinstance(rows, Query):
            words = set(re.findall(r"\w+", rows.text))
            wanted = words if _NAMES_ITS_COLUMNS.match(rows.text) else wanted and wanted | words
            tables = {name: self._text_of(one, wanted) for name, one in rows.tables.items()}
            if rows.text == _ALL:  # DuckDB takes a millisecond for each query within a query
                return tables["rows"]
            named = (f"{name} AS NOT MATERIALIZED ({text})" for name, text in tables.items())
            text = re.sub(r"\$(\w+)", lambda name: self.bound(rows.inputs[name[1]]), rows.text)
            return f"WITH {', '.join(named)} {text}" if tables else text
        if isinstance(rows, pa.Table):
            self.cursor.register(name := f"table_{next(self._numbers)}", rows)
            return f"FROM {name}"
        kept = [name for name in rows.schema.names if not wanted or name in wanted]
        if not rows.files:
            fields = map(rows.schema.field, kept or [0])
            blanks = (f'NULL::{_TYPES[field.type]} AS "{field.name}"' for field in fields)
            return f"SELECT {', '.join(blanks)} WHERE false"
        with _BRINGING:
            folder = rows.local_folder.name  # named one by one, so that a lost file is an error
        files = self.bound([glob.escape(f"{folder}/{n}") for n in range(len(rows.files))])
        columns = f"COLUMNS({self.bound(kept)})" if wanted and kept else "*"
        return f"SELECT {columns} FROM read_parquet({files}, hive_partitioning = false)"

    def bound(self, value: Any) -> str:
        self.parameters[name := f"p{len(self.parameters)}"] = value
        return f"${name}"


@dataclass(frozen=True)
class Query:
    text: str
    inputs: Mapping[str, Any]

    @property
    def tables(self) -> dict[str, "Rows"]:
        return {name: one for name, one in self.inputs.items() if isinstance(one, Rows)}

    @property
    def is_long(self) -> bool:
        return _most_rows(self) > min(_BATCH, rows_per_task())

    @contextlib.contextmanager
    def _statement(self) -> Iterator[_Statement]:
        (engine := _engine(os.getpid(), self.is_long)).make_room_for(_most_rows(self))
        with engine.connection.cursor() as cursor:  # one for each open result
            statement = _Statement(cursor, self)
            try:
                yield statement
            except (duckdb.IOException, duckdb.OutOfMemoryException, OSError) as error:  # Arrow's
                raise no_room(str(error).splitlines()[0]) from error

    def _with_room(self, run: Callable[[], T]) -> T:
        """Even one that spills holds many rows at once, and cells such as outlines may be long."""
        while True:
            try:
                return run()
            except StorageError as error:
                engine = _engine(os.getpid(), self.is_long)
                if "Out of Memory" not in str(error) or 2 * engine.limit > _MOST_BYTES:
                    raise
                engine.limit *= 2
                engine.give_back_memory()

    def where(self, condition: str, **inputs: Any) -> "Query":
        return query(f"FROM rows WHERE {condition}", rows=self, **inputs)

    def lines(self) -> list[tuple[Any, ...]]:
        """The result as Python's values, for one that is short."""
        return self._with_room(self._fetch)

    def _fetch(self) -> list[tuple[Any, ...]]:
        with self._statement() as it:
            return it.cursor.execute(it.text, it.parameters).fetchall()

    def values(self) -> list[Any]:
        return [value for (value,) in self.lines()]

    def value(self) -> Any:
        return self.lines()[0][0]

    def count(self) -> int:
        return int(query("SELECT count(*) FROM rows", rows=self).value())

    def first_ids(self, most: int = 5, order: str = "seq") -> tuple[int, str]:
        """How many rows there are, and "a, b and 3 more" of their ids."""
        text = f"SELECT count(*), arg_min(image_name, {order}, {most}) FROM rows"
        count, ids = query(text, rows=self).lines()[0]
        return count, listed(ids or (), most, count)

    def batches(self, size: int = _BATCH) -> Iterator[pa.Table]:
        """At least one table, though it may have no rows."""
        with self._statement() as it:
            # `sql` streams the rows but plans twice. `execute` copies them, and warns of that.
            if self.is_long:
                reader: Any = it.cursor.sql(it.text, params=it.parameters).to_arrow_reader(size)
            else:
                warnings.filterwarnings("ignore", "Arrow output on a DB-API result")
                reader = it.cursor.execute(it.text, it.parameters).to_arrow_reader(size)
            tables = (pa.Table.from_batches([batch]) for batch in reader)
            yield next(tables, None) or reader.schema.empty_table()
            yield from tables

    def table(self) -> pa.Table:
        return self._with_room(lambda: pa.concat_tables(self.batches()))

    def frames(self) -> Iterator[pd.DataFrame]:
        return map(filled, self.batches())

    def in_order(self) -> "Query":
        return query("FROM rows ORDER BY seq", rows=self)

    def frame(self, coded: Collection[str] = ()) -> pd.DataFrame:
        """The whole result, with blanks for nulls. A `coded` column holds each text once."""
        compact = functools.partial(_compact, coded=coded)
        table = self._with_room(lambda: pa.concat_tables(map(compact, self.batches())))
        if len(table) <= _BATCH:
            return filled(table)
        (engine := _engine(os.getpid(), True)).give_back_memory()
        frame = filled(table)
        del table
        engine.give_back_memory()
        return frame

    def blank_among(self, columns: Sequence[str]) -> list[str]:
        """The columns that are worth leaving out of a `save`, since they're long and empty."""
        counts = ", ".join(f'count("{name}")' for name in columns)
        found = query(f"SELECT {counts} FROM rows", rows=self).lines()[0] if self.is_long else ()
        return [name for name, count in zip(columns, found, strict=False) if not count]

    def save(
        self, work: Workspace, schema: pa.Schema, order: str = "", blank: Collection[str] = ()
    ) -> WorkTable:
        """Write the columns that a schema declares to one work file.

        A `blank` one stays out of any join or sort that spills, where it costs as much as any.
        """
        columns = ", ".join(f'"{name}"' for name in schema.names if name not in blank)
        rows = query(f"SELECT {columns} FROM rows {order and f'ORDER BY {order}'}", rows=self)
        return rows._with_room(lambda: work.write(schema, rows.batches()))


Rows: TypeAlias = Query | WorkTable | pa.Table


def _most_rows(rows: Rows) -> int:
    """In any of the tables that a query draws on."""
    if isinstance(rows, Query):
        return max(map(_most_rows, rows.tables.values()), default=0)
    return rows.rows if isinstance(rows, WorkTable) else len(rows)


def query(text: str, **inputs: Any) -> Query:
    return Query(text, inputs)


def all_of(rows: Rows) -> Query:
    return rows if isinstance(rows, Query) else query(_ALL, rows=rows)


def numbered(rows: Rows) -> Query:
    """The rows of some files, with each one's place in them as `seq`, from 1."""
    return query("SELECT *, row_number() OVER () AS seq FROM rows", rows=rows)


def with_columns_of(schema: pa.Schema, rows: Rows) -> Query:
    """The rows, with nulls in the schema's columns that they lack."""
    return query("FROM blank UNION ALL BY NAME FROM rows", rows=rows, blank=WorkTable(schema))


def index_table(folder: str) -> Query:
    """A version's index, with nulls in the columns that its format or its options leave out."""
    file, footer = (storage.join(folder, names.INDEX),), index.footer(folder)
    stored = WorkTable(footer.schema.to_arrow_schema(), file, footer.num_rows)
    return with_columns_of(index.ARROW_SCHEMA, stored)


def patched(rows: Rows, patch: pa.Table | list[Any], columns: Sequence[str]) -> Query:
    """The rows, with some columns taken from the row of `patch` that has the same `seq`.

    A list has a tuple for each such row: its `seq`, and then those columns.
    """
    if not len(patch):
        return all_of(rows)
    if isinstance(patch, list):
        patch = pa.table(list(zip(*patch, strict=True)), names=["seq", *columns])
    taken = (f'if(patch.seq IS NULL, rows."{c}", patch."{c}") AS "{c}"' for c in columns)
    text = f"SELECT rows.* REPLACE ({', '.join(taken)}) FROM rows LEFT JOIN patch USING (seq)"
    return query(text, rows=rows, patch=patch)


def _compact(batch: pa.Table, coded: Collection[str]) -> pa.Table:
    """A copy, since any one column of DuckDB's would keep all the batch's others in memory."""
    columns = (column.combine_chunks() for column in index.without_nulls(batch).columns)
    return pa.table(
        {
            name: column.dictionary_encode() if name in coded else pa.concat_arrays([column])
            for name, column in zip(batch.column_names, columns, strict=True)
        }
    )

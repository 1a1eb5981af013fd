"""What the engine must do for any query, short or long."""

import functools
import warnings
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from foldpack.planning import queries
from foldpack.planning.queries import all_of, query
from foldpack.planning.work_files import ROWS_PER_TASK, Workspace, WorkTable
from foldpack.records.errors import StorageError

SCHEMA = pa.schema({"seq": pa.int64(), "name": pa.large_string(), "note": pa.large_string()})


@pytest.fixture(params=["short", "long"])
def rows(request, monkeypatch):
    monkeypatch.setenv(ROWS_PER_TASK, "1000" if request.param == "short" else "5")
    work = Workspace()
    return work.write(SCHEMA, [pa.table({"seq": range(20), "name": list("ab") * 10})]), work


def test_a_saved_query_has_the_whole_schema_in_the_order_asked_for(rows):
    table, work = rows
    blank = all_of(table).blank_among(SCHEMA.names)
    saved = all_of(table).save(work, SCHEMA, "name, seq DESC", blank).read()
    assert saved.schema == SCHEMA
    assert saved["seq"].to_pylist() == [*range(18, -1, -2), *range(19, 0, -2)]
    assert saved["note"].null_count == 20


@pytest.mark.parametrize(
    "text",
    [
        "FROM rows WHERE seq < 2",
        "SELECT * FROM rows WHERE seq < 2",
        "SELECT rows.* REPLACE (seq + 0 AS seq) FROM rows WHERE seq < 2",
        "SELECT\n*\nFROM (FROM rows) WHERE seq < 2",
        "SELECT 0 AS seq WHERE false UNION ALL BY NAME FROM rows WHERE seq < 2",
    ],
)
def test_a_column_that_a_query_does_not_name_passes_through_it(rows, text):
    first = query(text, rows=rows[0])
    expected = [{"seq": 0, "name": "a", "note": None}, {"seq": 1, "name": "b", "note": None}]
    assert first.in_order().table().to_pylist() == expected
    assert query("SELECT name FROM first ORDER BY ALL", first=first).values() == ["a", "b"]
    assert first.count() == 2


def test_a_table_with_no_rows_has_its_columns_and_their_types():
    blank = all_of(WorkTable(SCHEMA))
    assert blank.table().schema == SCHEMA
    assert query("SELECT typeof(max(note)) FROM rows", rows=blank).value() == "VARCHAR"
    assert blank.count() == 0


def test_saving_gives_a_bare_null_and_a_sum_their_declared_types(rows):
    table, work = rows
    totals = query("SELECT sum(seq) AS seq, name, NULL AS note FROM rows GROUP BY name", rows=table)
    saved = totals.save(work, SCHEMA, "name").read()
    assert saved.schema == SCHEMA
    assert saved.to_pydict() == {"seq": [90, 100], "name": ["a", "b"], "note": [None, None]}


def test_a_caller_may_turn_warnings_into_errors(rows):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(all_of(rows[0]).table()) == 20


def test_threads_may_be_first_to_read_one_table(rows):
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: all_of(rows[0]).count(), range(8))) == {20}


def test_long_cells_get_the_memory_that_they_need(rows, monkeypatch):
    monkeypatch.setattr(queries, "_BYTES_PER_THREAD", 2 << 20)
    monkeypatch.setattr(queries, "_engine", functools.cache(queries._engine.__wrapped__))
    table, work = rows
    outlined = query("SELECT seq, name, repeat(name, 2_000_000) AS note FROM rows", rows=table)
    for result in (outlined.save(work, SCHEMA, "seq").read(), outlined.in_order().table()):
        assert result["note"].to_pylist() == [name * 2_000_000 for name in "ab" * 10]


def test_a_result_that_finds_no_room_says_what_to_do(rows, monkeypatch):
    monkeypatch.setattr(queries, "_MOST_BYTES", 0)
    table, work = rows
    late_and_huge = """
        SELECT seq, name, repeat(name, if(range = 49_999, 1_000_000_000, 0)) AS note
        FROM range(50_000) CROSS JOIN rows
    """
    with pytest.raises(StorageError, match="set TMPDIR"):
        query(late_and_huge, rows=table).save(work, SCHEMA)

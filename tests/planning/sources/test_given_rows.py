"""Rows that lie in no file."""

import pytest

from foldpack.planning import sources
from foldpack.planning.sources import table_formats
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.records.names import GIVEN_ROWS
from foldpack.records.options import Options
from tests.support.sources import good, read, rows_of, table, touch

COLUMNS = ("image", "label", "xmin", "ymin", "xmax", "ymax")
BOXES = [("b.jpg", "dog", 1, 2, 9, 8), ("a.jpg", "cat", 0, 1, 5, 6), ("b.jpg", "cat", 3, 4, 7, 9)]


@pytest.mark.parametrize("flags", [{}, {"label_kind": "boxes"}])
def test_rows_of_boxes_give_what_their_file_gives(tmp_path, flags):
    touch(tmp_path, "a.jpg", "b.jpg")
    file = table(tmp_path, "".join(",".join(map(str, row)) + "\n" for row in (COLUMNS, *BOXES)))
    options = Options.parse(**flags)
    spelled = table_formats.spelled_rows(dict(zip(COLUMNS, row, strict=True)) for row in BOXES)
    given = table_formats.of_rows([spelled], str(tmp_path), options.limits)
    source = sources.of_table(SourceSpec(GIVEN_ROWS, options), given)
    found = rows_of(source)
    assert found.facts.annotation.name == "boxes"
    assert good(found) == good(read(file, **flags))

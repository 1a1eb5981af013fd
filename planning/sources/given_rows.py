"""Rows that a user's own pipeline gives, as a table that doesn't depend on their order."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from foldpack.planning.sources import cell_table, table_formats
from foldpack.planning.sources.annotated.object_tables import ObjectTableSource
from foldpack.planning.sources.annotated.source import stays_whole
from foldpack.planning.sources.cell_table import Table
from foldpack.planning.sources.protocol import Source, SourceSpec
from foldpack.planning.sources.size_limits import check_rows
from foldpack.planning.sources.tables import TableSource, box_columns
from foldpack.records.errors import InputError
from foldpack.records.format.rows import TEXT
from foldpack.records.names import GIVEN_ROWS
from foldpack.records.options import Limits

_SHOWN = f"the {GIVEN_ROWS}"


SpelledRows = tuple[pd.DataFrame, frozenset[str]]


def spelled(elements: Iterable[Any]) -> SpelledRows:
    return cell_table.spelled(list(map(_fields, elements)))


def _fields(element: Any) -> Mapping[Any, Any]:
    if dataclasses.is_dataclass(element) and not isinstance(element, type):
        return dataclasses.asdict(element)
    fields = element._asdict() if hasattr(element, "_asdict") else element
    if not isinstance(fields, Mapping):
        raise InputError(
            f"ReadLabels was given a {type(element).__name__}, which doesn't name its columns\n"
            "  give it dicts, named tuples or beam.Rows, such as {'image': 'a.jpg', 'label': 'cat'}"
        )
    return fields


def table(parts: Iterable[SpelledRows], folder: str, limits: Limits) -> Table:
    """Columns and rows are sorted, since neither has an order. Ids are relative to `folder`."""
    frames, floats, count = [pd.DataFrame()], set[str](), 0
    for frame, found in parts:
        frames.append(frame)
        floats |= found
        check_rows(_SHOWN, count := count + len(frame), limits)
    cells = pd.concat(frames, ignore_index=True).fillna("").astype(TEXT).sort_index(axis=1)
    cells = cell_table.numbered(cells.sort_values(list(cells.columns)))
    made = Table(_SHOWN, cells, folder, floats=frozenset(floats))
    table_formats.check_size(made, limits.max_cell_length)
    return made


def source(spec: SourceSpec, table: Table) -> Source:
    """The rows are of objects where the same rows in a file would be."""
    if spec.options.source.masks:
        remedy = "give a table's file, or a folder, as the source"
        raise InputError(f"--masks can't go with {_SHOWN}\n  {remedy}")
    rows = TableSource(spec, (spec.path,), table)
    if not spec.allows_shapes or stays_whole(spec):
        return rows
    are_objects = spec.asks_for_shapes or box_columns.is_of_objects(table, spec.table_options)
    return ObjectTableSource(spec, source=rows) if are_objects else rows

"""Rows that a user's own pipeline gives, as a table that doesn't depend on their order."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from foldpack.planning.sources import cell_table, table_formats
from foldpack.planning.sources.annotated import recognising, table_columns
from foldpack.planning.sources.annotated.object_tables import ObjectTableSource
from foldpack.planning.sources.cell_table import Table
from foldpack.planning.sources.protocol import Source, SourceSpec
from foldpack.planning.sources.size_limits import too_many_rows
from foldpack.planning.sources.tables import TableSource
from foldpack.planning.sources.unused import storable
from foldpack.records.annotations.spelling import PADDING
from foldpack.records.errors import InputError
from foldpack.records.format.rows import TEXT
from foldpack.records.names import GIVEN_ROWS
from foldpack.records.options import Limits

_SHOWN = f"the {GIVEN_ROWS}"


class SpelledRows(NamedTuple):
    cells: pd.DataFrame
    floats: frozenset[str]


def spelled(elements: Iterable[Any]) -> SpelledRows:
    lines = list(map(_fields, elements))
    floats = (str(k) for line in lines for k, value in line.items() if isinstance(value, float))
    cells = [
        {
            str(name): storable(cell_table.as_cell(value)).strip(PADDING)
            for name, value in line.items()
        }
        for line in lines
    ]
    return SpelledRows(pd.DataFrame(cells, range(len(cells)), dtype=TEXT), frozenset(floats))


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
    for part in parts:
        frames.append(part.cells)
        floats |= part.floats
        if (count := count + len(part.cells)) > limits.max_rows:
            raise too_many_rows(_SHOWN, limits.max_rows)
    cells = pd.concat(frames, ignore_index=True).fillna("").astype(TEXT).sort_index(axis=1)
    cells = cells.sort_values(list(cells.columns)).set_axis(pd.RangeIndex(1, count + 1, name="row"))
    made = Table(_SHOWN, cells, folder, floats=frozenset(floats))
    table_formats.check_size(made, limits.max_cell_length)
    return made


@dataclass(frozen=True)
class GivenRowsSource(TableSource):
    """No path is of this kind, so it's never recognised."""

    name = "given_rows"
    table: Table

    def _load(self, most: int | None) -> Table:
        return self.table


@dataclass(frozen=True)
class _GivenObjectsSource(ObjectTableSource):
    table: Table

    def _table(self, path: str, most: int | None) -> Table:
        return self.table


def source(spec: SourceSpec, table: Table) -> Source:
    """The rows are of objects where the same rows in a file would be."""
    if spec.options.source.masks:
        raise InputError(
            f"--masks can't go with {_SHOWN}\n  give a table's file, or a folder, as the source"
        )
    are_objects = recognising.is_possible(spec) and (
        recognising.is_asked(spec)
        or (
            table_columns.is_of_objects(table, spec.table_options)
            and not recognising.stays_whole(spec)
        )
    )
    if are_objects:
        return _GivenObjectsSource(spec, ((spec.path, ""),), table)
    return GivenRowsSource(spec, spec.path, table)

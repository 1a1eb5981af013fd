"""A glob of label tables with the same columns, such as a database's export in many files."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd

from foldpack.planning.sources import columns, folder_files, path_fields, table_formats, tables
from foldpack.planning.sources.annotated import recognising, table_columns
from foldpack.planning.sources.cell_table import HEAD, Table
from foldpack.planning.sources.protocol import Source, SourceRows, SourceSpec
from foldpack.planning.sources.tables import in_folders
from foldpack.records import storage
from foldpack.records.errors import InputError
from foldpack.records.wording import counted, listed

_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class TableGlobSource(Source):
    name = "table_glob"
    files: tuple[str, ...]

    @classmethod
    def recognise(cls, spec: SourceSpec) -> Self | None:
        path = spec.path
        is_glob = _WILDCARD.search(path) and path.lower().endswith(table_formats.EXTENSIONS)
        if not is_glob or spec.is_folder or storage.stat(path):
            return None
        found = (file.path for file in storage.glob(path))
        if not (files := tuple(f for f in found if not folder_files.is_clutter(storage.name(f)))):
            raise InputError(f"no table matches {storage.shown(path)}\n  check the path")
        return cls(spec, files)

    def check(self) -> None:
        tables.check_table(self.spec, lambda most: self._joined(self._first(most)))

    def column_names(self) -> list[str]:
        return self._first(1)[-1].names

    def partitions(self) -> Sequence[str]:
        return self.files

    def scan(self, partition: str) -> Table:
        return self._load(partition, None)

    def cells(self, scans: Sequence[Table]) -> pd.DataFrame:
        return self._as_one(scans).cells

    def rows(self, scans: Sequence[Table]) -> SourceRows:
        return tables.rows_of(self.spec, self._joined(scans))

    def _load(self, file: str, most: int | None) -> Table:
        return table_formats.load(file, self.spec.table_options, most, may_be_empty=True)

    def _first(self, most: int | None) -> list[Table]:
        """The tables that hold about the first `most` rows."""
        found: list[Table] = []
        for file in self.files:
            found.append(self._load(file, most and HEAD))
            if most and sum(len(table.cells) for table in found) >= most:
                break
        return found

    def _as_one(self, scans: Sequence[Table]) -> Table:
        path, options = self.spec.path, self.spec.table_options
        first, *others = filled = [table for table in scans if len(table.cells)] or list(scans)
        for table in (table for table in others if set(table.names) != set(first.names)):
            raise InputError(
                f"{table.name} has the columns {listed(table.names)}, and {first.name} has "
                f"{listed(first.names)}\n  give every table the same header, or narrow the glob"
            )
        folder = storage.parent(_WILDCARD.split(path)[0] + "x")
        frames = [table.cells for table in filled]
        table = in_folders.end_to_end(storage.shown(path), folder, list(scans), frames, options)
        table_formats.check_size(table, options.limits.max_cell_length)
        notes = (counted(len(self.files), "table"), *first.notes)
        return dataclasses.replace(table, unnamed=first.unnamed, notes=notes)

    def _joined(self, scans: Sequence[Table]) -> in_folders.Joined:
        spec, table = self.spec, self._as_one(scans)
        if recognising.is_asked(spec) or (
            recognising.is_possible(spec) and table_columns.is_of_objects(table, spec.table_options)
        ):
            raise InputError(
                f"a glob of tables can't give boxes or masks\n  join {table.name} into one table"
            )
        table, roles = path_fields.from_ids(
            table, columns.choose(table, spec.table_options), spec.table_options
        )
        return in_folders.Joined(table, roles, in_folders.RowPlaces(scans))

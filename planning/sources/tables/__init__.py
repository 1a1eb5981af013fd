"""Label tables as sources: one table, a glob of them, or one in each split's folder."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd

from foldpack.planning.sources import columns, path_fields, table_formats
from foldpack.planning.sources.cell_table import HEAD, Table
from foldpack.planning.sources.columns import Columns
from foldpack.planning.sources.listing import is_clutter
from foldpack.planning.sources.protocol import Source, SourceRows, SourceSpec
from foldpack.planning.sources.rows import kept
from foldpack.planning.sources.rows.interpreting import interpret
from foldpack.planning.sources.tables import box_columns, joining, probing
from foldpack.records import storage
from foldpack.records.errors import InputError
from foldpack.records.wording import counted, listed

_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class TableSource(Source):
    """A table's file, a folder that its own table labels, or rows that lie in no file."""

    name = "table"
    files: tuple[str, ...]
    given: Table | None = None

    @classmethod
    def recognise(cls, spec: SourceSpec) -> Self | None:
        file = joining.own_table(spec.path, spec.table_options) if spec.is_folder else spec.path
        return cls(spec, (file,)) if file else None

    def check(self) -> None:
        head, roles = self._with_roles(self.scan(self.files, HEAD))
        kept.check_names(roles.kept, head.name)
        try:
            self._check(head, roles)
        except InputError:
            if len(head.cells) < HEAD:
                raise
            # The rest of the table may clear the doubt, and only a failing run pays for reading it.
            self._check(*self._with_roles(self.scan(self.files)))

    def _check(self, table: Table, roles: Columns) -> None:
        probing.search(self.spec, table, roles.image)
        read = interpret(table, dataclasses.replace(roles, kept=()), self.spec.table_options)
        read.check_one_test_split(self.spec.options.source)

    def column_names(self) -> list[str]:
        return self.scan(self.files, 1)[-1].names

    def partitions(self) -> list[tuple[str, ...]]:
        return [self.files]

    def scan(self, partition: Sequence[str], most: int | None = None) -> list[Table]:
        """With `most`, only the head of each."""
        options = self.spec.table_options
        return [self.given or table_formats.load(f, options, most and HEAD) for f in partition]

    def cells(self, scans: Sequence[list[Table]]) -> pd.DataFrame:
        return self._as_one(list(itertools.chain(*scans))).cells

    def rows(self, scans: Sequence[list[Table]]) -> SourceRows:
        table, roles = self._with_roles(list(itertools.chain(*scans)))
        read = interpret(table, roles, self.spec.table_options)
        return dataclasses.replace(read, search=probing.search(self.spec, table, roles.image))

    def _as_one(self, tables: list[Table]) -> Table:
        (table,) = tables
        where = (f"in {table.name}",) if self.spec.is_folder else ()
        return dataclasses.replace(table, notes=(*where, *table.notes))

    def _with_roles(self, tables: list[Table]) -> tuple[Table, Columns]:
        table, options = self._as_one(tables), self.spec.table_options
        return path_fields.from_ids(table, columns.choose(table, options), options)


class SplitTablesSource(TableSource):
    """A folder of splits, each with a table beside its images."""

    name = "split_tables"

    @classmethod
    def recognise(cls, spec: SourceSpec) -> Self | None:
        if not spec.is_folder or spec.options.source.labels_from_paths:  # which spares a listing
            return None
        found = (joining.own_table(split, spec.table_options) for split in spec.split_folders())
        return cls(spec, files) if (files := tuple(filter(None, found))) else None

    def _as_one(self, tables: list[Table]) -> Table:
        return self._with_roles(tables)[0]

    def _with_roles(self, tables: list[Table]) -> tuple[Table, Columns]:
        return path_fields.from_ids(*joining.of_splits(self.spec, tables), self.spec.table_options)


class TableGlobSource(TableSource):
    """Tables with the same columns, such as a database's export in many files."""

    name = "table_glob"

    @classmethod
    def recognise(cls, spec: SourceSpec) -> Self | None:
        path = spec.path
        is_glob = _WILDCARD.search(path) and path.lower().endswith(table_formats.EXTENSIONS)
        if not is_glob or spec.is_folder or storage.stat(path):
            return None
        found = (file.path for file in storage.glob(path))
        if not (files := tuple(file for file in found if not is_clutter(storage.name(file)))):
            raise InputError(f"no table matches {storage.shown(path)}\n  check the path")
        return cls(spec, files)

    def partitions(self) -> list[tuple[str, ...]]:
        return [(file,) for file in self.files]

    def scan(self, partition: Sequence[str], most: int | None = None) -> list[Table]:
        """With `most`, only the tables that hold about that many rows."""
        found: list[Table] = []
        for file in partition:
            found.append(table_formats.load(file, self.spec.table_options, most and HEAD, True))
            if most and sum(len(table.cells) for table in found) >= most:
                break
        return found

    def _as_one(self, tables: list[Table]) -> Table:
        path, options = self.spec.path, self.spec.table_options
        first, *others = filled = [table for table in tables if len(table.cells)] or tables
        for table in (table for table in others if set(table.names) != set(first.names)):
            raise InputError(
                f"{table.name} has the columns {listed(table.names)}, and {first.name} has "
                f"{listed(first.names)}\n  give every table the same header, or narrow the glob"
            )
        table = dataclasses.replace(
            joining.end_to_end(self.spec, tables, [table.cells for table in filled]),
            folder=storage.parent(_WILDCARD.split(path)[0] + "x"),
            unnamed=first.unnamed,
            notes=(counted(len(self.files), "table"), *first.notes),
        )
        table_formats.check_size(table, options.limits.max_cell_length)
        if self.spec.asks_for_shapes or (
            self.spec.allows_shapes and box_columns.is_of_objects(table, options)
        ):
            raise InputError(
                f"a glob of tables can't give boxes or masks\n  join {table.name} into one table"
            )
        return table

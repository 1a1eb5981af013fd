"""Label tables as sources: one table, or a folder with a table in each split's folder."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd

from foldpack.planning.sources import columns, path_fields, table_formats
from foldpack.planning.sources.cell_table import HEAD, Table
from foldpack.planning.sources.columns import Columns
from foldpack.planning.sources.locating import ONE_BY_ONE, Finder
from foldpack.planning.sources.protocol import ImageSearch, Source, SourceRows, SourceSpec
from foldpack.planning.sources.rows import kept
from foldpack.planning.sources.rows.interpreting import interpret
from foldpack.planning.sources.tables import in_folders, probing
from foldpack.records import storage
from foldpack.records.annotations import Annotation
from foldpack.records.errors import InputError


@dataclass(frozen=True)
class TableSource(Source):
    """A table's file, or a folder that its own table labels."""

    name = "table"
    file: str

    @classmethod
    def recognise(cls, spec: SourceSpec) -> Self | None:
        if not spec.is_folder:
            return cls(spec, spec.path)
        own = in_folders.own_table(spec.path, spec.table_options)
        return cls(spec, own) if own else None

    def check(self) -> None:
        check_table(self.spec, lambda most: self._with_roles(self._load(most)))

    def column_names(self) -> list[str]:
        return self._load(HEAD).names

    def scan(self, partition: str) -> Table:
        return self._load(None)

    def cells(self, scans: Sequence[Table]) -> pd.DataFrame:
        return scans[0].cells

    def rows(self, scans: Sequence[Table]) -> SourceRows:
        return rows_of(self.spec, self._with_roles(scans[0]))

    def _load(self, most: int | None) -> Table:
        table = table_formats.load(self.file, self.spec.table_options, most)
        where = () if self.file == self.spec.path else (f"in {table.name}",)
        return dataclasses.replace(table, notes=(*where, *table.notes))

    def _with_roles(self, table: Table) -> in_folders.Joined:
        options = self.spec.table_options
        table, roles = path_fields.from_ids(table, columns.choose(table, options), options)
        return in_folders.Joined(table, roles)


@dataclass(frozen=True)
class SplitTablesSource(Source):
    """A folder of splits, each with a table beside its images."""

    name = "split_tables"
    tables: dict[str, str | None]  # by the split's folder

    @classmethod
    def recognise(cls, spec: SourceSpec) -> Self | None:
        found = spec.is_folder and in_folders.split_tables(
            spec.path, spec.table_options, spec.output
        )
        return cls(spec, found) if found else None

    def check(self) -> None:
        check_table(self.spec, self._join)

    def column_names(self) -> list[str]:
        first = next(filter(None, self.tables.values()))
        return table_formats.load(first, self.spec.table_options, HEAD).names

    def scan(self, partition: str) -> in_folders.Joined:
        return self._join(None)

    def cells(self, scans: Sequence[in_folders.Joined]) -> pd.DataFrame:
        return scans[0].table.cells

    def rows(self, scans: Sequence[in_folders.Joined]) -> SourceRows:
        return rows_of(self.spec, scans[0])

    def _join(self, most: int | None) -> in_folders.Joined:
        joined = in_folders.join(self.spec.path, self.tables, self.spec.table_options, most)
        table, roles = path_fields.from_ids(joined.table, joined.columns, self.spec.table_options)
        return dataclasses.replace(joined, table=table, columns=roles)


def rows_of(
    spec: SourceSpec, loaded: in_folders.Joined, implied: Annotation | None = None
) -> SourceRows:
    table, roles = loaded.table, loaded.columns
    read = dataclasses.replace(
        interpret(table, roles, spec.table_options, implied),
        test_folder=loaded.unlabelled and storage.join(spec.path, loaded.unlabelled),
        places=loaded.places,
    )
    if not spec.locate:
        return read
    finder = check_images(spec, table, roles)
    return dataclasses.replace(read, search=ImageSearch(finder.through(ONE_BY_ONE)))


def check_table(spec: SourceSpec, load: Callable[[int | None], in_folders.Joined]) -> None:
    def check(loaded: in_folders.Joined) -> None:
        check_images(spec, loaded.table, loaded.columns)
        unkept = dataclasses.replace(loaded.columns, kept=())
        read = interpret(loaded.table, unkept, spec.table_options)
        read = dataclasses.replace(read, test_folder=loaded.unlabelled)
        read.check_one_test_split(spec.options.source)

    head = load(HEAD)
    kept.check_names(head.columns.kept, head.table)
    try:
        check(head)
    except InputError:
        if len(head.table.cells) < HEAD:
            raise
        # The rest of the table may clear the doubt, and only a failing run pays for reading it.
        check(load(None))


def check_images(spec: SourceSpec, table: Table, roles: Columns) -> Finder:
    finder = probing.finder(table, roles.image, spec.options.source, spec.output, in_bulk=False)
    if not probing.finds_any(table.column(roles.image), finder):
        raise probing.not_found(table, roles.image, finder)
    return finder

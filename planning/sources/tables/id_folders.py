"""What the folders in a table's ids say of its rows."""

import dataclasses

from foldpack.planning.sources import path_fields, vocabulary
from foldpack.planning.sources.cell_table import Table, TableOptions, Texts, map_distinct
from foldpack.planning.sources.columns import Columns

_SPLIT = "{split}"


def apply(table: Table, roles: Columns, options: TableOptions) -> tuple[Table, Columns]:
    if (ids := table.cells[roles.image]).str.contains("\\", regex=False).any():
        ids = ids.str.replace("\\", "/", regex=False)
    if prefix := options.source.strip_prefix:
        ids = ids.str.removeprefix(prefix.replace("\\", "/")).str.lstrip("/")
    if options.source.path_pattern:
        return path_fields.apply(table, roles, ids.str.removeprefix("./"), options)
    if roles.split or roles.fold or not ids.str.contains("/", regex=False).any():
        return table, roles
    return _with_splits(table, roles, ids)


def _with_splits(table: Table, roles: Columns, ids: Texts) -> tuple[Table, Columns]:
    """One table above train/ and val/ or test/: dealing those into the folds would leak them."""
    splits = map_distinct(ids.str.replace(r"[^/]*$", "", regex=True), vocabulary.split_in)
    found = set(splits.unique().tolist())
    if "train" not in found or found <= {"", "train"}:
        return table, roles
    if found <= {"", "train", "test"}:  # so the rest is dealt into folds
        splits = splits.where(splits == "test", "")
    cells = table.cells.assign(**{_SPLIT: splits})
    table = dataclasses.replace(table, cells=cells, derived=table.derived | {_SPLIT})
    return table, dataclasses.replace(roles, split=_SPLIT)

"""What the paths of a table's images say of its rows: by --path-pattern, or by their folders."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from foldpack.planning.sources.cell_table import (
    Table,
    TableOptions,
    Texts,
    batches,
    map_distinct,
    texts,
)
from foldpack.planning.sources.columns import Columns
from foldpack.records import vocabulary
from foldpack.records.errors import InputError
from foldpack.records.options import path_patterns
from foldpack.records.wording import listed

_SPLIT = "{split}"


def match(path: str, patterns: Sequence[str]) -> re.Match[str] | None:
    return next(filter(None, (path_patterns.compiled(p).fullmatch(path) for p in patterns)), None)


def apply(
    table: Table, roles: Columns, paths: Texts, options: TableOptions
) -> tuple[Table, Columns]:
    """Add a column for each field, in its role. A row that fits no pattern is marked."""
    patterns = options.source.path_pattern
    fields = path_patterns.fields_of(patterns)
    for field in fields:
        if f"--{field}-column" in options.placing_columns:
            raise InputError(
                f"--path-pattern's {{{field}}} and --{field}-column each give the {field}: drop one"
            )
    cells: dict[str, list[Texts]] = {field: [] for field in fields}
    unmatched = []
    for batch in batches(paths.set_axis(table.cells.index)):
        found = [match(path, patterns) for path in batch.tolist()]
        unmatched += batch.index[[not one for one in found]].tolist()
        named = [one.groupdict() if one else {} for one in found]
        for field in fields:
            cells[field].append(texts([one.get(field, "") for one in named]))
    if len(unmatched) == len(paths):
        raise InputError(
            f"--path-pattern {listed(map(repr, patterns))} matches no path in {table.name}\n"
            f"  it must match the whole of one such as {paths.iloc[0]}\n"
            "  * stands for any one name, and ** for any number of folders"
        )
    names: dict[str, Any] = {field: f"{{{field}}}" for field in fields}
    added = {names[field]: pd.concat(cells[field]).array for field in fields}
    table = dataclasses.replace(
        table,
        cells=table.cells.assign(**added),
        derived=table.derived | set(added),
        origins={**table.origins, **dict.fromkeys(added, "paths")},
        unmatched=tuple(unmatched),
    )
    labels = (names.pop("label"),) if "label" in names else roles.labels
    return table, dataclasses.replace(roles, labels=labels, **names)


def from_ids(table: Table, roles: Columns, options: TableOptions) -> tuple[Table, Columns]:
    if (ids := table.cells[roles.image]).str.contains("\\", regex=False).any():
        ids = ids.str.replace("\\", "/", regex=False)
    if prefix := options.source.strip_prefix:
        ids = ids.str.removeprefix(prefix.replace("\\", "/")).str.lstrip("/")
    if options.source.path_pattern:
        return apply(table, roles, ids.str.removeprefix("./"), options)
    if roles.split or roles.fold or not ids.str.contains("/", regex=False).any():
        return table, roles
    # One table above train/ and val/ or test/: dealing those into the folds would leak them.
    splits = map_distinct(ids.str.replace(r"[^/]*$", "", regex=True), vocabulary.split_in)
    found = set(splits.unique().tolist())
    if "train" not in found or found <= {"", "train"}:
        return table, roles
    if found <= {"", "train", "test"}:  # so the rest is dealt into folds
        splits = splits.where(splits == "test", "")
    cells = table.cells.assign(**{_SPLIT: splits})
    table = dataclasses.replace(table, cells=cells, derived=table.derived | {_SPLIT})
    return table, dataclasses.replace(roles, split=_SPLIT)

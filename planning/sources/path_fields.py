"""What --path-pattern reads from each path: columns of a table, for folders and ids alike."""

import dataclasses
import re
from collections.abc import Sequence

import pandas as pd

from foldpack.planning.sources.cell_table import BATCH, Table, TableOptions, Texts, batches, texts
from foldpack.planning.sources.columns import Columns
from foldpack.records.errors import InputError
from foldpack.records.options import path_patterns
from foldpack.records.wording import listed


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
    for batch in batches(paths.set_axis(table.cells.index), BATCH):
        found = [match(path, patterns) for path in batch.tolist()]
        unmatched += batch.index[[not one for one in found]].tolist()
        named = [one.groupdict() if one else {} for one in found]
        for field in fields:
            cells[field].append(texts([one.get(field, "") for one in named]))
    if len(unmatched) == len(paths):
        raise no_match(table.name, paths.iloc[0], patterns)
    names = {field: f"{{{field}}}" for field in fields}
    added = {names[field]: pd.concat(cells[field]).array for field in fields}
    table = dataclasses.replace(
        table,
        cells=table.cells.assign(**added),
        derived=table.derived | set(added),
        unmatched=tuple(unmatched),
    )
    return table, dataclasses.replace(
        roles,
        labels=(names["label"],) if "label" in names else roles.labels,
        group=names.get("group", roles.group),
        fold=names.get("fold", roles.fold),
        split=names.get("split", roles.split),
    )


def no_match(source: str, example: str, patterns: Sequence[str]) -> InputError:
    return InputError(
        f"--path-pattern {listed(map(repr, patterns))} matches no path in {source}\n"
        f"  it must match the whole of one such as {example}\n"
        "  * stands for any one name, and ** for any number of folders"
    )

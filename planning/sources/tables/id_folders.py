"""What the folders in a table's ids say of its rows."""

import dataclasses

from foldpack.planning.sources import path_fields, vocabulary
from foldpack.planning.sources.cell_table import Table, Texts, map_distinct
from foldpack.planning.sources.columns import Columns
from foldpack.records.options import Options

_SPLIT = "{split}"


def apply(table: Table, roles: Columns, options: Options) -> tuple[Table, Columns]:
    if (ids := table.cells[roles.image]).str.contains("\\", regex=False).any():
        ids = ids.str.replace("\\", "/", regex=False)
    if prefix := options.source.strip_prefix:
        ids = ids.str.removeprefix(prefix.replace("\\", "/")).str.lstrip("/")
    if options.source.path_pattern:
        return path_fields.apply(table, roles, ids.str.removeprefix("./"), options)
    if roles.split or roles.fold or not ids.str.contains("/", regex=False).any():
        return table, roles
    return _with_test_apart(table, roles, ids, options)


def _with_test_apart(
    table: Table, roles: Columns, ids: Texts, options: Options
) -> tuple[Table, Columns]:
    """One table above train/ and test/: dealing the test images into the folds would leak them."""
    splits = map_distinct(ids.str.replace(r"[^/]*$", "", regex=True), _split_of)
    found = set(splits.unique().tolist())
    if "train" not in found or not found & {"val", "test"}:
        return table, roles
    folds = options.folds
    has_test = folds.holdout or options.source.test_images or "test" in dict(folds.split)
    apart = "test" in found and not has_test
    if apart:
        cells = table.cells.assign(**{_SPLIT: splits.where(splits == "test", "")})
        table = dataclasses.replace(table, cells=cells, derived=table.derived | {_SPLIT})
        roles = dataclasses.replace(roles, split=_SPLIT)
    if pooled := sorted(found & ({"val"} if apart else {"val", "test"})):
        example = ids[splits == pooled[0]].iloc[0].split("/")
        depth = max(at for at, name in enumerate(example[:-1]) if _split_of(name))
        warning = (
            f"ids such as {'/'.join(example)} lie in a {pooled[0]} folder, and were pooled with "
            f"those of train\n  to keep those splits, give --path-pattern "
            f"'{'*/' * depth}{_SPLIT}/**'; to say that you mean it, --path-pattern '**'"
        )
        table = dataclasses.replace(table, warnings=(*table.warnings, warning))
    return table, roles


def _split_of(folder: str) -> str:
    """The innermost split among a path's folders, since the outer ones may be anything."""
    return next(filter(None, map(vocabulary.folder_split, reversed(folder.split("/")))), "")

"""How any two versions differ, in their records and in their options."""

from dataclasses import dataclass

import pandas as pd

from foldpack.planning.queries import Query, index_table, numbered, query
from foldpack.planning.refresh import renames
from foldpack.planning.refresh.history import lacking
from foldpack.records.format import index
from foldpack.records.format.manifest import read_manifest
from foldpack.records.options import DECLARATIONS, Declaration, Options

# For each kind of change: which pairs have it, and the column that shows it. A version from
# `write` has no hashes, and one with no kept columns has no hash of those.
_CHANGES = {
    "added": ("was.seq IS NULL", "split"),
    "removed": ("now.seq IS NULL", "split"),
    "renamed": ("was.image_name <> now.image_name", "image_name"),
    "relabelled": ("was.seq + now.seq NOTNULL AND was.label IS DISTINCT FROM now.label", "label"),
    "moved": ("was.split <> now.split", "split"),
    "edited": ("was.sha256 <> now.sha256", "sha256"),
    "columns": ("was.kept_hash <> now.kept_hash AND $same_columns", "kept_hash"),
}


@dataclass(frozen=True)
class Difference:
    """The changes by their kind."""

    counts: dict[str, int]
    rows: dict[str, pd.DataFrame]  # each `image_name`, and what it had `before` and `after`
    relabelled_or_columns: int  # a record with both changes counts once


def between(before: str, after: str, most: int | None = None) -> Difference:
    """`most` keeps only the first rows of each kind. The counts are of all."""
    pairs = paired(before, after)
    totals = ", ".join(f'count(*) FILTER ("{kind}")' for kind in _CHANGES)
    totals += ', count(*) FILTER (relabelled OR "columns")'
    *counts, either = query(f"SELECT {totals} FROM pairs", pairs=pairs).lines()[0]
    rows = {
        kind: query(
            f"""
            SELECT coalesce(image_name, old_image_name) AS image_name,
                old_{column} AS before, pairs.{column} AS after
            FROM pairs WHERE "{kind}" ORDER BY seq LIMIT $most
            """,
            pairs=pairs,
            most=count if most is None else min(count, most),
        ).frame()
        for (kind, (_, column)), count in zip(_CHANGES.items(), counts, strict=True)
    }
    return Difference(dict(zip(_CHANGES, counts, strict=True)), rows, either)


def paired(before: str, after: str) -> Query:
    """Each image of either version, with its columns then and now, and a flag for each change."""
    # Under other flags the hashes are of other columns, and all of them differ.
    hashed = {
        (options.source.keep_columns, bool(options.images.step))
        for options in (read_manifest(folder).options for folder in (before, after))
    }
    was, now = _records(before), _records(after)
    followed = query(
        """
        SELECT was.*, coalesce(renamed.image_name, was.image_name) AS later_name
        FROM was LEFT JOIN renamed ON was.origin = renamed.origin AND was.image_name = renamed_from
        """,
        was=was,
        renamed=renames.pairs(lacking(was, now), lacking(now, was)).table(),
    )
    columns = dict.fromkeys(column for _, column in _CHANGES.values())
    return query(
        f"""
        SELECT coalesce(now.seq, was.seq) AS seq, coalesce(now.origin, was.origin) AS origin,
            {", ".join(f"now.{name}, was.{name} AS old_{name}" for name in columns)},
            {", ".join(f'{test} AS "{kind}"' for kind, (test, _) in _CHANGES.items())}
        FROM was FULL JOIN now ON was.origin = now.origin AND later_name = now.image_name
        """,
        was=followed,
        now=now,
        same_columns=len(hashed) == 1,
    )


def _records(folder: str) -> Query:
    return numbered(index_table(folder)).where("status = $written", written=index.WRITTEN)


def options_between(then: Options, now: Options) -> dict[str, tuple[str, str]]:
    """Each flag that differs, with its value then and now."""
    old, new = then.to_json(), now.to_json()
    changed = {
        option.flag: (spelled(option, old[name]), spelled(option, new[name]))
        for name, option in DECLARATIONS.items()
        # That limit changes no record, and an earlier foldpack had another default.
        if old.get(name) != new.get(name) and name != "max_rows"
    }
    return changed | ({"--reassign": ("not given", "given")} if now.run.reassign else {})


def spelled(option: Declaration, value: object) -> str:
    """A value from a manifest, much as it's typed."""
    if isinstance(value, bool):
        return "not given" if value == option.default else "given"
    if isinstance(value, dict):
        value = ",".join(f"{key}={part}" for key, part in value.items())
    if isinstance(value, list):
        value = ["#".join(part.values()) if isinstance(part, dict) else part for part in value]
        value = ("x" if all(isinstance(part, int) for part in value) else ",").join(map(str, value))
    return "not given" if value in (None, "") else str(value)

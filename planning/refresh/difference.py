"""How the records of any two versions differ."""

from dataclasses import dataclass

import pandas as pd

from foldpack.planning.queries import Query, index_table, numbered, query
from foldpack.records.format import index
from foldpack.records.format.manifest import read_manifest

# For each kind of change: which pairs have it, and the column that shows it. A version from
# `write` has no hashes, and one with no kept columns has no hash of those.
_CHANGES = {
    "added": ("was.seq IS NULL", "split"),
    "removed": ("now.seq IS NULL", "split"),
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
    # Under other flags the hashes are of other columns, and all of them differ.
    hashed = {
        (options.source.keep_columns, bool(options.images.step))
        for options in (read_manifest(folder).options for folder in (before, after))
    }
    inputs = {"was": _records(before), "now": _records(after), "same_columns": len(hashed) == 1}
    pairs = "FROM was FULL JOIN now USING (origin, image_name)"
    tests = [test for test, _ in _CHANGES.values()]
    tests.append(f"{_CHANGES['relabelled'][0]} OR {_CHANGES['columns'][0]}")
    totals = ", ".join(f"count(*) FILTER ({test})" for test in tests)
    *counts, either = query(f"SELECT {totals} {pairs}", **inputs).lines()[0]
    rows = {
        kind: query(
            f"""
            SELECT image_name, was.{column} AS before, now.{column} AS after {pairs}
            WHERE {test} ORDER BY coalesce(now.seq, was.seq) LIMIT $most
            """,
            **inputs,
            most=count if most is None else min(count, most),
        ).frame()
        for (kind, (test, column)), count in zip(_CHANGES.items(), counts, strict=True)
    }
    return Difference(dict(zip(_CHANGES, counts, strict=True)), rows, either)


def _records(folder: str) -> Query:
    return numbered(index_table(folder)).where("status = $written", written=index.WRITTEN)

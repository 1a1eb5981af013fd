"""What a conversion found in its source: rejects and duplicates. And how it was asked for."""

from dataclasses import dataclass

import pandas as pd

from foldpack.planning.queries import index_table, query
from foldpack.records.format import index
from foldpack.records.format.manifest import Manifest
from foldpack.records.options import DECLARATIONS, Options
from foldpack.views.index_rows import IndexRows
from foldpack.views.report.thumbnails import Thumbnail, thumbnails
from foldpack.views.stored import COLUMNS, StoredVersion

_EXAMPLES, _MOST_SETS, _MOST_MEMBERS = 3, 24, 4
_OF_SETS = ("duplicate_set", "label", "split")


@dataclass(frozen=True)
class Rejects:
    kind: str
    count: int
    examples: list[tuple[str, str]]  # the id and the reason


@dataclass(frozen=True)
class DuplicateSet:
    members: list[Thumbnail]
    size: int
    conflict: bool  # whether their labels differ
    straddles: bool


@dataclass(frozen=True)
class Duplicates:
    shown: list[DuplicateSet]
    sets: int
    records: int
    conflicts: int


def rejects(version: StoredVersion) -> list[Rejects]:
    counts = version.manifest.rejects
    examples: dict[str, list[tuple[str, str]]] = {kind: [] for kind in counts}
    columns = ("reject_kind", "image_name", "reason")
    for rows in map(index.filled, index.parts(version.folder, columns)):
        first = rows[rows["reject_kind"] != ""].groupby("reject_kind").head(_EXAMPLES)
        for kind, name, reason in first.to_numpy().tolist():
            examples.setdefault(kind, []).append((name, reason))
    return [
        Rejects(kind.replace("_", " "), count, examples[kind][:_EXAMPLES])
        for kind, count in sorted(counts.items(), key=lambda item: -item[1])
    ]


def duplicates(version: StoredVersion, written: IndexRows) -> Duplicates:
    """The sets that matter most come first: those that leak, then those whose labels differ."""
    sets = query(
        """
        SELECT duplicate_set, count(DISTINCT split) AS splits, count(*) AS size,
            count(DISTINCT coalesce(split_part(outcome, chr(10), 1), label, '')) AS labels
        FROM known WHERE status = $written AND duplicate_set NOTNULL GROUP BY ALL HAVING size > 1
        """,
        known=index_table(version.folder),
        written=index.WRITTEN,
    )
    totals = "SELECT count(*), coalesce(sum(size), 0), count(*) FILTER (labels > 1) FROM sets"
    worst = "FROM sets ORDER BY splits DESC, labels DESC, size DESC, duplicate_set LIMIT $most"
    if not (first := query(worst, sets=sets, most=_MOST_SETS).lines()):
        return Duplicates([], 0, 0, 0)
    numbers = [number for number, *_ in first]
    found = _unlike_members(written.where("duplicate_set", lambda own: own.isin(numbers)))
    shown = []
    for number, splits, size, labels in first:
        pictures = thumbnails(version, found[found["duplicate_set"] == number], 200, "inside")
        shown.append(DuplicateSet(pictures, size, labels > 1, splits > 1))
    return Duplicates(shown, *query(totals, sets=sets).lines()[0])


def _unlike_members(members: IndexRows) -> pd.DataFrame:
    """A few of each of these sets, with those first that add a label or a split."""
    kept = None
    for part in members.parts(_OF_SETS):
        rows = pd.concat([kept, part]).sort_index()
        unlike_first = rows.duplicated().sort_values(kind="stable").index
        kept = rows.loc[unlike_first].groupby("duplicate_set").head(_MOST_MEMBERS)
    return members.take([] if kept is None else kept.index, (*COLUMNS, "duplicate_set"))


def chosen_options(manifest: Manifest) -> list[tuple[str, str]]:
    """Each flag that wasn't left at its default, with its value."""
    usual = Options().to_json()
    return [
        (DECLARATIONS[name].flag, _spelled(value))
        for name, value in manifest.options.to_json().items()
        if value != usual[name]
    ]


def _spelled(value: object) -> str:
    if isinstance(value, bool):
        return ""
    if isinstance(value, dict):
        return ",".join(f"{key}={part}" for key, part in value.items())
    if isinstance(value, list | tuple):
        if value and isinstance(value[0], list | tuple):
            return _spelled(dict(value))
        return ("x" if all(isinstance(part, int) for part in value) else ",").join(map(str, value))
    return str(value)

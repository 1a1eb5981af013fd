"""What a conversion found in its source: rejects and duplicates. And how it was asked for."""

from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from foldpack.records.format import index
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.regrouping import regrouped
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
    members = written.where("duplicate_set", lambda numbers: numbers >= 0)
    if not members:
        return Duplicates([], 0, 0, 0)
    tables = (pa.Table.from_pandas(rows, preserve_index=False) for rows in members.parts(_OF_SETS))
    first, count, records, conflicts = None, 0, 0, 0
    for pile in map(index.filled, regrouped(tables, "duplicate_set", len(members))):
        sets = pile.groupby("duplicate_set").agg(
            splits=("split", "nunique"), labels=("label", "nunique"), size=("label", "size")
        )
        sets = sets[sets["size"] > 1]
        count, records = count + len(sets), records + int(sets["size"].sum())
        conflicts += int((sets["labels"] > 1).sum())
        sets = pd.concat([first, sets]).sort_index()
        first = sets.sort_values(["splits", "labels", "size"], ascending=False).head(_MOST_SETS)
    assert first is not None
    found = _unlike_members(members, first.index)
    shown = []
    for number, splits, labels, size in first.reset_index().to_numpy().tolist():
        pictures = thumbnails(version, found[found["duplicate_set"] == number], 200, "inside")
        shown.append(DuplicateSet(pictures, size, labels > 1, splits > 1))
    return Duplicates(shown, count, records, conflicts)


def _unlike_members(members: IndexRows, sets: "pd.Index[int]") -> pd.DataFrame:
    """A few of each of these sets, with those first that add a label or a split."""
    kept = None
    for part in members.parts(_OF_SETS):
        rows = pd.concat([kept, part[part["duplicate_set"].isin(sets)]]).sort_index()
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

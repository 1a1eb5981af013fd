"""What a conversion found: rejects, duplicates and changes. And how it was asked for."""

from dataclasses import dataclass, field

from foldpack.planning.queries import query
from foldpack.planning.refresh import difference
from foldpack.records import names, storage
from foldpack.records.format import index
from foldpack.records.format.manifest import Manifest, read_manifest
from foldpack.records.options import DECLARATIONS, Options
from foldpack.records.versions import finding
from foldpack.views.report.classes import overall
from foldpack.views.report.parts import Thumbnail, thumbnails
from foldpack.views.stored import StoredVersion

_EXAMPLES, _MOST_SETS, _MOST_MEMBERS = 3, 24, 4
_CHANGED_IDS, _MOST_CLASSES = 6, 12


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


def duplicates(version: StoredVersion) -> Duplicates:
    """The sets that matter most come first: those that leak, then those whose labels differ."""
    sets = query(
        """
        SELECT duplicate_set, count(DISTINCT split) AS splits, count(*) AS size,
            count(DISTINCT label) AS labels
        FROM records WHERE duplicate_set >= 0 GROUP BY ALL HAVING size > 1
        """,
        records=version.records,
    )
    worst = "FROM sets ORDER BY splits DESC, labels DESC, size DESC, duplicate_set LIMIT $most"
    shown = [
        DuplicateSet(_unlike_members(version, number), size, labels > 1, splits > 1)
        for number, splits, size, labels in query(worst, sets=sets, most=_MOST_SETS).lines()
    ]
    totals = "SELECT count(*), coalesce(sum(size), 0), count(*) FILTER (labels > 1) FROM sets"
    return Duplicates(shown, *query(totals, sets=sets).lines()[0])


def _unlike_members(version: StoredVersion, number: int) -> list[Thumbnail]:
    """A few of one set, with those first that add a label or a split."""
    members = version.records.where("duplicate_set = $number", number=number)
    is_like_another = "seq > min(seq) OVER (PARTITION BY label, split)"
    text = f"FROM members ORDER BY {is_like_another}, seq LIMIT {_MOST_MEMBERS}"
    return thumbnails(version, query(text, members=members).frame(), 200, "inside")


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


@dataclass(frozen=True)
class Since:
    parent: str
    at_hand: bool = False  # if the parent was pruned or left behind, only the counts are known
    examples: dict[str, list[str]] = field(default_factory=dict)  # by kind of change
    classes: list[tuple[str, int, int]] = field(default_factory=list)  # name, before and now
    more_classes: int = 0


def since_parent(version: StoredVersion) -> Since | None:
    manifest = version.manifest
    if manifest.parent is None:
        return None
    name = names.version_name(manifest.parent)
    folder = storage.join(storage.parent(version.folder), name)
    if not finding.is_version(folder):
        return Since(name)
    parent = StoredVersion(folder, read_manifest(folder))
    classes = _class_changes(parent.manifest, manifest)
    more = max(0, len(classes) - _MOST_CLASSES)
    return Since(name, True, _changed_ids(parent, version), classes[:_MOST_CLASSES], more)


def _changed_ids(parent: StoredVersion, version: StoredVersion) -> dict[str, list[str]]:
    found = difference.between(parent.folder, version.folder, _CHANGED_IDS).rows
    return {kind: rows["image_name"].tolist() for kind, rows in found.items()} | {
        "relabelled": [
            f"{name} ({parent.label_text(old)} → {version.label_text(new)})"
            for name, old, new in found["relabelled"].to_numpy().tolist()
        ]
    }


def _class_changes(parent: Manifest, manifest: Manifest) -> list[tuple[str, int, int]]:
    was, now = (
        {found.class_labels[id_]: count for id_, count in overall(found.shards).items()}
        for found in (parent, manifest)
    )
    name_of = {
        label: name
        for found in (parent, manifest)
        for label, name in zip(found.class_labels, found.classes, strict=True)
    }
    counts = ((name, was.get(label, 0), now.get(label, 0)) for label, name in name_of.items())
    return sorted((c for c in counts if c[1] != c[2]), key=lambda c: -abs(c[2] - c[1]))

"""How a version differs from its parent."""

from dataclasses import dataclass, field

from foldpack.planning.refresh import difference
from foldpack.records import names, storage
from foldpack.records.format.manifest import Manifest, read_manifest
from foldpack.records.versions import finding
from foldpack.views.report.classes import overall
from foldpack.views.stored import StoredVersion

_EXAMPLES, _MOST_CLASSES = 6, 12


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
    return Since(name, True, _examples(parent, version), classes[:_MOST_CLASSES], more)


def _examples(parent: StoredVersion, version: StoredVersion) -> dict[str, list[str]]:
    found = difference.between(parent.folder, version.folder, _EXAMPLES).rows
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

"""manifest.json: all that a reader needs to know of a version."""

import dataclasses
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from foldpack.records import names, storage
from foldpack.records.errors import DamageError, InputError
from foldpack.records.format.schema import Schema
from foldpack.records.options import Options

FORMAT_VERSION = 1

T = TypeVar("T")


@dataclass(frozen=True)
class Shard:
    file: str  # relative to the version's folder
    split: str
    records: int
    bytes: int
    sha256: str
    class_counts: dict[int, int] = field(default_factory=dict)  # by class id; zeros left out


@dataclass(frozen=True)
class SideFile:
    """A file beside the shards, such as the index."""

    file: str
    bytes: int
    sha256: str


@dataclass(frozen=True)
class Split:
    name: str
    labelled: bool = True
    ordered: bool = False  # shards hold consecutive runs, to be read one after another


@dataclass(frozen=True)
class Leak:
    """A group, or a set of duplicates, with records in more than one split."""

    kind: str  # group or duplicate
    key: str  # the group, or the first id of the set
    splits: list[str]
    records: int


@dataclass(frozen=True)
class Changes:
    """How a version differs from its parent, in rows, and the work that took."""

    added: int = 0
    removed: int = 0
    relabelled: int = 0  # a new label, or new values in kept columns
    edited: int = 0  # the same id with other bytes
    converted: int = 0
    reused: int = 0


@dataclass(frozen=True)
class Manifest:
    version: int
    schema: Schema
    options: Options
    splits: tuple[Split, ...]
    shards: tuple[Shard, ...]  # by split, and in order within it
    label_kind: str = "none"  # class, multi, regression or none
    classes: tuple[str, ...] = ()  # names; the position is the id
    class_labels: tuple[str, ...] = ()  # the same classes, as the source spells them
    class_rule: str = "sorted"  # or "value": whole-number labels are their own ids
    image_size: tuple[int, int] | None = None  # width and height, if every image has the same
    augmented: tuple[Shard, ...] = ()  # balancing copies, which `records` doesn't count
    side_files: tuple[SideFile, ...] = ()
    leaks: tuple[Leak, ...] = ()
    rejects: dict[str, int] = field(default_factory=dict)  # rows of rejected.csv, by kind
    changes: Changes = field(default_factory=Changes)
    source: str = ""
    source_description: str = ""
    source_bytes: int = 0
    warnings: tuple[str, ...] = ()
    libraries: dict[str, str] = field(default_factory=dict)
    parent: int | None = None
    run: str = ""
    created: str = ""  # ISO 8601, in UTC

    @property
    def records(self) -> int:
        return sum(shard.records for shard in self.shards)

    @property
    def rejected(self) -> int:
        return sum(self.rejects.values())

    @property
    def files(self) -> list[Shard | SideFile]:
        """Every file of the version but the manifest."""
        return [*self.shards, *self.augmented, *self.side_files]

    def to_bytes(self) -> bytes:
        stored = {
            "format_version": FORMAT_VERSION,
            "records": self.records,
            "rejected": self.rejected,
            "features": self.schema.to_json(),
            "options": self.options.to_json(),
        }
        rest = {f.name: getattr(self, f.name) for f in dataclasses.fields(self)}
        stored |= {key: value for key, value in rest.items() if key not in ("schema", "options")}
        return (json.dumps(stored, indent=1, default=vars) + "\n").encode()

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> "Manifest":
        try:
            stored = json.loads(data)
            found = _typed(int, stored["format_version"])
            if found < 1:
                raise ValueError("its format_version is 0")
            if found <= FORMAT_VERSION:
                return _parse(stored)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            detail = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise DamageError(f"{name} is damaged: {detail}\n  restore it from a copy") from None
        except RecursionError:
            raise DamageError(f"{name} is damaged: it nests too deeply") from None
        raise InputError(
            f"{name} has format version {found}, and this foldpack reads up to "
            f"{FORMAT_VERSION}: upgrade foldpack"
        )


def read_manifest(folder: str) -> Manifest:
    path = storage.join(folder, names.MANIFEST)
    return Manifest.from_bytes(storage.read(path), storage.shown(path))


def _typed(kind: type[T], value: Any) -> T:
    if type(value) is not kind or (isinstance(value, int) and value < 0):
        raise TypeError(f"{str(value)[:40]!r} stands where a {kind.__name__} should")
    return value


def _texts(values: Any) -> tuple[str, ...]:
    return tuple(_typed(str, value) for value in _typed(list, values))


def _size(sides: Any) -> tuple[int, int]:
    width, height = _typed(list, sides)
    return _typed(int, width), _typed(int, height)


def _side_file(stored: Mapping[str, Any]) -> SideFile:
    # Pruning and copying act on these names, so none may point outside the version.
    file = _typed(str, stored["file"])
    if {"", ".", ".."} & set(file.split("/")) or re.search(r"[\\\x00]", file):
        raise ValueError(f"{file!r} isn't a name inside the version")
    return SideFile(file, _typed(int, stored["bytes"]), _typed(str, stored["sha256"]))


def _shard(stored: Mapping[str, Any]) -> Shard:
    return Shard(
        **vars(_side_file(stored)),
        split=_typed(str, stored["split"]),
        records=_typed(int, stored["records"]),
        class_counts={int(k): _typed(int, n) for k, n in stored["class_counts"].items()},
    )


def _parse(stored: Mapping[str, Any]) -> Manifest:
    changes = stored["changes"]
    manifest = Manifest(
        version=_typed(int, stored["version"]),
        schema=Schema.from_json(stored["features"]),
        options=Options.from_json(stored["options"]),
        splits=tuple(
            Split(_typed(str, s["name"]), _typed(bool, s["labelled"]), _typed(bool, s["ordered"]))
            for s in stored["splits"]
        ),
        shards=tuple(map(_shard, stored["shards"])),
        classes=_texts(stored["classes"]),
        class_labels=_texts(stored["class_labels"]),
        image_size=None if stored.get("image_size") is None else _size(stored["image_size"]),
        augmented=tuple(map(_shard, stored["augmented"])),
        side_files=tuple(map(_side_file, stored["side_files"])),
        leaks=tuple(
            Leak(str(k["kind"]), str(k["key"]), list(_texts(k["splits"])), int(k["records"]))
            for k in stored["leaks"]
        ),
        rejects={kind: _typed(int, count) for kind, count in stored["rejects"].items()},
        changes=Changes(**{key: _typed(int, changes.get(key, 0)) for key in vars(Changes())}),
        source_bytes=_typed(int, stored["source_bytes"]),
        warnings=_texts(stored["warnings"]),
        libraries={name: _typed(str, found) for name, found in stored["libraries"].items()},
        parent=None if stored["parent"] is None else _typed(int, stored["parent"]),
        label_kind=_typed(str, stored["label_kind"]),
        class_rule=_typed(str, stored["class_rule"]),
        source=_typed(str, stored["source"]),
        source_description=_typed(str, stored["source_description"]),
        run=_typed(str, stored["run"]),
        created=_typed(str, stored["created"]),
    )
    _check_totals(manifest, stored["records"])
    _check_kinds(manifest)
    return manifest


def _check_kinds(manifest: Manifest) -> None:
    if manifest.label_kind not in ("class", "multi", "regression", "none"):
        raise ValueError(f"its label_kind is {manifest.label_kind[:40]!r}")
    for feature in manifest.schema.features:
        _typed(str, feature.encoding or "")
        for side in feature.shape:
            _typed(int, side or 0)


def _check_totals(manifest: Manifest, records: Any) -> None:
    if records != manifest.records:
        raise ValueError(f"it counts {records} records, and its shards {manifest.records}")
    if len(manifest.classes) != len(manifest.class_labels):
        raise ValueError("its classes and class_labels differ in length")
    if len({file.file for file in manifest.files}) < len(manifest.files):
        raise ValueError("it lists a file twice")
    splits = {split.name for split in manifest.splits}
    if len(splits) < len(manifest.splits):
        raise ValueError("it lists a split twice")
    for shard in (*manifest.shards, *manifest.augmented):
        if shard.split not in splits:
            raise ValueError(f"{shard.file} is in the unlisted split {shard.split}")
        if not all(0 <= id_ < len(manifest.classes) for id_ in shard.class_counts):
            raise ValueError(f"{shard.file} counts a class that isn't listed")

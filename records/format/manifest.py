"""manifest.json: all that a reader needs to know of a version, its records' schema included."""

import dataclasses
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec

from foldpack.records import names, storage
from foldpack.records.errors import DamageError, InputError
from foldpack.records.options import Options
from foldpack.records.options.folds import NO_GROUPS
from foldpack.records.options.source import LABEL_KINDS
from foldpack.records.wording import listed

BYTES, INT64, FLOAT = "bytes", "int64", "float"

Count = Annotated[int, msgspec.Meta(ge=0)]
FORMAT_VERSION = 2  # the newest. A version is of format 1 unless it uses one of the additions

# Keys that not every manifest has, which then take their defaults.
_MAY_LACK = {
    *("legend", "objects", "image_size", "seen", "step_columns", "test_columns", "later_classes"),
    *("rolled_back_to", "unused", "changed_options", "ignored_moves", "repaired", "decoding"),
    *("scales", "relatives", "loose_frames"),
}
_IN_EVERY_SPLIT = ("image", "image_name", "height", "width", "channels", "source_name")
_FAULTS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
_FIRST_KINDS = ("class", "multi", "regression", "none")  # those of format 1


@dataclass(frozen=True)
class Feature:
    """One feature of a record.

    `name` is what foldpack calls it: image, image_name, label, hotencode, height, width,
    channels, source_name, or a name of the user's. `key` is what it's stored under.
    """

    name: str
    key: str  # may hold {split}
    dtype: Annotated[str, msgspec.Meta(pattern=rf"^({BYTES}|{INT64}|{FLOAT})\Z")]
    shape: tuple[Count | None, ...] = ()  # () is one value, and None a length that varies
    # For bytes: "jpeg", "png", "raw" (bare pixels), "image" (any encoded image), "text" (UTF-8).
    encoding: str | None = None

    def is_image(self) -> bool:
        return self.encoding in ("jpeg", "png", "raw", "image")

    def key_in(self, split: str) -> str:
        return self.key.replace("{split}", split)

    def to_json(self) -> dict[str, Any]:
        described = {"name": self.name, "dtype": self.dtype, "shape": list(self.shape)}
        return {**described, "encoding": self.encoding} if self.encoding else described


@dataclass(frozen=True)
class Schema:
    """The features of a version.

    An unlabelled split lacks `label`, `hotencode` and kept columns (except under
    --tfds-metadata, where every record has every feature), and only a balancing copy has
    `source_name`.
    """

    features: tuple[Feature, ...]

    def get(self, name: str) -> Feature | None:
        return next((feature for feature in self.features if feature.name == name), None)


@dataclass(frozen=True)
class Legend:
    """What a source says of its objects besides their classes."""

    keypoints: tuple[str, ...] = ()  # their names, in the order in which each object has them
    mirrored: tuple[int, ...] = ()  # the keypoint that each becomes in a mirror; () if unknown
    category_ids: dict[str, int] = field(default_factory=dict)  # COCO's own, by class


@dataclass(frozen=True)
class Shard:
    file: str  # relative to the version's folder
    split: str
    records: Count
    bytes: Count
    sha256: str
    class_counts: dict[int, Count]  # by class id; zeros left out
    crc32c: str = ""  # which spares a refresh reading the shard, in a bucket that knows it


@dataclass(frozen=True)
class SideFile:
    """A file beside the shards, such as the index."""

    file: str
    bytes: Count
    sha256: str


@dataclass(frozen=True)
class Split:
    name: str
    labelled: bool
    ordered: bool  # shards hold consecutive runs, to be read one after another


@dataclass(frozen=True)
class Leak:
    """A group, or a set of duplicates, with records in more than one split."""

    kind: str  # group or duplicate
    key: str  # the group, or the first id of the set
    splits: list[str]
    records: Count


@dataclass(frozen=True)
class Changes:
    """How a version differs from its parent, in rows, and the work that took."""

    added: Count = 0
    removed: Count = 0
    relabelled: Count = 0  # a new label, or new values in kept columns
    edited: Count = 0  # the same id with other bytes
    renamed: Count = 0  # the same bytes under another id
    converted: Count = 0
    reused: Count = 0


@dataclass(frozen=True)
class Manifest:
    version: Count
    schema: Schema
    options: Options
    splits: tuple[Split, ...]
    shards: tuple[Shard, ...]  # by split, and in order within it
    label_kind: str = "none"  # class, multi, regression or none
    classes: tuple[str, ...] = ()  # names; the position is the id
    class_labels: tuple[str, ...] = ()  # the same classes, as the source spells them
    class_rule: str = "sorted"  # or "value": whole-number labels are their own ids
    later_classes: tuple[str, ...] = ()  # those that a rollback undid, whose ids stay reserved
    step_columns: tuple[str, ...] = ()  # the features that steps add
    test_columns: tuple[str, ...] = ()  # the kept columns that unlabelled records have too
    image_size: tuple[Count, Count] | None = None  # width and height, if every image has the same
    augmented: tuple[Shard, ...] = ()  # balancing copies, which `records` doesn't count
    side_files: tuple[SideFile, ...] = ()
    leaks: tuple[Leak, ...] = ()
    relatives: dict[str, Count] = field(default_factory=dict)  # groups found, by what names them
    loose_frames: Count = 0  # of videos that are too few to be kept whole
    rejects: dict[str, Count] = field(default_factory=dict)  # rows of rejected.csv, by kind
    unused: dict[str, Count] = field(default_factory=dict)  # lines of unused.csv, by kind
    seen: Count | None = None  # in the source: the records, the rejects and the unused together
    objects: dict[str, Count] = field(default_factory=dict)  # in the records' labels, by fate
    legend: Legend = field(default_factory=Legend)
    changes: Changes = field(default_factory=Changes)
    changed_options: dict[str, tuple[str, str]] = field(default_factory=dict)  # flag: then, now
    ignored_moves: Count = 0  # rows that keep their split, though the source now gives another
    repaired: tuple[str, ...] = ()  # the parent's files that were damaged
    source: str = ""
    source_description: str = ""
    source_bytes: Count = 0
    warnings: tuple[str, ...] = ()
    libraries: dict[str, str] = field(default_factory=dict)
    decoding: Count = 1  # see `images.revisions`
    scales: dict[str, tuple[float, float]] = field(default_factory=dict)  # see `scans.scales`
    parent: Count | None = None
    rolled_back_to: Count | None = None  # the version whose content this one has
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

    def side_file(self, name: str) -> SideFile | None:
        return next((file for file in self.side_files if file.file == name), None)

    def is_converted(self) -> bool:
        return self.source != names.WRITTEN_ROWS

    def main_image(self) -> Feature | None:
        """The feature called image, or else the only one that holds images."""
        images = [feature for feature in self.schema.features if feature.is_image()]
        named = [feature for feature in images if feature.name == "image"]
        return (named or images)[0] if named or len(images) == 1 else None

    def fixed_size(self) -> tuple[int, int] | None:
        """The width and height of the main image, if they are the same in every record."""
        return self.image_size or self.options.images.fixed_size

    def is_labelled(self, split: str) -> bool:
        marked = any(found.name == split and found.labelled for found in self.splits)
        return marked and self.schema.get("label") is not None

    def marks_copies(self, feature: Feature) -> bool:
        return feature.name == "source_name" and self.is_converted()

    def may_lack(self, feature: Feature, split: str) -> bool:
        """Whether a whole record of the split can be without the feature."""
        if any(found.name == split and found.labelled for found in self.splits):
            return False
        always = (*_IN_EVERY_SPLIT, *self.step_columns, *self.test_columns)
        return not self.is_converted() or feature.name not in always

    def to_bytes(self) -> bytes:
        uses = [name for name, is_used in ADDITIONS.items() if is_used(self)]
        stored = {
            **({"format_version": FORMAT_VERSION, "uses": uses} if uses else {"format_version": 1}),
            "records": self.records,
            "rejected": self.rejected,
            "features": {feature.key: feature.to_json() for feature in self.schema.features},
            "options": self.options.to_json(),
            "given": self.options.given,
        }
        rest = {f.name: getattr(self, f.name) for f in dataclasses.fields(self)}
        stored |= {key: value for key, value in rest.items() if key not in ("schema", "options")}
        return (json.dumps(stored, indent=1, default=vars) + "\n").encode()

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> "Manifest":
        try:
            stored = json.loads(data)
            if not (newer := _too_new(stored)):
                return _parse(stored)
        except _FAULTS as error:
            detail = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise DamageError(f"{name} is damaged: {detail}\n  restore it from a copy") from None
        raise InputError(f"{name} {newer}: upgrade foldpack")


def _has_labels_of(kind: str) -> Callable[[Manifest], bool]:
    return lambda manifest: manifest.label_kind == kind


# What a version may use beyond format 1, which makes it format 2. Its manifest lists them under
# `uses`, so a name never changes, and a foldpack that doesn't know one refuses the version by that
# name. The next addition needs a line here, and no new format number.
ADDITIONS: dict[str, Callable[[Manifest], bool]] = {
    "edited duplicates": lambda it: it.options.folds.duplicates == "edited",
    "steps": lambda it: bool(it.options.images.step),
    "16-bit images": lambda it: it.options.images.bit_depth == 16,
    # A refresh that didn't know of it would add images without it.
    "a window": lambda it: it.options.images.window is not None,
    "a scale": lambda it: it.scales not in ({}, {"16-bit": (0, 65_535)}),
    "a frame": lambda it: it.options.images.frame is not None,
    "erased images": lambda it: bool(it.side_file(names.ERASED)),
    "extra rows": lambda it: any(names.extra_ties(split.name) is not None for split in it.splits),
    "validation-only rows": lambda it: any(s.name != names.home(s.name) for s in it.splits),
    **{f"{kind} labels": _has_labels_of(kind) for kind in LABEL_KINDS if kind not in _FIRST_KINDS},
}


def _too_new(stored: Mapping[str, Any]) -> str | None:
    if (found := _checked(stored, "format_version", Count)) > FORMAT_VERSION:
        return f"has format version {found}, and this foldpack reads up to {FORMAT_VERSION}"
    if not found:
        raise ValueError("its format_version is 0")
    uses = _checked(stored, "uses", list[str]) if found > 1 else []
    unknown = [use for use in uses if use not in ADDITIONS]
    return f"uses {listed(unknown)}, which this foldpack can't read" if unknown else None


def read_manifest(folder: str) -> Manifest:
    path = storage.join(folder, names.MANIFEST)
    return Manifest.from_bytes(storage.read(path), storage.shown(path))


def _parse(stored: Mapping[str, Any]) -> Manifest:
    given = _checked({"given": None, **stored}, "given", dict[str, Any] | None)
    features = [{**f, "key": key, "shape": f["shape"]} for key, f in stored["features"].items()]
    parts: dict[str, Any] = {
        "schema": msgspec.convert({"features": features}, Schema),
        "options": Options.from_json(_options_in(stored), given),
    }
    for part in dataclasses.fields(Manifest):
        if part.name not in parts and (part.name in stored or part.name not in _MAY_LACK):
            parts[part.name] = _checked(stored, part.name, part.type)
    _check(manifest := Manifest(**parts), stored["records"])
    return manifest


def _options_in(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Before --leaks, they were kept, and groups were found only among annotated images."""
    options = dict(stored["options"])
    if "leaks" not in options and not stored.get("objects"):
        options["group_column"] = options.get("group_column") or NO_GROUPS
    return {"leaks": "keep"} | options


def _checked(stored: Mapping[str, Any], key: str, kind: Any) -> Any:
    try:
        return msgspec.convert(stored[key], kind, str_keys=True)
    except msgspec.ValidationError as error:
        raise ValueError(f"{key}: {error}") from None


def _check(manifest: Manifest, records: Any) -> None:
    if manifest.label_kind not in LABEL_KINDS:
        raise ValueError(f"its label_kind is {manifest.label_kind[:40]!r}")
    if records != manifest.records:
        raise ValueError(f"it counts {records} records, and its shards {manifest.records}")
    if len(manifest.classes) != len(manifest.class_labels):
        raise ValueError("its classes and class_labels differ in length")
    if len({file.file for file in manifest.files}) < len(manifest.files):
        raise ValueError("it lists a file twice")
    for file in (one.file for one in manifest.files):
        # Pruning and copying act on these names, so none may point outside the version.
        if {"", ".", ".."} & set(file.split("/")) or re.search(r"[\\\x00]", file):
            raise ValueError(f"{file!r} isn't a name inside the version")
    splits = {split.name for split in manifest.splits}
    if len(splits) < len(manifest.splits):
        raise ValueError("it lists a split twice")
    for shard in (*manifest.shards, *manifest.augmented):
        if shard.split not in splits:
            raise ValueError(f"{shard.file} is in the unlisted split {shard.split}")
        if not all(0 <= id_ < len(manifest.classes) for id_ in shard.class_counts):
            raise ValueError(f"{shard.file} counts a class that isn't listed")

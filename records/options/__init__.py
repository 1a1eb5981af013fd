"""Every option, in groups by topic. Flags, keywords, config keys and the manifest share them."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from foldpack.records.errors import InputError, suggestion
from foldpack.records.options.declaration import Declaration as Declaration
from foldpack.records.options.declaration import Group as Group
from foldpack.records.options.folds import FoldOptions as FoldOptions
from foldpack.records.options.images import ImageOptions as ImageOptions
from foldpack.records.options.records import PRESETS
from foldpack.records.options.records import RecordOptions as RecordOptions
from foldpack.records.options.records import ShardOptions as ShardOptions
from foldpack.records.options.run import Limits as Limits
from foldpack.records.options.run import RunOptions as RunOptions
from foldpack.records.options.source import SourceOptions as SourceOptions
from foldpack.records.steps import step


@dataclass(frozen=True)
class Options:
    source: SourceOptions = field(default_factory=SourceOptions)
    folds: FoldOptions = field(default_factory=FoldOptions)
    images: ImageOptions = field(default_factory=ImageOptions)
    records: RecordOptions = field(default_factory=RecordOptions)
    shards: ShardOptions = field(default_factory=ShardOptions)
    run: RunOptions = field(default_factory=RunOptions)
    limits: Limits = field(default_factory=Limits)
    # Those that a caller gave and the output is to remember, as JSON. None where that is unknown.
    given: dict[str, Any] | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.records.compression and self.shards.dali_index:
            raise InputError(
                "--dali-index can't point into a gzip stream: drop it or --compression"
            )
        if self.records.compression and self.shards.tfds_metadata:
            raise InputError("TensorFlow Datasets reads uncompressed shards: drop --compression")

    @classmethod
    def parse(cls, **given: Any) -> "Options":
        """Build options from keywords named like the flags. None means the default."""
        given = cls.keywords(given)
        if "step" in given:
            given["step"] = step.from_caller(given["step"] or ())
        lasting = (d for name, d in DECLARATIONS.items() if name in given and not d.once)
        read = ((d, d.read(given[d.name])) for d in lasting)
        dumped = {d.name: d.dump(value) for d, value in read if value is not None}
        return cls.from_json(_with_preset(given), dumped)

    @staticmethod
    def keywords(given: Mapping[str, Any]) -> dict[str, Any]:
        """Those that are given, under their declared names."""
        given = {name: value for name, value in given.items() if value is not None}
        for name in ("shuffle", "wait"):
            if f"no_{name}" in given:
                given[name] = not DECLARATIONS[name].read(given.pop(f"no_{name}"))
        if "steps" in given:
            given["step"] = given.pop("steps")
        for name in given.keys() - DECLARATIONS.keys():
            raise InputError(f"there is no option {name}{suggestion(name, DECLARATIONS)}")
        return given

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], given: dict[str, Any] | None = None) -> "Options":
        """Read a manifest's options. One that it lacks takes its default."""
        groups: dict[str, Any] = {
            key: group(**{f.name: stored.get(f.name) for f in dataclasses.fields(group)})
            for key, group in GROUPS.items()
        }
        return cls(**groups, given=given)

    def to_json(self) -> dict[str, Any]:
        """The options that describe a version: all but those of the run."""
        groups = (getattr(self, key) for key in GROUPS if key != "run")
        return {name: value for group in groups for name, value in group.to_json().items()}


GROUPS: dict[str, Any] = {f.name: f.type for f in dataclasses.fields(Options) if f.name != "given"}
_DECLARED: list[Declaration] = [one for group in GROUPS.values() for one in group.declarations()]
DECLARATIONS = {one.name: one for one in _DECLARED}


def _with_preset(given: dict[str, Any]) -> dict[str, Any]:
    if "preset" not in given:
        return given
    bundle = dict(PRESETS[DECLARATIONS["preset"].read(given["preset"])])
    if "shards_per_fold" in bundle and given.keys() & {"records_per_shard", "shard_size"}:
        del bundle["shards_per_fold"]
    renames = dict(DECLARATIONS["rename"].read(given.get("rename", ())))
    return {**bundle, **given, "rename": bundle.get("rename", {}) | renames}

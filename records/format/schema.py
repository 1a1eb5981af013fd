"""What the records hold: enough to build a parser."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

BYTES, INT64, FLOAT = "bytes", "int64", "float"

Count = Annotated[int, msgspec.Meta(ge=0)]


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

    def to_json(self) -> dict[str, Any]:
        return {feature.key: feature.to_json() for feature in self.features}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Schema":
        listed = [{**found, "key": key, "shape": found["shape"]} for key, found in stored.items()]
        return msgspec.convert({"features": listed}, cls)

"""Checking one record against the manifest's schema."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from foldpack.records import annotations, images
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.errors import DamageError
from foldpack.records.format import example
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.schema import Feature
from foldpack.records.reading import features

_SIDES = ("height", "width", "channels")


class _Rule(NamedTuple):
    key: str
    dtype: str
    values: int  # how many, or what their number must be a multiple of
    exact: bool
    in_one_string: bool  # as bytes
    optional: bool


class Checked(NamedTuple):
    name: str | None  # None if records have no image_name
    ids: tuple[int, ...]  # of its classes, once for each object if it has such


def _rule(manifest: Manifest, feature: Feature, split: str, copies: bool) -> _Rule:
    is_mark = features.marks_copies(manifest, feature)
    optional = not copies if is_mark else features.may_lack(manifest, feature, split)
    shape, is_array = feature.shape, feature.encoding == features.UINT8
    count = math.prod(side for side in shape if side is not None)
    return _Rule(feature.key_in(split), feature.dtype, count, None not in shape, is_array, optional)


class ExampleChecker:
    """Checks the records of one shard. All that doesn't depend on the record is done once."""

    def __init__(self, manifest: Manifest, split: str, copies: bool, decode: bool) -> None:
        listed = manifest.schema.features
        self._manifest, self._split, self._decode = manifest, split, decode
        self._keys = {feature.name: feature.key_in(split) for feature in listed}
        self._known = set(self._keys.values())
        self._rules = [_rule(manifest, feature, split, copies) for feature in listed]
        name = manifest.schema.get("image_name")
        self._name = name.key_in(split) if name and not name.shape else None
        kind = annotations.named(manifest.label_kind)
        has_ids = features.is_labelled(manifest, split) and kind.has_classes
        self._label = self._keys["label"] if has_ids else None
        self._spatial = kind.spatial
        converted = manifest.source != features.WRITE_SOURCE
        self._hot = self._keys.get("hotencode") if has_ids and converted else None
        self._sides = [self._keys.get(side) if converted else None for side in _SIDES]
        self._classes = range(len(manifest.classes))
        self._main = features.main_image(manifest)
        # Looking at an image's bytes copies them, so it's done only where it tells something.
        self._images = [
            f for f in listed if features.is_image(f) and (decode or f.encoding == "raw")
        ]

    def check(self, payload: bytes) -> Checked:
        """Raise DamageError with what is wrong, worded to follow the record's place."""
        try:
            stored = example.parse(payload)
        except DamageError:
            raise DamageError("isn't a tf.train.Example") from None
        self._check_types(stored)
        for feature in self._images:
            self._check_image(feature, stored)
        ids = self._class_ids(stored[self._label].values) if self._label else ()
        if self._spatial and self._label:
            ids = self._check_shapes(stored)
        if self._hot and ids != tuple(i for i, hot in enumerate(stored[self._hot].values) if hot):
            raise DamageError(f"has a {self._hot} that doesn't match its {self._label}")
        name = stored[self._name].values[0] if self._name in stored and self._name else None
        if isinstance(name, bytes):
            return Checked(name.decode(errors="replace"), ids)
        return Checked(None if name is None else str(name), ids)

    def _check_types(self, stored: Mapping[str, example.Values]) -> None:
        if not stored.keys() <= self._known:
            raise DamageError(f"has the key {min(stored.keys() - self._known)}, which isn't listed")
        for key, dtype, count, exact, in_one_string, optional in self._rules:
            if (found := stored.get(key)) is None:
                if optional:
                    continue
                raise DamageError(f"lacks {key}")
            if found.dtype != dtype and found.dtype is not None:
                raise DamageError(f"has {key} as {found.dtype}, not {dtype}")
            if in_one_string and len(found.values) != 1:
                raise DamageError(f"has {len(found.values)} strings in {key}, not 1")
            length = len(found.values[0] if in_one_string else found.values)
            if length != count and (exact or not count or length % count):
                wanted = count if exact else f"a multiple of {count}"
                raise DamageError(f"has {length} values in {key}, not {wanted}")

    def _class_ids(self, values: Sequence[Any]) -> tuple[int, ...]:
        for value in values:
            if value not in self._classes:
                raise DamageError(f"has the label {value}, which is no class's id")
        return tuple(sorted(set(map(int, values))))

    def _check_shapes(self, stored: Mapping[str, example.Values]) -> tuple[int, ...]:
        """Return the class of each object."""
        width, height = (stored[self._keys[side]].values[0] for side in ("width", "height"))
        try:
            shapes = StoredShapes.of(stored, self._manifest, self._split)
            assert shapes
            shapes.check((width, height), self._decode)
        except ValueError as error:
            raise DamageError(f"has unsound annotations: {error}") from None
        return tuple(sorted(shapes.labels.tolist()))

    def _check_image(self, feature: Feature, stored: Mapping[str, example.Values]) -> None:
        if (key := feature.key_in(self._split)) not in stored:
            return
        data = stored[key].values[0]
        claims = self._claimed_shapes(stored) if feature == self._main else []
        bit_depth = self._manifest.options.images.bit_depth
        if feature.encoding == "raw":
            for claim in ([*claim, 2] if bit_depth == 16 else claim for claim in claims):
                if None not in claim and math.prod(claim) != len(data):
                    raise DamageError(f"has {len(data):,} bytes in {key}, not {_shown(claim)}")
            return
        try:
            shape = images.to_array(data, None, bit_depth).shape
        except images.BadImage as error:
            raise DamageError(f"has an image in {key} that doesn't decode: {error}") from None
        if feature.encoding not in ("image", images.sniff(data)):
            raise DamageError(f"has {images.sniff(data)} in {key}, not {feature.encoding}")
        for claim in claims:
            if any(side not in (None, real) for side, real in zip(claim, shape, strict=True)):
                raise DamageError(f"has an image of {_shown(shape)} in {key}, not {_shown(claim)}")

    def _claimed_shapes(self, stored: Mapping[str, example.Values]) -> list[list[Any]]:
        """The image's shape by the record and by the manifest, with None for what isn't said."""
        own = [stored[key].values[0] if key else None for key in self._sides]
        width, height = features.fixed_size(self._manifest) or (own[1], own[0])
        # `write` keeps grey images as they are among colour ones.
        mixed = self._manifest.source == features.WRITE_SOURCE
        return [own, [height, width, None if mixed else self._manifest.options.images.channels]]


def _shown(shape: Sequence[int | None]) -> str:
    return "×".join("?" if side is None else str(side) for side in shape)

"""From a serialised Example to the element that a model takes."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from foldpack.records import annotations
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import BYTES, FLOAT, INT64, Feature, Manifest
from foldpack.records.options.box_formats import is_relative
from foldpack.records.reading import features
from foldpack.records.reading.loading import pictures
from foldpack.records.reading.selection import Settings

_DTYPES = {BYTES: tf.string, INT64: tf.int64, FLOAT: tf.float32}


class Elements:
    """What `load` makes of each record of some splits."""

    def __init__(self, manifest: Manifest, splits: Sequence[str], settings: Settings) -> None:
        self._manifest = manifest
        self._annotation = annotations.named(manifest.label_kind)
        self._splits = splits
        self._settings = settings.for_labels(self._annotation)
        self._image = manifest.main_image()
        self._fixed = manifest.fixed_size()
        self._parts = set(features.shape_features(manifest)).intersection(features.MOVING)
        self._layout = self._resolve(self._usual_keys() if settings.keys is None else settings.keys)
        self._chosen: list[Feature] = list(dict.fromkeys(tf.nest.flatten(self._layout)))
        self._parsed = list(self._chosen)
        if not self._fixed and any(feature.encoding == "raw" for feature in self._chosen):
            self._parsed += [features.find(manifest, side, splits) for side in ("height", "width")]
        self._moving = [feature for feature in self._chosen if feature.name in self._parts]
        if self._moving:
            needed = {"height", "width", *self._parts & {"boxes"}}
            self._parsed += [f for f in manifest.schema.features if f.name in needed]
        self._check()

    @property
    def keys_vary(self) -> bool:
        return len(self._splits) > 1 and any("{split}" in f.key for f in self._parsed)

    @property
    def in_batches(self) -> bool:
        """Whether `make` can take a whole batch, which is far quicker for small records."""
        settings = self._settings
        plain = self._fixed is not None and pictures.is_untouched(self._fixed, settings)
        one_by_one = self.keys_vary or settings.own_augment or settings.cache or self._moving
        return not one_by_one and all(
            (f.encoding == "raw" and plain) if f.is_image() else None not in f.shape
            for f in self._chosen
        )

    def padding(self, specs: Any) -> Any:
        """What fills out a batch: zeros, but -1 among class ids, where 0 is a class."""

        def filler(feature: Feature, spec: tf.TensorSpec) -> tf.Tensor:
            if feature in self._moving:
                return tf.constant(pictures.FILLERS.get(feature.name, 0), spec.dtype)
            if features.holds_class_ids(self._manifest, feature) and spec.dtype == tf.int64:
                return tf.constant(-1, tf.int64)
            return tf.zeros([], spec.dtype)

        return tf.nest.map_structure(filler, self._layout, specs)

    def make(self, record: Any, draws: tf.Tensor | None = None) -> Any:
        """`record` is a payload, a batch of them, or a payload and its split's number."""
        if self.keys_vary:
            payload, number = record
            branches = [functools.partial(self._parse, payload, split) for split in self._splits]
            parsed = tf.switch_case(number, branches)
        else:
            parsed = self._parse(record, self._splits[0])
        legend, made = self._manifest.legend, {}
        draws = pictures.with_safe_flips(draws, legend)
        if self._moving:
            moved = pictures.MovedShapes(parsed, self._fixed, legend, self._settings, draws)
            made = {feature: moved.tensor(feature.name) for feature in self._moving}
        made |= {f: self._tensor(f, parsed, draws) for f in self._chosen if f not in made}
        return tf.nest.map_structure(made.__getitem__, self._layout)

    def augmented(self, function: Callable[..., Any], *parts: Any) -> Any:
        """Pass an element's main image through a user's function."""
        if self._image not in self._chosen:
            raise InputError("augment is for the image, which keys= leaves out: drop one of them")
        if self._moving:  # only the function knows how they must follow
            return function(*parts)
        return tf.nest.map_structure(
            lambda feature, value: function(value) if feature == self._image else value,
            self._layout,
            parts if isinstance(self._layout, tuple) else parts[0],
        )

    def _usual_keys(self) -> Any:
        manifest = self._manifest
        labelled = {manifest.is_labelled(split) for split in self._splits}
        if len(labelled) > 1:
            raise InputError(
                f"only some of {', '.join(self._splits)} have labels\n"
                '  load them apart, or choose keys that all have, such as keys="image"'
            )
        if self._image and labelled == {True}:
            return self._image.name, "label"
        if self._image and manifest.schema.get("image_name"):
            return self._image.name, "image_name"
        if self._image and manifest.schema.get("label"):
            return self._image.name
        return [
            feature.name
            for feature in manifest.schema.features
            if not any(features.lacks(manifest, feature, split) for split in self._splits)
        ]

    def _resolve(self, keys: Any) -> Any:
        """Put a feature in the place of each name."""
        if isinstance(keys, str):
            found = features.find(self._manifest, keys, self._splits)
            return self._in_keras_form(found) if self._annotation.spatial else found
        if keys and isinstance(keys, tuple):
            return tuple(map(self._resolve, keys))
        if keys and isinstance(keys, Mapping):
            return {name: self._resolve(inner) for name, inner in keys.items()}
        if keys and isinstance(keys, list) and all(isinstance(key, str) for key in keys):
            return {key: self._resolve(key) for key in keys}
        raise InputError(
            f"keys can't be {keys!r}: give a name, a list of names for a dict, or a tuple of "
            'those, such as (["image", "age"], "label")'
        )

    def _in_keras_form(self, feature: Feature) -> Any:
        if feature.name != "label":
            return feature
        named = {f.name: f for f in self._manifest.schema.features if f.name in self._parts}
        return named.get("mask") or {"labels": named.pop("label"), **named}

    def _check(self) -> None:
        settings = self._settings
        if self._annotation.spatial and settings.one_hot:
            raise InputError(f"one_hot isn't for {self._annotation.plural}: drop it")
        if settings.size or settings.augment or settings.own_augment:
            features.refuse_unmoved(self._manifest, self._chosen)
        varies = not pictures.final_sides(self._fixed and self._fixed[::-1], settings)
        if self._moving and varies and settings.batch_size and is_relative(settings.box_format):
            raise InputError(
                f"box_format {settings.box_format} would be wrong once images of mixed sizes are "
                "padded into a batch: give size=, or a format in pixels"
            )
        if self._settings.one_hot and not self._annotation.has_classes:
            raise InputError("one_hot needs class labels, and this dataset has none: drop it")
        if not any(feature.is_image() for feature in self._manifest.schema.features):
            for name in ("size", "augment", "channels"):
                if getattr(self._settings, name):
                    raise InputError(f"{name} is for images, and this dataset has none: drop it")

    def _parse(self, payload: tf.Tensor, split: str) -> dict[str, tf.Tensor]:
        specs = {feature.key_in(split): self._spec(feature) for feature in self._parsed}
        parse = tf.io.parse_example if payload.shape.rank else tf.io.parse_single_example
        parsed = parse(payload, specs)
        return {feature.name: parsed[feature.key_in(split)] for feature in self._parsed}

    def _spec(self, feature: Feature) -> Any:
        dtype = _DTYPES[feature.dtype]
        if self._manifest.marks_copies(feature):
            return tf.io.FixedLenFeature([], dtype, default_value="")
        if feature.is_image() or feature.encoding == features.UINT8:
            return tf.io.FixedLenFeature([], dtype)
        if None in feature.shape:
            return tf.io.FixedLenSequenceFeature([], dtype, allow_missing=True)
        return tf.io.FixedLenFeature(feature.shape, dtype)

    def _tensor(
        self, feature: Feature, parsed: Mapping[str, tf.Tensor], draws: tf.Tensor | None
    ) -> tf.Tensor:
        value = parsed[feature.name]
        if feature.is_image():
            stored = self._stored(feature, parsed)
            return pictures.picture(stored, self._settings, draws, feature == self._image)
        if feature.name == "label" and self._annotation.labelled:
            classes = len(self._manifest.classes)
            return self._annotation.loaded(value, classes, self._settings.one_hot)
        shape = [-1 if side is None else side for side in feature.shape]
        if feature.encoding == features.UINT8:
            batch = [tf.shape(value)[0]] if value.shape.rank else []
            return tf.reshape(tf.io.decode_raw(value, tf.uint8), [*batch, *shape])
        return tf.reshape(value, shape) if math.prod(shape) < 0 and len(shape) > 1 else value

    def _stored(self, feature: Feature, parsed: Mapping[str, tf.Tensor]) -> pictures.Stored:
        data = parsed[feature.name]
        if feature != self._image:
            return pictures.Stored(data, feature.encoding, None, None)
        sides = self._fixed and self._fixed[::-1]
        if not sides and feature.encoding == "raw":
            sides = tf.cast(tf.stack([parsed["height"], parsed["width"]]), tf.int32)
        image = self._manifest.options.images
        return pictures.Stored(data, feature.encoding, image.channels, sides, image.bit_depth)

"""From a serialised Example to plain Python and NumPy values."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from foldpack.records import annotations, images
from foldpack.records.errors import DamageError, InputError
from foldpack.records.format import example
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.schema import BYTES, INT64, Feature
from foldpack.records.options import ImageOptions
from foldpack.records.reading import features
from foldpack.records.reading.settings import Settings

Record = dict[str, Any]


class Unpacker:
    """Turns the records of some splits into dicts. It pickles, for worker processes."""

    def __init__(
        self,
        manifest: Manifest,
        splits: Sequence[str],
        keys: Iterable[str] | None,
        decode: bool,
        copies: bool,
        settings: Settings | None = None,
    ) -> None:
        """Of `settings`, it takes size, fit, box_format and max_objects."""
        self._settings = settings = (settings or Settings()).for_labels(
            annotations.named(manifest.label_kind)
        )
        self._resized = None
        if settings.size:
            self._resized = ImageOptions(encoding="raw", size=settings.size, fit=settings.fit)
        self._shape_features = features.shape_features(manifest)
        self._manifest = manifest
        self._decode = decode
        if keys is None:
            usual = [f for f in manifest.schema.features if copies or not self._marks_copies(f)]
            usual = [f for f in usual if f.name == "label" or f.name not in self._shape_features]
            self._wanted = {
                split: {f.name: f for f in usual if not features.lacks(manifest, f, split)}
                for split in splits
            }
        else:
            listed = [keys] if isinstance(keys, str) else keys
            chosen = {key: features.find(manifest, key, splits) for key in listed}
            self._wanted = dict.fromkeys(splits, chosen)
        for wanted in self._wanted.values() if settings.size else ():
            features.refuse_unmoved(manifest, wanted.values())

    def _marks_copies(self, feature: Feature) -> bool:
        return features.marks_copies(self._manifest, feature)

    def unpack(self, payload: bytes, split: str, where: str) -> Record:
        """`where` names the record in an error."""
        record: Record = {}
        try:
            stored = example.parse(payload)
            for name, feature in self._wanted[split].items():
                if feature.key_in(split) in stored:
                    record[name] = self._value(feature, stored, split)
                elif self._marks_copies(feature):
                    record[name] = ""  # so that a batch's records all have the same keys
                elif not features.may_lack(self._manifest, feature, split):
                    raise DamageError(f"it lacks {feature.key_in(split)}")
        except InputError:
            raise
        except (DamageError, images.BadImage, LookupError, TypeError, ValueError) as error:
            raise DamageError(f"{where} doesn't fit the schema: {error}") from error
        return record

    def _image(self, feature: Feature, stored: Mapping[str, example.Values], split: str) -> Any:
        found = pixels(self._manifest, feature, stored, split)
        if self._resized is None:
            return found
        options = dataclasses.replace(self._resized, channels=found.shape[2])
        return images.fitted(found, options).pixels.copy()

    def _shapes(self, stored: Mapping[str, example.Values], split: str) -> Any:
        from foldpack.records.annotations.spatial.stored import StoredShapes, fitted, in_keras_form

        settings, manifest = self._settings, self._manifest
        keys = (
            features.find(manifest, side, [split]).key_in(split) for side in ("width", "height")
        )
        width, height = (stored[key].values[0] for key in keys)
        shapes = StoredShapes.of(stored, manifest, split)
        assert shapes
        found, size = shapes.arrays((width, height)), (width, height)
        if settings.size:
            found, size = fitted(found, size, settings.size, settings.fit)
        return in_keras_form(found, size, settings.box_format, settings.max_objects)

    def _value(self, feature: Feature, stored: Mapping[str, example.Values], split: str) -> Any:
        if feature.name in features.MOVING and feature.name in self._shape_features:
            found = self._shapes(stored, split)
            return found if feature.name in ("label", "mask") else found[feature.name]
        values = stored[feature.key_in(split)].values
        shape = [-1 if side is None else side for side in feature.shape]
        if features.is_image(feature):
            return self._image(feature, stored, split) if self._decode else values[0]
        if feature.encoding == features.UINT8:
            return np.frombuffer(values[0], np.uint8).reshape(shape).copy()
        if feature.dtype == BYTES:
            items = [value.decode() if features.is_text(feature) else value for value in values]
            return np.array(items, dtype=object).reshape(shape).tolist() if shape else items[0]
        whole = feature.dtype == INT64 or features.holds_class_ids(self._manifest, feature)
        if not shape:
            return int(values[0]) if whole else values[0]
        return np.array(values, np.int64 if whole else np.float32).reshape(shape)


def pixels(
    manifest: Manifest, feature: Feature, stored: Mapping[str, example.Values], split: str
) -> npt.NDArray[Any]:
    """Decode an image feature to height × width × channels."""
    data = stored[feature.key_in(split)].values[0]
    channels, bit_depth = manifest.options.images.channels, manifest.options.images.bit_depth
    if feature.encoding != "raw":
        is_main = feature == features.main_image(manifest)
        return images.to_array(data, channels if is_main else None, bit_depth)
    if size := features.fixed_size(manifest):
        sides = [size[1], size[0]]
    else:
        described = (features.find(manifest, name, [split]) for name in ("height", "width"))
        sides = [stored[side.key_in(split)].values[0] for side in described]
    return np.frombuffer(data, f"<u{bit_depth // 8}").reshape(*sides, channels).copy()

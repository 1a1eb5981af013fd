"""Reading a version's records as plain Python and NumPy values."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from foldpack.records import annotations, images
from foldpack.records.annotations.spatial.stored import StoredShapes, fitted, in_keras_form
from foldpack.records.errors import DamageError, InputError
from foldpack.records.format import example
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.schema import BYTES, INT64, Feature
from foldpack.records.options import ImageOptions
from foldpack.records.reading import features
from foldpack.records.reading.payloads import read_run
from foldpack.records.reading.selection import Run
from foldpack.records.reading.settings import Settings

Record = dict[str, Any]
_Stored = Mapping[str, example.Values]


class Unpacker:
    """Turns the records of some splits into dicts. It pickles, for worker processes."""

    def __init__(
        self,
        manifest: Manifest,
        splits: Sequence[str],
        keys: Iterable[str] | None,
        decode: bool,
        settings: Settings,
    ) -> None:
        """Of `settings`, it takes copies, size, fit, box_format and max_objects."""
        self.manifest, self._decode = manifest, decode
        self._settings = settings = settings.for_labels(annotations.named(manifest.label_kind))
        self._resized = ImageOptions(encoding="raw", size=settings.size, fit=settings.fit)
        self._shape_features = features.shape_features(manifest)
        if keys is None:
            usual = [
                f
                for f in manifest.schema.features
                if f.name == "label" or f.name not in self._shape_features
                if settings.copies or not features.marks_copies(manifest, f)
            ]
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

    def read(self, folder: str, run: Run) -> Iterator[Record]:
        payloads = read_run(folder, run, self.manifest.options.records.compression)
        for number, payload in enumerate(payloads, run.skip):
            yield self.unpack(payload, run.shard.split, f"{run.shard.file}: record {number}")

    def unpack(self, payload: bytes, split: str, where: str) -> Record:
        """`where` names the record in an error."""
        record: Record = {}
        try:
            stored = example.parse(payload)
            for name, feature in self._wanted[split].items():
                if feature.key_in(split) in stored:
                    record[name] = self._value(feature, stored, split)
                elif features.marks_copies(self.manifest, feature):
                    record[name] = ""  # so that a batch's records all have the same keys
                elif not features.may_lack(self.manifest, feature, split):
                    raise DamageError(f"it lacks {feature.key_in(split)}")
        except InputError:
            raise
        except (DamageError, images.BadImage, LookupError, TypeError, ValueError) as error:
            raise DamageError(f"{where} doesn't fit the schema: {error}") from error
        return record

    def _value(self, feature: Feature, stored: _Stored, split: str) -> Any:
        if feature.name in features.MOVING and feature.name in self._shape_features:
            found = self._shapes(stored, split)
            return found if feature.name in ("label", "mask") else found[feature.name]
        values = stored[feature.key_in(split)].values
        shape = [-1 if side is None else side for side in feature.shape]
        if features.is_image(feature):
            return self._image(feature, values[0], stored, split) if self._decode else values[0]
        if feature.encoding == features.UINT8:
            return np.frombuffer(values[0], np.uint8).reshape(shape).copy()
        if feature.dtype == BYTES:
            items = [value.decode() if feature.encoding == "text" else value for value in values]
            return np.array(items, dtype=object).reshape(shape).tolist() if shape else items[0]
        whole = feature.dtype == INT64 or features.holds_class_ids(self.manifest, feature)
        if not shape:
            return int(values[0]) if whole else values[0]
        return np.array(values, np.int64 if whole else np.float32).reshape(shape)

    def _size(self, stored: _Stored, split: str) -> tuple[int, int]:
        sides = (features.find(self.manifest, side, [split]) for side in ("width", "height"))
        width, height = (stored[side.key_in(split)].values[0] for side in sides)
        return width, height

    def _image(self, feature: Feature, data: bytes, stored: _Stored, split: str) -> Any:
        options = self.manifest.options.images
        if feature.encoding == "raw":
            width, height = features.fixed_size(self.manifest) or self._size(stored, split)
            flat = np.frombuffer(data, f"<u{options.bit_depth // 8}")
            pixels = flat.reshape(height, width, options.channels).copy()
        else:
            is_main = feature == features.main_image(self.manifest)
            pixels = images.to_array(data, options.channels if is_main else None, options.bit_depth)
        if not self._resized.size:
            return pixels
        resized = dataclasses.replace(self._resized, channels=pixels.shape[2])
        return images.fitted(pixels, resized).pixels.copy()

    def _shapes(self, stored: _Stored, split: str) -> Any:
        settings, shapes = self._settings, StoredShapes.of(stored, self.manifest, split)
        assert shapes
        found = shapes.arrays(size := self._size(stored, split))
        if settings.size:
            found, size = fitted(found, size, settings.size, settings.fit)
        return in_keras_form(found, size, settings.box_format, settings.max_objects)

"""From an encoded image and its row to a serialised Example."""

import functools
from collections.abc import Callable
from hashlib import sha256
from typing import Any

from foldpack.planning.shards.elements import Batch, EncodedImage, Placement
from foldpack.records.format import example
from foldpack.records.format.manifest import INT64, Feature
from foldpack.records.hashing import stable_hash
from foldpack.records.options.images import ImageOptions

_Entry = Callable[[Placement, EncodedImage], bytes]


class ExampleBuilder:
    """Builds the records of one piece, serialising once each value that they share."""

    def __init__(self, batch: Batch, options: ImageOptions) -> None:
        self._batch = batch
        self._channels = options.channels
        self._format = "jpeg" if options.encoding == "keep" else options.encoding
        self._kept = [feature.name for feature in batch.columns]
        features = sorted(batch.schema.features, key=lambda f: f.key_in(batch.split))
        self._entries = [self._entry(f) for f in features if f.name not in batch.absent]

    def build(self, placement: Placement, image: EncodedImage) -> bytes:
        return example.assemble([entry(placement, image) for entry in self._entries])

    def _number(self, row: Placement) -> int:
        """Model Garden needs a number for each image. This one survives being made a double."""
        own = self._batch.annotation.image_number(row.label)
        return stable_hash(row.image_name, 0, "source_id") >> 11 if own is None else own

    def _entry(self, feature: Feature) -> _Entry:
        batch = self._batch
        entry = functools.partial(example.entry, feature.key_in(batch.split), feature.dtype)

        def shared(values: Callable[[Any], list[Any]]) -> Callable[[Any], bytes]:
            return functools.lru_cache(maxsize=2048)(lambda value: entry(values(value)))

        number = shared(lambda value: [value])
        built_in: dict[str, _Entry] = {
            "image": lambda _, image: entry((image.data,)),
            "image_name": lambda row, _: entry((row.image_name.encode(),)),
            "source_name": lambda row, _: entry((row.source_name.encode(),)),
            "height": lambda _, image: number(image.height),
            "width": lambda _, image: number(image.width),
            "channels": lambda *_: number(self._channels),
        }
        if feature.name in built_in:
            return built_in[feature.name]
        if feature.name not in self._kept:
            kind, ids, names = batch.annotation, batch.class_ids, batch.class_names
            about_image: dict[str, _Entry] = {
                "source_id": lambda row, _: entry((b"%d" % self._number(row),)),
                "image_format": lambda *_: entry((self._format.encode(),)),
                "image_sha256": lambda _, image: entry((sha256(image.data).hexdigest().encode(),)),
            }
            if feature.name in about_image:
                return about_image[feature.name]
            if kind.spatial:  # no two labels are alike, though their lists of ids and marks may be
                once = functools.lru_cache(2048 if feature.dtype == INT64 else 0)(entry)
                return lambda row, _: once(tuple(kind.values(feature, row.label, ids, names)))
            label = shared(lambda cell: kind.values(feature, cell, ids, names))
            return lambda row, _: label(row.label)
        at = self._kept.index(feature.name)
        if feature.encoding == "text":
            return lambda row, _: entry((row.kept[at].encode(),))
        return lambda row, _: entry(v if type(v := row.kept[at]) is list else (v,))

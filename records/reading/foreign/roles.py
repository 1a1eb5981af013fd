"""Which feature is the image, which the label and which the name."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldpack.records.format.manifest import Manifest
from foldpack.records.format.schema import Feature
from foldpack.records.reading.features import UINT8, is_image
from foldpack.records.reading.foreign.layout import RAW, Features, ImageLayout


def spell(value: Any) -> str:
    """A feature's value as a table would have it: 3.0 is 3, and 0.1 isn't 0.10000000149."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else str(np.float32(value))
    return str(value)


def texts(features: Features, key: str | None) -> list[str]:
    return [spell(value) for value in features[key].values] if key in features and key else []


@dataclass(frozen=True)
class Roles:
    image: ImageLayout | None = None
    label: str | None = None
    one_hot: bool = False  # whether the label is a 0/1 vector, with the classes by position
    label_text: str | None = None  # the feature that names the label's class
    name: str | None = None
    classes: tuple[str, ...] = ()  # names by id, where a manifest gives them
    # Features that fit their role as well as the one taken.
    other_images: tuple[str, ...] = ()
    other_labels: tuple[str, ...] = ()

    def name_in(self, features: Features) -> str:
        return next(iter(texts(features, self.name)), "")

    def labels_in(self, features: Features) -> dict[str, str]:
        """A record's labels as stored, each with its class's name."""
        labels = texts(features, self.label)
        if self.one_hot:
            labels = [str(position) for position, flag in enumerate(labels) if flag != "0"]
        if self.classes:
            known = (n for n in labels if n.isdecimal() and int(n) < len(self.classes))
            return {label: self.classes[int(label)] for label in known}
        names = texts(features, self.label_text)
        return dict(zip(labels, names if len(names) == len(labels) else labels, strict=True))


def declared_roles(manifest: Manifest, split: str) -> Roles:
    """The roles in a split of one of foldpack's own versions."""

    def key(name: str) -> str | None:
        feature = manifest.schema.get(name)
        return feature.key_in(split) if feature else None

    pictures = [f for f in manifest.schema.features if is_image(f) or _is_pixel_array(f)]
    pictures.sort(key=lambda feature: feature.name != "image")
    layouts = (_declared_layout(manifest, feature, split) for feature in pictures)
    labelled = all(known.labelled for known in manifest.splits if known.name == split)
    return Roles(
        image=next((layout for layout in layouts if layout), None),
        label=key("label") if labelled else None,
        name=key("image_name"),
        classes=manifest.classes,
    )


def _is_pixel_array(feature: Feature) -> bool:
    is_picture = len(feature.shape) == 2 or feature.shape[2:] in ((1,), (3,), (4,))
    return feature.encoding == UINT8 and is_picture


def _declared_layout(manifest: Manifest, image: Feature, split: str) -> ImageLayout | None:
    layout = _layout_at_8_bits(manifest, image, split)
    if layout and manifest.options.images.bit_depth == 16:
        return replace(layout, dtype="uint16", whole=True)
    return layout


def _layout_at_8_bits(manifest: Manifest, image: Feature, split: str) -> ImageLayout | None:
    key = image.key_in(split)
    if image.encoding not in ("raw", UINT8):
        return ImageLayout(key)
    if len(image.shape) in (2, 3) and None not in image.shape:
        return ImageLayout(key, RAW, shape=tuple(side or 0 for side in image.shape))
    height, width = manifest.schema.get("height"), manifest.schema.get("width")
    if height and width:
        return ImageLayout(key, RAW, shape_keys=(height.key_in(split), width.key_in(split)))
    if size := manifest.options.images.size:
        return ImageLayout(key, RAW, shape=(size[1], size[0], manifest.options.images.channels))
    return None

"""Which feature is the image, which the label and which the name: by a manifest, or by a sample."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldpack.records.format.example import Values
from foldpack.records.format.manifest import BYTES, FLOAT, Feature, Manifest
from foldpack.records.reading.features import UINT8
from foldpack.records.reading.foreign import layout as layouts
from foldpack.records.reading.foreign.layout import ENCODED, RAW, Features, ImageLayout

# Patterns for whole keys in lower case, likeliest first.
_LABELS = (
    r"(?!.*object)(.*/)?(labels?|targets?|class(es)?|category|(label|class|category)_?(id|idx|index))",
    r"(?!.*(bbox|hot)).*[/_](labels?|target|class)|y",
    r"(.*/)?(class/text|(label|class|category)_?(text|name)s?|hotencode|one_?hot.*)",
)
_NAMES = (
    r"(.*/)?((image|img)_?name|file_?name)",
    r"(.*/)?((image|img|source)_?id|(image_|file_)?path)",
    r"(?!.*(class|object))(.*/)?(id|name|key)",
)
_CLASS_TEXT = r"(.*/)?(label|class|(label|class|category)[/_]?(text|name|str)s?)"
_IMAGE_WORDS = r"image|img|pixel|photo|picture|jpe?g|png|raw|^(x|data)$"
_MASK_WORDS = r"mask|segment|label|depth|thumb|annotation|embedding"
_LONGEST_TEXT = 1024
_FEWEST_PIXELS = 64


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


def declared_roles(manifest: Manifest, split: str) -> Roles:
    """The roles in a split of one of foldpack's own versions."""

    def key(name: str) -> str | None:
        feature = manifest.schema.get(name)
        return feature.key_in(split) if feature else None

    pictures = [f for f in manifest.schema.features if f.is_image() or _is_pixel_array(f)]
    pictures.sort(key=lambda feature: feature.name != "image")
    layout = next(filter(None, (_declared_layout(manifest, one, split) for one in pictures)), None)
    if layout and manifest.options.images.bit_depth == 16:
        layout = replace(layout, dtype="uint16", whole=True)
    labelled = all(known.labelled for known in manifest.splits if known.name == split)
    label = key("label") if labelled else None
    return Roles(layout, label, name=key("image_name"), classes=manifest.classes)


def _is_pixel_array(feature: Feature) -> bool:
    is_picture = len(feature.shape) == 2 or feature.shape[2:] in ((1,), (3,), (4,))
    return feature.encoding == UINT8 and is_picture


def _declared_layout(manifest: Manifest, image: Feature, split: str) -> ImageLayout | None:
    key = image.key_in(split)
    if image.encoding not in ("raw", UINT8):
        return ImageLayout(key)
    if len(image.shape) in (2, 3) and None not in image.shape:
        return ImageLayout(key, RAW, shape=tuple(side or 0 for side in image.shape))
    sides = [one.key_in(split) for one in map(manifest.schema.get, ("height", "width")) if one]
    if len(sides) == 2:
        return ImageLayout(key, RAW, shape_keys=tuple(sides))
    if size := manifest.options.images.size:
        return ImageLayout(key, RAW, shape=(size[1], size[0], manifest.options.images.channels))
    return None


@dataclass(frozen=True)
class Hints:
    """What the user says, where inference can't tell."""

    image: str | None = None
    label: str | None = None
    name: str | None = None
    shape: tuple[int, ...] | None = None


def infer_roles(sample: Sequence[Features], hints: Hints) -> Roles:
    held: dict[str, list[Values]] = {}
    for key in sorted(set().union(*sample)):
        if found := [one[key] for one in sample if key in one and one[key].values]:
            held[key] = found
    images = _images(sample, held, hints)
    others = (key for key in held if all(key != layout.key for layout in images))
    short = {key: held[key] for key in others if all(map(_is_short, held[key]))}
    labels = [hints.label] if hints.label else _likeliest(_LABELS, list(short))
    labels = [key for key in labels if key in held]
    labels.sort(key=lambda key: held[key][0].dtype == BYTES)  # ids before their names
    label = labels[0] if labels else None
    text = _class_text(label, short) if label else None
    names = [hints.name] if hints.name else _likeliest(_NAMES, list(short))
    return Roles(
        image=images[0] if images else None,
        label=label,
        one_hot=label is not None and _is_one_hot(held[label]),
        label_text=text,
        name=names[0] if names else None,
        other_images=tuple(layout.key for layout in images[1:]),
        other_labels=tuple(key for key in labels[1:] if key != text),
    )


def _is_short(found: Values) -> bool:
    """Whether it could be a label or a name: numbers, or text."""
    return found.dtype != BYTES or all(
        len(value) <= _LONGEST_TEXT and not re.search(rb"[\x00-\x08]", value)
        for value in found.values
    )


def _likeliest(patterns: Sequence[str], keys: Sequence[str]) -> list[str]:
    matches = ([key for key in keys if re.fullmatch(pattern, key.lower())] for pattern in patterns)
    return next(filter(None, matches), [])


def _images(
    sample: Sequence[Features], held: dict[str, list[Values]], hints: Hints
) -> list[ImageLayout]:
    """The likeliest image, and any that are as likely."""
    long = (key for key in held if max(map(_size, held[key])) > 4)  # than a shape or a box
    ranked: dict[tuple[bool, ...], list[ImageLayout]] = {}
    for key in held.keys() & {hints.image} if hints.image else long:
        named = key == hints.image or bool(re.search(_IMAGE_WORDS, key.lower()))
        layout = layouts.infer_layout(sample, key, hints.shape)
        if hints.shape and not layout:  # among several files, some may give their own shape
            layout = layouts.infer_layout(sample, key, None)
        if not layout and named and (key == hints.image or _could_be_pixels(held[key][0])):
            layout = layouts.shapeless_layout(sample, key)
        if layout:
            mask = bool(re.search(_MASK_WORDS, key.lower()))
            rank = (mask, layout.lacks_shape, not named, layout.form != ENCODED, key != "image")
            ranked.setdefault(rank, []).append(layout)
    return ranked[min(ranked)] if ranked else []


def _size(found: Values) -> int:
    return len(found.values[0]) if found.dtype == BYTES else len(found.values)


def _could_be_pixels(found: Values) -> bool:
    is_text = found.dtype == BYTES and _is_short(found) and found.values[0].isascii()
    return _size(found) >= _FEWEST_PIXELS and not (is_text and re.search(rb"[./]", found.values[0]))


def _class_text(label: str, short: dict[str, list[Values]]) -> str | None:
    if label not in short or short[label][0].dtype == BYTES:
        return None
    # A name is only trusted for a label that is called like it: `label` and `class_name`.
    if not re.fullmatch(_LABELS[0] + "|.*class/label", label.lower()):
        return None
    folder = label.rpartition("/")[0]
    beside = (key for key in short if key.rpartition("/")[0] == folder)
    named = (key for key in beside if re.fullmatch(_CLASS_TEXT, key.lower()))
    return next((key for key in named if short[key][0].dtype == BYTES), None)


def _is_one_hot(found: Sequence[Values]) -> bool:
    lengths = {len(values) for _, values in found}
    if len(lengths) > 1 or lengths == {1} or not all(set(v) <= {0, 1} for _, v in found):
        return False
    # Whole numbers that never vary are as likely the classes of a few boxes.
    varies = len({tuple(values) for _, values in found}) > 1
    return found[0].dtype == FLOAT or varies or sum(found[0].values) == 1

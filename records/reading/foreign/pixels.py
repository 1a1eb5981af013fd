"""Working out from a sample of records whether a feature is an image, and how it's stored."""

import contextlib
import dataclasses
import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from foldpack.records.format.schema import BYTES, INT64
from foldpack.records.images import BadImage, sniff
from foldpack.records.reading.foreign.layout import (
    LIST,
    RAW,
    TENSOR,
    Array,
    Features,
    ImageLayout,
    from_base64,
    parse_tensor,
    pixels_from,
)

_SIDES = ("height|rows|h", "width|cols|columns|w", "channels?|depth|n(um)?_?channels|c")
_SPANS = ((0, 1), (-0.5, 0.5), (-1, 1), (0, 255))
_WHOLE_SPANS = ((0, 255), (0, 65535))
_RAW_DTYPES = ("float32", "float64", "int64", "int32", "uint8", "uint16")


def infer_layout(
    sample: Sequence[Features], key: str, shape: tuple[int, ...] | None
) -> ImageLayout | None:
    """The layout that fits most of the sample; None if the feature is no image in any known way."""
    sample = [features for features in sample if key in features and features[key].values]
    best, fitted = None, 0
    for layout in _candidates(sample, key, shape) if sample else ():
        if layout.form not in (RAW, LIST, TENSOR):
            return layout
        if len(arrays := _fitting(sample, layout)) > fitted:
            best, fitted = dataclasses.replace(layout, span=_span(arrays)), len(arrays)
    return best


def shapeless_layout(sample: Sequence[Features], key: str) -> ImageLayout:
    """The layout of a feature that is taken for pixels, though nothing gives their shape."""
    dtype = next((features[key].dtype for features in sample if key in features), BYTES)
    if dtype == BYTES:
        return ImageLayout(key, RAW)
    return ImageLayout(key, LIST, dtype="int64" if dtype == INT64 else "float32")


def shape_advice(features: Features, key: str) -> str:
    """How to say what shape a feature's pixels have."""
    dtype, values = features.get(key) or (None, ())
    count = len(values[0]) if dtype == BYTES and values else len(values)
    squares = (
        f"{side}x{side}x{channels}"
        for channels in (3, 1)
        if (side := math.isqrt(count // channels)) ** 2 * channels == count
    )
    unit = "bytes" if dtype == BYTES else "values"
    square = next((f"; a square would be --shape {shape}" for shape in squares), "")
    return f"it holds {count:,} {unit}: give --shape HEIGHTxWIDTHxCHANNELS{square}"


def _candidates(
    sample: Sequence[Features], key: str, shape: tuple[int, ...] | None
) -> Iterator[ImageLayout]:
    plain = shapeless_layout(sample, key)
    shaped = dataclasses.replace(
        plain, shape=shape, shape_keys=() if shape else _shape_keys(sample[0], key)
    )
    if plain.form == LIST:
        yield shaped
        return
    stored = [features[key].values[0] for features in sample if features[key].dtype == BYTES]
    # Raw pixels can start like an image file by chance, but not in many records.
    if 4 * sum(sniff(data) is not None for data in stored) >= len(stored):
        yield ImageLayout(key)
    if wrapped := from_base64(stored[0]):
        if sniff(wrapped):
            yield ImageLayout(key, base64=True)
    elif (tensor := parse_tensor(stored[0])) is not None:
        keys = shaped.shape_keys if tensor.ndim == 1 else ()
        yield dataclasses.replace(shaped, form=TENSOR, dtype=tensor.dtype.name, shape_keys=keys)
    # Base64 goes first: its text is 4/3 as long, so RGB in it would pass for raw RGBA.
    for in_base64 in (True, False) if wrapped else (False,):
        for dtype in _RAW_DTYPES:
            yield dataclasses.replace(shaped, base64=in_base64, dtype=dtype)


def _shape_keys(features: Features, image: str) -> tuple[str, ...]:
    def nearest(pattern: str, lengths: tuple[int, ...]) -> str | None:
        found = [
            key
            for key, (dtype, values) in sorted(features.items())
            if dtype == INT64 and len(values) in lengths
            if re.search(rf"(^|[/_.]|image|img)({pattern})$", key.lower())
        ]
        stem = re.split(r"[/_.]", image)[0]
        return min(found, key=lambda key: (not key.startswith(stem), len(key)), default=None)

    height, width, channels = (nearest(pattern, (1,)) for pattern in _SIDES)
    if height and width:
        return (height, width, channels) if channels else (height, width)
    whole = nearest("shape|dims?", (2, 3))
    return (whole,) if whole else ()


def _fitting(sample: Sequence[Features], layout: ImageLayout) -> list[Array]:
    arrays = []
    for features in sample:
        with contextlib.suppress(BadImage):
            arrays.append(pixels_from(features, layout))
    return arrays if layout.form != RAW or all(map(_plausible, arrays)) else []


def _plausible(pixels: Array) -> bool:
    """Bytes read as the wrong type give absurd numbers."""
    if pixels.dtype.kind == "f":
        sizes = np.abs(pixels[pixels != 0])
        return bool(((sizes > 1e-20) & (sizes < 1e6)).all())
    if pixels.dtype == np.uint8:
        return bool(pixels.shape[2] != 2)  # far likelier 16-bit grey than grey with alpha
    return bool(pixels.min() >= 0 and pixels.max() <= 65535)


def _span(arrays: Sequence[Array]) -> tuple[float, float] | None:
    if arrays[0].dtype == np.uint8:
        return None
    least, most = min(float(a.min()) for a in arrays), max(float(a.max()) for a in arrays)
    for low, high in _SPANS if arrays[0].dtype.kind == "f" else _WHOLE_SPANS:
        slack = min((high - low) / 1000, 0.25)
        if low - slack <= least and most <= high + slack:
            return low, high
    return None

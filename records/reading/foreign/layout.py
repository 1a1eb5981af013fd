"""How a record stores its image: getting the image out, and telling from a sample of records."""

import base64
import contextlib
import io
import math
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from foldpack.records.format import example
from foldpack.records.format.manifest import BYTES, INT64
from foldpack.records.images import BadImage, dimensions, sniff

Features = Mapping[str, example.Values]
Array = npt.NDArray[Any]
Sides = tuple[int, ...] | None

ENCODED, RAW, LIST, TENSOR = "encoded", "raw", "list", "tensor"
_WEB_SAFE = bytes.maketrans(b"-_", b"+/")
# By their numbers in TensorFlow's DataType.
_DTYPES = {1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 9: "int64"}
_DTYPES |= {17: "uint16", 19: "float16"}
_SIDES = ("height|rows|h", "width|cols|columns|w", "channels?|depth|n(um)?_?channels|c")
_SPANS = ((0, 1), (-0.5, 0.5), (-1, 1), (0, 255))
_WHOLE_SPANS = ((0, 255), (0, 65535))
_RAW_DTYPES = ("float32", "float64", "int64", "int32", "uint8", "uint16")


@dataclass(frozen=True)
class ImageLayout:
    key: str
    form: str = ENCODED  # an image file, RAW pixel bytes, a LIST of numbers, or a serialised TENSOR
    base64: bool = False  # whether the bytes are wrapped in it
    dtype: str = "uint8"  # of a pixel's values, unless they are ENCODED
    shape: Sides = None  # height, width and channels, if all records share them
    shape_keys: tuple[str, ...] = ()  # else the features that give those, perhaps without channels
    # Black and white, for values other than uint8. None stretches each image over its own range.
    span: tuple[float, float] | None = None
    whole: bool = False  # whether a manifest says that these are 16-bit pixels, to keep as they are

    @property
    def lacks_shape(self) -> bool:
        return self.form in (RAW, LIST) and not (self.shape or self.shape_keys)

    @property
    def description(self) -> str:
        what = {
            ENCODED: "a 16-bit PNG" if self.whole else "an encoded image",
            RAW: f"raw {self.dtype} pixels",
            LIST: f"a list of {self.dtype} pixels",
            TENSOR: f"a serialised {self.dtype} tensor",
        }[self.form]
        parts = [f"{what} in base64" if self.base64 else what]
        if self.shape:
            parts.append("of shape " + "x".join(map(str, self.shape)))
        elif self.shape_keys:
            parts.append("shaped by " + ", ".join(self.shape_keys))
        if self.span:
            parts.append(f"from {self.span[0]:g} (black) to {self.span[1]:g} (white)")
        return ", ".join(parts)

    def shape_advice(self, features: Features) -> str:
        """How to say what shape the pixels have."""
        dtype, values = features.get(self.key) or (None, ())
        count = len(values[0]) if dtype == BYTES and values else len(values)
        sides = {channels: math.isqrt(count // channels) for channels in (3, 1)}
        squares = (f"{side}x{side}x{c}" for c, side in sides.items() if side**2 * c == count)
        square = next((f"; a square would be --shape {shape}" for shape in squares), "")
        unit = "bytes" if dtype == BYTES else "values"
        return f"it holds {count:,} {unit}: give --shape HEIGHTxWIDTHxCHANNELS{square}"


def _from_base64(data: bytes) -> bytes | None:
    """Decode either alphabet, padded or not; None if it's neither."""
    text = data.translate(_WEB_SAFE, b"\r\n")
    try:
        return base64.b64decode(text + b"=" * (-len(text) % 4), validate=True)
    except ValueError:
        return None


def file_from(features: Features, layout: ImageLayout) -> bytes:
    """A record's image as a file: the stored bytes if they are encoded, and otherwise a PNG."""
    if layout.form == ENCODED:
        return _stored_bytes(features, layout)
    from PIL import Image  # checking the framing shouldn't wait for it

    from foldpack.records.images import png

    pixels = _for_png(features, layout)
    if layout.whole:
        return png.deep_file(pixels)
    image = Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)
    image.save(file := io.BytesIO(), "PNG", compress_level=1)  # the default is far slower
    return file.getvalue()


def content_from(features: Features, layout: ImageLayout) -> bytes:
    """Bytes that equal images share. Unlike a PNG's, they don't vary with the zlib at hand."""
    if layout.form == ENCODED:
        return _stored_bytes(features, layout)
    pixels = _for_png(features, layout)
    return repr(pixels.shape).encode() + pixels.tobytes()


def shape_from(features: Features, layout: ImageLayout) -> tuple[int, ...]:
    """Height, width and channels, without decoding."""
    if layout.form == ENCODED:
        return dimensions(_stored_bytes(features, layout))
    return pixels_from(features, layout).shape


def _held(features: Features, key: str) -> example.Values:
    if key not in features or not features[key].values:
        raise BadImage("empty", f"the record has nothing under {key}")
    return features[key]


def _stored_bytes(features: Features, layout: ImageLayout) -> bytes:
    dtype, values = _held(features, layout.key)
    if dtype != BYTES or len(values) > 1:
        raise BadImage("unsupported", f"{layout.key} holds {len(values)} {dtype}, not one image")
    data: bytes | None = _from_base64(values[0]) if layout.base64 else values[0]
    if data is None:
        raise BadImage("corrupt", f"{layout.key} isn't base64, as it is in other records")
    return data


def _values_from(features: Features, layout: ImageLayout) -> Array:
    """The numbers of an image that isn't encoded, in no particular shape."""
    if layout.form == LIST:
        dtype, values = _held(features, layout.key)
        if dtype == BYTES:
            raise BadImage("corrupt", f"{layout.key} holds bytes, and in other records numbers")
        return np.array(values, np.int64 if dtype == INT64 else np.float32)
    data = _stored_bytes(features, layout)
    if layout.form == TENSOR:
        if (tensor := _parse_tensor(data)) is None:
            raise BadImage("corrupt", f"{layout.key} isn't a tensor, as it is in other records")
        return tensor
    if len(data) % np.dtype(layout.dtype).itemsize:
        raise BadImage("corrupt", f"{layout.key}'s {len(data):,} bytes aren't {layout.dtype}")
    return np.frombuffer(data, layout.dtype)


def pixels_from(features: Features, layout: ImageLayout) -> Array:
    """H×W×C values, as stored."""
    if layout.lacks_shape:
        raise BadImage("unsupported", f"nothing gives the shape of {layout.key}: use --shape")
    values = _values_from(features, layout)
    held = [] if layout.shape else [_held(features, key) for key in layout.shape_keys]
    if any(dtype != INT64 for dtype, _ in held):
        raise BadImage("corrupt", f"{', '.join(layout.shape_keys)} must be whole numbers")
    sides = layout.shape or tuple(side for _, found in held for side in found) or values.shape
    spelled = "x".join(map(str, sides))
    if len(sides) not in (2, 3) or min(sides) < 1:
        raise BadImage("corrupt", f"{spelled} isn't the shape of an image")
    channels, rest = divmod(values.size, sides[0] * sides[1])
    if rest or not channels or sides[2:] not in ((), (channels,)):
        raise BadImage("corrupt", f"{layout.key} holds {values.size:,} values, not {spelled}")
    if channels > 4:
        raise BadImage("unsupported", f"{layout.key} has {channels:,} channels, not 1 to 4")
    return values.reshape(*sides[:2], channels)


def is_rescaled(features: Features, layout: ImageLayout) -> bool:
    """Whether the record's image file has other values than the record."""
    if layout.form == ENCODED or layout.span == (0, 255):
        return False
    return bool(_for_png(features, layout).dtype == np.uint8 and layout.dtype != "uint8")


def _for_png(features: Features, layout: ImageLayout) -> Array:
    pixels, span = pixels_from(features, layout), layout.span
    if pixels.dtype == np.uint8 or layout.whole:
        return pixels
    if not np.isfinite(pixels).all():
        raise BadImage("corrupt", "some of its pixels aren't finite numbers")
    least, most = float(pixels.min()), float(pixels.max())
    low, high = span or (least, most)
    scale = 255 / ((high - low) or 1)
    if (low - least) * scale > 0.5 or (most - high) * scale > 0.5:
        own = f"its values run from {least:g} to {most:g}"
        raise BadImage("unsupported", f"{own}, and the others' from {low:g} to {high:g}")
    if span == (0, 65535) and pixels.shape[2] == 1 and pixels.dtype.kind != "f":
        return pixels.astype(np.uint16)
    scaled: Array = np.rint((pixels.astype(np.float64) - low) * scale).clip(0, 255)
    return scaled.astype(np.uint8)


def _fields(message: bytes) -> list[tuple[int, Any]]:
    """Each field's number and value, in a message of any type."""
    found: Any = UnknownFieldSet(Empty.FromString(message))
    return [(one.field_number, one.data) for one in found]


def _parse_tensor(data: bytes) -> Array | None:
    """The array in a serialised TensorProto of numbers, or None for any other bytes."""
    with contextlib.suppress(DecodeError, KeyError, TypeError, ValueError):
        dtype, sides, content = operator.itemgetter(1, 2, 4)(dict(_fields(data)))
        shape = [dict(_fields(side))[1] for _, side in _fields(sides)]
        if 0 < len(shape) <= 4:
            return np.frombuffer(content, _DTYPES[dtype]).reshape(shape)
    return None


def infer_layout(sample: Sequence[Features], key: str, shape: Sides) -> ImageLayout | None:
    """The layout that fits most of the sample; None if the feature is no image in any known way."""
    sample = [features for features in sample if key in features and features[key].values]
    best, fitted = None, 0
    for layout in _candidates(sample, key, shape) if sample else ():
        if layout.form == ENCODED:
            return layout
        arrays = []
        for features in sample:
            with contextlib.suppress(BadImage):
                arrays.append(pixels_from(features, layout))
        if len(arrays) > fitted and (layout.form != RAW or all(map(_plausible, arrays))):
            best, fitted = replace(layout, span=_span(arrays)), len(arrays)
    return best


def shapeless_layout(sample: Sequence[Features], key: str) -> ImageLayout:
    """The layout of a feature that is taken for pixels, though nothing gives their shape."""
    dtype = next((features[key].dtype for features in sample if key in features), BYTES)
    if dtype == BYTES:
        return ImageLayout(key, RAW)
    return ImageLayout(key, LIST, dtype="int64" if dtype == INT64 else "float32")


def _candidates(sample: Sequence[Features], key: str, shape: Sides) -> Iterator[ImageLayout]:
    plain = shapeless_layout(sample, key)
    shaped = replace(plain, shape=shape, shape_keys=() if shape else _shape_keys(sample[0], key))
    if plain.form == LIST:
        yield shaped
        return
    stored = [features[key].values[0] for features in sample if features[key].dtype == BYTES]
    # Raw pixels can start like an image file by chance, but not in many records.
    if 4 * sum(sniff(data) is not None for data in stored) >= len(stored):
        yield ImageLayout(key)
    if wrapped := _from_base64(stored[0]):
        if sniff(wrapped):
            yield ImageLayout(key, base64=True)
    elif (tensor := _parse_tensor(stored[0])) is not None:
        keys = shaped.shape_keys if tensor.ndim == 1 else ()
        yield replace(shaped, form=TENSOR, dtype=tensor.dtype.name, shape_keys=keys)
    # Base64 goes first: its text is 4/3 as long, so RGB in it would pass for raw RGBA.
    for in_base64 in (True, False) if wrapped else (False,):
        for dtype in _RAW_DTYPES:
            yield replace(shaped, base64=in_base64, dtype=dtype)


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

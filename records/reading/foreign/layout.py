"""How a record stores its image, and getting the image out."""

import base64
import binascii
import io
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from foldpack.records import images
from foldpack.records.errors import DamageError
from foldpack.records.format import example
from foldpack.records.format.schema import BYTES, INT64
from foldpack.records.images import BadImage

Features = Mapping[str, example.Values]
Array = npt.NDArray[Any]

ENCODED, RAW, LIST, TENSOR = "encoded", "raw", "list", "tensor"
_WEB_SAFE = bytes.maketrans(b"-_", b"+/")
_Field = descriptor_pb2.FieldDescriptorProto
# By their numbers in TensorFlow's DataType.
_DTYPES = {1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 9: "int64"}
_DTYPES |= {17: "uint16", 19: "float16"}


@dataclass(frozen=True)
class ImageLayout:
    key: str
    form: str = ENCODED  # an image file, RAW pixel bytes, a LIST of numbers, or a serialised TENSOR
    base64: bool = False  # whether the bytes are wrapped in it
    dtype: str = "uint8"  # of a pixel's values, unless they are ENCODED
    shape: tuple[int, ...] | None = None  # height, width and channels, if all records share them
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


def from_base64(data: bytes) -> bytes | None:
    """Decode either alphabet, padded or not; None if it's neither."""
    text = data.translate(_WEB_SAFE, b"\r\n")
    try:
        return base64.b64decode(text + b"=" * (-len(text) % 4), validate=True)
    except binascii.Error:
        return None


def image_file(payload: bytes, layout: ImageLayout) -> bytes:
    """A record's image as a file: the stored bytes if they are encoded, and otherwise a PNG."""
    try:
        return file_from(example.parse(payload), layout)
    except DamageError as error:
        raise BadImage("corrupt", str(error)) from None


def file_from(features: Features, layout: ImageLayout) -> bytes:
    """Like `image_file`, for a record that is already parsed."""
    if layout.form == ENCODED:
        return stored_bytes(features, layout)
    from PIL import Image  # checking the framing shouldn't wait for it

    from foldpack.records.images import png

    pixels = _for_png(features, layout)
    if layout.whole:
        return png.deep_file(pixels)
    file = io.BytesIO()
    image = Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)
    image.save(file, "PNG", compress_level=1)  # the default level takes several times as long
    return file.getvalue()


def content_from(features: Features, layout: ImageLayout) -> bytes:
    """Bytes that equal images share. Unlike a PNG's, they don't vary with the zlib at hand."""
    if layout.form == ENCODED:
        return stored_bytes(features, layout)
    pixels = _for_png(features, layout)
    return repr(pixels.shape).encode() + pixels.tobytes()


def shape_from(features: Features, layout: ImageLayout) -> tuple[int, ...]:
    """Height, width and channels, without decoding."""
    if layout.form == ENCODED:
        return images.dimensions(stored_bytes(features, layout))
    return pixels_from(features, layout).shape


def _held(features: Features, key: str) -> example.Values:
    if key not in features or not features[key].values:
        raise BadImage("empty", f"the record has nothing under {key}")
    return features[key]


def stored_bytes(features: Features, layout: ImageLayout) -> bytes:
    dtype, values = _held(features, layout.key)
    if dtype != BYTES or len(values) > 1:
        raise BadImage("unsupported", f"{layout.key} holds {len(values)} {dtype}, not one image")
    data: bytes | None = from_base64(values[0]) if layout.base64 else values[0]
    if data is None:
        raise BadImage("corrupt", f"{layout.key} isn't base64, as it is in other records")
    return data


def values_from(features: Features, layout: ImageLayout) -> Array:
    """The numbers of an image that isn't encoded, in no particular shape."""
    if layout.form == LIST:
        dtype, values = _held(features, layout.key)
        if dtype == BYTES:
            raise BadImage("corrupt", f"{layout.key} holds bytes, and in other records numbers")
        return np.array(values, np.int64 if dtype == INT64 else np.float32)
    data = stored_bytes(features, layout)
    if layout.form == TENSOR:
        if (tensor := parse_tensor(data)) is None:
            raise BadImage("corrupt", f"{layout.key} isn't a tensor, as it is in other records")
        return tensor
    if len(data) % np.dtype(layout.dtype).itemsize:
        raise BadImage("corrupt", f"{layout.key}'s {len(data):,} bytes aren't {layout.dtype}")
    return np.frombuffer(data, layout.dtype)


def sides_from(features: Features, layout: ImageLayout) -> tuple[int, ...]:
    """The shape that a layout claims for a record, perhaps without channels."""
    if layout.shape:
        return layout.shape
    held = [_held(features, key) for key in layout.shape_keys]
    if any(dtype != INT64 for dtype, _ in held):
        raise BadImage("corrupt", f"{', '.join(layout.shape_keys)} must be whole numbers")
    return tuple(side for _, values in held for side in values)


def pixels_from(features: Features, layout: ImageLayout) -> Array:
    """H×W×C values, as stored."""
    if layout.lacks_shape:
        raise BadImage("unsupported", f"nothing gives the shape of {layout.key}: use --shape")
    values = values_from(features, layout)
    sides = sides_from(features, layout) or values.shape
    spelled = "x".join(map(str, sides))
    if len(sides) not in (2, 3) or min(sides) < 1:
        raise BadImage("corrupt", f"{spelled} isn't the shape of an image")
    channels, rest = divmod(values.size, sides[0] * sides[1])
    if rest or not channels or sides[2:] not in ((), (channels,)):
        raise BadImage("corrupt", f"{layout.key} holds {values.size:,} values, not {spelled}")
    if channels > 4:
        raise BadImage(
            "unsupported", f"{layout.key} has {channels:,} channels; an image has 1 to 4"
        )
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
        raise BadImage(
            "unsupported",
            f"its values run from {least:g} to {most:g}, and the others' from {low:g} to {high:g}",
        )
    if span == (0, 65535) and pixels.shape[2] == 1 and pixels.dtype.kind != "f":
        return pixels.astype(np.uint16)
    scaled: Array = np.rint((pixels.astype(np.float64) - low) * scale).clip(0, 255)
    return scaled.astype(np.uint8)


def _tensor_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="tensor.proto", package="t", syntax="proto3")
    file.message_type.add(name="Side").field.add(name="size", number=1, type=_Field.TYPE_INT64)
    file.message_type.add(name="Shape").field.add(
        name="sides", number=2, type_name=".t.Side", label=_Field.LABEL_REPEATED
    )
    fields = file.message_type.add(name="Tensor").field
    fields.add(name="dtype", number=1, type=_Field.TYPE_INT32)
    fields.add(name="shape", number=2, type_name=".t.Shape")
    fields.add(name="content", number=4, type=_Field.TYPE_BYTES)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("t.Tensor"))


_Tensor = _tensor_class()


def parse_tensor(data: bytes) -> npt.NDArray[Any] | None:
    """The array in a serialised tensor of numbers, or None for any other bytes."""
    try:
        tensor = _Tensor.FromString(data)
    except DecodeError:
        return None
    shape = [side.size for side in tensor.shape.sides]
    if tensor.dtype not in _DTYPES or not 0 < len(shape) <= 4 or min(shape) < 1:
        return None
    dtype, content = np.dtype(_DTYPES[tensor.dtype]), tensor.content
    if len(content) != math.prod(shape) * dtype.itemsize:
        return None
    return np.frombuffer(content, dtype).reshape(shape)

"""One value of a user's record, in the few kinds that an Example can hold."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from foldpack.records import images
from foldpack.records.images import colour
from foldpack.records.options import ImageOptions, Limits

IMAGE, TEXT, BYTES, UINT8, INT, FLOAT = "image", "text", "bytes", "uint8", "int", "float"
KINDS = (IMAGE, TEXT, BYTES, INT, FLOAT, UINT8)
NUMBERS = (UINT8, INT, FLOAT)  # each holds those before it
_MAX_PIXELS = Limits().max_pixels


class Misfit(Exception):
    """A value can't be stored. The message follows its key, as in "label is None"."""


@dataclass(frozen=True, slots=True)
class Cell:
    """A copy of the value, since a generator may fill the same buffer again."""

    kind: str | None  # None for an empty list
    shape: tuple[int, ...]
    values: Any  # flat: a list, or an array of numbers; or one PIL image

    @property
    def size(self) -> int:
        """Roughly the bytes that it takes."""
        if self.kind == IMAGE:
            return int(4 * self.values.width * self.values.height)
        if self.kind in (TEXT, BYTES):
            return sum(64 + len(value) for value in self.values)
        return 64 + 8 * len(self.values)


def flatten(record: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[Any, Any]]:
    """Join nested keys with a slash, as TensorFlow Datasets does."""
    for key, value in record.items():
        name = prefix + key if isinstance(key, str) else key
        if isinstance(value, list) and value and isinstance(value[0], Mapping):
            first = value[0].keys()
            if all(isinstance(item, Mapping) and item.keys() == first for item in value):
                value = {inner: [item[inner] for item in value] for inner in first}
        if isinstance(value, Mapping):
            yield from flatten(value, f"{name}/")
        else:
            yield name, value


def cell(value: Any) -> Cell:
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise Misfit("doesn't fit in 64 bits: store it as text")
        return Cell(INT, (), [int(value)])
    if isinstance(value, float):
        return Cell(FLOAT, (), [value])
    if isinstance(value, str):
        return Cell(TEXT, (), [_utf8(value)])
    if isinstance(value, bytes | bytearray | memoryview):
        return Cell(BYTES, (), [bytes(value)])
    if isinstance(value, Image.Image):
        try:
            return Cell(IMAGE, (), value.copy())
        except (OSError, SyntaxError, ValueError) as error:
            raise Misfit(f"is an image that doesn't load: {error}") from None
    if value is None:
        raise Misfit("is None, and an Example has no null: give a default, or leave the record out")
    return _array(value)


def _utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise Misfit("is text that isn't valid Unicode: give it as bytes") from None


def _array(value: Any) -> Cell:
    listed = isinstance(value, list | tuple)
    if listed and not value:
        return Cell(None, (0,), [])
    try:
        array = np.asarray(value)
    except ValueError:
        raise Misfit("holds lists of different lengths: pad them, or flatten them") from None
    except (RuntimeError, TypeError) as error:
        raise Misfit(f"doesn't convert to an array: {error}") from None
    code = array.dtype.kind
    if code == "u" and array.size and array.max() >= 2**63:
        raise Misfit("doesn't fit in 64 bits: store it as text")
    if array.dtype == np.uint8 and array.ndim:
        return Cell(UINT8, array.shape, array.flatten())
    if code in "biu":
        return Cell(INT, array.shape, array.astype(np.int64).ravel())
    if code == "f":
        return Cell(FLOAT, array.shape, array.flatten())
    # From the original, since NumPy's strings drop trailing zeros and swallow numbers.
    items = np.asarray(value, dtype=object).ravel().tolist() if listed else array.ravel().tolist()
    if code in "OSUT" and all(isinstance(item, str) for item in items):
        return Cell(TEXT, array.shape, [_utf8(item) for item in items])
    if code in "OS" and all(isinstance(item, bytes) for item in items):
        return Cell(BYTES, array.shape, items)
    found = " and ".join(sorted({type(item).__name__ for item in items}))
    raise Misfit(
        f"holds {found}: give numbers, text, bytes, one image, or an array of one of those"
    )


class ImageFile(NamedTuple):
    data: bytes
    encoding: str
    shape: tuple[int, int, int]


def is_picture_shaped(cell: Cell) -> bool:
    shape = cell.shape
    flat = len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))
    return cell.kind == UINT8 and flat and all(shape)


def image_file(cell: Cell, encoding: str, quality: int) -> ImageFile:
    """`encoding` is for pixels. A JPEG or PNG file is checked, and keeps its bytes."""
    if cell.kind == BYTES and not cell.shape:
        try:
            return _checked_file(cell.values[0], encoding, quality)
        except images.BadImage as error:
            raise Misfit(f"is a bad image: {error}") from None
    if cell.kind == IMAGE:
        image = ImageOps.exif_transpose(cell.values)
    elif is_picture_shaped(cell):
        pixels = cell.values.reshape(cell.shape)
        image = Image.fromarray(pixels[..., 0] if cell.shape[2:] == (1,) else pixels)
    else:
        raise Misfit(
            f"is {cell.kind or 'empty'} of shape {cell.shape}, not an image: give a PIL image, "
            "a file's bytes, or uint8 pixels of height × width × 1, 3 or 4"
        )
    file = io.BytesIO()
    try:
        if image.mode not in ("L", "RGB"):
            grey = colour.is_grey(image)
            image = colour.on_white(*colour.split(image)).convert("L" if grey else "RGB")
        image.info = {}
        image.save(file, encoding, quality=quality)
    except (images.BadImage, OSError, SystemError, ValueError) as error:
        raise Misfit(f"is an image that can't be stored as {encoding}: {error}") from None
    shape = image.height, image.width, len(image.mode)
    return ImageFile(file.getvalue(), encoding, shape)


def _checked_file(data: bytes, encoding: str, quality: int) -> ImageFile:
    found, stored_shape = images.sniff(data), images.dimensions(data)
    # Keeping re-encodes a JPEG only if TensorFlow would refuse it, or show it turned.
    asked, encoding = ("keep", "jpeg") if found == "jpeg" else (encoding, encoding)
    options = ImageOptions(encoding=asked, quality=quality, channels=stored_shape[2])
    picture = images.decode(data, options, _MAX_PIXELS)
    if found == "png":
        return ImageFile(data, found, stored_shape)
    shape = picture.height, picture.width, picture.channels
    return ImageFile(images.encode(picture, options), encoding, shape)

"""Turning an image value into JPEG or PNG bytes that TensorFlow decodes."""

import io
from typing import NamedTuple

from PIL import Image, ImageOps

from foldpack.records import images
from foldpack.records.images import samples
from foldpack.records.options import ImageOptions, Limits
from foldpack.records.writing import cells
from foldpack.records.writing.cells import Cell, Misfit

_MAX_PIXELS = Limits().max_pixels


class ImageFile(NamedTuple):
    data: bytes
    encoding: str
    shape: tuple[int, int, int]


def is_picture_shaped(cell: Cell) -> bool:
    shape = cell.shape
    flat = len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))
    return cell.kind == cells.UINT8 and flat and all(shape)


def encode(cell: Cell, encoding: str, quality: int) -> ImageFile:
    """`encoding` is for pixels. A JPEG or PNG file is checked, and keeps its bytes."""
    if cell.kind == cells.BYTES and not cell.shape:
        try:
            return _from_file(cell.values[0], encoding, quality)
        except images.BadImage as error:
            raise Misfit(f"is a bad image: {error}") from None
    if cell.kind == cells.IMAGE:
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
            grey = samples.is_grey(image)
            image = samples.on_white(*samples.split(image)).convert("L" if grey else "RGB")
        image.info = {}
        image.save(file, encoding, quality=quality)
    except (images.BadImage, OSError, SystemError, ValueError) as error:
        raise Misfit(f"is an image that can't be stored as {encoding}: {error}") from None
    shape = image.height, image.width, len(image.mode)
    return ImageFile(file.getvalue(), encoding, shape)


def _from_file(data: bytes, encoding: str, quality: int) -> ImageFile:
    found = images.sniff(data)
    # Keeping re-encodes a JPEG only if TensorFlow would refuse it, or show it turned.
    options = ImageOptions(
        encoding="keep" if found == "jpeg" else encoding,
        quality=quality,
        channels=images.dimensions(data)[2],
    )
    picture = images.decode(data, options, _MAX_PIXELS)
    if found == "png":
        return ImageFile(data, found, images.dimensions(data))
    shape = picture.height, picture.width, picture.channels
    return ImageFile(
        images.encode(picture, options), "jpeg" if found == "jpeg" else encoding, shape
    )

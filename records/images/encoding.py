"""From a picture to the bytes in a record, and back, unturned and in no colour profile."""

import io

import numpy as np
from PIL import Image

from foldpack.records.images import colour, faults, formats, jpeg, pillow, planar, png, resizing
from foldpack.records.images.picture import Picture, Pixels, as_image, as_pixels, with_channels
from foldpack.records.images.scans import deep_files, dicom
from foldpack.records.options.images import ImageOptions

# Twice the default of --max-pixels: a record is trusted further than a source, but not blindly.
_MAX_PIXELS = 1 << 29


def encode(picture: Picture, options: ImageOptions) -> bytes:
    """Return JPEG, PNG or H×W×C bytes. Only a kept JPEG has metadata."""
    image = picture.content
    if isinstance(image, np.ndarray):
        return (
            png.deep_file(image)
            if options.encoding == "png"
            else np.asarray(image, "<u2").tobytes()
        )
    if options.encoding == "raw":
        return picture.pixels.tobytes()
    if isinstance(image, bytes) and options.encoding == "keep":
        return image
    if isinstance(image, planar.Planes) and options.encoding != "png":
        return planar.encode(image, options.quality)
    if not isinstance(image, Image.Image):
        image = as_image(picture.pixels)
    file = io.BytesIO()
    if options.encoding == "png":
        image = picture.smoothed() if picture.smoothed else image
        with_channels(image, picture.channels).save(file, "PNG")
    else:
        # Not simplejpeg: below quality 96 it uses the inexact DCT whatever it is asked.
        image.save(file, "JPEG", quality=options.quality)
    return file.getvalue()


def to_array(data: bytes, channels: int | None = None, bit_depth: int = 8) -> Pixels:
    """Return H×W×C pixels, which the caller may change. C is 1 or 3: by default, as stored."""
    if channels not in (None, 1, 3):
        raise ValueError(f"channels must be 1 or 3, not {channels}")
    name = formats.identify(data)
    if bit_depth == 16:
        found = deep_files.is_deep(data, _MAX_PIXELS) and deep_files.read(data, _MAX_PIXELS)
        if not found:
            raise faults.corrupt(name, "it has 8 bits to a sample, not 16")
        deep = found[0].stored.astype(np.uint16)
        return resizing.deep_with_channels(deep, channels or deep.shape[2]).copy()
    if name == "dicom":
        image = as_image(dicom.read(data, _MAX_PIXELS).pixels(ImageOptions()))
    elif name == "jpeg":
        header = jpeg.checked_header(data, _MAX_PIXELS)
        channels = channels or (1 if header.components == 1 else 3)
        if header.components != 4:
            return jpeg.read(data, header, "GRAY" if channels == 1 else "RGB")[0]
        image = as_image(jpeg.read(data, header, "CMYK")[0])
    else:
        with pillow.opened(
            png.checked(data) if name == "png" else data, name, _MAX_PIXELS
        ) as source:
            source.load()
            image, _ = colour.split(source)
    return as_pixels(with_channels(image, channels or (1 if image.mode == "L" else 3))).copy()


def dimensions(data: bytes) -> tuple[int, int, int]:
    """Return the shape of `to_array(data)`, from the header alone."""
    name = formats.identify(data)
    if name == "dicom":
        return dicom.dimensions(data, _MAX_PIXELS)
    if name == "jpeg":
        header = jpeg.read_header(data)
        return header.height, header.width, 1 if header.components == 1 else 3
    with pillow.opened(data, name, _MAX_PIXELS) as source:
        return source.height, source.width, 1 if colour.is_grey(source) else 3

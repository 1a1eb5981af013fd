"""From a picture to the bytes in a record."""

import io

import numpy as np

from foldpack.records.images import png
from foldpack.records.images.picture import Picture, as_image, with_channels
from foldpack.records.options.images import ImageOptions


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
    if isinstance(image, bytes):
        if options.encoding == "keep":
            return image
        image = as_image(picture.pixels)
    file = io.BytesIO()
    if options.encoding == "png":
        image = picture.smoothed() if picture.smoothed else image
        with_channels(image, picture.channels).save(file, "PNG")
    else:
        # Not simplejpeg: below quality 96 it uses the inexact DCT whatever it is asked.
        image.save(file, "JPEG", quality=options.quality)
    return file.getvalue()

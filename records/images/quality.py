"""Measures by which an image can stand out from its set."""

from typing import NamedTuple

import cv2
import numpy as np

from foldpack.records.images.decoding import decode_legibly
from foldpack.records.images.encoding import dimensions
from foldpack.records.images.formats import identify
from foldpack.records.options.images import ImageOptions

# About the size at which a model sees an image, and so the size at which blur matters.
_GREY = ImageOptions(encoding="raw", size=(256, 256), fit="inside", channels=1)


class ImageMeasures(NamedTuple):
    width: int
    height: int
    format: str
    brightness: float  # the grey level that only 1% of the pixels exceed
    contrast: float  # the range of grey levels, but for a few stray pixels
    sharpness: float  # the strongest fine detail over the strongest broad detail


def measure(data: bytes, max_pixels: int) -> ImageMeasures:
    """Raise BadImage if the bytes are at fault."""
    grey = decode_legibly(data, _GREY, max_pixels).pixels[:, :, 0].astype(np.float32)
    height, width, _ = dimensions(data)
    if (grey.shape[1] - grey.shape[0]) * (width - height) < 0:  # it's stored on its side
        width, height = height, width
    darkest, bright, brightest = np.percentile(grey, [0.1, 99, 99.9]).tolist()
    soft, softer = (cv2.GaussianBlur(grey, (0, 0), sigma) for sigma in (1, 4))
    # The strongest, so that one sharp subject before a plain background counts as sharp.
    fine, broad = (np.percentile(np.abs(band), 99.5) for band in (grey - soft, soft - softer))
    sharpness = float(fine / max(broad, 1e-3))
    return ImageMeasures(width, height, identify(data), bright, brightest - darkest, sharpness)

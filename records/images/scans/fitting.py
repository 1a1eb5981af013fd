"""Turning, padding and recolouring 16-bit pixels, for which Pillow has no colour mode."""

import numpy as np

from foldpack.records.images import lanczos
from foldpack.records.images.geometry import TURNS, Geometry
from foldpack.records.images.picture import Picture, Pixels
from foldpack.records.images.resizing import Resize
from foldpack.records.options.images import ImageOptions

_LUMA = np.array([299, 587, 114])  # in thousandths, as Pillow weighs 8-bit colours


def finish(pixels: Pixels, resize: Resize | None, turn: int, options: ImageOptions) -> Picture:
    source = pixels.shape[1], pixels.shape[0]
    if resize:
        pixels = lanczos.resample_deep(pixels, resize.box, resize.size)
    scaled = pixels.shape[1], pixels.shape[0]
    swaps, reverses_x, reverses_y = TURNS[turn]
    pixels = pixels.swapaxes(0, 1) if swaps else pixels
    pixels = pixels[:: -1 if reverses_y else 1, :: -1 if reverses_x else 1]
    if options.size and options.fit == "pad":
        spare = options.size[1] - pixels.shape[0], options.size[0] - pixels.shape[1], 0
        pixels = np.pad(pixels, [(side // 2, side - side // 2) for side in spare])
    crop, canvas = resize.box if resize else (0, 0, *source), (pixels.shape[1], pixels.shape[0])
    geometry = Geometry(source, crop, scaled, turn, canvas)
    return Picture(geometry, options.channels, with_channels(pixels, options.channels))


def with_channels(pixels: Pixels, channels: int) -> Pixels:
    if pixels.shape[2] == 3 and channels == 1:
        return np.asarray((pixels @ _LUMA + 500) // 1000, np.uint16)[:, :, None]
    return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], channels)))

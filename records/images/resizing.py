"""Works out how a picture meets --size and --fit, and resamples it."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from foldpack.records.images import lanczos
from foldpack.records.images.geometry import TURNS, Box, Geometry, Size
from foldpack.records.images.picture import Picture, Pixels
from foldpack.records.options.images import ImageOptions

# A JPEG's scaled decoding averages squares, which aliases unless Lanczos has this much left to do.
_HEADROOM = 1.45
_LUMA = np.array([299, 587, 114])  # in thousandths, as Pillow weighs 8-bit colours


@dataclass(frozen=True, slots=True)
class Resize:
    """The part `box` of the source becomes `size`. Widths come first."""

    box: Box
    size: Size

    def shrink(self) -> int:
        """Return by how much a decoder may shrink the source first: 1, 2, 4 or 8."""
        left, top, right, bottom = self.box
        spare = min((right - left) / self.size[0], (bottom - top) / self.size[1]) / _HEADROOM
        return next((factor for factor in (8, 4, 2) if factor <= spare), 1)

    def apply(self, pixels: Pixels, shrunk: int = 1) -> Image.Image:
        left, top, right, bottom = (edge / shrunk for edge in self.box)
        return lanczos.resample(pixels, (left, top, right, bottom), self.size)


def plan(source: Size, target: Size | None, fit: str) -> Resize | None:
    """Return None when the source is already as it should be."""
    if target is None or source == target:
        return None
    width, height = source
    whole = (0, 0, width, height)
    if fit == "stretch":
        return Resize(whole, target)
    if fit == "crop":
        across = max(0, width - height * target[0] / target[1]) / 2
        down = max(0, height - width * target[1] / target[0]) / 2
        return Resize((across, down, width - across, height - down), target)
    scale = min(target[0] / width, target[1] / height)
    if fit == "inside" and scale >= 1:
        return None
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return Resize(whole, size)


def pad(image: Image.Image, canvas: Size) -> Image.Image:
    """Centre the image on black, as `tf.image.resize_with_pad` does."""
    if image.size == canvas:
        return image
    padded = Image.new(image.mode, canvas)
    padded.paste(image, ((canvas[0] - image.width) // 2, (canvas[1] - image.height) // 2))
    return padded


def fitted_deep(pixels: Pixels, resize: Resize | None, turn: int, options: ImageOptions) -> Picture:
    """Resize, turn and pad 16-bit pixels, for which Pillow has no colour mode."""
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
    return Picture(geometry, options.channels, deep_with_channels(pixels, options.channels))


def deep_with_channels(pixels: Pixels, channels: int) -> Pixels:
    if pixels.shape[2] == 3 and channels == 1:
        return np.asarray((pixels @ _LUMA + 500) // 1000, np.uint16)[:, :, None]
    return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], channels)))

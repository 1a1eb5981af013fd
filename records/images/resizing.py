"""Works out how a picture meets --size and --fit, and resamples it.

Lanczos is done as small matrix products, which is over twice as quick as Pillow's. Weights have 15
binary places and every sum is under 512, so float32 holds each sum exactly: the result is the same
in whatever order a machine's BLAS adds. So does float64 for 16-bit pixels.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from foldpack.records.images.geometry import TURNS, Box, Geometry, Size
from foldpack.records.images.picture import Picture, Pixels, as_image, as_pixels
from foldpack.records.options.images import ImageOptions

# A JPEG's scaled decoding averages squares, which aliases unless Lanczos has this much left to do.
_HEADROOM = 1.45
_LUMA = np.array([299, 587, 114])  # in thousandths, as Pillow weighs 8-bit colours
_LOBES = 3
_STEPS = 1 << 15
_BAND = 8  # output rows in one product
_STRIP = 512  # columns in one product, so that it stays in the cache
_ONE_THREAD = 1 << 18  # OpenBLAS starts threads for more multiplications, and every core is busy
_SMALL = 1 << 14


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
        return resample(pixels, (left, top, right, bottom), self.size)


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
        pixels = resample_deep(pixels, resize.box, resize.size)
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


def resample(pixels: Pixels, box: Box, size: tuple[int, int]) -> Image.Image:
    """Return the part `box` (left, top, right, bottom) at `size` (width, height)."""
    if pixels.size < _SMALL:  # which NumPy turns in less time than it takes to hand it to Pillow
        return as_image(resample_deep(pixels, box, size))
    left, top, right, bottom = box
    columns, across = _taps(pixels.shape[1], left, right, size[0])
    rows, down = _taps(pixels.shape[0], top, bottom, size[1])
    first, last = columns[0, 0], columns[-1, -1]
    shorter = _transposed(_mix_rows(pixels[:, first : last + 1], rows, down)[: size[1]])
    return _transposed(_mix_rows(as_pixels(shorter), columns - first, across)[: size[0]])


def resample_deep(pixels: Pixels, box: Box, size: tuple[int, int]) -> Pixels:
    """The same for pixels of any depth."""
    left, top, right, bottom = box
    for start, end, count in ((top, bottom, size[1]), (left, right, size[0])):
        pixels = _mix_rows(pixels, *_taps(len(pixels), start, end, count))[:count].swapaxes(0, 1)
    return pixels


def _transposed(pixels: Pixels) -> Image.Image:
    return as_image(pixels).transpose(Image.Transpose.TRANSPOSE)


@lru_cache(maxsize=16)
def _taps(
    length: int, start: float, end: float, count: int
) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """Return, for each band of output rows, the input rows that it draws on and their weights."""
    step = (end - start) / count
    spread = max(step, 1)
    band = min(_BAND, count)
    outputs = np.arange(-(-count // band) * band).clip(max=count - 1).reshape(-1, band, 1)
    centres = start + (outputs + 0.5) * step
    reach = int((band - 1) * step + 2 * _LOBES * spread) + 2
    inputs = np.floor(centres[:, 0] - _LOBES * spread + 0.5).astype(np.intp) + np.arange(reach)
    distances = (inputs[:, None] + 0.5 - centres) / spread
    counted = (np.abs(distances) < _LOBES) & ((inputs >= 0) & (inputs < length))[:, None]
    weights = np.sinc(distances) * np.sinc(distances / _LOBES) * counted
    # Rounding the running total makes each row's weights add up to exactly 1.
    totals = np.rint(weights.cumsum(axis=2) / weights.sum(axis=2, keepdims=True) * _STEPS)
    return inputs.clip(0, length - 1), np.diff(totals / _STEPS, prepend=0).astype(np.float32)


def _mix_rows(pixels: Pixels, inputs: NDArray[np.intp], weights: NDArray[np.float32]) -> Pixels:
    source = pixels.reshape(len(pixels), -1)
    bands, band, reach = weights.shape
    mixed = np.empty((bands, band, source.shape[1]), pixels.dtype)
    exact, white = (np.float32, 255) if pixels.itemsize == 1 else (np.float64, 65_535)
    strip = max(1, min(_STRIP, _ONE_THREAD // (band * reach)))
    for at in range(0, source.shape[1], strip):
        sums = weights @ source[inputs, at : at + strip].astype(exact)
        sums += 0.5
        mixed[:, :, at : at + strip] = sums.clip(0, white, out=sums)
    return mixed.reshape(-1, *pixels.shape[1:])

"""Decoding, fitting and augmenting one image, in TensorFlow's graph."""

import functools
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from foldpack.records.images import resizing
from foldpack.records.reading.settings import Settings

_SMALLEST_CROP = 0.7  # of each side, so about half of the area
_SATURATION = (0.7, 1.3)
_BRIGHTNESS = 0.1 * 255
_QUALITY = (70, 100)
_JPEG_HALVINGS = 3
# TensorFlow's default transform is darker than other decoders, and far off at quality 100.
_DCT = "INTEGER_ACCURATE"
DRAWS = 8  # the random numbers that augmenting one record takes


@dataclass(frozen=True)
class Stored:
    """An image as it is in a record. Heights come first here, as in TensorFlow."""

    data: tf.Tensor
    encoding: str | None
    channels: int | None  # None if the manifest doesn't say
    sides: Any  # a pair of ints if they are fixed, a tensor, or None until decoded
    bit_depth: int = 8

    @property
    def white(self) -> int:
        return (1 << self.bit_depth) - 1


def is_untouched(fixed: tuple[int, int] | None, settings: Settings) -> bool:
    """Whether images of a fixed width and height, or of any, pass through at their own size."""
    return not settings.augment and settings.size in (None, fixed)


def picture(stored: Stored, settings: Settings, draws: tf.Tensor | None, main: bool) -> tf.Tensor:
    """`draws` are uniform random numbers. Only the `main` image has its colours changed."""
    fixed = stored.sides if isinstance(stored.sides, tuple) else None
    channels = (main and settings.channels) or stored.channels
    if is_untouched(fixed and fixed[::-1], settings):
        image = _decode(stored, channels)
        image.set_shape([*stored.data.shape, *(fixed or (None, None)), channels])
        return _in_dtype(image, stored.white, settings.dtype)
    image = _resized(stored, channels, settings, draws)
    if draws is not None:
        image = tf.reverse(image, tf.boolean_mask([0, 1], flips(draws)))
        image.set_shape([None, None, channels])
        # Jitter that suits a photo would swamp a scan that uses a small part of its 16 bits.
        image = _jitter(image, draws[5:]) if main and stored.bit_depth == 8 else image
    if settings.size and settings.fit == "pad":
        image = tf.image.resize_with_crop_or_pad(image, *settings.size[::-1])
    image.set_shape([*(final_sides(fixed, settings) or (None, None)), channels])
    return _in_dtype(image, stored.white, settings.dtype)


def flips(draws: tf.Tensor) -> tf.Tensor:
    """Whether it's flipped upside down, and whether from left to right."""
    return draws[3:5] < 0.5


def final_sides(fixed: tuple[int, int] | None, settings: Settings) -> tuple[int, int] | None:
    """The height and width that come out, where they're the same for every image."""
    if settings.size and settings.fit == "inside":
        resize = fixed and resizing.plan(fixed[::-1], settings.size, "inside")
        return resize.size[::-1] if resize else fixed
    return settings.size[::-1] if settings.size else fixed


def _decode(stored: Stored, channels: int | None) -> tf.Tensor:
    jpeg = functools.partial(tf.io.decode_jpeg, stored.data, channels or 0, dct_method=_DCT)
    dtype = tf.as_dtype(f"uint{stored.bit_depth}")
    png = functools.partial(tf.io.decode_png, stored.data, channels or 0, dtype)
    if stored.encoding in ("jpeg", "png"):
        return jpeg() if stored.encoding == "jpeg" else png()
    if stored.encoding != "raw":
        return tf.cond(tf.io.is_jpeg(stored.data), jpeg, png)
    batch = [-1] * stored.data.shape.rank
    shape = [*batch, stored.sides[0], stored.sides[1], stored.channels]
    image = tf.reshape(tf.io.decode_raw(stored.data, dtype), shape)
    if channels == stored.channels:
        return image
    return (tf.image.grayscale_to_rgb if channels == 3 else tf.image.rgb_to_grayscale)(image)


def _resized(
    stored: Stored, channels: int | None, settings: Settings, draws: tf.Tensor | None
) -> tf.Tensor:
    """The part of the image that is kept, at its new size, as floats from 0 to its white."""
    if stored.encoding == "jpeg":
        sides = stored.sides or tf.image.extract_jpeg_shape(stored.data)[:2]
        window, size, halvings, smooth = _cut(sides, settings, draws, _JPEG_HALVINGS)
        decode = functools.partial(
            tf.io.decode_and_crop_jpeg, stored.data, window, channels or 0, dct_method=_DCT
        )
        scales = [functools.partial(decode, ratio=2**n) for n in range(_JPEG_HALVINGS + 1)]
        image = _branch(halvings, scales)
    else:
        image = _decode(stored, channels)
        sides = stored.sides if isinstance(stored.sides, tuple) else tf.shape(image)[:2]
        window, size, _, smooth = _cut(sides, settings, draws, 0)
        image = tf.slice(image, tf.concat([window[:2], [0]], 0), tf.concat([window[2:], [-1]], 0))
    plain = functools.partial(tf.image.resize, image, size)
    # Rounding takes a smoothed pixel past white.
    return _branch(smooth, [plain, lambda: tf.minimum(plain(antialias=True), stored.white)])


def _branch(choice: Any, branches: list[Any]) -> tf.Tensor:
    return branches[choice]() if isinstance(choice, int) else tf.switch_case(choice, branches)


def _cut(sides: Any, settings: Settings, draws: tf.Tensor | None, most: int) -> tuple[Any, ...]:
    """The window to decode, its new size, how often the decoder halves, and whether to smooth.

    What is the same for every image is worked out once, so that the graph has no branches.
    """

    def cut() -> tuple[tf.Tensor, ...]:
        start, extent, size = geometry(sides, settings, draws)
        ratios = tf.constant([2**n for n in range(1, most + 1)], tf.int32)
        halvings = tf.reduce_sum(tf.cast(tf.reduce_min(extent // size) >= ratios, tf.int32))
        window = tf.bitwise.right_shift(tf.concat([start, extent], 0), halvings)
        # Plain bilinear sampling is several times quicker, and skips no pixel up to a halving.
        return window, size, halvings, tf.cast(tf.reduce_any(window[2:] > 2 * size), tf.int32)

    if isinstance(sides, tuple) and draws is None:
        with tf.init_scope():
            if tf.executing_eagerly():
                return tuple(part.numpy().tolist() for part in cut())
    return cut()


def geometry(
    sides: Any, settings: Settings, draws: tf.Tensor | None
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The start and the extent of the part that is kept, and the size that it becomes."""
    whole = extent = tf.cast(sides, tf.float64)
    if settings.size is None:
        size = tf.convert_to_tensor(sides)
    elif settings.fit in ("pad", "inside"):
        scale = tf.reduce_min(tf.constant(settings.size[::-1], tf.float64) / whole)
        size = _rounded(whole * (scale if settings.fit == "pad" else tf.minimum(scale, 1)))
    else:
        size = tf.constant(settings.size[::-1])
        if settings.fit == "crop":
            target = tf.cast(size, tf.float64)
            extent = target * tf.reduce_min(whole / target)
    if draws is None:
        extent = _rounded(extent)
        return (sides - extent) // 2, extent, size
    draws = tf.cast(draws, tf.float64)
    extent = _rounded(extent * (_SMALLEST_CROP + (1 - _SMALLEST_CROP) * draws[0]))
    start = tf.cast(draws[1:3] * tf.cast(sides - extent + 1, tf.float64), tf.int32)
    return start, extent, size


def _rounded(sides: tf.Tensor) -> tf.Tensor:
    return tf.maximum(tf.cast(tf.round(sides), tf.int32), 1)


def _jitter(image: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    def between(low: float, high: float, draw: tf.Tensor) -> tf.Tensor:
        return low + (high - low) * draw

    if image.shape[-1] == 3:
        image = tf.image.adjust_saturation(image, between(*_SATURATION, draws[0]))
    image = tf.saturate_cast(image + between(-_BRIGHTNESS, _BRIGHTNESS, draws[1]) + 0.5, tf.uint8)
    quality = tf.cast(tf.round(between(*_QUALITY, draws[2])), tf.int32)
    return tf.image.adjust_jpeg_quality(image, quality)


def _in_dtype(image: tf.Tensor, white: int, dtype: str) -> tf.Tensor:
    wanted = tf.as_dtype(dtype)
    if image.dtype == wanted and wanted.is_integer:
        return image
    image = tf.cast(image, tf.float32)
    if wanted.is_floating:
        return tf.cast(image * (1 / white), wanted)
    return tf.cast((image if wanted.max == white else image * (wanted.max / white)) + 0.5, wanted)

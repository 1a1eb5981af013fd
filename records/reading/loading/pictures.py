"""Decoding, fitting and augmenting an image in TensorFlow's graph, and moving its shapes alike."""

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from foldpack.records.annotations.spatial.drawing import IGNORED_ID
from foldpack.records.annotations.spatial.regions import to_png
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.format.manifest import Legend
from foldpack.records.images import resizing
from foldpack.records.options import box_formats
from foldpack.records.reading.selection import Settings

_SMALLEST_CROP = 0.7  # of each side, so about half of the area
_SATURATION = (0.7, 1.3)
_BRIGHTNESS = 0.1 * 255
_QUALITY = (70, 100)
_JPEG_HALVINGS = 3
# TensorFlow's default transform is darker than other decoders, and far off at quality 100.
_DCT = "INTEGER_ACCURATE"
DRAWS = 8  # the random numbers that augmenting one record takes
FILLERS = {"label": -1, "boxes": -1, "mask": IGNORED_ID}  # and 0 for the others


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


def with_safe_flips(draws: tf.Tensor | None, legend: Legend) -> tf.Tensor | None:
    """Keypoints whose sides aren't known can't be mirrored."""
    if draws is None or legend.mirrored or not legend.keypoints:
        return draws
    return tf.concat([draws[:3], [1.0, 1.0], draws[5:]], 0)


class MovedShapes:
    """One record's boxes, masks and keypoints. Heights come first, as in TensorFlow."""

    def __init__(
        self,
        parsed: Mapping[str, tf.Tensor],
        fixed: tuple[int, int] | None,
        legend: Legend,
        settings: Settings,
        draws: tf.Tensor | None,
    ) -> None:
        self._parsed, self._legend, self._settings = parsed, legend, settings
        self._sides = tf.cast(tf.stack([parsed["height"], parsed["width"]]), tf.int32)
        self._untouched = is_untouched(fixed, settings)
        start, extent, self._size = geometry(self._sides, settings, draws)
        self._start, self._extent = tf.cast(start, tf.float32), tf.cast(extent, tf.float32)
        self._flips = tf.constant([False, False]) if draws is None else flips(draws)
        padded = settings.size and settings.fit == "pad"
        self._canvas = tf.constant(settings.size[::-1]) if settings.size and padded else self._size
        self._margin = (self._canvas - self._size) // 2
        self._shape = final_sides(fixed and fixed[::-1], settings) or (None, None)

    def tensor(self, name: str) -> tf.Tensor:
        if name == "mask":
            return tf.cast(self._mask(self._parsed[name], IGNORED_ID), tf.int32)[..., None]
        corners = self._placed(tf.reshape(self._parsed["boxes"], [-1, 2, 2]))[0]
        low, high = tf.reduce_min(corners, 1), tf.reduce_max(corners, 1)
        there = tf.reduce_all(high > low, -1)  # one that is cropped away becomes padding
        if name == "label":
            found = tf.where(there, self._parsed[name], tf.constant(-1, tf.int64))
        elif name == "boxes":
            height, width = tf.unstack(tf.cast(self._canvas, tf.float32), 2)
            edges = low[:, 1], low[:, 0], high[:, 1], high[:, 0]
            boxes = box_formats.from_corners(self._settings.box_format, edges, width, height)
            found = tf.where(there[:, None], tf.stack(boxes, -1), -1.0)
        elif name == "masks":
            found = self._masks(self._parsed[name])
        else:
            found = self._keypoints() * tf.cast(there, tf.float32)[:, None, None]
        return self._padded(found, FILLERS.get(name, 0))

    def _placed(self, shares: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Points (y, x) in the result's pixels, held to the crop; and whether each was in it."""
        size = tf.cast(self._size, tf.float32)
        cropped = (shares * tf.cast(self._sides, tf.float32) - self._start) / self._extent
        inside = tf.reduce_all((cropped >= -1e-6) & (cropped <= 1 + 1e-6), -1)
        cropped = tf.clip_by_value(cropped, 0, 1)
        placed = tf.where(self._flips, 1 - cropped, cropped) * size
        return placed + tf.cast(self._margin, tf.float32), inside

    def _keypoints(self) -> tf.Tensor:
        stored = tf.reshape(self._parsed["keypoints"], [-1, len(self._legend.keypoints), 3])
        placed, inside = self._placed(tf.reverse(stored[..., :2], [-1]))
        points = tf.concat([tf.reverse(placed, [-1]), stored[..., 2:]], -1)
        points = tf.where((inside & (stored[..., 2] > 0))[..., None], points, 0.0)
        if not self._legend.mirrored:
            return points
        mirrored = tf.gather(points, self._legend.mirrored, axis=1)
        return tf.where(self._flips[0] != self._flips[1], mirrored, points)

    def _masks(self, pngs: tf.Tensor) -> tf.Tensor:
        spec = tf.TensorSpec(self._shape, tf.uint8)
        found = tf.cond(
            tf.size(pngs) > 0,
            lambda: tf.map_fn(lambda png: self._mask(png, 0), pngs, fn_output_signature=spec),
            lambda: tf.zeros(tf.concat([[0], self._canvas], 0), tf.uint8),  # map_fn can't tell
        )
        return tf.ensure_shape(found, [None, *self._shape])

    def _mask(self, png: tf.Tensor, filler: int) -> tf.Tensor:
        mask = tf.io.decode_png(png, 1)[..., 0]
        for axis in () if self._untouched else (0, 1):
            size = self._size[axis]
            centres = (tf.range(size, dtype=tf.float32) + 0.5) / tf.cast(size, tf.float32)
            centres = tf.where(self._flips[axis], 1 - centres, centres)
            picks = tf.cast(self._start[axis] + centres * self._extent[axis], tf.int32)
            mask = tf.gather(mask, tf.minimum(picks, self._sides[axis] - 1), axis=axis)
        margins = tf.stack([self._margin, self._canvas - self._size - self._margin], 1)
        return tf.ensure_shape(tf.pad(mask, margins, constant_values=filler), self._shape)

    def _padded(self, rows: tf.Tensor, filler: int) -> tf.Tensor:
        if (most := self._settings.max_objects) is None:
            return rows
        count = tf.shape(rows)[0]
        message = "a record has more objects than max_objects: raise it"
        with tf.control_dependencies([tf.debugging.assert_less_equal(count, most, message)]):
            margins = [[0, most - count], *[[0, 0]] * (rows.shape.rank - 1)]
            padded = tf.pad(rows, margins, constant_values=tf.cast(filler, rows.dtype))
        return tf.ensure_shape(padded, [most, *rows.shape[1:]])


def moved_whole(
    given: StoredShapes, size: tuple[int, int], legend: Legend, settings: Settings, draws: tf.Tensor
) -> StoredShapes:
    """For a preview of augmentation, which keeps the size. `settings` ask for rel_xyxy."""
    parsed: dict[str, Any] = {"width": size[0], "height": size[1], "mask": given.mask}
    if given.boxes is not None:
        parsed |= {"boxes": given.boxes[:, [1, 0, 3, 2]], "keypoints": given.keypoints}
        parsed["masks"] = tf.constant(list(given.masks or ()), tf.string)
    moved = MovedShapes(parsed, size, legend, settings, draws)
    if given.boxes is None:
        return replace(given, mask=to_png(moved.tensor("mask").numpy()[..., 0].astype("uint8")))
    there = (boxes := moved.tensor("boxes").numpy())[:, 0] >= 0
    return StoredShapes(
        given.labels[there],
        boxes[there],
        list(map(to_png, moved.tensor("masks").numpy()[there])) if given.masks else None,
        None if given.keypoints is None else moved.tensor("keypoints").numpy()[there] / (*size, 1),
        names=list(itertools.compress(given.names, there)),
    )

"""Boxes, masks and keypoints in TensorFlow's graph, moved as `pictures` moves their image."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import tensorflow as tf

from foldpack.records.annotations.spatial.drawing import IGNORED_ID
from foldpack.records.annotations.spatial.regions import to_png
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.format.manifest import Legend
from foldpack.records.options import box_formats
from foldpack.records.reading.loading import pictures
from foldpack.records.reading.settings import Settings

FILLERS = {"label": -1, "boxes": -1, "mask": IGNORED_ID}  # and 0 for the others


def with_safe_flips(draws: tf.Tensor | None, legend: Legend) -> tf.Tensor | None:
    """Keypoints whose sides aren't known can't be mirrored."""
    if draws is None or legend.mirrored or not legend.keypoints:
        return draws
    return tf.concat([draws[:3], [1.0, 1.0], draws[5:]], 0)


class MovedShapes:
    """Of one record. Heights come first, as in TensorFlow."""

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
        self._untouched = pictures.is_untouched(fixed, settings)
        start, extent, self._size = pictures.geometry(self._sides, settings, draws)
        self._start, self._extent = tf.cast(start, tf.float32), tf.cast(extent, tf.float32)
        self._flips = tf.constant([False, False]) if draws is None else pictures.flips(draws)
        padded = settings.size and settings.fit == "pad"
        self._canvas = tf.constant(settings.size[::-1]) if settings.size and padded else self._size
        self._margin = (self._canvas - self._size) // 2
        self._shape = pictures.final_sides(fixed and fixed[::-1], settings) or (None, None)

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

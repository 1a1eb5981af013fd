"""Drawing a record's boxes, masks and keypoints over its image."""

import colorsys
import contextlib

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.drawing import IGNORED_ID
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.wording import printable

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_TINT = 110  # of 255
_MOST_NAMED = 12  # more names would hide the image


def colour(class_id: int) -> tuple[int, int, int]:
    """Hues a golden angle apart, so that neighbouring ids differ most."""
    red, green, blue = colorsys.hsv_to_rgb((0.14 + class_id * 0.382) % 1, 0.85, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def drawn(image: Image.Image, shapes: StoredShapes | None, font: Font | None = None) -> Image.Image:
    """Give the image at the size that it will be shown at, so that lines stay sharp."""
    if shapes is None:
        return image
    image, labels = image.convert("RGB"), shapes.labels.tolist()
    with contextlib.suppress(ValueError):  # a mask that doesn't decode is for `verify` to report
        _tint(image, shapes)
    if shapes.boxes is None:
        return image
    pen, size = ImageDraw.Draw(image), np.array(image.size) - 1
    boxes = (np.sort(shapes.boxes.reshape(-1, 2, 2), axis=1).clip(0, 1) * size).reshape(-1, 4)
    for box, label in zip(boxes.tolist(), labels, strict=True):
        pen.rectangle(box, outline=colour(label), width=1 + (max(image.size) > 300))
    for x, y, seen in () if shapes.keypoints is None else shapes.keypoints.reshape(-1, 3):
        if seen:
            pen.circle((x * size[0], y * size[1]), 2, "white" if seen == 2 else "grey", "black")
    named: set[str] = set()
    for box, label, name in zip(boxes.tolist(), labels, shapes.names, strict=True):
        if font and name not in named and len(named) < _MOST_NAMED:
            named.add(name)
            text = printable(name, 24)
            start = min(box[0] + 2, image.width - pen.textlength(text, font) - 1)
            corner = start, max(box[1] - 12, 0)
            left, top, right, bottom = pen.textbbox(corner, text, font)
            pen.rectangle((left - 2, top - 2, right + 1, bottom + 1), colour(label))
            pen.text(corner, text, "black", font)
    return image


def _tint(image: Image.Image, shapes: StoredShapes) -> None:
    def shown(png: bytes) -> regions.Bitmap:
        mask = Image.fromarray(regions.from_png(png))
        return np.asarray(mask.resize(image.size, Image.Resampling.NEAREST))

    labels = shapes.labels.tolist()
    masks = zip(labels, shapes.masks or (), strict=False)
    layers = [(colour(id_), shown(png) > 0) for id_, png in masks]
    if shapes.mask is not None:
        ids = shown(shapes.mask)
        layers = [(colour(id_), ids == id_) for id_ in labels if id_]  # 0 is the background
        layers.append(((128, 128, 128), ids == IGNORED_ID))
    for ink, where in layers:
        image.paste(ink, mask=Image.fromarray(where * np.uint8(_TINT)))

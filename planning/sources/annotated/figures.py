"""The figures that labelling tools draw: their numbers, boxes, outlines and keypoints."""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.drawing import REPEATED, Shape
from foldpack.records.images.geometry import Box, Size

_SIDES = 64  # of the polygon that stands for an ellipse
ONLY_CLASS = "object"  # where a source names none


def around(box: Box, degrees: float) -> Box:
    """The upright box around one that is turned clockwise about its centre."""
    return regions.bounds([corners(box, degrees)]) if degrees % 360 else box


def corners(box: Box, degrees: float) -> list[float]:
    return _placed(np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]), box, degrees)


def ellipse(box: Box, degrees: float = 0) -> list[float]:
    return _placed(np.exp(2j * math.pi * np.arange(_SIDES) / _SIDES), box, degrees)


def _placed(points: npt.NDArray[np.complex128], box: Box, degrees: float) -> list[float]:
    """Stretch points from the square of -1 to 1 over a box, and turn them."""
    left, top, right, bottom = box
    wide = (points.real * (right - left) + 1j * points.imag * (bottom - top)) / 2
    turned = wide * np.exp(1j * math.radians(degrees)) + complex(left + right, top + bottom) / 2
    return list(np.column_stack([turned.real, turned.imag]).ravel().round(4).tolist())


def polygon(name: str, points: list[float]) -> Shape:
    if len(points) < 6 or len(points) % 2:
        raise ValueError("a polygon needs three corners")
    return Shape(name, regions.bounds([points]), regions.spell([points]))


def patch(
    name: str, pixels: npt.NDArray[np.uint8], corner: Size, size: Size | None, most_pixels: int
) -> Shape:
    """A mask that is stored only as far as its object reaches, from a corner at the top left."""
    if not size or size[0] * size[1] > most_pixels or min(corner) < 0:
        raise ValueError("it doesn't lie in an image of a known size")
    whole = np.zeros(size[::-1], np.uint8)
    window = whole[corner[1] :, corner[0] :][: pixels.shape[0], : pixels.shape[1]]
    window[:] = pixels[: window.shape[0], : window.shape[1]] > 0
    return Shape(name, region=regions.spell(regions.of_bitmap(whole)))


def grouped(shapes: Iterable[tuple[Shape, Hashable]]) -> list[Shape]:
    """Polygons of one class and one group are the parts of one object. None is no group."""
    found: dict[Hashable, Shape] = {}
    for at, (shape, group) in enumerate(shapes):
        key = (shape.name, group) if group is not None and shape.region.startswith("[") else at
        if (first := found.setdefault(key, shape)) is not shape:
            first.region = f"{first.region[:-1]},{shape.region[1:]}"
            first.box = regions.bounds(regions.read(first.region, (0, 0)))
    return list(found.values())


def with_repeats_marked(shapes: list[Shape]) -> list[Shape]:
    seen: dict[Hashable, Shape] = {}
    for shape in shapes:
        if seen.setdefault((shape.name, shape.box, shape.region, shape.points), shape) is not shape:
            shape.fate = shape.fate or REPEATED
    return shapes


def numbers(texts: Iterable[str | float]) -> list[float]:
    """Raise ValueError unless each is a number of a size that a coordinate could have."""
    found = list(map(float, texts))
    if not math.hypot(*found) < 1e9:  # nor is NaN
        raise ValueError("not a coordinate")
    return found


def declared_size(width: Any, height: Any) -> tuple[int, int] | None:
    try:
        across, down = map(int, numbers([width, height]))
    except (TypeError, ValueError):
        return None
    return (across, down) if min(across, down) > 0 else None


def in_number_order(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(names, key=lambda name: (name.isdecimal() and int(name), name)))


def mirrored_by_name(names: Sequence[str]) -> tuple[int, ...]:
    """Pair left with right. Without a pair, nothing says that the points have no sides."""
    plain = [name.lower().replace("-", "_").replace(" ", "_") for name in names]

    def other(name: str) -> str:
        for one, two in (("left", "right"), ("right", "left")):
            if one in name:
                return name.replace(one, two)
        return "_".join({"l": "r", "r": "l"}.get(word, word) for word in name.split("_"))

    found = tuple(plain.index(other(n)) if other(n) in plain else at for at, n in enumerate(plain))
    in_place = tuple(range(len(plain)))
    return found if found != in_place and tuple(sorted(found)) == in_place else ()

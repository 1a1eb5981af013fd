"""What decoding did to an image, so that a label with coordinates can follow it."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt

Size = tuple[int, int]  # width and height
Box = tuple[float, float, float, float]  # left, top, right, bottom
Coordinates = npt.NDArray[np.float64]

# Each EXIF orientation: whether it swaps the axes, and then reverses x, and reverses y.
TURNS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


class Geometry(NamedTuple):
    """The steps from a file's pixels to the stored ones, in their order.

    Coordinates are in pixels from the top left corner, so the first pixel's centre is (0.5, 0.5).
    """

    source: Size  # as the file stores it, before any turn
    crop: Box  # the part of that which is kept
    scaled: Size  # what the crop is resized to
    turn: int  # the EXIF orientation that makes it upright
    canvas: Size  # the result, in which it's centred
    mirrored: bool = False

    @classmethod
    def unchanged(cls, size: Size) -> "Geometry":
        return cls(size, (0, 0, *size), size, 1, size)

    def points(self, points: npt.ArrayLike, upright: bool = False) -> Coordinates:
        """Map (x, y) pairs. With `upright`, they are given in the image as a viewer shows it."""
        swaps, *reverses = TURNS[self.turn]
        axes = slice(None, None, -1 if swaps else 1)
        xy = np.asarray(points, np.float64)
        if upright:
            xy = np.where(reverses, self.source[axes] - xy, xy)[..., axes]
        corner, end = np.reshape(self.crop, (2, 2))
        xy = ((xy - corner) * self.scaled / (end - corner))[..., axes]
        turned = np.array(self.scaled[axes])
        xy = np.where(reverses, turned - xy, xy) + (self.canvas - turned) // 2
        return np.asarray(np.where([self.mirrored, False], self.canvas - xy, xy))

    def boxes(self, boxes: npt.ArrayLike, upright: bool = False) -> Coordinates:
        """Map (left, top, right, bottom) rows. What a crop cuts off then lies outside."""
        corners = self.points(np.reshape(boxes, (-1, 2, 2)), upright)
        return np.sort(corners, axis=1).reshape(-1, 4)

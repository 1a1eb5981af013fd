"""What a step is given, and what it may give back."""

import dataclasses
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    import numpy.typing as npt


@dataclass(eq=False)
class Sample:
    """One image on its way to a record. A step may change it in place, or use `replace`."""

    id: str
    image: "npt.NDArray[Any]"  # height × width × channels, upright, at full size
    label: Any = None  # a class, a list of classes, a number or an array; None if it has none
    columns: dict[str, Any] = field(default_factory=dict)  # its other cells in the table
    # With objects, `label` lists their classes, and these have a row for each, in pixels.
    boxes: Any = None  # left, top, right, bottom
    masks: Any = None  # height × width, of booleans
    keypoints: Any = None  # x, y and visibility of each point
    mask: Any = None  # height × width: each pixel's class as a place in `label`, or 255 for none

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)


@dataclass(frozen=True)
class Reject:
    """Return this from a step to set an image aside. The reason goes to rejected.csv."""

    reason: str

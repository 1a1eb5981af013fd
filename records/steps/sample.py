"""What a step is given, and what it may give back."""

import copy
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    import numpy.typing as npt


@dataclass(eq=False)
class Deferred:
    """A large array, which is made only if a step asks for it."""

    make: Callable[[], Any]
    made: Any = None


class _Masks:
    def __get__(self, sample: object, owner: type) -> Any:
        held = None if sample is None else vars(sample)["masks"]
        if not isinstance(held, Deferred):
            return held
        if held.made is None:
            held.made = held.make()
        return held.made

    def __set__(self, sample: object, value: Any) -> None:
        vars(sample)["masks"] = value


@dataclass(eq=False)
class Sample:
    """One image on its way to a record. A step may change it in place, or use `replace`."""

    id: str
    image: "npt.NDArray[Any]"  # height × width × channels, upright, at full size
    label: Any = None  # a class, a list of classes, a number or an array; None if it has none
    columns: dict[str, Any] = field(default_factory=dict)  # its other cells in the table
    # With objects, `label` lists their classes, and these have a row for each, in pixels.
    boxes: Any = None  # left, top, right, bottom
    masks: Any = _Masks()  # height × width, of booleans
    keypoints: Any = None  # x, y and visibility of each point
    mask: Any = None  # height × width: each pixel's class as a place in `label`, or 255 for none
    moved: bool | None = None  # False says that the step changed pixels, but moved none

    def replace(self, **changes: Any) -> Self:
        """A copy with other values in some fields."""
        if unknown := changes.keys() - {one.name for one in dataclasses.fields(self)}:
            raise TypeError(f"a Sample has no field {min(unknown)}")
        vars(changed := copy.copy(self)).update(changes)
        return changed


def held_by(sample: Sample, name: str) -> Any:
    """A field, or its `Deferred` if no step has asked for it."""
    held = vars(sample)[name]
    return held.made if isinstance(held, Deferred) and held.made is not None else held


@dataclass(frozen=True)
class Reject:
    """Return this from a step to set an image aside. The reason goes to rejected.csv."""

    reason: str

"""The ways to write a box as four numbers, under Keras's names. Any kind of number will do."""

from typing import Any

Four = tuple[Any, Any, Any, Any]

_IN_PIXELS = ("xyxy", "yxyx", "xywh", "center_xywh")
BOX_FORMATS = (*_IN_PIXELS, *(f"rel_{name}" for name in _IN_PIXELS))


def is_relative(box_format: str) -> bool:
    """Whether the numbers are shares of the image's sides, and not pixels."""
    return box_format.startswith("rel_")


def to_corners(box_format: str, a: Any, b: Any, c: Any, d: Any) -> Four:
    """Left, top, right and bottom, in the same unit."""
    match box_format.removeprefix("rel_"):
        case "yxyx":
            return b, a, d, c
        case "xywh":
            return a, b, a + c, b + d
        case "center_xywh":
            return a - c / 2, b - d / 2, a + c / 2, b + d / 2
    return a, b, c, d


def from_corners(box_format: str, corners: Four, width: Any, height: Any) -> Four:
    """`corners` are in pixels."""
    left, top, right, bottom = corners
    if is_relative(box_format):
        left, top, right, bottom = left / width, top / height, right / width, bottom / height
    match box_format.removeprefix("rel_"):
        case "yxyx":
            return top, left, bottom, right
        case "xywh":
            return left, top, right - left, bottom - top
        case "center_xywh":
            return (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    return left, top, right, bottom

"""Options that decide an image's stored bytes. A change to any of them re-encodes."""

import math
from dataclasses import dataclass
from typing import Any

from foldpack.records.errors import InputError
from foldpack.records.options import values
from foldpack.records.options.declaration import Group, choice, option, several
from foldpack.records.steps.step import Step

FITS = ("crop", "pad", "stretch", "inside")
AUTO = "auto"
FIRST, MIDDLE = "first", "middle"
Frame = str | int | None


class UnstatedFit(str):
    """The default, which a kind of label may overrule. In all else it's the plain word."""


DEFAULT_FIT: str = UnstatedFit("crop")


def _fit(value: Any) -> Any:
    return value if isinstance(value, UnstatedFit) else values.one_of(*FITS)(value)


def _window(value: Any) -> tuple[float, float] | str:
    if isinstance(value, str) and value.lower() == AUTO:
        return AUTO
    try:
        low, high = map(float, value.split(":") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        raise ValueError("give LOW:HIGH, such as 0:4095, or auto") from None
    if not -math.inf < low < high < math.inf:
        raise ValueError("give the value for black and then a higher one for white, not a width")
    return low, high


def _frame(value: Any) -> str | int:
    if (text := str(value).lower()) in (FIRST, MIDDLE):
        return text
    if not text.isdecimal() or not int(text):
        raise ValueError("give first, middle, or a frame's number counted from 1")
    return FIRST if int(text) == 1 else int(text)


def _spelled_window(window: tuple[float, float] | str) -> str:
    if isinstance(window, str):
        return window
    return ":".join(repr(end).removesuffix(".0") for end in window)


@dataclass(frozen=True)
class ImageOptions(Group):
    title = "Images"

    encoding: str = choice(
        "jpeg|keep|png|raw", "how images are stored; keep takes JPEGs as they are", "jpeg"
    )
    # 95 is the default of TensorFlow's and OpenCV's encoders.
    quality: int = option("1-100", values.whole(1, 100), "JPEG quality", 95)
    size: tuple[int, int] | None = option(
        "512|WxH", values.width_and_height, "resize to a square, or to WIDTHxHEIGHT"
    )
    fit: str = option(
        "|".join(FITS), _fit, "how another shape meets --size; boxes and masks pad", DEFAULT_FIT
    )
    channels: int = choice("1|3", "grey or RGB", 3)
    bit_depth: int = choice("8|16", "bits to a sample; 16 needs --encoding png or raw", 8)
    window: tuple[float, float] | str | None = option(
        "LOW:HIGH|auto",
        _window,
        "a DICOM or 16-bit image's values for black and white; auto takes its lowest and highest",
        dump=_spelled_window,
    )
    frame: Frame = option("first|middle|N", _frame, "the frame of a TIFF or DICOM stack, from 1")
    step: tuple[Step, ...] = several(
        "FILE.py:FUNCTION",
        lambda stored: tuple(map(Step.described, stored)),
        "your own function, run on each image before --size",
        dump=lambda steps: [step.to_json() for step in steps],
    )

    def check(self) -> None:
        if self.bit_depth == 16 and self.encoding not in ("png", "raw"):
            raise InputError(
                "--bit-depth 16 needs --encoding png or raw, since a JPEG holds 8 bits\n"
                "  add one of them, or bring the values to 8 bits with --window"
            )

    @property
    def maps_values(self) -> bool:
        """Whether an image's values are taken as measurements, rather than as brightness."""
        return self.bit_depth == 16 or self.window is not None

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        """The width and height that every image comes out with, if there are such."""
        return None if self.fit == "inside" else self.size

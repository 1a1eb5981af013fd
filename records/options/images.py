"""Options that decide an image's stored bytes. A change to any of them re-encodes."""

from dataclasses import dataclass
from typing import Any

from foldpack.records.options import values
from foldpack.records.options.declaration import Group, option
from foldpack.records.steps.step import Step

FITS = ("crop", "pad", "stretch", "inside")


class UnstatedFit(str):
    """The default, which a kind of label may overrule. In all else it's the plain word."""


DEFAULT_FIT: str = UnstatedFit("crop")


def _fit(value: Any) -> Any:
    return value if isinstance(value, UnstatedFit) else values.one_of(*FITS)(value)


def width_and_height(value: Any) -> tuple[int, int]:
    sides = values.dimensions(value)
    if len(sides) not in (1, 2):
        raise ValueError("give one side, such as 512, or WIDTHxHEIGHT")
    return sides[0], sides[-1]


@dataclass(frozen=True)
class ImageOptions(Group):
    title = "Images"

    encoding: str = option(
        "jpeg",
        values.one_of("jpeg", "keep", "png", "raw"),
        "how images are stored; keep checks a JPEG and stores its own bytes",
        "jpeg|keep|png|raw",
    )
    # 95 is the default of TensorFlow's and OpenCV's encoders.
    quality: int = option(95, values.whole(1, 100), "JPEG quality", "1-100")
    size: tuple[int, int] | None = option(
        None, width_and_height, "resize to a square, or to WIDTHxHEIGHT", "512|WxH"
    )
    fit: str = option(
        DEFAULT_FIT, _fit, "how another shape meets --size; boxes and masks pad", "|".join(FITS)
    )
    channels: int = option(3, values.one_of(1, 3), "grey or RGB", "1|3")
    step: tuple[Step, ...] = option(
        (),
        lambda stored: tuple(map(Step.described, stored)),
        "your own function, run on each image before --size; repeatable",
        "FILE.py:FUNCTION",
        dump=lambda steps: [step.to_json() for step in steps],
        repeatable=True,
    )

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        """The width and height that every image comes out with, if there are such."""
        return None if self.fit == "inside" else self.size

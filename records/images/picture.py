"""What passes from decoding to encoding."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from foldpack.records.images.geometry import Geometry

Pixels = NDArray[Any]  # H×W×C: uint8, or uint16 under --bit-depth 16


@dataclass(frozen=True, slots=True, eq=False)
class Picture:
    """An upright image: sRGB (L, RGB or RGBX), 16-bit pixels, or a checked JPEG to keep."""

    geometry: Geometry
    channels: int
    content: Image.Image | Pixels | bytes = field(repr=False)
    # Decodes the image as any viewer does, where `content` is meant for a JPEG encoder alone.
    smoothed: Callable[[], Image.Image] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, image: Image.Image, geometry: Geometry | None = None) -> "Picture":
        image.info = {}  # Pillow's encoders would copy a comment or a profile from here
        return cls(geometry or Geometry.unchanged(image.size), 1 if image.mode == "L" else 3, image)

    @property
    def width(self) -> int:
        return self.geometry.canvas[0]

    @property
    def height(self) -> int:
        return self.geometry.canvas[1]

    @property
    def pixels(self) -> Pixels:
        """H×W×C, not to be changed."""
        if self.smoothed:
            return as_pixels(self.smoothed())
        if isinstance(self.content, bytes):
            space = "GRAY" if self.channels == 1 else "RGB"
            return np.asarray(simplejpeg.decode_jpeg(self.content, space, fastdct=False))
        return self.content if isinstance(self.content, np.ndarray) else as_pixels(self.content)


def as_image(pixels: Pixels, mode: str | None = None) -> Image.Image:
    """Wrap H×W×C pixels. Four channels are inks, unless `mode` says otherwise."""
    height, width, channels = pixels.shape
    mode = mode or {1: "L", 3: "RGB", 4: "CMYK"}[channels]
    buffer = np.ascontiguousarray(pixels).data
    return Image.frombuffer(mode, (width, height), buffer, "raw", mode, 0, 1)  # type: ignore[arg-type]


def as_pixels(image: Image.Image) -> Pixels:
    data = image.tobytes("raw", "RGB" if image.mode == "RGBX" else image.mode)
    return np.frombuffer(data, np.uint8).reshape(image.height, image.width, -1)


def with_channels(image: Image.Image, channels: int) -> Image.Image:
    mode = "L" if channels == 1 else "RGB"
    return image if image.mode == mode else image.convert(mode)

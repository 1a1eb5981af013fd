"""What passes from decoding to encoding."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from foldpack.records.images.geometry import Geometry
from foldpack.records.images.planar import Planes

Pixels = NDArray[Any]  # H×W×C: uint8, or uint16 under --bit-depth 16

# Spare each image the page faults of taking its buffers from the system anew. glibc gives back free
# memory beyond twice the largest block that it has unmapped: see M_MMAP_THRESHOLD in mallopt(3).
# So free one that is larger than a photo's buffers, and whose pages are never touched.
np.empty(16 << 20, np.uint8)


class Picture(NamedTuple):
    """An upright image: sRGB (L, RGB or RGBX), 16-bit pixels, YUV, or a checked JPEG to keep."""

    geometry: Geometry
    channels: int
    content: Image.Image | Pixels | Planes | bytes
    # Decodes the image as any viewer does, where `content` is meant for a JPEG encoder alone.
    smoothed: Callable[[], Image.Image] | None = None
    flawless: bool = False  # as `jpeg.Decoded` says of its file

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
        return as_pixels(it) if isinstance(it := self.content, Image.Image) else np.asarray(it)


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

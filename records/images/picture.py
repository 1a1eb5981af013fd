"""What passes from decoding to encoding."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Pixels = NDArray[np.uint8]


@dataclass(frozen=True, slots=True, eq=False)
class Picture:
    """An upright sRGB image: its pixels (L, RGB or RGBX), or a checked JPEG to store as it is."""

    height: int
    width: int
    channels: int
    content: Image.Image | bytes = field(repr=False)

    @classmethod
    def of(cls, image: Image.Image) -> "Picture":
        image.info = {}  # Pillow's encoders would copy a comment or a profile from here
        width, height = image.size
        return cls(height, width, 1 if image.mode == "L" else 3, image)

    @property
    def pixels(self) -> Pixels:
        """H×W×C, not to be changed."""
        if isinstance(self.content, bytes):
            from foldpack.records.images.stored_images import to_array

            return to_array(self.content, self.channels)
        return as_pixels(self.content)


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

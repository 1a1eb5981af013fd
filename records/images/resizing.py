"""Works out how a picture meets --size and --fit, and resamples it."""

from dataclasses import dataclass

from PIL import Image

from foldpack.records.images import lanczos
from foldpack.records.images.geometry import Box, Size
from foldpack.records.images.picture import Pixels

# A JPEG's scaled decoding averages squares, which aliases unless Lanczos has this much left to do.
_HEADROOM = 1.45


@dataclass(frozen=True, slots=True)
class Resize:
    """The part `box` of the source becomes `size`. Widths come first."""

    box: Box
    size: Size

    def shrink(self) -> int:
        """Return by how much a decoder may shrink the source first: 1, 2, 4 or 8."""
        left, top, right, bottom = self.box
        spare = min((right - left) / self.size[0], (bottom - top) / self.size[1]) / _HEADROOM
        return next((factor for factor in (8, 4, 2) if factor <= spare), 1)

    def apply(self, pixels: Pixels, shrunk: int = 1) -> Image.Image:
        left, top, right, bottom = (edge / shrunk for edge in self.box)
        return lanczos.resample(pixels, (left, top, right, bottom), self.size)


def plan(source: Size, target: Size | None, fit: str) -> Resize | None:
    """Return None when the source is already as it should be."""
    if target is None or source == target:
        return None
    width, height = source
    whole = (0, 0, width, height)
    if fit == "stretch":
        return Resize(whole, target)
    if fit == "crop":
        across = max(0, width - height * target[0] / target[1]) / 2
        down = max(0, height - width * target[1] / target[0]) / 2
        return Resize((across, down, width - across, height - down), target)
    scale = min(target[0] / width, target[1] / height)
    if fit == "inside" and scale >= 1:
        return None
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return Resize(whole, size)


def pad(image: Image.Image, canvas: Size) -> Image.Image:
    """Centre the image on black, as `tf.image.resize_with_pad` does."""
    if image.size == canvas:
        return image
    padded = Image.new(image.mode, canvas)
    padded.paste(image, ((canvas[0] - image.width) // 2, (canvas[1] - image.height) // 2))
    return padded

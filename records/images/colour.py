"""Brings Pillow's many modes down to 8-bit grey or sRGB, with any alpha apart."""

import io
import itertools
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from foldpack.records.images.faults import BadImage

_BITS_PER_SAMPLE, _PHOTOMETRIC, _EXTRA_SAMPLES, _SAMPLE_FORMAT = 258, 262, 338, 339  # TIFF tags
_GREY = ("1", "L", "LA", "I", "F")

# Makers' sRGB profiles differ from one another by rounding, which isn't worth a conversion.
_SAME_WITHIN = 2


def is_grey(image: Image.Image) -> bool:
    return image.mode.partition(";")[0] in _GREY


def split(
    whole: Image.Image, box: tuple[int, int, int, int] | None = None
) -> tuple[Image.Image, Image.Image | None]:
    """Return the colours, and the alpha if there is any: of the part `box`, if one is given."""
    image = whole if box in (None, (0, 0, *whole.size)) else whole.crop(box)
    if image.mode[0] in "IF":
        return _deep_grey(image, getattr(whole, "tag_v2", {}))
    mode = "L" if is_grey(image) else "CMYK" if image.mode == "CMYK" else "RGB"
    if image.has_transparency_data:
        both = image if image.mode in ("LA", "RGBA") else image.convert("RGBA")
        return both.convert(mode), both.getchannel("A")
    return (image if image.mode == mode else image.convert(mode)), None


def has_false_alpha(image: Image.Image, deep: NDArray[np.uint16] | None = None) -> bool:
    """Whether a TIFF's last band is a measurement, such as infrared, though it's marked as alpha.

    tifffile and GDAL mark any fourth band so. Of what real alpha shows, most is opaque.
    `deep` is that band at 16 bits, if it has them.
    """
    if image.format != "TIFF" or image.mode not in ("LA", "RGBA"):
        return False
    alpha, opaque = (np.asarray(image.getchannel("A")), 255) if deep is None else (deep, 255 << 8)
    is_premultiplied = getattr(image, "tag_v2", {}).get(_EXTRA_SAMPLES) == (1,)
    return not is_premultiplied and bool(2 * (alpha >= opaque).sum() < np.count_nonzero(alpha))


def on_white(image: Image.Image, alpha: Image.Image | None) -> Image.Image:
    if alpha is None:
        return image
    return Image.composite(image, Image.new(image.mode, image.size, "white"), alpha)


def white_of(image: Image.Image, tags: Mapping[int, Any]) -> int:
    """The brightest value of a grey image that has more than 8 bits."""
    if image.mode == "F":
        return 1
    signed = tags.get(_SAMPLE_FORMAT, (1,))[0] == 2
    return int(2 ** min(tags.get(_BITS_PER_SAMPLE, (16,))[0] - signed, 16) - 1)


def is_inverted(tags: Mapping[int, Any]) -> bool:
    """Whether zero is white."""
    return bool(tags.get(_PHOTOMETRIC) == 0)


def _deep_grey(
    image: Image.Image, tags: Mapping[int, Any]
) -> tuple[Image.Image, Image.Image | None]:
    # Pillow's own conversion clips at 255. A stretch per image would erase true brightness.
    values = np.asarray(image)
    white = white_of(image, tags)
    low, high = values.min(), values.max()
    if not 0 <= low <= high <= white:
        raise BadImage(
            "unsupported",
            f"its values run from {low:g} to {high:g}, outside 0 to {white}:"
            " give --window, or scale it to 8 or 16 bits",
        )
    grey = np.rint(values * np.float32(255 / white)).astype(np.uint8)
    if is_inverted(tags):
        grey = ~grey
    key = image.info.get("transparency")
    return Image.fromarray(grey), None if key is None else Image.fromarray(values != key)


@lru_cache(maxsize=32)
def transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the way from `mode` to sRGB; None if the profile is sRGB, broken or another mode's."""
    if not profile:
        return None
    try:
        found = ImageCms.ImageCmsTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")),
            mode,
            "RGB",
            # LittleCMS's shortcut for grey is several levels off in the shadows.
            flags=ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE,
        )
    except (OSError, ValueError, ImageCms.PyCMSError):
        return None
    return None if mode != "CMYK" and _changes_nothing(found, mode) else found


def _changes_nothing(candidate: ImageCms.ImageCmsTransform, mode: str) -> bool:
    colours = np.array([list(itertools.product(range(0, 256, 17), repeat=3))], np.uint8)
    probe = Image.fromarray(colours).convert(mode)
    change = np.asarray(candidate.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return bool(np.abs(change).max() <= _SAME_WITHIN)


def to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """Take an L, RGB or CMYK image to L or RGB."""
    found = transform(profile, image.mode)
    if found is None:
        return image.convert("RGB") if image.mode == "CMYK" else image
    if image.mode == "L":
        ramp = Image.frombytes("L", (256, 1), bytes(range(256)))
        return image.point(list(found.apply(ramp).convert("L").tobytes()))
    return found.apply(image)

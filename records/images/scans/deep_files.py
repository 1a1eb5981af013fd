"""Reads every bit of a PNG, TIFF or PGM that has more than 8 to a sample."""

import re
import sys
from typing import Any

import numpy as np
from PIL.ImageFile import ImageFile

from foldpack.records.images import formats, orientation, pillow, png, samples
from foldpack.records.images.faults import BadImage
from foldpack.records.images.scans.scan import WHITE, Scan, Values

_BITS_PER_SAMPLE, _PLANAR = 258, 284  # TIFF tags
_PNG_BITS = slice(24, 25)
_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
# tifffile, for one, marks any fourth band as alpha, be it infrared or a stain.
_NO_ALPHA = (
    "its last band is marked as alpha, but would hide the whole picture: "
    "save the bands that you need as an RGB or grey PNG"
)


def is_deep(data: bytes, max_pixels: int) -> bool:
    """Whether a sound file is one of these, from its header."""
    name = formats.identify(data)
    if name not in ("tiff", "ppm"):
        return name == "png" and data[_PNG_BITS] == b"\x10"
    with pillow.opened(data, name, max_pixels) as source:
        if name == "tiff":
            return bool(max(getattr(source, "tag_v2", {}).get(_BITS_PER_SAMPLE, (1,))) > 8)
        return source.mode in "IF" or (_largest_value(source) or 0) > 255


def _largest_value(source: ImageFile) -> int | None:
    """What the header of a PGM or PPM calls white, where Pillow has to scale from that."""
    settings = source.tile[0].args
    return int(settings[-1]) if source.format == "PPM" and isinstance(settings, tuple) else None


def read(data: bytes, max_pixels: int) -> tuple[Scan, int]:
    """Return the first frame and its orientation. A colour profile isn't applied to it."""
    name = formats.identify(data)
    data = png.checked(data) if name == "png" else data
    with pillow.opened(data, name, max_pixels) as source:
        largest = _largest_value(source) if source.mode == "I" else None
        if source.mode[0] in "IF":
            source.load()
            values, tags = np.atleast_3d(np.asarray(source)), getattr(source, "tag_v2", {})
            white, inverted = samples.white_of(source, tags), samples.is_inverted(tags)
        else:
            values, white, inverted = _colour(data, name, source), WHITE, False
        if largest:  # back to the file's own units, which a window is in
            values, white = np.rint(values * (largest / WHITE)), largest
        opacity = None
        if values.shape[2] in (2, 4):
            values, opacity = values[:, :, :-1], values[:, :, -1:] / WHITE
            if name == "tiff" and opacity.max() < 0.5:
                raise BadImage("unsupported", _NO_ALPHA)
        elif (key := source.info.get("transparency")) is not None:
            opacity = np.atleast_3d(np.not_equal(values, key).any(axis=2)).astype(np.float32)
        gain = WHITE / white if source.mode == "F" or largest else 1
        scan = Scan(values, white, inverted, gain, opacity=opacity)
        return scan, orientation.of_loaded(source, name)


def _colour(data: bytes, name: str, source: ImageFile) -> Values:
    """Pillow keeps one byte of each sample. Told the opposite order, it keeps the other."""
    settings = source.tile[0].args
    layout = settings[0] if isinstance(settings, tuple) else settings
    if layout == "LA;16B":
        return _read_as("RGBA", source).view(">u2").astype(np.uint16)
    found = _COLOUR.fullmatch(str(layout))
    if not found or getattr(source, "tag_v2", {}).get(_PLANAR, 1) != 1:
        raise BadImage(
            "unsupported",
            f"a {name.upper()} of this layout is read only at 8 bits: save it as a 16-bit PNG, or "
            "drop --bit-depth and --window",
        )
    with pillow.opened(data, name, source.width * source.height) as again:
        low = _read_as(found[1] + _OTHER_ORDER[found[2]], again)
    return np.asarray(np.asarray(source).astype(np.uint16) << 8 | low)


def _read_as(layout: str, image: ImageFile) -> Values:
    def changed(settings: Any) -> Any:
        return (layout, *settings[1:]) if isinstance(settings, tuple) else layout

    image.tile = [tile._replace(args=changed(tile.args)) for tile in image.tile]
    return np.asarray(image)

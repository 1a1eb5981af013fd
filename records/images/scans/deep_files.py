"""Reads every bit of a PNG, TIFF or PGM that has more than 8 to a sample."""

import re
import sys
from typing import Any

import numpy as np
from PIL.ImageFile import ImageFile

from foldpack.records.images import colour, formats, orientation, pillow, png
from foldpack.records.images.scans.scan import WHITE, Scan, Values
from foldpack.records.options.images import FIRST, Frame

_BITS_PER_SAMPLE, _PLANAR = 258, 284  # TIFF tags
_PNG_BITS = slice(24, 25)
_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def is_deep(data: bytes, max_pixels: int, frame: Frame = FIRST) -> bool:
    """Whether a sound file is one of these, from its header."""
    name = formats.identify(data)
    if name not in ("tiff", "ppm"):
        return name == "png" and data[_PNG_BITS] == b"\x10"
    with pillow.opened(data, name, max_pixels, frame) as source:
        if name == "tiff":
            return bool(max(getattr(source, "tag_v2", {}).get(_BITS_PER_SAMPLE, (1,))) > 8)
        return source.mode in "IF" or (_largest_value(source) or 0) > 255


def _largest_value(source: ImageFile) -> int | None:
    """What the header of a PGM or PPM calls white, where Pillow has to scale from that."""
    settings = source.tile[0].args
    return int(settings[-1]) if source.format == "PPM" and isinstance(settings, tuple) else None


def read(data: bytes, max_pixels: int, frame: Frame = FIRST) -> tuple[Scan, int] | None:
    """Return one frame and its orientation, or None for a layout that is read only at 8 bits."""
    name = formats.identify(data)
    data = png.checked(data) if name == "png" else data
    with pillow.opened(data, name, max_pixels, frame) as source:
        largest = _largest_value(source) if source.mode == "I" else None
        if source.mode[0] in "IF":
            source.load()
            values, tags = np.atleast_3d(np.asarray(source)), getattr(source, "tag_v2", {})
            white, inverted = colour.white_of(source, tags), colour.is_inverted(tags)
        elif (colours := _colour(data, name, source, frame)) is not None:
            values, white, inverted = colours, WHITE, False
        else:
            return None
        if largest:  # back to the file's own units, which a window is in
            values, white = np.rint(values * (largest / WHITE)), largest
        alpha = None
        if values.shape[2] in (2, 4):
            values, alpha = values[:, :, :-1], values[:, :, -1:]
            alpha = None if colour.has_false_alpha(source, alpha) else alpha
        elif (key := source.info.get("transparency")) is not None:
            alpha = np.atleast_3d(np.not_equal(values, key).any(axis=2)) * np.uint16(WHITE)
        profile = source.info.get("icc_profile")
        scan = Scan(
            values,
            white,
            kind="floating-point" if source.mode == "F" else f"{white.bit_length()}-bit",
            inverted=inverted,
            gain=WHITE / white if source.mode == "F" or largest else 1,
            alpha=alpha,
            profile=profile if isinstance(profile, bytes) else b"",
        )
        return scan, orientation.of_loaded(source, name)


def _colour(data: bytes, name: str, source: ImageFile, frame: Frame) -> Values | None:
    """Pillow keeps one byte of each sample. Told the opposite order, it keeps the other."""
    settings = source.tile[0].args
    layout = settings[0] if isinstance(settings, tuple) else settings
    if layout == "LA;16B":
        return _read_as("RGBA", source).view(">u2").astype(np.uint16)
    found = _COLOUR.fullmatch(str(layout))
    if not found or getattr(source, "tag_v2", {}).get(_PLANAR, 1) != 1:
        return None
    values = np.left_shift(np.asarray(source), 8, dtype=np.uint16)
    with pillow.opened(data, name, source.width * source.height, frame) as again:
        values |= _read_as(found[1] + _OTHER_ORDER[found[2]], again)
    return np.asarray(values)


def _read_as(layout: str, image: ImageFile) -> Values:
    def changed(settings: Any) -> Any:
        return (layout, *settings[1:]) if isinstance(settings, tuple) else layout

    image.tile = [tile._replace(args=changed(tile.args)) for tile in image.tile]
    return np.asarray(image)

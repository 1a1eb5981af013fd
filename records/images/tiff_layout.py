"""Names the layout of a sound TIFF that Pillow has no mode for, lest it be called corrupt."""

import io
import struct
from contextlib import suppress

from PIL import TiffImagePlugin as tiff

from foldpack.records.images.faults import BadImage

_NUMBERS = {2: "signed ", 3: "floating-point "}  # by SampleFormat


def _tags(data: bytes) -> tiff.ImageFileDirectory_v2:
    is_big = b"+" in data[2:4]
    tags, file = tiff.ImageFileDirectory_v2(data[: 16 if is_big else 8]), io.BytesIO(data)
    file.seek(tags.next)
    tags.load(file)
    return tags


def unsupported(data: bytes, only_if_too_wide: bool = False) -> BadImage | None:
    """None if the tags don't describe a layout."""
    with suppress(
        ArithmeticError, LookupError, OSError, SyntaxError, TypeError, ValueError, struct.error
    ):
        tags = _tags(data)
        bands, bits = tags.get(tiff.SAMPLESPERPIXEL, 1), tags[tiff.BITSPERSAMPLE][0]
        if only_if_too_wide and bands <= tiff.MAX_SAMPLESPERPIXEL:
            return None
        if bands > 0 and 0 < bits <= 64:
            number = _NUMBERS.get(tags.get(tiff.SAMPLEFORMAT, (1,))[0], "")
            return BadImage(
                "unsupported",
                f"a TIFF of {bands} {bits}-bit {number}band{'s' * (bands > 1)} in this layout "
                "isn't read: save the bands that you need as an RGB or grey PNG",
            )
    return None

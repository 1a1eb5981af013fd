"""A perceptual hash: resized and recompressed copies of a picture differ in few bits."""

import numpy as np

from foldpack.records.images.decoding import decode_legibly
from foldpack.records.options.images import ImageOptions

_SIDE = 32
_THUMBNAIL = ImageOptions(encoding="raw", size=(_SIDE, _SIDE), fit="stretch", channels=1)
# The eight slowest waves of the DCT, in whole numbers so that every machine gets the same bits.
_UNIT = 1 << 12
_ANGLES = np.pi / _SIDE * np.outer(np.arange(8), np.arange(_SIDE) + 0.5)
_WAVES = np.rint(np.cos(_ANGLES) * _UNIT * (2 / _SIDE) ** 0.5).astype(np.int64)
# Rounding and compression move a coefficient by about this many grey levels.
_NOISE = 1.0


def perceptual_hash(data: bytes, max_pixels: int) -> int | None:
    """Return 64 bits for the upright picture, or None if noise would decide most of them.

    That is so of blanks, plain gradients and stripes, which would otherwise all match.
    A 16-bit image is first spread over its own range, lest a dark one count as blank.
    """
    grey = decode_legibly(data, _THUMBNAIL, max_pixels).pixels[:, :, 0]
    strengths = (_WAVES @ grey @ _WAVES.T).ravel()
    margins = strengths - np.sort(strengths)[31]
    if np.sort(np.abs(margins))[32] < _NOISE * _UNIT**2:
        return None
    return int.from_bytes(np.packbits(margins > 0).tobytes())

"""A fingerprint: the slowest waves of a grey thumbnail, which a picture shares with its copies.

Mirroring or turning a picture only changes the waves' signs, and swaps across with down.
It's stored as text, with a letter for each wave, so its layout is part of the format.
"""

import functools
import string

import numpy as np
from numpy.typing import NDArray

from foldpack.records.format.rows import FLAT
from foldpack.records.images.decoding import decode, decode_legibly
from foldpack.records.images.faults import BadImage
from foldpack.records.images.picture import Picture
from foldpack.records.options.images import Frame, ImageOptions

_SIDE, _SLOWEST = 32, 16
# Each wave's half cycles down and across. Those that mirroring treats alike lie together.
WAVES = sorted(
    ((down, across) for down in range(_SLOWEST) for across in range(_SLOWEST - down)),
    key=lambda wave: (wave[0] % 2, wave[1] % 2),
)[1:]
_DOWN, _ACROSS = np.array(WAVES).T
# The DCT in whole numbers, so that every machine gets the same letters.
_UNIT = 1 << 12
_COSINES = np.cos(np.pi / _SIDE * np.outer(np.arange(_SLOWEST), np.arange(_SIDE) + 0.5))
_DCT = np.rint(_COSINES / np.linalg.norm(_COSINES, axis=1, keepdims=True) * _UNIT)
# Slow waves are the strong ones in any photo, and would drown what tells two photos apart.
_WEIGHTS = np.sqrt(_DOWN**2 + _ACROSS**2)
_SLANTED = _DOWN * _ACROSS > 0
_NOISE, _LEAST_WAVES = 1.5 * _UNIT**2, 6  # rounding and compression can make a wave this strong

_STEPS = 31  # on each side of zero. They grow as squares, since most waves are weak
_LETTERS = np.frombuffer(f"{string.digits}{string.ascii_letters}_".encode(), np.uint8)
_STRENGTHS = np.zeros(256, np.float32)
_STRENGTHS[_LETTERS] = [step * abs(step) for step in range(-_STEPS, _STEPS + 1)]


def fingerprint(data: bytes, max_pixels: int, frame: Frame = None) -> str:
    return of_thumbnail(thumbnail(data, max_pixels, frame))


def thumbnail(data: bytes, max_pixels: int, frame: Frame = None) -> Picture:
    """A JPEG is decoded as strictly as for storing it, so this raises BadImage for any damage.
    A 16-bit image is first spread over its own range, lest a dark one count as blank.
    """
    try:
        return decode_legibly(data, _thumbnail(frame), max_pixels)
    except BadImage as bad:
        if bad.kind != "unsupported":
            raise
        return decode(data, _thumbnail(frame), max_pixels)  # some are read only at 8 bits


@functools.cache
def _thumbnail(frame: Frame) -> ImageOptions:
    return ImageOptions(encoding="raw", size=(_SIDE, _SIDE), fit="stretch", channels=1, frame=frame)


def of_thumbnail(grey: Picture) -> str:
    """FLAT for blanks, plain gradients and stripes, which would otherwise all match."""
    waves = (_DCT @ grey.pixels[:, :, 0] @ _DCT.T)[_DOWN, _ACROSS]
    strengths = np.abs(waves)
    if np.count_nonzero(strengths[_SLANTED] > _NOISE) < _LEAST_WAVES:
        return FLAT
    strengths *= _WEIGHTS
    steps = np.copysign(np.rint(np.sqrt(strengths / strengths.max()) * _STEPS), waves)
    return bytes(_LETTERS[steps.astype(int) + _STEPS]).decode()


def strengths_of(fingerprints: list[str]) -> NDArray[np.float32]:
    """A row of whole numbers for each, with a column for each of the WAVES. None may be FLAT."""
    letters = np.frombuffer("".join(fingerprints).encode(), np.uint8)
    return _STRENGTHS.take(letters).reshape(-1, len(WAVES))

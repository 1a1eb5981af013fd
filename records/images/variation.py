"""The varied copies with which --balance tops up a class."""

import numpy as np
from numpy.typing import NDArray

from foldpack.records.images.picture import Picture, as_image

_NOISE, _BLUR, _BOTH, _BOTH_MIRRORED = range(4)


def vary(picture: Picture, seed: int, variant: int) -> Picture:
    """Return, by `variant` modulo 4: noise; a blur; both; both and mirrored."""
    kind = variant % 4
    random = np.random.Generator(np.random.PCG64([seed % 2**64, variant]))
    values = picture.pixels.astype(np.float32)
    is_deep = isinstance(picture.content, np.ndarray)
    # A scan may use a small part of its 16 bits, which noise for all of them would drown.
    level = float(np.ptp(values)) / 255 if is_deep else 1
    if kind != _NOISE:  # first, or it would smooth the noise away
        values = _blurred(values, sigma=random.uniform(1, 5))
    if kind != _BLUR:
        sigma = random.uniform(5, 20) * level
        values += sigma * random.standard_normal(values.shape, np.float32)
    geometry = picture.geometry
    if kind == _BOTH_MIRRORED:
        values, geometry = values[:, ::-1], geometry._replace(mirrored=not geometry.mirrored)
    if is_deep:
        deep = np.rint(values).clip(0, 65_535).astype(np.uint16)
        return Picture(geometry, picture.channels, deep)
    return Picture.of(as_image(np.rint(values).clip(0, 255).astype(np.uint8)), geometry)


def _blurred(values: NDArray[np.float32], sigma: float) -> NDArray[np.float32]:
    """A 3×3 Gaussian, as two passes of three taps."""
    falloff = np.exp(-0.5 / sigma**2)
    side, middle = np.float32(falloff / (1 + 2 * falloff)), np.float32(1 / (1 + 2 * falloff))
    padded = np.pad(values, ((1, 1), (1, 1), (0, 0)), mode="reflect")
    rows = middle * padded[1:-1] + side * (padded[:-2] + padded[2:])
    return np.asarray(middle * rows[:, 1:-1] + side * (rows[:, :-2] + rows[:, 2:]), np.float32)

"""A scan's values, and how a scale, --window and --bit-depth make pixels of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldpack.records.images.faults import BadImage
from foldpack.records.images.picture import Pixels
from foldpack.records.options.images import AUTO, ImageOptions

Values = NDArray[Any]
Range = tuple[float, float]  # the values that are black and white
WHITE = 65_535  # at 16 bits
_USE_A_WINDOW = "give --window LOW:HIGH, or --window auto"
_BAND = 1 << 18  # values that are held as floats at a time


def _as_floats(stored: Values) -> Values:
    return stored.astype(np.float64)


@dataclass(frozen=True)
class Scan:
    stored: Values  # H×W×C
    white: float  # the largest value that its type allows
    kind: str = ""  # such as 16-bit: those of a kind share a scale. Empty where `shown` decides
    black: float = 0  # the smallest value that its type allows
    units: Callable[[Values], Values] = _as_floats  # from stored numbers to the file's own units
    inverted: bool = False  # whether low values are the bright ones
    # Without a window, a 16-bit pixel is value × gain + offset. No gain keeps every value apart.
    gain: float | None = 1
    offset: int = 0
    # Without a window, what gives the brightness at 8 bits, from 0 to 1, if the file says.
    shown: Callable[[Values], Values] | None = None
    padding: Range | None = None  # the stored numbers that are no measurement
    alpha: Values | None = None  # from 0 to WHITE
    profile: bytes = b""

    @classmethod
    def of_picture(cls, values: Values, white: int = 255) -> "Scan":
        """Values that are brightness already."""
        return cls(values, white, gain=WHITE / white, shown=lambda found: found / white)

    def measured(self, stored: Values) -> Values:
        """Some of its numbers in the file's own units, without the padding."""
        if self.padding:
            stored = stored[(stored < self.padding[0]) | (stored > self.padding[1])]
        return self.units(stored)

    def extent(self) -> Range:
        """Its lowest and highest value."""
        bands = (self.measured(self.stored[rows]) for rows in self._bands())
        ends = np.array([(band.min(), band.max()) for band in bands if band.size] or [(0, 0)])
        return float(ends.min()), float(ends.max())

    def pixels(self, options: ImageOptions, scale: Range | None = None) -> Pixels:
        """With no window of the user's or the file's, and no `scale`, it spans its own values."""
        window = options.window or scale
        as_stored = options.bit_depth == 16 and not options.window
        if window == AUTO or not (window or self.shown or as_stored):
            window = self.extent()
        assert not isinstance(window, str)
        brightest = 2**options.bit_depth - 1
        pixels = np.empty(self.stored.shape, f"uint{options.bit_depth}")
        for rows in self._bands():
            if as_stored:
                levels = self._whole(self.stored[rows])
            else:
                levels = self._brightness(self.units(self.stored[rows]), window).clip(0, 1)
                levels = (1 - levels if self.inverted else levels) * brightest
            if self.alpha is not None:
                opacity = self.alpha[rows] / WHITE
                levels = levels * opacity + brightest * (1 - opacity)
            pixels[rows] = np.rint(levels)
        return pixels

    def _bands(self) -> Iterator[slice]:
        step = max(1, _BAND // self.stored[0].size)
        for top in range(0, len(self.stored), step):
            rows = slice(top, top + step)
            if self.stored.dtype.kind == "f" and not np.isfinite(self.stored[rows]).all():
                raise BadImage(
                    "unsupported", "some of its values are NaN or infinite: replace them"
                )
            yield rows

    def _brightness(self, values: Values, window: Range | None) -> Values:
        if window is None:
            assert self.shown
            return self.shown(values)
        low, high = window
        return (values - low) / ((high - low) or 1)

    def _whole(self, stored: Values) -> Values:
        if self.gain is None:
            raise BadImage(
                "unsupported", f"its values are finer than whole numbers: {_USE_A_WINDOW}"
            )
        values = self.units(stored)
        levels = np.rint((self.white - values if self.inverted else values) * self.gain)
        levels += self.offset
        if self.padding:  # which is no value, and is often the lowest that there is
            is_padding = (stored >= self.padding[0]) & (stored <= self.padding[1])
            levels = np.where(is_padding, levels.clip(0, WHITE), levels)
        if levels.min() < 0 or levels.max() > WHITE:
            raise BadImage(
                "unsupported",
                "its values run from {:g} to {:g}, which 16 bits don't hold as they are: ".format(
                    *self.extent()
                )
                + _USE_A_WINDOW,
            )
        return levels

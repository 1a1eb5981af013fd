"""A scan's values, and how --window and --bit-depth make pixels of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldpack.records.images.faults import BadImage
from foldpack.records.images.picture import Pixels
from foldpack.records.options.images import AUTO, ImageOptions

Values = NDArray[Any]
WHITE = 65_535  # at 16 bits
_USE_A_WINDOW = "give --window LOW:HIGH, or --window auto"


@dataclass(frozen=True)
class Scan:
    values: Values  # H×W×C, in the file's own units
    white: float  # the largest value that its type allows
    inverted: bool = False  # whether low values are the bright ones
    # Without a window, a 16-bit pixel is value × gain + offset. No gain keeps every value apart.
    gain: float | None = 1
    offset: int = 0
    # Without a window, what gives the brightness at 8 bits, from 0 to 1. None is `auto`.
    shown: Callable[[Values], Values] | None = None
    measured: NDArray[np.bool_] | None = None  # where it isn't padding
    opacity: Values | None = None  # from 0 to 1

    @classmethod
    def of_picture(cls, values: Values, white: int = 255) -> "Scan":
        """Values that are brightness already."""
        return cls(values, white, gain=WHITE / white, shown=lambda found: found / white)

    def pixels(self, options: ImageOptions) -> Pixels:
        if self.values.dtype.kind == "f" and not np.isfinite(self.values).all():
            raise BadImage("unsupported", "some of its values are NaN or infinite: replace them")
        brightest = 2**options.bit_depth - 1
        if options.bit_depth == 16 and not options.window:
            levels = self._whole()
        else:
            levels = self._brightness(options.window).clip(0, 1)
            levels = (1 - levels if self.inverted else levels) * brightest
        if self.opacity is not None:
            levels = levels * self.opacity + brightest * (1 - self.opacity)
        return np.asarray(np.rint(levels), f"uint{options.bit_depth}")

    def _brightness(self, window: tuple[float, float] | str | None) -> Values:
        if window is None and self.shown:
            return self.shown(self.values)
        if window is None or isinstance(window, str):
            assert window in (None, AUTO)
            counted = self.values
            if self.measured is not None and self.measured.any():
                counted = counted[self.measured]
            window = float(counted.min()), float(counted.max())
        low, high = window
        return np.asarray(np.subtract(self.values, low, dtype=np.float64) / ((high - low) or 1))

    def _whole(self) -> Values:
        if self.gain is None:
            raise BadImage(
                "unsupported", f"its values are finer than whole numbers: {_USE_A_WINDOW}"
            )
        values = self.values.astype(np.float64)
        levels = np.rint((self.white - values if self.inverted else values) * self.gain)
        levels += self.offset
        if self.measured is not None:  # padding is no value, and is often the lowest that there is
            levels = np.where(self.measured, levels, levels.clip(0, WHITE))
        if levels.min() < 0 or levels.max() > WHITE:
            raise BadImage(
                "unsupported",
                f"its values run from {values.min():g} to {values.max():g}, which 16 bits don't "
                f"hold as they are: {_USE_A_WINDOW}",
            )
        return levels

"""A scan's values, and how its set's scale, --window and --bit-depth make pixels of them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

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
Scales = Mapping[str, Range]  # by `Scan.kind`
_FEW_LEVELS = 32
_STRAY = 0.1  # the per cent of an image's values at each end that may be hot or dead pixels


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


class ScanValues(NamedTuple):
    """What one scan's values are like."""

    allowed: Range  # by its type
    extent: Range
    bulk: Range
    is_whole: bool

    @classmethod
    def of(cls, scan: Scan) -> "ScanValues":
        extent, step = scan.extent(), max(1, min(scan.stored.shape[:2]) // 256)
        some = scan.measured(scan.stored[::step, ::step])
        low, high = np.percentile(some, [_STRAY, 100 - _STRAY]) if some.size else extent
        return cls((scan.black, scan.white), extent, (low, high), not (some % 1).any())

    def is_flattened_by(self, scale: Range) -> bool:
        """Whether 8 bits over that range would keep few of its levels."""
        step = (scale[1] - scale[0]) / 255
        is_lossy = step > 1 or not self.is_whole
        return is_lossy and 0 < self.bulk[1] - self.bulk[0] < _FEW_LEVELS * step

    def is_outside(self, window: Range) -> bool:
        low, high = self.extent
        return low < high and (high <= window[0] or low >= window[1])


def covering_scale(spreads: Sequence[ScanValues]) -> Range:
    """The type's own white if the values near it, or else that of 8, 10, 12 or 14 bits, and so on.

    Such steps fit what sensors give, and leave room for images that come later.
    """
    black, white = min(s.allowed[0] for s in spreads), max(s.allowed[1] for s in spreads)
    low, high = min(s.extent[0] for s in spreads), max(s.extent[1] for s in spreads)
    is_whole = all(s.is_whole for s in spreads)
    if high > 0 and not white / 4 < high <= white:
        if high <= 1 and not is_whole:
            white = 4.0 ** math.ceil(math.log(high, 4))
        elif high > white or white > 255 or not is_whole:
            white = max(4.0 ** math.ceil(math.log2(high + 1) / 2) - 1, 255 * is_whole)
    if low >= 0:
        return 0.0, float(white)
    rounded = -(2.0 ** math.ceil(math.log2(-low)))
    return float(black if rounded < black <= low else rounded), float(max(white, 0))


def scale_of(scan: Scan, scales: Scales) -> Range | None:
    """Raise BadImage if the set's scale would clip the scan."""
    if not scan.kind:
        return None
    low, high = scan.extent()
    values = f"its values run from {low:g} to {high:g}"
    if scan.kind not in scales:  # so few are of its kind that none was measured
        if (scale := covering_scale([ScanValues.of(scan)])) != (0, scan.white):
            raise BadImage("unsupported", f"{values}, unlike the others': give --window LOW:HIGH")
        return scale
    black, white = scales[scan.kind]
    if low < black or high > white:
        raise BadImage(
            "unsupported",
            f"{values}, outside the set's scale of {black:g} to {white:g}: give --window LOW:HIGH",
        )
    return black, white

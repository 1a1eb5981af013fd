"""The one range that becomes 8 bits, for all the scans of a kind that don't say it themselves."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from foldpack.records.images.faults import BadImage
from foldpack.records.images.scans.scan import Range, Scan

Scales = Mapping[str, Range]  # by `Scan.kind`
_FEW_LEVELS = 32
_STRAY = 0.1  # the per cent of an image's values at each end that may be hot or dead pixels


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


def covering(spreads: Sequence[ScanValues]) -> Range:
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


def for_scan(scan: Scan, scales: Scales) -> Range | None:
    """Raise BadImage if the set's scale would clip the scan."""
    if not scan.kind:
        return None
    low, high = scan.extent()
    values = f"its values run from {low:g} to {high:g}"
    if scan.kind not in scales:  # so few are of its kind that none was measured
        if (scale := covering([ScanValues.of(scan)])) != (0, scan.white):
            raise BadImage("unsupported", f"{values}, unlike the others': give --window LOW:HIGH")
        return scale
    black, white = scales[scan.kind]
    if low < black or high > white:
        raise BadImage(
            "unsupported",
            f"{values}, outside the set's scale of {black:g} to {white:g}: give --window LOW:HIGH",
        )
    return black, white

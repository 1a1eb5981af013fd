"""Blank, blurred, dark, tiny and oddly shaped images, judged against their own set.

An image must be far from the set's median, and outside the set's usual spread. So X-rays aren't
all dark, nor icons all tiny, and a set that is half night scenes isn't half flawed.
"""

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Floats, Mask
from foldpack.views.audit import BLANK, BLURRED, DARK, ODD_SHAPE, TINY, findings

_UNIFORM = 3  # an image whose grey levels span less is blank in any set
_FENCE = 1.5  # interquartile ranges below the lower quartile, as in a box plot
_DETAILS = {
    BLANK: "its grey levels span {value:.0f}; the median is {usual:.0f}",
    BLURRED: "{share:.0%} as sharp as the median",
    DARK: "its highlights reach {value:.0f} of 255; the median is {usual:.0f}",
    TINY: "{size}; the median side is {usual:.0f}",
    ODD_SHAPE: "{size}; the median's short side is {usual:.0%} of its long one",
}


def check(rows: pd.DataFrame) -> pd.DataFrame:
    measures = rows[["contrast", "brightness", "sharpness", "width", "height"]]
    contrast, brightness, sharpness, width, height = measures.to_numpy(np.float64).T
    side, squareness = np.sqrt(width * height), np.minimum(width / height, height / width)
    blank = (contrast < _UNIFORM) | (_far_below(contrast, 0.1) & (contrast < 3 * _UNIFORM))
    checks = {
        BLANK: (contrast, blank),
        BLURRED: (sharpness, _far_below(sharpness, 0.5) & ~blank),
        DARK: (brightness, _far_below(brightness, 0.3) & ~blank),
        TINY: (side, _far_below(side, 0.33)),
        ODD_SHAPE: (squareness, _far_below(squareness, 0.5)),
    }
    found = []
    for kind, (values, flawed) in checks.items():
        at = np.flatnonzero(flawed)[np.argsort(values[flawed], kind="stable")]
        usual = max(float(np.median(values)), 1e-3)
        details = [
            _DETAILS[kind].format(value=v, usual=usual, share=v / usual, size=f"{w:.0f}×{h:.0f}")
            for v, w, h in zip(values[at], width[at], height[at], strict=True)
        ]
        found.append(findings(kind, at, details))
    return pd.concat(found)


def _far_below(values: Floats, share_of_median: float) -> Mask:
    logs = np.log(np.maximum(values, 1e-3))
    low, median, high = np.percentile(logs, [25, 50, 75])
    limit: float = min(median + np.log(share_of_median), low - _FENCE * (high - low))
    return logs < limit

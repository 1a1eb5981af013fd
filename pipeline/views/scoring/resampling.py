"""A bootstrap of whole units: groups and sets of copies, whose errors go together."""

from typing import Any

import numpy as np
from scipy import sparse, special

Measured = tuple[Any, np.ndarray]  # a metric's value, and its value in each resample
Estimate = dict[str, float | None]  # value, low and high; too few units give no interval
Metrics = dict[str, Estimate]

DRAWS = 1000
_FEWEST_UNITS, _MOST_BLOCKS = 5, 2000


class Resamples:
    """How often each resample draws each row.

    Many units are first dealt at random into fewer blocks. Those are as independent as the units,
    so the interval is the same, and its cost doesn't grow with the rows.
    """

    def __init__(self, units: np.ndarray) -> None:
        chance = np.random.default_rng(0)
        distinct, codes = np.unique(units, return_inverse=True)
        self._several, count = len(distinct) >= _FEWEST_UNITS, min(len(distinct), _MOST_BLOCKS)
        self.blocks = chance.permutation(len(distinct))[codes] % count  # of each row
        drawn = chance.integers(count, size=(DRAWS, count)) + count * np.arange(DRAWS)[:, None]
        self.weights = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(DRAWS, -1) * 1.0
        self._members = one_hot(self.blocks, count).T.tocsr()
        self.rows = self.sums(np.ones(len(units)))
        # A few large units tell less than their number says. This is Kish's effective number.
        self._effective = len(units) ** 2 / np.square(np.bincount(self.blocks)).sum()

    def sums(self, values: Any) -> np.ndarray:
        """Each resample's total of the rows' values, which may be a matrix, dense or sparse."""
        return np.asarray(self.weights @ (self._members @ values))

    def means(self, values: Any) -> np.ndarray:
        return np.asarray((self.sums(values).T / self.rows).T)

    def estimates(self, measured: dict[str, Measured], are_differences: bool = False) -> Metrics:
        """Efron's BCa intervals, with Hesterberg's expansion for few units."""
        count, found = max(2, self._effective), Metrics()
        normal = np.sqrt(count / (count - 1)) * special.stdtrit(count - 1, [0.025, 0.975])
        for name, (value, draws) in ((n, m) for n, m in measured.items() if np.isfinite(m[0])):
            off = draws - np.nanmean(draws)
            bend = np.nanmean(off**3) / (np.nanmean(off**2) ** 1.5 + 1e-300) / 6  # skewness / 6
            tails = special.ndtr(bend + (bend + normal) / (1 - bend * (bend + normal)).clip(0.01))
            low, high = np.nanquantile(draws, tails, method="weibull")
            if name == "accuracy" and value in (0, 1) and not are_differences:
                # No resample differs, so this is Clopper and Pearson's bound.
                low, high = sorted([value, abs(1 - value - 0.025 ** (1 / count))])
            ends = {"low": float(min(low, value)), "high": float(max(high, value))}
            interval = ends if self._several else dict.fromkeys(ends)
            found[name] = {"value": float(value), **interval}
        return found


def one_hot(ids: np.ndarray, count: int) -> Any:
    return sparse.csr_array((np.ones(len(ids)), ids, np.arange(len(ids) + 1)), (len(ids), count))


def mean_of_known(values: np.ndarray) -> np.ndarray:
    """Over the last axis. A class that a resample lacks is NaN there, and doesn't count."""
    return np.asarray(np.nansum(values, axis=-1) / np.isfinite(values).sum(axis=-1))

"""Narrowing a search for repeated values to a few suspects, at 8 bytes a row.

A hash only nominates. The caller goes over its rows again, and judges the suspects by their text.
"""

from array import array
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import numpy.typing as npt

Ints = npt.NDArray[np.int64]

_SPLIT_BITS = 20  # below the hash, so that one sort brings a value's splits together
_AT_ONCE = 100_000


def hashes(values: Iterable[Hashable]) -> Ints:
    """Python's own hash, which is the quickest to hand, and holds within one process only."""
    return np.fromiter(map(hash, values), np.int64)


class Nominees:
    """Every value that was sought, and by chance a few others."""

    def __init__(self, keys: Ints) -> None:
        self._keys = np.unique(keys)

    def __bool__(self) -> bool:
        return bool(len(self._keys))

    def among(self, values: Iterable[Hashable]) -> list[int]:
        """The positions of the suspects."""
        if not self:
            return []
        keys = hashes(values) << _SPLIT_BITS
        nearest = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return [int(at) for at in np.flatnonzero(self._keys[nearest] == keys)]


class Sightings:
    """Values, and the splits that they were seen in. Asking for the suspects empties it."""

    def __init__(self) -> None:
        self._keys = array("q")
        self._splits: dict[str, int] = {}

    def add(self, values: Iterable[Hashable], splits: Sequence[str]) -> None:
        for split in dict.fromkeys(splits):
            self._splits.setdefault(split, len(self._splits))
        numbers = np.fromiter(map(self._splits.__getitem__, splits), np.int64)
        self._keys.frombytes((hashes(values) << _SPLIT_BITS | numbers).tobytes())

    def repeated(self) -> Nominees:
        return self._suspects(across_splits=False)

    def straddling(self) -> Nominees:
        return self._suspects(across_splits=True)

    def _suspects(self, across_splits: bool) -> Nominees:
        keys, self._keys = np.frombuffer(self._keys, np.int64), array("q")
        keys.sort()
        found = [np.empty(0, np.int64)]
        for start in range(0, len(keys), _AT_ONCE):
            some = keys[start : start + _AT_ONCE + 1]
            values = some >> _SPLIT_BITS << _SPLIT_BITS
            again = values[1:] == values[:-1]
            found.append(values[1:][again & (some[1:] != some[:-1]) if across_splits else again])
        return Nominees(np.concatenate(found))

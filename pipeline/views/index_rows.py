"""Some rows of a version's index, of which only one part is in memory at a time."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa

from foldpack.records.format import index
from foldpack.views import stored

_COLUMNS = (*stored.COLUMNS, "height", "width", "duplicate_set")  # all that may be asked for
_Read = Callable[[Sequence[int], Sequence[str]], Iterable[pa.Table]]  # some parts' columns


class IndexRows:
    """The rows are numbered from 0, and each frame of them has those numbers as its index.

    `label` says what each record holds.
    """

    def __init__(self, read: _Read, chosen: list[npt.NDArray[np.bool_]]) -> None:
        self._read_parts = read
        self._chosen = chosen  # by part
        self._starts = np.cumsum([0, *map(np.count_nonzero, chosen)])

    @classmethod
    def with_records(cls, folder: str) -> "IndexRows":
        """Those of the records, balancing copies apart."""
        count = index.count_parts(folder)
        # A lone part is read once, which spares a bucket the requests of each pass.
        whole = index.read_part(folder, 0, _COLUMNS, as_stored=True) if count == 1 else None

        def read(numbers: Sequence[int], columns: Sequence[str]) -> Iterable[pa.Table]:
            if whole is not None:
                return [whole.select(columns)]
            return index.parts(folder, columns, as_stored=True, only=numbers)

        parts = map(index.filled, read(range(max(count, 1)), ["status"]))
        return cls(read, [(rows["status"] == index.WRITTEN).to_numpy(bool) for rows in parts])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def where(
        self, column: str, condition: Callable[["pd.Series[Any]"], "pd.Series[bool]"]
    ) -> "IndexRows":
        chosen = [mask.copy() for mask in self._chosen]
        for mask, rows in zip(chosen, self.parts([column]), strict=True):
            mask[np.flatnonzero(mask)] = condition(rows[column]).to_numpy(bool)
        return IndexRows(self._read_parts, chosen)

    def parts(self, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
        return self._read(range(len(self._chosen)), columns)

    def take(self, numbers: npt.ArrayLike, columns: Sequence[str]) -> pd.DataFrame:
        """Those rows, in that order. Only the parts that hold them are read."""
        wanted = np.asarray(numbers, np.int64)
        holders = np.unique(np.searchsorted(self._starts, wanted, "right") - 1).tolist() or [0]
        found = [rows[rows.index.isin(wanted)] for rows in self._read(holders, columns)]
        return pd.concat(found).loc[wanted]

    def sample(self, count: int, columns: Sequence[str]) -> pd.DataFrame:
        """The same rows each time."""
        return self.take(np.random.RandomState(0).permutation(len(self))[:count], columns)

    def shuffled(self, columns: Sequence[str], seed: int) -> Iterator[pd.DataFrame]:
        """The parts, with each row's `rank` in a random order of them all."""
        ranks = np.arange(len(self), dtype=np.min_scalar_type(len(self)))
        np.random.default_rng(seed).shuffle(order := ranks.copy())
        ranks[order] = ranks.copy()
        del order
        return (rows.assign(rank=ranks[rows.index]) for rows in self.parts(columns))

    def image_sizes(self) -> Counter[tuple[int, int]]:
        """How many have each width and height, in the order of their first rows."""
        sizes: Counter[tuple[int, int]] = Counter()
        for rows in self.parts(["width", "height"]):
            rows = rows[rows["width"] > 0]
            sizes.update(zip(rows["width"].tolist(), rows["height"].tolist(), strict=True))
        return sizes

    def _read(self, numbers: Sequence[int], columns: Sequence[str]) -> Iterator[pd.DataFrame]:
        for number, part in zip(numbers, self._read_parts(numbers, columns), strict=True):
            rows = index.filled(part.filter(self._chosen[number]))
            yield rows.set_axis(pd.RangeIndex(*self._starts[number : number + 2]))


def in_turns(rows: pd.DataFrame) -> pd.DataFrame:
    """Rows by `rank`, each with its `turn`: how many of its label come before it."""
    rows = rows.sort_values("rank")
    return rows.assign(turn=rows.groupby("label", sort=False).cumcount())

"""Array types, and what NumPy lacks for runs, graphs, and columns of few distinct texts."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd

from foldpack.records.format.rows import TEXT

# What there is one of for each row has 32 bits, and is widened before it's multiplied.
Ints = npt.NDArray[np.signedinteger[Any]]
Floats = npt.NDArray[np.float64]
Mask = npt.NDArray[np.bool_]
Hashes = npt.NDArray[np.uint64]


_AT_ONCE = 1 << 16


def stretches(length: int) -> Iterator[slice]:
    """Cut a long array, so that what is worked out on the way stays small."""
    return (slice(start, start + _AT_ONCE) for start in range(0, length, _AT_ONCE))


def none(length: int) -> Ints:
    """A -1 for each row. It takes no memory, and can't be written to."""
    return np.broadcast_to(np.int32(-1), length)


def numbered(length: int) -> Ints:
    return np.arange(length, dtype=np.int32)


def where(chosen: Mask) -> Ints:
    return numbered(len(chosen))[chosen]


def ranks_in_runs(lengths: Ints) -> Ints:
    """0, 1, 2 … within each of consecutive runs: [2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def run_lengths(ordered: Ints | Hashes) -> Ints:
    """The length of each run of equal values."""
    ends = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    return np.diff(ends, prepend=0, append=len(ordered)) if len(ordered) else ends


def gather(starts: Ints, chosen: Ints) -> tuple[Ints, Ints]:
    """For ragged lists that begin at `starts`: each entry's place in `chosen`, and its index."""
    lengths = starts[chosen + 1] - starts[chosen]
    owner = np.repeat(np.arange(len(chosen)), lengths)
    return owner, starts[chosen][owner] + ranks_in_runs(lengths)


def tally(first: Ints, second: Ints, shape: tuple[int, int]) -> Ints:
    """Count each pair of codes."""
    return np.bincount(paired(first, second, shape[1]), minlength=shape[0] * shape[1]).reshape(
        shape
    )


def paired(first: Ints, second: Ints, count: int) -> Ints:
    """One number for two, of which the second is below `count`."""
    pairs = first.astype(np.int64)
    pairs *= count
    pairs += second
    return pairs


def connect(roots: Ints, left: Ints, right: Ints) -> Ints:
    """Merge components along edges. `roots` gives each node the lowest node of its component."""
    roots = roots.copy()
    while (apart := roots[left] != roots[right]).any():
        left, right = roots[left[apart]], roots[right[apart]]
        np.minimum.at(roots, np.maximum(left, right), np.minimum(left, right))
        while not np.array_equal(above := roots[roots], roots):
            roots = above
    return roots


def components(*keys: Ints) -> Ints:
    """Give each row the lowest row that it reaches through equal keys. A key of -1 links none."""
    roots = numbered(len(keys[0]))
    for key in keys:
        keyed = where(key >= 0)
        one_row = np.zeros(key.max(initial=-1) + 1, np.int32)
        one_row[key[keyed]] = keyed
        roots = connect(roots, keyed, one_row[key[keyed]])
    return roots


def in_order_met(codes: Ints) -> Ints:
    """Renumber codes from 0 in order of first appearance."""
    first = np.full(codes.max(initial=-1) + 1, len(codes), np.int32)
    np.minimum.at(first, codes, numbered(len(codes)))
    first = first[codes]
    numbers: Ints = np.cumsum(first == numbered(len(codes)), dtype=np.int32) - 1
    return numbers[first]


def shared(codes: Ints) -> Ints:
    """Replace with -1 each code that only one row has."""
    if codes.max(initial=-1) < 0:
        return none(len(codes))
    return np.where((np.bincount(codes + 1) > 1)[codes + 1], codes, -1).astype(np.int32, copy=False)


def varied(codes: Ints, values: Ints) -> Mask:
    """The rows whose code, unless it's -1, goes with more than one value."""
    one_value = np.zeros(codes.max(initial=-1) + 2, values.dtype)
    one_value[codes] = values
    differs = np.zeros(len(one_value), bool)
    differs[codes[values != one_value[codes]]] = True
    differs[-1] = False
    return differs[codes]


def as_coded(codes: Ints, texts: Sequence[str]) -> pd.Series:
    """A column from each row's place among some distinct texts."""
    kind = pd.CategoricalDtype(pd.Index(texts, dtype=TEXT))
    return pd.Series(pd.Categorical.from_codes(codes, dtype=kind, validate=False))


def coded(column: pd.Series) -> tuple[Ints, list[str]]:
    """Number the distinct texts of a column in order of first appearance."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        codes, distinct = column.factorize()
        return codes.astype(np.int32), list(map(str, distinct.tolist()))
    given, texts = column.array.codes, column.cat.categories
    first = np.full(len(texts), len(given), np.int32)
    np.minimum.at(first, given, numbered(len(given)))
    used = np.argsort(first)[: np.count_nonzero(first < len(given))]
    first[used] = numbered(len(used))
    return first[given], texts[used].tolist()


def distinct(column: pd.Series) -> list[str]:
    return coded(column)[1]


def places(column: pd.Series, among: Sequence[str]) -> Ints:
    """Where each row's text stands in a list, or -1."""
    codes, texts = coded(column)
    place = {text: at for at, text in enumerate(among)}
    found = np.array([place.get(text, -1) for text in texts], np.int32)
    return found[codes] if found.max(initial=-1) >= 0 else none(len(codes))


def one_by_one(column: "pd.Series[str]", rows: Ints) -> Iterator[str]:
    """Quicker than iterating over Arrow's strings, and smaller than a list of them all."""
    for stretch in stretches(len(rows)):
        yield from column.array.take(rows[stretch]).to_numpy(object)

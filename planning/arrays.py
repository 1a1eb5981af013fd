"""Array types, and operations on runs and graphs that NumPy lacks."""

import numpy as np
import numpy.typing as npt

Ints = npt.NDArray[np.int64]
Floats = npt.NDArray[np.float64]
Mask = npt.NDArray[np.bool_]
Hashes = npt.NDArray[np.uint64]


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
    return np.bincount(first * shape[1] + second, minlength=shape[0] * shape[1]).reshape(shape)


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
    roots = np.arange(len(keys[0]))
    for key in keys:
        keyed = np.flatnonzero(key >= 0)
        one_row = np.zeros(key.max(initial=-1) + 1, np.int64)
        one_row[key[keyed]] = keyed
        roots = connect(roots, keyed, one_row[key[keyed]])
    return roots


def shared(codes: Ints) -> Ints:
    """Replace with -1 each code that only one row has."""
    return np.where(np.bincount(codes + 1)[codes + 1] > 1, codes, -1)

"""The search for perceptual hashes that differ in at most four bits.

Cut the bits into six blocks: two such hashes agree on at least two whole blocks. So only hashes
that share a bucket, under one of the 15 pairs of blocks, are compared. A crowded bucket is cut
again, along the bits that vary within it.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from foldpack.planning.arrays import Hashes, Ints, Mask, connect, ranks_in_runs, run_lengths

DISTANCE = 4
_CROWDED = 96  # a larger bucket is quicker searched alone than in step with the others
_FEW = 512  # up to here, comparing every pair is quicker than sorting 15 times


def near_sets(hashes: Hashes) -> Ints:
    """Give one code to hashes that a chain of near pairs connects."""
    distinct, inverse = np.unique(hashes, return_inverse=True)
    return _search(distinct, np.arange(len(distinct)))[inverse]


def _near(differences: Hashes) -> Mask:
    for _ in range(DISTANCE):
        differences &= differences - np.uint64(1)  # clears the lowest bit that is set
    return np.equal(differences, 0)


def _search(hashes: Hashes, roots: Ints) -> Ints:
    if len(hashes) <= _FEW:
        left, right = np.nonzero(_near(hashes[:, None] ^ hashes) & (roots[:, None] < roots))
        return connect(roots, left, right)
    for mask in _block_pairs(hashes):
        if not roots.any():
            break
        keys = hashes & mask
        order = np.argsort(keys)
        lengths = run_lengths(keys[order])
        roots = _search_small_buckets(hashes, roots, order, lengths)
        roots = _search_crowded_buckets(hashes, roots, order, lengths)
    return roots


def _block_pairs(hashes: Hashes) -> Iterator[np.uint64]:
    varying = int(np.bitwise_or.reduce(hashes ^ hashes[0]))
    bits = [1 << place for place in range(64) if varying >> place & 1]
    # Interleaved, because neighbouring bits of a perceptual hash tend to agree.
    blocks = [sum(bits[first :: DISTANCE + 2]) for first in range(DISTANCE + 2)]
    return (np.uint64(one | other) for one, other in combinations(blocks, 2))


def _search_small_buckets(hashes: Hashes, roots: Ints, order: Ints, lengths: Ints) -> Ints:
    """Compare each hash with the one before it in its bucket, then two before, and so on."""
    before = ranks_in_runs(lengths) * np.repeat(lengths <= _CROWDED, lengths)
    ordered, places = hashes[order], np.flatnonzero(before)
    for step in range(1, before.max() + 1):
        places = places[before[places] >= step]
        found = places[_near(ordered[places] ^ ordered[places - step])]
        if len(found):
            roots = connect(roots, order[found], order[found - step])
    return roots


def _search_crowded_buckets(hashes: Hashes, roots: Ints, order: Ints, lengths: Ints) -> Ints:
    crowded = lengths > _CROWDED
    left, right = [], []
    for end, length in zip(np.cumsum(lengths)[crowded], lengths[crowded], strict=True):
        bucket = order[end - length : end]
        _, first, inverse = np.unique(roots[bucket], return_index=True, return_inverse=True)
        if len(first) > 1:
            left.append(bucket)
            right.append(bucket[_search(hashes[bucket], first[inverse])])
    return connect(roots, np.concatenate(left), np.concatenate(right)) if left else roots

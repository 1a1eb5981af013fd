"""The search for fingerprints of the same picture.

The distance between two is 1 less their cosine, at the best of the eight mirrorings and turns.
Look-alikes, such as X-rays or products on white, are close too, but to many others as well. So
two are copies if they are far closer to each other than either is to its tenth neighbour.

All sums are of whole numbers that a float holds exactly, so no answer depends on the processor.
"""

import hashlib
import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from foldpack.planning.arrays import Ints, connect, numbered, stretches, where
from foldpack.planning.queries import Rows, query
from foldpack.records.cores import threads, usable_cores
from foldpack.records.format.rows import FLAT, TEXT
from foldpack.records.images.similarity import WAVES, strengths_of

Vectors = NDArray[np.int16]
NEAR = "nearly the same picture"

_LENGTH = 2048  # of a vector, so that a distance is a whole number of 1 / _ONE
_ONE = _LENGTH**2
_SAME = int(0.004 * _ONE)  # what resizing and recompressing come to
# Up to each distance, how many times as far the tenth neighbour must be.
_CLOSE, _CLOSE_RATIO, _LOOSE, _LOOSE_RATIO = int(0.05 * _ONE), 4, int(0.1 * _ONE), 7
_NEIGHBOURS = 10
# So many files that are all but the same would harm the folds, and are rather a still scene.
_SCENE_FILES, _SCENE_SHARE = 100, 0.05

_FEW = 2048  # up to here, every pair is compared
_BLOCK, _AT_ONCE = 64, 32
_FIRST_ORDERS, _ORDERS = range(2), range(2, 10)
_BITS = 32

_SWAPPED = [WAVES.index(wave[::-1]) for wave in WAVES]
_EDGES = np.cumsum([0, *np.bincount([down % 2 * 2 + across % 2 for down, across in WAVES])])
_ALIKE = list(itertools.starmap(slice, itertools.pairwise(_EDGES)))  # under mirroring
_SLOW = np.array([at for at, wave in enumerate(WAVES) if sum(wave) <= 9])


def among(rows: Rows, look_alikes: bool = False) -> pd.DataFrame:
    """Links between the rows' digests, in the columns of `DescriptorFiles.links`.

    The rows have `sha256`, `fingerprint` and `active`, which is false for a removed image.
    """
    distinct = query(
        """
        SELECT sha256, fingerprint FROM rows WHERE fingerprint NOT IN ($flat, '')
        GROUP BY ALL ORDER BY bool_or(active) DESC, sha256, fingerprint
        """,
        rows=rows,
        flat=FLAT,
    )
    digests, vectors = [], bytearray()
    for batch in distinct.batches(_FEW * 8):
        digests += batch["sha256"].chunks
        vectors += vectors_of(batch["fingerprint"].to_pylist()).tobytes()
    links = search(np.frombuffer(vectors, np.int16).reshape(-1, len(WAVES)), look_alikes)
    known = pd.array(pa.chunked_array(digests, pa.large_string()), TEXT)
    return links.assign(one=known.take(links["one"]), other=known.take(links["other"]), edit=NEAR)


def vectors_of(fingerprints: list[str]) -> Vectors:
    strengths = strengths_of(fingerprints)
    lengths = np.sqrt(np.square(strengths).sum(axis=1, keepdims=True, dtype=np.float64))
    return np.asarray(np.rint(strengths * (_LENGTH / lengths)), np.int16)


def search(vectors: Vectors, look_alikes: bool = False) -> pd.DataFrame:
    """Pairs of rows, as `one` and `other`.

    A link isn't `whole`, and so can't gather a crowd, if its ends differ or are of a still scene.
    With `look_alikes` those are linked as well, which shows a wider search where the crowds are.
    """
    # Many copies of one picture would hide among themselves, so one goes on for them all.
    everyone = numbered(len(vectors))
    distances, others = _neighbours(vectors, everyone, _FIRST_ORDERS, _SAME)
    one, rank = np.nonzero(distances < _SAME)
    picture = connect(everyone, one, others[one, rank])

    firsts = where(picture == everyone)
    distances, others = _neighbours(vectors, firsts, _ORDERS, _LOOSE * _LOOSE_RATIO)
    one, rank = np.nonzero(distances < _LOOSE)
    distance, other, tenth = distances[one, rank], others[one, rank], distances[:, -1]
    same = distance < _SAME
    picture = connect(picture, firsts[one[same]], firsts[other[same]])
    ratio = np.where(distance < _CLOSE, _CLOSE_RATIO, _LOOSE_RATIO)
    crowded = np.minimum(tenth[one], tenth[other])
    linked = ~same & ((distance * ratio < crowded) | (crowded < _CLOSE) & look_alikes)
    pairs = np.unique(np.sort(firsts[np.stack([one[linked], other[linked]])], axis=0), axis=1)

    copies = where(picture != everyone)
    one = np.concatenate([picture[copies], pairs[0]])
    other = np.concatenate([copies, pairs[1]])
    is_scene = np.bincount(picture)[picture] > max(_SCENE_FILES, _SCENE_SHARE * len(vectors))
    whole = (picture[one] == picture[other]) & ~is_scene[one]
    return pd.DataFrame({"one": one, "other": other, "whole": whole})


def _neighbours(vectors: Vectors, rows: Ints, orders: range, limit: int) -> tuple[Ints, Ints]:
    """For each of `rows`, the distances to its nearest, up to `limit`, and their places there."""
    blank = limit << 32
    nearest = np.full((len(rows), _NEIGHBOURS), blank)  # a distance and a place in each number

    def meet(blocks: Ints) -> None:
        size, members = blocks.shape[1], blocks.ravel()
        distances = _distances(vectors[rows[blocks]].astype(np.float32))
        distances[:, range(size), range(size)] = limit
        distances = distances.reshape(-1, size)
        at = np.flatnonzero(distances.min(axis=1) < nearest[members, -1] >> 32)
        found = distances[at].astype(np.int64) << 32 | blocks[at // size]
        found = np.sort(np.hstack([nearest[members[at]], found]))[:, : 2 * _NEIGHBOURS]
        found[:, 1:][found[:, 1:] == found[:, :-1]] = blank  # met before
        nearest[members[at]] = np.sort(found)[:, :_NEIGHBOURS]

    with threads(usable_cores()) as pool:
        for apart in _blocks(vectors, rows, orders):
            list(pool.map(meet, apart))
    return (nearest >> 32).astype(np.int32), nearest.astype(np.int32)


def _distances(blocks: NDArray[np.float32]) -> NDArray[np.float32]:
    """Between all the vectors within each block. Mirrorings differ in the signs of four sums."""
    best = np.zeros((), np.float32)
    columns = np.ascontiguousarray(blocks.transpose(0, 2, 1))
    for others in (columns, columns[:, _SWAPPED]):
        neither, across, down, both = (blocks[:, :, part] @ others[:, part] for part in _ALIKE)
        neither += np.maximum(np.abs(across + down) + both, np.abs(across - down) - both)
        best = np.maximum(best, neither)
    # Rounding has left the lengths a little uneven.
    halves = np.floor(np.einsum("bij,bij->bi", blocks, blocks) / 2)
    return np.asarray(np.maximum(halves[:, :, None] + halves[:, None, :] - best, 0))


def _blocks(vectors: Vectors, rows: Ints, orders: range) -> Iterator[list[Ints]]:
    """Runs of places in `rows`, from each of several orders that put like with like.

    An order sorts by the side of each of some random planes on which a vector lies.
    No place comes twice in one list, so threads can share it.
    """
    if len(rows) <= _FEW:
        yield [numbered(len(rows))[None]] if len(rows) else []
        return
    noise = b"".join(hashlib.shake_128(bytes([n])).digest(_BITS * len(_SLOW)) for n in orders)
    planes = np.frombuffer(noise, np.int8).reshape(-1, len(_SLOW)).T.astype(np.float32)
    sample = _unturned(vectors[rows[:: len(rows) // _FEW]])
    middles = np.median(sample @ planes, axis=0)
    sides = (_unturned(vectors[rows[some]]) @ planes > middles for some in stretches(len(rows)))
    for keys in np.vstack([np.packbits(some, axis=1) for some in sides]).view(">u4").T:
        order = np.argsort(keys, kind="stable")
        blocks = order[: len(order) - len(order) % _BLOCK].reshape(-1, _BLOCK)
        yield [blocks[start : start + _AT_ONCE] for start in range(0, len(blocks), _AT_ONCE)]
        yield [order[None, -_BLOCK:]]


def _unturned(vectors: Vectors) -> NDArray[np.float32]:
    """What no mirroring or turn changes of the slowest waves, which copies keep best."""
    one, other = (np.abs(vectors[:, waves]) for waves in (_SLOW, np.take(_SWAPPED, _SLOW)))
    is_first = np.take(_SWAPPED, _SLOW) >= _SLOW
    return np.where(is_first, np.maximum(one, other), np.minimum(one, other)).astype(np.float32)

"""Each image's likeliest copies: those whose keypoints have the nearest codes to its own.

Distances are whole numbers and the index is built in one order, so the answer depends neither on
the processor nor on the number of threads.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import faiss
import numpy as np
from faiss.contrib.ivf_tools import add_preassigned

from foldpack.planning.arrays import Ints, ranks_in_runs, run_lengths
from foldpack.records.images.descriptors import CODE_BYTES, Codes, mirrored

INDEXED = 64  # of each image's keypoints, the boldest first
_CANDIDATES = 5
_NEIGHBOURS = 10  # of each code
_PER_LIST, _LISTS_SEARCHED = 128, 16
# A logo on every image fills a few lists, and reading those whole would be comparing all pairs.
_LONGEST_LIST = 1024
_IMAGES_AT_ONCE = 256


def candidates(codes: Codes, owners: Ints, first_new: int) -> Ints:
    """Distinct pairs of images, the lower number first, for the images from `first_new` on.

    `owners` has the image of each code, in ascending order.
    """
    found = [np.empty((0, 2), np.int64)]
    if len(owners) and owners[-1] >= first_new:
        index = _index(codes, owners)
        found += (_votes(index, codes[part], owners[part]) for part in _batches(owners, first_new))
    return np.unique(np.sort(np.concatenate(found), axis=1), axis=0)


@contextmanager
def one_thread() -> Iterator[None]:
    """For building a graph index, which several threads would link differently each time."""
    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(threads)


def _index(codes: Codes, owners: Ints) -> faiss.IndexBinaryIVF:
    """Lists grow in number with the codes, so that a search takes about as long at any size."""
    centres = faiss.IndexBinaryHNSW(8 * CODE_BYTES, 16)
    centres.hnsw.efSearch = 24
    with one_thread():
        centres.add(codes[:: _PER_LIST - 1])  # an odd step, to take keypoints of every rank
    index = faiss.IndexBinaryIVF(centres, 8 * CODE_BYTES, centres.ntotal)
    index.is_trained, index.nprobe = True, _LISTS_SEARCHED
    lists = centres.search(codes, 1)[1].ravel()
    order = np.argsort(lists, kind="stable")
    lists[order[ranks_in_runs(run_lengths(lists[order])) >= _LONGEST_LIST]] = -1
    add_preassigned(index, codes, lists, owners)
    return index


def _batches(owners: Ints, first: int) -> Iterator[slice]:
    for start in range(first, owners[-1] + 1, _IMAGES_AT_ONCE):
        yield slice(*np.searchsorted(owners, [start, start + _IMAGES_AT_ONCE]))


def _votes(index: faiss.IndexBinaryIVF, codes: Codes, owners: Ints) -> Ints:
    """A code votes for an image by how much nearer it is than the code's last neighbour.

    So a pattern that many images have gives little weight to any of them.
    """
    distances, images = index.search(np.vstack([codes, mirrored(codes)]), _NEIGHBOURS)
    askers = np.broadcast_to(np.tile(owners, 2)[:, None], images.shape)
    distances = np.where(images >= 0, distances, 0)
    weights = distances.max(axis=1, keepdims=True) - distances
    repeats = np.tril(images[:, :, None] == images[:, None, :], -1).any(axis=2)
    counted = (images >= 0) & (images != askers) & ~repeats & (weights > 0)
    pairs, which = np.unique(askers[counted] << 32 | images[counted], return_inverse=True)
    pairs = pairs[np.lexsort((-np.bincount(which, weights[counted]), pairs >> 32))]
    best = pairs[ranks_in_runs(run_lengths(pairs >> 32)) < _CANDIDATES]
    return np.stack(np.divmod(best, 1 << 32), axis=1)

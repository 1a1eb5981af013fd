"""Labels that look wrong, because the images that a model finds most alike have another."""

from dataclasses import dataclass

import faiss
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from foldpack.planning.arrays import Floats, Ints
from foldpack.planning.duplicates.edited.search import one_thread
from foldpack.views.audit import SUSPECT, findings

_NEIGHBOURS = 20
_WARMTH = 0.05  # a neighbour that is less alike by this much counts 1/e as much
_LEAST_CLASS = 6  # a smaller class would be outvoted however right its labels
_LEAST_LEAD = 0.3  # of the other label's share of the vote over the row's own
_LEAST_EVIDENCE = 1.0
_RARE = 0.005  # no class is taken to be a rarer neighbour than this
_AT_ONCE = 10_000


@dataclass(frozen=True)
class Suspects:
    found: pd.DataFrame
    agreement: float  # the share of all labels that their neighbours bear out


def check(labels: pd.Series, sets: Ints, vectors: NDArray[np.float16]) -> Suspects | None:
    """None if there are too few labelled images to vote."""
    at = np.flatnonzero(labels != "")
    codes, classes = pd.factorize(labels.iloc[at])
    # A row's own copies would only repeat its label, so each set votes once, and not on itself.
    picture = np.where(sets[at] >= 0, sets[at], at)
    voters = np.sort(np.unique(picture, return_index=True)[1])
    is_judged = (np.bincount(codes[voters], minlength=len(classes)) >= _LEAST_CLASS)[codes]
    if len(voters) <= _NEIGHBOURS or not is_judged.any():
        return None
    near, shares = _neighbours(vectors[at], voters, picture)
    theirs = codes[near]
    support = np.column_stack([(shares * (theirs == one[:, None])).sum(1) for one in theirs.T])
    rival = np.where(theirs == codes[:, None], 0, support)
    other = near[np.arange(len(at)), rival.argmax(axis=1)]
    lead = rival.max(axis=1) - (shares * (theirs == codes[:, None])).sum(axis=1)
    evidence = _evidence(codes, codes[other], theirs, shares)
    doubted = np.flatnonzero(is_judged & (lead >= _LEAST_LEAD) & (evidence >= _LEAST_EVIDENCE))
    doubted = doubted[np.argsort(-evidence[doubted], kind="stable")]
    others = other[doubted]
    details = [
        f"a model's suggestion: {count} of the {_NEIGHBOURS} most alike images have that label"
        for count in (theirs[doubted] == codes[others, None]).sum(axis=1)
    ]
    listed = findings(SUSPECT, at[doubted], details, at[others], classes[codes[others]].tolist())
    return Suspects(listed, float((lead[is_judged] < 0).mean()))


def _neighbours(vectors: NDArray[np.float16], voters: Ints, picture: Ints) -> tuple[Ints, Floats]:
    """Each row's nearest voters, and their shares of its vote."""
    index = faiss.index_factory(vectors.shape[1], "HNSW32,SQfp16", faiss.METRIC_INNER_PRODUCT)
    faiss.ParameterSpace().set_index_parameter(index, "efSearch", 64)
    with one_thread():
        for start in range(0, len(voters), _AT_ONCE):
            index.add(vectors[voters[start : start + _AT_ONCE]].astype(np.float32))
    answers = [
        index.search(vectors[start : start + _AT_ONCE].astype(np.float32), _NEIGHBOURS + 1)
        for start in range(0, len(vectors), _AT_ONCE)
    ]
    likeness, found = map(np.concatenate, zip(*answers, strict=True))
    likeness[(found < 0) | (picture[voters[found]] == picture[:, None])] = -np.inf
    best = np.argsort(-likeness, axis=1, kind="stable")[:, :_NEIGHBOURS]
    weights = np.exp((np.take_along_axis(likeness, best, 1).astype(np.float64) - 1) / _WARMTH)
    shares = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    return voters[np.take_along_axis(found, best, 1)], shares


def _evidence(own: Ints, other: Ints, theirs: Ints, shares: Floats) -> Floats:
    """How much more usual such neighbours are for the other class, as a logarithm.

    A shirt among T-shirts says little if the model often mixes the two. Among sandals it says much.
    """
    sizes = np.bincount(own)
    pairs, which = np.unique((own[:, None] * len(sizes) + theirs).ravel(), return_inverse=True)
    usual = np.bincount(which, shares.ravel()) / sizes[pairs // len(sizes)]

    def fit(classes: Ints) -> Floats:
        wanted = classes[:, None] * len(sizes) + theirs
        place = np.searchsorted(pairs, wanted).clip(max=len(pairs) - 1)
        rates = np.where(pairs[place] == wanted, usual[place], 0)
        total: Floats = (shares * np.log(rates + _RARE)).sum(axis=1)
        return total

    return fit(other) - fit(own)

"""Labels that look wrong, because the images that a model finds most alike have another."""

from dataclasses import dataclass

import faiss
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from foldpack.planning.arrays import Ints
from foldpack.planning.duplicates.edited.search import one_thread
from foldpack.views.audit.findings import SUSPECT, findings

NEIGHBOURS = 10
_LEAST_CLASS = 6  # a smaller class would be outvoted however right its labels
_LEAST_LEAD = 0.5  # of the other label's share of the vote over the row's own
_WARMTH = 0.1  # a neighbour that is less alike by this much counts 1/e as much
_AT_ONCE = 10_000


@dataclass(frozen=True)
class Suspects:
    found: pd.DataFrame
    agreement: float  # the share of all labels that their neighbours bear out


def check(labels: pd.Series, sets: Ints, vectors: NDArray[np.float16]) -> Suspects | None:
    """None if there are too few labelled images to vote."""
    at = np.flatnonzero(labels != "")
    if len(at) <= 2 * NEIGHBOURS:
        return None
    codes, classes = pd.factorize(labels.iloc[at])
    # A row's own copies would only repeat its label, so each set is indexed once, by its first.
    picture = np.where(sets[at] >= 0, sets[at], at)
    voters = np.sort(np.unique(picture, return_index=True)[1])
    index = _index(vectors, at[voters])
    is_judged = np.bincount(codes[voters], minlength=len(classes)) >= _LEAST_CLASS
    parts = []
    for start in range(0, len(at), _AT_ONCE):
        asking = np.arange(start, min(start + _AT_ONCE, len(at)))
        likeness, found = index.search(vectors[at[asking]].astype(np.float32), NEIGHBOURS + 1)
        near = voters[found]
        counts = (found >= 0) & (picture[near] != picture[asking, None])
        counts &= counts.cumsum(axis=1) <= NEIGHBOURS
        weights = np.exp(np.where(counts, likeness - 1, -np.inf) / _WARMTH)
        parts.append(_vote(codes, asking, near, weights))
    votes = pd.concat(parts, ignore_index=True).assign(at=at)[is_judged[codes]]
    if votes.empty:
        return None
    doubted = votes[votes["lead"] >= _LEAST_LEAD].sort_values(
        "lead", ascending=False, kind="stable"
    )
    details = [
        f"a model's suggestion: {count} of the {total} most alike images have that label"
        for count, total in zip(doubted["count"], doubted["total"], strict=True)
    ]
    others = doubted["other"].to_numpy()
    suggested = classes[codes[others]].tolist()
    listed = findings(SUSPECT, doubted["at"], details, at[others], suggested)
    return Suspects(listed, float((votes["lead"] < 0).mean()))


def _index(vectors: NDArray[np.float16], chosen: Ints) -> faiss.Index:
    index = faiss.index_factory(vectors.shape[1], "HNSW32,SQfp16", faiss.METRIC_INNER_PRODUCT)
    faiss.ParameterSpace().set_index_parameter(index, "efSearch", 64)
    with one_thread():
        for start in range(0, len(chosen), _AT_ONCE):
            index.add(vectors[chosen[start : start + _AT_ONCE]].astype(np.float32))
    return index


def _vote(codes: Ints, asking: Ints, near: Ints, weights: NDArray[np.float32]) -> pd.DataFrame:
    """For each row: the nearest neighbour with its best other label, and that label's lead."""
    shares = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)
    theirs, rows = codes[near], np.arange(len(asking))
    is_own, alike = theirs == codes[asking, None], theirs[:, :, None] == theirs[:, None, :]
    support = (alike * shares[:, None, :]).sum(axis=2) * (~is_own & (shares > 0))
    best = support.argmax(axis=1)
    return pd.DataFrame(
        {
            "other": near[rows, best],
            "lead": support[rows, best] - (shares * is_own).sum(axis=1),
            "count": (alike[rows, best] & (shares > 0)).sum(axis=1),
            "total": (shares > 0).sum(axis=1),
        }
    )

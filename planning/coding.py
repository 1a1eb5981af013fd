"""Columns of few distinct texts, held as a small number for each row."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Ints, none, numbered, stretches
from foldpack.records.format.rows import TEXT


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

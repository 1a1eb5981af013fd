"""`foldpack.write`, whose result shows itself as an opened dataset does."""

import functools
from collections.abc import Callable
from typing import ParamSpec

from foldpack.datasets import Dataset
from foldpack.records import writing
from foldpack.records.reading import dataset

P = ParamSpec("P")


def _showable(make: Callable[P, dataset.VersionReader]) -> Callable[P, Dataset]:
    @functools.wraps(make)
    def made(*args: P.args, **keywords: P.kwargs) -> Dataset:
        return Dataset(make(*args, **keywords).path)

    return made


write = _showable(writing.write)

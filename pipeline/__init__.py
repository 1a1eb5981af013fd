"""Labelled images to cross-validation-ready TFRecords, with Apache Beam.

result = foldpack.convert("train.csv", images="train_images", output="out", folds=5)
train, val = foldpack.open("out").load(val_fold=0, batch_size=32, size=456)
"""

from functools import partial
from typing import TYPE_CHECKING

from foldpack.records import lazy
from foldpack.records.errors import (
    ConflictError,
    DamageError,
    FoldpackError,
    InputError,
    StorageError,
)

__version__ = "2.0.0"

if TYPE_CHECKING:
    from foldpack.conversion import convert
    from foldpack.datasets import open_dataset as open
    from foldpack.dry_run import assign_folds
    from foldpack.records.steps.step import Reject, Sample, Step
    from foldpack.summary import Result
    from foldpack.writing import write
else:
    __getattr__ = partial(lazy.attribute, __name__)

__all__ = [
    "ConflictError",
    "DamageError",
    "FoldpackError",
    "InputError",
    "Reject",
    "Result",
    "Sample",
    "Step",
    "StorageError",
    "assign_folds",
    "convert",
    "open",
    "write",
]


def __dir__() -> list[str]:
    return __all__

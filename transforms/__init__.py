"""The six stages, for use in a Beam pipeline of your own. See docs/guides/beam.md."""

from functools import partial
from typing import TYPE_CHECKING

from foldpack.records import lazy

if TYPE_CHECKING:
    from foldpack.transforms.assign_folds import AssignFolds
    from foldpack.transforms.decode_and_encode import DecodeImage, EncodeJpeg
    from foldpack.transforms.job import Job
    from foldpack.transforms.read_labels import ReadLabels
    from foldpack.transforms.to_example import KeyByFold, ToExample
    from foldpack.transforms.write_to_tfrecord import WriteToTFRecordByFold
else:
    __getattr__ = partial(lazy.attribute, __name__)

__all__ = [
    "AssignFolds",
    "DecodeImage",
    "EncodeJpeg",
    "Job",
    "KeyByFold",
    "ReadLabels",
    "ToExample",
    "WriteToTFRecordByFold",
]

"""The six stages, for use in a Beam pipeline of your own. See docs/guides/beam.md."""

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
    __getattr__ = lazy.exports(
        __name__,
        {
            "AssignFolds": "assign_folds",
            "DecodeImage": "decode_and_encode",
            "EncodeJpeg": "decode_and_encode",
            "Job": "job",
            "KeyByFold": "to_example",
            "ReadLabels": "read_labels",
            "ToExample": "to_example",
            "WriteToTFRecordByFold": "write_to_tfrecord",
        },
    )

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

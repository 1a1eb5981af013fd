"""Anyone's TFRecords: finding them, streaming them, and working out what they hold."""

from foldpack.records.reading.foreign.files import (
    compression_of,
    find_all,
    find_files,
    holds_tfrecords,
    own_version,
    read_file,
)
from foldpack.records.reading.foreign.layout import ImageLayout, image_file
from foldpack.records.reading.foreign.reader import Reader, Record, verify_files
from foldpack.records.reading.foreign.roles import Hints, Roles

__all__ = [
    "Hints",
    "ImageLayout",
    "Reader",
    "Record",
    "Roles",
    "compression_of",
    "find_all",
    "find_files",
    "holds_tfrecords",
    "image_file",
    "own_version",
    "read_file",
    "verify_files",
]

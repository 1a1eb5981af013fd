"""A quick guess at whether a job's rows make one part."""

import os

from foldpack.planning.spreading.shelf import rows_per_part
from foldpack.records import storage
from foldpack.records.storage import archives

_BYTES_PER_ROW = 80  # of a table with long lines


def is_small(source: str, records_before: int) -> bool:
    """It's no for a pattern, or a folder in a bucket, where looking costs more than it saves."""
    most = rows_per_part()
    if records_before > most:
        return False
    if archives.SUFFIX.search(source):  # whose directory one process holds anyway
        return True
    if file := storage.stat(source):
        return file.size <= most * _BYTES_PER_ROW and storage.read(source).count(b"\n") <= most + 1
    for _, _, names in os.walk(source):
        if (most := most - len(names)) < 0:
            return False
    return os.path.isdir(source)

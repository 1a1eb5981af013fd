"""Temporary folders. A launcher needs one before it has imported anything slow."""

import tempfile

from foldpack.records.errors import StorageError


def no_room(cause: object) -> StorageError:
    return StorageError(
        f"can't keep temporary files in {tempfile.gettempdir()}: {cause}\n"
        "  make room there, or set TMPDIR to another folder"
    )


def temporary_folder() -> "tempfile.TemporaryDirectory[str]":
    try:
        return tempfile.TemporaryDirectory(prefix="foldpack-")
    except OSError as error:
        raise no_room(error.strerror) from error

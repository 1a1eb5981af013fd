"""Putting an export in the place of an earlier one, and sparing the files that others added."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from foldpack.records import storage
from foldpack.records.errors import InputError

_LISTING, _STAGE = ".foldpack-files", ".foldpack-partial"
# Ultralytics would take these for the new labels and pixels.
_CACHES = ("labels/*.cache", "images/*/*.npy")


@contextlib.contextmanager
def replacing(folder: str) -> Iterator[Path]:
    """Give an empty folder to write in. The earlier export stays whole until that has succeeded."""
    if storage.is_remote(folder):
        raise InputError("--as writes to a disk, where trainers read: give a folder as --output")
    storage.check_writable(folder)
    root, stage, listing = Path(folder), Path(folder, _STAGE), Path(folder, _LISTING)
    shutil.rmtree(stage, ignore_errors=True)
    if root.exists() and not listing.exists() and any(root.iterdir()):
        raise InputError(f"{storage.shown(folder)} holds other files: give a new --output")
    stage.mkdir(parents=True)
    try:
        yield stage
        for cache in (file for pattern in _CACHES for file in root.glob(pattern)):
            cache.unlink()
        _remove_listed(listing)
        with listing.open("wb") as lines:
            lines.writelines(os.fsencode(f"{name}\n") for name in _entries(stage))
        _move(stage, root)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _entries(folder: Path, start: str = "") -> Iterator[str]:
    """Each folder comes after what is in it."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _entries(Path(entry), f"{start}{entry.name}/")
            yield start + entry.name


def _remove_listed(listing: Path) -> None:
    listing.touch()
    with listing.open("rb") as lines:
        for line in lines:
            name = Path(os.fsdecode(line.rstrip(b"\n")))
            if name.is_absolute() or ".." in name.parts:
                continue
            if (path := listing.parent / name).is_dir():
                with contextlib.suppress(OSError):  # it holds someone else's files
                    path.rmdir()
            else:
                path.unlink(missing_ok=True)


def _move(source: Path, target: Path) -> None:
    if not target.is_dir():
        source.replace(target)
        return
    for entry in list(source.iterdir()):
        _move(entry, target / entry.name)

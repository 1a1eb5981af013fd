"""All the folds of a version at once, in the form that another trainer reads."""

import contextlib
import csv
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from foldpack.records import images, names, storage
from foldpack.records.errors import InputError
from foldpack.records.format import spreadsheet
from foldpack.records.format.manifest import Manifest
from foldpack.records.images.formats import identify
from foldpack.records.images.picture import as_image
from foldpack.records.reading import selection
from foldpack.views import filenames
from foldpack.views.stored import Subject
from foldpack.views.trainers import forms

_COPIES = "-copies"  # ends the folder of a split's balancing copies
_LISTING, _STAGE = ".foldpack-files", ".foldpack-partial"
# Ultralytics would take these for the new labels and pixels.
_CACHES = ("labels/*.cache", "images/*/*.npy")


def export_folds(subject: Subject, folder: str, form: str) -> str:
    """Return the code that reads the first fold."""
    if not (subject.version and (manifest := subject.manifest)):
        raise InputError("--as needs a version, as foldpack convert stored it: convert these first")
    subject.reader.require_images()
    folds = dict(_folds(manifest))
    with _replacing(folder) as root:
        job = forms.FoldExport(root, storage.shown(folder), manifest, folds)
        return forms.FORMS[form](job, _saved(subject, manifest, root))


def _folds(manifest: Manifest) -> Iterator[tuple[str, dict[str, list[str]]]]:
    """What `load` trains and validates on. A version without folds has one pair, with no name."""
    numbered = [s.name for s in manifest.splits if names.fold_number(s.name) is not None]
    copied = {shard.split for shard in manifest.augmented}
    for name in numbered or [""]:
        try:
            training, validation = selection.partition(manifest, name or None)
        except InputError:
            raise InputError("--as needs folds, or train and val: convert with --folds") from None
        copies = [split + _COPIES for split in training if split in copied]
        yield name, {"train": training + copies, "val": validation}


def _saved(subject: Subject, manifest: Manifest, root: Path) -> forms.Files:
    stems = filenames.Names()  # a label file has only its image's stem, so no two may be equal
    with (root / "images.csv").open("w", encoding="utf-8", newline="") as table:
        (rows := csv.writer(table)).writerow(["file", "image_name", "split"])
        for number, shard in enumerate((*manifest.shards, *manifest.augmented)):
            part = shard.split if number < len(manifest.shards) else shard.split + _COPIES
            (folder := root / "images" / part).mkdir(parents=True, exist_ok=True)
            for record in subject.reader.records(storage.join(subject.path, shard.file)):
                kind = identify(data := record.image_file())
                stem = stems.claim(filenames.stem_and_extension(record.name, kind)[0])
                file = folder / (stem + (".jpg" if kind == "jpeg" else ".png"))
                if kind in ("jpeg", "png"):
                    file.write_bytes(data)
                else:  # foldpack.write stores any format, and trainers pass over the rarer ones
                    as_image(images.to_array(data)).save(file)
                rows.writerow([file.name, spreadsheet.escaped(record.name), part])
                yield file, record, subject.shapes(record)


@contextlib.contextmanager
def _replacing(folder: str) -> Iterator[Path]:
    """Give an empty folder to write in. The earlier export stays whole until that has succeeded.

    Files that others added to it are spared.
    """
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
        with listing.open("wb") as lines:  # each folder comes after what is in it
            for parent, folders, files in os.walk(stage, topdown=False):
                inner = Path(parent).relative_to(stage)
                lines.writelines(os.fsencode(f"{inner / name}\n") for name in (*files, *folders))
        _move(stage, root)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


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

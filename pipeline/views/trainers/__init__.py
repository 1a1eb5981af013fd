"""All the folds of a version at once, in the form that another trainer reads."""

import csv
from collections.abc import Iterator
from pathlib import Path

from foldpack.records import images, names, storage
from foldpack.records.errors import InputError
from foldpack.records.format import spreadsheet
from foldpack.records.format.manifest import Manifest
from foldpack.records.images.formats import identify
from foldpack.records.images.picture import as_image
from foldpack.records.reading import selection
from foldpack.views import filenames, stored
from foldpack.views.subject import Subject
from foldpack.views.trainers import forms
from foldpack.views.trainers.replacing import replacing

_COPIES = "-copies"  # ends the folder of a split's balancing copies


def export_folds(subject: Subject, folder: str, form: str) -> str:
    """Return the code that reads the first fold."""
    if not (manifest := subject.indexed):
        raise InputError("--as needs a version, as foldpack convert stored it: convert these first")
    subject.reader.require_images()
    folds = dict(_folds(manifest))
    with replacing(folder) as root:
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
            part = shard.split + _COPIES * (number >= len(manifest.shards))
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
                yield file, record, stored.shapes_of(record, subject.reader)

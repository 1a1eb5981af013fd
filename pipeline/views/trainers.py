"""All the folds of a version at once, in the form that another trainer reads.

Each image is saved once, in images/PART/, where a part is a split or its balancing copies.
"""

import contextlib
import csv
import os
import shutil
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from foldpack.records import images, names, storage
from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.errors import InputError
from foldpack.records.format import spreadsheet
from foldpack.records.format.manifest import Manifest
from foldpack.records.images.formats import identify
from foldpack.records.images.picture import as_image
from foldpack.records.reading import foreign, selection
from foldpack.views import exporting
from foldpack.views.stored import Subject

_COPIES = "-copies"  # ends the folder of a split's balancing copies
_LISTING, _STAGE = ".foldpack-files", ".foldpack-partial"
# Ultralytics would take these for the new labels and pixels.
_CACHES = ("labels/*.cache", "images/*/*.npy")


def export_folds(subject: Subject, folder: str, form: str) -> str:
    """Return the code that reads the first fold."""
    if not subject.version:
        raise InputError("--as needs a version, as foldpack convert stored it: convert these first")
    subject.reader.require_images()
    kind = subject.version.annotation
    write, suits = {
        "imagefolder": (_image_folder, kind.exclusive),
        "yolo": (_yolo, kind.spatial and not kind.has_background),
        "coco": (_coco, kind.spatial),
    }[form]
    job = _Folds(subject, subject.version.manifest, folder)
    if not suits:
        raise InputError(
            f"that form can't hold labels of the kind {kind.name}\n"
            "  --as imagefolder takes one class for each image, yolo takes objects, and coco "
            "takes objects or masks; Dataset.torch() takes any labels"
        )
    with _replacing(folder):
        return write(job)


class _Folds:
    def __init__(self, subject: Subject, manifest: Manifest, folder: str) -> None:
        self._subject, self.manifest = subject, manifest
        self.root, self.shown = Path(folder, _STAGE), storage.shown(folder)
        # The parts that `load` trains and validates on. Without folds, one pair has no name.
        self.folds: dict[str, dict[str, list[str]]] = {}
        copied = {shard.split for shard in manifest.augmented}
        numbered = [s.name for s in manifest.splits if names.fold_number(s.name) is not None]
        for name in numbered or [""]:
            try:
                training, validation = selection.partition(manifest, name or None)
            except InputError:
                raise InputError(
                    "--as needs folds, or train and val: convert with --folds"
                ) from None
            copies = [split + _COPIES for split in training if split in copied]
            self.folds[name] = {"train": training + copies, "val": validation}
        # The parts of fold00/train, fold00/val and so on, and then of splits such as test.
        sides = {Path(f, side): p for f, both in self.folds.items() for side, p in both.items()}
        own = (split.name for split in manifest.splits if names.extra_ties(split.name) is None)
        used = set().union(*sides.values())
        self.sides = sides | {Path(split): [split] for split in own if split not in used}

    def saved(self) -> Iterator[tuple[Path, foreign.Record, StoredShapes | None]]:
        stems = (
            exporting.FileNames()
        )  # a label file has only its image's stem, so no two may be equal
        subject, shards = self._subject, self.manifest.shards
        with (self.root / "images.csv").open("w", encoding="utf-8", newline="") as table:
            (rows := csv.writer(table)).writerow(["file", "image_name", "split"])
            for number, shard in enumerate((*shards, *self.manifest.augmented)):
                part = shard.split if number < len(shards) else shard.split + _COPIES
                (folder := self.root / "images" / part).mkdir(parents=True, exist_ok=True)
                for record in subject.reader.records(storage.join(subject.path, shard.file)):
                    kind = identify(data := record.image_file())
                    stem = stems.claim(exporting.stem_and_extension(record.name, kind)[0])
                    file = folder / (stem + (".jpg" if kind == "jpeg" else ".png"))
                    if kind in ("jpeg", "png"):
                        file.write_bytes(data)
                    else:  # foldpack.write stores any format, and trainers pass over the rarer ones
                        as_image(images.to_array(data)).save(file)
                    rows.writerow([file.name, spreadsheet.escaped(record.name), part])
                    yield file, record, subject.shapes(record)


def _image_folder(job: _Folds) -> str:
    taken, sides = exporting.FileNames(), job.sides
    classes = [taken.claim(exporting.safe_name(name)) for name in job.manifest.classes]
    # Readers number the folders in sorted order, so each class has one, even an empty one.
    if classes != sorted(classes):
        classes = [f"{n:0{len(str(len(classes) - 1))}}_{name}" for n, name in enumerate(classes)]
    labelled = (s for s, parts in sides.items() if job.manifest.is_labelled(parts[0]))
    empty = {f"{job.root}/{side}/{name}" for side in labelled for name in classes}
    for file, record, _ in job.saved():
        name = next((classes[int(id_)] for id_ in record.labels), "unlabelled")
        part = file.parent.name
        for side in (side for side, parts in sides.items() if part in parts):
            os.makedirs(folder := f"{job.root}/{side}/{name}", exist_ok=True)
            os.symlink(os.path.relpath(file, folder), f"{folder}/{file.name}")
            empty.discard(folder)
    for folder in empty:
        os.makedirs(folder)
    more = ", allow_empty=True" if empty else ""
    if job.manifest.options.images.bit_depth == 16:  # which the usual loader would clip
        more += ", loader=torchvision.io.decode_image"
    return f"torchvision.datasets.ImageFolder({str(job.shown / next(iter(sides)))!r}{more})"


def _yolo(job: _Folds) -> str:
    legend, crowds = job.manifest.legend, 0
    for file, _, shapes in job.saved():
        if shapes:
            crowds += sum(shapes.is_crowd)
            (folder := job.root / "labels" / file.parent.name).mkdir(parents=True, exist_ok=True)
            (folder / f"{file.stem}.txt").write_text("".join(_yolo_lines(shapes)))
    about: dict[str, Any] = {"names": dict(enumerate(job.manifest.classes))}
    if legend.keypoints:
        about |= {"kpt_shape": [len(legend.keypoints), 3], "flip_idx": list(legend.mirrored)}
    test = {"test": ["test"]} if Path("test") in job.sides else {}
    for fold, sides in job.folds.items():
        # With no key `path`, these are relative to the file, so the export can be moved.
        start = "../images/" if fold else "images/"
        data = {side: [start + part for part in parts] for side, parts in (sides | test).items()}
        (job.root / fold).mkdir(exist_ok=True)
        (job.root / fold / "data.yaml").write_text(yaml.safe_dump(data | about, sort_keys=False))
    note = f"  # crowd regions, which YOLO can't mark, left out: {crowds:,}" if crowds else ""
    return f"model.train(data={str(Path(job.shown, next(iter(job.folds)), 'data.yaml'))!r}){note}"


def _yolo_lines(shapes: StoredShapes) -> Iterator[str]:
    for at, box in enumerate(np.asarray(shapes.boxes)):
        numbers = [*(box[:2] + box[2:]) / 2, *box[2:] - box[:2]]
        if shapes.keypoints is not None:
            numbers += list(shapes.keypoints[at].flat)
        elif shapes.masks:
            numbers = _outline(regions.from_png(shapes.masks[at]))
        if not (shapes.is_crowd and shapes.is_crowd[at]):
            yield f"{shapes.labels[at]} {' '.join(f'{number:.7g}' for number in numbers)}\n"


def _outline(mask: regions.Bitmap) -> list[float]:
    """One polygon, in shares of the sides. Bridges of no width join its pieces and holes."""
    if not find_spec("cv2"):
        raise InputError("tracing masks for YOLO needs OpenCV: pip install opencv-python-headless")
    import cv2

    # Along the pixels' corners, since a line through their centres would shrink the object.
    corners = cv2.dilate(np.pad(mask, (0, 1)), np.ones((2, 2), np.uint8))
    rings = cv2.findContours(corners, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    line, *others = sorted((ring[:, 0].astype(float) for ring in rings), key=len, reverse=True)
    for ring in others:
        here = np.square(line - ring.mean(axis=0)).sum(axis=1).argmin()
        there = np.square(ring - line[here]).sum(axis=1).argmin()
        line = np.concatenate([line[: here + 1], ring[there:], ring[: there + 1], line[here:]])
    return list((line / mask.shape[::-1]).flat)


def _coco(job: _Folds) -> str:
    made = exporting.CocoFiles(job.manifest)
    for file, record, shapes in job.saved():
        image = {"file_name": str(file.relative_to(job.root)), "image_name": record.name}
        made.add(file.parent.name, image, record.image_file(), shapes)
    sides = {f"{'_'.join(side.parts)}.json": parts for side, parts in job.sides.items()}
    for name, parts in sides.items():
        with (job.root / name).open("w") as out:
            out.writelines(made.text(parts, {}))
    first = os.path.join(job.shown, next(iter(sides)))
    return f"torchvision.datasets.CocoDetection({job.shown!r}, {first!r})"


@contextlib.contextmanager
def _replacing(folder: str) -> Iterator[None]:
    """The block writes in _STAGE. The earlier export stays whole until that has succeeded.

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
        yield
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
    for entry in list(source.iterdir()):
        if (place := target / entry.name).is_dir():
            _move(entry, place)
        else:
            entry.replace(place)

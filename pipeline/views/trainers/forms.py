"""What each trainer needs beside images/PART/, where a part is a split or its balancing copies."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from foldpack.records import annotations, images, names
from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import Manifest
from foldpack.records.reading import features, foreign
from foldpack.views import coco_export, filenames

Files = Iterator[tuple[Path, foreign.Record, StoredShapes | None]]  # each image, once it's saved


@dataclass(frozen=True)
class FoldExport:
    root: Path
    shown: str  # where the root will be
    manifest: Manifest
    folds: dict[str, dict[str, list[str]]]  # each fold's parts, under train and val

    def sides(self) -> dict[Path, list[str]]:
        """The parts of fold00/train, fold00/val and so on, and then of splits such as test."""
        found = {Path(f, side): p for f, both in self.folds.items() for side, p in both.items()}
        own = (s.name for s in self.manifest.splits if names.extra_ties(s.name) is None)
        used = set().union(*found.values())
        return found | {Path(split): [split] for split in own if split not in used}

    def require(self, suits: bool) -> None:
        if not suits:
            raise InputError(
                f"that form can't hold labels of the kind {self.manifest.label_kind}\n"
                "  --as imagefolder takes one class for each image, yolo takes objects, and coco "
                "takes objects or masks; Dataset.torch() takes any labels"
            )


def image_folder(job: FoldExport, files: Files) -> str:
    job.require(annotations.named(job.manifest.label_kind).exclusive)
    taken, sides = filenames.Names(), job.sides()
    classes = [taken.claim(filenames.safe(name)) for name in job.manifest.classes]
    # Readers number the folders in sorted order, so each class has one, even an empty one.
    if classes != sorted(classes):
        classes = [f"{n:0{len(str(len(classes) - 1))}}_{name}" for n, name in enumerate(classes)]
    labelled = (s for s, parts in sides.items() if features.is_labelled(job.manifest, parts[0]))
    empty = {f"{job.root}/{side}/{name}" for side in labelled for name in classes}
    for file, record, _ in files:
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


def yolo(job: FoldExport, files: Files) -> str:
    kind, legend, crowds = annotations.named(job.manifest.label_kind), job.manifest.legend, 0
    job.require(kind.spatial and not kind.has_background)
    for file, _, shapes in files:
        if shapes:
            crowds += sum(shapes.is_crowd)
            (folder := job.root / "labels" / file.parent.name).mkdir(parents=True, exist_ok=True)
            (folder / f"{file.stem}.txt").write_text("".join(_yolo_lines(shapes)))
    about: dict[str, Any] = {"names": dict(enumerate(job.manifest.classes))}
    if legend.keypoints:
        about |= {"kpt_shape": [len(legend.keypoints), 3], "flip_idx": list(legend.mirrored)}
    test = {"test": ["test"]} if Path("test") in job.sides() else {}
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


def coco(job: FoldExport, files: Files) -> str:
    job.require(annotations.named(job.manifest.label_kind).spatial)
    made = coco_export.CocoFiles(job.manifest)
    for file, record, shapes in files:
        height, width = images.dimensions(record.image_file())[:2]
        image = {"file_name": str(file.relative_to(job.root)), "image_name": record.name}
        made.add(image, (width, height), shapes, file.parent.name)
    sides = {f"{'_'.join(side.parts)}.json": parts for side, parts in job.sides().items()}
    for name, parts in sides.items():
        with (job.root / name).open("w") as out:
            out.writelines(made.text(parts, {}))
    first = os.path.join(job.shown, next(iter(sides)))
    return f"torchvision.datasets.CocoDetection({job.shown!r}, {first!r})"


FORMS = {"yolo": yolo, "imagefolder": image_folder, "coco": coco}

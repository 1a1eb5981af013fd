"""Records' boxes, masks and keypoints as one COCO file."""

import json
from typing import Any

import numpy as np

from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.format.manifest import Manifest
from foldpack.records.images.geometry import Size

COCO_FILE = "annotations.json"


class CocoFile:
    """Images and categories keep the ids that a COCO source gave them, where those are unique."""

    def __init__(self, manifest: Manifest | None) -> None:
        self._manifest = manifest
        self._labels = dict(enumerate(manifest.class_labels if manifest else ()))
        self._names = dict(enumerate(manifest.classes if manifest else ()))
        self._images: list[tuple[dict[str, Any], list[dict[str, Any]]]] = []

    def __bool__(self) -> bool:
        return bool(self._images)

    def add(self, file: str, size: Size, id_: str, shapes: StoredShapes, **about: str) -> None:
        image = {"id": id_, "file_name": file, "width": size[0], "height": size[1]}
        for label, name in zip(shapes.labels.tolist(), shapes.names, strict=True):
            self._names.setdefault(label, name)
        about = {key: value for key, value in about.items() if value}
        self._images.append((image | about, objects(shapes, size)))

    def to_bytes(self) -> bytes:
        own = self._manifest.legend.category_ids if self._manifest else {}
        ids = {id_: own.get(label, -1) for id_, label in self._labels.items()}
        if -1 in ids.values() or len(set(ids.values())) < len(ids):
            ids = {id_: id_ + 1 for id_ in ids}
        names = {ids.get(id_, id_): name for id_, name in sorted(self._names.items())}
        numbers = [image["id"] for image, _ in self._images]
        keeps = all(map(str.isdecimal, numbers)) and len(set(map(int, numbers))) == len(numbers)
        images: list[dict[str, Any]] = []
        listed: list[dict[str, Any]] = []
        for image, found in self._images:
            number = int(image["id"]) if keeps else len(images) + 1
            images.append(image | {"id": number})
            for one in found:
                category = ids.get(one["category_id"], one["category_id"])
                own_ids = {"id": len(listed) + 1, "image_id": number, "category_id": category}
                listed.append(one | own_ids)
        whole = {"info": {}, "images": images, "categories": categories(names, self._manifest)}
        return json.dumps(whole | {"annotations": listed}).encode()


def categories(names: dict[int, str], manifest: Manifest | None) -> list[dict[str, Any]]:
    points = manifest and manifest.legend.keypoints
    more = {"keypoints": points} if points else {}
    return [{"id": id_, "name": name, **more} for id_, name in names.items()]


def objects(shapes: StoredShapes, size: Size) -> list[dict[str, Any]]:
    """COCO's annotations of one image, without their ids."""
    labels = shapes.labels.tolist()
    if shapes.boxes is None:  # as in COCO-Stuff: all the pixels of a class are one object
        mask = regions.from_png(shapes.mask or b"")
        runs = [regions.of_bitmap(mask == label) for label in labels]
        corners = np.reshape([regions.bounds(one) for one in runs], (-1, 4))
    else:
        runs = [regions.of_bitmap(regions.from_png(png) > 0) for png in shapes.masks or ()]
        corners = shapes.boxes.astype(float) * (*size, *size)
    boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).round(3).tolist()
    found = []
    for at, (label, box) in enumerate(zip(labels, boxes, strict=True)):
        area = regions.area(runs[at]) if runs else box[2] * box[3]
        one = {
            "category_id": label,
            "bbox": box,
            "area": round(shapes.area[at] if shapes.area else area, 3),
            "iscrowd": shapes.is_crowd[at] if shapes.is_crowd else 0,
        }
        if runs:
            one["segmentation"] = {"size": runs[at].size, "counts": runs[at].counts}
        if shapes.keypoints is not None:
            points = (shapes.keypoints[at].astype(float) * (*size, 1)).round(3).tolist()
            one["keypoints"] = [value for x, y, seen in points for value in (x, y, int(seen))]
            one["num_keypoints"] = sum(seen > 0 for *_, seen in points)
        found.append(one)
    return found

"""Records' boxes, masks and keypoints as COCO files."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from foldpack.records import images
from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.format.manifest import Manifest
from foldpack.records.images.geometry import Size
from foldpack.views.filenames import temporary_table

Entry = dict[str, Any]


class CocoFiles:
    """Takes images one by one, each into a part, and then gives a file of any of those parts."""

    def __init__(self, manifest: Manifest | None) -> None:
        self.images, self._names = 0, dict(enumerate(manifest.classes if manifest else ()))
        self._keypoints = manifest.legend.keypoints if manifest else ()
        self._held = temporary_table(self, "images (part, own_id, image, objects)")
        self._held.execute("CREATE INDEX parts ON images (part)")

    def add(
        self, part: str, entry: Entry, image: bytes, shapes: StoredShapes | None, own_id: str = ""
    ) -> None:
        self.images += 1
        height, width = images.dimensions(image)[:2]
        if shapes:
            self._names.update(zip(shapes.labels.tolist(), shapes.names, strict=True))
        about = {key: v for key, v in (entry | {"width": width, "height": height}).items() if v}
        texts = map(json.dumps, (about, objects(shapes, (width, height)) if shapes else []))
        number = int(own_id) if re.fullmatch(r"[0-9]{1,18}", own_id) else None
        self._held.execute("INSERT INTO images VALUES (?, ?, ?, ?)", (part, number, *texts))

    def text(self, parts: Sequence[str], category_ids: Mapping[int, int]) -> Iterator[str]:
        """In pieces. Images keep the ids that their source gave them, if those are unique."""
        points = {"keypoints": self._keypoints} if self._keypoints else {}
        ids = {id_: category_ids.get(id_, id_) for id_ in sorted(self._names)}
        classes = [{"id": ids[id_], "name": self._names[id_], **points} for id_ in ids]
        unique = self._held.execute("SELECT count(DISTINCT own_id) = count(*) FROM images")
        key = "own_id" if unique.fetchone()[0] else "rowid"

        def read(column: str) -> Iterator[tuple[int, Any]]:
            text = f"SELECT {key}, {column} FROM images WHERE part = ? ORDER BY rowid"
            for part in parts:
                yield from ((id_, json.loads(one)) for id_, one in self._held.execute(text, [part]))

        yield f'{{"info": {{}}, "categories": {json.dumps(classes)}, "images": ['
        for at, (id_, image) in enumerate(read("image")):
            yield f"{',' if at else ''}\n{json.dumps({'id': id_, **image})}"
        yield '], "annotations": ['
        found = ((id_, one) for id_, some in read("objects") for one in some)
        for at, (id_, one) in enumerate(found):
            one |= {"id": at + 1, "image_id": id_, "category_id": ids[one["category_id"]]}
            yield f"{',' if at else ''}\n{json.dumps(one)}"
        yield "]}\n"


def objects(shapes: StoredShapes, size: Size) -> list[Entry]:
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

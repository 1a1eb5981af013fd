"""Images with rectangles on them, saved as each labelling tool would save them."""

import csv
import json
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from foldpack.records.annotations.spatial.cells import drawing_in
from foldpack.records.images.geometry import Geometry
from foldpack.records.steps.step import Deferred
from tests.support.photos import photo
from tests.support.pictures import saved

SIZE = (48, 32)
CLASSES = ("cat", "dog")


class Marked(NamedTuple):
    name: str
    data: bytes
    objects: list  # a class, and its left, top, right and bottom in pixels
    size: tuple = SIZE


def marked_photos(count=8):
    """The first has no object, and the others one or two that don't touch."""
    found = []
    for n in range(count):
        objects = [
            ("cat", (2 + n % 5, 3, 14 + n % 5, 12 + n % 7)),
            ("dog", (24, 8 + n % 4, 44, 30)),
        ]
        chosen = [objects, objects[:1], objects[1:]][n % 3] if n else []
        found.append(Marked(f"{n}.jpg", photo(n, SIZE), chosen))
    return found


def save(path, data):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return path


def save_images(folder, images):
    for image in images:
        save(folder / image.name, image.data)


def bitmap(box, size=SIZE):
    found = np.zeros(size[::-1], np.uint8)
    found[box[1] : box[3], box[0] : box[2]] = 1
    return found


def class_map(image):
    """0 for the background, and then CLASSES from 1."""
    layers = [bitmap(box, image.size) * (CLASSES.index(c) + 1) for c, box in image.objects]
    return sum(layers, np.zeros(image.size[::-1], np.uint8))


def outline(box):
    left, top, right, bottom = box
    return [left, top, right, top, right, bottom, left, bottom]


def coco_json(images, outlines=False, keypoints=False):
    """The keypoints are the middles of a box's left and right edges."""
    points = {"keypoints": ["left_ear", "right_ear"]} if keypoints else {}
    whole = {
        "images": [],
        "categories": [{"id": 3 + 4 * n, "name": c, **points} for n, c in enumerate(CLASSES)],
        "annotations": [],
    }
    for number, (name, _, objects, (width, height)) in enumerate(images, 100):
        whole["images"].append({"id": number, "file_name": name, "width": width, "height": height})
        for label, (left, top, right, bottom) in objects:
            one = {"id": 1, "image_id": number, "category_id": 3 + 4 * CLASSES.index(label)}
            one["bbox"] = [left, top, right - left, bottom - top]
            if outlines:
                one["segmentation"] = [outline((left, top, right, bottom))]
            if keypoints:
                one["keypoints"] = [left, (top + bottom) / 2, 2, right, (top + bottom) / 2, 1]
            whole["annotations"].append(one)
    return whole


def coco(folder, images, **extras):
    save_images(folder, images)
    return save(folder / "annotations.json", json.dumps(coco_json(images, **extras)))


def voc_xml(image):
    edges = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = (
        f"<object><name>{label}</name><bndbox>{edges.format(*box)}</bndbox></object>"
        for label, box in image.objects
    )
    size = "<size><width>{}</width><height>{}</height></size>".format(*image.size)
    return f"<annotation><filename>other.jpg</filename>{size}{''.join(objects)}</annotation>"


def voc(folder, images):
    save_images(folder / "JPEGImages", images)
    for image in images:
        save(folder / "Annotations" / f"{Path(image.name).stem}.xml", voc_xml(image))
    return folder


def yolo(folder, images):
    save_images(folder / "images", images)
    for name, _, objects, (width, height) in images:
        lines = (
            f"{CLASSES.index(label)} {(a + c) / 2 / width} {(b + d) / 2 / height} "
            f"{(c - a) / width} {(d - b) / height}\n"
            for label, (a, b, c, d) in objects
        )
        save(folder / "labels" / f"{Path(name).stem}.txt", "".join(lines))
    return save(folder / "data.yaml", f"train: images\nnames: {list(CLASSES)}\n")


def _table(path, header, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def box_table(folder, images):
    save_images(folder, images)
    rows = (
        (image.name, label, *box)
        for image in images
        for label, box in image.objects or [("", [""] * 4)]
    )
    return _table(folder / "boxes.csv", ["image", "class", "xmin", "ymin", "xmax", "ymax"], rows)


def runs(flat):
    """Kaggle's pairs of a start, from 1, and a length."""
    edges = np.flatnonzero(np.diff([0, *flat, 0])) + 1
    edges[1::2] -= edges[::2]
    return " ".join(map(str, edges))


def run_table(folder, images, order="F"):
    save_images(folder, images)
    rows = (
        (image.name, id_, runs((class_map(image) == id_).ravel(order)))
        for image in images
        for id_ in (1, 2)
    )
    return _table(folder / "runs.csv", ["ImageId", "ClassId", "EncodedPixels"], rows)


def png(values):
    return saved(Image.fromarray(np.asarray(values, np.uint8)), "PNG")


def mask_images(folder, images, painted=class_map):
    save_images(folder / "images", images)
    for image in images:
        save(folder / "masks" / f"{Path(image.name).stem}.png", png(painted(image)))
    return folder


def placed(source, size=SIZE):
    """By id, the fields of the `Sample` that a step would get for an image of that size."""
    kind, rows = source.facts.annotation, source.rows[source.rows.reject_kind == ""]
    cells = (kind.moved(cell, Geometry.unchanged(size)) for cell in rows.label + rows.detail)
    samples = (
        {key: v.make() if isinstance(v, Deferred) else v for key, v in kind.to_sample(cell).items()}
        for cell in cells
    )
    return dict(zip(rows.image_name, samples, strict=True))


def objects(source, size=SIZE):
    """By each image's file name, its objects as `Marked` has them."""
    return {
        Path(name).name: sorted(
            zip(found["label"], map(tuple, found["boxes"].round(3).tolist()), strict=True)
        )
        for name, found in placed(source, size).items()
        if found
    }


def fates(source, size=SIZE):
    """What objects.csv would list: how many objects meet each fate."""
    kind, rows = source.facts.annotation, source.rows[source.rows.reject_kind == ""]
    cells = (kind.moved(cell, Geometry.unchanged(size)) for cell in rows.label + rows.detail)
    return Counter(note.fate for cell in cells for note in drawing_in(cell).notes)


def as_marked(images):
    return {image.name: image.objects for image in images}


def labelme(folder, images):
    save_images(folder, images)
    for name, _, found, (width, height) in images:
        shapes = [
            {"label": label, "points": [[c, d], [a, b]], "shape_type": "rectangle"}
            for label, (a, b, c, d) in found
        ]
        whole = {"flags": {}, "shapes": shapes, "imagePath": f"..\\old\\{name}"}
        whole |= {"imageWidth": width, "imageHeight": height}
        save(folder / f"{Path(name).stem}.json", json.dumps(whole))
    return folder


def cvat(folder, images):
    save_images(folder / "images", images)
    box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    each = (
        f'<image name="{name}" width="{width}" height="{height}">'
        f"{''.join(box.format(label, *edges) for label, edges in found)}</image>"
        for name, _, found, (width, height) in images
    )
    return save(folder / "annotations.xml", f"<annotations>{''.join(each)}</annotations>")

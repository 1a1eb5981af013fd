"""The kinds `boxes`, `instances` and `keypoints`: objects, each with a class and a box."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from google.protobuf.text_encoding import CEscape
from msgspec.structs import replace

from foldpack.records.annotations.annotation import Ids, Names
from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.drawing import Shape
from foldpack.records.annotations.spatial.kind import Spatial, drawing_in
from foldpack.records.format.manifest import BYTES, FLOAT, INT64, Feature
from foldpack.records.options import RecordOptions
from foldpack.records.options.records import OBJECT_DETECTION
from foldpack.records.steps.step import Deferred, Sample, held_by

_API = "image/object/"
_EDGES = ("xmin", "ymin", "xmax", "ymax")
_EDGE_PLACES = {"boxes": slice(None)} | {
    f"box_{edge}": slice(at, None, 4) for at, edge in enumerate(("ymin", "xmin", "ymax", "xmax"))
}
_POINT_PLACES = {"keypoints": slice(None)} | {
    f"keypoint_{part}": slice(at, None, 3) for at, part in enumerate(("x", "y", "visibility"))
}


def _listed(name: str, key: str, dtype: str, *shape: int) -> Feature:
    is_text = name.endswith("_name")
    return Feature(name, key, dtype, (None, *shape), "text" if is_text else None)


@functools.lru_cache(maxsize=1)  # up to five of a record's features ask in turn
def _shares(cell: str) -> list[float]:
    """The top, left, bottom and right of each box, from 0 to 1."""
    drawing, edges = drawing_in(cell), []
    width, height = drawing.size or (1, 1)
    for shape in drawing.shapes:
        if box := shape.box:
            edges += [box[1] / height, box[0] / width, box[3] / height, box[2] / width]
    return edges


class Boxes(Spatial):
    name = plural = "boxes"
    preset = OBJECT_DETECTION

    def _features(self, classes: int, under_preset: bool) -> list[Feature]:
        """As in TensorFlow Datasets. The preset adds what its readers want in another form."""
        folder = _API if under_preset else "objects/"
        features = [
            _listed("label", "objects/label", INT64),
            _listed("boxes", "objects/bbox", FLOAT, 4),
            _listed("area", f"{folder}area", FLOAT),
            _listed("is_crowd", f"{folder}is_crowd", INT64),
            _listed("difficult", f"{folder}difficult", INT64),
        ]
        if self.has_regions:
            features.append(_listed("masks", f"{folder}mask", BYTES))
        if self.has_points:
            features.append(_listed("keypoints", "objects/keypoints", FLOAT, 3))
        if under_preset:
            features += [
                *(_listed(f"box_{edge}", f"{_API}bbox/{edge}", FLOAT) for edge in _EDGES),
                _listed("class_number", f"{_API}class/label", INT64),
                _listed("class_name", f"{_API}class/text", BYTES),
            ]
        if under_preset and self.has_points:
            features += [
                _listed("keypoint_x", f"{_API}keypoint/x", FLOAT),
                _listed("keypoint_y", f"{_API}keypoint/y", FLOAT),
                _listed("keypoint_visibility", f"{_API}keypoint/visibility", INT64),
                _listed("keypoint_count", f"{_API}keypoint/num", INT64),
                _listed("keypoint_name", f"{_API}keypoint/text", BYTES),
            ]
        return features

    def values(self, feature: Feature, cell: str, ids: Ids, names: Names) -> list[Any]:
        if (at := _EDGE_PLACES.get(feature.name)) is not None:
            return _shares(cell)[at]
        shapes = (drawing := drawing_in(cell)).shapes
        match feature.name:
            case "label":
                return [ids[shape.name] for shape in shapes]
            case "class_number":  # the API keeps 0 for the background
                return [ids[shape.name] + 1 for shape in shapes]
            case "class_name":
                return [names.get(shape.name, shape.name).encode() for shape in shapes]
            case "area":
                return [s.area or (b[2] - b[0]) * (b[3] - b[1]) for s in shapes if (b := s.box)]
            case "is_crowd":
                return [int(shape.crowd) for shape in shapes]
            case "difficult":
                return [int(shape.difficult) for shape in shapes]
            case "masks":
                return [regions.to_png(regions.bitmap_of(shape.region)) for shape in shapes]
            case "keypoint_count":
                return [sum(seen > 0 for seen in shape.points[2::3]) for shape in shapes]
            case "keypoint_name":
                return [point.encode() for point in drawing.keypoints] * len(shapes)
        width, height = drawing.size or (1, 1)
        points = np.reshape([shape.points for shape in shapes], (-1, 3)) / (width, height, 1)
        values = points.ravel()[_POINT_PLACES[feature.name]]
        return list(values.astype(int if feature.dtype == INT64 else float).tolist())

    def side_files(
        self, classes: Sequence[str], options: RecordOptions
    ) -> Iterator[tuple[str, bytes]]:
        if options.preset == self.preset:
            items = (
                f'item {{\n  id: {id_}\n  name: "{CEscape(name.encode(), as_utf8=False)}"\n}}\n'
                for id_, name in enumerate(classes, 1)
            )
            yield "label_map.pbtxt", "".join(items).encode()

    def to_sample(self, cell: str) -> dict[str, Any]:
        if not cell:
            return {}
        drawing = drawing_in(cell)
        shapes, (width, height) = drawing.shapes, drawing.size or (0, 0)
        fields: dict[str, Any] = {
            "label": [shape.name for shape in shapes],
            "boxes": np.array([shape.box for shape in shapes], float).reshape(-1, 4),
        }
        if self.has_regions:
            make = functools.partial(_masks, shapes, width, height)
            fields["masks"] = Deferred(make) if shapes else make()
        if self.has_points:
            points = np.array([shape.points for shape in shapes], float)
            fields["keypoints"] = points.reshape(-1, len(drawing.keypoints), 3)
        return fields

    def from_sample(self, cell: str, given: Mapping[str, Any], sample: Sample) -> str:
        if not cell:
            return cell
        drawing, (height, width) = drawing_in(cell), sample.image.shape[:2]
        if not np.array_equal(sample.label, [shape.name for shape in drawing.shapes]):
            raise ValueError(
                "changed the objects' classes or their number, on which the folds are already "
                "planned: leave a box outside the image, and it's listed as cropped away"
            )
        shapes = [replace(shape) for shape in drawing.shapes]
        for name in ("boxes", "masks", "keypoints") if shapes else ():
            is_unused = isinstance(held_by(sample, name), Deferred)
            if name in given and not (is_unused and drawing.size == (width, height)):
                _take(name, given[name], sample, shapes)
        return self._with_detail(replace(drawing, shapes=shapes, size=(width, height)))


def _masks(shapes: Sequence[Shape], width: int, height: int) -> Any:
    # Zeros take no memory until they're written to, and run lengths go down the columns.
    masks = np.zeros((len(shapes), width, height), bool).swapaxes(1, 2)
    for mask, shape in zip(masks, shapes, strict=True):
        bitmap = regions.bitmap_of(shape.region).view(bool)
        np.copyto(mask, bitmap, where=bitmap)
    return masks


def _take(name: str, given: Any, sample: Sample, shapes: list[Shape]) -> None:
    """Put one of a step's arrays into the shapes."""
    found = np.asarray(getattr(sample, name))
    wanted = (len(shapes), *sample.image.shape[:2]) if name == "masks" else given.shape
    is_numbers = found.dtype.kind in "biu" or (found.dtype.kind == "f" and np.isfinite(found).all())
    if found.shape != wanted or not is_numbers:
        raise ValueError(f"gave {name} of shape {found.shape}: give numbers of shape {wanted}")
    if name == "masks":
        for shape, mask in zip(shapes, found, strict=True):
            shape.region = regions.spell(regions.of_bitmap(mask > 0))
        return
    rows = [tuple(row) for row in found.reshape(len(shapes), -1).astype(float).tolist()]
    for shape, row in zip(shapes, rows, strict=True):
        if name == "keypoints":
            shape.points = row
        elif row != shape.box:
            shape.box, shape.area = (row[0], row[1], row[2], row[3]), None


class Instances(Boxes):
    name, plural = "instances", "objects with masks"
    has_regions = True


class Keypoints(Boxes):
    name, plural = "keypoints", "objects with keypoints"
    has_points = True


BOXES, INSTANCES, KEYPOINTS = Boxes(), Instances(), Keypoints()

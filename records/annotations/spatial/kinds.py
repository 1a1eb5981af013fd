"""The kinds `boxes`, `instances` and `keypoints`, which list objects; and `mask`, of pixels."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
from google.protobuf.text_encoding import CEscape
from msgspec.structs import replace

from foldpack.records.annotations.annotation import Codes, Ids, Names, Strata
from foldpack.records.annotations.spatial import drawing as drawings
from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.cells import Spatial, drawing_in
from foldpack.records.annotations.spatial.drawing import IGNORED, IGNORED_ID, Drawing, Note, Shape
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import BYTES, FLOAT, INT64, Feature
from foldpack.records.options import RecordOptions
from foldpack.records.options.records import OBJECT_DETECTION, SEGMENTATION
from foldpack.records.steps.step import Deferred, Sample, held_by

_API = "image/object/"
_EDGES = ("xmin", "ymin", "xmax", "ymax")
_EDGE_PLACES = {"boxes": slice(None)} | {
    f"box_{edge}": slice(at, None, 4) for at, edge in enumerate(("ymin", "xmin", "ymax", "xmax"))
}
_POINT_PLACES = {"keypoints": slice(None)} | {
    f"keypoint_{part}": slice(at, None, 3) for at, part in enumerate(("x", "y", "visibility"))
}
_DEEPLAB = "image/segmentation/class/"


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


class PixelClasses(Spatial):
    """A class for each pixel. Later shapes are painted over earlier ones."""

    name, plural = "mask", "masks of classes"
    preset = SEGMENTATION
    has_regions = has_background = True

    def _counted(self, drawing: Drawing) -> str:
        places = _places(drawing)
        if not drawing.geometry or len(places) > IGNORED_ID:
            return self.cell_of(list(places))
        painted = _painted(drawing, places)  # a class may be painted over
        return self.cell_of([name for name, at in places.items() if (painted == at).any()])

    def _as_stored(self, drawing: Drawing) -> Drawing:
        ids = _places(drawing)
        if len(ids) > IGNORED_ID or not regions.overlap([s.region for s in drawing.shapes]):
            return drawing
        painted, shown = _painted(drawing, ids), []
        notes = {note.number: note for note in drawing.notes}
        for shape in drawing.shapes:
            own = regions.bitmap_of(shape.region).view(bool)
            if shape.name == IGNORED or (own & (painted == ids[shape.name])).any():
                shown.append(shape)
            else:
                notes[shape.number] = Note(shape.number, shape.name, drawings.COVERED, "")
        return replace(drawing, shapes=shown, notes=sorted(notes.values()))

    def strata(self, cells: Sequence[str], counts: Codes, seed: int) -> Strata:
        """The images of each class, and those of only one, which is usually the background."""
        lists = [self.classes_in(cell) for cell in cells]
        return Strata.of_classes([[*one, ""] if len(one) < 2 else one for one in lists], seed)

    def _features(self, classes: int, under_preset: bool) -> list[Feature]:
        if classes > IGNORED_ID:
            raise InputError(
                f"a mask holds up to {IGNORED_ID} classes, and the ids here run to {classes - 1:,}"
                "\n  list the classes that there are in --class-names, or merge some"
            )
        label = Feature("label", "label", INT64, (None,))
        if not under_preset:
            return [label, Feature("mask", "segmentation_mask", BYTES)]
        return [
            label,
            Feature("mask", f"{_DEEPLAB}encoded", BYTES),
            Feature("mask_format", f"{_DEEPLAB}format", BYTES, encoding="text"),
        ]

    def values(self, feature: Feature, cell: str, ids: Ids, names: Names) -> list[Any]:
        if feature.name == "label":
            return sorted(ids[name] for name in self.classes_in(cell))
        if feature.name == "mask_format":
            return [b"png"]
        return [regions.to_png(_painted(drawing_in(cell), ids))]

    def to_sample(self, cell: str) -> dict[str, Any]:
        places = _places(drawing := drawing_in(cell))
        return {"label": list(places), "mask": _painted(drawing, places)} if cell else {}

    def from_sample(self, cell: str, given: Mapping[str, Any], sample: Sample) -> str:
        if not cell:
            return cell
        drawing, mask = drawing_in(cell), np.asarray(sample.mask)
        names = list(_places(drawing))
        if not np.array_equal(sample.label, names):
            raise ValueError("changed the label, on which the folds are already planned")
        if mask.shape != (wanted := sample.image.shape[:2]):
            raise ValueError(
                f"gave a mask of shape {mask.shape}: it must match the image's {wanted}"
            )
        if not np.isin(mask, [*range(len(names)), IGNORED_ID]).all():
            raise ValueError("gave a mask with new values: resize it by the nearest pixel")
        # Each class is one shape from here on, numbered after the source's own.
        numbers = [one.number for one in drawing.shapes] + [note.number for note in drawing.notes]
        first = 1 + max(numbers, default=0)
        shapes: list[Shape] = []
        for at, name in (*enumerate(names), (IGNORED_ID, IGNORED)):
            if name != drawing.background:
                region = regions.spell(regions.of_bitmap(found := mask == at))
                fate = "" if found.any() else drawings.CROPPED_AWAY
                shapes.append(Shape(name, region=region, fate=fate, number=first + len(shapes)))
        return self._with_detail(replace(drawing, shapes=shapes, size=wanted[::-1]))


def _places(drawing: Drawing) -> dict[str, int]:
    """Its classes, numbered with the background first."""
    others = sorted({shape.name for shape in drawing.shapes if not shape.fate} - {IGNORED})
    first = [] if drawing.background is None else [drawing.background]
    return {name: at for at, name in enumerate(dict.fromkeys([*first, *others]))}


def _painted(drawing: Drawing, ids: Mapping[str, int]) -> npt.NDArray[np.uint8]:
    width, height = drawing.size or (1, 1)  # a test image under --preset tfds has no drawing
    fill = IGNORED_ID if drawing.background is None else ids[drawing.background]
    painted = np.full((height, width), fill, np.uint8, order="F")
    for shape in drawing.shapes:
        if not shape.fate:
            id_ = IGNORED_ID if shape.name == IGNORED else ids[shape.name]
            np.copyto(painted, id_, where=regions.bitmap_of(shape.region).view(bool))
    return painted


MASK = PixelClasses()

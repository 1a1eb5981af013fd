"""The kind `mask`: a class for each pixel. Later shapes are painted over earlier ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
from msgspec.structs import replace

from foldpack.records.annotations.annotation import Codes, Ids, Names, Strata
from foldpack.records.annotations.spatial import drawing as drawings
from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.drawing import IGNORED, IGNORED_ID, Drawing, Note, Shape
from foldpack.records.annotations.spatial.kind import Spatial, drawing_in
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import BYTES, INT64, Feature
from foldpack.records.options.records import SEGMENTATION
from foldpack.records.steps.step import Sample

_DEEPLAB = "image/segmentation/class/"


class PixelClasses(Spatial):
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

"""The kind `mask`: a class for each pixel. Later shapes are painted over earlier ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
from msgspec.structs import replace

from foldpack.records.annotations.annotation import Codes, Strata
from foldpack.records.annotations.spatial.drawing import (
    COVERED,
    CROPPED_AWAY,
    IGNORED,
    IGNORED_ID,
    Drawing,
    Note,
    Shape,
)
from foldpack.records.annotations.spatial.kind import Spatial, drawing_in
from foldpack.records.errors import InputError
from foldpack.records.format.schema import BYTES, INT64, Feature
from foldpack.records.options.records import SEGMENTATION
from foldpack.records.steps.sample import Sample

_DEEPLAB = "image/segmentation/class/"


class PixelClasses(Spatial):
    name, plural = "mask", "masks of classes"
    preset = SEGMENTATION
    has_regions = has_background = True

    def _counted(self, drawing: Drawing) -> str:
        names = _names(drawing)
        if drawing.geometry and len(names) <= IGNORED_ID:  # a class may be painted over
            painted = _painted(drawing, {name: at for at, name in enumerate(names)})
            names = [name for at, name in enumerate(names) if (painted == at).any()]
        return self.cell_of(names)

    def _as_stored(self, drawing: Drawing) -> Drawing:
        from foldpack.records.annotations.spatial import regions

        ids = {name: at for at, name in enumerate(_names(drawing))}
        if len(ids) > IGNORED_ID or not regions.overlap([s.region for s in drawing.shapes]):
            return drawing
        painted, shown = _painted(drawing, ids), []
        notes = {note.number: note for note in drawing.notes}
        for shape in drawing.shapes:
            own = regions.bitmap_of(shape.region).view(bool)
            if shape.name == IGNORED or (own & (painted == ids[shape.name])).any():
                shown.append(shape)
            else:
                notes[shape.number] = Note(shape.number, shape.name, COVERED, "")
        return replace(drawing, shapes=shown, notes=sorted(notes.values()))

    def strata(self, cells: Sequence[str], counts: Codes, seed: int) -> Strata:
        """The images of each class, and those of only one, which is usually the background."""
        lists = [self.classes_in(cell) for cell in cells]
        return Strata.of_classes(
            [[*names, ""] if len(names) < 2 else names for names in lists], seed
        )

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

    def values(self, feature: Feature, cell: str, class_ids: Mapping[str, int]) -> list[Any]:
        from foldpack.records.annotations.spatial import regions

        if feature.name == "label":
            return sorted(class_ids[name] for name in self.classes_in(cell))
        if feature.name == "mask_format":
            return [b"png"]
        return [regions.to_png(_painted(drawing_in(cell), class_ids))]

    def to_sample(self, cell: str) -> dict[str, Any]:
        if not cell:
            return {}
        names = _names(drawing := drawing_in(cell))
        return {"label": names, "mask": _painted(drawing, {n: at for at, n in enumerate(names)})}

    def from_sample(self, cell: str, given: Mapping[str, Any], sample: Sample) -> str:
        from foldpack.records.annotations.spatial import regions

        if not cell:
            return cell
        drawing, mask = drawing_in(cell), np.asarray(sample.mask)
        names = _names(drawing)
        if not np.array_equal(sample.label, names):
            raise ValueError("changed the label, on which the folds are already planned")
        if mask.shape != (wanted := sample.image.shape[:2]):
            raise ValueError(
                f"gave a mask of shape {mask.shape}: it must match the image's {wanted}"
            )
        if not np.isin(mask, [*range(len(names)), IGNORED_ID]).all():
            raise ValueError("gave a mask with new values: resize it by the nearest pixel")
        # Each class is one shape from here on, numbered after the source's own.
        first = 1 + max((one.number for one in drawing.shapes), default=0)
        first = max([first, *(note.number + 1 for note in drawing.notes)])
        shapes: list[Shape] = []
        for at, name in (*enumerate(names), (IGNORED_ID, IGNORED)):
            if name != drawing.background:
                region = regions.spell(regions.of_bitmap(found := mask == at))
                fate = "" if found.any() else CROPPED_AWAY
                shapes.append(Shape(name, region=region, fate=fate, number=first + len(shapes)))
        return self._with_detail(replace(drawing, shapes=shapes, size=wanted[::-1]))


def _names(drawing: Drawing) -> list[str]:
    """The background first."""
    others = {shape.name for shape in drawing.shapes if not shape.fate} - {IGNORED}
    first = [] if drawing.background is None else [drawing.background]
    return [*first, *sorted(others - set(first))]


def _painted(drawing: Drawing, ids: Mapping[str, int]) -> npt.NDArray[np.uint8]:
    from foldpack.records.annotations.spatial import regions

    width, height = drawing.size or (1, 1)  # a test image under --preset tfds has no drawing
    fill = IGNORED_ID if drawing.background is None else ids[drawing.background]
    painted = np.full((height, width), fill, np.uint8, order="F")
    for shape in drawing.shapes:
        if not shape.fate:
            id_ = IGNORED_ID if shape.name == IGNORED else ids[shape.name]
            np.copyto(painted, id_, where=regions.bitmap_of(shape.region).view(bool))
    return painted


MASK = PixelClasses()

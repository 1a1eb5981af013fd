"""The boxes, masks and vectors in foldpack's own records, as the labels that they were made of."""

import numpy as np

from foldpack.records import annotations
from foldpack.records.annotations import Annotation
from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.drawing import IGNORED, IGNORED_ID, Drawing, Shape
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.errors import DamageError
from foldpack.records.format.manifest import Manifest
from foldpack.records.reading import foreign
from foldpack.records.reading.foreign.roles import texts


def has_vectors(manifest: Manifest) -> bool:
    label = manifest.schema.get("label")
    return bool(label and label.shape and not manifest.classes)


def can_give(manifest: Manifest, kind: Annotation) -> bool:
    """Whether a version's records have all that a spatial kind stores."""
    stored = annotations.named(manifest.label_kind)
    has_boxes = stored.spatial and not stored.has_background
    return stored is kind or (has_boxes and kind is annotations.named("boxes"))


def drawing(record: foreign.Record, manifest: Manifest, split: str) -> Drawing:
    def own(name: str) -> list[str]:
        feature = manifest.schema.get(name)
        return texts(record.features, feature.key_in(split) if feature else None)

    try:
        if not (stored := StoredShapes.of(record.features, manifest, split)):
            raise ValueError("it has no label")
        (width,), (height,), (number,) = (
            map(int, own(n)) for n in ("width", "height", "source_id")
        )
        shapes = (
            _objects(stored, manifest, width * height)
            if stored.mask is None
            else _classes(stored.mask, manifest)
        )
    except (ValueError, LookupError) as error:
        raise DamageError(f"{record.place} is damaged: {error}") from None
    points = manifest.legend.keypoints, manifest.legend.mirrored
    # Whatever EXIF says, what was stored is in the upright image.
    return Drawing(
        shapes, stored.mask is None, None, "upright", number, manifest.class_labels[0], *points
    )


def _classes(mask: bytes, manifest: Manifest) -> list[Shape]:
    ids = regions.from_png(mask)
    names = {**dict(enumerate(manifest.class_labels)), IGNORED_ID: IGNORED}
    return [
        Shape(names[id_], region=regions.spell(regions.of_bitmap(ids == id_)))
        for id_ in np.unique(ids).tolist()
        if id_
    ]


def _objects(stored: StoredShapes, manifest: Manifest, pixels: int) -> list[Shape]:
    shapes = []
    for at, box in enumerate(() if stored.boxes is None else stored.boxes.tolist()):
        shape = Shape(manifest.class_labels[stored.labels[at]], tuple(box))
        shape.area = stored.area[at] / pixels
        shape.crowd, shape.difficult = bool(stored.is_crowd[at]), bool(stored.difficult[at])
        if stored.masks:
            shape.region = regions.spell(regions.of_bitmap(regions.from_png(stored.masks[at])))
        if stored.keypoints is not None:
            shape.points = tuple(stored.keypoints[at].ravel().tolist())
        shapes.append(shape)
    return shapes

"""What `StoredShapes.arrays` gives: resized with its image, and in KerasHub's form."""

from typing import Any

import numpy as np

from foldpack.records.annotations.spatial.drawing import IGNORED_ID
from foldpack.records.errors import InputError
from foldpack.records.images import resizing
from foldpack.records.images.geometry import Size
from foldpack.records.options import box_formats


def fitted(
    arrays: dict[str, Any], size: Size, target: Size, fit: str
) -> tuple[dict[str, Any], Size]:
    """Also return the new size. An object that is cropped away becomes padding."""
    if not (resize := resizing.plan(size, target, fit)):
        return arrays, size
    canvas, scaled = target if fit == "pad" else resize.size, np.array(resize.size)
    start, end = np.reshape(resize.box, (2, 2))
    scale, margin = scaled / (end - start), (canvas - scaled) // 2
    xs, ys = (
        (start[axis] + (np.arange(scaled[axis]) + 0.5) / scale[axis]).astype(int) for axis in (0, 1)
    )
    margins = [(margin[axis], canvas[axis] - scaled[axis] - margin[axis]) for axis in (1, 0)]
    if "mask" in arrays:
        mask = arrays["mask"][ys][:, xs]
        return {"mask": np.pad(mask, margins, constant_values=IGNORED_ID)}, canvas
    corners = ((arrays["boxes"].reshape(-1, 2, 2) - start) * scale).clip(0, scaled) + margin
    there = (corners[:, 1] > corners[:, 0]).all(axis=1)
    found = {"boxes": corners.reshape(-1, 4), "labels": np.where(there, arrays["labels"], -1)}
    if "masks" in arrays:
        found["masks"] = np.pad(arrays["masks"][:, ys][:, :, xs], [(0, 0), *margins])
    if "keypoints" in arrays:
        xy, seen = (arrays["keypoints"][..., :2] - start) * scale, arrays["keypoints"][..., 2:]
        inside = ((xy >= -1e-3) & (xy <= scaled + 1e-3) & (seen > 0)).all(axis=-1) & there[:, None]
        points = np.concatenate([xy + margin, seen], axis=-1) * inside[..., None]
        found["keypoints"] = points.astype(np.float32)
    return found, canvas


def in_keras_form(arrays: dict[str, Any], size: Size, box_format: str, most: int | None) -> Any:
    """As `load` would give them."""
    if "mask" in arrays:
        return arrays["mask"][..., None].astype(np.int32)
    edges = box_formats.from_corners(box_format, tuple(arrays["boxes"].T), *size)
    boxes = np.where(arrays["labels"][:, None] < 0, -1, np.stack(edges, -1)).astype(np.float32)
    found = {**arrays, "boxes": boxes}
    spare = 0 if most is None else most - len(boxes)
    if spare < 0:
        raise InputError(f"a record has {len(boxes):,} objects, more than max_objects: raise it")
    return {
        name: np.pad(
            array,
            [(0, spare), *[(0, 0)] * (array.ndim - 1)],
            constant_values=-1 if name in ("boxes", "labels") else 0,
        )
        for name, array in found.items()
    }

"""A record's boxes, masks and keypoints, read back without TensorFlow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.drawing import IGNORED_ID
from foldpack.records.errors import InputError
from foldpack.records.format.example import Values
from foldpack.records.format.manifest import Manifest
from foldpack.records.images import resizing
from foldpack.records.images.geometry import Size
from foldpack.records.options import box_formats

PARTS = ("label", "boxes", "area", "is_crowd", "difficult", "masks", "keypoints", "mask")
_API = "image/object/"
_FILLERS = {"labels": -1, "boxes": -1}

Floats = npt.NDArray[np.float32]


@dataclass(frozen=True)
class StoredShapes:
    """Coordinates are shares of the image's sides. What a record doesn't have is None."""

    labels: npt.NDArray[np.int64]  # of each object, or the classes that the mask has
    boxes: Floats | None = None  # left, top, right, bottom
    masks: Sequence[bytes] | None = None
    keypoints: Floats | None = None
    mask: bytes | None = None
    area: Sequence[float] = ()
    is_crowd: Sequence[int] = ()
    difficult: Sequence[int] = ()
    names: Sequence[str] = ()  # of each of `labels`

    @classmethod
    def of(
        cls, features: Mapping[str, Values], manifest: Manifest, split: str
    ) -> "StoredShapes | None":
        """Of one of a version's records. Raise ValueError if its parts don't match."""
        keys = {f.name: f.key_in(split) for f in manifest.schema.features if f.name in PARTS}
        own = (*manifest.options.source.keep_columns, *manifest.step_columns)
        parts = {n: features[k].values for n, k in keys.items() if k in features and n not in own}
        if "label" not in parts:
            return None
        labels = np.array(parts.pop("label"), np.int64)
        if labels.size and not 0 <= labels.min() <= labels.max() < len(manifest.classes):
            raise ValueError("a label is no class's id")
        names = [manifest.classes[id_] for id_ in labels]
        if "mask" in parts:
            return cls(labels, mask=parts["mask"][0], names=names)
        points = len(manifest.legend.keypoints)
        for name, values in parts.items():
            if len(values) != len(labels) * {"boxes": 4, "keypoints": 3 * points}.get(name, 1):
                raise ValueError(f"{keys[name]} doesn't match its {len(labels)} objects")
        made: dict[str, Any] = dict(parts)
        made["boxes"] = np.array(parts["boxes"], np.float32).reshape(-1, 4)[:, [1, 0, 3, 2]]
        if "keypoints" in parts:
            made["keypoints"] = np.array(parts["keypoints"], np.float32).reshape(-1, points, 3)
        return cls(labels, names=names, **made)

    @classmethod
    def of_foreign(cls, features: Mapping[str, Values]) -> "StoredShapes | None":
        """Of a record with the Object Detection API's keys."""

        def listed(key: str) -> Sequence[Any]:
            return features[_API + key].values if _API + key in features else ()

        edges = [listed(f"bbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax")]
        count = len(edges[0])
        if f"{_API}bbox/xmin" not in features or any(len(edge) != count for edge in edges):
            return None
        if not all(isinstance(value, float) for edge in edges for value in edge):
            return None

        def each(key: str, kind: type) -> list[Any]:
            values = listed(key)
            return list(values) if count == len(values) > 0 and type(values[0]) is kind else []

        ids = each("class/label", int)
        names = [name.decode(errors="replace") for name in each("class/text", bytes)]
        return cls(
            np.array(ids or [0] * count, np.int64),
            np.nan_to_num(np.array(edges, np.float32).T.reshape(-1, 4)),
            each("mask", bytes) or None,
            area=each("area", float),
            is_crowd=each("is_crowd", int),
            names=names or [str(id_) for id_ in ids] or ["object"] * count,
        )

    def check(self, size: Size, decode: bool) -> None:
        """Raise ValueError if no conversion could have stored this."""
        boxes, points = self.boxes, self.keypoints
        if boxes is not None and not (_within(boxes, 1) and _within(boxes[:, :2], boxes[:, 2:])):
            raise ValueError("a box is reversed, or lies outside the image")
        if points is not None and not _within(points, (1, 1, 2)):
            raise ValueError("a keypoint lies outside the image, or has no visibility of 0 to 2")
        if decode and any(regions.from_png(mask, size).max() != 1 for mask in self.masks or ()):
            raise ValueError("an object's mask is empty, or isn't 0 and 1")
        if decode and self.mask is not None:
            found = set(np.unique(regions.from_png(self.mask, size)).tolist()) - {IGNORED_ID}
            if found != set(self.labels.tolist()):
                raise ValueError("its mask has other classes than its label lists")

    def arrays(self, size: Size) -> dict[str, Any]:
        """In pixels, with boxes by their corners."""
        if self.boxes is None:
            return {"mask": regions.from_png(self.mask or b"", size)}
        scale = np.array(size, np.float32)
        found: dict[str, Any] = {"boxes": self.boxes * np.tile(scale, 2), "labels": self.labels}
        if self.masks is not None:
            masks = [regions.from_png(mask, size) for mask in self.masks]
            found["masks"] = np.array(masks, np.uint8).reshape(-1, size[1], size[0])
        if self.keypoints is not None:
            found["keypoints"] = self.keypoints * np.append(scale, np.float32(1))
        return found


def _within(values: Floats, most: Any) -> bool:
    return bool(((values >= 0) & (values <= most)).all())


def fitted(
    arrays: dict[str, Any], size: Size, target: Size, fit: str
) -> tuple[dict[str, Any], Size]:
    """Resize `StoredShapes.arrays`, and give the new size. What is cropped away is padding."""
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
    for name, array in found.items():
        margins = [(0, spare), *[(0, 0)] * (array.ndim - 1)]
        found[name] = np.pad(array, margins, constant_values=_FILLERS.get(name, 0))
    return found

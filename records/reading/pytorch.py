"""Records as a PyTorch dataset, in the types that torchvision's transforms move together."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from foldpack.records import annotations
from foldpack.records.annotations.spatial.drawing import IGNORED_ID
from foldpack.records.format.manifest import Manifest, Shard
from foldpack.records.images.picture import as_image
from foldpack.records.options.images import DEFAULT_FIT
from foldpack.records.reading.selection import Settings
from foldpack.records.reading.unpacking import RandomAccess, Unpacker


class TorchDataset(torch.utils.data.Dataset):
    """Pairs of a channels × height × width image and its label. It pickles, for workers."""

    def __init__(
        self,
        folder: str,
        manifest: Manifest,
        shards: Sequence[Shard],
        transform: Callable[..., Any] | None = None,
        size: int | str | Sequence[int] | None = None,
        fit: str = DEFAULT_FIT,
        background: bool = False,
    ) -> None:
        splits = list(dict.fromkeys(shard.split for shard in shards))
        labelled = any(manifest.is_labelled(split) for split in splits)
        kind = annotations.named(manifest.label_kind)
        self._kind = kind if labelled else annotations.UNLABELLED
        self._has_objects = self._kind.spatial and not kind.has_background
        boxes = {"box_format": "xyxy"} if self._has_objects else {}
        settings = Settings.parse({"size": size, "fit": fit, **boxes})
        self._keys = "image", "label" if labelled else "image_name"
        unpacker = Unpacker(folder, manifest, splits, self._keys, True, settings)
        self._records = RandomAccess(unpacker, shards, None)
        self._mirrored = list(manifest.legend.mirrored)
        self._first_id = int(background)
        self.classes = list(manifest.classes)
        self.transform = transform

    @property
    def names(self) -> list[str]:
        """Each record's image_name, by position."""
        return self._records.names

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, position: int) -> tuple[Any, Any]:
        pixels, label = map(self._records[position].get, self._keys)
        if pixels.dtype == np.uint16:  # on which torchvision does little
            pixels = pixels.astype(np.float32) / 65535
        if pixels.dtype == np.uint8 and _starts_from_pillow(self.transform):
            image: Any = as_image(pixels)
        else:
            image = torch.from_numpy(pixels).permute(2, 0, 1).contiguous()
        if self._kind.spatial:
            image, label = self._with_target(image, label, pixels.shape[:2])
        else:
            image, label = self.transform(image) if self.transform else image, self._plain(label)
        return image / 255 if getattr(image, "dtype", None) == torch.uint8 else image, label

    def collate_fn(self, batch: Sequence[tuple[Any, Any]]) -> tuple[Any, Any]:
        """Objects give a list of images and one of targets. All else is padded and stacked."""
        images, labels = map(list, zip(*batch, strict=True))
        if self._has_objects:
            return images, labels
        if self._kind.spatial:
            return _stacked(images, 0), _stacked(labels, IGNORED_ID)
        return _stacked(images, 0), torch.utils.data.default_collate(labels)

    def _plain(self, label: Any) -> Any:
        if self._kind.exclusive or not self._kind.labelled:
            return label
        if self._kind.has_classes:
            label = np.isin(np.arange(len(self.classes)), label)
        return torch.tensor(label, dtype=torch.float32)

    def _with_target(self, image: Any, label: Any, size: tuple[int, int]) -> tuple[Any, Any]:
        from torchvision import tv_tensors

        if torch.is_tensor(image):
            image = tv_tensors.Image(image)
        transform = self.transform or (lambda *both: both)
        if not self._has_objects:
            image, mask = transform(image, tv_tensors.Mask(label[..., 0], dtype=torch.uint8))
            return image, mask.long()
        there = label["labels"] >= 0  # a crop may have cut some away
        found = {name: torch.from_numpy(array[there]) for name, array in label.items()}
        target = {
            "boxes": tv_tensors.BoundingBoxes(found["boxes"], format="XYXY", canvas_size=size),
            "labels": found["labels"] + self._first_id,
        }
        if "masks" in found:
            target["masks"] = tv_tensors.Mask(found["masks"])
        if "keypoints" not in found:
            return tuple(transform(image, target))
        # torchvision moves points, but knows nothing of left and right or of what is visible.
        # So a triangle shows a mirroring, and numbers in place of the labels show what was kept.
        triangle = torch.tensor([[[0, 0], [1, 0], [0, 1]]]) + torch.tensor(size[::-1]) / 2
        points = torch.cat([found["keypoints"][..., :2].reshape(1, -1, 2), triangle], dim=1)
        image, moved = transform(
            image,
            {**target, "labels": torch.arange(len(found["labels"]))}
            | {"keypoints": tv_tensors.KeyPoints(points, canvas_size=size)},
        )
        kept, points = moved["labels"], moved["keypoints"].as_subclass(torch.Tensor)[0]
        xy = points[:-3].reshape(*found["keypoints"].shape[:2], 2)
        inside = (xy >= -1) & (xy <= torch.tensor(moved["boxes"].canvas_size[::-1]))
        seen = found["keypoints"][..., 2:] * inside.all(dim=-1, keepdim=True)
        keypoints = (torch.cat([xy, seen], dim=-1) * (seen > 0))[kept]
        if self._mirrored and torch.det(points[-2:] - points[-3]) < 0:
            keypoints = keypoints[:, self._mirrored]
        return image, moved | {"labels": target["labels"][kept], "keypoints": keypoints}


def _starts_from_pillow(transform: Any) -> bool:
    """Whether it has a step such as ToTensor, which takes no tensor."""
    steps = getattr(transform, "transforms", ())
    return type(transform).__name__.endswith("ToTensor") or any(map(_starts_from_pillow, steps))


def _stacked(tensors: list[Any], fill: int) -> Any:
    height, width = (max(tensor.shape[side] for tensor in tensors) for side in (-2, -1))
    batch = tensors[0].new_full((len(tensors), *tensors[0].shape[:-2], height, width), fill)
    for slot, tensor in zip(batch, tensors, strict=True):
        slot[..., : tensor.shape[-2], : tensor.shape[-1]] = tensor
    return batch

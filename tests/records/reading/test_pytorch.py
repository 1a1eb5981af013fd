"""PyTorch's datasets, and the short install that reading needs."""

import importlib.metadata
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import foldpack
from tests.support import annotated, painted
from tests.support.converting import convert
from tests.support.photos import make_set, photo
from tests.support.pictures import saved
from tests.support.trainers import OPTED_IN, needs_trainers

ROOT = Path(__file__).parents[3]
if OPTED_IN:
    import torch
    import torchvision
    from torch.utils.data import DataLoader
    from torchvision import transforms
    from torchvision.transforms import v2

MARKED = [
    image._replace(name=f"{n}.png", data=saved(painted.picture(image.size, image.objects), "PNG"))
    for n, image in enumerate(annotated.marked_photos())
]


def drawn(folder, kind):
    whole = annotated.coco(folder / "in", MARKED, outlines=True, keypoints=True)
    flags = {"label_kind": kind, "folds": 2, "encoding": "png", "duplicates": "off"}
    return foldpack.open(convert(whole, folder / "out", **flags).path)


def test_the_manuals_short_install_is_enough_for_reading(tmp_path):
    """A child process sees those packages and no others."""
    manual = (ROOT / "docs" / "guides" / "trainers.md").read_text()
    packages = re.search(r"pip install --no-deps .*\npip install (.*)", manual)[1].split()
    (site := tmp_path / "site" / "foldpack").mkdir(parents=True)
    for entry in (*(ROOT / "pipeline").iterdir(), ROOT / "records"):
        (site / entry.name).symlink_to(entry)
    for package in map(importlib.metadata.distribution, packages):
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if top == "google":  # which other packages share
                (site.parent / top).mkdir()
            for name in ("google/protobuf", "google/_upb") if top == "google" else (top,):
                (site.parent / name).symlink_to(package.locate_file(name))
    jpegs = foldpack.write({"val": [{"image": photo(0), "label": 1}]}, tmp_path / "jpegs")
    code = f"""
import sys, types
sys.path.append({str(site.parent)!r})
import foldpack
for path in {[drawn(tmp_path, "instances").path, jpegs.path]}:
    source = foldpack.open(path).random_access(size=16)
    print(len(list(source)), source[source.names[0]]["image"].shape)
sys.modules["torch"] = torch = types.ModuleType("torch")
torch.utils = types.SimpleNamespace(data=types.SimpleNamespace(Dataset=object))
import foldpack.records.reading.pytorch
"""
    done = subprocess.run([sys.executable, "-I", "-S", "-c", code], capture_output=True, text=True)
    assert done.stdout == "8 (16, 16, 3)\n1 (16, 16, 3)\n", done.stderr
    assert done.returncode == 0, done.stderr


@needs_trainers
def test_classes_come_as_load_splits_them_under_either_api_of_transforms(tmp_path):
    photos = make_set(tmp_path, {"cat": 8, "dog": 4})
    annotated.save(tmp_path / "tests" / "t.jpg", photo("t"))
    options = {
        "folds": 2,
        "balance": True,
        "compression": "gzip",
        "test_images": tmp_path / "tests",
    }
    data = foldpack.open(photos.convert(**options).path)
    old = transforms.Compose([transforms.Resize(16), transforms.ToTensor()])
    new = v2.Compose(
        [
            v2.RandomResizedCrop(8),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize([0.5] * 3, [1] * 3),
        ]
    )
    train, val = data.torch(1, transform=new, val_transform=old)
    assert (train.names, val.names) == (
        list(data.table(0, copies=True).image_name),
        list(data.table(1).image_name),
    )
    images, labels = next(iter(DataLoader(pickle.loads(pickle.dumps(train)), 99, num_workers=1)))
    assert (images.shape, images.dtype, labels.tolist().count(1)) == (
        (8, 3, 8, 8),
        torch.float32,
        4,
    )
    assert val[0][0].shape == (3, 16, 24)
    for (image, label), record in zip(data.torch(1)[1], data.records(1), strict=True):
        assert np.allclose(image.permute(1, 2, 0), record["image"] / 255)
        assert label == record["label"]
    assert data.torch_split("test", size=8)[0][1] == "t.jpg"


@needs_trainers
@pytest.mark.parametrize(
    ("labels", "classes", "batch"),
    [([0.5, 2.0], None, [0.5, 2]), ([[0, 2], [1]], list("abc"), [[1, 0, 1], [0, 1, 0]])],
)
def test_other_labels_are_floats_and_mixed_sizes_are_padded(tmp_path, labels, classes, batch):
    rows = [{"image": photo(n, (16 + n, 20 - n)), "label": x} for n, x in enumerate(labels)]
    val = foldpack.write({"train": rows, "val": rows}, tmp_path, classes=classes).torch()[1]
    images, found = next(iter(DataLoader(val, 2, collate_fn=val.collate_fn)))
    assert (images.shape, found.dtype, found.tolist()) == ((2, 3, 20, 17), torch.float32, batch)


@needs_trainers
def test_boxes_and_masks_follow_the_transforms_into_a_detector(tmp_path):
    torch.manual_seed(0)
    moves = v2.Compose(
        [v2.RandomHorizontalFlip(), v2.RandomCrop((28, 30)), v2.SanitizeBoundingBoxes()]
    )
    train, _ = drawn(tmp_path, "instances").torch(0, transform=moves, background=True)
    judged = 0
    for image, target in [*train, *train, *train]:
        names = [annotated.CLASSES[id_ - 1] for id_ in target["labels"]]
        pixels = (image * 255).permute(1, 2, 0).numpy()
        judged += painted.check(pixels, names, target["boxes"].numpy(), target["masks"].numpy())
    assert judged > 8
    sizes = {
        "min_size": 32,
        "max_size": 64,
        "rpn_post_nms_top_n_train": 4,
        "box_batch_size_per_image": 4,
    }
    model = torchvision.models.detection.maskrcnn_resnet50_fpn(
        weights_backbone=None, num_classes=3, **sizes
    )
    losses = model(*next(iter(DataLoader(train, 4, collate_fn=train.collate_fn))))
    assert sum(losses.values()).isfinite()


@needs_trainers
def test_a_mirror_swaps_left_and_right_keypoints(tmp_path):
    moves = v2.Compose([v2.RandomHorizontalFlip(1), v2.SanitizeBoundingBoxes(min_size=15)])
    for _, target in drawn(tmp_path, "keypoints").torch_split(None, transform=moves):
        assert set(target["labels"].tolist()) <= {1}  # the cats are too small
        for box, points in zip(target["boxes"], target["keypoints"], strict=True):
            assert np.allclose(points[:, 0], box[::2], atol=1.01)
            assert points[:, 2].tolist() == [1, 2]


@needs_trainers
def test_a_mask_of_classes_follows_the_transforms(tmp_path):
    _, val = drawn(tmp_path, "mask").torch(0, val_transform=v2.RandomHorizontalFlip(1))
    images, masks = next(iter(DataLoader(val, 4, collate_fn=val.collate_fn)))
    assert masks.dtype == torch.int64
    assert torch.equal(masks, (images[:, 0] + 2 * images[:, 1]).round().long())
    assert masks.max() == 2

"""Boxes, masks and keypoints as `load`, `records` and `random_access` give them."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import foldpack
from foldpack.records.options.box_formats import BOX_FORMATS
from foldpack.records.options.images import FITS
from tests.support import annotated, painted
from tests.support.annotated import CLASSES, Marked
from tests.support.converting import convert
from tests.support.pictures import saved


def scene(number, size):
    """Every fourth has no object, and the next no dog."""
    random, (width, height) = np.random.default_rng(number), size
    objects = []
    for label, start in zip(CLASSES, (0, width // 2), strict=True):
        left, top = start + int(random.integers(width // 8)), int(random.integers(height // 2))
        objects.append((label, (left, top, left + width // 3, top + height // 2)))
    objects = objects[: number % 4]
    return Marked(f"{number}.png", saved(painted.picture(size, objects), "PNG"), objects, size)


IMAGES = [scene(n, [(120, 80), (96, 128), (100, 100)][n % 3]) for n in range(12)]


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("painted"), {}
    whole = annotated.coco_json(IMAGES, outlines=True, keypoints=True)
    for one in whole["annotations"]:
        x, y, width, height = one["bbox"]
        one["keypoints"] = painted.keypoints((x, y, x + width, y + height))
    annotated.save_images(folder, IMAGES)
    file = annotated.save(folder / "a.json", json.dumps(whole))

    def version(kind):
        if kind not in made:
            flags = {"label_kind": kind, "encoding": "png", "split": "train=1"}
            preset = "segmentation" if kind == "mask" else "object-detection"
            made[kind] = convert(file, tmp_path_factory.mktemp(kind), preset=preset, **flags).path
        return foldpack.open(made[kind])

    return version


def check(image, label, slack=2):
    """Return how many objects were judged."""
    if not isinstance(label, dict):
        assert label.shape == (*image.shape[:2], 1)
        found = [painted.pixels_of(image, name) for name in CLASSES]
        large = [(id_, one) for id_, one in enumerate(found, 1) if one.sum() > 100]
        assert all(painted.is_near(label[..., 0] == id_, one, slack) for id_, one in large)
        assert not image[label[..., 0] == 255].any()
        return len(large)
    there = label["labels"] >= 0
    assert (label["boxes"][~there] == -1).all()
    parts = (label[name][there] if name in label else None for name in ("masks", "keypoints"))
    names = [CLASSES[id_] for id_ in label["labels"][there]]
    return painted.check(image, names, label["boxes"][there], *parts, slack=slack)


@pytest.mark.parametrize("kind", ["instances", "keypoints", "mask"])
@pytest.mark.parametrize("fit", [None, *FITS])
def test_they_follow_resizing_and_augmentation(opened, kind, fit):
    sizing = {"size": (72, 88), "fit": fit} if fit else {}
    options = {"box_format": "xyxy", "dtype": "uint8", "batch_size": 5, **sizing}
    batches = opened(kind).load_split("train", augment=True, repeat=4, **options)
    judged = 0
    for images, labels in batches.as_numpy_iterator():
        for at, image in enumerate(images):
            judged += check(image, tf.nest.map_structure(lambda part, at=at: part[at], labels))
    assert judged > 45
    records = opened(kind).random_access("train", box_format="xyxy", **sizing)
    judged = sum(check(record["image"], record["label"], slack=1) for record in records)
    assert judged == 15 or (fit == "crop" and judged > 10)


def test_a_flip_swaps_left_and_right_keypoints(opened):
    options = {"box_format": "xyxy", "dtype": "uint8", "batch_size": None, "repeat": 6}
    seen = set()
    for image, label in opened("keypoints").load_split("train", augment=True, **options):
        for box, points in zip(label["boxes"].numpy(), label["keypoints"].numpy(), strict=True):
            if points[:, 2].all() and box.min() > 0 and (box[2:] < image.shape[1::-1]).all():
                (x, y, _), (other, *_) = points
                upside_down = bool(y > (box[1] + box[3]) / 2)
                assert (x < other) != upside_down  # as it would be after half a turn
                seen.add((upside_down, painted.is_blue(image[int(y), int(x)])))
    assert len(seen) == 4


def test_each_box_format_is_what_keras_means_by_it(opened):
    data, (left, top, right, bottom) = opened("instances"), IMAGES[1].objects[0][1]
    for name in BOX_FORMATS:
        (found,) = (r for r in data.records(box_format=name) if r["image_name"] == "1.png")
        corners = keras.utils.bounding_boxes.convert_format(
            found["label"]["boxes"], name, "xyxy", height=128, width=96
        )
        assert np.allclose(corners, [(left, top, right, bottom)], atol=1e-3)


def test_load_gives_what_records_gives_padded_and_losing_no_object(opened):
    data, options = opened("instances"), {"size": 64, "max_objects": 3, "box_format": "rel_xywh"}
    ((_, labels),) = data.load_split("train", **options).as_numpy_iterator()
    assert labels["masks"].shape == (12, 3, 64, 64)
    assert (labels["labels"] >= 0).sum() == 15
    for at, record in enumerate(data.random_access("train", keys=["label", "boxes"], **options)):
        assert np.array_equal(record["boxes"], record["label"]["boxes"])
        for name in ("labels", "boxes"):
            assert np.allclose(record["label"][name], labels[name][at], atol=1e-5)


def test_your_own_augmentation_gets_the_label_too(opened):
    def flipped(image, mask):
        return tf.reverse(image, [1]), tf.reverse(mask, [1])

    options = {"augment": flipped, "dtype": "uint8", "batch_size": None}
    pairs = opened("mask").load_split("train", **options).as_numpy_iterator()
    assert sum(check(*pair) for pair in pairs) == 15


def test_what_would_be_wrong_is_refused(opened):
    data = opened("instances")
    for options, said in (
        ({"box_format": "rel_xyxy"}, "give size="),
        ({"augment": lambda image, _: image}, "is tensor, and must come out as"),
        ({"size": 32, "keys": ["image", "image/object/bbox/xmin"]}, "wouldn't follow"),
        ({"one_hot": True}, "one_hot isn't for"),
    ):
        with pytest.raises(foldpack.InputError, match=said):
            data.load_split("train", **options)
    with pytest.raises(foldpack.InputError, match="max_objects"):
        list(data.records(max_objects=1))
    with pytest.raises(tf.errors.InvalidArgumentError, match="max_objects"):
        list(data.load_split("train", max_objects=1))


def test_a_small_model_learns_to_segment(tmp_path):
    images = [scene(n, (48, 32)) for n in range(48)]
    source = annotated.mask_images(tmp_path / "in", images)
    data = foldpack.open(convert(source, tmp_path / "out").path)
    train, val = data.load(val_fold=0, batch_size=8, size=32, augment=True, drop_remainder=True)
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [layers.Conv2D(8, 3, padding="same", activation="relu"), layers.Dense(3)]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=255)
    model.compile(keras.optimizers.Adam(0.05), loss)
    model.fit(train.repeat(15), shuffle=False, verbose=0)
    pairs = [(np.argmax(model(image), -1), mask.numpy()[..., 0]) for image, mask in val]
    guessed, true = map(np.concatenate, zip(*pairs, strict=True))
    for id_ in range(3):
        ours, theirs = (guessed == id_) & (true != 255), true == id_
        assert (ours & theirs).sum() / (ours | theirs).sum() > 0.8

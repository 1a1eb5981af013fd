"""augment= as a function, cache=, random_access(size=) and table()."""

import fcntl
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import foldpack
from tests.support.photos import make_set


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    photos = make_set(tmp_path_factory.mktemp("choices"), {"cat": 14, "dog": 10})
    return foldpack.open(photos.convert(folds=3, shards_per_fold=2).path)


def by_name(dataset):
    return {name.decode(): image for image, name in dataset.unbatch().as_numpy_iterator()}


KEYS = {"keys": ("image", "image_name"), "size": 8}


def test_a_function_augments_the_training_images_alone(data):
    def invert(image):
        if tf.reduce_max(image) >= 0:  # which only AutoGraph can follow
            image = 1 - image
        return image

    plain = by_name(data.load_split(data.folds, **KEYS))
    train, val = map(by_name, data.load(0, augment=invert, **KEYS))
    assert (len(train), len(val)) == (16, 8)
    assert all(np.allclose(image, 1 - plain[name]) for name, image in train.items())
    assert all(np.array_equal(image, plain[name]) for name, image in val.items())


@pytest.mark.parametrize(("on_disk", "augment"), [(False, False), (True, False), (False, True)])
def test_a_cache_spares_the_shards_and_keeps_each_epoch_new(data, tmp_path, on_disk, augment):
    train, val = data.load(0, cache=tmp_path if on_disk else True, augment=augment, **KEYS)
    first, validated = by_name(train), by_name(val)
    hidden = tmp_path / "hidden"
    tf.io.gfile.rename(data.path, str(hidden))
    try:
        second = by_name(train)
    finally:
        tf.io.gfile.rename(str(hidden), data.path)
    assert list(first) != list(second)
    assert first.keys() == second.keys() == set(data.table([1, 2]).image_name)
    assert validated.keys().isdisjoint(first)
    assert all(np.array_equal(first[name], second[name]) for name in first) != augment


def test_a_cache_that_a_killed_run_left_is_cleared(data, tmp_path):
    options = {"batch_size": 1, "shuffle": False, "keys": "image_name"}
    next(epoch := iter(data.load_split(0, cache=tmp_path / "live", **options)))
    left = shutil.copytree(tmp_path / "live", tmp_path / "left")  # as a kill would leave it
    (marker,) = left.glob("*.lockfile")
    stranger = Path(shutil.copy(marker, left / f"{0:016}_0.lockfile"))
    with (left / f"{marker.name[:16]}.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # while its writer lives, another reader goes without
        assert len(list(data.load_split(0, cache=left, **options))) == data.count(0)
    assert (marker.exists(), stranger.exists()) == (True, False)
    assert len(list(data.load_split(0, cache=left, **options))) == data.count(0)
    assert not list(left.glob("*_0*"))
    assert len(list(left.glob("*.index"))) == 1
    del epoch


def test_random_access_resizes(data):
    assert data.random_access(0, size=(10, 6))[0]["image"].shape == (6, 10, 3)
    padded = data.random_access(0, size=12, fit="pad")[0]["image"]
    assert (padded[:2].max(), padded[2:10].max() > 0) == (0, True)


def test_the_table_is_in_loading_order(data):
    names, labels = next(iter(data.load_split([2, 0], keys=("image_name", "label"))))
    rows = data.table([2, 0])
    assert list(rows.image_name) == [name.decode() for name in names.numpy()]
    assert list(rows.image_name) == data.random_access([2, 0]).names
    assert list(rows.label) == labels.numpy().tolist()

"""The recipes of docs/guides/records.md, run as printed and read by hand-written parsers."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import foldpack
from foldpack.cli import main
from tests.support import converting, outside
from tests.support.photos import make_set

PAGE = Path(__file__).parents[2] / "docs" / "guides" / "records.md"
TEXT, WHOLE = tf.io.FixedLenFeature([], tf.string), tf.io.FixedLenFeature([], tf.int64)


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Return a function that runs the command under a heading, on that many photos."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("foldpack.runners.local.LocalRun", converting.InProcess)

    def run(heading, count):
        photos = make_set(tmp_path, {0: count // 2, 1: count // 2})
        command = re.search(rf"### {heading}\n.*?```sh\n(.*?)```", PAGE.read_text("utf-8"), re.S)[1]
        program, *words = shlex.split(command.replace("\\\n", ""))
        assert (program, main(words)) == ("foldpack", 0)
        folder = tmp_path / words[words.index("--output") + 1] / "v0001"
        assert main(["verify", str(folder), "--decode"]) == 0
        return photos, folder

    return run


def parsed(files, features):
    payloads = tf.data.TFRecordDataset(sorted(map(str, files)))
    records = payloads.map(lambda payload: tf.io.parse_single_example(payload, features))
    return list(records.as_numpy_iterator())


def source(photos, name):
    return outside.pixels((photos.images / name.decode()).read_bytes())


def test_imagenet(follow):
    photos, folder = follow("ImageNet's keys", 20)
    numbers = ("class/label", "height", "width", "channels")
    features = {"image/encoded": TEXT, "image/filename": TEXT}
    features |= {f"image/{key}": WHOLE for key in numbers}
    for split, count in {"train": 18, "validation": 2}.items():
        records = parsed([folder / f"{split}-00000-of-00001"], features)
        assert len(records) == count
        for record in records:
            name = record["image/filename"]
            expected = [photos.labels[name.decode()], 32, 48, 3]
            assert [record[f"image/{key}"] for key in numbers] == expected
            image = outside.pixels(record["image/encoded"])
            assert outside.distance(image, source(photos, name)) < 3
    assert [len(part) for part in foldpack.open(folder).load(batch_size=None)] == [18, 2]


def test_raw_with_its_shape(follow):
    photos, folder = follow("Raw pixels with their shape", 10)
    features = dict.fromkeys(("height", "width", "depth", "label"), WHOLE)
    records = parsed(folder.glob("*.tfrec"), features | {"image_raw": TEXT, "image_name": TEXT})
    assert {r["image_name"].decode(): r["label"] for r in records} == photos.labels
    loaded = foldpack.open(folder).load_split(None, batch_size=None, dtype="uint8")
    for record, (image, label) in zip(records, loaded, strict=True):
        shape = [record[side] for side in ("height", "width", "depth")]
        pixels = tf.reshape(tf.io.decode_raw(record["image_raw"], tf.uint8), shape)
        assert np.array_equal(pixels, source(photos, record["image_name"]))
        assert (np.array_equal(image, pixels), label) == (True, record["label"])


def test_raw_64_by_split(follow):
    photos, folder = follow("Raw 64×64, with keys by split", 720)
    expected = {"train-000": 252, "train-001": 252, "xval-000": 108, "test-000": 108}
    assert {file.stem for file in folder.glob("*.tfrecords")} == expected.keys()
    found = {}
    for stem, count in expected.items():
        image, label = (f"{stem[:-4]}/{key}" for key in ("image", "label"))
        features = {image: TEXT, label: WHOLE, "image_name": TEXT}
        records = parsed([folder / f"{stem}.tfrecords"], features)
        assert len(records) == count
        assert all(r[label] == photos.labels[r["image_name"].decode()] for r in records)
        found[stem] = np.array([np.frombuffer(r[image], np.uint8) for r in records])
        middle = tf.image.resize(source(photos, records[0]["image_name"])[:, 8:40], [64, 64])
        assert outside.distance(found[stem][0].reshape(64, 64, 3), middle) < 3
    train, val = foldpack.open(folder).load(batch_size=200, dtype="uint8")
    assert [len(labels) for _, labels in train] == [200, 200, 104]
    assert np.array_equal(next(iter(val))[0], found["xval-000"].reshape(-1, 64, 64, 3))

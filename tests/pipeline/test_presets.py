"""Presets and record options, each read by a reader that knows nothing of foldpack."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import foldpack
from foldpack.cli import main
from foldpack.records.reading.verification import verify
from tests.support import converting, outside
from tests.support.converting import convert
from tests.support.photos import make_set, photo
from tests.support.tfrecord_package import read_in_parts

TEXT, WHOLE = tf.io.FixedLenFeature([], tf.string), tf.io.FixedLenFeature([], tf.int64)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    photos = make_set(folder := tmp_path_factory.mktemp("photos"), {0: 12, 1: 6, 2: 6})
    (folder / "test_images").mkdir()
    for number in range(5):
        (folder / "test_images" / f"t{number}.jpg").write_bytes(photo(f"t{number}"))
    return photos


@pytest.fixture
def run(photos, tmp_path):
    def converted(table=photos.table, **options):
        places = {"images": photos.images, "test_images": photos.images.parent / "test_images"}
        folder = convert(table, output=tmp_path / "out", **places | {"folds": 3} | options).path
        assert verify(folder, decode=True).problems == ()
        return Path(folder)

    return converted


@pytest.fixture(scope="module")
def tfds():
    import tensorflow_datasets
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True  # or it looks for metadata in Google's public bucket
    return tensorflow_datasets


def parsed(files, features, compression=""):
    records = tf.data.TFRecordDataset(sorted(map(str, files)), compression)
    return [
        {k: v.numpy() for k, v in tf.io.parse_single_example(r, features).items()} for r in records
    ]


def kaggle_count(files):
    return sum(int(re.search(r"-([0-9]*)\.", file.name)[1]) for file in files)


def listed(folder, pattern="*.tfrec"):
    return sorted(file.name for file in folder.glob(pattern))


def source(photos, name):
    return outside.pixels((photos.images / name.decode()).read_bytes())


def assert_loads(folder, photos):
    keys = ("image", "label", "image_name")
    train, _ = foldpack.open(folder).load(
        0, batch_size=None, dtype="uint8", keys=keys, copies=False
    )
    assert train.element_spec[1] == tf.TensorSpec([], tf.int64)
    for image, label, name in train.as_numpy_iterator():
        assert label == photos.labels[name.decode()]
        assert outside.distance(image, source(photos, name)) < 3
    ((_, names),) = foldpack.open(folder).load_split("test").as_numpy_iterator()
    assert names.tolist() == [b"t%d.jpg" % n for n in range(5)]


def test_cassava(run, photos):
    folder = run(preset="cassava", folds=12)
    assert listed(folder) == sorted(["test0-5.tfrec", *(f"train{n}-2.tfrec" for n in range(12))])
    features = {
        "image": TEXT,
        "image_name": TEXT,
        "label": tf.io.FixedLenFeature([], tf.float32),
        "hotencode": tf.io.FixedLenFeature([3], tf.float32),
    }
    files = list(folder.glob("train*.tfrec"))
    assert outside.examples(files)[0].keys() == features.keys()
    records = parsed(files, features)
    assert {r["image_name"].decode(): r["label"] for r in records} == photos.labels
    assert kaggle_count(files) == len(records)
    for record in records:
        assert record["hotencode"].tolist() == np.eye(3)[int(record["label"])].tolist()
        image = tf.io.decode_jpeg(record["image"], dct_method="INTEGER_ACCURATE")
        assert outside.distance(image, source(photos, record["image_name"])) < 3
    tables = Image.open(io.BytesIO(records[0]["image"])).quantization
    assert {step for table in tables.values() for step in table} == {1}  # quality 100
    assert_loads(folder, photos)


def test_kaggle(run, photos):
    folder = run(preset="kaggle", balance=True)
    assert listed(folder) == ["test00-5.tfrec", *(f"train0{n}-8.tfrec" for n in range(3))]
    features = {"image": TEXT, "image_name": TEXT, "target": WHOLE}
    table = pd.read_csv(folder / "folds.csv", dtype=str).set_index("image_name")
    for fold in range(3):
        files = list(folder.glob(f"train{fold:02d}*.tfrec"))
        assert outside.examples(files)[0].keys() == features.keys()
        found = {r["image_name"].decode(): r["target"] for r in parsed(files, features)}
        assert found == {n: photos.labels[n] for n in table.index[table["fold"] == str(fold)]}
        assert kaggle_count(files) == len(found)
    test = outside.examples(folder.glob("test*.tfrec"))
    assert [record.keys() for record in test] == [{"image", "image_name"}] * 5
    labels = foldpack.open(folder).load_split(0, keys="target")
    assert len(next(iter(labels))) == 8


def test_options_override_a_preset(run):
    folder = run(preset="kaggle", rename="image_name=id", records_per_shard=8, label_dtype="float")
    (record, *_) = outside.examples(folder.glob("train00*"))
    assert (record.keys(), type(record["target"][0])) == ({"image", "id", "target"}, float)


def test_tfds(run, photos, tfds):
    folder = run(preset="tfds", records_per_shard=3, balance=True, dali_index=True)
    builder = tfds.builder_from_directory(folder)
    assert str(builder.info.version) == "1.0.0"
    counts = {name: split.num_examples for name, split in builder.info.splits.items()}
    assert counts == {"fold00": 8, "fold01": 8, "fold02": 8, "test": 5}
    assert builder.info.features["label"].names == ["0", "1", "2"]
    pairs = builder.as_dataset(split="fold00+fold01", as_supervised=True)
    records = list(builder.as_dataset(split="fold00+fold01").as_numpy_iterator())
    stored = outside.examples(folder.glob("foldpack-fold0[01].*"))
    assert sorted(r["image_name"] for r in records) == sorted(r["image_name"][0] for r in stored)
    for (image, label), record in zip(pairs, records, strict=True):
        assert label == photos.labels[record["image_name"].decode()]
        assert outside.distance(image, source(photos, record["image_name"])) < 4
    assert len(list(builder.as_dataset(split="fold02[25%:]"))) == 6
    assert [record["label"] for record in builder.as_dataset(split="test")] == [-1] * 5
    assert_loads(folder, photos)


def test_tfds_has_the_extra_rows_as_splits(run, photos, tfds, tmp_path):
    more = make_set(tmp_path / "more", {0: 0})
    more.add("new.jpg", 1)
    more.save()
    folder = run(preset="tfds", extra=more.table, extra_images=more.images)
    records = tfds.builder_from_directory(folder).as_dataset(split="extra-all").as_numpy_iterator()
    assert [(record["image_name"], record["label"]) for record in records] == [(b"new.jpg", 1)]


@pytest.mark.parametrize(
    ("options", "image", "label"),
    [
        ({"encoding": "raw", "size": "6x4", "label_dtype": "float"}, (4, 6, 3), np.float32(1)),
        ({"encoding": "png", "channels": 1, "one_hot": True}, (32, 48, 1), np.int64(1)),
        ({"rename": ["image=image/encoded", "label=image/class/label"]}, (32, 48, 3), np.int64(1)),
        ({"label_column": "tags", "label_kind": "multi"}, (32, 48, 3), np.array([0, 1])),
        ({"label_column": "score", "label_kind": "regression"}, (32, 48, 3), np.float32(0.5)),
    ],
    ids=["raw", "png", "renamed", "multi", "regression"],
)
def test_tfds_reads_other_images_labels_and_columns(
    run, photos, tfds, tmp_path, options, image, label
):
    table = pd.read_csv(photos.table).assign(tags="a b", score=0.5, site="é", age=7)
    table.loc[table["label"] != 1, ["tags", "score"]] = "a", 2.0
    table.to_csv(tmp_path / "more.csv", index=False)
    options = {"label_column": "label", "keep_columns": "site,age", **options}
    builder = tfds.builder_from_directory(run(tmp_path / "more.csv", preset="tfds", **options))
    split = "fold00+fold01+fold02"
    pairs = list(builder.as_dataset(split=split, as_supervised=True).as_numpy_iterator())
    assert {found.shape for found, _ in pairs} == {image}
    assert (
        sum(np.array_equal(found, label) and found.dtype == label.dtype for _, found in pairs) == 6
    )
    records = builder.as_dataset(split=split).as_numpy_iterator()
    assert {(record["site"].decode(), record["age"]) for record in records} == {("é", 7)}
    assert len(list(builder.as_dataset(split="test"))) == 5


@pytest.mark.parametrize("key", ["target", "image/class/label"])
def test_tfds_finds_the_class_names(run, tfds, tmp_path, key):
    (names := tmp_path / "names.txt").write_text("healthy\nbrown streak\nmosaïque\n", "utf-8")
    folder = run(preset="tfds", rename={"label": key}, class_names=names)
    data, label = foldpack.open(folder), tfds.builder_from_directory(folder).info.features[key]
    assert label.names == data.classes == ["healthy", "brown streak", "mosaïque"]
    assert data.class_labels == ["0", "1", "2"]


def test_the_tfrecord_package_seeks_by_the_dali_index(run):
    folder = run(dali_index=True, balance=True)
    for shard in (folder / "fold01-000-8.tfrec", folder / "augmented/fold01-000-4.tfrec"):
        index = folder / "dali_index" / f"{shard.relative_to(folder)}.idx"
        labels = [record["label"][0] for record in outside.examples([shard])]
        assert read_in_parts(shard, index, "label", 4) == np.reshape(labels, (4, -1)).tolist()
        lengths = [len(payload.numpy()) + 16 for payload in tf.data.TFRecordDataset(str(shard))]
        places = zip(np.cumsum([0, *lengths[:-1]]), lengths, strict=True)
        assert index.read_text() == "".join(f"{offset} {length}\n" for offset, length in places)
    assert len(listed(folder, "*.tfrec*")) == 4  # a glob for shards catches no index


def test_gzip_names_and_keys(run, photos):
    folder = run(
        compression="gzip",
        name_template="pets_{split}_{shard:02d}-of-{shards:02d}.tfrecord.gz",
        rename=["image={split}/image", "label=y"],
        records_per_shard=5,
    )
    files = list(folder.glob("pets_fold01_*"))
    assert listed(folder, "pets_fold01_*") == [
        f"pets_fold01_0{n}-of-02.tfrecord.gz" for n in (0, 1)
    ]
    records = parsed(files, {"fold01/image": TEXT, "image_name": TEXT, "y": WHOLE}, "GZIP")
    assert [photos.labels[r["image_name"].decode()] == r["y"] for r in records] == [True] * 8
    assert_loads(folder, photos)


REFUSED = {
    "--compression gzip --dali-index": "--dali-index can't point into a gzip stream",
    "--compression gzip --preset tfds": "reads uncompressed shards",
    "--compression zip": "gzip",
    "--preset kagle": "kaggle",
    "--label-dtype double": "float",
    "--name-template data-{shard}.tfrec": "to tell the folds apart",
    "--name-template {split}-{count}.tfrec": "{count} isn't one of",
    "--name-template {split}/{shard}.tfrec": "with no folder",
    "--name-template {split}.tfrec --records-per-shard 3": "put {shard} in --name-template",
    "--preset kaggle --records-per-shard 3": "put {shard} in --name-template",
    "--rename imgae=x": "did you mean image?",
    "--rename image=label": "would both be stored as label",
    "--preset kaggle --encoding raw": "without their height and width",
    "--preset tfds --encoding raw": "needs raw images to be of one shape",
    "--preset tfds --rename image={split}/image": "take {split} out of --rename",
    "--preset tfds --split train=0.5,all=0.5": "give it another name",
    "--preset tfds --name-template {split}-{shard}": "finds shards by name",
}


@pytest.mark.parametrize("flags", REFUSED)
def test_what_cannot_work_is_refused_before_any_image_is_converted(
    photos, tmp_path, capsys, monkeypatch, flags
):
    monkeypatch.setattr("foldpack.runners.local.LocalRun", converting.InProcess)
    words = ["convert", str(photos.table), "--images", str(photos.images), "--output", tmp_path]
    assert main([*map(str, words), *flags.split()]) == 2
    assert REFUSED[flags] in capsys.readouterr().err
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []

"""The main job, read back by TensorFlow."""

import io
import itertools
import re
from collections import Counter
from pathlib import Path

import apache_beam as beam
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from apache_beam.testing.util import assert_that, equal_to
from PIL import Image

import foldpack
from foldpack.cli import main
from foldpack.records.errors import FoldpackError, InputError
from tests.support import oracle
from tests.support.converting import convert
from tests.support.photos import make_set, photo


def sizes(folder):
    return {file.name: len(oracle.examples(file)) for file in sorted(Path(folder).glob("*.tfrec"))}


def test_real_photos_read_back_in_tensorflow_and_beam(shared_data, tmp_path):
    import tensorflow as tf

    source = shared_data / "photos" / "cassava"
    images = next(source.rglob("*.jpg")).parent
    result = foldpack.convert(source / "train.csv", tmp_path, images=images, folds=3)
    labels = {row["image_id"]: int(row["label"]) for row in oracle.table(source / "train.csv")}
    found = oracle.records(result.path)
    assert {name: record["label"][0] for name, record in found.items()} == labels
    for name, record in found.items():
        original = np.asarray(Image.open(images / name), dtype=float)
        assert (record["height"], record["width"], record["channels"]) == ([600], [800], [3])
        assert np.abs(oracle.pixels(record) - original).mean() < 2
    payloads = tf.data.TFRecordDataset(tf.io.gfile.glob(f"{result.path}/*.tfrec"))
    with beam.Pipeline("FnApiRunner") as pipeline:
        read = pipeline | beam.io.ReadFromTFRecord(f"{result.path}/*.tfrec")
        assert_that(read, equal_to(list(payloads.as_numpy_iterator())))


def test_a_version_holds_what_the_format_says(tmp_path):
    import tensorflow as tf

    photos = make_set(tmp_path)
    result = photos.convert(folds=2, one_hot=True)
    folder = tmp_path / "out" / "v0001"
    assert (result.version, result.path, result.changed) == (1, str(folder), True)
    assert (result.records, result.rejected, result.converted, result.reused) == (30, 0, 30, 0)
    assert set(oracle.files(tmp_path / "out")) == {
        "_commits/v0001.json",
        *("v0001/fold00-000-15.tfrec", "v0001/fold01-000-15.tfrec", "v0001/manifest.json"),
        *("v0001/folds.csv", "v0001/rejected.csv", "v0001/duplicates.csv", "v0001/index.parquet"),
    }
    assert oracle.manifest(folder)["classes"] == ["cat", "dog"]
    found = oracle.records(folder)
    assert oracle.table(folder / "folds.csv") == [
        {"image_name": name, "label": label, "fold": found[name]["split"][-1]}
        for name, label in photos.labels.items()
    ]
    for row in pd.read_parquet(folder / "index.parquet").itertuples():
        framed = (folder / row.shard).read_bytes()[row.offset : row.offset + row.length]
        label = ["cat", "dog"].index(photos.labels[row.image_name])
        theirs = tf.train.Example()
        features = theirs.features.feature
        features["image"].bytes_list.value.append(found[row.image_name]["image"][0])
        features["image_name"].bytes_list.value.append(row.image_name.encode())
        features["hotencode"].float_list.value.extend(np.eye(2)[label])
        for key, value in {"label": label, "height": 32, "width": 48, "channels": 3}.items():
            features[key].int64_list.value.append(value)
        assert tf.train.Example.FromString(framed[12:-4]) == theirs


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({}, (32, 48, 3)),
        ({"size": 16}, (16, 16, 3)),
        ({"size": "24x24", "fit": "inside"}, (16, 24, 3)),
        ({"size": "20x10", "fit": "stretch", "channels": 1}, (10, 20, 1)),
    ],
)
def test_red_stays_red_at_any_size(tmp_path, options, shape):
    photos = make_set(tmp_path, {"cat": 3})
    Image.new("RGB", (48, 32), "red").save(red := io.BytesIO(), "JPEG", quality=100)
    photos.add("red.jpg", "cat", red.getvalue())
    record = oracle.records(photos.convert(folds=2, **options).path)["red.jpg"]
    pixels = oracle.pixels(record)
    assert pixels.shape == shape == (*record["height"], *record["width"], *record["channels"])
    assert np.abs(pixels - np.array([255, 0, 0] if shape[2] == 3 else [76])).max() < 5


def test_quality_and_keep_decide_the_bytes(tmp_path):
    photos = make_set(tmp_path, {"cat": 4})
    low, high, kept = (
        oracle.records(photos.convert(name, folds=2, **options).path)["00000.jpg"]["image"][0]
        for name, options in {"a": {"quality": 30}, "b": {}, "c": {"encoding": "keep"}}.items()
    )
    assert len(low) < len(high)
    assert kept == photo("00000.jpg")


@pytest.mark.parametrize("folds", [5, 50])
def test_the_cassava_table_is_balanced(shared_data, tmp_path, folds):
    table = shared_data / "labels" / "cassava_train.csv"
    assert main(["folds", str(table), "--folds", str(folds), "--output", f"{tmp_path}/f.csv"]) == 0
    rows = pd.read_csv(tmp_path / "f.csv")
    counts = pd.crosstab(rows["label"], rows["fold"]).to_numpy()
    assert counts.shape == (5, folds)
    assert counts.sum() == 21_397
    assert np.ptp(counts, axis=1).max() <= 1
    assert np.ptp(counts.sum(axis=0)) <= 1


def test_21397_rows_in_50_folds_are_50_files(tmp_path):
    photos, picture = make_set(tmp_path, {0: 0}), photo(0, (8, 8))
    for number in range(21_397):
        photos.add(f"{number}.jpg", number % 7 % 5, picture + b"%d" % number)
    result = photos.convert(folds=50, shards_per_fold=1, encoding="raw")
    counts = [int(re.search(r"-([0-9]*)\.", f.name)[1]) for f in Path(result.path).glob("*.tfrec")]
    assert Counter(counts) == {428: 47, 427: 3}


def test_sorted_rows_give_mixed_shards_in_mixed_order(tmp_path):
    folder = Path(make_set(tmp_path, {"cat": 100, "dog": 100}).convert(shards_per_fold=2).path)
    assert len(sizes(folder)) == 10
    for file in folder.glob("*.tfrec"):
        labels = [record["label"][0] for record in oracle.examples(file)]
        assert Counter(labels) == {0: 10, 1: 10}
        assert len(list(itertools.groupby(labels))) > 4


def test_shards_read_side_by_side_give_mixed_batches(tmp_path):
    photos = make_set(tmp_path, {0: 400, 1: 400}, size=(8, 8))
    result = photos.convert(split="train=1", shards_per_fold=16, duplicates="off")
    files = sorted(Path(result.path).glob("*.tfrec"))
    labels = np.array([[record["label"][0] for record in oracle.examples(f)] for f in files])
    assert labels.shape == (16, 50)
    assert (labels.sum(axis=1) == 25).all()
    assert (labels.min(axis=0) < labels.max(axis=0)).all()  # a batch has one record of each shard


def test_every_class_is_even_and_rare_ones_share_a_warning(tmp_path):
    result = make_set(tmp_path, dict.fromkeys(range(10), 50) | {10: 3, 11: 2}).convert(folds=5)
    assert oracle.spreads(oracle.records(result.path)) == dict.fromkeys(range(10), 0) | {
        10: 1,
        11: 1,
    }
    assert len(result.warnings) == 1
    assert re.search(r"10.*11|11.*10", result.warnings[0])


def test_no_shard_is_empty(tmp_path):
    result = make_set(tmp_path, {"cat": 6}).convert(folds=2, shards_per_fold=8)
    assert sizes(result.path) == {f"fold0{f}-00{s}-1.tfrec": 1 for f in range(2) for s in range(3)}


def test_a_shard_of_rejects_leaves_no_gap(tmp_path):
    photos = make_set(tmp_path, {"cat": 6})
    for number in range(4):
        photos.add(f"bad{number}.jpg", "cat", photo(number)[: 700 + number])
    found = sizes(photos.convert(folds=2, records_per_shard=1, max_bad=4).path)
    per_fold = Counter(name[:6] for name in found)
    assert found == {f"{fold}-00{s}-1.tfrec": 1 for fold, n in per_fold.items() for s in range(n)}
    assert len(found) == 6


def test_150_shards_hold_each_id_once(tmp_path):
    photos = make_set(tmp_path, {"cat": 200, "dog": 100})
    result = photos.convert(records_per_shard=2, workers=3)
    assert set(oracle.records(result.path)) == set(photos.labels)
    assert len(oracle.files(tmp_path / "out")) == 150 + 6


def test_shards_come_near_their_size(tmp_path):
    result = make_set(tmp_path, {"cat": 300}, size=(96, 64)).convert(folds=2, shard_size="60KB")
    assert all(45_000 < len(shard) < 66_000 for shard in oracle.shards(result.path).values())


def test_fewer_shards_leave_no_stale_file(tmp_path):
    photos = make_set(tmp_path)
    photos.convert(folds=2, shards_per_fold=2)
    result = photos.convert(folds=2, shards_per_fold=1)
    assert (result.version, result.converted) == (2, 0)
    assert sizes(result.path) == {"fold00-000-15.tfrec": 15, "fold01-000-15.tfrec": 15}


@pytest.mark.parametrize("encoding", ["jpeg", "keep"])
def test_each_bad_image_is_listed_with_its_own_reason(tmp_path, encoding):
    photos = make_set(tmp_path, {"cat": 9})
    whole = photo("cut", (300, 200))
    photos.add("cut.jpg", "cat", whole[: len(whole) // 2])
    photos.add("empty.jpg", "cat", b"")
    photos.add("page.jpg", "cat", b"<!DOCTYPE html><title>404</title>")
    photos.labels["absent.jpg"] = "cat"
    result = photos.convert(folds=3, max_bad=4, encoding=encoding)
    listed = oracle.table(Path(result.path) / "rejected.csv")
    assert [row["image_name"] for row in listed] == list(photos.labels)[9:]
    assert [row["row"] for row in listed] == ["11", "12", "13", "14"]
    assert len({row["reason"] for row in listed}) == 4
    assert (result.records, result.rejected) == (9, 4)
    assert sum(int(name[11:-6]) for name in sizes(result.path)) == 9
    assert oracle.manifest(result.path)["records"] == len(oracle.records(result.path)) == 9


@pytest.mark.parametrize("content", [None, photo(0)[:700]], ids=["missing", "cut"])
def test_too_many_rejects_publish_nothing_and_are_listed(tmp_path, content):
    photos = make_set(tmp_path, {"cat": 60})
    for number in range(8):
        photos.labels[f"bad{number}.jpg"] = "cat"
        if content:
            photos.add(f"bad{number}.jpg", "cat", content + b"\x01" * number)
    with pytest.raises(
        FoldpackError, match=r"8 of 68 rows were rejected(?s:.*)bad0\.jpg"
    ) as failure:
        photos.convert(max_bad="10%", duplicates="exact")  # so that only converting finds a cut
    assert failure.value.exit_status == 1
    assert not (tmp_path / "out" / "v0001").exists()
    assert len(oracle.table(re.search(r"full list.* is in (.*)", str(failure.value))[1])) == 8
    result = photos.convert(max_bad=8, duplicates="exact")  # as the message suggests
    assert (result.records, result.reused) == (60, 60 if content else 0)
    assert not (tmp_path / "out" / "_work").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_column": "lable"}, "did you mean label"),
        ({"folds": 31}, "31"),
        ({"quality": 0}, "--quality"),
        ({"fodls": 3}, "did you mean folds"),
    ],
)
def test_a_wrong_call_writes_nothing(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        make_set(tmp_path).convert(**options)
    assert not (tmp_path / "out").exists()


def test_an_output_among_the_images_is_never_input(tmp_path):
    for label, number in itertools.product(("cat", "dog"), range(4)):
        (tmp_path / label).mkdir(exist_ok=True)
        (tmp_path / label / f"{number}.jpg").write_bytes(photo((label, number)))
    others = {"mine.jpg": photo("mine"), "v0001.txt": b"notes", "_work/notes.txt": b"mine too"}
    for name, content in others.items():
        (tmp_path / "out" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "out" / name).write_bytes(content)
    assert convert(tmp_path, tmp_path / "out", folds=2).records == 8
    assert not convert(tmp_path, tmp_path / "out", folds=2).changed
    assert others.items() <= oracle.files(tmp_path / "out").items()


def test_a_dataframe_gives_the_shards_of_its_table(tmp_path):
    photos = make_set(tmp_path)
    result = convert(pd.read_csv(photos.table), tmp_path / "frame", images=photos.images)
    assert oracle.shards(result.path) == oracle.shards(photos.convert().path)
    assert oracle.manifest(result.path)["source"] == "DataFrame"


def test_images_of_one_size_load_with_a_static_shape(tmp_path):
    photos = make_set(tmp_path)

    def shape():
        train, _ = foldpack.open(photos.convert().path).load(batch_size=4, drop_remainder="both")
        return train.element_spec[0].shape.as_list()

    assert shape() == [4, 32, 48, 3]
    photos.add("wide.jpg", "cat", photo("wide", (64, 32)))
    assert shape() == [4, None, None, 3]


def test_side_files_are_the_same_when_written_in_batches(tmp_path, monkeypatch):
    photos = make_set(tmp_path)
    whole = photos.convert("whole", folds=2, dali_index=True).path
    monkeypatch.setattr("foldpack.records.versions.publisher._BATCH", 7)
    batched = photos.convert("batched", folds=2, dali_index=True).path
    for pattern in ("*.csv", "*/*.idx"):
        assert oracle.files(batched, pattern) == oracle.files(whole, pattern) != {}
    indexes = [pq.ParquetFile(f"{folder}/index.parquet") for folder in (whole, batched)]
    assert [index.num_row_groups for index in indexes] == [1, 5]
    assert indexes[0].read() == indexes[1].read()

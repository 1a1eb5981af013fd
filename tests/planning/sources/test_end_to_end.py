"""Each kind of source and label through the whole graph, read back by TensorFlow."""

import io
import json
import math
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import foldpack
from foldpack.records.errors import FoldpackError, InputError
from tests.support.converting import convert
from tests.support.photos import photo
from tests.support.sources import table


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photos(*names):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        name.write_bytes(photo(name))


def run(source, **flags):
    return convert(source, output="out", progress=False, **flags)


def manifest():
    return json.loads(Path("out/v0001/manifest.json").read_text())


def stored(split=None):
    """The records, parsed strictly by the saved schema, with `split` added."""
    import tensorflow as tf

    types = {"bytes": tf.string, "int64": tf.int64, "float": tf.float32}
    records = []
    for shard in (s for s in manifest()["shards"] if split in (None, s["split"])):
        for data in tf.data.TFRecordDataset(f"out/v0001/{shard['file']}").as_numpy_iterator():
            present = tf.train.Example.FromString(data).features.feature
            parser = {
                key: tf.io.FixedLenSequenceFeature([], types[f["dtype"]], allow_missing=True)
                if f["shape"] == [None]
                else tf.io.FixedLenFeature(f["shape"], types[f["dtype"]])
                for key, f in manifest()["features"].items()
                if key in present
            }
            assert set(parser) == set(present)
            parsed = tf.io.parse_single_example(data, parser)
            record = {key: np.asarray(value).tolist() for key, value in parsed.items()}
            record["image"] = tf.io.decode_jpeg(parsed["image"]).numpy()
            name = record["image_name"].decode()
            records.append(record | {"image_name": name, "split": shard["split"]})
    return records


def by_name(key, records=None):
    return {record["image_name"]: record[key] for record in records or stored()}


def shows(record, path):
    original = np.asarray(Image.open(io.BytesIO(photo(path))), int)
    return np.abs(record["image"] - original).mean() < 4


def test_multi_label():
    photos("a.jpg", "b.jpg", "c.jpg", "d.jpg")
    content = "image,labels\na,scab rust\nb,rust\nc,[]\nd,rust\nd,mould\n"
    run(table(".", content), label_kind="multi", folds=2, one_hot=True)
    records = stored()
    assert manifest()["classes"] == ["mould", "rust", "scab"]
    assert by_name("label", records) == {"a": [1, 2], "b": [1], "c": [], "d": [0, 1]}
    assert by_name("hotencode", records)["a"] == [0, 1, 1]
    assert all(shows(record, f"{record['image_name']}.jpg") for record in records)


def test_regression_and_kept_columns_with_blanks():
    photos("a.jpg", "b.jpg", "c.jpg")
    content = "image;score;age;sex;visits\na.jpg;1,5;1;f;3\nb.jpg;-2;2,5;;4\nc.jpg;0,25;;m;5\n"
    run(table(".", content), label_kind="regression", keep_columns="age,sex,visits", folds=2)
    records = stored()
    assert by_name("label", records) == {"a.jpg": 1.5, "b.jpg": -2, "c.jpg": 0.25}
    ages = by_name("age", records)
    assert (ages["a.jpg"], ages["b.jpg"], math.isnan(ages["c.jpg"])) == (1, 2.5, True)
    assert by_name("sex", records) == {"a.jpg": b"f", "b.jpg": b"", "c.jpg": b"m"}
    assert repr(sorted(by_name("visits", records).values())) == "[3, 4, 5]"


def test_no_labels():
    photos("flat/a.jpg", "flat/b.jpg")
    run("flat", label_kind="none", folds=2)
    records = stored()
    assert sorted(record["image_name"] for record in records) == ["a.jpg", "b.jpg"]
    assert not any("label" in record for record in records)


SPLITS = {"train": "train", "validation": "val", "test": "test"}
NAMES = [f"{split}/{kind}/test_1.jpg" for split in SPLITS for kind in ("cat", "dog")]


def test_supplied_splits_are_kept():
    photos(*(f"pets/{name}" for name in NAMES))
    run("pets")
    records = stored()
    assert by_name("split", records) == {name: SPLITS[name.split("/")[0]] for name in NAMES}
    assert by_name("label", records) == {name: int("dog" in name) for name in NAMES}


def test_folds_pool_train_and_val_and_leave_test_apart():
    photos(*NAMES)
    run(table(".", "".join(f"{n.split('/')[0]},{n},{n.split('/')[1]}\n" for n in NAMES)), folds=2)
    splits = by_name("split")
    assert Counter(splits.values()) == {"fold00": 2, "fold01": 2, "test": 2}
    assert all((split == "test") == name.startswith("test/") for name, split in splits.items())


def test_test_images_are_unlabelled_and_in_name_order_and_none_may_be_lost():
    tests = [f"{name}.jpg" for name in "abcdefgh"]
    photos("im/a.jpg", "im/b.jpg", *(f"test/{name}" for name in tests))
    path = table(".", "image,label\na.jpg,0\nb.jpg,1\n")
    flags = {"images": "im", "test_images": "test", "folds": 2, "max_bad": "100%"}
    Path("test/z.jpg").write_text("<html>")
    with pytest.raises(FoldpackError, match=r"z\.jpg"):
        run(path, **flags)
    assert not Path("out/v0001").exists()
    Path("test/z.jpg").unlink()
    run(path, **flags)
    records = stored("test")
    assert [record["image_name"] for record in records] == tests
    assert all(shows(r, f"test/{r['image_name']}") and "label" not in r for r in records)


def test_a_dataframe_with_class_names():
    photos("im/007.jpg", "im/008.jpg", "im/009.jpg")
    frame = pd.DataFrame({"id": ["007", "008", "009"], "target": [1, 0, None]})
    names = table(".", '{"0": "cat", "1": "dog"}', "names.json")
    result = run(frame, images="im", class_names=names, folds=2, max_bad=1)
    assert (by_name("label"), manifest()["classes"]) == ({"007": 1, "008": 0}, ["cat", "dog"])
    rejected = pd.read_csv("out/v0001/rejected.csv", dtype=str)
    assert (result.rejected, rejected[["image_name", "row"]].values.tolist()) == (1, [["009", "3"]])


def test_classes_that_look_like_code_stay_text():
    photos("a.jpg", "b.jpg")
    run(table(".", "image,label\na.jpg,=1+1\nb.jpg,<script>\n"), folds=2)
    assert manifest()["classes"] == ["<script>", "=1+1"]
    assert by_name("label") == {"a.jpg": 1, "b.jpg": 0}
    assert ",'=1+1," in Path("out/v0001/folds.csv").read_text()


def test_a_wrong_images_folder_publishes_nothing():
    photos("im/a.jpg")
    with pytest.raises(InputError, match=r"tried  images/a\.jpg"):
        run(table(".", "image,label\na.jpg,0\n"), images="images")
    assert not Path("out").exists()


def test_a_roboflow_export_converts_as_it_stands(shared_data):
    export = shared_data / "photos" / "egg_roboflow"
    run(export)
    expected = {}
    for folder, split in {"train": "train", "valid": "val", "test": "test"}.items():
        marks = pd.read_csv(export / folder / "_classes.csv", index_col=0, skipinitialspace=True)
        expected |= {f"{folder}/{n}": (split, c) for n, c in marks.idxmax(axis=1).items()}
    classes = manifest()["classes"]
    found = {r["image_name"]: (r["split"], classes[r["label"]]) for r in stored()}
    leaking = pd.read_csv("out/v0001/rejected.csv")
    assert leaking["image_name"].str.startswith("train/").all()
    assert leaking["reason"].str.fullmatch("it's a copy of .*, which is in (val|test)").all()
    assert found == {n: one for n, one in expected.items() if n not in set(leaking["image_name"])}
    assert 20 < len(leaking) < 50
    assert (len(expected), len(classes), len(foldpack.open("out").splits)) == (662, 4, 3)

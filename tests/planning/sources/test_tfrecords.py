"""TFRecords as a source."""

import collections
import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import foldpack
from foldpack.cli import main
from foldpack.planning.sources import recognise
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.records.errors import DamageError
from foldpack.records.options import Options
from tests.support import sources, tfrecords
from tests.support.converting import convert
from tests.support.photos import make_set, photo
from tests.support.sources import good, refusal, rejects, warnings
from tests.support.tfrecords import kaggle_records, write


def written(out, version="v0001"):
    return {record["image_name"].decode(): record for record in tfrecords.read(out / version)}


def shards(out):
    return {file.name: file.read_bytes() for file in out.glob("v0001/*.tfrec")}


def source_of(tmp_path, records, **flags):
    return sources.read(write(tmp_path / "a.tfrec", records), **flags)


def test_the_command_refolds_resizes_and_balances(tmp_path):
    write(tmp_path / "old/a.tfrecords", kaggle_records(20))
    write(tmp_path / "old/b.tfrecords", kaggle_records(20, start=20), "GZIP")
    out, flags = tmp_path / "out", ["--folds", "5", "--balance", "--size", "24x16"]
    assert main(["convert", f"{tmp_path}/old/*.tfrecords", "--output", str(out), *flags]) == 0
    found = written(out)
    for source in kaggle_records(40):
        record = found[source["image_name"]]
        assert record["label"] == source["target"]
        expected = tf.image.resize(tf.io.decode_jpeg(source["image"]), (16, 24), "area")
        assert np.abs(tf.io.decode_jpeg(record["image"]).numpy() - expected).mean() < 10
    everything = [*found.values(), *tfrecords.read(out / "v0001/augmented")]
    counts = collections.Counter((record["split"], record["label"]) for record in everything)
    assert list(counts.values()) == [6] * 10
    assert main(["verify", str(out), "--decode"]) == 0


def test_sharding_order_and_compression_dont_change_the_result(tmp_path):
    records = kaggle_records(24)
    convert(write(tmp_path / "one", records), tmp_path / "a", folds=3)
    write(tmp_path / "many/x", records[:9:-1], "GZIP")
    write(tmp_path / "many/y", records[:10], "ZLIB")
    planned = convert(tmp_path / "many", tmp_path / "b", folds=3, dry_run=True)
    assert (planned.records, (tmp_path / "b").exists()) == (24, False)
    convert(tmp_path / "many", tmp_path / "b", folds=3)
    assert shards(tmp_path / "a") == shards(tmp_path / "b") != {}


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_a_refresh_converts_only_what_is_new(tmp_path, compression):
    nameless = [{"image": r["image"], "label": r["target"]} for r in kaggle_records(22)]
    path, out = write(tmp_path / "old/a.tfrec", nameless[:20], compression), tmp_path / "out"
    convert(path, out, encoding="keep")
    write(path, nameless[19::-1], compression)
    unchanged = convert(path, out, encoding="keep")
    assert (unchanged.changed, unchanged.converted) == (False, 0)
    assert not [file for file in out.glob("_work/**/*") if file.is_file()]
    write(path, nameless[::-1], compression)
    assert convert(path, out, encoding="keep").converted == 2
    before, after = written(out), written(out, "v0002")
    assert all(after[name] == record for name, record in before.items())
    assert {record["image"] for record in after.values()} == {r["image"] for r in nameless}


@pytest.mark.parametrize("duplicates", ["exact", "near"])
def test_raw_pixels_with_a_shape_arrive_unchanged(tmp_path, duplicates):
    arrays = np.random.default_rng(0).integers(0, 256, (10, 12, 20, 1), np.uint8)
    path = write(tmp_path / "a", [{"image": a.tobytes(), "label": n} for n, a in enumerate(arrays)])
    assert "--shape" in refusal(convert, path, tmp_path / "out")
    options = {"shape": "12x20x1", "channels": 1, "encoding": "png", "duplicates": duplicates}
    convert(path, tmp_path / "out", folds=2, **options)
    found = sorted(written(tmp_path / "out").values(), key=lambda record: record["label"])
    assert np.array_equal([tf.io.decode_png(record["image"]) for record in found], arrays)
    assert not convert(path, tmp_path / "out", folds=2, **options).changed


def test_the_id_of_nameless_pixels_is_fixed_for_ever(tmp_path):
    source = source_of(tmp_path, [{"image": bytes(range(100)), "label": 1}], shape="10x10x1")
    assert list(good(source)) == ["d2415e49711bec80"]


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """A version with named classes, groups, copies, test images, other keys and compression."""
    folder = tmp_path_factory.mktemp("own")
    photos = make_set(folder, {1: 16, 3: 8})
    (folder / "names.txt").write_text("ant\nzebra\nbee\ncat\n")
    (folder / "tests").mkdir()
    for name in ("00000.jpg", "t.jpg"):
        (folder / "tests" / name).write_bytes(photo(f"test {name}"))
    frame = pd.read_csv(photos.table).assign(patient=[f"p{n // 2}" for n in range(24)])
    options = {"group_column": "patient", "class_names": folder / "names.txt", "balance": True}
    options |= {"test_images": folder / "tests", "rename": "label=y", "compression": "gzip"}
    convert(frame, folder / "out", images=photos.images, folds=2, encoding="keep", **options)
    return folder / "out"


@pytest.mark.parametrize("path", ["", "v0001", "v0001/*.tfrec*"])
def test_our_own_version_is_refolded_with_its_classes_groups_and_test_images(own, tmp_path, path):
    convert(own / path, tmp_path, folds=4, encoding="keep")
    assert foldpack.open(tmp_path).classes == ["ant", "zebra", "bee", "cat"]
    records = tfrecords.read(tmp_path / "v0001")
    tests = [(r["image_name"], r["image"]) for r in records if r["split"] == "test"]
    assert tests == [(b"00000.jpg", photo("test 00000.jpg")), (b"t.jpg", photo("test t.jpg"))]
    folded = sorted((r for r in records if r["split"] != "test"), key=lambda r: r["image_name"])
    assert [r["image"] for r in folded] == [photo(f"{n:05d}.jpg") for n in range(24)]
    assert [r["label"] for r in folded] == [1] * 16 + [3] * 8
    folds = [record["split"] for record in folded]
    assert folds[::2] == folds[1::2]
    assert len(set(folds)) == 4


def test_our_own_folds_can_be_kept(own, tmp_path):
    convert(own, tmp_path, fold_column="fold", size=16)
    was, now = (pd.read_csv(out / "v0001/folds.csv", dtype=str) for out in (own, tmp_path))
    assert sorted(was.fillna("").to_numpy().tolist()) == sorted(now.fillna("").to_numpy().tolist())


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (["dog", "cat"], {"encoding": "raw", "label_dtype": "float"}),
        (["a", "b", "a b"], {"label_kind": "multi"}),
        ([0.25, 7], {"label_kind": "regression"}),
        ([0], {"label_kind": "none"}),
    ],
)
def test_our_own_labels_keep_their_kind(tmp_path, labels, options):
    photos = make_set(tmp_path, dict.fromkeys(labels, 4))
    convert(photos.table, first := tmp_path / "a", images=photos.images, folds=2, **options)
    convert(first, second := tmp_path / "b", folds=3)
    was, now = ({n: r.get("label") for n, r in written(out).items()} for out in (first, second))
    assert was == now
    assert foldpack.open(first).classes == foldpack.open(second).classes


def test_what_write_streamed_can_be_folded(tmp_path):
    records = [{"image": photo(n), "label": n % 2} for n in range(8)]
    foldpack.write(records, tmp_path / "a", classes=["dog", "cat"])
    convert(tmp_path / "a", tmp_path / "b", folds=2, encoding="keep")
    found = {record["image"]: record["label"] for record in written(tmp_path / "b").values()}
    assert found == {record["image"]: record["label"] for record in records}
    assert foldpack.open(tmp_path / "b").classes == ["dog", "cat"]


def test_a_bucket_is_read_by_range(tmp_path, bucket, emulator):
    write(tmp_path / "old/a.tfrec", kaggle_records(10))
    write(tmp_path / "old/b.tfrec", kaggle_records(10, start=10), "GZIP")
    emulator.put_folder(tmp_path / "old", f"{bucket}/old")
    convert(f"{bucket}/old/*.tfrec", f"{bucket}/out", folds=2)
    convert(tmp_path / "old", tmp_path / "out", folds=2)
    stored = emulator.files(f"{bucket}/out/v0001")
    assert {name: stored[name] for name in stored if ".tfrec" in name} == shards(tmp_path / "out")
    assert emulator.count("download", "old/a.tfrec") > 10
    assert emulator.files(f"{bucket}/out/_work") == {}
    assert not convert(f"{bucket}/old/*.tfrec", f"{bucket}/out", folds=2).changed


@pytest.mark.parametrize("name", tfrecords.PUBLIC)
def test_public_files(shared_data, tmp_path, name):
    count, flags = tfrecords.PUBLIC[name]
    shape = flags[1] if flags else None
    convert(shared_data / "tfrecords" / name, tmp_path, folds=2, size=32, shape=shape)
    records = written(tmp_path).values()
    assert [tf.io.decode_jpeg(r["image"]).shape for r in records] == [(32, 32, 3)] * count


def test_bad_records_are_rejected_with_their_place(tmp_path):
    records = kaggle_records(12)
    records[1]["image"] = b"<html>"
    records[2]["image"] = records[2]["image"][:-200]
    del records[4]["target"], records[5]["image"]
    path = write(tmp_path / "a.tfrec", [*records, b"\xff\xff"])
    result = convert(path, tmp_path / "out", folds=2, max_bad="50%")
    assert (result.records, result.rejected) == (8, 5)
    rejected = pd.read_csv(tmp_path / "out/v0001/rejected.csv").set_index("row")
    assert sorted(rejected.index) == [2, 3, 5, 6, 13]
    assert "a.tfrec: record 1 at offset" in rejected["reason"][2]


def test_damaged_framing_stops_the_run(tmp_path):
    path = write(tmp_path / "a.tfrec", kaggle_records(10))
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(DamageError, match=r"(?s)record 9 at offset \d+ is cut short.*restore"):
        convert(path, tmp_path / "out")
    assert not list(tmp_path.glob("out/v*"))


def test_a_missing_shard_of_a_version_is_noticed(own, tmp_path):
    version = shutil.copytree(own / "v0001", tmp_path / "v0001")
    next(version.glob("fold01*")).unlink()
    with pytest.raises(DamageError, match=r"fold01.* is missing"):
        sources.read(version)


def test_names_that_repeat(tmp_path):
    pairs = [(0, "a"), (0, "a"), (1, "b"), (2, "b"), (3, ""), (3, "")]
    source = source_of(tmp_path, [{"image": photo(n), "id": i, "label": 1} for n, i in pairs])
    assert rejects(source) == {2: "repeat"}
    assert len(good(source)) == 5


def test_a_competitions_files(tmp_path):
    write(tmp_path / "ld_train00-8.tfrec", kaggle_records(8))
    write(tmp_path / "ld_test00-2.tfrec", [{"image": photo(n), "image_name": n} for n in "ba"])
    rows = sources.read(tmp_path).rows
    assert rows["given_split"].tolist() == [""] * 8 + ["test"] * 2
    assert rows["image_name"].tolist()[8:] == ["a", "b"]
    write(tmp_path / "valid.tfrec", kaggle_records(2, start=8))
    source = sources.read(tmp_path)
    assert source.rows["given_split"].tolist() == ["train"] * 8 + ["val"] * 2 + ["test"] * 2
    assert source.facts.description.endswith("labels from feature target, splits from file names")


def test_an_empty_file_is_refused_alone_and_passed_over_among_others(tmp_path):
    assert "there are no records" in refusal(source_of, tmp_path, [])
    write(tmp_path / "b.tfrec", kaggle_records(2))
    assert len(good(sources.read(tmp_path))) == 2


def test_minus_one_is_no_class_if_it_marks_the_whole_test_split_and_nothing_else(tmp_path):
    write(tmp_path / "test.tfrec", [r | {"target": -1} for r in kaggle_records(2, start=8)])
    write(tmp_path / "train.tfrec", kaggle_records(4))
    assert sources.read(tmp_path).rows["label"].tolist() == ["0", "0", "0", "1", "", ""]
    write(tmp_path / "train.tfrec", [r | {"target": r["target"] or -1} for r in kaggle_records(4)])
    assert sources.read(tmp_path).rows["label"].tolist() == ["0"] * 5 + ["1"]  # as in a table


def test_other_features_are_columns_and_none_is_dropped_in_silence(tmp_path):
    records = [
        record | {"patient_id": n // 2, "age": n + 0.5, "image/box": [0.5] * n, "height": 32}
        for n, record in enumerate(kaggle_records(12))
    ]
    assert "left out: age, image/box\n" in warnings(source_of(tmp_path, records))
    options = {"keep_columns": "age,image/box"}
    assert not convert(tmp_path / "a.tfrec", tmp_path / "out", folds=3, **options).warnings
    found = [record for _, record in sorted(written(tmp_path / "out").items())]
    assert [record["age"] for record in found] == [n + 0.5 for n in range(12)]
    assert [record["image/box"] for record in found[:3]] == [b"[]", b"[0.5]", b"[0.5, 0.5]"]
    assert [r["split"] for r in found[::2]] == [r["split"] for r in found[1::2]]


@pytest.mark.parametrize(
    ("labels", "kind", "read"),
    [
        (["dog", "cat"], "class", ["dog", "cat"]),
        ([[0.0, 1.0], [1.0, 0.0]], "class", ["1", "0"]),
        ([[2, 5], [3]], "multi", ['["2", "5"]', '["3"]']),
    ],
)
def test_labels_of_other_shapes(tmp_path, labels, kind, read):
    source = source_of(tmp_path, [{"image": photo(n), "label": v} for n, v in enumerate(labels)])
    assert (source.facts.annotation.name, source.rows["label"].tolist()) == (kind, read)


@pytest.mark.parametrize(
    ("features", "flags", "said"),
    [
        ({"age": 1}, {}, "name the feature with --label-column"),
        ({"label": 1, "target": 2}, {}, "it could be label, target"),
        ({"label": 1}, {"label_column": "lable"}, "did you mean label"),
        ({"label": 1}, {"group_column": "patient"}, "--group-column: the records have no"),
        ({"label": 1}, {"images": "."}, "drop --images"),
        ({"label": 1, "image": 7}, {}, "found no image"),
    ],
)
def test_a_doubt_names_its_flag(tmp_path, features, flags, said):
    assert said in refusal(source_of, tmp_path, [{"image": photo(0), **features}], **flags)


def test_the_folds_command_agrees_with_convert(tmp_path):
    path = write(tmp_path / "a.tfrec", kaggle_records(12), "GZIP")
    assert main(["folds", str(path), "--output", str(tmp_path / "f.csv"), "--folds", "3"]) == 0
    convert(path, tmp_path / "out", folds=3)
    folds = pd.read_csv(tmp_path / "f.csv").set_index("image_name")["fold"].to_dict()
    assert folds == {name: int(r["split"][4:]) for name, r in written(tmp_path / "out").items()}


def test_each_file_can_be_scanned_by_another_worker(tmp_path):
    for number in range(3):
        write(tmp_path / f"{number}.tfrec", kaggle_records(2, 2 * number))
    assert len(recognise(SourceSpec(str(tmp_path), Options())).partitions()) == 3


def test_pixels_that_would_lose_bits_on_the_way_stop_a_16_bit_run(tmp_path):
    flags = {"bit_depth": 16, "encoding": "png", "shape": "4x4x1"}
    floats = write(tmp_path / "a.tfrec", [{"image": np.linspace(0, 1, 16), "label": 0}])
    assert "only at 8 bits" in refusal(sources.read, floats, **flags)
    whole = write(tmp_path / "b.tfrec", [{"image": np.arange(16) * 200, "label": 0}])
    assert len(good(sources.read(whole, **flags))) == 1

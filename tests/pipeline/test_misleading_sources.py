"""Sources that could be misread in silence, converted and then read back by TensorFlow."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from foldpack import InputError
from tests.support import annotated, archives, oracle, shards
from tests.support.annotated import save
from tests.support.converting import convert
from tests.support.photos import make_set, photo
from tests.support.sources import good, read, refusal

IMAGES = annotated.marked_photos(6)
PETS = [(f"{n}.jpg", n % 3, photo(n, (16, 12))) for n in range(6)]


@pytest.mark.parametrize(
    ("train", "held", "split"),
    [
        ("data/train/0.parquet", "data/dev/0.parquet", "dev"),
        ("partial-train/0000.parquet", "partial-test/0000.parquet", "test"),
        ("training.parquet", "evaluation.parquet", "evaluation"),
        ("train/en/0.parquet", "test_matched/en/0.parquet", "test"),
        ("a/train/0.parquet", "a/holdout/0.parquet", "holdout"),
    ],
)
def test_held_out_shards_stay_apart(tmp_path, train, held, split):
    shards.parquet(tmp_path / train, PETS[:4])
    shards.parquet(tmp_path / held, PETS[4:])
    found = good(read(tmp_path), "given_split")
    assert [found[name] for name, *_ in PETS] == ["train"] * 4 + [split] * 2


def test_eval_is_never_pooled_and_a_repeated_class_name_is_kept(tmp_path):
    for name, images in (("train", PETS[:4]), ("eval", PETS[4:])):
        shards.parquet(tmp_path / f"in/{name}/0.parquet", images, ["crane", "tench", "crane"])
    folder = convert(tmp_path / "in", tmp_path / "out", folds=2).path
    records = oracle.records(folder)
    assert {name for name in records if records[name]["split"] == "eval"} == {"4.jpg", "5.jpg"}
    assert [records[name]["label"] for name, *_ in PETS] == [[label] for _, label, _ in PETS]
    assert oracle.manifest(folder)["classes"] == ["crane (0)", "tench", "crane (2)"]


@pytest.mark.parametrize("key", ["./{}", "{}_jpg.rf.0a1", "./a.b/{}.v1"])
@pytest.mark.parametrize("ending", ["tar", "tar.gz"])
def test_a_shards_keys_may_have_dots(tmp_path, key, ending):
    members = [
        (f"{key.format(at)}.{field}", content)
        for at, (_, label, data) in enumerate(PETS)
        for field, content in (("cls", str(label)), ("jpg", data))
    ]
    source = read(shards.tar(tmp_path / f"shard.{ending}", members))
    assert list(good(source).values()) == list("012012")


@pytest.mark.parametrize("kind", ["zip", "tar.gz"])
@pytest.mark.parametrize("names", [["a.json"], ["Annotations/0.xml", "Annotations/1.xml"]])
def test_an_archive_of_labels_that_unpacks_without_end_is_refused(tmp_path, kind, names):
    files = dict.fromkeys(names, b" " * (18_000_000 // len(names))) | {"0.jpg": b"image"}
    assert "over the limit" in refusal(
        read, save(tmp_path / f"a.{kind}", archives.packed(kind, files))
    )


@pytest.mark.parametrize("odd", ["TABBY", "Tabby.", "Tabbby", "Tbaby"])
def test_a_misspelt_class_stops_the_run_until_it_is_listed(tmp_path, odd):
    photos = make_set(tmp_path, {"Tabby": 20, "cat": 20, "car": 1, odd: 1}, (8, 8))
    with pytest.raises(InputError, match=rf"(?s)'{odd}' \(1\).*--class-names") as caught:
        photos.convert(dry_run=True)
    assert "'car'" not in str(caught.value)
    assert photos.convert(dry_run=True, class_names=["Tabby", "cat", "car", odd])


def test_a_refresh_keeps_the_classes_that_it_has(tmp_path):
    photos = make_set(tmp_path, {"a": 2, "A": 2})
    photos.convert(folds=2, class_names=["a", "A"])
    assert photos.convert(reset="class_names", dry_run=True)
    photos.add("new.jpg", "a.")
    with pytest.raises(InputError, match="--class-names"):
        photos.convert(reset="class_names", dry_run=True)


def test_a_column_of_marks_holds_rows_out(tmp_path):
    path = save(tmp_path / "a.csv", "image,label,is_valid\na,x,False\nb,y,True\n")
    assert good(read(path, locate=False), "given_split") == {"a": "train", "b": "val"}


def in_videos(folder, images, videos, **extras):
    whole = annotated.coco_json(images, **extras)
    for image, video in zip(whole["images"], videos, strict=True):
        image["video_id"] = video
    annotated.save_images(folder, images)
    return save(folder / "coco.json", json.dumps(whole))


def stored(folder):
    """By id, each record's features, with extra rows too."""
    files = sorted(Path(folder).rglob("*.tfrec"))
    found = ((file.name.rsplit("-", 2)[0], one) for file in files for one in oracle.examples(file))
    return {one["image_name"][0].decode(): one | {"split": split} for split, one in found}


@pytest.mark.parametrize("extras", [{"outlines": True}, {"keypoints": True}])
def test_objects_groups_and_extra_rows_are_read_again_from_records(tmp_path, extras):
    main = in_videos(tmp_path / "main", IMAGES[:4], [1, 1, 2, 2], **extras)
    more = in_videos(tmp_path / "more", IMAGES[4:], [2, 3], **extras)
    flags = {"folds": 2, "keep_columns": "video_id", "encoding": "keep"}
    first = convert(main, tmp_path / "a", extra=more, group_column="video_id", **flags)
    again = convert(first.path, tmp_path / "b", seed=1, **flags)
    assert "left out" not in "".join(again.warnings)
    before, after = stored(first.path), stored(again.path)
    for found in (before, after):
        assert found["4.jpg"]["split"] == f"extra-not{found['2.jpg']['split'][-1]}"
        assert (found["5.jpg"]["split"], found["5.jpg"]["video_id"]) == ("extra-all", [3])
    for name, record in before.items():
        for key in record.keys() - {"split"}:
            is_near = record[key] and isinstance(record[key][0], float)
            assert after[name][key] == (pytest.approx(record[key]) if is_near else record[key]), key
    assert oracle.manifest(again.path)["legend"] == oracle.manifest(first.path)["legend"]


def test_masks_and_vectors_are_read_again_from_records(tmp_path):
    masks = annotated.mask_images(tmp_path / "in", IMAGES)
    table = pd.DataFrame({"image": [i.name for i in IMAGES], "x": 0.1, "y": 0.1, "z": range(6)})
    vectors = {"images": masks / "images", "label_kind": "vector", "label_column": list("xyz")}
    for source, flags, key in (
        (masks, {"size": 40}, "segmentation_mask"),
        (table, vectors, "label"),
    ):
        first = convert(source, tmp_path / f"{key}-a", folds=2, **flags).path
        again = convert(first, tmp_path / f"{key}-b", folds=2).path
        before, after = ({n: r[key] for n, r in stored(f).items()} for f in (first, again))
        assert after == before


def test_raw_pixels_with_no_usual_range_share_one_scale(tmp_path):
    with tf.io.TFRecordWriter(str(tmp_path / "a.tfrec")) as writer:
        for number, high in enumerate((-300.0, 700.0)):
            record = tf.train.Example()
            pixels = np.linspace(-800.0, high, 8 * 8 * 3)
            record.features.feature["image"].float_list.value.extend(pixels)
            record.features.feature["label"].int64_list.value.append(number)
            writer.write(record.SerializeToString())
    result = convert(
        tmp_path / "a.tfrec",
        tmp_path / "out",
        folds=2,
        shape="8x8x3",
        encoding="raw",
        duplicates="exact",
    )
    lightest = {r["label"][0]: max(r["image"][0]) for r in stored(result.path).values()}
    assert lightest == {0: 85, 1: 255}

"""Folders as a source, and unlabelled test images."""

import os

import pytest

from tests.support.sources import cells, check, good, read, refusal, rejects, table, touch, warnings


def test_clutter_is_no_image_and_no_class(tmp_path):
    touch(tmp_path / "cat", "a.JPG", "b.jpeg", ".DS_Store", "._a.jpg", "Thumbs.db", "README")
    touch(tmp_path, "dog/c.Png", ".ipynb_checkpoints/a.jpg", "__MACOSX/cat/a.jpg", "cat/.old/a.jpg")
    source = read(tmp_path)
    assert good(source) == {"cat/a.JPG": "cat", "cat/b.jpeg": "cat", "dog/c.Png": "dog"}
    assert source.rows.row.tolist() == [1, 2, 3]
    assert (source.facts.description, warnings(source)) == ("labels from folders", "")


def test_what_is_left_out_is_reported(tmp_path):
    touch(tmp_path, "cat/a.jpg", "dog/b", "dog/c.npy", "loose.jpg", os.fsdecode(b"dog/\xe9.jpg"))
    source = read(tmp_path)
    assert good(source) == {"cat/a.jpg": "cat", "dog/b": "dog"}
    assert sorted(rejects(source).values()) == ["bad_name", "blank_label"]
    assert "1 file that isn't named as an image" in warnings(source)


@pytest.mark.parametrize(
    "expected",
    [
        {
            "train/cat/a.jpg": "train cat",
            "test/cat/b.jpg": "test cat",
            "train/dog/test_1.jpg": "train dog",
        },
        {
            "Training/cat/a.jpg": "train cat",
            "valid/dog/a.jpg": "val dog",
            "extra/dog/a.jpg": "extra dog",
        },
        {"seg_train/seg_train/cat/a.jpg": "train cat", "seg_test/seg_test/dog/a.jpg": "test dog"},
        {"cat/train/a.jpg": "train cat", "dog/validation/a.jpg": "val dog"},
        {"car/a.jpg": " car", "train/b.jpg": " train"},
        {
            "train/train/a.jpg": "train train",
            "train/car/a.jpg": "train car",
            "val/train/a.jpg": "val train",
        },
    ],
)
def test_splits_come_from_folders(tmp_path, expected):
    touch(tmp_path, *expected)
    rows = read(tmp_path).rows
    assert dict(zip(rows.image_name, rows.given_split + " " + rows.label, strict=True)) == expected


def test_a_pattern_sees_only_the_files_own_name(tmp_path):
    touch(tmp_path, "cats_vs_dogs/dog.1.jpg", "cats_vs_dogs/cat.1.jpg", "cats_vs_dogs/x.jpg")
    source = read(tmp_path, label_pattern="(cat|dog)")
    assert good(source) == {"cats_vs_dogs/cat.1.jpg": "cat", "cats_vs_dogs/dog.1.jpg": "dog"}
    assert rejects(source) == {3: "blank_label"}
    flat = tmp_path / "cats_vs_dogs"
    assert good(read(flat, label_pattern="^(cat|dog)")) == {"cat.1.jpg": "cat", "dog.1.jpg": "dog"}
    assert "matches no file name" in refusal(read, flat, label_pattern="^fox")
    assert "--label-pattern" in refusal(check, flat)
    assert len(good(read(flat, label_kind="none"))) == 3


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (
            ["train.csv", "train_images/a.jpg", "test_images/b.jpg"],
            "train.csv, give that as the source",
        ),
        (["pets/cat/a.jpg", "pets/dog/b.jpg"], "pets/ doesn't look like a class"),
        (["images/a.jpg", "gt/a.png"], "don't look like classes"),
        (["train/cat/a.jpg", "test/cat/a.jpg", "samples/a.jpg"], "mixes splits"),
        (["notes.txt"], "there are no images"),
    ],
)
def test_folders_that_are_not_classes_are_refused(tmp_path, names, message):
    touch(tmp_path, *names)
    assert message in refusal(read, tmp_path)


def test_a_flag_for_tables_is_refused(tmp_path):
    touch(tmp_path, "cat/a.jpg", "dog/b.jpg")
    assert "--group-column needs a table" in refusal(read, tmp_path, group_column="patient")


def test_outputs_are_never_read(tmp_path):
    touch(
        tmp_path, "cat/a.jpg", "dog/b.jpg", "out/grid.png", "old/_commits/v0001.json", "old/x.jpg"
    )
    touch(tmp_path, "cat/half/_work/x.jpg", "cat/half/y.jpg")
    assert list(good(read(tmp_path, output=tmp_path / "out"))) == ["cat/a.jpg", "dog/b.jpg"]
    touch(tmp_path, "v0001/x.jpg", "_work/x.jpg")
    assert set(good(read(tmp_path, output=tmp_path)).values()) == {"cat", "dog", "out"}
    path = table(tmp_path, "cat/a.jpg,1\nout/grid.png,0\n")
    assert rejects(read(path, output=tmp_path / "out")) == {2: "outside"}


def test_test_images_come_last_in_name_order(tmp_path):
    touch(tmp_path, "a.jpg", "test/b.jpg", "test/a.jpg", "test/.DS_Store")
    path = table(tmp_path, "image,label,age,sex\na.jpg,cat,3,f\n")
    rows = read(path, test_images=tmp_path / "test", keep_columns="age,sex").rows
    assert rows[
        ["image_name", "origin", "label", "given_split", "kept:age"]
    ].to_numpy().tolist() == [
        ["a.jpg", "source", "cat", "", 3],
        ["a.jpg", "test_images", "", "test", 0],
        ["b.jpg", "test_images", "", "test", 0],
    ]
    assert rows.path[1] == str(tmp_path / "test/a.jpg")
    own = table(tmp_path, "TEST,a.jpg,cat\n")
    assert "drop --test-images" in refusal(read, own, test_images=tmp_path / "test")


@pytest.mark.parametrize("name", ["b.jpg", "unknown/b.jpg", "test/b.jpg"])
def test_an_unlabelled_test_folder_is_test_images(tmp_path, name):
    touch(tmp_path, "set/train/cat/a.jpg", "set/train/dog/a.jpg", f"set/test/{name}", "more/c.jpg")
    for flags in ({}, {"test_images": tmp_path / "set/test"}):
        rows = read(tmp_path / "set", **flags).rows
        assert rows[rows.origin == "test_images"].image_name.tolist() == [name]
        assert len(rows) == 3
    assert "drop --test-images" in refusal(read, tmp_path / "set", test_images=tmp_path / "more")


def test_a_table_in_each_split(tmp_path):
    touch(tmp_path, "train/a.jpg", "train/b.jpg", "valid/a.jpg", "test/a.jpg")
    table(tmp_path, "filename, cat, dog\na.jpg, 1, 0\nb.jpg, 0, 1\n", "train/_classes.csv")
    table(tmp_path, "filename, dog\na.jpg, 1\ngone.jpg, 1\n", "valid/_classes.csv")
    source = read(tmp_path)
    assert good(source) == {
        "train/a.jpg": "cat",
        "train/b.jpg": "dog",
        "valid/a.jpg": "dog",
        "a.jpg": "",
    }
    assert list(good(source, "given_split").values()) == ["train", "train", "val", "test"]
    assert "row 3 of" in source.rows.reason[3]
    own = source.rows[source.rows.origin == "source"]
    assert cells(tmp_path).filename[own.row].tolist() == own.image_name.tolist()


def test_a_table_beside_class_folders(tmp_path):
    touch(tmp_path, "cat/a.jpg", "_1_1/b.jpg")
    table(tmp_path, "id,name\n0,cat\n1,dog\n", "labels.csv")
    assert good(read(tmp_path)) == {"_1_1/b.jpg": "_1_1", "cat/a.jpg": "cat"}
    table(tmp_path, "image,label\ncat/a.jpg,cat\n_1_1/b.jpg,'=1+1\n", "labels.csv")
    assert good(source := read(tmp_path)) == {"_1_1/b.jpg": "=1+1", "cat/a.jpg": "cat"}
    assert "labels.csv" in source.facts.description


def test_a_roboflow_export_as_it_stands(shared_data):
    source = read(shared_data / "photos" / "egg_roboflow")
    assert len(good(source)) == len(source.rows) == 662
    assert source.rows.label.nunique() == 4
    assert set(source.rows.given_split) == {"train", "val", "test"}
    assert not source.facts.warnings

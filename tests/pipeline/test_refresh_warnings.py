"""What could mislead a user quietly gets a warning, or stops the run."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import foldpack
from foldpack.cli import main
from foldpack.records.errors import FoldpackError, InputError
from tests.support import oracle
from tests.support.converting import convert
from tests.support.photos import make_set, photo


@pytest.fixture
def photos(tmp_path):
    return make_set(tmp_path)


def test_a_file_that_moves_between_split_folders(tmp_path):
    for number in range(12):
        file = tmp_path / "set" / ("train", "val")[number % 2] / f"c{number // 6}" / f"{number}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(photo(number))
    convert(tmp_path / "set", tmp_path / "out")
    (tmp_path / "set/train/c0/0.jpg").rename(tmp_path / "set/val/c0/0.jpg")
    result = convert(tmp_path / "set", tmp_path / "out")
    assert (result.renamed, result.ignored_moves) == (1, 1)
    assert "val/c0/0.jpg stays in train, not val" in result.warnings[0]


@pytest.mark.parametrize("names", [["dog", "cat"], {"dog": 0, "cat": 1}])
def test_class_names_fix_the_ids_and_cannot_reorder_them(photos, names):
    assert oracle.manifest(photos.convert(class_names=names).path)["classes"] == ["dog", "cat"]
    assert not photos.convert(class_names=names).changed
    with pytest.raises(InputError, match="gives cat the id 0, but it has the id 1"):
        photos.convert(class_names=["cat", "dog"])


def test_a_number_that_cannot_be_its_own_id(tmp_path):
    photos = make_set(tmp_path, {0: 10, 1: 10})
    photos.convert()
    photos.add("odd.jpg", "?")
    assert not any("stored as" in warning for warning in photos.convert().warnings)
    photos.add("odd.jpg", 2)
    result = photos.convert()
    assert any("the label 2 is stored as the id 3" in warning for warning in result.warnings)
    assert "1 without records" in str(result)


def test_a_kept_column_keeps_its_type_until_retype(photos, tmp_path):
    rows = pd.read_csv(photos.table).assign(age="7")
    job = {"output": tmp_path / "out", "images": photos.images, "keep_columns": ["age"]}
    convert(rows, **job)
    rows.loc[0, "age"] = ""
    with pytest.raises(InputError, match=r"(?s)age is int64.*a blank.*--retype"):
        convert(rows, **job)
    retyped = convert(rows, **job, retype=True)
    assert any("age was int64 and is now float" in warning for warning in retyped.warnings)
    convert(rows.assign(age="8"), **job)
    assert foldpack.open(tmp_path / "out").manifest.schema.get("age").dtype == "float"


def test_test_images_that_are_training_images_or_vanish(photos, tmp_path):
    (tests := tmp_path / "tests").mkdir()
    (tests / "own.jpg").write_bytes(photo("own"))
    shutil.copy(photos.images / "00003.jpg", tests / "copy.jpg")
    assert photos.convert(test_images=tests).warnings == (
        "1 of the 2 test images are also labelled images, byte for byte: copy.jpg",
    )
    (tests / "copy.jpg").unlink()
    assert photos.convert(test_images=tests).warnings == ("the test split loses 1 image: copy.jpg",)


def test_another_kind_of_label_is_named_as_the_cause(photos):
    photos.convert()
    with pytest.raises(FoldpackError, match="the kind of label was class, and is now multi"):
        photos.convert(label_kind="multi")


def test_exported_balancing_copies_are_not_packed_as_originals(photos, tmp_path):
    first = photos.convert(balance=True)
    assert main(["export", first.path, "--output", f"{tmp_path}/files", "--augmented"]) == 0
    result = convert(tmp_path / "files", tmp_path / "again", folds=5)
    assert (result.records, result.rejected) == (30, 10)
    assert convert(first.path, tmp_path / "refolded", folds=3).warnings == ()


@pytest.mark.parametrize("cells", [("cat", "dog"), ("cat dog", "[]")])
def test_folds_csv_carries_the_folds_to_a_new_output(photos, tmp_path, cells):
    photos.labels = {name: cells[at % 2] for at, name in enumerate(photos.labels)}
    kind = "multi" if "[]" in cells else "class"
    first = photos.convert(seed=3, label_kind=kind)
    job = {"images": photos.images, "fold_column": "fold", "label_kind": kind}
    second = convert(Path(first.path) / "folds.csv", tmp_path / "new", **job)
    assert oracle.records(second.path) == oracle.records(first.path)


def test_class_names_drop_a_class_that_has_no_rows(tmp_path):
    photos = make_set(tmp_path, {"ant": 1, "cat": 3, "dog": 3})
    first = photos.convert(folds=2)
    with pytest.raises(InputError, match="lacks the label 'ant'"):
        photos.convert(class_names=["cat", "dog"], dry_run=True)
    del photos.labels["00000.jpg"]
    result = photos.convert(class_names=["cat", "dog"])
    assert any("drops ant, so 2 classes have another id" in said for said in result.warnings)
    stored = oracle.records(result.path)
    assert {name: ["cat", "dog"][r["label"][0]] for name, r in stored.items()} == photos.labels
    assert oracle.splits(result.path).items() < oracle.splits(first.path).items()
    assert result.converted == 0


def test_renamed_files_trip_no_guard_even_if_some_are_bad(tmp_path):
    photos = make_set(tmp_path, {"cat": 3, "dog": 3})
    for number in range(2):
        photos.add(f"bad{number}.jpg", "cat", photo(number)[:700])
    first = oracle.splits(photos.convert(folds=2, duplicates="off", max_bad=2).path)
    for name in list(photos.labels):
        (photos.images / name).rename(photos.images / f"x{name}")
        photos.labels[f"x{name}"] = photos.labels.pop(name)
    result = photos.convert(max_bad=2)
    assert (result.renamed, result.converted, result.rejected) == (6, 0, 2)
    assert "6 renamed" in str(result)
    assert oracle.splits(result.path) == {f"x{name}": fold for name, fold in first.items()}

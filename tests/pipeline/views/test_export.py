"""Records back to files, and those to records again."""

import csv
import json
import shlex
import unicodedata

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foldpack
from foldpack.runners import local
from foldpack.views import exporting
from tests.support import converting, tfrecords
from tests.support.converting import convert
from tests.support.photos import make_set, photo

HOSTILE = ["../../up", "/etc/x", "..", "a\\b", "C:\\x", "con", "=1+1", "<script>", "labels.csv"]
HOSTILE += ["Cat", "cat", "é" * 300, "-rf", ".hidden", "test_images", "NA", "'quoted", "a,b"]


@pytest.fixture
def pack_again(run, tmp_path, monkeypatch):
    """Export, and then run the command that the export prints."""
    monkeypatch.setattr(local, "LocalRun", converting.InProcess)

    def there_and_back(source, *flags):
        command = run("export", source, "--output", tmp_path / "files").out.splitlines()[-1]
        words = [tmp_path / "again" if word == "NEW" else word for word in shlex.split(command)]
        run(*words[1:], *flags)
        return tmp_path / "again"

    return there_and_back


def table(folder):
    with (folder / "labels.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def by_image(out, *keys):
    return {r["image"]: [r.get(key) for key in keys] for r in tfrecords.read(out / "v0001")}


def test_files_are_the_stored_bytes_in_class_folders(pets, run, tmp_path):
    run("export", pets.out, "--output", tmp_path)
    expected = {f"{label}/{name}": photo(name) for name, label in pets.photos.labels.items()}
    assert {row["image"]: row["label"] for row in table(tmp_path)} == {n: n[:3] for n in expected}
    expected |= {f"test_images/{name}": photo(name) for name in ("t1.jpg", "t2.jpg")}
    found = {str(f.relative_to(tmp_path)): f.read_bytes() for f in tmp_path.glob("*/*")}
    assert found == expected


def test_augmented_adds_the_copies_in_their_sources_folds(pets, run, tmp_path):
    assert "38 images" in run("export", pets.out, "--output", tmp_path, "--augmented").out
    rows = table(tmp_path)
    folds = {row["original_name"]: row["fold"] for row in rows}
    copies = [row for row in rows if row["copy_of"]]
    assert len(copies) == 12
    assert all(row["fold"] == folds[row["copy_of"]] for row in copies)
    assert len(list(tmp_path.glob("dog/*.jpg"))) == 18


def test_a_round_trip_keeps_every_byte_label_and_fold(pets, pack_again):
    again = pack_again(pets.out, "--encoding", "keep")
    assert len(by_image(again)) == 26
    assert by_image(again, "label", "split") == by_image(pets.out, "label", "split")
    assert foldpack.open(again).classes == ["cat", "dog"]


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (HOSTILE, {}),
        (["0", "2", "5"], {}),
        (["-1", "1"], {}),
        (["007", "1e3", "x"], {}),
        (["a|b c", "=b", "a|=b"], {"label_kind": "multi"}),
        (["0.25", "-3", "1e-7"], {"label_kind": "regression"}),
        ([""], {"label_kind": "none"}),
    ],
    ids=["hostile", "gaps", "signs", "numberlike", "multi", "regression", "none"],
)
def test_a_round_trip_keeps_labels_of_every_kind(tmp_path, pack_again, labels, options):
    rows = [(f"{n}.jpg", label, f"p{n // 2}", n / 4) for n, label in enumerate(labels * 4)]
    (images := tmp_path / "images").mkdir()
    for name, *_ in rows:
        (images / name).write_bytes(photo(name))
    frame = pd.DataFrame(rows, columns=["image_id", "label", "patient", "age"])
    options |= {"group_column": "patient", "keep_columns": "age", "encoding": "keep"}
    if labels is HOSTILE:  # Cat and cat are two classes only if they're listed
        (listed := tmp_path / "classes.json").write_text(json.dumps(labels))
        options["class_names"] = listed
    convert(frame, out := tmp_path / "out", images=images, folds=2, **options)
    again = pack_again(out, "--encoding", "keep")
    assert len(by_image(again)) == len(rows)
    assert by_image(again, "label", "split", "age") == by_image(out, "label", "split", "age")
    assert foldpack.open(again).classes == foldpack.open(out).classes


def test_a_re_encoding_round_trip_keeps_ids_and_class_names(tmp_path, pack_again):
    photos = make_set(tmp_path, {0: 4, 1: 4})
    (names := tmp_path / "names.txt").write_text("zebra\nant\n")
    convert(photos.table, tmp_path / "out", images=photos.images, folds=2, class_names=names)
    again = pack_again(tmp_path / "out")
    assert foldpack.open(again).classes == ["zebra", "ant"]
    found = {r["image_name"].decode()[-9:]: r["label"] for r in tfrecords.read(again / "v0001")}
    assert found == photos.labels


def test_foreign_records_make_the_round_trip(tmp_path, pack_again):
    records = tfrecords.kaggle_records(20)
    again = pack_again(tfrecords.write(tmp_path / "train.tfrec", records), "--encoding", "keep")
    assert by_image(again, "label") == {record["image"]: [record["target"]] for record in records}


def test_names_neither_escape_nor_collide(run, tmp_path):
    texts = [*HOSTILE, "", "a\0b", "a.jpg", "A.JPG", "a-2.jpg", "a.png", b"\xff\xfe"]
    pairs = [(text, "same") for text in texts * 2] + [
        ("a.jpg", t) for t in texts if "\0" not in str(t)
    ]
    records = [{"image": photo(n), "image_name": a, "label": b} for n, (a, b) in enumerate(pairs)]
    path = tfrecords.write(tmp_path / "a.tfrec", records)
    run("export", path, "--output", folder := tmp_path / "x" / "y" / "files")
    files = [file for file in tmp_path.rglob("*") if file.is_file() and file != path]
    images = set(files) - {folder / "labels.csv"}
    assert all(file.parent.parent == folder for file in images)
    assert sorted(file.read_bytes() for file in images) == sorted(r["image"] for r in records)
    assert {folder / row["image"] for row in table(folder)} == images
    assert len({str(file).casefold() for file in images}) == len(records)
    assert not any(cell.startswith("=") for row in table(folder) for cell in row.values())


@given(st.lists(st.text() | st.text("aAéE\u0301./\\ -2"), max_size=12))
def test_any_texts_become_distinct_plain_names(texts):
    names = exporting.FileNames()
    made = [names.claim(exporting.safe_name(text), ".jpg") for text in texts]
    assert len({unicodedata.normalize("NFD", name.casefold()) for name in made}) == len(texts)
    for name in made:
        assert not set(name) & set('/\\:*?"<>|\0')
        assert name[0] not in ".-= "
        assert len(name.encode()) < 255


def test_a_folder_that_holds_anything_is_refused(pets, run, tmp_path):
    (tmp_path / "mine.txt").write_text("keep")
    assert "isn't empty" in run("export", pets.out, "--output", tmp_path, status=2).err
    assert [file.name for file in tmp_path.iterdir()] == ["mine.txt"]


def test_what_can_be_saved_from_a_damaged_file_is(run, tmp_path):
    records = tfrecords.kaggle_records(5)
    records[1]["image"] = b"<html>"
    path = tfrecords.write(tmp_path / "a.tfrec", records)
    path.write_bytes(path.read_bytes()[:-10])
    errors = run("export", path, "--output", tmp_path / "files", status=1).err
    assert "record 1 at" in errors
    assert "record 4 at" in errors
    saved = [row["original_name"] for row in table(tmp_path / "files")]
    assert saved == ["000.jpg", "002.jpg", "003.jpg"]

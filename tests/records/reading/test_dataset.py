"""What a version tells and yields without TensorFlow."""

import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from sklearn.utils.class_weight import compute_class_weight

import foldpack
from foldpack import DamageError, InputError
from tests.support import outside


def names(records):
    return [record["image_name"] for record in records]


def test_the_manifest_alone_answers_questions(folded, copy_of):
    folder = copy_of(folded)
    for file in folder.rglob("*.*"):
        if file.name != "manifest.json":
            file.unlink()
    data = foldpack.open(folder.parent)
    assert (data.version, data.classes, data.folds) == (1, ["cat", "dog"], [0, 1, 2])
    assert data.splits == ["fold00", "fold01", "fold02", "test"]
    assert [data.count(), data.count(0), data.count([0, "test"])] == [43, 12, 19]
    assert (data.count(0, copies=True), data.count("test", copies=True)) == (16, 7)
    assert (data.class_counts(), data.class_counts(1, copies=True)) == ([24, 12], [8, 8])
    assert data.files(1) == [str(folder / f"fold01-00{n}-6.tfrec") for n in (0, 1)]
    assert data.partition([2, 0]) == (["fold01"], ["fold02", "fold00"])
    assert data.steps_per_epoch(0, batch_size=5) == 7
    assert data.class_weights(0) == {0: 1, 1: 1}
    assert repr(data).endswith("43 records, 2 classes, 3 folds, 7 in test, 12 balancing copies>")


def test_class_weights_are_scikit_learns(folded):
    labels = [record["label"][0] for record in outside.examples(folded.files([1, 2]))]
    expected = compute_class_weight("balanced", classes=np.arange(2), y=labels)
    assert folded.class_weights(0, copies=False) == pytest.approx(dict(enumerate(expected)))


def test_open_takes_the_newest_version_or_the_one_named(tmp_path):
    for count in (1, 2):
        foldpack.write([{"x": 1}] * count, tmp_path)
    (tmp_path / "v0003").mkdir()  # a run that is still publishing
    assert foldpack.open(tmp_path).count() == 2
    assert foldpack.open(f"{tmp_path}/v0001/").count() == 1
    with pytest.raises(InputError, match="v0003 holds no published version"):
        foldpack.open(tmp_path / "v0003")
    with pytest.raises(InputError, match="nowhere isn't a folder"):
        foldpack.open(tmp_path / "nowhere")


def test_a_newer_format_is_refused_by_name(folded, copy_of):
    path = copy_of(folded) / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 3}))
    with pytest.raises(InputError, match=r"format version 3.*upgrade foldpack"):
        foldpack.open(path.parent)


def test_records_are_what_an_outside_reader_finds(folded):
    found, expected = list(folded.records()), outside.examples(folded.files())
    assert len(found) == 43
    for record, stored in zip(found, expected, strict=True):
        assert record.keys() == stored.keys()
        image, name = record.pop("image"), record.pop("image_name")
        assert np.array_equal(image, outside.pixels(stored["image"][0]))
        assert (image.dtype, image.flags.writeable) == (np.uint8, True)
        assert name == stored["image_name"][0].decode()
        assert all([value] == stored[key] for key, value in record.items())


def test_records_of_chosen_keys_and_undecoded(folded):
    first = outside.examples(folded.files(1))[0]
    record = next(folded.records("fold01", keys=["image", "label"], decode=False))
    assert record == {"image": first["image"][0], "label": first["label"][0]}


def test_renamed_raw_compressed_records_read_like_any(zipped, pets):
    records = list(zipped.records())
    assert sorted(names(records)) == sorted(pets.labels)
    for record in records:
        source = outside.pixels((pets.images / record["image_name"]).read_bytes())
        assert np.array_equal(record["image"], source)
        assert zipped.classes[record["label"]] == pets.labels[record["image_name"]]


def test_copies_come_only_when_asked_for_and_name_their_source(folded):
    originals = names(folded.records(0))
    records = list(folded.records(0, copies=True))
    assert names(records[:12]) == originals
    assert [record["source_name"] for record in records[:12]] == [""] * 12
    assert [record["source_name"] in originals for record in records[12:]] == [True] * 4


@pytest.mark.parametrize("workers", [1, 2, 5, 7, 60])
def test_workers_get_each_record_once_in_even_parts(folded, workers):
    options = {"keys": ["image_name"], "copies": True}
    parts = [names(folded.records(shard=(n, workers), **options)) for n in range(workers)]
    assert Counter(n for part in parts for n in part) == Counter(names(folded.records(**options)))
    assert np.ptp([len(part) for part in parts]) <= 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: data.count(3), "no split fold03\n  the splits are fold00, fold01, fold02,"),
        (lambda data: data.count(-1), "no split -1"),
        (lambda data: data.files("tset"), "did you mean test?"),
        (lambda data: data.files([]), "no split was chosen"),
        (lambda data: data.records(keys=["lable"]), "no key lable; did you mean label?"),
        (lambda data: data.records("test", keys=["label"]), "test is unlabelled"),
        (lambda data: data.records(shard=(2, 2)), "shard can't be (2, 2)"),
        (lambda data: data.partition("test"), 'load_split("test")'),
        (lambda data: data.partition([0, 1, 2]), "leaves no fold"),
    ],
)
def test_a_wrong_call_fails_at_once(folded, call, message):
    with pytest.raises(InputError, match=re.escape(message)):
        call(folded)


@pytest.mark.parametrize("name", ["folded", "zipped"])
@pytest.mark.parametrize("damage", ["flip", "cut", "empty", "missing"])
def test_damage_stops_reading_and_names_the_file(request, copy_of, name, damage):
    data = foldpack.open(copy_of(request.getfixturevalue(name)))
    shard = Path(data.files(1)[0])
    content = shard.read_bytes()
    shard.unlink()
    flipped = content[:500] + bytes([content[500] ^ 1]) + content[501:]
    if damage != "missing":
        shard.write_bytes({"flip": flipped, "cut": content[:-500], "empty": b""}[damage])
    with pytest.raises(DamageError, match=rf"(?s){shard.name}.*foldpack verify"):
        list(data.records())


def test_a_moved_read_only_version_is_read_and_left_alone(folded, copy_of, tmp_path):
    moved = copy_of(folded).rename(tmp_path / "kaggle input [1] é*")
    paths = [moved, *moved.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    before = {path: path.stat().st_mtime_ns for path in paths}  # permissions don't bind root
    data = foldpack.open(moved)
    assert names(data.records()) == names(data.random_access()) == names(folded.records())
    assert sum(len(labels) for part in data.load() for _, labels in part) == 44
    assert {path: path.stat().st_mtime_ns for path in [moved, *moved.rglob("*")]} == before


def test_a_bucket_reads_like_a_disk(folded, bucket, emulator):
    emulator.put_folder(Path(folded.path), f"{bucket}/v0001")
    data = foldpack.open(bucket)
    assert emulator.count("download") == 1
    expected = list(folded.records(decode=False))
    assert list(data.records(decode=False)) == expected
    assert data.random_access(decode=False)[20] == expected[20]


_WITHOUT_TENSORFLOW = """
import sys, foldpack
from foldpack.cli import main
heavy = {"tensorflow", "apache_beam", "sklearn"}
print(main(["verify", sys.argv[1], "--decode"]), {*heavy, "pandas"} & sys.modules.keys())
data = foldpack.open(sys.argv[1])
print(len(list(data.records())), data.random_access()[3]["image"].shape, heavy & sys.modules.keys())
sys.modules["tensorflow"] = None  # as if it weren't installed
try:
    data.load()
except foldpack.InputError as error:
    print(error)
"""


def test_only_load_needs_tensorflow_and_nothing_needs_beam(folded):
    command = [sys.executable, "-c", _WITHOUT_TENSORFLOW, folded.path]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines[-4:-2] == ["0 set()", "43 (32, 48, 3) set()"]
    assert "pip install 'foldpack[tensorflow]'" in lines[-2] + lines[-1]

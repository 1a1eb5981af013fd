"""Running the same conversion again."""

import os
import shutil
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

import foldpack
from foldpack.cli import main
from foldpack.records import images
from foldpack.records.errors import FoldpackError, InputError
from tests.support import oracle
from tests.support.converting import convert
from tests.support.photos import make_set, photo


@pytest.fixture
def photos(tmp_path):
    return make_set(tmp_path, {"cat": 24, "dog": 12})


@pytest.fixture
def first(photos):
    return photos.convert(folds=3)


@pytest.fixture
def decoded(first, monkeypatch):
    """The files that are decoded after the first version."""
    seen, decode = [], images.decode
    monkeypatch.setattr(images, "decode", lambda data, *a: seen.append(data) or decode(data, *a))
    return seen


def counts(result):
    return result.added, result.removed, result.relabelled, result.edited


def stays(before, after):
    old, new = oracle.splits(before.path), oracle.splits(after.path)
    return all(new[name] == split for name, split in old.items() if name in new)


def test_no_change_publishes_nothing(photos, first, decoded, tmp_path):
    before = oracle.files(tmp_path / "out")
    os.utime(photos.images / "00001.jpg", (1, 1))
    photos.images = Path(shutil.copytree(photos.images, tmp_path / "moved"))
    photos.labels = dict(reversed(photos.labels.items()))
    result = photos.convert(folds=3)
    assert (result.changed, result.version, result.path) == (False, 1, first.path)
    assert (result.converted, result.reused, result.records) == (0, 36, 36)
    after = oracle.files(tmp_path / "out")
    assert b"moved" in after.pop("_commits/v0001.given.json")  # for the next run
    assert after == before
    assert decoded == []


def test_only_new_and_edited_images_are_decoded(photos, first, decoded):
    before = oracle.files(first.path)
    photos.add("new.jpg", "dog")
    photos.add("00002.jpg", "cat", photo("edited"))
    photos.labels["00003.jpg"] = "dog"
    del photos.labels["00004.jpg"]
    result = photos.convert(folds=3)
    assert sorted(decoded) == sorted([photo("new.jpg"), photo("edited")])
    assert counts(result) == (1, 1, 1, 1)
    assert (result.version, result.converted, result.reused) == (2, 2, 34)
    assert "Since v0001: 1 added, 1 removed, 1 relabelled, 1 edited" in str(result)
    assert oracle.contents(result.path) == oracle.contents(photos.convert("clean", folds=3).path)
    assert stays(first, result)
    assert oracle.files(first.path) == before


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(photos):
    photos.add("a.jpg", "cat", photo(1).ljust(4000, b"\0"))
    photos.convert()
    then = (photos.images / "a.jpg").stat()
    photos.add("a.jpg", "cat", photo(2).ljust(4000, b"\0"))
    os.utime(photos.images / "a.jpg", ns=(then.st_atime_ns, then.st_mtime_ns))
    assert counts(photos.convert()) == (0, 0, 0, 1)


def test_untouched_shards_are_linked(photos, first):
    photos.labels["00003.jpg"] = "dog"
    result = photos.convert(folds=3)
    old, new = ({f.stat().st_ino for f in Path(r.path).glob("*.tfrec")} for r in (first, result))
    assert len(old & new) == 2


def test_untouched_shards_are_copied_on_the_server(photos, bucket, emulator):
    photos.convert(bucket, folds=3)
    photos.labels["00003.jpg"] = "dog"
    emulator.reset()
    result = photos.convert(bucket, folds=3)
    assert len({n for k, n in emulator.requests if k == "download" and n.endswith(".tfrec")}) == 1
    assert main(["verify", result.path]) == 0


def test_a_mended_reject_leaves_no_room_for_a_record_that_turns_bad_while_converting(photos):
    photos.labels["late.jpg"] = "dog"
    photos.convert(duplicates="off", max_bad=1)
    photos.add("late.jpg", "dog")
    (photos.images / "00000.jpg").write_bytes(photo(0)[:700])
    with pytest.raises(FoldpackError, match="pass --max-bad 1"):
        photos.convert()


def test_a_repaired_reject_comes_in_and_a_standing_one_is_no_change(photos):
    photos.add("cut.jpg", "dog", photo(0)[:700])
    photos.labels["late.jpg"] = "dog"
    assert photos.convert(max_bad=2).rejected == 2
    assert not photos.convert().changed  # since that many have been published already
    with pytest.raises(FoldpackError, match="more than --max-bad 1 allows"):
        photos.convert(max_bad=1)
    photos.labels["later.jpg"] = "dog"
    with pytest.raises(FoldpackError, match="pass --max-bad 3"):  # which is never remembered
        photos.convert()
    del photos.labels["later.jpg"]
    assert not photos.convert(max_bad="2%").changed
    photos.add("late.jpg", "dog")  # a mended reject leaves no room for a record to vanish
    (first := photos.images / "00000.jpg").rename(away := photos.table.with_name("away"))
    with pytest.raises(FoldpackError, match="pass --max-bad 2"):
        photos.convert()
    away.rename(first)
    photos.add("cut.jpg", "dog")
    photos.add("late.jpg", "dog")
    result = photos.convert()
    assert (result.added, result.rejected, result.converted) == (2, 0, 2)


def test_a_new_class_widens_every_record_without_decoding(photos, first, decoded):
    assert photos.convert(folds=3, one_hot=True).converted == 0
    photos.add("new.jpg", "aardvark")
    result = photos.convert(folds=3, one_hot=True)
    assert result.converted == 1
    assert oracle.manifest(result.path)["classes"] == ["cat", "dog", "aardvark"]
    hot = Counter(tuple(record["hotencode"]) for record in oracle.records(result.path).values())
    assert hot == {(1, 0, 0): 24, (0, 1, 0): 12, (0, 0, 1): 1}


def test_a_class_that_empties_keeps_its_id(photos, first):
    photos.labels = {name: label for name, label in photos.labels.items() if label == "dog"}
    result = photos.convert(folds=3, max_changed="100%")
    assert {record["label"][0] for record in oracle.records(result.path).values()} == {1}


@pytest.mark.parametrize(
    ("options", "converted"),
    [
        ({"size": 16}, 36),
        ({"quality": 50}, 36),
        ({"label_dtype": "float"}, 0),
        ({"rename": {"height": "{split}/height"}}, 0),
    ],
)
def test_new_options_keep_the_folds(photos, first, options, converted):
    result = photos.convert(folds=3, **options)
    assert result.converted == converted
    assert oracle.shards(result.path) == oracle.shards(photos.convert("b", folds=3, **options).path)
    assert stays(first, result)


def test_compression_comes_and_goes_without_decoding(photos, first):
    packed = photos.convert(folds=3, compression="gzip")
    assert oracle.records(packed.path, "GZIP") == oracle.records(first.path)
    plain = photos.convert(compression="none")
    assert packed.converted == plain.converted == 0
    assert oracle.shards(plain.path) == oracle.shards(first.path)


@pytest.mark.parametrize(
    ("options", "difference"),
    [({"folds": 4}, "--folds: 3 then, 4 now"), ({"folds": 3, "seed": 7}, "--seed: 0 then, 7 now")],
)
def test_new_fold_options_need_reassign(photos, first, options, difference):
    with pytest.raises(InputError, match=f"{difference}\n.*--reassign"):
        photos.convert(**options)
    result = photos.convert(**options, reassign=True)
    assert (result.version, result.converted) == (2, 0)
    assert oracle.shards(result.path) == oracle.shards(photos.convert("clean", **options).path)
    assert not photos.convert(**options).changed


def test_an_image_returns_to_its_fold_after_pruning(photos, first, tmp_path):
    folds = oracle.splits(first.path)
    away = {name: photos.labels.pop(name) for name in folds if folds[name] == "fold01"}
    photos.convert(folds=3, max_changed=12, keep_versions=1)
    for number in range(12):  # these fill the gap, so balance would send the others elsewhere
        photos.add(f"new{number}.jpg", "cat" if number < 8 else "dog")
    photos.convert(folds=3, keep_versions=1)
    photos.labels |= dict.fromkeys(away, "dog")
    result = photos.convert(folds=3, keep_versions=1)
    assert [path.name for path in tmp_path.glob("out/v*")] == ["v0004"]
    assert folds.items() <= oracle.splits(result.path).items()


def test_a_renamed_file_keeps_its_fold(photos, first):
    old = oracle.splits(first.path)
    names = list(old)[::6]
    for name in names:
        (photos.images / name).rename(photos.images / f"renamed-{name}")
        photos.labels[f"renamed-{name}"] = photos.labels.pop(name)
    new = oracle.splits(photos.convert(folds=3).path)
    assert [new[f"renamed-{name}"] for name in names] == [old[name] for name in names]


def test_a_renamed_file_that_is_listed_twice_can_take_its_name_back(photos, first):
    (photos.images / "00000.jpg").rename(photos.images / "b.jpg")
    original = photos.table.read_text()
    photos.table.write_text(original.replace("00000.jpg,cat\n", "b.jpg,cat\n" * 2))
    out = Path(first.path).parent
    index = pd.read_parquet(Path(convert(output=out).path, "index.parquet"))
    assert (index["image_name"] == "00000.jpg").sum() == 1
    (photos.images / "b.jpg").rename(photos.images / "00000.jpg")
    photos.table.write_text(original)
    assert oracle.splits(convert(output=out).path) == oracle.splits(first.path)


def test_nightly_additions_stay_balanced_in_few_shards(photos, first):
    for night in range(5):
        photos.add(f"cat{night}.jpg", "cat")
        photos.add(f"dog{night}.jpg", "dog")
        result = photos.convert(folds=3)
        assert max(oracle.spreads(oracle.records(result.path)).values()) <= 1
        assert len(oracle.shards(result.path)) == 3


@pytest.mark.parametrize("change", ["removed", "relabelled", "unmounted"])
def test_a_large_change_stops_the_run(photos, first, tmp_path, change):
    for name in list(photos.labels)[:8]:
        if change == "removed":
            del photos.labels[name]
        elif change == "relabelled":
            photos.labels[name] = "dog"
        else:
            (photos.images / name).unlink()
    with pytest.raises(FoldpackError, match=r"8 of version 1's 36(?s:.*)--max-changed 8"):
        photos.convert(folds=3, max_bad=8)
    assert not (tmp_path / "out" / "v0002").exists()
    assert photos.convert(folds=3, max_bad=8, max_changed=8).version == 2


@pytest.mark.parametrize("content", [photo(0)[:700], b"<html>"], ids=["cut", "html"])
def test_a_bad_batch_stops_the_run_and_one_bad_upload_does_not(tmp_path, content):
    photos = make_set(tmp_path, {"cat": 700}, size=(16, 16))
    photos.convert()
    photos.add("bad.jpg", "cat", content)
    assert photos.convert().rejected == 1
    for number in range(5):
        photos.add(f"bad{number}.jpg", "cat", content + b"\x01" * (number + 1))
    with pytest.raises(FoldpackError, match="5 of the 5 new or changed images were rejected"):
        photos.convert()
    assert photos.convert(max_bad="100%").rejected == 6
    assert not photos.convert().changed


def test_a_dry_run_shows_the_difference_and_writes_nothing(photos, tmp_path):
    assert "Would publish" in str(photos.convert(folds=3, dry_run=True))
    assert not (tmp_path / "out").exists()
    photos.convert(folds=3)
    before = oracle.files(tmp_path / "out")
    photos.add("new.jpg", "dog")
    del photos.labels["00004.jpg"]
    dry = photos.convert(folds=3, dry_run=True)
    assert "added: new.jpg\n  removed: 00004.jpg" in str(dry)
    assert oracle.files(tmp_path / "out") == before
    real = photos.convert(folds=3)
    assert dry.to_json() == real.to_json() | {
        "dry_run": True,
        "changed": False,
        "bytes": pytest.approx(real.bytes, rel=0.02),
    }


def test_pruning_deletes_only_what_was_written(photos, first, tmp_path):
    (tmp_path / "out" / "v0001" / "notes.txt").write_text("mine")
    for night in range(3):
        photos.add(f"new{night}.jpg", "dog")
        result = photos.convert(folds=3, keep_versions=2)
    assert oracle.files(first.path) == {"notes.txt": b"mine"}
    assert [path.name for path in sorted(tmp_path.glob("out/v*"))] == ["v0001", "v0003", "v0004"]
    assert main(["verify", f"{tmp_path}/out/v0003"]) == main(["verify", result.path]) == 0


@pytest.mark.parametrize("damage", ["lost", "flipped"])
def test_a_rewritten_shard_does_not_inherit_damage(photos, first, damage):
    shard = Path(first.path) / oracle.records(first.path)["00003.jpg"]["file"]
    content = bytearray(shard.read_bytes())
    content[-100] ^= 1
    shard.unlink() if damage == "lost" else shard.write_bytes(content)
    photos.labels["00003.jpg"] = "dog"
    result = photos.convert(folds=3)
    assert oracle.contents(result.path) == oracle.contents(photos.convert("clean", folds=3).path)


def test_a_moved_output_refreshes(photos, first, tmp_path):
    folds = oracle.splits(first.path)
    shutil.move(first.path, tmp_path / "elsewhere" / "v0001")
    photos.add("new.jpg", "dog")
    result = photos.convert("elsewhere", folds=3)
    assert (result.version, result.converted) == (2, 1)
    assert folds.items() <= oracle.splits(result.path).items()
    assert foldpack.open(tmp_path / "elsewhere").count() == 37

"""A refresh trusts only what it has checked."""

import hashlib
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import simplejpeg

import foldpack
from foldpack.cli import main
from foldpack.planning.shards import decoding
from foldpack.records.errors import DamageError
from foldpack.records.format.manifest import read_manifest
from foldpack.records.storage import disk
from foldpack.records.versions import soundness
from tests.support import oracle
from tests.support.converting import convert
from tests.support.mishaps import flip_a_byte, swapped_while_converting
from tests.support.photos import make_set, photo


@pytest.fixture
def photos(tmp_path):
    return make_set(tmp_path, {"dog": 12, "emu": 6})


@pytest.fixture
def first(photos):
    return Path(photos.convert(folds=3).path)


def equals_the_source(photos, result, **options):
    assert main(["verify", result.path]) == 0
    clean = photos.convert("clean", folds=3, **options)
    return oracle.contents(result.path) == oracle.contents(clean.path)


@pytest.mark.parametrize("stamps_recur", [False, True], ids=["disk", "as on S3"])
@pytest.mark.parametrize("duplicates", ["near", "off"])  # hashed beforehand, and not
def test_files_that_change_in_mid_run_and_back(photos, monkeypatch, duplicates, stamps_recur):
    if stamps_recur:
        info = disk._info
        monkeypatch.setattr(disk, "_info", lambda *of: info(*of)._replace(stamp="same"))
    options = {"duplicates": duplicates, "max_bad": 1}
    # Where stamps recur and nothing was hashed, only another size gives a file away.
    size = 4001 if stamps_recur and duplicates == "off" else 4000
    photos.add("00001.jpg", "dog", photo("own").ljust(4000, b"\0"))
    other = {
        photos.images / "00001.jpg": photo("other").ljust(size, b"\0"),
        photos.images / "00002.jpg": b"<html>",
    }
    with swapped_while_converting(other):
        struck = photos.convert(folds=3, **options)
    assert struck.rejected == 1
    assert any("changed during the run" in warning for warning in struck.warnings)
    hashes = pd.read_parquet(f"{struck.path}/index.parquet").set_index("image_name")["sha256"]
    assert all(hashes[f.name] == hashlib.sha256(data).hexdigest() for f, data in other.items())
    result = photos.convert(folds=3, **options)
    assert (result.added, result.edited, result.converted, result.rejected) == (1, 1, 2, 0)
    assert equals_the_source(photos, result, **options)
    assert not photos.convert(folds=3, **options).changed


def test_a_balancing_copy_that_met_other_bytes_is_made_again(photos, monkeypatch):
    decode = decoding._decode
    with monkeypatch.context() as patch:
        patch.setattr(
            decoding,
            "_decode",
            lambda batch, at, data, *rest: decode(
                batch, at, None if batch.is_copies else data, *rest
            ),
        )
        assert not oracle.manifest(photos.convert(folds=3, balance=True).path)["augmented"]
    result, clean = (photos.convert(out, folds=3, balance=True) for out in ("out", "clean"))
    assert oracle.shards(result.path) == oracle.shards(clean.path)


@pytest.mark.parametrize("has_crc", [True, False])
def test_a_flipped_byte_in_a_shard_that_the_change_does_not_touch(photos, first, has_crc):
    if not has_crc:
        stored = oracle.manifest(first)
        for shard in stored["shards"]:
            del shard["crc32c"]
        (first / "manifest.json").write_text(json.dumps(stored))
    touched = oracle.records(first)["00003.jpg"]["file"]
    flip_a_byte(rotten := min(set(first.glob("*.tfrec")) - {first / touched}))
    photos.labels["00003.jpg"] = "emu"
    result = photos.convert(folds=3)
    assert (result.repaired, result.converted) == ((rotten.name,), 6)
    assert f"Rebuilt 1 damaged file: {rotten.name}" in str(result)
    assert equals_the_source(photos, result)
    assert all(shard["crc32c"] for shard in oracle.manifest(result.path)["shards"])


def test_records_are_not_taken_from_another_shard_of_the_same_size(photos):
    options = {"encoding": "raw"}
    one, two, _ = sorted(Path(photos.convert(folds=3, **options).path).glob("*.tfrec"))
    assert one.stat().st_size == two.stat().st_size
    shutil.copy2(one, two)
    result = photos.convert(folds=3, one_hot=True, **options)
    assert equals_the_source(photos, result, one_hot=True, **options)


def test_a_bucket_is_asked_for_its_checksums(photos, bucket, emulator):
    photos.convert(bucket, folds=3)
    files = emulator.files(f"{bucket}/v0001")
    emulator.put(f"{bucket}/v0001/fold01-000-6.tfrec", files["fold01-000-6.tfrec"][::-1])
    emulator.reset()
    assert photos.convert(bucket, folds=3).repaired == ("fold01-000-6.tfrec",)
    assert emulator.count("download", "tfrec") == 0
    assert main(["verify", bucket]) == 0


@pytest.mark.parametrize("file", ["fold01-000-6.tfrec", "folds.csv"])
def test_verify_names_repair_which_needs_no_other_change(photos, first, capsys, file):
    shards = oracle.shards(first)
    assert not photos.convert(folds=3, repair=True).changed
    flip_a_byte(first / file)
    assert main(["verify", str(first)]) == 1
    assert "--repair" in capsys.readouterr().out
    result = photos.convert(folds=3, repair=True)
    assert (result.version, result.repaired) == (2, (file,))
    assert oracle.shards(result.path) == shards
    assert main(["verify", result.path]) == 0
    assert main(["verify", str(first)]) == 1
    assert "--repair" not in capsys.readouterr().out  # it mends only the newest


@pytest.mark.parametrize("lose", [Path.unlink, flip_a_byte])
def test_a_lost_index_is_rebuilt_with_the_folds_and_ids(photos, lose):
    photos.convert(folds=3, holdout=0.2)
    for name in ("=sum.jpg", "NA", "007.jpg"):
        photos.add(name, "ant")
    before = photos.convert(folds=3, holdout=0.2)
    lose(Path(before.path, "index.parquet"))
    with pytest.raises(DamageError, match=r"index\.parquet is (?s:.*)--repair"):
        photos.convert(folds=3, holdout=0.2)
    result = photos.convert(folds=3, holdout=0.2, repair=True)
    assert oracle.records(result.path) == oracle.records(before.path)
    assert oracle.manifest(result.path)["classes"] == ["dog", "emu", "ant"]
    assert main(["verify", result.path]) == 0


def test_a_lost_index_is_rebuilt_where_extra_rows_share_ids(photos, tmp_path):
    more = make_set(tmp_path / "more", {"dog": 2}, size=(40, 56))
    for number, name in enumerate(more.labels):
        more.add(name, "dog", photo(f"other {number}"))
    before = photos.convert(folds=3, extra=more.table, extra_images=more.images)
    Path(before.path, "index.parquet").unlink()
    assert oracle.records(photos.convert(repair=True).path) == oracle.records(before.path)


def test_a_lost_index_with_no_folds_csv_is_refused_with_a_way_on(photos, first):
    (first / "index.parquet").unlink()
    (first / "folds.csv").unlink()
    with pytest.raises(DamageError, match="out of the output"):
        photos.convert(folds=3, repair=True)


@pytest.mark.parametrize("lose", [Path.unlink, lambda file: file.write_text("{")])
@pytest.mark.parametrize("versions", [1, 2])
def test_a_lost_manifest_is_refused_and_each_way_on_works(photos, first, tmp_path, lose, versions):
    if versions == 2:
        photos.add("new.jpg", "ant")
    newest = Path(photos.convert(folds=3).path)
    records, classes = oracle.records(newest), oracle.manifest(newest)["classes"]
    lose(newest / "manifest.json")
    for dry_run in (True, False):
        with pytest.raises(DamageError, match=r"(?s)out of the output.*--fold-column fold"):
            photos.convert(folds=3, dry_run=dry_run)
    job = {"images": photos.images, "fold_column": "fold", "class_names": classes}
    assert oracle.records(convert(newest / "folds.csv", tmp_path / "new", **job).path) == records
    newest.rename(tmp_path / "aside")
    assert photos.convert(folds=3).records == len(records)


@pytest.mark.parametrize("reader", ["records", "random access", "index", "load", "epoch"])
def test_a_version_that_is_pruned_under_a_reader(photos, first, reader):
    import tensorflow as tf

    data = foldpack.open(first)
    access, (train, _) = data.random_access(), data.load(0)
    photos.add("new.jpg", "dog")
    photos.convert(folds=3, keep_versions=1)
    read = {
        "records": lambda: list(data.records()),
        "random access": lambda: access[0],
        "index": data.random_access,
        "load": lambda: data.load(0),
        "epoch": lambda: list(train),
    }[reader]
    with pytest.raises((DamageError, tf.errors.OpError), match=r"v0001 was pruned") as caught:
        read()
    assert "damage" not in str(caught.value)


@pytest.fixture
def on_day(monkeypatch):
    """Has any set count as too large to read whole, and sets the date."""
    monkeypatch.setattr(soundness, "_QUICKLY_READ", 0)

    def set_day(day):
        monkeypatch.setattr(soundness, "time", SimpleNamespace(time=lambda: day * 86_400))

    return set_day


@pytest.mark.parametrize("days_apart", [1, 7])
def test_every_shard_of_a_large_set_is_read_within_31_runs(photos, on_day, days_apart):
    folder = photos.convert(folds=2, records_per_shard=2).path
    manifest, read = read_manifest(folder), []
    for run in range(31):
        on_day(run * days_apart)
        due = soundness.due(folder, manifest)
        assert len(due) <= 1
        read += [file.file for file in due]
    assert sorted(read) == sorted(shard.file for shard in manifest.shards)


def test_rot_is_mended_on_its_night_with_nobody_asking(photos, first, on_day):
    flip_a_byte(rotten := first / oracle.manifest(first)["shards"][1]["file"])
    on_day(0)
    assert not photos.convert(folds=3).changed
    on_day(1)
    result = photos.convert(folds=3)
    assert result.repaired == (rotten.name,)
    assert equals_the_source(photos, result)


def test_a_shard_that_is_rewritten_is_checked_on_any_night(photos, first, on_day):
    on_day(20)
    flip_a_byte(rotten := first / oracle.records(first)["00003.jpg"]["file"])
    flip_a_byte(min(set(first.glob("*.tfrec")) - {rotten}))  # which isn't read tonight
    photos.labels["00003.jpg"] = "emu"
    result = photos.convert(folds=3)
    assert (result.repaired, result.converted) == ((rotten.name,), 6)
    assert len(oracle.examples(Path(result.path) / rotten.name)) == 6


def test_under_keep_a_photo_is_decoded_once_unless_it_changes_meanwhile(photos, monkeypatch):
    decodes, decode = [], simplejpeg.decode_jpeg
    monkeypatch.setattr(
        simplejpeg,
        "decode_jpeg",
        lambda data, *a, **k: decodes.append(data) or decode(data, *a, **k),
    )
    sound = (photos.images / "00001.jpg").read_bytes()
    photos.add("00002.jpg", "dog", (flawed := photo("flawed")[:-2]))  # with no end marker
    with swapped_while_converting({photos.images / "00001.jpg": sound[:-60] + sound[-2:]}):
        result = photos.convert(encoding="keep", max_bad=1, shards_per_fold=1)
    stored = {name: one["image"][0] for name, one in oracle.records(result.path).items()}
    assert "00001.jpg" not in stored
    assert stored.pop("00002.jpg") != flawed
    assert all(data == (photos.images / name).read_bytes() for name, data in stored.items())
    assert [decodes.count(data) for data in stored.values()] == [1] * 16

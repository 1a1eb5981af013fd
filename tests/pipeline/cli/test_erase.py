"""After erase, nothing under the output holds the image or anything about it."""

import gzip
import hashlib
import io
import itertools
import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest

import foldpack
from foldpack.cli import main
from foldpack.planning import erasing
from foldpack.records.images.descriptors import describe
from tests.support import annotated, oracle, scenes
from tests.support.converting import convert
from tests.support.crashing import crashes
from tests.support.photos import make_set, photo

GROUP, NOTE = "jane.doe@example.com", "born in Timbuktu"
HERS = ["jane-1.jpg", "jane-2.jpg", "jane-bad.jpg"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Three versions. She is in the second, and only in the index of the third, but for a twin."""
    folder = tmp_path_factory.mktemp("erase")
    rows = [(f"{n}.jpg", "cat" if n < 6 else "dog", f"p{n}", "none") for n in range(8)]
    files = {row[0]: photo(row[0]) for row in rows}
    files |= {"jane-1.jpg": scenes.saved(scenes.scene(1)), "jane-2.jpg": photo("jane")}
    hers = [(name, "dog", GROUP, NOTE) for name in HERS]

    def refresh(rows, **options):
        for name, *_ in rows:
            (folder / name).write_bytes(files.get(name, b"<html>"))
        table = pd.DataFrame(rows, columns=["image", "label", "email", "note"])
        table.to_csv(folder / "train.csv", index=False)
        convert(folder / "train.csv", folder / "out", max_bad=1, max_changed="100%", **options)

    stored = {"encoding": "keep", "compression": "gzip", "keep_columns": "note", "balance": True}
    refresh(rows, folds=2, group_column="email", duplicates="edited", **stored)
    refresh(rows + hers)
    files["twin.jpg"] = files["jane-1.jpg"]
    refresh([*rows, *hers[::2], ("twin.jpg", "dog", "", "none")])
    return folder


@pytest.fixture
def out(made, tmp_path):
    return shutil.copytree(made / "out", tmp_path / "out")


def unpacked(files):
    for name, content in files.items():
        if name.endswith(".parquet"):
            content = str(pq.read_table(io.BytesIO(content)).to_pydict()).encode()
        yield name.encode() + (gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content)


def traces(made):
    images = [(made / name).read_bytes() for name in HERS[:2]]
    index = pd.read_parquet(made / "out" / "v0002" / "index.parquet")
    own = index[index["image_name"].isin(HERS[:2])]
    texts = ["jane-", GROUP, NOTE, *own["kept_hash"], *own["fingerprint"]]
    texts += [hashlib.sha256(image).hexdigest() for image in images]
    miniature = describe(images[0], 10**9).tobytes()
    return [*images, miniature, *(text.encode() for text in texts)]


def held(made, files):
    everything = b"".join(unpacked(files))
    return [trace in everything for trace in traces(made)]


def test_nothing_holds_her_and_no_refresh_brings_her_back(made, out, capsys):
    before = oracle.records(out / "v0003", "GZIP")
    (out / "_work" / "v0004").mkdir(parents=True)
    shutil.copy(out / "v0003" / "index.parquet", out / "_work" / "v0004" / "rows.parquet")
    assert main(["tag", str(out), "2", "best"]) == 0
    assert all(held(made, oracle.files(out)))
    assert main(["erase", str(out), "--group", GROUP, "--yes"]) == 0
    assert "v0002, tagged best\n" in capsys.readouterr().out
    assert not any(held(made, oracle.files(out)))
    assert [path.name for path in sorted(out.glob("v*"))] == ["v0001", "v0004"]
    after = oracle.records(out / "v0004", "GZIP")
    assert before.keys() - after.keys() == {"jane-1.jpg", "twin.jpg"}
    assert all(after[name] | {"file": 0} == before[name] | {"file": 0} for name in after)
    assert main(["verify", str(out), "--decode"]) == 0
    assert oracle.manifest(out / "v0004")["uses"] == ["edited duplicates", "erased images"]

    assert main(["rollback", str(out), "1"]) == 0
    source = shutil.copytree(made, out.parent / "source", ignore=shutil.ignore_patterns("out"))
    with (source / "train.csv").open("a") as table:
        table.write(f"later.jpg,dog,{GROUP},{NOTE}\nother.jpg,cat,p9,none\n")
    for name in ("later.jpg", "other.jpg"):
        (source / name).write_bytes(photo(name))
    result = convert(source / "train.csv", out)
    assert oracle.records(result.path, "GZIP").keys() == {*after, "other.jpg"}
    assert not any(held(made, oracle.files(out)))


@pytest.mark.parametrize("in_bucket", [False, True])
def test_it_finishes_when_run_again_after_a_kill(made, tmp_path, in_bucket, bucket, emulator):
    for step in itertools.count(1, 17 if in_bucket else 11):
        if in_bucket:
            emulator.put_folder(made / "out", out := f"{bucket}/{step}")
        else:
            out = str(shutil.copytree(made / "out", tmp_path / str(step)))

        def erase(out=out):
            erasing.carry_out(erasing.plan(out, HERS, ()))

        if was_killed := crashes(erase, at=step):
            erase()
        assert not any(held(made, emulator.files(out) if in_bucket else oracle.files(out)))
        assert foldpack.open(out).count() == 8
        if not was_killed:
            break
    assert step > 40


def test_it_asks_first_and_refuses_an_unknown_id(out, tmp_path, monkeypatch, capsys):
    before = oracle.files(out)
    (ids := tmp_path / "ids.txt").write_text("jane-1.jpg\r\n\r\n")
    monkeypatch.setattr("sys.stdin", io.StringIO(""))
    assert main(["erase", str(out), "--from", str(ids)]) == 2
    assert "jane-1.jpg" in capsys.readouterr().out
    assert main(["erase", str(out), "--yes", "jane-1.jpg", "jane-9.jpg"]) == 2
    assert "no version has the id jane-9.jpg" in capsys.readouterr().err
    assert oracle.files(out) == before
    ids.write_text("Image Name;why\njane-1.jpg;asked\n")
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert main(["erase", str(out), "--from", str(ids)]) == 0
    assert foldpack.open(out).count() == 8


def test_a_file_that_outlives_its_row_is_not_named(tmp_path):
    photos, out = make_set(tmp_path, {"cat": 3, "dog": 3}), tmp_path / "out"
    photos.add("Jane Doe.jpg", "cat")
    photos.convert(folds=2, duplicates="off", records_per_shard=1, dali_index=True)
    assert main(["erase", str(out), "Jane Doe.jpg", "--yes"]) == 0
    assert main(["verify", str(out)]) == 0
    del photos.labels["Jane Doe.jpg"]
    photos.add("renamed.jpg", "cat", photo("Jane Doe.jpg"))
    photos.add("new.jpg", "cat")
    assert photos.convert().added == 1
    assert b"Jane" not in b"".join(unpacked(oracle.files(out)))


def test_objects_are_counted_again(tmp_path):
    images = annotated.marked_photos(6)
    source, out = annotated.coco(tmp_path / "set", images), tmp_path / "out"
    before = oracle.manifest(convert(source, out, folds=2).path)["objects"]["kept"]
    assert main(["erase", str(out), images[0].name, "--yes"]) == 0
    assert oracle.manifest(out / "v0002")["objects"]["kept"] == before - len(images[0].objects)
    assert main(["verify", str(out)]) == 0
    assert not convert(output=out).changed


def test_a_video_is_erased_with_its_later_frames(tmp_path):
    photos, out = make_set(tmp_path, {"cat": 0}), tmp_path / "out"
    for video, frame in itertools.product("abc", range(2)):
        photos.add(f"{video}_mp4-{frame}.jpg", "cat")
    photos.convert(folds=2)
    assert main(["erase", str(out), "--group", "a_mp4", "--yes"]) == 0
    photos.add("a_mp4-7.jpg", "cat")
    assert not photos.convert().changed
    assert b"a_mp4" not in b"".join(unpacked(oracle.files(out)))

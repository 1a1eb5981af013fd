"""diff, rollback, and the disk that each version adds."""

import json
import shutil

import pytest

import foldpack
from foldpack.cli import main
from tests.support import oracle
from tests.support.photos import make_set, photo


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    photos = make_set(tmp_path_factory.mktemp("history"), {"cat": 8, "dog": 8})
    photos.convert(folds=4)
    photos.add("new.jpg", "zebra")
    photos.add("00001.jpg", "dog")
    photos.add("00002.jpg", "cat", photo("edited"))
    del photos.labels["00003.jpg"]
    photos.convert(folds=4, max_bad=1, keep_columns=(), dali_index=True)
    return photos


@pytest.fixture
def out(made, tmp_path):
    return shutil.copytree(made.table.parent / "out", tmp_path / "out")


def printed(capsys, *words):
    capsys.readouterr()
    assert main([*map(str, words)]) == 0
    return capsys.readouterr().out


def test_diff_lists_records_classes_and_options(out, capsys):
    found = json.loads(printed(capsys, "diff", out / "v0001", out, "--json"))
    kinds = ("added", "removed", "relabelled", "edited", "moved")
    assert [[row["image_name"] for row in found[kind]] for kind in kinds] == [
        ["new.jpg"],
        ["00003.jpg"],
        ["00001.jpg"],
        ["00002.jpg"],
        [],
    ]
    assert (found["options"], found["classes"]) == (
        {"--dali-index": ["not given", "given"]},
        {"2": [None, "zebra"]},
    )
    assert "  00001.jpg: cat -> dog" in printed(capsys, "diff", out / "v0001", out)
    assert "  new.jpg (fold0" in printed(capsys, "diff", out / "v0001", out)
    assert "No option, class or record differs" in printed(capsys, "diff", out, out)


def test_rollback_publishes_the_old_content_and_forgets_no_fold_or_id(made, out, capsys, tmp_path):
    assert "1 added, 1 removed, 1 relabelled, 1 edited" in printed(capsys, "rollback", out, "v0001")
    assert oracle.shards(out / "v0003") == oracle.shards(out / "v0001")
    assert foldpack.open(out).classes == ["cat", "dog"]
    assert main(["verify", str(out)]) == 0
    assert "Rolled back to v0001" in printed(capsys, "versions", out)
    photos = make_set(tmp_path / "later", {"cat": 8, "dog": 8})
    for name, label in (("a.jpg", "aardvark"), ("b.jpg", "aardvark"), ("new.jpg", "zebra")):
        photos.add(name, label)
    again = photos.convert(out, folds=4)
    assert oracle.splits(again.path)["new.jpg"] == oracle.splits(out / "v0002")["new.jpg"]
    assert foldpack.open(out).classes == ["cat", "dog", "zebra", "aardvark"]


def test_rollback_refuses_what_it_cannot_publish(out):
    assert [main(["rollback", str(out), version]) for version in ("2", "7", "x")] == [2, 2, 2]
    shard = next(out.glob("v0001/*.tfrec"))
    shard.write_bytes(shard.read_bytes()[::-1])
    assert main(["rollback", str(out), "1"]) == 1
    assert not (out / "v0003").exists()


def test_versions_shows_the_disk_that_each_adds(made, capsys):
    out = made.table.parent / "out"
    listed = json.loads(printed(capsys, "versions", out, "--json"))["versions"]
    files = [path.stat() for path in out.glob("v*/**/*") if path.is_file()]
    distinct = {file.st_ino: file.st_size for file in files}
    assert (
        sum(v["adds_bytes"] for v in listed)
        == sum(distinct.values())
        < sum(f.st_size for f in files)
    )

"""diff, rollback, and the disk that each version adds."""

import json
import shutil

import pandas as pd
import pytest

import foldpack
from foldpack.cli import history, main
from tests.support import index_parts, oracle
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


@pytest.fixture
def altered(out):
    """The first version and a second like it, in which five records have other cells."""

    def second(rows):
        first(rows)
        rows[0].update(kept_hash="b")
        rows[1].update(kept_hash="b", label="other")
        rows[2].update(sha256="b")
        rows[3].update(sha256=None, kept_hash=None)  # unknown, and so not known to differ
        rows[4].update(label="other")

    def first(rows):
        for number, row in enumerate(rows):
            row.update(image_name=f"r{number}", kept_hash="a")

    shutil.copy(out / "v0001" / "index.parquet", out / "v0002")
    index_parts.rewrite(out / "v0001", 100, first)
    index_parts.rewrite(out / "v0002", 100, second)
    return out


def test_diff_reports_other_bytes_and_other_values_in_columns(altered, capsys):
    found = json.loads(printed(capsys, "diff", altered / "v0001", altered, "--json"))
    assert found["columns"] == [
        {"image_name": n, "before": "a", "after": "b"} for n in ("r0", "r1")
    ]
    assert [(r["image_name"], len(r["before"]), r["after"]) for r in found["edited"]] == [
        ("r2", 64, "b")
    ]
    assert printed(capsys, "diff", altered / "v0001", altered).endswith(
        "1 record edited\n  r2\n2 records with other values in their columns\n  r0\n  r1\n"
    )


def test_diff_does_not_compare_the_hashes_of_different_columns(altered, capsys):
    manifest = json.loads((path := altered / "v0002" / "manifest.json").read_text())
    manifest["options"]["keep_columns"] = ["age"]
    path.write_text(json.dumps(manifest))
    found = json.loads(printed(capsys, "diff", altered / "v0001", altered, "--json"))
    assert (found["columns"], len(found["edited"])) == ([], 1)


def test_diff_counts_all_the_records_and_shows_ten(out, capsys, monkeypatch):
    index_parts.rewrite(out / "v0001", 100, lambda rows: [row.update(label="x") for row in rows])
    said = printed(capsys, "diff", out / "v0001", out)
    assert ("15 records relabelled\n" in said, said.count(": x -> ")) == (True, 10)
    assert "  --json lists them all" in said
    monkeypatch.setattr(history, "_AT_ONCE", 4)
    assert (
        len(json.loads(printed(capsys, "diff", out / "v0001", out, "--json"))["relabelled"]) == 15
    )


def test_rollback_counts_a_record_with_a_new_label_and_new_columns_once(altered, capsys):
    found = json.loads(printed(capsys, "rollback", altered, 1, "--json"))
    counts = [found[kind] for kind in ("added", "removed", "relabelled", "edited", "reused")]
    assert counts == [0, 0, 3, 1, 16]


def test_rollback_keeps_no_later_fold_if_the_folds_were_reassigned(out, capsys):
    def move_last(rows):
        next(row for row in rows if row["image_name"] == "00015.jpg").update(split="fold09")

    index_parts.rewrite(out / "v0002", 5, move_last)
    printed(capsys, "rollback", out, 1)
    assert "new.jpg" not in pd.read_parquet(out / "v0003" / "index.parquet")["image_name"].tolist()


def test_rollback_refuses_an_altered_newest_index(out, capsys):
    shutil.copy(out / "v0001" / "index.parquet", out / "v0002")
    assert main(["rollback", str(out), "1"]) == 1
    assert "convert --repair" in capsys.readouterr().err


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


def test_a_tag_or_a_number_stands_for_a_version(out, capsys, tmp_path):
    whole = printed(capsys, "diff", out / "v0001", out)
    printed(capsys, "tag", out, 1, "approved")
    for words in ([out], [out, 1, 2], [out, "approved"], [out / "approved", out / "v0002"]):
        assert printed(capsys, "diff", *words) == whole
    assert "v0001" in printed(capsys, "verify", out / "approved")
    assert "v0001" in printed(capsys, "inspect", out / "approved")
    assert "Tagged approved" in printed(capsys, "versions", out)
    printed(capsys, "copy", out, tmp_path / "copy")
    assert foldpack.open(tmp_path / "copy", tag="approved").manifest.version == 1
    assert "content of v0001" in printed(capsys, "rollback", out, "approved")
    printed(capsys, "tag", out, "--delete", "approved")
    for words in (["1", "v0002"], ["1", "../x"], ["9", "x"], ["approved", "x"], ["1"]):
        assert main(["tag", str(out), *words]) == 2


@pytest.mark.parametrize("change", ["removed", "added", "edited", "--quality 50"])
def test_a_rollback_holds_until_reapply(tmp_path, capsys, change):
    photos, options = make_set(tmp_path, {"cat": 3, "dog": 3}), {}
    photos.convert(folds=2)
    if change == "removed":
        del photos.labels["00000.jpg"]
    elif change.startswith("--"):
        options = {"quality": 50}
    else:
        photos.add("new.jpg" if change == "added" else "00000.jpg", "cat", photo("other"))
    photos.convert(**options)
    printed(capsys, "rollback", tmp_path / "out", 1)
    with pytest.raises(foldpack.FoldpackError, match=f"(?s)rollback to version 1.*{change}"):
        photos.convert(**options, dry_run=True)
    assert photos.convert(**options, reapply=True, dry_run=True).version == 4

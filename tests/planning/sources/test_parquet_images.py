"""Parquet with the images inside."""

import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import foldpack
from foldpack.planning import sources
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.sharded import parquet_images
from foldpack.records.errors import DamageError
from foldpack.records.options import Options
from tests.support import oracle, shards
from tests.support.archives import packed
from tests.support.converting import convert
from tests.support.photos import photo
from tests.support.sources import good, locators, read, read_spec, refusal, rejects, warnings

CLASSES = ["cat", "dog"]
IMAGES = [(f"{CLASSES[n % 2]}/{n}.jpg", n % 2, photo(n, (16, 12))) for n in range(12)]
A, B, C = (data for *_, data in IMAGES[:3])


@pytest.fixture
def groups_read(monkeypatch):
    """The row groups whose images have been read."""
    found, real = [], parquet_images._contents

    def counting(file, of, column, group):
        found.append((os.path.basename(of.path), group))
        return real(file, of, column, group)

    monkeypatch.setattr(parquet_images, "_contents", counting)
    return found


def test_it_gives_its_folders_shards_and_reads_each_group_once(tmp_path, groups_read, monkeypatch):
    monkeypatch.setattr(parquet_images, "_LEAST_BYTES", 3000)  # several partitions to a file
    for name, _, data in IMAGES:
        (tmp_path / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "pets" / name).write_bytes(data)
    file = shards.parquet(tmp_path / "pets.parquet", IMAGES[::-1], CLASSES)
    plain = convert(tmp_path / "pets", tmp_path / "plain", folds=3)
    packed = convert(file, tmp_path / "out", folds=3)
    assert oracle.shards(packed.path) == oracle.shards(plain.path)
    assert sorted(groups_read) == [("pets.parquet", group) for group in range(6)]
    assert not oracle.files(tmp_path / "out" / "_work")


def test_a_refresh_reads_only_the_files_that_changed(tmp_path, groups_read):
    data, out, flags = tmp_path / "data", tmp_path / "out", {"folds": 2, "max_bad": 0.5}
    flags["shards_per_fold"] = 1  # or a few images are read to estimate sizes
    unlabelled = ("late.jpg", -1, photo("late"))
    shards.parquet(data / "a.parquet", [*IMAGES[:7], ("page.jpg", 0, b"<html>")], CLASSES)
    shards.parquet(data / "b.parquet", [*IMAGES[7:10], unlabelled], CLASSES)
    first = convert(data, out, **flags)
    groups_read.clear()
    assert not convert(data, out, **flags).changed
    assert groups_read == []
    later = [(*IMAGES[7][:2], photo("edited")), *IMAGES[8:], ("late.jpg", 1, unlabelled[2])]
    shards.parquet(data / "b.parquet", later, CLASSES)
    second = convert(data, out, **flags)
    assert {name for name, _ in groups_read} == {"b.parquet"}
    manifest = oracle.manifest(second.path)
    assert manifest["rejects"] == {"not_an_image": 1}
    assert [manifest["changes"][key] for key in ("added", "edited", "converted")] == [3, 1, 4]
    assert oracle.splits(first.path).items() <= oracle.splits(second.path).items()
    groups_read.clear()
    assert convert(data, out, size=8, **flags).changed
    assert len(groups_read) == len(set(groups_read)) == 7


def test_what_the_datasets_library_writes_converts_with_no_flags(tmp_path):
    import datasets

    names = ["tench, Tinca tinca", "none", "goldfish"]
    features = {"image": datasets.Image(), "fine": datasets.ClassLabel(names=names)}
    features = datasets.Features({**features, "note": datasets.Value("string")})
    (tmp_path / "beside.jpg").write_bytes(photo("beside"))
    cells = [{"bytes": data, "path": None} for *_, data in IMAGES]
    cells[0] = str(tmp_path / "beside.jpg")
    for split, part, labels in (("train", cells[:9], [0, 1] * 5), ("test", cells[9:], [-1] * 3)):
        columns = {"image": part, "fine": labels[: len(part)], "note": ["x"] * len(part)}
        made = datasets.Dataset.from_dict(columns, features)
        made.to_parquet(tmp_path / "repo" / "data" / f"{split}-00000-of-00001.parquet")
    (tmp_path / "repo" / "README.md").write_text("A card")
    found = foldpack.open(path := convert(tmp_path / "repo", tmp_path / "out").path)
    assert list(found.manifest.classes) == names
    assert (
        sorted(r["label"][0] for r in oracle.records(path).values() if "label" in r)
        == [0] * 5 + [1] * 4
    )
    assert ["label" in record for record in found.records("test")] == [False] * 3
    assert found.manifest.unused == {"hidden": 1}


def test_ids_are_paths_where_those_are_unique(tmp_path):
    images = [("a.jpg", "x", A), ("b.jpg", "x", B), ("b.jpg", "y", C), (None, "y", A)]
    found = read(shards.parquet(tmp_path / "a.parquet", [*images, images[-1]])).rows
    marks = found["sha256"].str[:16]
    expected = ["a.jpg", f"{marks[1]}-b.jpg", f"{marks[2]}-b.jpg", marks[0], f"{marks[0]}-2"]
    assert found["image_name"].tolist() == expected
    assert [sources.image_in(one.read(), one) for one in locators(found)] == [A, B, C, A, A]


def test_a_file_that_changes_under_an_unstaged_image_stops_the_run(tmp_path):
    locator = locators(read(shards.parquet(tmp_path / "a.parquet", IMAGES)).rows)[-1]
    for other in (IMAGES[::-1], IMAGES[:2]):
        shards.parquet(tmp_path / "a.parquet", other)
        with pytest.raises(DamageError, match="changed while"):
            sources.image_in(locator.read(), locator)


def test_cells_without_an_image_are_rejects_or_name_a_file(tmp_path):
    (tmp_path / "here.jpg").write_bytes(B)
    cells = [("a.jpg", A), (None, None), ("here.jpg", None), ("gone.jpg", None), ("e.jpg", b"")]
    found = read(shards.parquet(tmp_path / "a.parquet", [(n, "x", data) for n, data in cells]))
    assert rejects(found) == {2: "blank_id", 4: "missing", 5: "empty"}
    assert good(found, "size") == {"a.jpg": len(A), "here.jpg": len(B)}


def test_each_files_own_class_names_and_split_hold(tmp_path):
    shards.parquet(tmp_path / "train-00000-of-00001.parquet", [("a", [0, 1], A)], ["x y", "z"])
    shards.parquet(tmp_path / "validation-00000-of-00001.parquet", [("b", [0], B)], ["z", "w"])
    shards.parquet(tmp_path / "extra-00000-of-00001.parquet", [("c", [1], C)], ["x y", "z"])
    shards.parquet(tmp_path / "empty.parquet", [])
    (tmp_path / "notes.csv").write_text("a,b")
    for path in (tmp_path, tmp_path / "*"):
        found = read(path)
        classes = {k: found.facts.annotation.classes_in(v) for k, v in good(found).items()}
        assert classes == {"a": ["x y", "z"], "b": ["z"], "c": ["z"]}
        assert good(found, "given_split") == {"a": "train", "b": "val", "c": "extra"}
        assert found.facts.declared_classes == ("x y", "z", "w")
        assert "notes.csv" in warnings(found)
    assert set(read(tmp_path / "train-*").rows["given_split"]) == {""}


def test_doubts_and_damage_stop_the_run(tmp_path):
    masks = pa.array([{"bytes": C, "path": "m.png"}], shards.IMAGE)
    both = shards.parquet(tmp_path / "both.parquet", IMAGES[:1], mask=masks)
    assert "--image-column" in refusal(read, both)
    assert good(read(both, image_column="mask"), "size") == {"m.png": len(C)}
    for variant in ("small", "large"):
        file = shards.parquet(tmp_path / "r" / variant / "train-00000-of-00001.parquet", IMAGES)
    assert "variants of one dataset" in refusal(read, tmp_path / "r")
    file.write_bytes(file.read_bytes()[:-9])
    assert "cut short" in refusal(read, tmp_path / "r" / "*" / "*.parquet")


def test_a_table_may_have_lists_of_text_in_several_row_groups(tmp_path):
    table = pa.table({"image": ["a.jpg", "b.jpg"], "label": ["x", "y"], "notes": [["p"], ["q"]]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=1)
    assert good(read(tmp_path / "a.parquet", locate=False)) == {"a.jpg": "x", "b.jpg": "y"}


def test_a_table_that_names_files_which_are_there_is_still_a_table(tmp_path):
    path = shards.parquet(tmp_path / "a.parquet", [("preview", "x", A)], file=["full.jpg"])
    assert good(read(path)) == {"preview": "x"}
    (tmp_path / "full.jpg").write_bytes(B)
    assert good(read(path)) == {"full.jpg": "x"}


@pytest.mark.parametrize("more", [{}, {"README.md": b"A card"}])
def test_it_may_lie_in_a_zip(tmp_path, more):
    data = shards.parquet(tmp_path / "a.parquet", IMAGES[:3], CLASSES).read_bytes()
    (tmp_path / "a.zip").write_bytes(packed("zip", {"data/train.parquet": data, **more}))
    found = read(tmp_path / "a.zip").rows
    assert [sources.image_in(one.read(), one) for one in locators(found)] == [A, B, C]


def test_partition_folders_are_columns(tmp_path):
    cells = pa.array([{"bytes": data, "path": name} for name, _, data in IMAGES[:4]], shards.IMAGE)
    table = pa.table({"image": cells, "label": ["a/b", "c"] * 2, "split": ["test"] + ["train"] * 3})
    pq.write_to_dataset(table, tmp_path / "day=1", ["split", "label"])
    found = read(tmp_path / "day=1")
    assert [good(found)[name] for name, *_ in IMAGES[:4]] == table["label"].to_pylist()
    assert [good(found, "given_split")[n] for n, *_ in IMAGES[:4]] == table["split"].to_pylist()


def test_splits_of_unusual_names_are_pooled_with_a_warning(tmp_path):
    for at, name in enumerate(("easy", "hard")):
        shards.parquet(tmp_path / f"{name}-00000-of-00001.parquet", IMAGES[at : at + 1])
    assert "easy, hard are pooled" in warnings(read(tmp_path))


def test_what_only_looks_like_such_a_source_is_named(tmp_path):
    (tmp_path / "train.parquet").write_text("version https://git-lfs.github.com/spec/v1\n")
    for path in (tmp_path, tmp_path / "train.parquet"):
        assert "git lfs pull" in refusal(read, path)
    for data, said in ((b"<!DOCTYPE html>", "a web page"), (b"7z\xbc\xaf\x27\x1c", "7-Zip")):
        (tmp_path / "data.zip").write_bytes(data)
        assert said in refusal(read, tmp_path / "data.zip")
    lists = pa.table({"images": [[{"bytes": A, "path": "a"}]], "label": [0]})
    pq.write_table(lists, tmp_path / "lists.parquet")
    assert "one to a row" in refusal(read, tmp_path / "lists.parquet")


def test_named_splits_can_be_asked_of_files_that_give_their_own(tmp_path):
    shards.parquet(tmp_path / "train.parquet", IMAGES[:8], CLASSES)
    shards.parquet(tmp_path / "test.parquet", IMAGES[8:], CLASSES)
    source = read(tmp_path, split="train=0.5,val=0.5")
    assert list(good(source, "given_split").values()) == ["test"] * 4 + ["train"] * 8


def test_classes_named_minus_one_and_one_are_two(tmp_path):
    source = read(shards.parquet(tmp_path / "a.parquet", IMAGES, ["1", "-1"]))
    assert {*good(source).values(), *source.facts.declared_classes} == {"0", "1"}


def test_an_image_keeps_its_id_when_a_namesake_comes(tmp_path):
    shards.parquet(tmp_path / "data" / "b.parquet", [("a.jpg", "x", A), ("b.jpg", "x", B)])
    first = convert(tmp_path / "data", tmp_path / "out", folds=2)
    shards.parquet(tmp_path / "data" / "a.parquet", [("a.jpg", "x", C)])
    spec = SourceSpec(str(tmp_path / "data"), Options.parse(), previous=str(first.path))
    found = read_spec(spec).rows
    assert found["image_name"].tolist() == [f"{found['sha256'][0][:16]}-a.jpg", "a.jpg", "b.jpg"]
    assert read(tmp_path / "data", output=tmp_path / "out").rows.equals(found)


def test_a_class_name_in_brackets_is_no_list(tmp_path):
    images = [("a.jpg", 0, A), ("b.jpg", 1, B)]
    found = read(shards.parquet(tmp_path / "a.parquet", images, ["[other]", "cat"]))
    assert good(found) == {"a.jpg": "[other]", "b.jpg": "cat"}

"""WebDataset shards."""

import json

import pytest

from foldpack.planning.sources.protocol import SourceSpec
from foldpack.records.options import Options
from tests.support import oracle, shards
from tests.support.converting import convert
from tests.support.photos import make_set, photo
from tests.support.sources import good, read, read_spec, refusal, rejects


def test_shards_give_their_tables_records_and_refresh_by_member(tmp_path):
    photos = make_set(tmp_path, {0: 6, 1: 6}, size=(16, 12))
    members = [
        member
        for name, label in photos.labels.items()
        for member in (
            (name, (photos.images / name).read_bytes()),
            (name[:-3] + "cls", f"{label}\n"),
        )
    ]
    shards.tar(tmp_path / "data" / "0.tar", members[:10])
    shards.tar(tmp_path / "data" / "1.tar.gz", members[10:])
    first = convert(tmp_path / "data", tmp_path / "packed", folds=3)
    assert oracle.shards(first.path) == oracle.shards(photos.convert(folds=3).path)
    assert not oracle.files(tmp_path / "packed" / "_work")
    one = shards.tar(tmp_path / "all.tar", members[::-1])
    assert not convert(one, tmp_path / "packed", folds=3).changed


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_every_member_is_a_row_or_listed(tmp_path, name):
    def about(label):
        return json.dumps({"label": label, "site": "A"})

    members = [
        *(("./d/a.jpg", "1"), ("./d/a.json", about("cat")), ("d/a.txt", "a caption")),
        *(("d/v1.2.jpg", "22"), ("d/v1.2.json", about("dog")), ("d/._a.jpg", "")),
        *(("d/bare.jpg", "3"), ("d/lone.json", about("cat"))),
        *(("d/bad.jpg", "4"), ("d/bad.json", "{"), ("../out.jpg", "5"), ("../out.json", "{}")),
        *(("d/a.jpg", "666"), ("d/a.json", about("dog"))),
    ]
    found = read(shards.tar(tmp_path / name, members), keep_columns="site")
    assert good(found) == {"d/a.jpg": "cat", "d/v1.2.jpg": "dog", "d/a.jpg-2": "dog"}
    assert list(good(found, "size").values()) == [1, 2, 3]
    assert rejects(found) == {3: "blank_label", 4: "missing", 5: "bad_row", 6: "unusable"}
    assert sorted(found.facts.unused["kind"]) == ["hidden", "not_an_image"]
    assert found.facts.seen == len(found.rows) + 2


def test_shards_that_count_from_zero_keep_their_samples_apart(tmp_path):
    for split in ("train", "val"):
        shards.tar(tmp_path / f"{split}-000.tar", [("0.png", photo(split)), ("0.cls", "7")])
    found = read(tmp_path / "*.tar")
    assert good(found, "given_split") == {"train-000-0.png": "train", "val-000-0.png": "val"}


def test_a_new_shard_never_takes_the_ids_of_another(tmp_path):
    def ids():
        return good(read(tmp_path), "given_split")

    for name in ("train/part.0.tar", "train/part.1.tar", "val/part.0.tar"):
        shards.tar(tmp_path / name, [("0.png", name), ("0.cls", "7")])
    before = ids()
    assert list(before) == ["train-part.0-0.png", "train-part.1-0.png", "val-part.0-0.png"]
    shards.tar(tmp_path / "test" / "part.0.tar", [("0.png", "new"), ("0.cls", "7")])
    assert ids() == before | {"test-part.0-0.png": "test"}


def test_several_images_in_a_sample_need_the_flag(tmp_path):
    path = shards.tar(tmp_path / "a.tar", [("a.jpg", "1"), ("a.seg.png", "2"), ("a.cls", "0")])
    assert "--image-column jpg" in refusal(read, path)
    assert good(read(path, image_column="seg.png")) == {"a.seg.png": "0"}


def test_a_packed_folder_with_notes_beside_its_images_is_still_a_folder(tmp_path):
    members = [(f"{c}/1.{end}", '{"shapes": []}') for c in "ab" for end in ("jpg", "json")]
    assert good(read(shards.tar(tmp_path / "a.tar", members))) == {"a/1.jpg": "a", "b/1.jpg": "b"}


def test_one_broken_label_doesnt_hide_that_it_is_a_shard(tmp_path):
    members = [("a.jpg", "1"), ("a.json", "{"), ("b.jpg", "2"), ("b.json", '{"label": "x"}')]
    assert rejects(read(shards.tar(tmp_path / "a.tar", members))) == {1: "bad_row"}


def test_a_shard_that_is_cut_short_stops_the_run(tmp_path):
    path = shards.tar(tmp_path / "a.tar", [("a.jpg", "1" * 2000), ("a.cls", "0")])
    path.write_bytes(path.read_bytes()[:2600])
    assert "cut short" in refusal(read, tmp_path)


def test_an_image_keeps_its_id_when_namesakes_come_and_go(tmp_path):
    data, out = tmp_path / "data", tmp_path / "out"

    def shard(name, seed):
        members = (((f"{n}.jpg", photo(f"{seed}{n}")), (f"{n}.cls", "7")) for n in range(2))
        return shards.tar(data / name, [member for pair in members for member in pair])

    def splits():
        return oracle.splits(convert(data, out, folds=2, duplicates="off").path)

    first = shard("b.tar", "b")
    before = splits()
    shard("a.tar", "a")
    after = splits()
    assert before.items() < after.items()
    assert sorted(after) == ["0.jpg", "1.jpg", "a-0.jpg", "a-1.jpg"]

    def ids():
        spec = SourceSpec(str(data), Options.parse(), previous=str(out / "v0002"))
        return list(good(read_spec(spec)))

    shard("b.tar", "edited")
    assert ids() == ["a-0.jpg", "a-1.jpg", "0.jpg", "1.jpg"]
    first.unlink()
    assert ids() == ["a-0.jpg", "a-1.jpg"]


def test_an_image_and_its_label_may_each_have_a_longer_ending(tmp_path):
    members = [("a.input.jpg", "1"), ("a.output.cls", "3"), ("a.json", '{"label": "x"}')]
    assert good(read(shards.tar(tmp_path / "a.tar", members))) == {"a.input.jpg": "3"}


def test_any_flag_may_name_an_ending(tmp_path):
    cells = {"a": ("cat", "0", "A"), "b": ("dog", "1", "A"), "c": ("dog", "1", "B")}
    members = [
        (f"{key}.{ending}", cell)
        for key, row in cells.items()
        for ending, cell in zip(("jpg", "txt", "part", "site"), (key, *row), strict=True)
    ]
    path = shards.tar(tmp_path / "a.tar", members)
    found = read(path, label_column="txt", fold_column="part", where="site == 'A'")
    assert good(found) == {"a.jpg": "cat", "b.jpg": "dog"}
    assert good(found, "given_split") == {"a.jpg": "fold00", "b.jpg": "fold01"}


def test_what_leaves_no_sample_is_named(tmp_path):
    shards.tar(tmp_path / "0.tar", [("a.jpg", "1"), ("a.cls", "0".encode("utf-16"))])
    assert "a.cls can't be read" in refusal(read, tmp_path)
    assert "ends in .image" in refusal(read, tmp_path, image_column="image")
    assert "/*.tar'" in refusal(read, tmp_path / "{0..1}.tar")


def test_a_lone_shard_with_dotted_keys_and_all_its_labels_first(tmp_path):
    labels = [(f"{n}.rf.1.txt", ("cat", "dog")[n % 2]) for n in range(70)]
    pictures = [(f"{n}.rf.1.jpg", photo(n, (8, 8))) for n in range(70)]
    shards.tar(tmp_path / "set.tar", labels + pictures)
    assert len(good(read(tmp_path / "set.tar", label_column="txt"))) == 70

"""Messy sources give the same rows and facts in many tasks as in one."""

import os

import pytest

from foldpack.planning import labels, sources
from foldpack.planning.matching.files import list_files
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.work_files import ROWS_PER_TASK
from foldpack.records import storage
from foldpack.records.options import Options
from tests.support.sources import (
    good,
    in_one_and_many_tasks,
    rejects,
    rows_of,
    table,
    touch,
    warnings,
)

FILES = """a.jpg b.JPG two.jpg two.png cat/c.jpg Cat/d.jpg dog/e.png 17.jpg h.v2.jpg other.png
    stra\u00dfe.jpg cafe\u0301/f.jpg g.dcm stray.jpg dog/stray.png .hidden/i.jpg notes.txt
    old/_commits/v0001.json old/grid.png x.jpg y.jpg z.jpg""".split()  # noqa: SIM905
TABLE = """image,label,age,score,site,note
a.jpg,cat,1,"1,5",A,1
two,cat,2,2,A,2
b,dog,3,3,B,3
CAT/c.jpg,cat,4,4,B,4
cat/c,cat,5,,C,5
DOG\\e.png,dog,6,6,C,6
17.0,dog,7,7,D,7
h.v2,dog,8,8,D,eight
other.jpg,cat,1,99,E,9
STRASSE,cat,10,10,E,10
caf\u00e9/f.jpg,dog,11,11,F,11
g,dog,12,12,F,12
,dog,many,13,G,13
../a.jpg,dog,99,14,G,14
x.jpg,cat,15,15,skip,15
y.jpg,cat,sixteen,16,H,16
a,cat,1,"1,5",A,1
z.jpg,cat,17,17,H,17
./b.JPG,cat,3,3,B,3
z.jpg,cat,17,17,H,17
"""


@pytest.fixture(params=["disk", "gs", "s3"])
def root(request, tmp_path):
    if request.param == "disk":
        return str(tmp_path / "data")
    if request.param == "s3":
        return request.getfixturevalue("s3_bucket")
    request.getfixturevalue("emulator").page_size = 4
    return request.getfixturevalue("bucket")


def store(folder, names):
    storage.each(lambda path: storage.write(path, b"image"), [f"{folder}/{n}" for n in names])


def spread(path, tmp_path, rows_per_task=3, **flags):
    spec = SourceSpec(str(path), Options.parse(**flags))
    return in_one_and_many_tasks(spec, tmp_path / "work", rows_per_task)


def left_out(source, root):
    left = source.facts.unused.query("kind != 'other_file'")
    return [entry.removeprefix(f"{root}/") for entry in left["entry"]]


def test_a_table_with_its_companions(root, tmp_path):
    store(f"{root}/images", FILES)
    store(f"{root}/test", ["t1.jpg", "t2.jpg", "t3.jpg", "t4.jpg", "t.txt"])
    source = spread(
        table(tmp_path, TABLE),
        tmp_path,
        images=f"{root}/images",
        test_images=f"{root}/test",
        keep_columns="age,score,note",
        group_column="site",
        where="site != 'skip'",
        exclude=table(tmp_path, "image_name\ny.jpg\nnobody\n", "bad.csv"),
        class_names=table(tmp_path, "dog\ncat\n", "names.txt"),
        rows_per_task=5,
    )
    assert rejects(source) == {
        2: "repeat",
        3: "ambiguous",
        4: "conflict",
        5: "missing",
        10: "missing",
        14: "blank_id",
        15: "outside",
        17: "excluded",
        20: "conflict",
        21: "repeat",
    }
    assert good(source, "path")["STRASSE"] == f"{root}/images/stra\u00dfe.jpg"
    assert [feature.dtype for feature in source.facts.kept] == ["int64", "float", "bytes"]
    assert source.rows["kept:age"].tolist()[6:14] == [7, 8, 1, 10, 11, 12, 0, 0]
    assert source.rows["kept:score"][0] == 1.5
    assert source.facts.declared_classes == ("dog", "cat")
    unnamed = ["Cat/d.jpg", "dog/stray.png", "other.png", "stray.jpg", "two.jpg", "two.png"]
    others = [f"{root}/test/t.txt", "x.jpg (row 16)"]
    assert left_out(source, f"{root}/images") == [*unnamed, *others]
    assert "among its numbers is 'eight'" in warnings(source)
    assert "lacks 1 id of bad.csv: nobody" in warnings(source)


def test_only_the_folders_of_named_images_are_searched_beside_a_table(tmp_path):
    touch(data := tmp_path / "data", *FILES)
    os.symlink("nowhere", data / "dog/broken.jpg")
    os.symlink("nowhere", data / "dog/lost.jpg")
    path = table(data, "image,label\nDOG/e,1\ndog/lost,2\ndog/none.jpg,1\ncat/c.jpg,2\n")
    source = spread(path, tmp_path, 2)
    assert rejects(source) == {3: "unusable", 4: "missing"}
    assert left_out(source, data) == ["dog/stray.png", "dog/broken.jpg"]


def test_the_tables_of_splits_name_their_own_lines(tmp_path):
    touch(data := tmp_path / "data", "train/a.jpg", "train/b.jpg", "val/c.jpg", "test/d.jpg")
    table(data / "train", "image,label\na.jpg,1\n\nb.jpg,2\na.jpg,1\n")
    table(data / "val", "image,label\nc.jpg,1\nc,2\n")
    reasons = spread(data, tmp_path, 2).rows["reason"]
    assert (
        reasons[2]
        == f"it repeats row 2 of {data}/train/train.csv (row 5 of {data}/train/train.csv)"
    )
    assert reasons[4].endswith(f"(row 3 of {data}/val/train.csv)")


@pytest.mark.parametrize(
    ("cells", "dtype"),
    [
        (["1", "2", "10000001", "", "16777217"], "bytes"),
        (["1", "2", "10000001", "", "16777216"], "float"),
        (["11", "12", "13", "14", "01"], "bytes"),
        (["1", "true", "3", "no", "5"], "bytes"),
        (["1", "true", "3", "inf", "n/a"], "float"),
    ],
)
def test_any_one_cell_can_decide_a_kept_columns_type(tmp_path, cells, dtype):
    touch(tmp_path, *(f"{n}.jpg" for n in range(5)))
    lines = "".join(f"{n}.jpg,{n % 2},{cell}\n" for n, cell in enumerate(cells))
    source = spread(table(tmp_path, f"image,label,n\n{lines}"), tmp_path, 2, keep_columns="n")
    assert source.facts.kept[0].dtype == dtype


def test_an_apostrophe_in_a_finding_is_the_ids_own_if_any_part_has_that_id(tmp_path):
    touch(tmp_path / "data/cat", "b.jpg")
    touch(tmp_path / "data", "'=a/1.jpg", "'=a/2.jpg", "=a/1.jpg", "=a/3.jpg")
    lines = """{"image_name": "'=a/1.jpg"}\n{"image_name": "'=a/3.jpg"}\n"""
    source = spread(tmp_path / "data", tmp_path, 2, exclude=table(tmp_path, lines, "bad.jsonl"))
    assert list(good(source)) == ["'=a/2.jpg", "=a/1.jpg", "cat/b.jpg"]


def test_class_folders(root, tmp_path):
    names = [f"train/{kind}/{n}.jpg" for kind in ("cat", "cat-fish", "dog") for n in range(3)]
    others = ["train/.git/a.jpg", "train/.git/b/c.jpg", "train/dog/a.dcm", "train/dog/notes.txt"]
    output = ["train/old/_commits/v0001.json", "train/old/grid.png", "train/old/z.png"]
    store(root, [*names, *others, *output, "test/1.jpg", "test/2.jpg", "test/x.txt"])
    source = spread(root, tmp_path)
    assert list(good(source)) == [*sorted(names), "1.jpg", "2.jpg"]
    assert set(good(source, "size").values()) == {5}
    assert left_out(source, root) == ["train/.git", *others[2:], "test/x.txt"]
    assert source.facts.seen == 15


@pytest.mark.parametrize("has_table", [True, False])
def test_many_workers_list_a_flat_folder(bucket, emulator, tmp_path, monkeypatch, has_table):
    for name in (names := [f"img_{n:02}.jpg" for n in range(60)]):
        emulator.put(f"{bucket}/{name}", b"image")
    lines = "".join(f"{name},{n % 2}\n" for n, name in enumerate(names[::-1]))
    path, flags = bucket, {"label_pattern": r"(.)\.jpg"}
    if has_table:
        path, flags = str(table(tmp_path, f"image,label\n{lines}")), {"images": bucket}
    monkeypatch.setenv(ROWS_PER_TASK, "10")
    emulator.page_size = 2
    source = sources.recognise(SourceSpec(path, Options.parse(**flags)))
    assert emulator.count("list") < 30  # which a whole listing takes
    pages = []

    def counted(function, state, tasks):
        results = []
        for task in tasks:
            emulator.requests.clear()
            results.append(function(task))
            pages.append(emulator.count("list"))
        return state, results

    counted(list_files, *labels.read_rows(*counted(labels.scan, *labels.find_source(source))))
    assert len(pages) > 5
    assert max(pages) <= 6
    assert sorted(rows_of(source).rows["path"]) == [f"{bucket}/{name}" for name in names]

"""From ids to files, on a disk and in a bucket, and the quick check."""

import errno
import os

import pytest

from foldpack.planning import sources
from foldpack.records import storage
from foldpack.records.errors import StorageError
from foldpack.records.options import Options
from tests.support.sources import good, read, refusal, rejects, table, touch


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def listing(folder, *ids):
    return table(folder, "image\tlabel\n" + "".join(f"{name}\tcat\n" for name in ids))


def check(path, **flags):
    sources.check(sources.SourceSpec(str(path), Options.parse(**flags)))


FILES = {
    "a": "a.jpg",
    "cat\\b.jpg": "cat/b.jpg",
    "caf\u00e9/\u00e9.jpg": "cafe\u0301/e\u0301.jpg",
    "c.jpg": "c.JPG",
    "CAT/d": "cat/d.png",
    "./e.jpg": "e.jpg",
    "f[1].jpg": "f[1].jpg",
    "f*.jpg": "f*.jpg",
    "g #1 %20.jpg": "g #1 %20.jpg",
    "h.v2": "h.v2.jpg",
    "17.0": "17.jpg",
    "I.jpg": "I.jpg",
    "i.jpg": "i.jpg",
}


@pytest.mark.parametrize("where", ["disk", "bucket"])
def test_ids_find_their_files(tmp_path, request, where):
    names = [*FILES.values(), "f1.jpg", "two.jpg", "two.png", "a.txt", "other.png"]
    if where == "disk":
        touch(root := str(tmp_path / "images"), *names)
    else:
        root = request.getfixturevalue("bucket")
        for name in names:
            request.getfixturevalue("emulator").put(f"{root}/{name}", b"image")
    source = read(listing(tmp_path, "two", "f?.jpg", "other.jpg", *FILES), images=root)
    assert good(source, "path") == {name: f"{root}/{file}" for name, file in FILES.items()}
    assert set(good(source, "size").values()) == {5}
    assert all(good(source, "stamp").values())
    assert rejects(source) == {2: "ambiguous", 3: "missing", 4: "missing"}
    assert "two.jpg, two.png" in source.rows.reason[0]
    assert "but there is other.png" in source.rows.reason[2]


def test_ids_stay_inside_the_images_folder(tmp_path):
    touch(
        tmp_path,
        "secret.png",
        "set/images.png",
        "set/images/a.jpg",
        "set/images/b.jpg",
        "set/images2/c.jpg",
    )
    inside, outside = tmp_path / "set/images/b.jpg", tmp_path / "secret.png"
    ids = [
        "a.jpg",
        inside,
        ".",
        "../../secret.png",
        outside,
        "..\\images2\\c.jpg",
        "http://localhost/a.jpg",
    ]
    source = read(listing(tmp_path, *ids), images="set/images")
    assert list(good(source)) == ["a.jpg", str(inside)]
    assert set(rejects(source).values()) == {"outside"}
    free = read(listing(tmp_path / "set", outside, "../secret.png"))
    assert (good(free, "path"), rejects(free)) == ({str(outside): str(outside)}, {3: "outside"})


def test_two_ids_of_one_file_are_a_repeat_or_a_conflict(tmp_path):
    touch(tmp_path, "a.jpg", "b.jpg")
    source = read(table(tmp_path, "image,label\na.jpg,cat\na,cat\nb.jpg,cat\nB.jpg,dog\n"))
    assert rejects(source) == {2: "repeat", 4: "conflict", 5: "conflict"}


@pytest.mark.parametrize("prefix", ["/home/me/pets/", "C:\\data\\pets\\", "../input/pets/"])
def test_paths_from_another_machine(tmp_path, prefix):
    touch(tmp_path, "images/cat/a.jpg", "images/dog/b.jpg")
    path = listing(tmp_path, f"{prefix}cat/a.jpg", f"{prefix}dog/b.jpg")
    suggested = prefix.replace("\\", "/")
    assert f"did you mean --strip-prefix {suggested}?" in refusal(read, path, images="images")
    assert f"--images images --strip-prefix {suggested}?" in refusal(check, path)
    for given in (prefix, suggested.rstrip("/")):
        source = read(path, images="images", strip_prefix=given)
        assert list(good(source)) == [f"{prefix}cat/a.jpg", f"{prefix}dog/b.jpg"]


@pytest.mark.parametrize("call", [read, check])
def test_a_wrong_images_folder_shows_what_was_tried(tmp_path, call):
    names = [f"{i}.jpg" for i in range(1200)]
    touch(tmp_path / "train_images", *names[:60])
    touch(tmp_path, "images/other.jpg")
    assert refusal(call, listing(tmp_path, *names), images="images") == (
        "none of the first 50 images in train.csv was found\n"
        "  tried  images/0.jpg\n"
        "  there is a file of that name in train_images/: did you mean --images train_images?"
    )
    assert "there is no folder nowhere" in refusal(call, tmp_path / "train.csv", images="nowhere")


def test_other_causes_of_missing_images_are_named(tmp_path):
    tmp_path /= "data"  # the advice looks beside the table, where other tests' folders lie
    touch(tmp_path, "007.jpg", "cat/a.jpg", "dog/b.jpg", "fox/c.jpg")
    assert "leading zeros" in refusal(check, listing(tmp_path, "7"))
    assert "several folders" in refusal(check, listing(tmp_path, "a.jpg", "b.jpg", "c.jpg"))


def test_the_check_accepts_what_only_the_whole_table_shows(tmp_path):
    touch(tmp_path, "1400.jpg")
    rows = "".join(f"{i}.jpg;{'1,234' if i < 1400 else '1,5'}\n" for i in range(1500))
    source = read(table(tmp_path, "image;label\n" + rows), label_kind="regression")
    assert good(source) == {"1400.jpg": "1.5"}


def test_the_check_refuses_wrong_flags(tmp_path):
    touch(tmp_path, "a.jpg")
    path = listing(tmp_path, "a.jpg")
    assert "--group-column" in refusal(check, path, group_column="patient")
    assert "--class-names" in refusal(check, path, class_names="names.txt")
    assert "--test-images" in refusal(check, path, test_images="test")
    assert "holds no numbers" in refusal(check, path, label_kind="regression")


def test_the_check_reads_only_the_head(tmp_path):
    touch(tmp_path, "0.jpg")
    rows = "".join(f"{i}.jpg,cat\n" for i in range(5000))
    path = table(tmp_path, f'image,label\n{rows}z.jpg,"never closed')
    check(path)
    assert "line 5002" in refusal(read, path)


@pytest.mark.parametrize("extension", [".jpg", ""])
def test_a_bucket_is_listed_once_and_not_by_the_check(tmp_path, bucket, emulator, extension):
    for i in range(300):
        emulator.put(f"{bucket}/{i % 3}/{i}.jpg", b"image")
    storage.stat(f"{bucket}/absent")  # a first miss lists one object, to see if the bucket is there
    ids = [f"{i % 3}/{i}{extension}" for i in range(300)]
    for path, flags in [
        (listing(tmp_path / "a", *ids), {"images": bucket}),
        (listing(tmp_path / "b", *(f"{bucket}/{name}" for name in ids)), {}),
    ]:
        emulator.requests.clear()
        check(path, **flags)
        assert emulator.count("list") == 0
        emulator.requests.clear()
        source = read(path, **flags)
        assert sum(map(bool, good(source, "checksum").values())) == 300
        assert emulator.count("list") == 1
        assert emulator.count("stat") < 150


def test_a_table_and_folders_in_a_bucket(bucket, emulator):
    for name in ["cat/a.jpg", "dog/b.jpg", "old/_commits/v0001.json", "old/grid.png"]:
        emulator.put(f"{bucket}/{name}", b"image")
    assert good(read(bucket)) == {"cat/a.jpg": "cat", "dog/b.jpg": "dog"}
    emulator.put(f"{bucket}/train.csv", b"image,label\n./cat/a.jpg,1\n")
    assert good(read(f"{bucket}/train.csv"), "path") == {"./cat/a.jpg": f"{bucket}/cat/a.jpg"}


def test_a_denied_look_up_is_a_failure_and_not_a_reject(tmp_path, monkeypatch):
    touch(tmp_path, "a.jpg", "b.jpg")
    stat = os.stat

    def denying(path, **keywords):  # permissions don't bind root, which runs some CI
        if str(path).endswith("b.jpg"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return stat(path, **keywords)

    monkeypatch.setattr(os, "stat", denying)
    with pytest.raises(StorageError, match="Permission denied"):
        read(listing(tmp_path, "a.jpg", "b.jpg"))

"""`export --as`, read by each trainer's own reader, and by plain ones where those are too heavy."""

import csv
import json
import os
import shlex
from collections import Counter

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

import foldpack
from foldpack.runners import local
from tests.support import annotated, converting
from tests.support.converting import convert
from tests.support.photos import make_set, photo
from tests.support.trainers import needs_trainers

IMAGES = annotated.marked_photos()
EXTRA = annotated.marked_photos(10)[9:]
OBJECTS = {
    i.name: [(annotated.CLASSES.index(c), *box) for c, box in i.objects] for i in IMAGES + EXTRA
}


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """Versions in two folds, with one extra row and one test image."""
    folder, made = tmp_path_factory.mktemp("drawn"), {}
    source = annotated.coco(folder / "in", IMAGES, outlines=True, keypoints=True)
    extra = annotated.coco(folder / "more", EXTRA, outlines=True, keypoints=True)
    annotated.save(folder / "tests" / "t.jpg", photo("t"))
    flags = {"folds": 2, "encoding": "keep", "extra": extra, "test_images": folder / "tests"}

    def version(kind):
        if kind not in made:
            made[kind] = foldpack.open(
                convert(source, folder / kind, label_kind=kind, **flags).path
            )
        return made[kind]

    return version


@pytest.fixture
def ultralytics_dataset(tmp_path, monkeypatch):
    (settings := tmp_path / "settings" / "Ultralytics").mkdir(parents=True)
    for name, value in (("OFFLINE", "1"), ("AUTOINSTALL", "0"), ("CONFIG_DIR", settings.parent)):
        monkeypatch.setenv(f"YOLO_{name}", str(value))
    from ultralytics.data import YOLODataset, utils

    monkeypatch.setattr(utils, "check_font", lambda _: None)  # which would download one

    def read(file, side, task="detect"):
        data = utils.check_det_dataset(str(file), autodownload=False)
        return YOLODataset(data[side], data=data, task=task, augment=False, imgsz=64)

    return read


def expected(data, fold):
    training, validation = data.partition(fold)
    return {"train": data.table(training, copies=True), "val": data.table(validation)}


def ids_by_file(folder):
    with (folder / "images.csv").open(newline="", encoding="utf-8") as file:
        return {row["file"]: row["image_name"] for row in csv.DictReader(file)}


def corners(x, y, width, height):
    return np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2]) * [
        48,
        32,
        48,
        32,
    ]


def test_class_folders_link_each_folds_images(pets, run, tmp_path):
    run("export", pets.out, "--output", tmp_path / "made", "--as", "imagefolder")
    folder, data = (tmp_path / "made").rename(tmp_path / "moved"), foldpack.open(pets.out)
    ids = ids_by_file(folder)
    for fold in data.folds:
        for side, rows in expected(data, fold).items():
            files = list(folder.glob(f"fold0{fold}/{side}/*/*"))
            found = {ids[file.name]: data.classes.index(file.parent.name) for file in files}
            assert found == dict(zip(rows.image_name, rows.label, strict=True))
            assert any("#" in name for name in found) == (side == "train")
            assert all(file.is_symlink() for file in files)
            assert all(f.read_bytes() == photo(f.name) for f in files if "#" not in f.name)
    assert sorted(file.name for file in folder.glob("test/*/*")) == ["t1.jpg", "t2.jpg"]
    assert sum(not file.is_symlink() for file in folder.rglob("*.jpg")) == 38


@pytest.fixture
def awkward(tmp_path):
    """Classes out of sorted order, one of them without images, and names that collide."""
    names = ["a.jpg", "A.png", "../a.jpg", "=1+1", "a.gif", ".b"]
    rows = [{"image": photo(n), "image_name": n, "label": at % 2 * 2} for at, n in enumerate(names)]
    Image.new("P", (12, 12)).save(gif := tmp_path / "a.gif")
    rows[4]["image"] = gif.read_bytes()
    return foldpack.write(
        {"train": rows[:4], "val": rows[4:]}, tmp_path / "out", classes=["z/z", "m", "a"]
    )


def test_class_ids_survive_the_sorting_of_folders(awkward, run, tmp_path):
    said = run("export", awkward.path, "-o", folder := tmp_path / "e", "--as", "imagefolder").out
    assert "allow_empty=True" in said
    assert sorted(os.listdir(folder / "val")) == ["0_z_z", "1_m", "2_a"]
    assert Counter(file.suffix for file in folder.glob("images/*/*")) == {".jpg": 5, ".png": 1}
    assert len({file.stem.lower() for file in folder.glob("images/*/*")}) == 6
    assert "'=1+1" in ids_by_file(folder).values()


@needs_trainers
def test_torchvision_reads_the_class_folders(pets, awkward, run, tmp_path):
    from torchvision.datasets import ImageFolder

    for number, data in enumerate((foldpack.open(pets.out), awkward)):
        run("export", data.path, "-o", folder := tmp_path / str(number), "--as", "imagefolder")
        ids = ids_by_file(folder)
        for fold in data.folds or [None]:
            for side, rows in expected(data, fold).items():
                root = folder / ("" if fold is None else f"fold0{fold}") / side
                read = ImageFolder(root, allow_empty=data is awkward)
                found = {ids[os.path.basename(f)].lstrip("'"): label for f, label in read.samples}
                assert found == dict(zip(rows.image_name, rows.label, strict=True))
                assert [label for _, label in read] == read.targets


def test_it_runs_again_after_a_refresh_and_spares_other_files(run, tmp_path):
    photos, folder = make_set(tmp_path, {"cat": 4, "dog": 4}), tmp_path / "e"
    words = ("export", photos.convert(folds=2).path[:-6], "-o", folder, "--as", "imagefolder")
    run(*words)
    (mine := folder / "fold00" / "best.pt").write_text("mine")
    del photos.labels["00000.jpg"]
    photos.labels["00001.jpg"] = "dog"
    photos.add("new.jpg", "cat")
    photos.convert(folds=2, max_changed="100%")
    run(*words)
    assert {f.name: f.parent.name for f in folder.glob("fold*/val/*/*")} == photos.labels
    assert sorted(f.name for f in folder.glob("images/*/*")) == sorted(photos.labels)
    assert len(list(folder.glob("fold00/*/*/*"))) == len(photos.labels)
    before = sorted(folder.rglob("*"))
    shard = next(tmp_path.glob("out/v0002/fold01*"))
    shard.write_bytes(shard.read_bytes()[:-9])
    run(*words, status=1)
    assert sorted(folder.rglob("*")) == before
    assert mine.read_text() == "mine"


def test_what_cannot_be_exported_is_refused(pets, run, tmp_path):
    assert "imagefolder" in run("export", pets.out, "-o", tmp_path, "--as", "yolo", status=2).err
    assert not os.listdir(tmp_path)
    shard = next(pets.out.glob("v0001/fold00*"))
    assert "a version" in run("export", shard, "-o", tmp_path, "--as", "coco", status=2).err
    (tmp_path / "mine.txt").touch()
    assert (
        "other files"
        in run("export", pets.out, "-o", tmp_path, "--as", "imagefolder", status=2).err
    )


def test_pycocotools_reads_each_folds_pair(drawn, run, tmp_path):
    data = drawn("instances")
    run("export", data.path, "-o", tmp_path, "--as", "coco")
    for fold in data.folds:
        for side, rows in expected(data, fold).items():
            coco = COCO(tmp_path / f"fold0{fold}_{side}.json")
            assert [(c["id"], c["name"]) for c in coco.cats.values()] == [(0, "cat"), (1, "dog")]
            assert [image["image_name"] for image in coco.imgs.values()] == list(rows.image_name)
            assert ("9.jpg" in list(rows.image_name)) == (side == "train")
            assert len(coco.anns) == sum(map(len, rows.label))
            for id_, image in coco.imgs.items():
                name = image["image_name"]
                assert (tmp_path / image["file_name"]).read_bytes() == photo(int(name[0]))
                for one, (label, *box) in zip(coco.imgToAnns[id_], OBJECTS[name], strict=True):
                    assert one["category_id"] == label
                    assert one["bbox"] == [*box[:2], box[2] - box[0], box[3] - box[1]]
                    assert coco_mask.toBbox(one["segmentation"]).tolist() == one["bbox"]
    test = COCO(tmp_path / "test.json")
    assert (len(test.imgs), len(test.anns)) == (1, 0)


def test_each_fold_has_a_data_yaml(drawn, run, tmp_path):
    data = drawn("keypoints")
    run("export", data.path, "-o", tmp_path, "--as", "yolo")
    (stale := tmp_path / "labels" / "fold00.cache").touch()
    run("export", data.path, "-o", tmp_path, "--as", "yolo")
    assert not stale.exists()
    for fold in data.folds:
        about = yaml.safe_load(
            (home := tmp_path / f"fold0{fold}").joinpath("data.yaml").read_text()
        )
        assert about["names"] == {0: "cat", 1: "dog"}
        assert (about["kpt_shape"], about["flip_idx"]) == ([2, 3], [1, 0])
        for side, rows in (expected(data, fold) | {"test": data.table("test")}).items():
            files = [name for part in about[side] for name in os.listdir(home / part)]
            assert sorted(files) == sorted(rows.image_name)
    for name, objects in OBJECTS.items():
        (file,) = tmp_path.glob(f"labels/*/{name[0]}.txt")
        lines = [list(map(float, line.split())) for line in file.read_text().splitlines()]
        for line, (label, *box) in zip(lines, objects, strict=True):
            assert [line[0], *corners(*line[1:5])] == pytest.approx([label, *box], abs=1e-3)
            assert [line[5] * 48, line[7], line[8] * 48] == pytest.approx(
                [box[0], 2, box[2]], abs=1e-3
            )


def test_a_polygon_keeps_holes_and_pieces_and_a_crowd_is_counted(run, tmp_path):
    mask = annotated.bitmap((2, 2, 22, 30)) - annotated.bitmap((8, 8, 16, 24))
    mask += annotated.bitmap((40, 20, 48, 32))
    runs = coco_mask.encode(np.asfortranarray(mask))
    whole = annotated.coco_json(IMAGES[1:3], outlines=True)
    whole["annotations"][0] |= {
        "segmentation": runs | {"counts": runs["counts"].decode()},
        "bbox": [2, 2, 46, 30],
    }
    whole["annotations"][1]["iscrowd"] = 1
    annotated.save_images(tmp_path / "in", IMAGES[1:3])
    source = annotated.save(tmp_path / "in" / "a.json", json.dumps(whole))
    out = convert(source, tmp_path / "out", label_kind="instances", folds=2).path
    assert "left out: 1" in run("export", out, "-o", tmp_path / "e", "--as", "yolo").out
    assert next(tmp_path.glob("e/labels/*/2.txt")).read_text() == ""
    points = np.loadtxt(next(tmp_path.glob("e/labels/*/1.txt")))[1:].reshape(-1, 2) * (48, 32)
    assert [*points.min(axis=0), *points.max(axis=0)] == pytest.approx([2, 2, 48, 32], abs=1e-3)
    inside = [
        [cv2.pointPolygonTest(points.astype("f"), (x + 0.5, y + 0.5), False) > 0 for x in range(48)]
        for y in range(32)
    ]
    assert np.count_nonzero(inside != mask) <= 4  # the hole's corners are cut


@needs_trainers
@pytest.mark.parametrize(
    ("kind", "task"), [("boxes", "detect"), ("instances", "segment"), ("keypoints", "pose")]
)
def test_ultralytics_reads_each_fold(drawn, ultralytics_dataset, run, tmp_path, kind, task):
    data = drawn(kind)
    run("export", data.path, "-o", tmp_path / "e", "--as", "yolo")
    for fold in data.folds:
        for side, rows in expected(data, fold).items():
            read = ultralytics_dataset(tmp_path / "e" / f"fold0{fold}" / "data.yaml", side, task)
            assert sorted(map(os.path.basename, read.im_files)) == sorted(rows.image_name)
            for at, one in enumerate(read.labels):
                found = [
                    (c, *corners(*box)) for (c,), box in zip(one["cls"], one["bboxes"], strict=True)
                ]
                wanted = OBJECTS[os.path.basename(one["im_file"])]
                assert np.ravel(found) == pytest.approx(np.ravel(wanted), abs=1e-3)
                assert len(read[at]["bboxes"]) == len(wanted)


@pytest.mark.parametrize("kind", ["keypoints", "mask"])
def test_a_plain_export_packs_again_with_its_extra_rows(drawn, run, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(local, "LocalRun", converting.InProcess)
    command = run("export", drawn(kind).path, "-o", tmp_path / "e").out.splitlines()[-1]
    run(*(tmp_path / "again" if word == "NEW" else word for word in shlex.split(command)[1:]))
    before, after = drawn(kind), foldpack.open(tmp_path / "again")
    assert [after.class_counts(s) for s in after.splits] == list(
        map(before.class_counts, before.splits)
    )
    assert (after.splits, after.count("extra-all")) == (before.splits, 1)

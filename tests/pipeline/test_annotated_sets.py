"""Real annotated sets, against readers that share no code with foldpack."""

import functools
import io
import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks import object_folds
from foldpack.cli import main
from tests.support import oracle, painted
from tests.support.converting import convert

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")


@pytest.fixture(scope="module")
def sets(shared_data):
    return shared_data / "annotated"


@pytest.fixture(scope="module")
def version(sets, tmp_path_factory):
    @functools.cache
    def converted(source, **options):
        output = tmp_path_factory.mktemp("out")
        return convert(sets / source, output, encoding="keep", leaks="keep", **options).path

    return converted


def stored(version):
    """By file name: the split, and each object's class, box in pixels, and mask if it has one."""
    classes, found = oracle.manifest(version)["classes"], {}
    for name, record in oracle.records(version).items():
        sides = [record["width"][0], record["height"][0]] * 2
        found[Path(name).name] = {
            "split": record["split"],
            "names": [classes[id_] for id_ in record["objects/label"]],
            "boxes": np.reshape(record["objects/bbox"], (-1, 4))[:, [1, 0, 3, 2]] * sides,
            "masks": [np.array(Image.open(io.BytesIO(m))) for m in record.get("objects/mask", ())],
            "sides": sides,
        }
    return found


def assert_same(ours, names, boxes, slack=0.01):
    """In any order."""
    assert sorted(ours["names"]) == sorted(names)
    for name, box in zip(names, np.clip(np.reshape(boxes, (-1, 4)), 0, ours["sides"]), strict=True):
        alike = ours["boxes"][np.array(ours["names"]) == name]
        assert np.abs(alike - box).max(axis=1).min() <= slack


@pytest.mark.parametrize(
    ("source", "files"),
    [("coco-tiny", "annotations/instances_*.json"), ("coco-sharks", "*/*.coco.json")],
)
def test_coco_matches_pycocotools(sets, version, source, files):
    found = stored(version(source))
    for file in (sets / source).glob(files):
        for image in (coco := COCO(file)).imgs.values():
            ours, theirs = found.pop(image["file_name"]), coco.imgToAnns[image["id"]]
            assert ours["split"] in str(file.relative_to(sets))
            boxes = [(x, y, x + w, y + h) for x, y, w, h in (one["bbox"] for one in theirs)]
            assert_same(ours, [coco.cats[one["category_id"]]["name"] for one in theirs], boxes)
            if source == "coco-tiny":
                assert np.array_equal(ours["masks"], list(map(coco.annToMask, theirs)))
    assert not found


def test_the_two_exports_of_the_sharks_agree_within_a_pixel(version):
    def by_photo(source):
        return {name.split(".rf.")[0]: one for name, one in stored(version(source)).items()}

    coco, yolo = by_photo("coco-sharks"), by_photo("yolo-sharks")
    assert coco.keys() == yolo.keys()
    assert sum(len(one["names"]) for one in yolo.values()) == 60
    for photo, one in yolo.items():
        assert one["split"] == coco[photo]["split"]
        scale = np.divide(coco[photo]["sides"], one["sides"])
        assert_same(coco[photo], one["names"], one["boxes"] * scale, slack=1)


def test_bccds_xml_and_csv_agree_with_each_other_and_with_elementtree(sets, version):
    xml = stored(version("voc-bccd"))
    table = stored(version("voc-bccd/boxes.csv", images=sets / "voc-bccd" / "JPEGImages"))
    assert len(xml) == len(table) == 20
    for name, ours in xml.items():
        root = ElementTree.parse(sets / "voc-bccd" / "Annotations" / name.replace("jpg", "xml"))
        theirs = [
            (one.findtext("name"), [int(one.findtext(f".//{e}")) for e in object_folds.EDGES])
            for one in root.iter("object")
        ]
        theirs = [(label, box) for label, box in theirs if box[0] < box[2]]
        assert_same(ours, *zip(*theirs, strict=True))
        assert_same(table[name], ours["names"], ours["boxes"])
        assert name[:-4] in (sets / f"voc-bccd/ImageSets/Main/{ours['split']}.txt").read_text()


def test_the_pothole_table_matches_pandas_and_copies_share_a_fold(sets, version):
    found, folds = stored(version("csv-pothole")), {}
    for name, rows in pd.read_csv(sets / "csv-pothole" / "_annotations.csv").groupby("filename"):
        assert_same(ours := found.pop(name), rows["class"], rows[object_folds.EDGES].to_numpy())
        assert folds.setdefault(name.split(".rf.")[0], ours["split"]) == ours["split"]
    assert not found


def test_the_pothole_polygons_match_pillows_and_copies_share_a_fold(sets, version):
    found, folds = stored(version("yolo-pothole-seg", folds=3)), {}
    for file in (sets / "yolo-pothole-seg").glob("labels/*/*.txt"):
        ours = found.pop(f"{file.stem}.jpg")
        for mask, line in zip(ours["masks"], file.read_text().splitlines(), strict=True):
            corners = np.array(line.split()[1:], float).reshape(-1, 2) * ours["sides"][:2]
            ImageDraw.Draw(theirs := Image.new("1", mask.shape[::-1])).polygon(
                corners.ravel().tolist(), 1
            )
            inside = np.s_[
                tuple(slice(max(0, int(c.min()) - 4), int(c.max()) + 4) for c in corners.T[::-1])
            ]
            assert mask[inside].sum() == mask.sum()
            assert painted.is_near(mask[inside], np.asarray(theirs)[inside], 3)
        assert folds.setdefault(file.name.split(".rf.")[0], ours["split"]) == ours["split"]
    assert not found
    assert len(folds) < 17


def test_the_nuclei_are_their_files(sets, version):
    found = stored(version("masks-nuclei"))
    for folder in filter(Path.is_dir, (sets / "masks-nuclei").iterdir()):
        files = sorted(folder.glob("masks/*.png"))
        theirs = [np.array(Image.open(file).convert("L")) > 0 for file in files]
        assert np.array_equal(found.pop(f"{folder.name}.png")["masks"], theirs)
    assert not found


@pytest.mark.parametrize(
    ("options", "files", "task"),
    [
        ({}, "instances", "bbox"),
        ({}, "instances", "segm"),
        ({"label_kind": "keypoints"}, "person_keypoints", "keypoints"),
    ],
)
def test_coco_in_and_out_scores_a_map_of_one(sets, version, tmp_path, options, files, task):
    assert main(["export", version("coco-tiny", **options), "--output", str(tmp_path / "e")]) == 0
    exported = json.loads((tmp_path / "e" / "annotations.json").read_text())
    for split in ("train", "val"):
        truth = COCO(sets / "coco-tiny" / "annotations" / f"{files}_{split}2017.json")
        truth.dataset.setdefault("info", {})
        field = "segmentation" if task == "segm" else task
        found = [
            {key: one[key] for key in ("image_id", "category_id", field)} | {"score": 1}
            for one in exported["annotations"]
            if one["image_id"] in truth.imgs and not one["iscrowd"] and one.get("num_keypoints", 1)
        ]
        scoring = COCOeval(truth, truth.loadRes(found), task)
        scoring.evaluate()
        scoring.accumulate()
        scoring.summarize()
        assert scoring.stats[0] == pytest.approx(1)


@pytest.mark.parametrize("file", ["bccd_test.csv", "taco_annotations.json"])
def test_objects_spread_over_folds_no_worse_than_with_other_tools(sets, file):
    spreads = object_folds.spreads(sets / "tables" / file)
    ours = spreads.pop("foldpack")
    assert (ours.to_numpy()[:, None] <= spreads.to_numpy()).all()
    assert ours.max() <= 2 or "taco" in file

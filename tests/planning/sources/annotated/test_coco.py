import json

import numpy as np
import pytest
from pycocotools import mask as coco

from tests.support import annotated
from tests.support.annotated import as_marked, bitmap, fates, objects, placed, save
from tests.support.sources import good, read, refusal, warnings

IMAGES = annotated.marked_photos()
BOX = (4, 2, 10, 8)


def edited(folder, change, **extras):
    annotated.save_images(folder, IMAGES)
    change(whole := annotated.coco_json(IMAGES, **extras))
    return save(folder / "annotations.json", json.dumps(whole))


def only(**fields):
    """The first image's one object."""
    one = {"image_id": 100, "category_id": 3, "bbox": [4, 2, 6, 6], **fields}
    return lambda whole: whole.update(annotations=[one])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_or_its_folder_gives_every_image(tmp_path, encoding):
    file = annotated.coco(tmp_path, IMAGES)
    file.write_text(json.dumps(json.loads(file.read_text()), indent=2, sort_keys=True), encoding)
    for path in (file, tmp_path):
        source = read(path)
        assert objects(source) == as_marked(IMAGES)
        assert source.facts.legend.category_ids == {"cat": 3, "dog": 7}


@pytest.mark.parametrize("spelled", [float, str])
def test_numbers_may_be_fractions_or_text(tmp_path, spelled):
    file = annotated.coco(tmp_path, IMAGES, outlines=True)
    source = read(save(file, json.dumps(json.loads(file.read_text(), parse_int=spelled))))
    assert objects(source) == as_marked(IMAGES)
    assert source.facts.legend.category_ids == {"cat": 3, "dog": 7}


def runs_of(as_text):
    if as_text:
        return coco.encode(np.asfortranarray(bitmap(BOX)))["counts"].decode()
    flat = bitmap(BOX).ravel("F")
    return np.diff([0, *np.flatnonzero(np.diff(flat)) + 1, len(flat)]).tolist()


@pytest.mark.parametrize(
    "segmentation",
    [
        [annotated.outline(BOX)],
        annotated.outline(BOX),
        [annotated.outline((4, 2, 7, 8)), [1, 1, 2, 2], annotated.outline((7, 2, 10, 8))],
        {"size": [32, 48], "counts": runs_of(as_text=False)},
        {"size": [32, 48], "counts": runs_of(as_text=True)},
    ],
)
def test_a_mask_is_told_by_its_shape(tmp_path, segmentation):
    source = read(edited(tmp_path, only(segmentation=segmentation, iscrowd=0)))
    assert np.array_equal(placed(source)["0.jpg"]["masks"], [bitmap(BOX)])


@pytest.mark.parametrize(
    ("fields", "fate"),
    [
        ({"bbox": [-1, 2, 20, 6]}, "clipped"),
        ({"bbox": [40, 2, 40, 6]}, "far_outside"),
        ({"bbox": [50, 2, 6, 6]}, "outside"),
        ({"bbox": [4, 2, 0, 6]}, "no_area"),
        ({"bbox": [14, 2, -6, 6]}, "reversed"),
        ({"bbox": [0.1, 0.2, 0.5, 0.5]}, "not_in_pixels"),
        ({"bbox": [4, 2, 6]}, "unreadable"),
        ({"bbox": "4 2 6 6"}, "unreadable"),
        ({"category_id": 99}, "unreadable"),
        ({"segmentation": {"size": [32, 48], "counts": [5, 5]}}, "unreadable"),
        ({"segmentation": {"size": [32, 48], "counts": "\x7f"}}, "unreadable"),
        ({"segmentation": [[1, 1, 9, 1, 9, 9, 5]]}, "unreadable"),
    ],
)
def test_an_odd_object_is_listed(tmp_path, fields, fate):
    assert fates(read(edited(tmp_path, only(**fields)))) == {fate: 1}


@pytest.mark.parametrize("nothing", [[], [[]], [[1, 1, 2, 2]], None])
def test_outlines_for_only_some_give_boxes_unless_asked(tmp_path, nothing):
    file = edited(tmp_path, lambda w: w["annotations"][0].update(segmentation=nothing), outlines=1)
    assert read(file).facts.annotation.name == "boxes"
    assert "only 8 of 9 objects have an outline" in warnings(read(file))
    assert fates(read(file, label_kind="instances")) == {"box_as_mask": 1}


@pytest.mark.parametrize(
    ("category", "classes"),
    [
        ({"name": "pets", "supercategory": "none"}, ("cat", "dog")),
        ({"name": "emu", "supercategory": "pets"}, ("emu", "cat", "dog")),
    ],
)
def test_the_category_0_is_a_class_unless_it_is_roboflows_parent(tmp_path, category, classes):
    def change(whole):
        whole["categories"] = [c | {"supercategory": "pets"} for c in whole["categories"]]
        whole["categories"].append(category | {"id": 0})

    assert read(edited(tmp_path, change)).facts.declared_classes == classes


def test_ids_that_name_no_image_or_two_are_reported(tmp_path):
    def change(whole):
        whole["images"][2]["id"] = 101

    file = edited(tmp_path, change)
    assert "pass --max-lost 1 " in refusal(read, file)
    source = read(file, max_lost=1)
    assert set(good(source)) == {image.name for image in IMAGES} - {"1.jpg", "2.jpg"}
    assert "the image 102" in warnings(source)


def test_a_folder_keeps_its_splits_and_chooses_the_file_by_the_kind(tmp_path):
    for split, images in (("train2017", IMAGES[:5]), ("val2017", IMAGES[5:])):
        annotated.save_images(tmp_path / split, images)
        for name, points in (("instances", False), ("person_keypoints", True)):
            whole = annotated.coco_json(images, keypoints=points)
            save(tmp_path / "annotations" / f"{name}_{split}.json", json.dumps(whole))
    source = read(tmp_path)
    assert objects(source) == as_marked(IMAGES)
    assert list(good(source, "given_split").values()) == ["train"] * 5 + ["val"] * 3
    assert len(source.facts.unused) == 2
    source = read(tmp_path, label_kind="keypoints")
    assert source.facts.legend.mirrored == (1, 0)
    assert placed(source)["train2017/2.jpg"]["keypoints"].tolist() == [[[24, 20, 2], [44, 20, 1]]]


def test_what_cannot_be_meant_is_refused(tmp_path):
    file = annotated.coco(tmp_path, IMAGES)
    assert "needs keypoints" in refusal(read, file, label_kind="keypoints")
    assert "needs outlines" in refusal(read, file, label_kind="mask")
    assert "--box-format has no use" in refusal(read, file, box_format="xyxy")
    assert "--label-column has no use" in refusal(read, file, label_column="id")
    assert "--label-kind boxes" in refusal(read, file, label_kind="class")
    assert "raise --max-file-size" in refusal(read, file, max_file_size=100)
    save(tmp_path / "second.json", file.read_bytes())
    assert "several COCO files" in refusal(read, tmp_path)
    file.write_bytes(file.read_bytes()[:-20])
    assert "must be whole" in refusal(read, file)


def test_keypoints_that_no_category_names_are_numbered(tmp_path):
    source = read(edited(tmp_path, only(keypoints=[5, 3, 2, 0, 0, 0])))
    assert source.facts.legend.keypoints == ("0", "1")
    assert placed(source)["0.jpg"]["keypoints"].tolist() == [[[5, 3, 2], [0, 0, 0]]]


def test_a_box_outlives_a_fault_in_what_is_not_stored_and_four_zeros_are_no_box(tmp_path):
    odd = only(segmentation={"size": [32, 48], "counts": [5, 5]}, keypoints=[1])
    source = read(edited(tmp_path, odd, keypoints=True), label_kind="boxes")
    assert objects(source)["0.jpg"] == [("cat", BOX)]
    file = edited(tmp_path, only(bbox=[0, 0, 0, 0], segmentation=[annotated.outline(BOX)]))
    for kind in ("boxes", None):
        assert objects(read(file, label_kind=kind))["0.jpg"] == [("cat", BOX)]

"""Boxes and masks in preview, report, inspect, export, diff and audit."""

import json
import shlex

import numpy as np
import pytest
from PIL import Image

from foldpack.views.overlay import colour
from tests.support import annotated, oracle, tfrecords
from tests.support.converting import convert
from tests.support.pictures import saved

BLACK = saved(np.zeros((32, 48, 3), np.uint8))
IMAGES = [image._replace(data=BLACK) for image in annotated.marked_photos()]


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    source = annotated.coco(folder / "in", IMAGES, outlines=True, keypoints=True)
    flags = {"folds": 2, "duplicates": "off", "encoding": "keep"}
    kinds = ("instances", "keypoints", "mask")
    return {k: convert(source, folder / k, label_kind=k, **flags).path for k in kinds}


def drawn_at(file, ink):
    """Where a preview of one black image has that ink, in the image's own pixels."""
    pixels = np.asarray(Image.open(file).convert("RGB")).astype(int)
    dark = np.argwhere((pixels.max(axis=2) < 5)[: -60 or None])
    start, end = dark.min(axis=0), dark.max(axis=0)
    found = np.argwhere(np.abs(pixels - ink).max(axis=2) < 3)
    (top, left), (bottom, right) = (np.array([found.min(0), found.max(0)]) - start) / (end - start)
    return np.array([left * 48, top * 32, right * 48, bottom * 32])


def test_a_preview_draws_other_peoples_boxes_and_inspect_counts_them(run, tmp_path):
    edges = {"xmin": [0.25], "ymin": [0.5], "xmax": [0.75], "ymax": [0.75]}
    record = {f"image/object/bbox/{edge}": values for edge, values in edges.items()}
    record |= {"image/encoded": [BLACK], "image/object/class/label": [4]}
    tfrecords.write(file := tmp_path / "a.record", [record | {"image/object/class/text": [b"elk"]}])
    run("preview", file, "--output", tmp_path / "p.png")
    assert np.allclose(drawn_at(tmp_path / "p.png", colour(4))[[0, 2, 3]], [12, 36, 24], atol=0.5)
    found = json.loads(run("inspect", file, "--json").out)["objects"]
    assert (found["classes"], found["sizes"][3]) == ({"elk": 1}, 1)
    assert "1 box in 1 record" in run("inspect", file).out
    run("export", file, "--output", tmp_path / "e")
    (exported,) = json.loads((tmp_path / "e" / "annotations.json").read_text())["annotations"]
    assert (exported["bbox"], exported["category_id"]) == ([12, 16, 24, 8], 4)


def test_a_preview_tints_a_mask(run, versions, tmp_path):
    run("preview", versions["mask"], "--class", "dog", "--grid", "1x1", "-o", tmp_path / "p.png")
    found = drawn_at(tmp_path / "p.png", np.multiply(colour(2), 110 / 255))
    assert np.allclose(found[[0, 2, 3]], [24, 44, 30], atol=0.5)


def test_the_report_has_each_classes_objects_by_fold(run, versions, shown, tmp_path):
    run("report", versions["instances"], "--output", tmp_path / "r.html")
    page, records = shown(tmp_path / "r.html"), oracle.records(versions["instances"]).values()
    for row in page.locator("#objects table").first.locator("tbody tr").all_inner_texts():
        name, total, *by_fold, _ = row.split()
        id_ = annotated.CLASSES.index(name)
        counts = [
            sum(r["objects/label"].count(id_) for r in records if r["split"] == f"fold0{fold}")
            for fold in (0, 1)
        ]
        assert list(map(int, (total, *by_fold))) == [sum(counts), *counts]
    assert "Of 9 boxes, 9 are under 32" in page.inner_text("#objects")


@pytest.mark.parametrize("kind", ["instances", "keypoints", "mask"])
def test_an_export_converts_again_to_the_same_records(run, versions, tmp_path, kind):
    def contents(version):
        records = oracle.records(version).items()
        left_out = ("image_name", "file", "source_id")
        return {n[-5:]: {k: v for k, v in r.items() if k not in left_out} for n, r in records}

    advice = run("export", versions[kind], "--output", tmp_path / "e").out.splitlines()[-1]
    _, _, source, _, _, *words = shlex.split(advice)
    flags = {k[2:].replace("-", "_"): v for k, v in zip(words[::2], words[1::2], strict=True)}
    again = convert(source, tmp_path / "again", encoding="keep", duplicates="off", **flags).path
    assert contents(again) == contents(versions[kind])
    assert oracle.manifest(again)["classes"] == oracle.manifest(versions[kind])["classes"]

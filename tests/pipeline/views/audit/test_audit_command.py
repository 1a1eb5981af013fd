"""foldpack audit, from a source with planted faults to a conversion without them."""

import json

import pandas as pd
import pytest
from PIL import Image, ImageEnhance, ImageFilter

import foldpack
from foldpack.runners import local
from foldpack.views.audit import examining
from tests.support import models, oracle
from tests.support.converting import InProcess, convert
from tests.support.scenes import EDITS, saved, scene, write

NAME = "=<img src=x onerror=window.pwned=1>.jpg"
LABEL = "</table><script>window.pwned=1</script>"
OPTIONS = {"split_column": "set", "group_column": "patient", "keep_columns": "site"}
FLAGS = [word for key, value in OPTIONS.items() for word in (f"--{key.replace('_', '-')}", value)]


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    monkeypatch.setattr(local, "LocalRun", InProcess)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    rows = [
        (f"{n}.jpg", scene(n), ["cat", LABEL][n % 2], "val" if n < 10 else "train", "")
        for n in range(48)
    ]
    rows += [
        (NAME, EDITS["mirror"](scene(0)), "cat", "train", ""),
        ("crop.jpg", EDITS["60% crop"](scene(1)), LABEL, "train", ""),
        ("twin.jpg", scene(20), "cat", "train", ""),
        ("relabelled.jpg", EDITS["7° tilt"](scene(22)), LABEL, "train", ""),
        ("before.jpg", scene(60), "cat", "train", "{{ 7*7 }}<b>"),
        ("after.jpg", scene(61), "cat", "val", "{{ 7*7 }}<b>"),
        ("blank.jpg", Image.new("RGB", (240, 180), "white"), "cat", "train", ""),
        ("blurred.jpg", scene(62).filter(ImageFilter.GaussianBlur(4)), "cat", "train", ""),
        ("dark.jpg", ImageEnhance.Brightness(scene(63)).enhance(0.15), "cat", "train", ""),
        ("tiny.jpg", scene(64).resize((32, 24)), "cat", "train", ""),
        ("strip.jpg", scene(65, (600, 90)), "cat", "train", ""),
        ("broken.jpg", saved(scene(66))[:900], "cat", "train", ""),
    ]
    table = pd.DataFrame(rows, columns=["image", "content", "label", "set", "patient"])
    write(folder, dict(zip(table["image"], table.pop("content"), strict=True)))
    table["site"] = table["label"].map({"cat": "<i>north", LABEL: "south"})
    table.to_csv(folder / "train.csv", index=False)
    return folder / "train.csv"


@pytest.fixture
def audit(run, tmp_path):
    def audited(path, *flags, status=0, name="audit"):
        printed = run(
            "audit", path, "-o", tmp_path / f"{name}.html", "--json", *flags, status=status
        )
        table = pd.read_csv(tmp_path / f"{name}.csv", dtype=str, keep_default_na=False)
        return json.loads(printed.out), table

    return audited


def test_each_fault_is_found_shown_as_text_and_can_be_left_out(source, audit, shown, tmp_path):
    said, table = audit(source, *FLAGS, "--fail-on", "leaks", status=1)
    assert table[["finding", "image_name", "other_image", "exclude"]].to_numpy().tolist() == [
        ["leak", f"'{NAME}", "0.jpg", "yes"],
        ["leak", "crop.jpg", "1.jpg", "yes"],
        ["group_leak", "before.jpg", "after.jpg", "yes"],
        ["label_conflict", "22.jpg", "relabelled.jpg", "yes"],
        ["label_conflict", "relabelled.jpg", "22.jpg", "yes"],
        ["shortcut", "", "", "no"],
        ["shortcut", "", "", "no"],
        ["unusable", "broken.jpg", "", "yes"],
        ["blank", "blank.jpg", "", "yes"],
        ["blurred", "blurred.jpg", "", "yes"],
        ["dark", "dark.jpg", "", "yes"],
        ["tiny", "tiny.jpg", "", "yes"],
        ["odd_shape", "strip.jpg", "", "yes"],
        ["copy", "twin.jpg", "20.jpg", "no"],
        ["copy", "relabelled.jpg", "22.jpg", "no"],
    ]
    assert said["findings"] == table["finding"].value_counts().to_dict() | {"suspect_label": None}
    assert said["splits"] == [{"split": "val", "rows": 11, "by_copies": 2, "by_groups": 1}]

    page = shown(tmp_path / "audit.html")
    assert page.evaluate("window.pwned") is None
    assert {"mirrored", NAME, LABEL} <= set(page.inner_text("#leak").splitlines())
    assert "18.2%" in page.inner_text("#leak table")
    assert "group {{ 7*7 }}<b>" in page.inner_text("#group_leak")
    assert "column site is <i>north" in page.inner_text("#shortcut")
    assert "Labels that look wrong were not checked" in page.inner_text("#scope")
    left, right = (image.bounding_box() for image in page.locator("#leak img").all()[:2])
    assert left["y"] == right["y"]

    result = convert(source, tmp_path / "out", exclude=tmp_path / "audit.csv", max_bad=0, **OPTIONS)
    assert len(oracle.splits(result.path)) == 60 - 11
    assert "Leaks: none found (copies sought: byte-identical, resized" in str(result)
    gates = [f"--fail-on={gate}" for gate in ("leaks", "conflicts", "unusable")]
    _, table = audit(tmp_path / "out", *gates, name="after")
    assert table["finding"].tolist() == ["shortcut", "shortcut", "copy"]


def test_a_hard_image_leaves_training_and_not_the_split_that_scores(audit, tmp_path):
    files = {f"{['train', 'val'][n % 2]}/a/{n}.jpg": scene(n) for n in range(16)}
    for number, split in enumerate(("train", "val"), 60):
        files[f"{split}/b/dark.jpg"] = ImageEnhance.Brightness(scene(number)).enhance(0.15)
    write(tmp_path / "in", files)
    audit(tmp_path / "in")
    result = convert(tmp_path / "in", tmp_path / "out", exclude=tmp_path / "audit.csv")
    assert files.keys() - oracle.splits(result.path).keys() == {"train/b/dark.jpg"}


def test_a_version_is_audited_with_the_descriptors_that_it_kept(audit, tmp_path, monkeypatch):
    write(tmp_path / "in", {f"{n % 2}/{n}.jpg": scene(n) for n in range(6)})
    write(tmp_path / "test", {"t.jpg": EDITS["90° turn"](scene(3))})
    options = {"folds": 2, "duplicates": "edited", "test_images": tmp_path / "test"}
    convert(tmp_path / "in", tmp_path / "out", **options)
    calls, describe = [], examining.describe
    monkeypatch.setattr(examining, "describe", lambda *given: calls.append(1) or describe(*given))
    _, table = audit(tmp_path / "out")
    assert table[["image_name", "detail", "other_image"]].to_numpy().tolist() == [
        ["1/3.jpg", "turned", "t.jpg"]
    ]
    assert len(calls) == 1


def test_an_image_that_the_table_lists_twice_leaks_or_conflicts(audit, tmp_path):
    lines = ["0.jpg,a,val,", "0.jpg,a,train,", "1.jpg,a,train,", "1.jpg,b,train,"]
    lines += ["2.jpg,b,val,p", "2.jpg,b,val,q", "3.jpg,b,val,", "3.jpg,b,val,"]
    table = "\n".join(["image,label,set,patient", *lines, ""]).encode()
    write(tmp_path / "in", {f"{n}.jpg": scene(n) for n in range(4)} | {"train.csv": table})
    said, table = audit(tmp_path / "in/train.csv", *FLAGS[:4], "--fail-on", "leaks", status=1)
    assert table[["finding", "image_name", "split"]].to_numpy().tolist() == [
        ["leak", "0.jpg", "train"],
        *[["label_conflict", "1.jpg", "train"]] * 2,
        *[["unusable", "2.jpg", "val"]] * 2,
        ["copy", "1.jpg", "train"],
    ]
    assert "no check saw 2 rows that a conversion would reject" in said["warnings"]


def test_boxes_that_moved_with_an_edit_are_no_conflict(audit, tmp_path):
    images = {"a": scene(0), "mirror": EDITS["mirror"](scene(0)), "b": scene(1), "same": scene(1)}
    files = {"data.yaml": b"train: images/train\nnames: [hole]\n"}
    for (name, image), across in zip(images.items(), (0.3, 0.7) * 2, strict=True):
        files[f"images/train/{name}.jpg"] = image
        files[f"labels/train/{name}.txt"] = f"0 {across} 0.5 0.2 0.2\n".encode()
    expected = ["images/train/b.jpg", "images/train/same.jpg"]
    _, table = audit(write(tmp_path / "in", files))
    assert table.loc[table["finding"] == "label_conflict", "image_name"].tolist() == expected
    result = convert(tmp_path / "in", tmp_path / "out", folds=2, duplicates="edited")
    copies = pd.read_csv(f"{result.path}/duplicates.csv")
    assert (len(copies), copies.loc[copies["conflict"], "image_name"].tolist()) == (4, expected)


def test_records_that_were_written_without_labels(audit, tmp_path):
    foldpack.write([{"image": saved(scene(n % 2))} for n in range(3)], tmp_path / "out")
    said, table = audit(tmp_path / "out")
    assert table[["finding", "detail"]].to_numpy().tolist() == [["copy", "the same bytes"]]
    assert {"leak", "label_conflict", "shortcut", "suspect_label"} < said["not_checked"].keys()


def test_a_session_that_gives_the_class_away(run, tmp_path, monkeypatch):
    names = (f"{'ab'[n % 2]}/IMG_2024030{n % 4 + 1}_1200{n:02}.jpg" for n in range(40))
    monkeypatch.chdir(write(tmp_path, {name: scene(n, (48, 48)) for n, name in enumerate(names)}))
    said = run("audit", ".").out
    assert "shot on 4 days, 4 of them with one class" in said
    assert "--group-column shooting-day" in said


def test_a_model_in_a_folder_suggests_labels(audit, shown, tmp_path):
    def tinted(n, colour):
        return Image.blend(scene(n, (96, 96)), Image.new("RGB", (96, 96), colour), 0.7)

    images = {
        f"{colour}/{n}.jpg": tinted(n, colour) for n, colour in enumerate(["red", "blue"] * 12)
    }
    write(tmp_path / "in", images | {"red/odd.jpg": tinted(99, "blue")})
    _, table = audit(tmp_path / "in", "--model", models.tiny_dinov2(tmp_path / "model"))
    found = table[["image_name", "finding", "suggested_label"]].to_numpy().tolist()
    assert found == [["red/odd.jpg", "suspect_label", "blue"]]
    text = shown(tmp_path / "audit.html").inner_text("#suspect_label")
    assert "a model's suggestions" in text
    assert "Perhaps blue" in text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-o", "audit.txt"], "end it in .html"),
        (["-o", "train.html"], "would replace train.csv"),
        (["--fail-on", "leaks"], "no splits to leak across"),
        (["--model", "nowhere"], "is no folder"),
        (["--model", "."], "give a DINOv2 model"),
        (["--max-pixels", "1"], "none of the 1 rows"),
    ],
)
def test_a_call_that_cannot_be_met(run, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(write(tmp_path, {"a.jpg": scene(1), "train.csv": b"image,label\na.jpg,x\n"}))
    assert message in run("audit", "train.csv", *flags, status=2).err
    assert (tmp_path / "train.csv").read_text() == "image,label\na.jpg,x\n"


def test_findings_inside_a_source_folder_are_not_taken_for_its_labels(run, tmp_path, monkeypatch):
    images = {f"{s}/{c}/{n}.jpg": scene(n) for s in ("train", "val") for n, c in enumerate("ab")}
    monkeypatch.chdir(write(tmp_path, images))
    first = run("audit", ".")
    assert "2 of the 2 images in val (100.0%) have a copy" in first.out
    assert run("audit", ".").out == first.out


def test_extra_rows_leak_only_if_the_conversion_did_not_tie_them(audit, tmp_path):
    write(tmp_path / "in", {f"{n % 2}/{n}.jpg": scene(n) for n in range(6)})
    write(tmp_path / "more", {"0/same.jpg": scene(0), "1/mirror.jpg": EDITS["mirror"](scene(1))})
    convert(tmp_path / "in", tmp_path / "out", folds=2, extra=tmp_path / "more", duplicates="exact")
    said, table = audit(tmp_path / "out")
    found = table[["image_name", "finding", "other_image"]].to_numpy().tolist()
    assert found == [["1/mirror.jpg", "leak", "1/1.jpg"], ["0/same.jpg", "copy", "0/0.jpg"]]
    assert sorted(split["by_copies"] for split in said["splits"]) == [0, 1]

import numpy as np
import pytest

from foldpack.planning import classes
from tests.support import annotated
from tests.support.annotated import as_marked, bitmap, fates, objects, placed, save
from tests.support.sources import check, good, read, refusal, warnings

IMAGES = annotated.marked_photos()


def with_lines(folder, lines, settings="names: [cat, dog]"):
    annotated.yolo(folder, IMAGES[:1])
    save(folder / "labels" / "0.txt", lines)
    return save(folder / "data.yaml", settings)


def test_an_empty_or_missing_text_file_is_a_background(tmp_path):
    file = annotated.yolo(tmp_path, IMAGES)
    assert objects(read(file)) == objects(read(tmp_path)) == as_marked(IMAGES)
    (tmp_path / "labels" / "0.txt").unlink()
    (tmp_path / "labels" / "1.txt").rename(tmp_path / "labels" / "1.TXT")
    assert objects(read(file)) == as_marked(IMAGES)
    assert objects(read(file, unannotated="skip")) == as_marked(IMAGES[1:])


@pytest.mark.parametrize(
    "settings",
    [
        "train: ../a/images\nval: ../b/images",
        "path: C:\\sets\\pets\ntrain: a\\images\nval: [b/images]",
        "train: /home/someone/pets/a/images\nval: b.txt\ntest:",
    ],
)
def test_another_machines_paths_still_give_the_splits(tmp_path, settings):
    annotated.yolo(tmp_path / "a", IMAGES[:5]).unlink()
    annotated.yolo(tmp_path / "b", IMAGES[5:]).unlink()
    save(tmp_path / "b.txt", "".join(f"./b/images/{image.name}\n" for image in IMAGES[5:]))
    source = read(save(tmp_path / "data.yaml", f"{settings}\nnames:\n  0: cat\n  1: dog"))
    assert objects(source) == as_marked(IMAGES)
    assert list(good(source, "given_split").values()) == ["train"] * 5 + ["val"] * 3


def test_text_files_beside_the_images_take_their_names_from_a_list(tmp_path):
    annotated.yolo(tmp_path, IMAGES).unlink()
    for file in list(tmp_path.glob("*/*")):
        file.rename(tmp_path / file.name)
    save(tmp_path / "classes.txt", "cat\r\ndog\r\n")
    assert objects(read(tmp_path)) == as_marked(IMAGES)


def test_a_polygon_is_a_mask_and_a_class_may_be_called_no(tmp_path):
    source = read(with_lines(tmp_path, "1 .25 .25 .5 .25 .5 .75 .25 .75", "names: [yes, no]"))
    (found,) = placed(source).values()
    assert found["label"] == ["no"]
    assert np.array_equal(found["masks"], [bitmap((12, 8, 24, 24))])


@pytest.mark.parametrize(("each", "points"), [(3, ".25 .5 2 .5 .5 0"), (2, ".25 .5 0 0")])
def test_a_pose_has_the_shape_that_the_settings_give(tmp_path, each, points):
    settings = f"names: [cat]\nkpt_shape: [2, {each}]\nflip_idx: [1, 0]"
    source = read(with_lines(tmp_path, f"0 .5 .5 .8 .8 {points}", settings))
    assert placed(source)["images/0.jpg"]["keypoints"].tolist() == [[[12, 16, 2], [0, 0, 0]]]
    assert source.facts.legend.mirrored == (1, 0)


@pytest.mark.parametrize(
    ("line", "fate"),
    [
        ("0 0.50 0.5 0.25 0.25", "repeated"),
        ("2 .5 .5 .1 .1", "unreadable"),
        ("0 .5 .5 .1 .1 93", "unreadable"),
        ("0 0,5 0,5 0,1 0,1", "unreadable"),
        ("cat .5 .5 .1 .1", "unreadable"),
        ("0 nan .5 .1 .1", "unreadable"),
        ("0 24 16 10 10", "outside"),
    ],
)
def test_an_odd_line_is_listed(tmp_path, line, fate):
    source = read(with_lines(tmp_path, f"0 .5 .5 .25 .25\r\n\r\n{line}"))
    assert objects(source) == {"0.jpg": [("cat", (18, 12, 30, 20))]}
    assert fates(source) == {fate: 1}


def test_settings_are_never_run_and_lost_labels_are_not_backgrounds(tmp_path):
    made = tmp_path / "made"
    file = with_lines(tmp_path, "", f"names: !!python/object/apply:os.mkdir [{made}]")
    read(file)
    assert not made.exists()
    assert "can't be read as YOLO's" in refusal(read, save(file, "names: [cat"))
    (tmp_path / "labels" / "0.txt").unlink()
    assert "--unannotated" in refusal(read, save(file, "names: [cat]"))


def test_only_what_the_settings_name_is_read(tmp_path):
    for folder, images in (
        ("a/train", IMAGES[:4]),
        ("a/test", IMAGES[4:6]),
        ("b/train", IMAGES[6:]),
    ):
        annotated.yolo(tmp_path / folder, images).unlink()
    settings = "path: a\ntrain: train/images\nval: valid/images\nnames: [cat, dog]"
    source = read(save(tmp_path / "a.yaml", settings))
    assert objects(source) == as_marked(IMAGES[:6])
    assert list(good(source, "given_split").values()) == ["test"] * 2 + ["train"] * 4
    assert "2 images that are in none of the source's splits" in warnings(source)
    assert "the split val is left out" in warnings(source)


def test_a_splits_folder_may_lie_inside_anothers(tmp_path):
    inner = [image._replace(name=f"held/{image.name}") for image in IMAGES[5:]]
    annotated.yolo(tmp_path, IMAGES[:5] + inner)
    for image in IMAGES[5:]:
        text = tmp_path / "labels" / image.name.replace("jpg", "txt")
        save(text.parent / "held" / text.name, text.read_bytes())
        text.unlink()
    file = save(tmp_path / "data.yaml", "train: images\nval: images/held\nnames: [cat, dog]")
    assert list(good(read(file), "given_split").values()) == ["train"] * 5 + ["val"] * 3


@pytest.mark.parametrize("start", ["data/obj_{}_data/", "/content/renamed/"])
def test_darknets_lists_give_the_splits(tmp_path, start):
    for split, images in (("train", IMAGES[:5]), ("valid", IMAGES[5:])):
        annotated.yolo(folder := tmp_path / f"obj_{split}_data", images).unlink()
        for file in list(folder.glob("*/*")):
            file.rename(folder / file.name)
        save(tmp_path / f"{split}.txt", "".join(f"{start.format(split)}{i.name}\n" for i in images))
    save(tmp_path / "obj.names", "cat\ndog\n")
    assert objects(source := read(tmp_path)) == as_marked(IMAGES)
    assert list(good(source, "given_split").values()) == ["train"] * 5 + ["val"] * 3
    save(tmp_path / "valid.txt", "elsewhere/other.jpg")
    assert "none of the images in" in refusal(read, tmp_path)


def test_settings_may_lie_apart_from_their_set(tmp_path):
    file = save(tmp_path / "own/pets.yaml", annotated.yolo(tmp_path / "set", IMAGES).read_text())
    assert "--images" in refusal(read, file)
    assert "--images" in refusal(check, file, images=tmp_path / "set/images")
    assert objects(read(file, images=tmp_path / "set")) == as_marked(IMAGES)


@pytest.mark.parametrize(("kind", "first"), [("instances", ()), ("mask", ("background",))])
def test_classes_that_are_named_by_numbers_keep_their_places(tmp_path, kind, first):
    file = with_lines(tmp_path, "1 .25 .25 .5 .25 .5 .75 .25 .75", "names: [100, 0, 20]")
    source = read(file, label_kind=kind)
    assert classes.resolve(source.rows.label, source.facts, None).names == (
        *first,
        "100",
        "0",
        "20",
    )


def moved(folder, change):
    for file in [file for file in folder.rglob("*") if file.is_file()]:
        data, name = file.read_bytes(), change(file.relative_to(folder).as_posix())
        file.unlink()
        save(folder / name, data)


@pytest.mark.parametrize("other", ["label", "annotations", "labels/more"])
def test_text_files_in_another_folder_are_not_taken_for_backgrounds(tmp_path, other):
    annotated.yolo(tmp_path / "a", IMAGES[:4]).unlink()
    annotated.yolo(tmp_path / "b", IMAGES[4:]).unlink()
    moved(tmp_path / "b", lambda name: name.replace("labels", other))
    file = save(tmp_path / "data.yaml", "train: [a/images, b/images]\nnames: [cat, dog]")
    assert f"b/{other} has text files" in refusal(read, file)


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("images/train/site", "labels/train/site"),
        ("images/train/site/images", "labels/train/site/images"),
        ("images/train/images", "images/train/labels"),
        ("Images/train", "Labels/train"),
    ],
)
def test_text_files_are_found_at_any_depth(tmp_path, images, labels):
    annotated.yolo(tmp_path, IMAGES).write_text("names: [cat, dog]")
    moved(tmp_path, lambda n: n.replace("images", images).replace("labels/", f"{labels}/"))
    assert objects(source := read(tmp_path)) == as_marked(IMAGES)
    assert source.facts.unused.empty


def test_each_folder_has_its_own_list_of_classes(tmp_path):
    for split, names, id_ in (("train", "cat\ndog", 0), ("val", "dog\ncat", 1)):
        save(tmp_path / split / "images" / f"{split}.jpg", IMAGES[0].data)
        save(tmp_path / split / "labels" / f"{split}.txt", f"{id_} .5 .5 .25 .25")
        save(tmp_path / split / "labels" / "classes.txt", names)
    cat = [("cat", (18, 12, 30, 20))]
    assert objects(read(tmp_path)) == {"train.jpg": cat, "val.jpg": cat}
    save(tmp_path / "data.yaml", "names: [cat, dog]")
    assert "number the classes differently" in refusal(read, tmp_path)


@pytest.mark.parametrize(
    ("line", "settings"),
    [
        ("0 .5 .5 .25 .25 .83", ""),
        ("0 .375 .375 .625 .375 .625 .625 .375 .625 .83", ""),
        ("0 .5 .5 .25 .25 .5 .5 2 .83", "kpt_shape: [1, 3]"),
    ],
)
def test_a_confidence_ends_a_line(tmp_path, line, settings):
    source = read(with_lines(tmp_path, line, f"names: [cat]\n{settings}"))
    assert objects(source) == {"0.jpg": [("cat", (18, 12, 30, 20))]}


@pytest.mark.parametrize(
    ("points", "shape"),
    [
        (".62 .52 .88 .52 .88 .88 .62 .88", "[4, 2]"),
        (".62 .52 .88 .52", "[2, 2]"),
        (".62 .52 2 0 0 0 .88 .88 1", "[3, 3]"),
    ],
)
def test_a_pose_is_never_taken_for_a_polygon(tmp_path, points, shape):
    line = f"0 .75 .7 .3 .4 {points}"
    assert f"kpt_shape: {shape}" in refusal(read, with_lines(tmp_path, line))
    said = refusal(read, with_lines(tmp_path, line, "names: [cat]\nkpt_shape: [17, 3]"))
    assert f"the lines have {len(points.split())}" in said
    source = read(with_lines(tmp_path, line, f"names: [cat]\nkpt_shape: {shape}"))
    assert objects(source, (100, 80)) == {"0.jpg": [("cat", (60, 40, 90, 72))]}

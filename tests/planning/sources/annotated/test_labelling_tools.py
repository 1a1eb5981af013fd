"""What labelling tools export is read as they mean it, or named with a way on."""

import base64
import json

import numpy as np
import pytest

from foldpack.planning import classes
from tests.support import annotated
from tests.support.annotated import as_marked, bitmap, fates, objects, placed, png, save
from tests.support.sources import good, read, refusal, rejects, table, touch

IMAGES = annotated.marked_photos(4)
ELL = [[1, 0, 0], [1, 1, 1]]


def ell_at(left, top):
    found = bitmap((0, 0, 0, 0))
    found[top : top + 2, left : left + 3] = ELL
    return found


def in_labelme(folder, *shapes):
    file = annotated.labelme(folder, IMAGES[:1]) / "0.json"
    save(file, json.dumps(json.loads(file.read_text()) | {"shapes": shapes}))
    return folder


def in_cvat(folder, shapes):
    file = annotated.cvat(folder, IMAGES[:1])
    return save(file, file.read_text().replace("</image>", f"{shapes}</image>"))


@pytest.mark.parametrize("tool", [annotated.labelme, annotated.cvat])
def test_boxes_are_read_from_the_file_or_its_folder(tmp_path, tool):
    for path in (tool(tmp_path, IMAGES), tmp_path):
        assert objects(source := read(path)) == as_marked(IMAGES)
        assert source.facts.unused.empty


def test_labelmes_outlines(tmp_path):
    def square(left):
        points = np.reshape(annotated.outline((left, 2, left + 4, 6)), (-1, 2)).tolist()
        return {"label": "cat", "points": points, "group_id": 0}

    mask = base64.b64encode(png(ELL)).decode()
    source = read(
        in_labelme(
            tmp_path,
            square(2),
            square(10),
            {"label": "sun", "shape_type": "circle", "points": [[30, 16], [33, 20]]},
            {"label": "ell", "shape_type": "mask", "points": [[5, 20], [7, 21]], "mask": mask},
            {"label": "dot", "shape_type": "point", "points": [[1, 1]]},
        )
    )
    (found,) = placed(source).values()
    assert found["boxes"].tolist() == [[2, 2, 14, 6], [25, 11, 35, 21], [5, 20, 8, 22]]
    assert np.array_equal(found["masks"][0], bitmap((2, 2, 6, 6)) | bitmap((10, 2, 14, 6)))
    assert found["masks"][1].sum() == pytest.approx(np.pi * 25, rel=0.05)
    assert np.array_equal(found["masks"][2], ell_at(5, 20))
    assert fates(source) == {"unreadable": 1}


def test_cvats_outlines(tmp_path):
    shapes = """
        <mask label="ell" rle="0, 1, 2, 3" left="5" top="20" width="3" height="2" z_order="1"/>
        <polygon label="cat" points="2,2;6,2;6,6;2,6"/><tag label="night"/>
        <ellipse label="sun" cx="30" cy="16" rx="8" ry="2" rotation="90"/>"""
    (found,) = placed(source := read(in_cvat(tmp_path, shapes))).values()
    assert found["boxes"].tolist() == [[2, 2, 6, 6], [28, 8, 32, 24], [5, 20, 8, 22]]
    assert np.array_equal(found["masks"][2], ell_at(5, 20))
    assert "the tag night" in source.facts.unused.entry[0]


def test_a_cvat_project_keeps_its_subsets_and_its_order_of_classes(tmp_path):
    labels = "".join(f"<label><name>{name}</name></label>" for name in ("dog", "cat"))
    each = ""
    for subset in ("Train", "Validation"):
        save(tmp_path / "images" / subset / "a.jpg", IMAGES[0].data)
        box = '<box label="cat" xtl="1" ytl="1" xbr="9" ybr="9"/>'
        each += f'<image name="a.jpg" subset="{subset}" task_id="7">{box}</image>'
    meta = f"<meta><project><labels>{labels}</labels></project></meta>"
    save(tmp_path / "annotations.xml", f"<annotations>{meta}{each}</annotations>")
    source = read(tmp_path, group_column="task_id")
    splits = {"images/Train/a.jpg": "train", "images/Validation/a.jpg": "val"}
    assert good(source, "given_split") == splits
    assert source.facts.declared_classes == ("dog", "cat")


@pytest.mark.parametrize("form", ["coco", "voc", "cvat"])
def test_a_turned_box_is_stored_as_the_box_around_it(tmp_path, form):
    image = IMAGES[0]._replace(objects=[("cat", (10, 14, 30, 18))])
    path = getattr(annotated, form)(tmp_path, [image])
    turned = (
        "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    )
    file, old, new = {
        "coco": (path, '"bbox"', '"segmentation": [], "attributes": {"rotation": 90.0}, "bbox"'),
        "voc": (tmp_path / "Annotations/0.xml", "<bndbox>", f"{turned}<bndbox>"),
        "cvat": (path, "xtl", 'rotation="90.00" xtl'),
    }[form]
    save(file, file.read_text().replace(old, new))
    assert objects(read(path)) == {"0.jpg": [("cat", (18, 6, 22, 26))]}


@pytest.mark.parametrize("in_colour", [True, False])
def test_a_label_map_names_the_masks_classes(tmp_path, in_colour):
    colours = np.array([(0, 0, 0), (250, 50, 83), (51, 221, 255)])

    def painted(image):
        return colours[annotated.class_map(image)] if in_colour else annotated.class_map(image)

    annotated.mask_images(tmp_path, IMAGES, painted)
    lines = (
        "# label:color_rgb:parts:actions\nbackground:0,0,0::\nleaf:250,50,83::\nstem:51,221,255::"
    )
    save(tmp_path / "labelmap.txt", lines)
    source = read(tmp_path)
    found = classes.resolve(source.rows.label, source.facts, None)
    assert found.names == ("background", "leaf", "stem")
    assert found.labels[1] == ("#fa3253" if in_colour else "1")


def test_label_studios_choices(tmp_path):
    def task(name, *answers):
        results = (
            {"result": [{"from_name": "pet", "type": "choices", "value": {"choices": answer}}]}
            for answer in answers
        )
        done = [*results, {"was_cancelled": True, "result": []}]
        return {"id": 1, "data": {"image": name}, "annotations": done}

    touch(tmp_path, "a.jpg", "b c.jpg", "d.jpg", "e.jpg")
    tasks = [
        task("/data/upload/3/a.jpg", ["Cat"], ["Cat"]),
        task("/data/local-files/?d=b%20c.jpg", ["Big dog"]),
        task("d.jpg", ["Cat"], ["Big dog"]),
        task("e.jpg"),
    ]
    source = read(table(tmp_path, json.dumps(tasks), "export.json"))
    assert good(source) == {"a.jpg": "Cat", "b c.jpg": "Big dog"}
    assert list(rejects(source).values()) == ["repeat", "conflict", "conflict", "blank_label"]
    tasks[2:] = [task("d.jpg", ["Cat", "Big dog"])]
    assert good(read(table(tmp_path, json.dumps(tasks), "export.json")))["d.jpg"] == (
        '["Big dog", "Cat"]'
    )


REGION = {"type": "rectanglelabels", "value": {"x": 1, "rectanglelabels": ["cat"]}}
LVIS = {"id": 1, "coco_url": "train2017/0.jpg", "neg_category_ids": []}
DOTA = "1 1 9 1 9 9 1 9 small-vehicle 0\n"


@pytest.mark.parametrize(
    ("name", "content", "tool"),
    [
        ("via.json", {"0.jpg1": {"regions": [{"shape_attributes": {"name": "rect"}}]}}, "VIA"),
        ("via.csv", "filename,region_shape_attributes,region_attributes\n0.jpg,{},{}\n", "VIA"),
        ("a.json", [{"image": "0.jpg", "annotations": [{"coordinates": {"x": 1}}]}], "CreateML"),
        ("a.json", {"images": [LVIS], "categories": [], "x": {"bbox": []}}, "LVIS"),
        ("a.json", [{"data": {}, "annotations": [{"result": [REGION]}]}], "Label Studio"),
        ("labelTxt/0.txt", f"imagesource:GoogleEarth\ngsd:0.1\n{DOTA}", "DOTA"),
        ("labels/0.txt", DOTA, "DOTA"),
        ("a.xml", "<annotations><track/></annotations>", "CVAT for images"),
    ],
)
def test_another_export_is_named_with_a_way_on(tmp_path, name, content, tool):
    touch(tmp_path, "images/0.jpg" if "/" in name else "0.jpg")
    file = save(tmp_path / name, content if isinstance(content, str) else json.dumps(content))
    assert tool in refusal(read, tmp_path)
    assert tool in refusal(read, file)


@pytest.mark.parametrize(
    "cell", [[{"name": "cat"}], [["cat"], ["dog"]], ["cat", {"x": 1}], {"choices": [{"x": 1}]}]
)
@pytest.mark.parametrize("kind", [None, "class", "multi"])
def test_a_nested_cell_is_never_a_class(tmp_path, cell, kind):
    touch(tmp_path, "a.jpg")
    quoted = '"' + str(cell).replace('"', '""') + '"'
    for name, content in {
        "a.json": json.dumps([{"image": "a.jpg", "label": cell}]),
        "a.csv": f"image,label\na.jpg,{quoted}\n",
    }.items():
        assert "structured" in refusal(read, table(tmp_path, content, name), label_kind=kind)

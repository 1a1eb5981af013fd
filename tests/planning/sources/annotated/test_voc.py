import pytest

from tests.support import annotated
from tests.support.annotated import as_marked, fates, objects, save
from tests.support.sources import good, read, refusal, warnings

IMAGES = annotated.marked_photos()


def test_its_own_layout_keeps_its_splits(tmp_path):
    annotated.voc(tmp_path, IMAGES)
    for name, ids in {"trainval": "012345", "train": "0123", "val": "45", "test": "67"}.items():
        save(tmp_path / "ImageSets" / "Main" / f"{name}.txt", "\r\n".join(ids))
    save(tmp_path / "SegmentationClass" / "1.png", annotated.png(annotated.class_map(IMAGES[1])))
    source = read(tmp_path)
    assert objects(source) == as_marked(IMAGES)
    assert list(good(source, "given_split").values()) == ["train"] * 4 + ["val"] * 2 + ["test"] * 2
    assert not warnings(source)


def test_an_image_without_xml_is_left_out_unless_it_is_called_empty(tmp_path):
    annotated.save_images(tmp_path, IMAGES)
    for image in IMAGES[1:]:
        save(tmp_path / image.name.replace("jpg", "xml"), annotated.voc_xml(image))
    assert objects(source := read(tmp_path)) == as_marked(IMAGES[1:])
    assert "--unannotated empty" in warnings(source)
    assert objects(read(tmp_path, unannotated="empty")) == as_marked(IMAGES)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_edges_in_any_order_fractions_and_parts(tmp_path, encoding):
    box = "<bndbox><ymax> 9.5 </ymax><xmin>1.25</xmin><xmax>7</xmax><ymin>2</ymin></bndbox>"
    part = "<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>"
    people = f"<object>{part}<name> café </name>{box}</object><object><name>a</name></object>"
    xml = f"<annotation><size><width>0</width><height>0</height></size>{people}</annotation>"
    save(annotated.voc(tmp_path, IMAGES[:1]) / "Annotations" / "0.xml", xml.encode(encoding))
    assert objects(read(tmp_path)) == {"0.jpg": [("café", (1.25, 2, 7, 9.5))]}
    assert fates(read(tmp_path)) == {"unreadable": 1}


@pytest.mark.parametrize(
    "xml",
    [
        "<annotation><object>",
        "",
        '<!DOCTYPE a [<!ENTITY e "a">]><annotation><object><name>&e;</name></object></annotation>',
    ],
)
def test_xml_that_is_broken_or_defines_entities_rejects_its_image(tmp_path, xml):
    save(annotated.voc(tmp_path, IMAGES) / "Annotations" / "5.xml", xml)
    rows = read(tmp_path).rows
    assert rows.image_name[rows.reason.str.contains("5.xml isn't VOC's XML")].tolist() == [
        "JPEGImages/5.jpg"
    ]


def test_class_folders_stay_classes_beside_xml(tmp_path):
    for label, image in zip(("cat", "dog"), IMAGES[1:], strict=False):
        save(tmp_path / label / image.name, image.data)
        save(tmp_path / label / image.name.replace("jpg", "xml"), annotated.voc_xml(image))
    assert good(read(tmp_path)) == {"cat/1.jpg": "cat", "dog/2.jpg": "dog"}
    assert objects(read(tmp_path, label_kind="boxes")) == as_marked(IMAGES[1:3])


def test_boxes_that_are_asked_for_must_be_there(tmp_path):
    for label in ("cat", "dog"):
        annotated.save_images(tmp_path / label, IMAGES)
    assert "needs annotations" in refusal(read, tmp_path, label_kind="boxes")


@pytest.mark.parametrize(
    ("lists", "line"),
    [
        ("VOC2007/ImageSets/Main/{}.txt", "{}"),
        ("VOC2007/{}.txt", "./JPEGImages/{0}.jpg ./Annotations/{0}.xml"),
    ],
)
def test_each_year_of_a_devkit_keeps_its_own_splits(tmp_path, lists, line):
    for year, splits in (("2007", ("train", "valid")), ("2012", ("valid", "train"))):
        annotated.voc(tmp_path / f"VOC{year}", IMAGES)
        for name, ids in zip(splits, ("0123", "4567"), strict=True):
            file = tmp_path / lists.format(name).replace("2007", year)
            save(file, "\n".join(map(line.format, ids)))
    splits = good(read(tmp_path), "given_split")
    assert list(splits.values()) == ["train"] * 4 + ["val"] * 8 + ["train"] * 4


@pytest.mark.parametrize(("task", "kind"), [("Main", "boxes"), ("Segmentation", "mask")])
def test_what_the_lists_leave_out_is_in_no_split(tmp_path, task, kind):
    annotated.voc(tmp_path, IMAGES)
    for at, image in enumerate(IMAGES):
        save(
            tmp_path / "SegmentationClass" / f"{at}.png", annotated.png(annotated.class_map(image))
        )
    for name, ids in {f"{task}/train": "012", f"{task}/val": "34", "Action/train": "567"}.items():
        save(tmp_path / "ImageSets" / f"{name}.txt", "\n".join(ids))
    source = read(tmp_path, label_kind=kind)
    assert list(good(source, "given_split").values()) == ["train"] * 3 + ["val"] * 2
    assert "3 images that are in none of the source's splits" in warnings(source)

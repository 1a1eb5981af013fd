"""Boxes and masks through the pipeline, and beside the other features."""

import io
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import foldpack
from foldpack.cli import main
from tests.support import annotated, installed_apart, oracle, scans
from tests.support.annotated import CLASSES, bitmap, class_map, save
from tests.support.converting import convert
from tests.support.pictures import exif, saved

IMAGES = annotated.marked_photos(12)
MARKED = annotated.as_marked(IMAGES)


def objects(record, classes=CLASSES):
    sides = [record["width"][0], record["height"][0]] * 2
    boxes = np.reshape(record["objects/bbox"], (-1, 4))[:, [1, 0, 3, 2]] * sides
    pairs = zip(record["objects/label"], boxes.round(3).tolist(), strict=True)
    return [(classes[id_], tuple(box)) for id_, box in pairs]


def stored(result):
    found = oracle.records(result.path)
    return {n.split("/")[-1]: objects(r) for n, r in found.items() if "objects/label" in r}


def decoded(png):
    return np.asarray(Image.open(io.BytesIO(png)))


def shards(result):
    return tf.data.TFRecordDataset(sorted(tf.io.gfile.glob(f"{result.path}/*.tfrec")))


def with_objects(changes):
    return [image._replace(objects=changes.get(image.name, image.objects)) for image in IMAGES]


def test_every_object_is_accounted_for_and_a_guard_stops_losing_many(tmp_path):
    odd = [("cat", box) for box in ((-1, 0, 9, 9), (5, 5, 5, 9), (60, 0, 70, 9))]
    source = annotated.voc(tmp_path / "in", with_objects({"0.jpg": odd}))
    with pytest.raises(foldpack.FoldpackError, match=r"(?s)2 of 17 objects.*--max-lost 2 "):
        convert(source, tmp_path / "out")
    result = convert(source, tmp_path / "out", max_lost=2)
    assert stored(result) == MARKED | {"0.jpg": [("cat", (0, 0, 9, 9))]}
    listed = oracle.table(f"{result.path}/objects.csv")
    assert [(row["object"], row["fate"], row["stored"]) for row in listed] == [
        ("1", "clipped", "yes"),
        ("2", "no_area", "no"),
        ("3", "outside", "no"),
    ]
    manifest = oracle.manifest(result.path)
    assert manifest["objects"] == {"kept": 14, "clipped": 1, "no_area": 1, "outside": 1}
    assert (manifest["format_version"], manifest["uses"]) == (2, ["boxes labels"])


def test_a_wrong_box_format_publishes_nothing(tmp_path):
    with pytest.raises(foldpack.FoldpackError, match="--box-format, for a table"):
        convert(annotated.box_table(tmp_path, IMAGES), tmp_path / "out", box_format="xywh")


def test_resizing_pads_unless_a_crop_is_asked_for(tmp_path):
    source = annotated.yolo(tmp_path / "in", with_objects({"0.jpg": [("cat", (0, 0, 6, 6))]}))
    assert stored(convert(source, tmp_path / "a", size=24))["0.jpg"] == [("cat", (0, 4, 3, 7))]
    assert not convert(source, tmp_path / "a", size=24).changed
    result = convert(source, tmp_path / "b", size=32, fit="crop", max_lost=1)
    assert stored(result)["0.jpg"] == []
    assert oracle.manifest(result.path)["objects"]["cropped_away"] == 1
    assert main(["verify", result.path, "--decode"]) == 0


def test_a_turned_image_stops_the_run_until_a_flag_says_the_frame(tmp_path):
    pixels, box = np.zeros((32, 48, 3), np.uint8), [("cat", (1, 2, 11, 22))]
    turned = [
        annotated.Marked(f"{turn}t.jpg", saved(pixels, exif=exif(turn)), box) for turn in (3, 6)
    ]
    source, flags = annotated.voc(tmp_path / "in", [*IMAGES, *turned]), {"encoding": "keep"}
    with pytest.raises(foldpack.FoldpackError, match=r"(?s)EXIF turns.*3t.jpg.*--annotation-frame"):
        convert(source, tmp_path / "a", max_bad=1, **flags)
    result = convert(source, tmp_path / "a", annotation_frame="upright", **flags)
    assert stored(result)["3t.jpg"] == box
    found = stored(convert(source, tmp_path / "b", annotation_frame="stored", **flags))
    assert [found[f"{turn}t.jpg"][0][1] for turn in (3, 6)] == [(37, 10, 47, 30), (10, 1, 30, 11)]


def test_a_refresh_rewrites_a_changed_annotation_without_decoding(tmp_path, monkeypatch):
    source, flags = annotated.voc(tmp_path / "in", IMAGES), {"size": 96, "folds": 3}
    before = oracle.records(convert(source, tmp_path / "out", **flags).path)
    changes = {"1.jpg": [("cat", (4, 3, 15, 13))], "0.jpg": [("ant", (1, 1, 9, 9))]}
    for image in with_objects(changes)[:2]:
        save(source / "Annotations" / image.name.replace("jpg", "xml"), annotated.voc_xml(image))
    result = convert(source, tmp_path / "out", **flags)
    manifest, after = oracle.manifest(result.path), oracle.records(result.path)
    assert (manifest["changes"]["relabelled"], manifest["changes"]["converted"]) == (2, 0)
    assert (classes := manifest["classes"]) == ["cat", "dog", "ant"]
    assert objects(after["JPEGImages/1.jpg"]) == [("cat", (8, 22, 30, 42))]
    assert objects(after["JPEGImages/0.jpg"], classes) == [("ant", (2, 18, 18, 34))]
    assert manifest["objects"] == {"kept": 15}
    for name, record in before.items():
        assert (after[name]["split"], after[name]["image"]) == (record["split"], record["image"])


def test_a_refresh_sees_a_changed_mask(tmp_path):
    source, flags = annotated.mask_images(tmp_path / "in", IMAGES), {"size": 48}
    convert(source, tmp_path / "out", **flags)
    assert not convert(source, tmp_path / "out", **flags).changed
    save(source / "masks" / "1.png", annotated.png(values := np.roll(class_map(IMAGES[1]), 1)))
    result = convert(source, tmp_path / "out", **flags)
    assert oracle.manifest(result.path)["changes"]["converted"] == 0
    (mask,) = oracle.records(result.path)["images/1.jpg"]["segmentation_mask"]
    assert np.array_equal(decoded(mask), np.pad(values, [(8, 8), (0, 0)], constant_values=255))


def test_cocos_ids_are_no_part_of_a_label_and_a_refresh_follows_them(tmp_path):
    images = [*IMAGES, IMAGES[1]._replace(name="copy.jpg")]
    first = convert(annotated.coco(tmp_path / "in", images), tmp_path / "out")
    assert {row["conflict"] for row in oracle.table(f"{first.path}/duplicates.csv")} == {"False"}
    result = convert(annotated.coco(tmp_path / "in", images[::-1]), tmp_path / "out")
    assert oracle.records(result.path)["0.jpg"]["source_id"] == [b"112"]


def test_dicom_images_take_masks_at_16_bits(tmp_path):
    for number, image in enumerate(IMAGES[:5]):
        values = class_map(image)
        save(tmp_path / "in/images" / f"{number}.dcm", scans.dicom(values * np.uint16(999)))
        save(tmp_path / "in/masks" / f"{number}.png", annotated.png(values))
    result = convert(tmp_path / "in", tmp_path / "out", bit_depth=16, channels=1, encoding="png")
    pairs = foldpack.open(result.path).load_split(0, batch_size=None, dtype="uint16")
    ((image, mask),) = pairs.as_numpy_iterator()
    assert np.array_equal(image, mask * 999)
    assert main(["preview", result.path, "--output", str(tmp_path / "p.png")]) == 0


def test_a_refresh_keeps_the_kind_of_label_that_was_found_before(tmp_path):
    file = annotated.coco(tmp_path / "in", IMAGES, outlines=True)
    convert(file, tmp_path / "a")
    whole = json.loads(file.read_text())
    del whole["annotations"][0]["segmentation"]
    manifest = oracle.manifest(convert(save(file, json.dumps(whole)), tmp_path / "a").path)
    assert (manifest["label_kind"], manifest["objects"]["box_as_mask"]) == ("instances", 1)
    lines = [f"{n}.jpg,{CLASSES[n % 2]},1,1,5,5\n" for n in range(12)]
    table = save(file.with_name("t.csv"), "image,class,x1,y1,x2,y2\n" + "".join(lines))
    convert(table, tmp_path / "b")
    save(table, table.read_text() + "0.jpg,cat,2,2,6,6\n")
    assert oracle.manifest(convert(table, tmp_path / "b").path)["label_kind"] == "class"


def without_top(sample):
    return sample.replace(
        image=sample.image[2:], boxes=sample.boxes - (0, 2, 0, 2), masks=sample.masks[:, 2:]
    )


def forgetful(sample):
    return sample.replace(image=sample.image[2:], masks=sample.masks[:, 2:])


def test_a_step_moves_annotations_or_the_run_fails(tmp_path):
    source = annotated.coco(tmp_path / "in", IMAGES, outlines=True)
    found = oracle.records(convert(source, tmp_path / "a", steps=[without_top], size=48).path)
    for name, marked in MARKED.items():
        moved = [(label, (a, b + 7, c, d + 7)) for label, (a, b, c, d) in marked]
        assert objects(found[name]) == moved
        masks = [bitmap(box, (48, 48)) for _, box in moved]
        assert np.array_equal(list(map(decoded, found[name]["objects/mask"])), masks)
    with pytest.raises(
        foldpack.FoldpackError, match="forgetful changed the image, and not its boxes"
    ):
        convert(source, tmp_path / "b", steps=[forgetful])


def mirrored_in_place(sample):
    sample.image[:] = sample.image[:, ::-1]
    sample.boxes[:, [0, 2]] = sample.image.shape[1] - sample.boxes[:, [2, 0]]
    return sample


def darker(sample):
    return sample.replace(image=sample.image // 2, moved=False)


@pytest.mark.parametrize(
    ("steps", "kind", "left"),
    [
        ([lambda s: s.image[:, ::-1]], "boxes", "boxes"),
        ([darker, lambda s: s.replace(image=s.image[::-1])], "mask", "mask"),
        ([without_top, mirrored_in_place], "instances", "masks"),
    ],
)
def test_a_step_must_say_whether_it_moved_pixels(tmp_path, steps, kind, left):
    source = annotated.coco(tmp_path / "in", IMAGES, outlines=True)
    with pytest.raises(foldpack.FoldpackError, match=f"(?s)not its {left}\n.*moved=False"):
        convert(source, tmp_path / "out", steps=steps, label_kind=kind)


def test_a_step_that_moves_nothing_leaves_the_objects_alone(tmp_path):
    source = annotated.coco(tmp_path / "in", IMAGES, outlines=True)
    plain = oracle.records(convert(source, tmp_path / "a").path)
    found = oracle.records(convert(source, tmp_path / "b", steps=[lambda s: s.image, darker]).path)
    for name, record in plain.items():
        assert objects(found[name]) == objects(record)
        assert found[name]["objects/mask"] == record["objects/mask"]


def test_a_zip_with_extra_rows_test_images_exclusions_and_a_duplicate(tmp_path):
    copy = IMAGES[1]._replace(name="copy.jpg")
    annotated.yolo(tmp_path / "in", [*IMAGES[:8], copy])
    archive = shutil.make_archive(str(tmp_path / "set"), "zip", tmp_path, "in")
    annotated.save_images(tmp_path / "tests", IMAGES[11:])
    flags = {"extra": annotated.coco(tmp_path / "more", IMAGES[8:11]), "folds": 3}
    flags |= {"exclude": save(tmp_path / "bad.csv", "image_name\nimages/2.jpg\n")}
    result = convert(archive, tmp_path / "out", test_images=tmp_path / "tests", **flags)
    assert stored(result) == annotated.as_marked([*IMAGES[:2], *IMAGES[3:8], copy])
    splits, data = oracle.splits(result.path), foldpack.open(result.path)
    assert splits["images/copy.jpg"] == splits["images/1.jpg"]
    train, val = data.load(val_fold=0, batch_size=None)
    assert sum(len(label["boxes"]) for part in (train, val) for _, label in part) == 13
    assert [name.numpy() for _, name in data.load_split("test", batch_size=None)] == [b"11.jpg"]
    assert main(["verify", result.path, "--decode"]) == 0


def test_what_does_not_combine_is_refused_by_name(tmp_path):
    source = annotated.coco(tmp_path / "in", IMAGES, keypoints=True)
    other = annotated.coco(tmp_path / "other", IMAGES, keypoints=True)
    other.write_text(other.read_text().replace("_ear", "_eye"))
    for flags, said in (
        ({"balance": True}, "--balance needs one class"),
        ({"one_hot": True}, "--one-hot"),
        ({"shuffle": False}, "--no-shuffle"),
        ({"preset": "segmentation"}, "give --preset object-detection"),
        ({"preset": "object-detection", "encoding": "raw"}, "drop --encoding raw"),
        ({"extra": other}, "the keypoints of"),
    ):
        with pytest.raises(foldpack.InputError, match=said):
            convert(source, tmp_path / "out", **flags)
    version = convert(source, tmp_path / "out").path
    with pytest.raises(foldpack.InputError, match="which give no masks of classes"):
        convert(version, tmp_path / "again", label_kind="mask")
    found = oracle.records(convert(version, tmp_path / "again", label_kind="multi").path)
    assert {name: len(record["label"]) for name, record in found.items()} == {
        name: len(marked) for name, marked in MARKED.items()
    }


def test_model_gardens_detection_decoder_reads_the_preset(tmp_path):
    source = annotated.coco(tmp_path / "in", IMAGES, outlines=True)
    result = convert(source, tmp_path / "out", preset="object-detection")
    decoder = installed_apart.garden_dataloader("tf_example_decoder").TfExampleDecoder(
        include_mask=True
    )
    found = {
        int(one["source_id"]): one for one in shards(result).map(decoder.decode).as_numpy_iterator()
    }
    for number, image in enumerate(IMAGES, 100):
        one, boxes = found[number], np.reshape([box for _, box in image.objects], (-1, 4))
        assert one["image"].shape == (32, 48, 3)
        assert np.allclose(one["groundtruth_boxes"][:, [1, 0, 3, 2]] * [48, 32, 48, 32], boxes)
        assert [CLASSES[n - 1] for n in one["groundtruth_classes"]] == [c for c, _ in image.objects]
        assert one["groundtruth_instance_masks"].tolist() == [bitmap(b).tolist() for b in boxes]
    with open(f"{result.path}/label_map.pbtxt") as file:
        assert (
            " ".join(file.read().split()) == 'item { id: 1 name: "cat" } item { id: 2 name: "dog" }'
        )


def test_model_gardens_segmentation_decoder_and_parser_read_the_preset(tmp_path):
    source = annotated.run_table(tmp_path / "in", IMAGES)
    result = convert(source, tmp_path / "out", preset="segmentation")
    module = installed_apart.garden_dataloader("segmentation_input")
    parse = module.Parser([32, 48], resize_eval_groundtruth=True).parse_fn(is_training=False)
    parsed = (parse(module.Decoder().decode(record))[1] for record in shards(result))
    found = [labels["masks"].numpy()[..., 0].tolist() for labels in parsed]
    assert sorted(found) == sorted(class_map(image).tolist() for image in IMAGES)


@pytest.mark.parametrize("kind", ["instances", "keypoints", "mask"])
def test_tensorflow_datasets_reads_each_kind(tmp_path, kind, monkeypatch):
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.utils import gcs_utils

    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", True)
    source = annotated.coco(tmp_path / "in", IMAGES[:11], outlines=True, keypoints=True)
    annotated.save_images(tests := tmp_path / "tests", IMAGES[11:])
    flags = {"preset": "tfds", "label_kind": kind, "split": "train=1", "test_images": tests}
    builder = tfds.builder_from_directory(convert(source, tmp_path / "out", **flags).path)
    found = {r["image_name"].decode(): r for r in builder.as_dataset("train").as_numpy_iterator()}
    assert len(list(builder.as_dataset("test"))) == 1
    for image in IMAGES[:11]:
        if kind == "mask":
            assert np.array_equal(found[image.name]["segmentation_mask"][..., 0], class_map(image))
            continue
        one, names = found[image.name]["objects"], builder.info.features["objects"]["label"].names
        assert [names[id_] for id_ in one["label"]] == [label for label, _ in image.objects]
        for at, (_, box) in enumerate(image.objects):
            assert np.allclose(one["bbox"][at][[1, 0, 3, 2]] * [48, 32, 48, 32], box)
            if kind == "instances":
                assert np.array_equal(one["mask"][at][..., 0], bitmap(box))
            else:
                assert np.allclose(one["keypoints"][at][:, 0] * 48, box[::2])

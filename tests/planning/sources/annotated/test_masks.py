import numpy as np
import pytest
from PIL import Image, ImageFilter

from tests.support import annotated
from tests.support.annotated import as_marked, bitmap, class_map, objects, placed, png, save
from tests.support.pictures import saved
from tests.support.sources import good, read, refusal, warnings

IMAGES = annotated.marked_photos()
MAPS = np.array([class_map(image) for image in IMAGES])


def masks(source):
    """As they would be stored, where the classes' ids are in their declared order."""
    ids = {name: id_ for id_, name in enumerate(source.facts.declared_classes)}
    found = []
    for one in placed(source).values():
        table = np.full(256, 255)
        table[: len(one["label"])] = [ids[name] for name in one["label"]]
        found.append(table[one["mask"]])
    return np.array(found)


def folder(tmp_path, file_of):
    annotated.save_images(tmp_path / "images", IMAGES)
    for number, values in enumerate(MAPS):
        save(tmp_path / "masks" / f"{number}.png", file_of(values))
    return tmp_path


def with_palette(values):
    image = Image.fromarray(values)
    image.putpalette([0, 0, 0, 200, 0, 0, 0, 9, 0])
    return saved(image, "PNG")


@pytest.mark.parametrize(
    "file_of",
    [
        png,
        with_palette,
        lambda values: saved(values.astype(np.uint16), "TIFF"),
        lambda values: png(np.dstack([values] * 3)),
        lambda values: png(np.array([[0, 0, 0], [9, 9, 9], [200, 0, 50]])[values]),
    ],
)
def test_grey_palette_and_colour_give_the_same_classes(tmp_path, file_of):
    assert np.array_equal(masks(read(folder(tmp_path, file_of))), MAPS)


def test_255_is_the_object_alone_and_is_ignored_beside_ids(tmp_path):
    assert np.array_equal(masks(read(folder(tmp_path, lambda v: png((v > 0) * 255)))), MAPS > 0)
    edged = np.where(bitmap((0, 0, 48, 1)), 255, MAPS)
    source = read(folder(tmp_path, lambda v: png(np.where(bitmap((0, 0, 48, 1)), 255, v))))
    assert np.array_equal(masks(source), edged)


def test_grey_levels_stop_the_run_until_a_flag_settles_them(tmp_path):
    folder(tmp_path, lambda values: png(np.array([0, 128, 255])[values]))
    assert "--mask-values" in refusal(read, tmp_path)
    assert np.array_equal(masks(read(tmp_path, mask_values="colours")), MAPS)
    assert np.array_equal(masks(read(tmp_path, mask_values="ids")) == 255, MAPS == 2)


def test_one_blended_mask_does_not_turn_every_object_into_pixels_to_ignore(tmp_path):
    folder(tmp_path, lambda values: png((values > 0) * 255))
    soft = Image.fromarray((MAPS[1] > 0) * np.uint8(255)).filter(ImageFilter.BoxBlur(0.1))
    save(tmp_path / "masks" / "1.png", saved(soft, "PNG"))
    assert "--mask-values" in refusal(read, tmp_path)
    assert np.array_equal(masks(read(tmp_path, mask_values="binary")), MAPS > 0)


def test_jpeg_masks_are_read_only_as_black_and_white(tmp_path):
    folder(tmp_path, lambda values: saved((values > 0) * np.uint8(255), quality=90))
    assert all("--mask-values binary" in reason for reason in read(tmp_path).rows.reason)
    assert np.array_equal(masks(read(tmp_path, mask_values="binary")), MAPS > 0)


def test_masks_may_lie_apart_beside_their_images_or_be_joined_to_a_table(tmp_path):
    annotated.save_images(photos := tmp_path / "photos", IMAGES)
    for number, values in enumerate(MAPS):
        save(tmp_path / "truth" / f"{number}_mask.png", png(values))
    assert np.array_equal(masks(read(photos, masks=tmp_path / "truth")), MAPS)
    table = save(tmp_path / "t.csv", "id,patient\n" + "".join(f"{n},p{n // 2}\n" for n in range(8)))
    source = read(table, images=photos, masks=tmp_path / "truth", group_column="patient")
    assert np.array_equal(masks(source), MAPS)
    assert good(source, "group")["5"] == "p2"
    for file in list((tmp_path / "truth").iterdir()):
        file.rename(photos / file.name)
    assert np.array_equal(masks(read(photos, masks=photos)), MAPS)
    assert "no mask in" in refusal(read, photos, masks=tmp_path / "truth")


def test_a_mask_or_an_image_without_the_other_is_listed(tmp_path):
    (folder(tmp_path, png) / "masks" / "0.png").rename(tmp_path / "masks" / "stray.png")
    source = read(tmp_path)
    assert np.array_equal(masks(source), MAPS[1:])
    assert "0.jpg" in warnings(source)
    assert "stray.png" in warnings(source)
    assert np.array_equal(masks(read(tmp_path, unannotated="empty")), np.roll(MAPS, -1, 0))


def test_pascal_vocs_masks_keep_their_splits(tmp_path):
    annotated.voc(tmp_path, IMAGES)
    for number, values in enumerate(MAPS):
        save(tmp_path / "SegmentationClass" / f"{number}.png", with_palette(values))
        save(tmp_path / "SegmentationObject" / f"{number}.png", png(values * 0))
    for name, ids in {"train": "01234", "val": "567"}.items():
        save(tmp_path / "ImageSets" / "Segmentation" / f"{name}.txt", "\n".join(ids))
    for flags in ({"label_kind": "mask"}, {"masks": tmp_path / "SegmentationClass"}):
        assert np.array_equal(masks(source := read(tmp_path, **flags)), MAPS)
        assert list(good(source, "given_split").values()) == ["train"] * 5 + ["val"] * 3
        assert not warnings(source)


def test_objects_come_from_a_folder_for_each_image_or_from_each_value(tmp_path):
    unnamed = [i._replace(objects=[("object", box) for _, box in i.objects]) for i in IMAGES]
    for image in IMAGES[1:]:
        save((home := tmp_path / "each" / image.name[0]) / "images" / image.name, image.data)
        for label, box in image.objects:
            save(home / "masks" / f"{label}.png", png(bitmap(box) * 255))
    assert objects(read(tmp_path / "each")) == as_marked(unnamed[1:])
    assert objects(read(folder(tmp_path / "one", png), label_kind="instances")) == as_marked(
        unnamed
    )


def test_palettes_that_differ_stop_the_run_until_a_flag_settles_them(tmp_path):
    swapped = Image.fromarray(np.array([0, 2, 1], np.uint8)[MAPS[3]])
    swapped.putpalette([0, 0, 0, 0, 9, 0, 200, 0, 0])
    save(folder(tmp_path, with_palette) / "masks" / "3.png", saved(swapped, "PNG"))
    assert "different palettes" in refusal(read, tmp_path)
    source = read(tmp_path, mask_values="colours")
    assert source.facts.declared_classes == ("#000000", "#000900", "#c80000")
    assert np.array_equal(masks(source), np.array([0, 2, 1])[MAPS])
    assert np.array_equal(masks(read(tmp_path, mask_values="ids"))[3], swapped)


def test_a_mask_in_the_transparency_alone_is_not_taken_to_be_empty(tmp_path):
    folder(tmp_path, lambda v: png(np.dstack([v * 0] * 3 + [(v > 0) * 255])))
    assert list(good(read(tmp_path))) == ["images/0.jpg"]


def test_two_images_never_share_a_mask(tmp_path):
    annotated.save_images(tmp_path / "in/train_images", IMAGES)
    annotated.save_images(tmp_path / "in/test_images", IMAGES[:2])
    source = read(tmp_path / "in", masks=folder(tmp_path / "other", png) / "masks")
    assert list(good(source)) == [f"train_images/{n}.jpg" for n in range(2, 8)]
    assert "or that of test_images/0.jpg" in "".join(source.rows.reason)


def test_255_is_an_object_like_any_other_among_larger_numbers(tmp_path):
    folder(tmp_path, lambda v: saved(np.array([0, 255, 300], np.uint16)[v], "TIFF"))
    assert len(objects(read(tmp_path, label_kind="instances"))["3.jpg"]) == 2


def test_extra_masks_are_read_as_the_sources_are(tmp_path):
    main = folder(tmp_path / "main", png)
    more = folder(tmp_path / "more", lambda v: png((v > 0) * 255))
    source = read(main, extra=more, mask_values="ids")
    assert {cell.split()[0] for cell in source.rows.label[8:]} == {'{"0":1}'}

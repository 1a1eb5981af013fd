"""The pinned conversions. Each makes its source in a folder, and its versions in `out` there."""

import json
import unicodedata

import numpy as np

import foldpack
from tests.golden.inputs import cycle, images, jpeg, pixels, png, put, table, tfrecords
from tests.support import annotated, converting, scenes, shards
from tests.support.archives import packed

CASES = {}
RELEASED = {"duplicates": "exact", "group_column": "none", "leaks": "keep"}  # its defaults
PETS = ("dog", "cat", "dog", "émeu", "dog", "cat")


def case(function):
    CASES[function.__name__] = function
    return function


def convert(folder, source="train.csv", **options):
    if source == "train.csv":
        options["images"] = folder / "images"
    options = RELEASED | options
    converting.convert(folder / source, folder / "out", workers=1, progress=False, **options)


def pets(folder, count, kind=png, turned=False, **columns):
    names = images(folder / "images", count, kind, turned)
    table(folder, image_id=names, **{"label": cycle(count, *PETS)} | columns)


@case
def defaults_with_rejects_and_exact_duplicates(folder):
    names = images(folder / "images", 24)
    for copy in ("02.png", "05.png"):
        put(folder / "images" / copy, png(pixels("images/0")))
    put(folder / "images/07.png", b"<html>")
    put(folder / "images/08.png", b"")
    put(folder / "images/10.png", png(pixels(10))[:400])
    table(folder, image_id=[*names, "absent.png"], label=[*cycle(23, *PETS), "", "cat"])
    convert(folder, max_bad="50%")


@case
def raw_with_kept_columns_and_test_images(folder):
    kept = {"age": range(18), "weight": cycle(18, 1.5, 2.25), "site": cycle(18, "ö", "=a", "b")}
    pets(folder, 18, turned=True, label=cycle(18, 0, 3, 1), **kept)
    images(folder / "test", 5)
    options = {"keep_columns": list(kept), "test_images": folder / "test", "dali_index": True}
    convert(folder, encoding="raw", folds=2, seed=7, records_per_shard=4, one_hot=True, **options)


@case
def zero_one_columns_cropped(folder):
    columns = {"rust": cycle(9, 1, 0, 0), "scab": cycle(9, 0, 1, 0), "well": cycle(9, 0, 0, 1)}
    table(folder, image_id=images(folder / "images", 9, jpeg, turned=True), **columns)
    convert(folder, label_column=list(columns), folds=3, size=12, fit="crop", quality=90)


@case
def multi_padded_png(folder):
    pets(folder, 12, turned=True, label=cycle(12, "a|b", "b", "c|a", "a", "a|b|c"))
    convert(folder, label_kind="multi", folds=3, size="20x12", fit="pad", encoding="png")


@case
def regression_stretched_grey(folder):
    pets(folder, 16, turned=True, label=[n * 7 % 16 / 4 - 1.125 for n in range(16)])
    convert(folder, label_kind="regression", folds=2, size="12x16", fit="stretch", channels=1)


@case
def unlabelled_inside_gzip(folder):
    table(folder, image_id=images(folder / "images", 8, turned=True))
    convert(folder, label_kind="none", folds=2, size=12, fit="inside", compression="gzip")


@case
def class_folders_with_splits_kept(folder):
    for split, count in {"train": 3, "val": 2, "test": 1}.items():
        for label in ("cat", "dog"):
            for n in range(count):
                content = jpeg(pixels((split, label, n)), 6 if n == 2 else None)
                put(folder / "images" / split / label / f"{n}.jpg", content)
    convert(folder, "images", encoding="keep")


@case
def tfrecords_source(folder):
    tfrecords(folder / "source/a.tfrec", 12)
    convert(folder, "source/a.tfrec", folds=3, encoding="raw", keep_columns=["age"])


@case
def cassava_unshuffled(folder):
    pets(folder, 12, label=cycle(12, 0, 1, 1, 2))
    convert(folder, preset="cassava", folds=3, shuffle=False)


@case
def kaggle_with_groups_and_holdout(folder):
    pets(folder, 24, patient=[f"p{n * 5 % 11}" for n in range(24)])
    convert(folder, preset="kaggle", folds=3, group_column="patient", holdout=0.2)


@case
def tfds_with_named_splits(folder):
    pets(folder, 18)
    convert(folder, preset="tfds", split={"train": 0.6, "val": 0.2, "test": 0.2})


@case
def near_duplicates_png(folder):
    pets(folder, 12)
    for copy, original in ((2, 0), (4, 0), (7, 1)):
        again = pixels(f"images/{original}").copy()
        again[0, 0, 0] ^= copy
        put(folder / f"images/{copy:02d}.png", png(again))
    convert(folder, duplicates="near", folds=3, encoding="png")


@case
def balanced(folder):
    pets(folder, 12)
    convert(folder, balance="largest", folds=2)


@case
def refreshed(folder):
    """The second version adds, removes, relabels and edits, and brings a class that sorts first."""
    names, labels = images(folder / "images", 20), cycle(20, *PETS)
    options = {"folds": 3, "encoding": "raw", "max_changed": "50%"}
    table(folder, image_id=names[:16], label=labels[:16])
    convert(folder, **options)
    labels[4], labels[18], labels[19] = "cat", "ant", "ant"
    put(folder / "images/06.png", png(pixels("edited", 20, 20)))
    table(folder, image_id=names[2:], label=labels[2:])
    convert(folder, **options)


def records(numbers, picture):
    for n in numbers:
        yield {
            "image": picture(pixels(n)),
            "image_name": f"scene{n * 7 % 10}",
            "label": ["cat", "dog"][n % 2],
            "boxes": [[0, 0.5, 8, n]] * (n % 3),
            "mask": np.full((2, 2), n, np.uint8),
            "about": {"place": f"café {n}", "seen": n % 2 == 0},
        }


@case
def written_files(folder):
    splits = {"train": records(range(7), png), "val": records(range(7, 10), png)}
    schema = {"boxes": ("float", (None, 4))}
    foldpack.write(splits, folder / "out", schema, classes=["cat", "dog"], records_per_shard=4)


@case
def written_pixels(folder):
    schema = {"boxes": ("float", (None, 4))}
    options = {"classes": ["dog", "cat"], "encoding": "jpeg", "compression": "gzip"}
    foldpack.write(records(range(4), np.asarray), folder / "out", schema, **options)


def marked(count=9):
    """The last has a box that leaves the image, and one of no area."""
    found = [
        one._replace(name=f"{n}.png", data=png(pixels(n, *one.size)))
        for n, one in enumerate(annotated.marked_photos(count))
    ]
    found[-1].objects.extend([("dog", (40, 2, 60, 7)), ("cat", (5, 20, 5, 25))])
    return found


@case
def coco_boxes_refreshed(folder):
    options = {"folds": 2, "encoding": "raw", "max_changed": "50%", "max_lost": "50%"}
    put(folder / "images/stray.png", png(pixels("stray")))
    annotated.coco(folder / "images", marked()[1:])
    convert(folder, "images/annotations.json", **options)
    later = marked()[:-2] + marked()[-1:]
    later[3] = later[3]._replace(objects=[("dog", (1, 1, 9, 9))])
    annotated.coco(folder / "images", later)
    convert(folder, "images/annotations.json", **options)


@case
def coco_keypoints(folder):
    annotated.coco(folder / "images", marked()[:-1], keypoints=True)
    convert(folder, "images/annotations.json", folds=2, encoding="raw")


@case
def voc_with_a_broken_file(folder):
    annotated.voc(folder / "images", marked())
    put(folder / "images/Annotations/3.xml", b"<annotation><object>")
    convert(folder, "images", folds=2, encoding="raw", max_bad=1, max_lost="50%")


@case
def yolo(folder):
    annotated.yolo(folder / "images", marked())
    convert(folder, "images/data.yaml", folds=3, encoding="raw", max_lost="50%")


@case
def parquet_with_images(folder):
    rows = [(f"{n % 10}.png", n % 2, png(pixels(n))) for n in range(12)]
    shards.parquet(folder / "data/train-0.parquet", rows[:7], ["dog", "cat"])
    shards.parquet(folder / "data/train-1.parquet", rows[7:], ["dog", "cat"])
    convert(folder, "data", folds=3, encoding="raw")


@case
def webdataset(folder):
    members = [
        member
        for n in range(12)
        for member in (
            (f"{n}.png", png(pixels(n))),
            (f"{n}.json", json.dumps({"label": PETS[n % 2], "age": n / 2})),
        )
    ]
    shards.tar(folder / "data/0.tar", members[:10])
    shards.tar(folder / "data/1.tar.gz", members[10:])
    convert(folder, "data", folds=3, encoding="raw", keep_columns="age")


def class_folders():
    files = {f"pets/{PETS[n % 2]}/{n}.png": png(pixels(n)) for n in range(10)}
    return files | {"pets/cat/notes.txt": b"", "pets/dog/.DS_Store": b""}


@case
def zip_of_class_folders(folder):
    put(folder / "pets.zip", packed("zip", class_folders() | {"../out.png": png(pixels(0))}))
    convert(folder, "pets.zip", folds=2, encoding="raw", max_bad=1)


@case
def table_beside_a_compressed_tar(folder):
    put(folder / "pets.tar.gz", packed("tar.gz", class_folders()))
    ids = [f"{PETS[n % 2]}/{n}" for n in range(9)]
    put(folder / "labels.csv", "\n".join(["id,label", *(f"{i},{i[:3]}" for i in ids), ""]).encode())
    convert(folder, "labels.csv", images=folder / "pets.tar.gz", folds=2, encoding="raw")


@case
def extra_rows_and_a_test_table(folder):
    pets(folder, 12, farm=[f"f{n // 2}" for n in range(12)], age=range(12))
    for name, seed in {"e": "e", "f": "images/4", "g": "g", "t1": "t", "t2": "images/1"}.items():
        put(folder / ("test" if name[0] == "t" else "more") / f"{name}.png", png(pixels(seed)))
    extra = "image_id,label,farm,age\ne.png,dog,f3,1\nf.png,cat,x,2\ng.png,cat,y,3\nh.png,cat,z,4\n"
    put(folder / "more/extra.csv", extra.encode())
    put(folder / "test.csv", b"image_id,age\nt2.png,7\nt1.png,8\n")
    options = {"test_table": folder / "test.csv", "test_images": folder / "test", "max_bad": 1}
    options |= {"extra": [folder / "more/extra.csv"], "keep_columns": "age"}
    convert(folder, folds=3, encoding="raw", group_column="farm", **options)


@case
def every_reason_over_three_nights(folder):
    """A reject of each kind, and ids that come, go, return and are spelled anew."""
    names = images(folder / "images", 20)
    rows = [*zip(names[:17], cycle(17, *PETS[:2]), strict=True), ("café.png", "cat")]
    rows += [("03.png", "cat"), ("04", "dog"), ("05.png", "dog"), ("gone.png", "cat")]
    rows += [
        ("", "cat"),
        ("../up.png", "dog"),
        ("two", "dog"),
        ("17.PNG", "dog"),
        ("18.jpg", "dog"),
    ]
    for name in ("café.png", "two.png", "two.bmp"):
        put(folder / "images" / name, png(pixels(name)))
    put(folder / "images/06.png", png(pixels(6))[:300])
    put(folder / "images/08.png", png(pixels("images/9")))
    put(folder / "skip.csv", b"image_name\n10.png\nnobody.png\n")

    def night():
        ids, labels = zip(*rows, strict=True)
        table(folder, image_id=ids, label=labels, site=[len(name) for name in ids])
        options = {"max_bad": "90%", "max_changed": "90%", "exclude": folder / "skip.csv"}
        options |= {"keep_columns": "site", "records_per_shard": 4}
        convert(folder, folds=2, encoding="raw", **options)

    night()
    left = rows.pop(0)
    rows[16] = unicodedata.normalize("NFD", "café.png"), "cat"
    (folder / "images/12.png").rename(folder / "images/renamed.png")
    rows[11] = "renamed.png", "dog"
    (folder / "images/13.png").unlink()
    night()
    rows += [left, ("19.png", "cat")]
    put(folder / "images/06.png", png(pixels(6)))
    night()


@case
def edited_copies(folder):
    drawn = {f"{'ab'[n % 2]}/{n}.jpg": scenes.scene(n) for n in range(10)}
    edits = list(scenes.EDITS.values())[:4]
    drawn |= {f"{'ab'[n % 2]}/copy{n}.jpg": edit(scenes.scene(n)) for n, edit in enumerate(edits)}
    scenes.write(folder / "drawn", drawn)
    convert(folder, "drawn", duplicates="edited", folds=2, size=24)


# No codec or resampler has a part in these cases' shards, so their very bytes are pinned.
EXACT = {
    *("raw_with_kept_columns_and_test_images", "tfrecords_source", "refreshed", "written_files"),
    *("coco_boxes_refreshed", "coco_keypoints", "voc_with_a_broken_file", "yolo", "webdataset"),
    *("parquet_with_images", "zip_of_class_folders", "table_beside_a_compressed_tar"),
    *("extra_rows_and_a_test_table", "every_reason_over_three_nights"),
}
# A JPEG library made these cases' sources, so the sources' sizes and hashes aren't pinned.
FROM_JPEG = {"zero_one_columns_cropped", "class_folders_with_splits_kept", "edited_copies"}

"""The pinned conversions. Each makes its source in a folder, and its versions in `out` there."""

import numpy as np

import foldpack
from tests.golden.inputs import cycle, images, jpeg, pixels, png, put, table, tfrecords
from tests.support import converting

CASES = {}
PETS = ("dog", "cat", "dog", "émeu", "dog", "cat")


def case(function):
    CASES[function.__name__] = function
    return function


def convert(folder, source="train.csv", **options):
    if source == "train.csv":
        options["images"] = folder / "images"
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


def scenes(numbers, picture):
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
    splits = {"train": scenes(range(7), png), "val": scenes(range(7, 10), png)}
    schema = {"boxes": ("float", (None, 4))}
    foldpack.write(splits, folder / "out", schema, classes=["cat", "dog"], records_per_shard=4)


@case
def written_pixels(folder):
    schema = {"boxes": ("float", (None, 4))}
    options = {"classes": ["dog", "cat"], "encoding": "jpeg", "compression": "gzip"}
    foldpack.write(scenes(range(4), np.asarray), folder / "out", schema, **options)


# No codec or resampler has a part in these cases' shards, so their very bytes are pinned.
EXACT = {"raw_with_kept_columns_and_test_images", "tfrecords_source", "refreshed", "written_files"}
# A JPEG library made these cases' sources, so the sources' sizes and hashes aren't pinned.
FROM_JPEG = {"zero_one_columns_cropped", "class_folders_with_splits_kept"}

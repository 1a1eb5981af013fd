"""The files that the manual's pages take for granted."""

import json
import shutil

import pandas as pd

from tests.support import annotated, scans, shards, tfrecords
from tests.support.annotated import save
from tests.support.photos import make_set, photo


def make_project(folder):
    _tables(folder)
    for n in range(12):
        label = ("cat", "dog")[n % 2]
        save(folder / f"pets/{label}/{n}.jpg", photo(f"pet {n}"))
        split = "train" if n < 8 else "val"
        save(folder / f"tiny-imagenet/{split}/{label}/images/{n}.jpg", photo(f"tiny {n}"))
        save(folder / f"data/{split}/{label}/{n}.jpg", photo(f"data {n}"))
        save(folder / f"xrays/{label}/{n}.dcm", scans.dicom(scans.values(n), PatientID=f"p{n}"))
    shutil.make_archive(folder / "pets", "zip", folder, "pets")
    beans = [(f"{n}.jpg", n % 2, photo(f"bean {n}")) for n in range(10)]
    shards.parquet(folder / "beans/data/train-0.parquet", beans, ["rust", "well"])
    samples = (((name, data), (f"{name[:-4]}.cls", str(label))) for name, label, data in beans)
    shards.tar(folder / "shards/train-0.tar", [member for pair in samples for member in pair])
    (folder / "old").mkdir()
    tfrecords.write(folder / "old/a.tfrecords", tfrecords.kaggle_records(12))
    marked = annotated.marked_photos()
    annotated.save_images(folder / "photos", marked)
    save(folder / "instances.json", json.dumps(annotated.coco_json(marked)))
    return folder


def _tables(folder):
    photos = make_set(folder, {0: 15, 1: 10, 2: 5}, size=(64, 48))
    train = pd.read_csv(photos.table)
    train = train.assign(
        age=20 + train.index,
        site=list("ABCDEF") * 5,
        day=pd.date_range("2024-01-01", periods=30),
    )
    test = pd.DataFrame({"image_id": ["2.jpg", "0.jpg", "1.jpg"], "age": [31, 45, 58]})
    for name in test["image_id"]:
        save(folder / "test_images" / name, photo(f"test {name}", photos.size))
    photos.convert(folds=5, test_images=folder / "test_images")
    ids = train[["image_id"]].set_axis(["image_name"], axis=1)
    for name, table in {
        "train": train,
        "test": test,
        "pseudo": test.assign(label=[0, 1, 0]),
        "oof": ids.assign(prediction=0),
        "other": ids.assign(prediction=train["label"].clip(upper=1)),
        "fixes": ids.head(1).assign(label=1),
    }.items():
        table.to_csv(folder / f"{name}.csv", index=False)

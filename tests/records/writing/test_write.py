import io
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import foldpack
from foldpack import ConflictError, InputError, writing
from foldpack.records.reading.verification import verify
from foldpack.records.writing import encoder
from tests.support.tfrecord_package import read_in_parts


def noise(seed, height=6, width=8, channels=3):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def as_file(pixels, kind, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def everything(n):
    return {
        "image": noise(n),
        "label": n % 3,
        "caption": f"é{n}",
        "blob": b"\0\xff" * n,
        "score": n / 4,
        "flag": n % 2 == 0,
        "tokens": list(range(n)),
        "words": ["a\0"] * n,
        "boxes": [[0.5, 1, 2, n]] * n,
        "vector": np.full(3, n, np.float64),
        "mask": noise(n, 2, 3, 2),
        "meta": {"year": np.int16(2000 + n)},
    }


def whole(data):
    assert verify(data.path, decode=True).problems == ()
    return data


def files_in(folder):
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_every_kind_of_value_comes_back(tmp_path, compression):
    records = map(everything, range(7))
    data = whole(foldpack.write(records, tmp_path, records_per_shard=3, compression=compression))
    assert [Path(file).name for file in data.files()] == [
        "train-000-3.tfrec",
        "train-001-3.tfrec",
        "train-002-1.tfrec",
    ]
    assert (data.classes, data.class_counts()) == (["0", "1", "2"], [3, 2, 2])
    found = list(data.records())
    assert len(found) == 7
    for n, record in enumerate(found):
        given = everything(n)
        given["meta/year"] = given.pop("meta")["year"]
        given["boxes"] = np.reshape(given["boxes"], (n, 4))
        assert record.keys() == given.keys()
        for key, value in given.items():
            assert np.array_equal(record[key], value), key
        assert record["words"] == given["words"]


def test_tensorflow_reads_it_by_hand_and_through_load(tmp_path):
    import tensorflow as tf

    data = foldpack.write(map(everything, range(4)), tmp_path)
    last = tf.train.Example.FromString(list(tf.data.TFRecordDataset(data.files()))[3].numpy())
    stored = last.features.feature
    assert stored["tokens"].int64_list.value == [0, 1, 2]
    assert np.array_equal(tf.io.decode_png(stored["image"].bytes_list.value[0]), noise(3))

    usual = data.load_split("train", dtype="uint8")
    assert usual.element_spec[0].shape.as_list() == [None, 6, 8, 3]
    images, labels = next(usual.as_numpy_iterator())
    assert np.array_equal(images, [noise(n) for n in range(4)])
    assert labels.tolist() == [0, 1, 2, 0]

    keys = ["tokens", "boxes", "words", "mask"]
    batch = next(data.load_split("train", keys=keys).as_numpy_iterator())
    assert batch["tokens"].tolist() == [[0, 0, 0], [0, 0, 0], [0, 1, 0], [0, 1, 2]]
    assert (batch["boxes"].shape, batch["words"].shape) == ((4, 3, 4), (4, 3))
    fixed = next(data.load_split("train", keys=["mask", "vector", "caption"]).as_numpy_iterator())
    assert np.array_equal(fixed["mask"], batch["mask"])
    assert np.array_equal(fixed["mask"][2], noise(2, 2, 3, 2))


def test_records_need_no_image_or_label(tmp_path):
    data = whole(foldpack.write(({"x": [n, 1.5], "y": f"t{n}"} for n in range(3)), tmp_path))
    batch = next(data.load_split("train").as_numpy_iterator())
    assert batch["x"].tolist() == [[0, 1.5], [1, 1.5], [2, 1.5]]
    assert data.random_access()["train/2"]["y"] == "t2"
    with pytest.raises(InputError, match="size is for images"):
        data.load_split("train", size=8)


def test_image_files_keep_their_bytes_and_others_become_loadable(tmp_path):
    jpeg, png = as_file(noise(0), "JPEG"), as_file(noise(1), "PNG")
    exif = Image.Exif()
    exif[274] = 6
    images = [
        jpeg,
        png,
        as_file(noise(2), "BMP"),
        as_file(noise(3), "JPEG", exif=exif),
        Image.new("RGBA", (4, 4), (0, 0, 0, 0)),
        Image.new("CMYK", (4, 4), (0, 255, 255, 0)),
        noise(4)[..., 0],
    ]
    data = whole(foldpack.write(({"image": image} for image in images), tmp_path))
    assert [record["image"] for record in data.records(decode=False)][:2] == [jpeg, png]
    pixels = [record["image"] for record in data.records()]
    assert np.array_equal(pixels[2], noise(2))
    assert pixels[3].shape == (8, 6, 3)
    assert (pixels[4][0, 0].tolist(), pixels[5][0, 0].tolist()) == ([255] * 3, [255, 0, 0])
    assert pixels[6].shape == (6, 8, 3)
    assert next(iter(data.load_split("train", size=5)))["image"].shape == (7, 5, 5, 3)


def test_a_second_image_is_cropped_and_flipped_with_the_first(tmp_path):
    mask = np.zeros((32, 32), np.uint8)
    mask[:12, :20] = 255
    records = [{"image": np.dstack([mask] * 3), "mask": mask}] * 12
    data = whole(foldpack.write(records, tmp_path, {"mask": "image"}))
    loaded = data.load_split("train", keys=("image", "mask"), size=16, augment=True)
    images, masks = next(loaded.as_numpy_iterator())
    assert len({found.tobytes() for found in masks}) > 6
    assert np.abs(images - masks).mean() < 0.08


def test_splits_go_into_one_version_and_test_may_lack_labels(tmp_path):
    def part(names, labelled):
        for n, name in enumerate(names):
            yield {"image": noise(n), "image_name": name} | ({"label": "dog"} if labelled else {})

    splits = {"test": part("ba", False), "train": part("abc", True), "val": part("d", True)}
    data = whole(foldpack.write(splits, tmp_path, classes=["cat", "dog"]))
    assert data.splits == ["train", "val", "test"]
    train, val = data.load()
    assert (next(iter(train))[1].numpy().tolist(), len(next(iter(val))[1])) == ([1, 1, 1], 1)
    assert next(data.load_split("test").as_numpy_iterator())[1].tolist() == [b"b", b"a"]
    table = pd.read_csv(f"{data.path}/folds.csv")
    assert table["fold"].tolist() == ["train"] * 3 + ["val"] + ["test"] * 2


@pytest.mark.parametrize(
    ("labels", "classes", "kind", "counts"),
    [
        ([0.5, 2], None, "regression", []),
        (["b", "a"], None, "none", []),
        ([1, -1], None, "none", []),
        ([3, 10**12], None, "none", []),
        ([["b", "a"], [], ["b"]], ["a", "b"], "multi", [1, 2]),
    ],
)
def test_the_kind_of_label_is_inferred(tmp_path, labels, classes, kind, counts):
    data = whole(foldpack.write(({"label": label} for label in labels), tmp_path, classes=classes))
    assert (data.manifest.label_kind, data.class_counts()) == (kind, counts)


def test_a_hugging_face_dataset_is_taken_as_it_is(tmp_path):
    import datasets

    jpegs = [as_file(noise(n), "JPEG") for n in range(3)]
    (tmp_path / "2.jpg").write_bytes(jpegs[2])
    features = datasets.Features(
        {
            "img": datasets.Image(),
            "label": datasets.ClassLabel(names=["cat", "dog"]),
            "objects": [{"area": datasets.Value("float32")}],
        }
    )

    def part(labels):
        images = [*jpegs[:2], str(tmp_path / "2.jpg")]
        columns = {"img": images, "label": labels, "objects": [[], [{"area": 2}] * 2, []]}
        return datasets.Dataset.from_dict(columns, features)

    both = datasets.DatasetDict(train=part([1, 0, 1]), test=part([-1] * 3))
    data = whole(foldpack.write(both, tmp_path / "out"))
    assert (data.classes, data.class_counts()) == (["cat", "dog"], [1, 2])
    assert [record["img"] for record in data.records("train", decode=False)] == jpegs
    assert [record["objects/area"].tolist() for record in data.records("test")] == [[], [2, 2], []]
    assert next(data.load_split("train").as_numpy_iterator())[1].tolist() == [1, 0, 1]
    streamed = whole(foldpack.write(both["train"].to_iterable_dataset(), tmp_path / "out"))
    assert (streamed.version, streamed.class_counts()) == (2, [1, 2])


def test_a_declared_schema_is_saved(tmp_path):
    schema = {"x": float, "boxes": ("float", (None, 2)), "note": "bytes"}
    data = whole(foldpack.write([{"x": 1, "boxes": [], "note": "a"}], tmp_path, schema))
    saved = json.loads(Path(data.path, "manifest.json").read_text())["features"]
    assert {key: (found["dtype"], found["shape"]) for key, found in saved.items()} == {
        "x": ("float", []),
        "boxes": ("float", [None, 2]),
        "note": ("bytes", []),
    }


def test_a_list_that_starts_empty_takes_the_first_kind_it_gets(tmp_path, monkeypatch):
    monkeypatch.setattr(encoder, "_LOOK_AHEAD", 2)
    data = whole(foldpack.write([{"x": []}] * 3 + [{"x": [[0.5, 1]]}], tmp_path))
    assert next(iter(data.load_split("train")))["x"].shape == (4, 1, 2)


def test_a_reused_buffer_is_copied(tmp_path):
    def reusing():
        record = {"x": np.zeros(2, np.uint8), "y": np.zeros(2), "z": np.zeros(2, np.int64)}
        for n in range(3):
            for buffer in record.values():
                buffer[:] = n
            yield record

    found = foldpack.write(reusing(), tmp_path).records()
    assert [[value[0] for value in record.values()] for record in found] == [
        [n] * 3 for n in range(3)
    ]


@pytest.mark.parametrize(
    ("first", "later", "message"),
    [
        ({"x": 1}, {"x": 2.5}, "'x' holds 2.5, but earlier records have int: declare"),
        ({"x": 1}, {"x": "a"}, "'x' is text, but earlier records have int"),
        ({"x": 1}, {"x": [1]}, r"'x' has the shape \(1,\)"),
        ({"x": 1}, {"x": None}, "'x' is None"),
        ({"x": 1}, {"x": 2**64}, "'x' doesn't fit in 64 bits"),
        ({"x": 1.0}, {"x": 1e300}, "'x' is too large"),
        ({"x": 1}, {"x": {1, 2}}, "'x' holds set"),
        ({"x": ["a"]}, {"x": ["a", 1]}, "'x' holds int and str"),
        ({"x": [[1]]}, {"x": [[1], [1, 2]]}, "'x' holds lists of different lengths"),
        ({"x": [[1]]}, {"x": [[1, 2]] * 2}, "only one side may vary"),
        ({"score": 1}, {"scores": 1}, "'score' is missing.*this one has 'scores'"),
        ({"x": 1}, {"x": 1, "y": 1}, "'y' is here"),
        ({"x": 1}, (1, 2), "it is a tuple"),
        ({"image": noise(0)}, {"image": as_file(noise(0, 64, 64), "JPEG")[:-900]}, "truncated"),
        ({"image": noise(0)}, {"image": np.zeros((2, 2, 3))}, "'image' is float"),
    ],
)
def test_a_misfit_is_named_and_nothing_is_left(tmp_path, monkeypatch, first, later, message):
    monkeypatch.setattr(encoder, "_LOOK_AHEAD", 2)
    with pytest.raises(InputError, match=f"(?s)record 5 of train .*{message}"):
        foldpack.write([first] * 5 + [later], tmp_path, records_per_shard=2)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("records", "options", "message"),
    [
        ([], {}, "no records in train"),
        ({"x": 1}, {}, "give an iterable of dicts"),
        ({"../up": [{"x": 1}]}, {}, "name a split"),
        ([{"x": 1}], {"folds": 5}, "write has no option folds"),
        ([{"x": 1}], {"schema": {"x": "double"}}, "the schema of x"),
        ([{"x": 1}], {"schema": {"y": "int"}}, "'y' is missing, and the schema has it"),
        ([{"x": [1]}], {"schema": {"x": ("int", (2,))}}, r"the schema says \(2,\)"),
        ([{"x": 1}], {"compression": "gzip", "dali_index": True}, "gzip"),
        ([{"x": 1}] * 2, {"records_per_shard": 1, "name_template": "{split}"}, "add {shard}"),
        ([{"label": "dgo"}], {"classes": ["dog"]}, "did you mean dog"),
        ([{"label": 1}], {"classes": ["dog"]}, "from 0 to 0"),
        ([{"image_name": n} for n in "aba"], {}, "(?s)record 2 of.*as in record 0"),
    ],
)
def test_a_wrong_call_is_refused(tmp_path, records, options, message):
    with pytest.raises(InputError, match=message):
        foldpack.write(records, tmp_path, **options)
    assert list(tmp_path.iterdir()) == []


def test_an_interrupted_write_leaves_the_last_version_alone(tmp_path):
    def interrupted():
        yield from [{"x": 1}] * 1500
        raise KeyboardInterrupt

    foldpack.write([{"x": 0}], tmp_path)
    before = files_in(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        foldpack.write(interrupted(), tmp_path, records_per_shard=700)
    assert files_in(tmp_path) == before


def test_the_loser_of_a_race_publishes_nothing(tmp_path):
    def overtaken():
        yield {"x": 1}
        foldpack.write([{"x": 2}], tmp_path)

    with pytest.raises(ConflictError):
        foldpack.write(overtaken(), tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["_commits", "v0001"]
    assert list(whole(foldpack.open(tmp_path)).records()) == [{"x": 2}]


def test_old_versions_can_be_pruned(tmp_path):
    for n in range(3):
        data = foldpack.write([{"x": n}], tmp_path, keep_versions=2)
    assert (data.version, data.manifest.parent) == (3, 2)
    assert sorted(path.name for path in tmp_path.glob("v*")) == ["v0002", "v0003"]


def test_the_tfrecord_package_reads_it_through_the_index(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_BATCH", 3)
    records = ({"x": 1000 * n} for n in range(8))
    data = whole(foldpack.write(records, tmp_path, records_per_shard=4, dali_index=True))
    index = f"{data.path}/dali_index/train-001-4.tfrec.idx"
    assert read_in_parts(data.files()[1], index, "x", 2) == [[4000, 5000], [6000, 7000]]
    assert len(pd.read_csv(f"{data.path}/folds.csv")) == 8


def test_memory_does_not_grow_with_the_records(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_BATCH", 500)

    def peak(count):
        tracemalloc.start()
        foldpack.write(({"x": bytes(500)} for _ in range(count)), tmp_path, shard_size="1MB")
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(10)
    assert peak(8000) < peak(2000) + 200_000


def test_a_bucket_is_written_verified_and_loaded(bucket, emulator):
    with pytest.raises(InputError):
        foldpack.write([{"x": 1}] * 1200 + [{"x": "a"}], bucket, records_per_shard=500)
    assert emulator.files(bucket) == {}
    data = whole(foldpack.write(({"x": n} for n in range(9)), bucket, records_per_shard=4))
    assert data.random_access()[-1] == {"x": 8}
    assert next(iter(data.load_split("train", keys="x", shard=(1, 2)))).numpy().tolist() == [
        5,
        6,
        7,
        8,
    ]
    shuffled = next(iter(data.load_split("train", keys="x", shuffle=True))).numpy().tolist()
    assert shuffled != sorted(shuffled) == list(range(9))

"""Users' own code, in real conversions."""

import functools
import io
import os
import signal
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from PIL import Image

import foldpack
from foldpack.cli import main
from foldpack.planning.shards import stepping
from foldpack.records.format.manifest import INT64, Feature
from foldpack.transforms import Job
from tests.support import converting, oracle
from tests.support.photos import photo


@pytest.fixture
def convert(tmp_path):
    for n in range(6):
        (tmp_path / f"{n}.jpg").write_bytes(photo(n, (40, 30)))

    def run(*steps, tops=(4,) * 6, output="out", **options):
        lines = "".join(f"{n}.jpg,{'ab'[n % 2]},{top},x\n" for n, top in enumerate(tops))
        (tmp_path / "t.csv").write_text("image,label,top,site\n" + lines)
        options = {"folds": 2, "encoding": "png", "max_bad": "50%", **options}
        return converting.convert(tmp_path / "t.csv", tmp_path / output, steps=steps, **options)

    return run


def crop(sample):
    return sample.image[sample.columns["top"] :]


def heights(result):
    return {name: oracle.pixels(r).shape[0] for name, r in oracle.records(result.path).items()}


def test_a_step_sees_the_upright_image_at_full_size_and_adds_columns(convert, tmp_path):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.new("RGB", (40, 30), "red").save(file, "JPEG", exif=exif)
    (tmp_path / "0.jpg").write_bytes(file.getvalue())

    def describe(sample):
        sample.columns["shape"] = sample.image.shape
        sample.columns["said"] = f"{sample.id} {sample.label} {sample.columns['site']}"
        sample.columns["red"] = sample.image[..., 0].mean() / 255
        sample.columns["top"] += 1
        sample.columns["split"] = "mine"
        return sample

    result = convert(describe, lambda s: s.image[..., 0], size=8, keep_columns="top", balance=4)
    record = oracle.records(result.path)["0.jpg"]
    assert (record["shape"], record["said"], record["top"]) == ([40, 30, 3], [b"0.jpg a x"], [5])
    assert record["red"] == pytest.approx([1], abs=0.01)
    assert oracle.pixels(record).shape == (8, 8, 3)
    assert oracle.pixels(record).min() > 250
    assert oracle.manifest(result.path)["format_version"] == 2
    assert set(foldpack.open(result.path).table(0).split) == {"fold00"}
    assert main(["verify", result.path, "--decode"]) == 0


def test_only_what_a_change_touches_is_converted_again(convert):
    first = convert(crop)
    assert set(heights(first).values()) == {26}
    assert not convert(crop).changed
    second = convert(crop, tops=(10, *(4,) * 5))
    assert (second.converted, heights(second)["0.jpg"]) == (1, 20)
    third = convert(lambda sample: sample.image[2:])
    assert (third.converted, set(heights(third).values())) == (6, {28})
    assert "--step" in str(third)
    assert oracle.splits(third.path) == oracle.splits(first.path)


def test_a_reject_is_listed_and_tried_again_when_its_row_changes(convert):
    def check(sample):
        return foldpack.Reject("too low") if sample.columns["top"] > 9 else sample

    result = convert(check, tops=(10, *(4,) * 5))
    assert oracle.table(f"{result.path}/rejected.csv")[0]["reason"] == "check: too low"
    assert not convert(check, tops=(10, *(4,) * 5)).changed
    assert convert(check).records == 6


def fails_on_three(sample):
    return sample.image[: 1 // (sample.id != "3.jpg")]


def uneven(sample):
    return sample.replace(columns={"n": "one" if sample.id == "3.jpg" else 1})


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (fails_on_three, r"(?s)on the image 3.jpg.*in fails_on_three.*1 // .*ZeroDivisionError"),
        (lambda s: None, "returned None"),
        (lambda s: s.image / 255, "float64"),
        (lambda s: s.image[:0], "not empty"),
        (lambda s: s.replace(label="z"), "changed the label"),
        (uneven, "each of one type"),
        (lambda s: s.replace(columns={"top": 5}), "--keep-columns top"),
        (lambda s: np.broadcast_to(np.uint8(0), (60_000, 60_000)), r"\.jpg.*60,000×60,000 pixels"),
        (lambda s: s.replace(columns={"t": 1700000001.5}), "column t the value 1700000001.5"),
        (lambda s: s.replace(columns={"t": [0.1, 1e300]}), r"column t the value 1e\+300"),
    ],
)
def test_a_fault_stops_the_run(convert, tmp_path, step, message):
    with pytest.raises(foldpack.FoldpackError, match=message):
        convert(step)
    assert not (tmp_path / "out" / "v0001").exists()


@pytest.mark.parametrize(
    ("workers", "die"),
    [(1, lambda: os.kill(os.getpid(), signal.SIGKILL)), (2, lambda: os._exit(0))],
)
def test_a_step_that_ends_its_process_is_named(convert, tmp_path, workers, die):
    def fatal(sample):
        return die() if sample.id == "3.jpg" else sample

    convert()
    with pytest.raises(foldpack.FoldpackError, match=r"died in the step fatal, on the image 3.jpg"):
        foldpack.convert(
            tmp_path / "t.csv", tmp_path / "real", workers=workers, steps=[fatal], folds=2
        )


def levels(result):
    found = oracle.records(result.path)
    return [int(oracle.pixels(found[name]).max()) for name in sorted(found)]


def save_level(path, level):
    Path(path).parent.mkdir(exist_ok=True)
    Image.new("L", (2, 2), level).save(path)


@functools.cache
def loaded(name):
    return cv2.imread(f"aids/{name}.png")


def test_a_file_that_a_c_library_reads_for_one_image(convert, tmp_path, monkeypatch):
    def masked(sample):
        with open("log.txt", "a") as log:
            print(sample.id, file=log)
        own = cv2.imread(os.path.join("aids", sample.id.split(".")[0] + ".png"))
        return foldpack.Reject("no mask") if own is None else own + loaded("flat")

    monkeypatch.chdir(tmp_path)
    for name in (*range(5), "flat"):
        save_level(f"aids/{name}.png", 10)
    assert levels(convert(masked)) == [20] * 5
    save_level("aids/2.png", 10)
    assert not convert(masked).changed
    save_level("aids/2.png", 11)
    result = convert(masked)
    assert (result.converted, levels(result)) == (1, [20, 20, 21, 20, 20])
    save_level("aids/5.png", 12)
    assert convert(masked).converted == 1
    save_level("aids/flat.png", 0)
    assert levels(convert(masked)) == [10, 10, 11, 10, 10, 12]


def test_a_file_that_is_read_once_for_several_images(convert, tmp_path, monkeypatch):
    step = foldpack.Step(lambda sample: loaded(sample.label), fingerprint="1")
    monkeypatch.chdir(tmp_path)
    save_level("aids/a.png", 1)
    for level in (2, 3):
        save_level("aids/b.png", level)
        assert levels(convert(step)) == [1, level] * 3


@pytest.mark.parametrize("way", ["folder", "object", "library", "pattern"])
def test_a_table_that_a_step_reads(convert, tmp_path, way):
    def save(level):
        (folder := tmp_path / "table").mkdir(exist_ok=True)
        pq.write_table(pa.table({"n": [level]}), folder / f"{level * (way == 'pattern')}.parquet")
        np.savez(tmp_path / "n.npz", n=[level])
        return str(folder)

    folder, stem = save(1), str(tmp_path / "n")
    held = pyarrow.dataset.dataset(folder)
    read = {
        "folder": lambda: pq.read_table(folder),
        "object": lambda: held.to_table(),
        "library": lambda: np.load(stem + ".npz"),
        "pattern": lambda: pq.read_table(max(Path(folder).glob("*.parquet"))),
    }[way]

    def filled(_):
        return np.full((2, 2), np.asarray(read()["n"])[0], np.uint8)

    assert levels(convert(filled)) == [1] * 6
    save(2)
    assert levels(convert(filled)) == [2] * 6


def test_a_closure_runs_on_real_workers(convert, tmp_path):
    table, expected = np.arange(256, dtype=np.uint8)[::-1], convert()
    options = {"folds": 2, "encoding": "png", "workers": 2, "steps": [lambda s: table[s.image]]}
    result = foldpack.convert(tmp_path / "t.csv", tmp_path / "real", **options)
    for name, record in oracle.records(expected.path).items():
        inverted = oracle.pixels(oracle.records(result.path)[name])
        assert np.array_equal(255 - inverted, oracle.pixels(record))


def test_a_step_runs_in_a_pipeline_of_the_users_own(convert, tmp_path):
    convert()
    job = Job.create(tmp_path / "t.csv", tmp_path / "own", folds=2, steps=[crop])
    converting.run_graph(job)
    assert {record["height"] for record in foldpack.open(tmp_path / "own").records()} == {26}


@pytest.mark.parametrize(
    ("value", "message"),
    [([[1, 2], [3]], "array of such"), (2**63, "fits in int64"), (0.5, "column of a new name")],
)
def test_a_value_that_a_kept_column_cannot_store(value, message):
    age = Feature("age", "age", INT64)
    with pytest.raises(foldpack.FoldpackError, match=message):
        stepping.stored_values([age], [30], {"age": value}, "", foldpack.FoldpackError)

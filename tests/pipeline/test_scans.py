"""16-bit scans and DICOM, from a conversion to each way of reading it."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import foldpack
from foldpack.cli import main
from foldpack.records import images
from foldpack.runners import local
from tests.support import oracle, scans, sources
from tests.support.converting import InProcess, convert
from tests.support.pictures import difference

NAMES = [f"{'ab'[n % 3 == 0]}/{n}.png" for n in range(9)]
VALUES = {name: scans.values(seed) for seed, name in enumerate(NAMES)}
WHOLE = {"folds": 2, "bit_depth": 16, "encoding": "png"}


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def pixels(output):
    return {r["image_name"]: r["image"] for r in foldpack.open(output).records()}


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    monkeypatch.setattr(local, "LocalRun", InProcess)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("scans"), {n: scans.png(v) for n, v in VALUES.items()})


@pytest.fixture(scope="module", params=[("png", 1), ("raw", 3)], ids=["png", "raw"])
def whole(request, folder, tmp_path_factory):
    """A version, and each record's pixels."""
    (encoding, channels), output = request.param, tmp_path_factory.mktemp("whole")
    result = convert(folder, output, **WHOLE | {"encoding": encoding}, channels=channels, balance=3)
    return Path(result.path), {n: v.repeat(channels, axis=2) for n, v in VALUES.items()}


def test_the_records_hold_every_value(whole):
    path, expected = whole
    for name, record in oracle.records(path).items():
        data = record["image"][0]
        is_png = data.startswith(b"\x89PNG")
        found = tf.io.decode_png(data, 0, tf.uint16) if is_png else tf.io.decode_raw(data, "uint16")
        assert np.array_equal(np.ravel(found), expected[name].ravel())
    np.testing.assert_equal(pixels(path), expected)
    small = foldpack.open(path).random_access(size="20x15", copies=True)
    assert {record["image"].dtype.name for record in small} == {"uint16"}
    assert abs(small[NAMES[0]]["image"].mean() - expected[NAMES[0]].mean()) < 3
    assert oracle.manifest(path)["uses"] == ["16-bit images"]
    assert main(["verify", str(path), "--decode"]) == 0


def test_loading_keeps_every_value(whole):
    path, expected = whole

    def loaded(**options):
        batches = foldpack.open(path).load_split(0, keys=("image", "image_name"), **options)
        found, names = next(batches.as_numpy_iterator())
        return found, np.stack([expected[name.decode()] for name in names])

    np.testing.assert_array_equal(*loaded(dtype="uint16"), strict=True)
    found, true = loaded()
    assert difference(found * 65_535, true).max() < 0.01
    found, true = loaded(dtype="uint8", channels=3 if true.shape[3] == 1 else 1)
    assert difference(found[..., 0], true[..., 0] / 257).max() <= 0.51
    found, true = loaded(dtype="uint16", size="10x10", fit="stretch")
    assert difference(found, tf.image.resize(true, (10, 10), antialias=True)).max() <= 0.51
    found, true = loaded(dtype="uint16", size=16, augment=True)
    assert found.max() <= 4095
    assert len(np.unique(found)) > 256


def test_the_views_show_it_and_an_export_converts_again(whole, tmp_path, capsys):
    path, expected = whole
    assert main(["preview", str(path), "--output", str(tmp_path / "grid.png")]) == 0
    assert 90 < np.median(Image.open(tmp_path / "grid.png").crop((30, 30, 150, 120))) < 170
    assert main(["report", str(path), "--output", str(tmp_path / "report.html")]) == 0
    capsys.readouterr()
    assert main(["inspect", str(path), "--json"]) == 0
    exec(json.loads(capsys.readouterr().out)["snippet"], names := {})
    first = next(iter(names["dataset"]))[0].numpy()
    assert any(np.array_equal(first, values) for values in expected.values())
    assert main(["export", str(path), "--output", str(tmp_path / "files")]) == 0
    (command,) = (line for line in capsys.readouterr().out.splitlines() if " convert " in line)
    words = shlex.split(command)
    words[words.index("--output") + 1] = str(tmp_path / "again")
    assert main(words[1:]) == 0
    convert(path, tmp_path / "repacked", **WHOLE)
    for output in ("again", "repacked"):
        found = {name: image[:, :, :1] for name, image in pixels(tmp_path / output).items()}
        np.testing.assert_equal(found, VALUES)


def test_tensorflow_datasets_reads_16_bits(folder, tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    for encoding in ("png", "raw"):
        options = WHOLE | {"encoding": encoding, "size": "40x30", "channels": 1}
        built = tfds.builder_from_directory(
            convert(folder, tmp_path, preset="tfds", **options).path
        )
        found = built.as_dataset(split="all").as_numpy_iterator()
        np.testing.assert_equal({r["image_name"].decode(): r["image"] for r in found}, VALUES)


def test_a_step_gets_16_bits_and_must_give_them_back(folder, tmp_path):
    convert(folder, tmp_path / "out", **WHOLE, channels=1, steps=[lambda s: s.image * 2 + 1])
    np.testing.assert_equal(pixels(tmp_path / "out"), {n: v * 2 + 1 for n, v in VALUES.items()})
    with pytest.raises(foldpack.FoldpackError, match=r"0 to 65535.*uint16"):
        convert(folder, tmp_path / "cut", **WHOLE, steps=[lambda s: s.image.astype("uint8")])


def test_each_change_of_window_converts_again(folder, tmp_path):
    plain = {"folds": 2, "encoding": "png", "channels": 1}
    first = convert(folder, tmp_path, **plain)
    flags = ["--folds", "2", "--encoding", "png", "--channels", "1", "--window", "-100:4000"]
    assert main(["convert", str(folder), "--output", str(tmp_path), *flags]) == 0
    for name, found in pixels(tmp_path).items():
        assert difference(found, ((VALUES[name] + 100) / 4100).clip(0, 1) * 255).max() <= 0.501
    assert oracle.manifest(tmp_path / "v0002")["uses"] == ["a window"]
    assert not convert(folder, tmp_path, **plain, window=(-100.0, 4000)).changed
    for change in ({"window": "auto"}, {"bit_depth": 16}):
        result = convert(folder, tmp_path, **plain, **change, reset="window")
        assert result.converted == 9
        assert oracle.splits(result.path) == oracle.splits(first.path)


def stored(result):
    return {n: oracle.pixels(r)[:, :, :1] for n, r in oracle.records(result.path).items()}


PLAIN = {"folds": 2, "encoding": "png"}
COLOUR = {name: scans.values(seed, 3, top=1000) for seed, name in enumerate(NAMES[:4])}
DIMMER = {name: VALUES[name] // (n + 1) for n, name in enumerate(NAMES[:4])}


def with_infrared(values):
    bands = np.dstack([values, values[:, :, :1] // 2])
    return scans.tiff(bands, photometric="rgb", extrasamples=["unassalpha"])


@pytest.mark.parametrize(
    ("values", "save", "white"),
    [
        (DIMMER, scans.png, 4095),
        (DIMMER, lambda v: scans.dicom(v, bits=16), 4095),
        (DIMMER, lambda v: scans.tiff(v.astype("f4") / 2**16), 4096),
        (COLOUR, with_infrared, 1023),
        ({n: (v // 4).astype("u1") for n, v in COLOUR.items()}, with_infrared, 255),
        ({n: VALUES[n] * (1 if n == NAMES[0] else 16) for n in NAMES[:4]}, scans.png, 65_535),
    ],
)
def test_a_set_gets_one_scale_from_its_values(tmp_path, values, save, white):
    source = write(tmp_path / "in", {name: save(one) for name, one in values.items()})
    found = stored(convert(source, tmp_path / "out", **PLAIN))
    for name, one in values.items():
        assert difference(found[name], one[:, :, :1] / white * 255).max() <= 0.501


def test_a_refresh_keeps_the_scale_and_clips_nothing(tmp_path):
    source = write(tmp_path / "in", {name: scans.png(one) for name, one in DIMMER.items()})
    first = convert(source, tmp_path / "out", **PLAIN)
    assert oracle.manifest(first.path)["scales"] == {"16-bit": [0, 4095]}
    dark, bright = VALUES[NAMES[5]] // 8, VALUES[NAMES[6]] * 2
    write(source, {"a/dark.png": scans.png(dark), "a/bright.png": scans.png(bright)})
    result = convert(source, tmp_path / "out", **PLAIN, max_bad=1)
    assert difference(stored(result)["a/dark.png"], dark / 4095 * 255).max() <= 0.501
    (reject,) = oracle.table(Path(result.path) / "rejected.csv")
    assert "outside the set's scale of 0 to 4095: give --window" in reject["reason"]


@pytest.mark.parametrize(
    ("window", "said"),
    [(None, r"few grey levels(?s:.*)--window 3\d+"), ("-160:240", "all black or all white")],
)
def test_a_scale_that_would_flatten_the_images_stops_the_run(tmp_path, window, said):
    source = write(tmp_path / "in", {n: scans.png(v + 32_768) for n, v in DIMMER.items()})
    with pytest.raises(foldpack.InputError, match=said):
        convert(source, tmp_path / "out", **PLAIN, window=window)


def test_a_stack_is_rejected_until_a_frame_is_chosen(tmp_path):
    pages = np.stack([scans.values(n, top=230) for n in range(6)])
    files = {name: scans.png((one // 17).astype("u1")) for name, one in DIMMER.items()}
    files["a/8.tif"] = scans.tiff(pages.astype("u1"), photometric="minisblack")
    files["a/16.tif"] = scans.tiff(pages, photometric="minisblack")
    files["a/dicom"] = scans.dicom(pages.astype("u1"), bits=8)
    source = write(tmp_path / "in", files)
    result = convert(source, tmp_path / "out", **PLAIN, max_bad=3)
    reasons = [row["reason"] for row in oracle.table(Path(result.path) / "rejected.csv")]
    assert reasons == ["a stack of 6 frames: choose one with --frame first|middle|N"] * 3
    for frame, place in (("middle", 3), (6, 5)):
        found = stored(convert(source, tmp_path / "out", **PLAIN, frame=frame))
        assert len(found) == 7
        for name in ("a/8.tif", "a/16.tif", "a/dicom"):
            assert np.array_equal(found[name], pages[place])


def test_a_refresh_mends_what_an_earlier_release_stored(tmp_path):
    """The format-2 release kept one page of a stack, 17 grey levels, and a negative."""
    sample = Path(__file__).parent.parent / "compatibility" / "misread-scans"
    folder = Path(shutil.copytree(sample, tmp_path / "sample"))
    options = {**PLAIN, "max_bad": 1}
    result = convert(folder / "images", folder / "out", **options)
    assert (result.converted, result.reused, result.rejected) == (3, 4, 1)
    assert "other bytes" not in "".join(result.warnings)
    found = stored(result)
    for seed, name in enumerate(("a/dark.png", "a/misnamed.jpg")):
        assert difference(found[name], scans.values(seed) / 4095 * 255).max() <= 0.501
    assert difference(found["b/inverse"], (1 - scans.values(2) / 4095) * 255).max() <= 0.501
    assert oracle.splits(result.path).items() < oracle.splits(folder / "out" / "v0001").items()
    assert not convert(folder / "images", folder / "out", **options).changed


def test_dicom_is_found_by_a_bare_id_and_no_patient_reaches_the_output(tmp_path):
    files = {f"1.2.{n}.dcm": scans.dicom(scans.values(n)) for n in range(6)}
    files["1.2.5.dcm"] = files["1.2.5.dcm"][:-99]
    write(tmp_path / "train", files | {"other.dcm": b""})
    table = sources.table(tmp_path, "id,label\n" + "".join(f"1.2.{n},{n % 2}\n" for n in range(6)))
    options = {"images": tmp_path / "train", "folds": 2, "max_bad": 1, "duplicates": "near"}
    result = convert(table, tmp_path / "out", **options, encoding="keep")
    assert (result.records, result.rejected) == (5, 1)
    assert "other.dcm" in "".join(result.warnings)
    assert not any(b"Winterbottom" in data for data in oracle.files(tmp_path / "out").values())
    assert not convert(table, tmp_path / "out", **options, encoding="keep").changed


def test_dicom_beside_other_images_is_read_only_when_asked_for(tmp_path):
    sources.touch(tmp_path, "cat/a.dcm", "dog/b.DCM", "dog/._b.png")
    assert sources.good(sources.read(tmp_path)) == {"cat/a.dcm": "cat", "dog/b.DCM": "dog"}
    sources.touch(tmp_path, "cat/a.png", "dog/b.png")
    mixed = sources.read(tmp_path)
    assert list(sources.good(mixed)) == ["cat/a.png", "dog/b.png"]
    assert "2 DICOM files" in sources.warnings(mixed)
    assert "*.dcm" in sources.warnings(mixed)
    assert "cat/a.dcm" in sources.good(sources.read(tmp_path, path_pattern="{label}/*.dcm"))
    table = sources.table(tmp_path, "id,label\ncat/a,x\ndog/b,y\n")
    assert all(sources.read(table).rows["path"].str.endswith(".png"))


def test_a_refresh_adds_the_dicom_files_that_an_earlier_release_rejected(tmp_path):
    """The sample was written by the format-1 release, which rejected four of its rows."""
    sample = Path(__file__).parent.parent / "compatibility" / "dicom-rejected"
    folder = Path(shutil.copytree(sample, tmp_path / "sample"))

    def refresh():
        options = {"images": folder / "images", "folds": 2, "max_bad": 4}
        return convert(folder / "train.csv", folder / "out", **options)

    added = refresh()
    assert (added.added, added.rejected) == (3, 1)
    assert not refresh().changed
    assert oracle.splits(folder / "out" / "v0001").items() < oracle.splits(added.path).items()


def test_installing_the_extra_lets_in_what_lacked_it(folder, tmp_path, monkeypatch):
    source = write(shutil.copytree(folder, tmp_path / "in"), {"a/x": scans.dicom(scans.values())})
    without = {name: found for name, found in images.libraries().items() if name != "pydicom"}
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pydicom", None)
        patch.setattr(images, "libraries", lambda: without)
        assert convert(source, tmp_path / "out", folds=2, max_bad=1).rejected == 1
    assert convert(source, tmp_path / "out", folds=2, max_bad=1).added == 1

"""The grid, from the command line and in a notebook."""

import base64
import re
import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import foldpack
from foldpack.records.reading.foreign import Hints
from foldpack.views.preview import Choice, preview
from foldpack.views.stored import Subject
from tests.support import tfrecords


def tiles(path, count=9, augment=False, hints=None, **choice):
    return preview(Subject(str(path), hints=hints), Choice(count, **choice), 3, augment)[1]


def solid(colour):
    return tf.io.encode_png(np.full((20, 20, 3), colour, np.uint8)).numpy()


def test_each_cell_of_the_file_shows_its_image_above_a_caption(run, tmp_path):
    colours = [(25 * n, 200 - 20 * n, 90) for n in range(9)]
    records = [{"image": solid(colour), "label": n} for n, colour in enumerate(colours)]
    run("preview", tfrecords.write(tmp_path / "a", records[::-1]), "-o", tmp_path / "grid.png")
    sheet = np.array(Image.open(tmp_path / "grid.png"))
    cells = [cell for row in np.array_split(sheet, 3) for cell in np.array_split(row, 3, axis=1)]
    assert [tuple(cell[150, 150]) for cell in cells] == colours
    assert all((cell[-70:].max(axis=2) < 80).any() for cell in cells)


def test_each_caption_belongs_to_its_picture(pets):
    shown = tiles(pets.out)
    assert [tile.title for tile in shown].count("dog") in (4, 5)  # though a quarter are dogs
    for tile in shown:
        assert (tile.title, tile.details[:5]) == (pets.photos.labels[tile.name], "48×32")
        source = np.array(Image.open(pets.photos.images / tile.name), int)
        assert np.abs(np.array(tile.image) - source).mean() < 2


@pytest.mark.parametrize("name", tfrecords.PUBLIC)
def test_public_files_show_what_tensorflow_decodes(shared_data, run, name):
    path, (count, flags) = shared_data / "tfrecords" / name, tfrecords.PUBLIC[name]
    code = run("inspect", path, *flags).out
    exec(code[code.index("import tensorflow") :], names := {})
    decoded = [
        np.squeeze((image + 0.5) * 255 if flags else image).astype(float)
        for image, _ in names["dataset"].as_numpy_iterator()
    ]
    shown = tiles(path, hints=Hints(shape=(28, 28, 1) if flags else None))
    assert len(shown) == min(9, count)
    for tile in shown:
        if max(tile.image.size) < 1024:  # larger ones are shrunk
            found = np.array(tile.image.convert("RGB" if decoded[0].ndim == 3 else "L"))
            assert min(np.abs(found - d).mean() for d in decoded if d.shape == found.shape) < 3


def test_by_split_and_by_class(pets, tmp_path):
    shown = tiles(pets.out, splits=["1"], classes=["dog"])
    assert [(tile.title, tile.details[-6:]) for tile in shown] == [("dog", "fold01")] * 2
    assert [tile.title for tile in tiles(pets.out, splits=["test"])] == ["no label"] * 2
    tfrecords.write(tmp_path / "train.tfrec", tfrecords.kaggle_records(8))
    tfrecords.write(tmp_path / "validation.tfrec", tfrecords.kaggle_records(8, start=8))
    shown = tiles(tmp_path, splits=["val"], classes=["1"])
    assert sorted(tile.name for tile in shown) == ["011.jpg", "015.jpg"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--class", "dogs"], "did you mean dog"),
        (["--split", "fold07"], "fold00"),
        (["--grid", "0x3"], "such as 4x6"),
        (["--output", "grid.txt"], "end it in .png"),
    ],
)
def test_wrong_flags(pets, run, tmp_path, monkeypatch, flags, said):
    monkeypatch.chdir(tmp_path)
    assert said in run("preview", pets.out, *flags, status=2).err
    assert not list(tmp_path.iterdir())


def test_a_bad_image_gets_its_reason_and_the_rest_are_drawn(run, tmp_path):
    records = tfrecords.kaggle_records(4)
    records[1]["image"] = records[1]["image"][:-200]
    printed = run("preview", tfrecords.write(tmp_path / "a", records), "-o", tmp_path / "g.png")
    assert "001.jpg: truncated" in printed.err
    assert "Drew 4 records" in printed.out


def test_augmenting_varies_the_same_records_and_the_seed_fixes_how(pets):
    plain, varied, again = tiles(pets.out), *(tiles(pets.out, augment=True) for _ in range(2))
    assert [tile.name for tile in plain] == [tile.name for tile in varied]
    assert all(a.image != b.image for a, b in zip(plain, varied, strict=True))
    assert varied == again
    assert [t.name for t in tiles(pets.out, seed=1)] != [t.name for t in plain]


def test_show_is_the_commands_grid(pets, run, tmp_path):
    data = foldpack.open(pets.out)
    for keywords, flags in (({}, []), ({"split": 0, "classes": 1}, ["--split", 0, "--class", 1])):
        run("preview", pets.out, "-o", tmp_path / "grid.png", *flags)
        assert np.array_equal(data.show(**keywords), Image.open(tmp_path / "grid.png"))
    assert data.show()._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(foldpack.InputError, match="count can't be 0"):
        data.show(count=0)


def test_a_dataset_shows_itself_in_a_notebook(pets, tmp_path):
    data = foldpack.open(pets.out)
    page = data._repr_html_()
    assert "26 records" in page
    drawn = tfrecords.pixels(base64.b64decode(re.search(r'base64,([^"]+)', page)[1]))
    assert np.abs(drawn - np.array(data.show(), int)).mean() < 3
    assert "<img" not in foldpack.write([{"age": 3}], tmp_path / "numbers")._repr_html_()
    broken = shutil.copytree(pets.out / "v0001", tmp_path / "broken")
    for shard in broken.glob("*.tfrec"):
        shard.unlink()
    assert "is missing" in foldpack.open(broken)._repr_html_()


def test_ids_choose_the_images_and_their_order(pets, run, tmp_path):
    data, ids = foldpack.open(pets.out), ["00020.jpg", "t1.jpg", "00003.jpg"]
    run("preview", pets.out, "--id", *ids, "--grid", "2x2", "-o", tmp_path / "p.png")
    sheet = np.asarray(Image.open(tmp_path / "p.png"))
    assert np.array_equal(sheet, data.show(ids=ids))
    first = np.asarray(data.show(ids=ids[0]))
    assert np.array_equal(sheet[: len(first), : first.shape[1]], first)
    shards = pets.out / "v0001" / "*.tfrec"
    assert "Drew 3 records" in run("preview", shards, "--id", *ids, "-o", tmp_path / "p.png").out
    assert "named nope.jpg" in run("preview", pets.out, "--id", "nope.jpg", status=2).err

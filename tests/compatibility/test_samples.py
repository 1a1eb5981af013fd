"""What each released format stored still opens, verifies and refreshes."""

import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import foldpack
from foldpack.cli import main
from foldpack.records.format.manifest import FORMAT_VERSION
from foldpack.runners import local
from tests.compatibility import make_sample
from tests.support import converting, oracle, scenes
from tests.support.photos import photo

pytestmark = pytest.mark.usefixtures("beams_engine")


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def sample(request, tmp_path):
    name = f"format-{request.param}"
    return Path(shutil.copytree(Path(__file__).with_name(name), tmp_path / name))


def convert(sample):
    with mock.patch.object(local, "LocalRun", converting.InProcess):
        return make_sample.convert(sample, int(sample.name.removeprefix("format-")))


def test_it_verifies(sample):
    for version in ("v0001", "v0002"):
        assert main(["verify", str(sample / "out" / version), "--decode"]) == 0


def test_it_opens_whole(sample):
    data, stored = foldpack.open(sample / "out"), oracle.records(sample / "out" / "v0002")
    assert list(data.classes) == ["cat", "dog", "aardvark"]
    assert data.count() == len(stored) == 17
    for record in data.records("fold00"):
        assert np.array_equal(record["image"], oracle.pixels(stored[record["image_name"]]))
        assert record["age"] == 20 + int(record["image_name"][:2])
    _, val = data.load(val_fold=0, batch_size=32, size=8)
    expected = [r["label"][0] for r in stored.values() if r["split"] == "fold00"]
    assert sorted(next(iter(val))[1].numpy()) == sorted(expected)


def test_it_refreshes_with_its_folds_intact(sample):
    before = oracle.files(sample / "out")
    assert not convert(sample).changed
    (sample / "images" / "new.jpg").write_bytes(photo("new"))
    with (sample / "train.csv").open("a") as table:
        table.write("10.jpg,dog,p5,30\nnew.jpg,cat,p0,50\n")
    result = convert(sample)
    assert (result.version, result.converted) == (3, 2)
    first, second, third = (oracle.splits(sample / "out" / f"v000{n}") for n in (1, 2, 3))
    assert third == second | {"10.jpg": first["10.jpg"], "new.jpg": first["00.jpg"]}
    assert before.items() <= oracle.files(sample / "out").items()
    assert main(["verify", result.path]) == 0


def test_it_refreshes_with_nothing_but_the_output(sample):
    manifest = sample / "out" / "v0002" / "manifest.json"
    manifest.write_text(manifest.read_text().replace("/srv/sample", str(sample)))
    assert not converting.convert(output=sample / "out").changed
    (sample / "images" / "new.jpg").write_bytes(photo("new"))
    with (sample / "train.csv").open("a") as table:
        table.write("new.jpg,cat,p0,50\n")
    result = converting.convert(output=sample / "out")
    assert (result.added, result.converted, result.changed_options) == (1, 1, {})


@pytest.mark.parametrize("sample", [2], indirect=True)
def test_stored_descriptors_still_find_a_new_copy(sample):
    cropped = scenes.EDITS["80% crop"](scenes.scene(2))
    (sample / "images" / "new.jpg").write_bytes(scenes.saved(cropped))
    with (sample / "train.csv").open("a") as table:
        table.write("new.jpg,dog,,50\n")
    copies = (Path(convert(sample).path) / "duplicates.csv").read_text().splitlines()
    assert [line.split(",")[1] for line in copies if ",edited," in line] == ["new.jpg"]


def test_a_refresh_keeps_its_shards_and_their_order(sample):
    def names(file):
        return [record["image_name"] for record in oracle.examples(file)]

    table = sample / "train.csv"
    table.write_text(table.read_text().replace(",p0,20", ",p0,99"))
    result = convert(sample)
    old, new = (sorted(f.glob("*.tfrec")) for f in (sample / "out" / "v0002", Path(result.path)))
    assert (result.relabelled, result.converted) == (1, 0)
    assert sum(not a.samefile(b) for a, b in zip(old, new, strict=True)) == 1
    assert list(map(names, old)) == list(map(names, new))
    assert main(["verify", result.path]) == 0

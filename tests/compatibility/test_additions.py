"""A stored version with each addition of format 2 still opens, verifies and refreshes."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import foldpack
from foldpack.cli import main
from foldpack.records.format.manifest import ADDITIONS
from tests.compatibility import make_additions
from tests.compatibility.make_additions import NAMES, ROWS, SPATIAL
from tests.support import annotated, oracle
from tests.support.converting import convert

pytestmark = pytest.mark.usefixtures("beams_engine")

STORED = Path(__file__).with_name("additions")


def by_name(name, **options):
    records = foldpack.open(STORED / name).records(**options)
    return {record["image_name"]: record for record in records}


def test_each_addition_has_a_sample():
    versions = STORED.parent.glob("*/*/v000?")
    used = {name for version in versions for name in oracle.manifest(version).get("uses", ())}
    assert used == set(ADDITIONS)


@pytest.mark.parametrize("name", SPATIAL)
def test_objects_are_where_they_were_drawn(name):
    classes = foldpack.open(STORED / name).classes
    found = by_name(name, **{} if name == "mask" else {"box_format": "xyxy"})
    for image in annotated.marked_photos(ROWS):
        label = found[image.name]["label"]
        if name == "mask":
            assert np.array_equal(label[..., 0], annotated.class_map(image))
            continue
        assert [classes[n] for n in label["labels"]] == [kind for kind, _ in image.objects]
        for at, (_, box) in enumerate(image.objects):
            assert label["boxes"][at] == pytest.approx(box, abs=1e-4)
            if name == "instances":
                assert np.array_equal(label["masks"][at], annotated.bitmap(box))
            if name == "keypoints":
                assert label["keypoints"][at, :, 0] == pytest.approx(box[::2], abs=1e-4)


def test_scans_have_their_values_and_their_targets():
    found = by_name("scans")
    for number in range(ROWS):
        record = found[f"{number}.png"]
        assert record["image"] == pytest.approx(
            make_additions.scan(number)[::-1] / 4095 * 65535, abs=1
        )
        assert list(record["label"]) == [number / 2, -number / 4]
    train, _ = foldpack.open(STORED / "scans").load(val_fold=0, batch_size=32)
    assert len(next(iter(train))[1]) == ROWS // 2 + 2  # with the extra rows


def test_an_erased_image_stays_out(tmp_path):
    folder = Path(shutil.copytree(STORED, tmp_path / "stored"))
    assert main(["verify", str(folder / "erased")]) == 0
    (folder / "scanned" / "again.png").write_bytes((folder / "scanned" / "0.png").read_bytes())
    with (folder / "scanned" / "train.csv").open("a") as table:
        table.write("again.png,0,0\n")
    assert not convert(
        **make_additions.job(folder, "scale") | {"output": folder / "erased"}
    ).changed


@pytest.mark.parametrize("name", NAMES)
def test_it_verifies_and_refreshes_with_its_folds_intact(name, tmp_path):
    folder = Path(shutil.copytree(STORED, tmp_path / "stored"))
    assert main(["verify", str(folder / name), "--decode"]) == 0
    assert not convert(**make_additions.job(folder, name)).changed
    kept = {file: file.read_bytes() for file in folder.glob("*ed/*.[jp][pn]g")}
    make_additions.write_source(folder, name, ROWS + 1)
    for file, content in kept.items():  # which another library's version would encode otherwise
        file.write_bytes(content)
    result = convert(**make_additions.job(folder, name))
    assert (result.version, result.converted, result.relabelled) == (2, 1, 0)
    assert oracle.splits(STORED / name / "v0001").items() < oracle.splits(result.path).items()
    assert main(["verify", result.path, "--decode"]) == 0

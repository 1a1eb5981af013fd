"""--duplicates edited, through the real graph."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import foldpack
from foldpack.cli import main
from foldpack.planning.duplicates.edited import steps
from foldpack.records import extras
from foldpack.records.errors import DamageError, InputError
from foldpack.runners import package
from tests.support import oracle
from tests.support.converting import convert
from tests.support.scenes import EDITS, scene, shot, write

COPIES = {f"a/copy{n}.jpg": f"a/{n}.jpg" for n in range(len(EDITS))}


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("edited")
    images = {f"{'ab'[n >= 12]}/{n}.jpg": scene(n) for n in range(20)}
    images |= {f"a/copy{n}.jpg": edit(scene(n)) for n, edit in enumerate(EDITS.values())}
    images |= {f"b/shot{n}.jpg": shot(100 + n, 20 + n) for n in range(24)}
    write(folder / "images", images)
    convert(folder / "images", folder / "out", duplicates="edited", workers=2)
    return folder


@pytest.fixture
def folder(converted, tmp_path):
    return Path(shutil.copytree(converted, tmp_path / "copy"))


@pytest.fixture
def described(monkeypatch):
    calls, describe = [], steps.describe
    monkeypatch.setattr(steps, "describe", lambda *given: calls.append(1) or describe(*given))
    return calls


def sets(version):
    table = pd.read_csv(Path(version) / "duplicates.csv")
    return {frozenset(names) for _, names in table.groupby("set")["image_name"]}


def test_copies_share_a_fold_and_a_fixed_cameras_shots_do_not(converted):
    version = converted / "out" / "v0001"
    assert sets(version) == {frozenset(pair) for pair in COPIES.items()}
    splits = oracle.splits(version)
    assert all(splits[copy] == splits[original] for copy, original in COPIES.items())
    assert len({split for name, split in splits.items() if "shot" in name}) == 5
    kinds = pd.read_csv(version / "duplicates.csv").set_index("image_name")["kind"]
    assert (kinds["a/copy0.jpg"], kinds["a/copy1.jpg"]) == ("near", "near")
    manifest = json.loads((version / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["uses"]) == (2, ["edited duplicates"])
    assert any("images look like shots of the same scene" in w for w in manifest["warnings"])
    assert main(["verify", str(version)]) == 0


def test_workers_and_row_order_change_nothing(converted, tmp_path):
    first = converted / "out" / "v0001"
    table = pd.read_csv(first / "folds.csv").drop(columns="fold")[::-1]
    options = {"images": converted / "images", "duplicates": "edited"}
    again = Path(convert(table, tmp_path / "out", workers=3, **options).path)
    assert oracle.files(again / "descriptors") == oracle.files(first / "descriptors")
    with pytest.warns(UserWarning, match="same scene"):
        folded = foldpack.assign_folds(table, **options)
    folds = {name: f"fold0{fold}" for name, fold in folded[["image_name", "fold"]].to_numpy()}
    assert folds == oracle.splits(again) == oracle.splits(first)


def test_a_refresh_describes_only_new_images_even_after_copying_and_pruning(folder, described):
    images, out, options = folder / "images", folder / "moved", {"duplicates": "edited"}
    assert main(["copy", str(folder / "out"), str(out)]) == 0
    before = oracle.splits(out / "v0001")
    (images / "b/15.jpg").unlink()
    write(images, {"b/heir.jpg": EDITS["mirror"](scene(15))})
    second = convert(images, out, keep_versions=1, **options)
    assert oracle.splits(second.path)["b/heir.jpg"] == before["b/15.jpg"]
    assert not (out / "v0001").exists()
    write(images, {"b/late.jpg": EDITS["80% crop"](scene(16))})
    third = convert(images, out, reset="keep_versions", **options)
    assert sets(third.path) == sets(second.path) | {frozenset(("b/16.jpg", "b/late.jpg"))}
    assert not convert(images, out, **options).changed
    assert len(described) == 2
    assert not (out / "_work").exists()
    assert main(["verify", third.path]) == 0


def test_damaged_descriptors_stop_a_refresh_until_they_are_deleted(folder, described):
    smallest = min((folder / "out/v0001/descriptors").glob("*.bin"), key=lambda f: f.stat().st_size)
    smallest.write_bytes(smallest.read_bytes()[::-1])
    write(folder / "images", {"b/new.jpg": scene(50)})
    with pytest.raises(DamageError, match="delete it to have its images described again"):
        convert(folder / "images", folder / "out", duplicates="edited")
    smallest.unlink()
    described.clear()
    result = convert(folder / "images", folder / "out", duplicates="edited")
    assert len(described) == 6
    assert sets(result.path) == sets(folder / "out/v0001")


def test_without_the_extra_the_message_names_it(converted, tmp_path, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install 'foldpack\[audit\]'"):
        convert(converted / "images", tmp_path / "out", duplicates="edited")


def test_descriptors_in_a_bucket_serve_a_refresh(folder, bucket, emulator, described):
    assert main(["copy", str(folder / "out"), f"{bucket}/out"]) == 0
    write(folder / "images", {"b/new.jpg": EDITS["mirror"](scene(18))})
    convert(folder / "images", f"{bucket}/out", duplicates="edited")
    assert b"b/18.jpg" in emulator.files(f"{bucket}/out/v0002")["duplicates.csv"]
    assert len(described) == 1
    assert main(["verify", f"{bucket}/out"]) == 0


def test_dataflows_workers_get_the_search_libraries_only_when_they_need_them():
    added = set(package.requirements(finds_edited=True)) - set(package.requirements())
    pinned = {line.partition("==")[0] for line in added - {"huggingface-hub", "safetensors"}}
    assert pinned == {"faiss-cpu", "opencv-python-headless"}

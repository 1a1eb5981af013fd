"""An option that isn't given keeps the value that the output recorded."""

import json
import shutil

import pandas as pd
import pytest

from foldpack import InputError
from foldpack.arguments import parsed
from foldpack.records.options import DECLARATIONS, Options
from tests.support import oracle
from tests.support.converting import convert
from tests.support.photos import make_set

FIRST = {"size": 16, "preset": "cassava", "shuffle": False, "folds": 2, "keep_versions": 3}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    photos = make_set(tmp_path_factory.mktemp("remembering"), {"cat": 4, "dog": 4})
    photos.convert(**FIRST, max_bad=5, max_changed=5, max_lost=5, retype=True, reassign=True)
    return photos


@pytest.fixture
def out(photos, tmp_path):
    return shutil.copytree(photos.table.parent / "out", tmp_path / "out")


def options_for(out, **given):
    with parsed({"output": out, **given}, None, ()) as arguments:
        return arguments.options


def test_all_is_remembered_but_what_lets_one_run_past_a_guard(photos, out):
    assert options_for(out) == Options.parse(**FIRST, images=photos.images)
    assert not convert(output=out).changed
    assert [file.name for file in (out / "_commits").iterdir()] == ["v0001.json"]


def test_a_given_value_wins_and_each_option_can_be_reset(photos, out):
    assert options_for(out, size=8).images.size == (8, 8)
    assert not options_for(out, preset="kaggle").records.one_hot
    assert options_for(out, split="train=0.5,val=0.5").folds.folds is None
    assert options_for(out, reset="no-shuffle,size").folds.shuffle
    for names in ("all", list(DECLARATIONS)):
        assert options_for(out, reset=names) == Options.parse(reset=names)
    with pytest.raises(InputError, match="did you mean size"):
        options_for(out, reset="sise")


def test_a_run_that_publishes_nothing_is_remembered_too(photos, out, tmp_path):
    moved = shutil.copy(photos.table, tmp_path / "moved.csv")
    assert not convert(moved, out, keep_versions=9).changed
    moved.write_text(moved.read_text().replace("00000.jpg,cat", "00000.jpg,dog"))
    result = convert(output=out)
    assert (result.relabelled, result.converted) == (1, 0)
    assert oracle.manifest(result.path)["given"]["keep_versions"] == 9


def test_an_error_says_which_of_its_flags_are_remembered(out):
    convert(output=out, dali_index=True)
    with pytest.raises(InputError, match="remembers --dali-index: --reset dali-index"):
        options_for(out, compression="gzip")


def test_code_that_a_manifest_names_is_never_run(out, tmp_path):
    (code := tmp_path / "step.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    manifest = oracle.manifest(out / "v0001")
    manifest["given"]["step"] = [{"name": f"{code}:crop", "fingerprint": "1"}]
    (out / "v0001" / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=r"(?s)crop.*give --step again"):
        convert(output=out)
    assert not (tmp_path / "ran").exists()
    assert options_for(out, reset="step").images.step == ()


def test_a_dataframe_must_be_given_again(photos, out):
    convert(pd.read_csv(photos.table), out)
    with pytest.raises(InputError, match=r"give the source.*DataFrame"):
        convert(output=out)


def test_held_out_rows_that_a_release_pooled_stop_the_run(photos, tmp_path):
    rows = pd.read_csv(photos.table).assign(split=["train", "train", "train", "dev"] * 2)
    rows.to_csv(table := tmp_path / "train.csv", index=False)
    first = convert(table, out := tmp_path / "out", images=photos.images, folds=5)
    manifest = oracle.manifest(first.path)
    del manifest["given"]
    (out / "v0001" / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=r"(?s)holds out 2 rows.*--reassign.*--folds 5"):
        convert(output=out)
    assert convert(output=out, folds=5, dry_run=True).ignored_moves == 0
    assert list(oracle.splits(convert(output=out, reassign=True).path).values()).count("dev") == 2

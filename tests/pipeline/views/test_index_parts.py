"""The views, diff and rollback give the same from an index in many parts as from one."""

import shutil
import tempfile

import pandas as pd
import pytest

import foldpack
from tests.support import index_parts
from tests.support.converting import convert
from tests.support.photos import make_set, photo


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Two versions, with rejects, groups, changes, and duplicates that straddle folds."""
    photos = make_set(tmp_path_factory.mktemp("parts"), {"cat": 14, "dog": 9, "owl": 2})

    def refresh():
        table = pd.DataFrame(photos.labels.items(), columns=["image_id", "label"])
        numbers = table["image_id"].str[:5].astype(int)
        table.assign(fold=numbers % 3, patient=numbers % 9).to_csv(photos.table, index=False)
        options = {"fold_column": "fold", "group_column": "patient", "max_bad": "100%"}
        convert(
            photos.table, out, images=photos.images, max_changed="100%", leaks="keep", **options
        )

    out = photos.table.parent / "out"
    refresh()
    for number in range(30, 42):
        photos.add(
            f"{number:05}.jpg", ("cat", "dog")[number % 5 == 0], photo(number // 36, (20, 30))
        )
    for number in range(50, 55):
        photos.add(f"{number:05}.jpg", "cat", b"broken %d" % number)
    for number in range(8):
        photos.add(f"{number:05}.jpg", "dog", photo(f"edited {number}") if number % 2 else None)
    del photos.labels["00009.jpg"]
    refresh()
    return out


@pytest.fixture
def same(run, tmp_path, monkeypatch):
    """Run a command on an output as it is and in parts. What it prints and writes must agree."""

    def outcome(source, words, in_parts):
        shutil.rmtree(work := tmp_path / "work", ignore_errors=True)
        shutil.copytree(source, work / "out")
        monkeypatch.chdir(work)
        for version in work.glob("out/v0*") if in_parts else ():
            index_parts.rewrite(version, 7)
        printed = run(*words).out
        files = [*work.glob("made.*"), *work.glob("made/*.csv")]
        indexes = [pd.read_parquet(path).to_csv() for path in work.glob("out/v0003/*.parquet")]
        return printed, [path.read_bytes() for path in files], indexes

    def check(source, command):
        assert outcome(source, command.split(), False) == outcome(source, command.split(), True)

    return check


@pytest.mark.parametrize(
    "command",
    [
        "diff out/v0001 out",
        "diff out out/v0001 --json",
        "rollback out 1",
        "report out --output made.html",
        "inspect out --json",
        "preview out --output made.png",
        "export out --output made",
    ],
)
def test_a_command_gives_the_same(history, same, command):
    same(history, command)


@pytest.mark.parametrize("command", ["report out --output made.html", "inspect out --json"])
def test_measured_labels_give_the_same(same, tmp_path, command):
    records = [{"image": photo(n), "label": (n * 7 % 30) / 4} for n in range(30)]
    foldpack.write({"train": records[:20], "val": records[20:]}, tmp_path / "measured")
    same(tmp_path / "measured", command)


def test_diff_says_when_it_has_nowhere_for_its_temporary_file(history, run, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert "set TMPDIR" in run("diff", history / "v0001", history, status=1).err

"""A run says what happened, what it ignored, and what it would do."""

import json

import pandas as pd
import pytest

from foldpack.cli import main
from foldpack.records.errors import FoldpackError
from tests.support import commands, oracle
from tests.support.converting import convert
from tests.support.photos import make_set, photo
from tests.support.pictures import saved, scene


@pytest.fixture
def photos(tmp_path):
    return make_set(tmp_path)


def versions(capsys, output):
    """The command's text, and its JSON for the newest version."""
    capsys.readouterr()
    assert main(["versions", str(output), "--json"]) == main(["versions", str(output)]) == 0
    stored, text = capsys.readouterr().out.split("\n", 1)
    return text, json.loads(stored)["versions"][-1]


def test_rows_that_move_in_the_split_column(tmp_path, capsys):
    photos = make_set(tmp_path, {"cat": 40, "dog": 40}, size=(16, 16))
    rows = pd.read_csv(photos.table).assign(part=["train", "val"] * 40)
    job = {"output": tmp_path / "out", "images": photos.images, "split_column": "part"}
    convert(rows, **job)
    rows.loc[rows.index[rows["part"] == "val"][:31], "part"] = "train"
    said = "Ignored: the source gives another split to 31 rows; --reassign follows it"
    for dry_run in (True, False):
        result = convert(rows, **job, dry_run=dry_run)
        assert (result.changed, result.to_json()["ignored_moves"]) == (False, 31)
        assert said in str(result)
        assert "Nothing has changed" not in str(result)
        assert any("31 rows" in w and "--reassign" in w for w in result.warnings)
    assert said in str(convert(rows[:-1], **job))
    text, newest = versions(capsys, tmp_path / "out")
    assert (said in text, newest["ignored_moves"]) == (True, 31)
    followed = convert(rows, **job, reassign=True)
    assert list(oracle.splits(followed.path).values()).count("val") == 9
    assert (followed.ignored_moves, list(followed.changed_options)) == (0, ["--reassign"])


def test_a_rerun_that_resets_the_size(photos, tmp_path, capsys):
    assert photos.convert(size=128).changed_options == {}
    said = "Changed option --size: 128x128 then, not given now"
    assert said in str(photos.convert(reset="size", dry_run=True))
    result = photos.convert(reset="size", keep_versions=1)
    assert said in str(result)
    assert result.to_json()["changed_options"] == {"--size": ("128x128", "not given")}
    text, newest = versions(capsys, tmp_path / "out")
    assert said in text
    assert newest["changed_options"] == {"--size": ["128x128", "not given"]}
    again = photos.convert()
    assert (again.changed_options, str(again).count("\n")) == ({}, 0)


@pytest.mark.parametrize(
    ("options", "grows"),
    [({}, True), ({"encoding": "png"}, True), ({"encoding": "keep"}, False), ({"size": 64}, False)],
)
def test_a_dry_run_foresees_the_size(tmp_path, options, grows):
    photos = make_set(tmp_path, {"cat": 0})
    for number in range(20):
        photos.add(f"{number}.jpg", "cat", saved(scene(240, 180, number), quality=75))
    dry = photos.convert(**options, dry_run=True)
    assert dry.bytes == pytest.approx(photos.convert(**options).bytes, rel=0.05)
    assert "in, about" in str(dry)
    assert ("times as large; --encoding keep stores" in str(dry)) == grows


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (lambda name: photo("placeholder"), "20 images were overwritten with one and the same"),
        (lambda name: photo(f"new {name}"), "20 of version 1's 30 images have other bytes"),
    ],
)
def test_many_edited_images_get_a_warning(photos, content, warning):
    photos.convert()
    photos.add("00029.jpg", "dog", photo("one edit"))
    assert not (dry := photos.convert("out", dry_run=True)).warnings
    assert "To decode: 1 image, and to reuse: 29" in str(dry)
    assert "Decoded" not in str(dry)
    photos.add("00029.jpg", "dog")
    for name in list(photos.labels)[:20]:
        photos.add(name, "cat", content(name))
    flags = {}
    if "overwritten" in warning:
        with pytest.raises(FoldpackError, match="--max-changed 100%"):
            photos.convert()
        flags = {"max_changed": "100%", "leaks": "keep"}
    assert any(said.startswith(warning) for said in photos.convert(**flags).warnings)


def test_folds_says_how_many_rows_are_repeats(tmp_path, capsys):
    rows = "".join(f"{n}.jpg,{n % 2}\n" * 2 for n in range(10))
    (tmp_path / "twice.csv").write_text(f"image,label\n{rows}")
    assert main(["folds", f"{tmp_path}/twice.csv", "--output", f"{tmp_path}/folds.csv"]) == 0
    assert "20 rows, of which 10 only repeat another" in capsys.readouterr().out


def test_an_ascii_terminal_gets_the_summary(tmp_path):
    photos = make_set(tmp_path, {"zoë": 5, "bob": 5})
    words = commands.converting(photos, tmp_path / "out", "--dry-run")
    done = commands.run(*words, env={"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0, done.stderr
    assert "zo\\xeb" in done.stdout


def test_the_summary_says_what_became_of_the_sources_splits_and_where_groups_are_from(tmp_path):
    for number in range(24):
        split, label = ("train", "train", "val")[number % 3], ("cat", "dog")[number % 2]
        (folder := tmp_path / "set" / split / label).mkdir(parents=True, exist_ok=True)
        (folder / f"p{number}_a.jpg").write_bytes(photo(number, (16, 16)))

    def read(**options):
        result = convert(tmp_path / "set", tmp_path / "out", dry_run=True, **options)
        return str(result).splitlines()[1]

    assert read() == "Read labels from folders, splits from folders"
    assert read(folds=2).endswith("; new splits replace its train and val")
    assert read(holdout=0.25).endswith("; new splits replace its train")
    assert read(path_pattern="*/{label}/{group}_*") == "Read labels from paths, groups from paths"

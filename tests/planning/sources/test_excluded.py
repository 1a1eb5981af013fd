"""--exclude leaves rows out, and accounts for them."""

import pandas as pd
import pytest

from foldpack.planning.sources.protocol import SourceSpec
from foldpack.records.errors import InputError
from foldpack.records.options import Options
from tests.support import oracle, tfrecords
from tests.support.converting import convert
from tests.support.sources import read_spec


def read(tmp_path, content):
    (tmp_path / "train.csv").write_text("image,label\na.jpg,x\n=b.jpg,x\n007,y\né.jpg,y\n")
    (tmp_path / "drop.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    options = Options.parse(exclude=tmp_path / "drop.csv")
    source = read_spec(SourceSpec(str(tmp_path / "train.csv"), options, locate=False))
    rows = source.rows[source.rows["reject_kind"] == "excluded"]
    return dict(zip(rows["image_name"], rows["reason"], strict=True)), source.facts.warnings


def test_only_the_lines_marked_yes_count(tmp_path):
    lines = "image_name,finding,exclude\na.jpg,copy,no\n'=b.jpg,leak,yes\n,x,no\n007,unusable,YES\n"
    expected = {"=b.jpg": "left out by drop.csv: leak", "007": "left out by drop.csv: unusable"}
    assert read(tmp_path, lines) == (expected, ())


def test_a_table_that_a_spreadsheet_saved(tmp_path):
    found, _ = read(tmp_path, "Image Name;Exclude\r\né.jpg;TRUE\r\na.jpg;0\r\n".encode("utf-8-sig"))
    assert found == {"é.jpg": "left out by drop.csv"}


def test_a_plain_list_an_empty_one_and_unknown_ids(tmp_path):
    assert read(tmp_path, "image_name,finding,exclude\n") == ({}, ())
    found, [warning] = read(tmp_path, "image_name\na.jpg\nz.jpg\n")
    assert (list(found), warning) == (["a.jpg"], "the source lacks 1 id of drop.csv: z.jpg")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,finding\na.jpg,leak\n", "needs a column image_name"),
        ("image_name,exclude\na.jpg,maybe\n", "row 2 .* 'maybe' under exclude"),
        ("image_name,exclude\na.jpg,no\n,yes\n", "row 3 .* has no image_name"),
        ("image_name\nimages/a.jpg\n", "names no row of this source"),
    ],
)
def test_a_table_that_cannot_be_meant_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_rows_left_out_are_not_bad_and_can_come_back(tmp_path):
    source = tfrecords.write(tmp_path / "a.tfrec", tfrecords.kaggle_records(8))
    out, options = tmp_path / "out", {"folds": 2, "max_bad": 0, "max_changed": "100%"}
    first = oracle.splits(convert(source, out, **options).path)
    gone = sorted(first)[:5]
    pd.DataFrame({"image_name": gone}).to_csv(tmp_path / "drop.csv", index=False)
    second = convert(source, out, exclude=tmp_path / "drop.csv", **options)
    assert sorted(pd.read_csv(f"{second.path}/rejected.csv", dtype=str)["image_name"]) == gone
    assert oracle.splits(second.path).keys() == first.keys() - set(gone)
    assert not convert(source, out, exclude=tmp_path / "drop.csv", **options).changed
    assert oracle.splits(convert(source, out, reset="exclude", **options).path) == first

"""A glob of label tables is one table."""

import pandas as pd
import pytest

from foldpack.planning.sources.protocol import SourceSpec
from foldpack.records.options import Options
from tests.support.sources import check, good, in_one_and_many_tasks, read, refusal, table, touch


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    touch(tmp_path, *(f"data/{name}.jpg" for name in "abcde"))


def test_rows_follow_the_files_names_and_reasons_name_their_lines(tmp_path):
    table(tmp_path, "image,label\na.jpg,cat\n\nb.jpg,dog\nc.jpg,dog\n", "data/day=1/0.csv")
    table(tmp_path, "image,label\n", "data/day=1/1.csv")
    table(tmp_path, "label;image\ncat;d.jpg\ndog;b.jpg\n", "data/day=2/0.csv")
    table(tmp_path, "image,label\ne.jpg,cat,x\n", "data/day=2/1.csv")
    table(tmp_path, b"\0\5", "data/day=2/._1.csv")
    spec = SourceSpec(f"{tmp_path}/data/*/*.csv", Options())
    source = in_one_and_many_tasks(spec, tmp_path / "work", 2)
    assert good(source) == {"a.jpg": "cat", "b.jpg": "dog", "c.jpg": "dog", "d.jpg": "cat"}
    repeat, overfull = source.rows["reason"][4:]
    assert repeat == "it repeats row 4 of data/day=1/0.csv (row 3 of data/day=2/0.csv)"
    assert overfull.endswith("(row 2 of data/day=2/1.csv)")
    assert source.facts.description.endswith("(4 tables)")


def test_parquet_files_of_names(tmp_path):
    for name in "ab":
        pd.DataFrame({"image": [f"{name}.jpg"], "label": [name]}).to_parquet(f"{name}.parquet")
    assert good(read(tmp_path / "*.parquet", images="data")) == {"a.jpg": "a", "b.jpg": "b"}


@pytest.mark.parametrize("call", [read, check])
def test_what_is_not_one_table_of_labels_is_refused(tmp_path, call):
    glob = tmp_path / "data/*.csv"
    assert "no table matches data/*.csv" in refusal(call, glob)
    table(tmp_path, "image,label\n", "data/0.csv")
    assert "data/*.csv has no rows" in refusal(call, glob)
    table(tmp_path, "image,label,xmin,ymin,xmax,ymax\n" + "a.jpg,cat,1,1,5,5\n" * 2, "data/1.csv")
    assert "can't give boxes" in refusal(call, glob, label_kind="boxes")
    table(tmp_path, "image\nb.jpg\n", "data/2.csv")
    assert "data/2.csv has the columns image, and data/1.csv has" in refusal(call, glob)

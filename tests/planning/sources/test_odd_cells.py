"""Columns and cells that aren't what they seem, and small files that unpack without end."""

import gzip
import json
import struct
import zipfile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from foldpack.records.format import framing
from tests.support.examples import serialise
from tests.support.photos import photo
from tests.support.sources import good, parse, read, refusal, rejects, table


def csv(labels, **more):
    images = [f"{n}.jpg" for n in range(len(labels))]
    return pd.DataFrame({"image": images, "choice": labels, **more}).to_csv(index=False)


def test_a_boxs_width_is_not_a_diagnosis(tmp_path):
    boxes = "photo\tage\tx\ty\tdx\tdy\na.jpg\told\t1\t2\t200\t300\nb.jpg\tyoung\t2\t3\t310\t301\n"
    assert "--label-column" in refusal(parse, tmp_path, boxes)
    assert good(parse(tmp_path, "image,dx,x,age\na.jpg,mel,3,50\n")) == {"a.jpg": "mel"}
    assert good(parse(tmp_path, "image,h,w,y\na.jpg,20,24,1\n")) == {"a.jpg": "1"}


def test_label_studios_choices(tmp_path):
    cells = ["Cat", "Guinea pig", json.dumps({"choices": ["Cat", "Guinea pig"]})]
    content = csv(cells, annotator=1, annotation_id=[1, 2, 3], lead_time=2.5, id=[7, 8, 9])
    assert list(map(json.loads, good(parse(tmp_path, content)).values())) == [
        ["Cat"],
        ["Guinea pig"],
        ["Cat", "Guinea pig"],
    ]
    assert rejects(parse(tmp_path, content, label_kind="class")) == {4: "bad_label"}


def test_a_list_of_one_is_that_class(tmp_path):
    source = parse(tmp_path, csv(['["cat"]', "['dog']", "[rare]"]), label_kind="class")
    assert list(good(source).values()) == ["cat", "dog", "[rare]"]


@pytest.mark.parametrize("kind", [None, "class", "multi"])
@pytest.mark.parametrize(
    "cell", ['{"x": 1, "name": "cat"}', "[{'x': 1}]", "[[1, 2], [3, 4]]", r"b'\x00\x80?'", "a\x01b"]
)
def test_structured_cells_are_never_classes(tmp_path, cell, kind):
    assert "structured or binary" in refusal(parse, tmp_path, csv([cell] * 3), label_kind=kind)
    assert rejects(parse(tmp_path, csv(["a", "b", cell]), label_kind=kind)) == {4: "bad_label"}


@pytest.mark.parametrize("flag", ["label_column", "group_column"])
def test_a_binary_column_is_refused(tmp_path, flag):
    frame = pd.DataFrame({"image": ["a.jpg", "b.jpg"], "label": "x", "z": [b"\xff1", b"\xff2"]})
    assert "holds binary data" in refusal(parse, tmp_path, frame.to_parquet(), **{flag: "z"})


@pytest.mark.parametrize("kind", [None, "multi"])
def test_one_hot_bytes_in_a_record_are_refused(tmp_path, kind):
    def record(n):
        values = {"image": photo(n), "label": struct.pack("3f", *(n == hot for hot in range(3)))}
        return framing.frame(serialise({k: ("bytes", [v]) for k, v in values.items()}))

    path = table(tmp_path, b"".join(map(record, range(3))), "a.tfrecords")
    assert "binary data" in refusal(read, path, label_column="label", label_kind=kind)


def test_flags_say_what_blanks_and_minus_ones_mean(tmp_path):
    content = "Path,Rash,Cough\na.jpg,1.0,\nb.jpg,,0.0\nc.jpg,-1.0,1.0\n"
    message = refusal(parse, tmp_path, content, label_kind="multi")
    assert "--blank-means 0 and --minus-one-means 0" in message
    for unsure, last in ((0, ["Cough"]), (1, ["Cough", "Rash"])):
        source = parse(tmp_path, content, label_kind="multi", blank_means=0, minus_one_means=unsure)
        assert list(map(json.loads, good(source).values())) == [["Rash"], [], last]


def test_a_map_from_classes_to_ids(tmp_path):
    content = json.dumps({"pie": ["pie/0", "pie/1"], "soup": ["soup/5"]})
    assert good(parse(tmp_path, content)) == {"pie/0": "pie", "pie/1": "pie", "soup/5": "soup"}


def test_codes_map_to_ids_and_names(tmp_path):
    index = table(tmp_path, '{"1": ["n001", "shark"], "0": ["n002", "carp"]}', "index.json")
    facts = parse(tmp_path, csv(["n001", "n002"]), class_names=index).facts
    assert (facts.declared_classes, facts.declared_in_order) == (("n002", "n001"), True)
    assert facts.class_names == {"n001": "shark", "n002": "carp"}
    numbered = parse(tmp_path, csv(["0", "1"]), class_names=index).facts
    assert numbered.class_names == {"0": "carp", "1": "shark"}


def long_cells(path):
    line = gzip.compress(b"a.jpg," + b"x" * 900_000 + b"\n")
    path.write_bytes(gzip.compress(b"image,label\n") + line * 4000)


def blank_lines(path):
    path.write_bytes(gzip.compress(b"image,label\na.jpg,x\n") + gzip.compress(b"\n" * 10**6) * 4000)


def huge_cell(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/workbook.xml", "<workbook/>")
        book.writestr("xl/sharedStrings.xml", b"x" * (20 << 20))


def shared_value(path, length=900_000, nested=False):
    labels = pa.DictionaryArray.from_arrays([0] * 4000, ["x" * length])
    labels = pa.ListArray.from_arrays(list(range(4001)), labels) if nested else labels
    pq.write_table(pa.table({"label": labels}), path, compression="zstd", store_schema=False)


@pytest.mark.parametrize(
    "make",
    [
        long_cells,
        blank_lines,
        huge_cell,
        shared_value,
        lambda path: shared_value(path, nested=True),
    ],
)
def test_a_small_file_that_unpacks_to_gigabytes_is_refused(tmp_path, make):
    make(tmp_path / "table")
    assert "times their size" in refusal(read, tmp_path / "table", locate=False)

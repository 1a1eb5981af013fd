"""Every ordinary form of a table reads as the clean file does."""

import csv
import gzip
import io
import json
import random
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldpack.planning.sources import SourceSpec, read_cells
from foldpack.planning.sources.table_formats.parquet import spill
from foldpack.records.errors import InputError
from foldpack.records.options import Options
from tests.support.sources import good, parse, read, refusal, rejects, scanned, table, touch

CLEAN = "image_id,label\na.jpg,café\nb.jpg,big dog\nc.jpg,café\n"
EXPECTED = {"a.jpg": "café", "b.jpg": "big dog", "c.jpg": "café"}
BODY = CLEAN.partition("\n")[2]
OBJECTS = [{"image": name, "label": label} for name, label in EXPECTED.items()]


def zipped(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


SHEET = [["image", "label"], *map(list, EXPECTED.items())]
FORMS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": "image_id,label\n" + BODY.replace("\n", ",\n"),
    "space after commas": CLEAN.replace(",", ", "),
    "single quotes": "".join("'" + line.replace(",", "','") + "'\n" for line in CLEAN.splitlines()),
    "blank rows": CLEAN.replace("\n", "\n\n,\n  \n"),
    "title": "Labels, as of March\n\n" + CLEAN,
    "padded title": "My labels,\n,\n" + CLEAN,
    "export details": "Name,Pets\nExported,2024-01-01\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "commented header": "# " + CLEAN,
    "other case": "Image ID,LABEL\n" + BODY,
    "unusual names": "Bild,Tierart\n" + BODY,
    "header twice": CLEAN.replace("b.jpg", "image_id,label\nb.jpg"),
    "pandas index": pd.DataFrame(OBJECTS).to_csv(),
    "pandas without names": pd.DataFrame(SHEET[1:]).to_csv(),
    "r row names": '"image","label"\n'
    + "".join(f"{i},{r}\n" for i, r in enumerate(BODY.splitlines())),
    "no header": BODY,
    "no header under a title": "My labels\n" + BODY,
    "space list": BODY.replace(",", " "),
    "gzip": gzip.compress(CLEAN.encode()),
    "zip": zipped(train=CLEAN),
    "json lines": "".join(json.dumps(item) + "\n\n" for item in OBJECTS),
    "json list": json.dumps(OBJECTS, indent=2),
    "json map": json.dumps(EXPECTED),
    "parquet": pd.DataFrame(OBJECTS).to_parquet(),
    "xlsx": workbook(data=SHEET),
    "xlsx after notes": workbook(notes=[["Read me"]], data=[[], *([None, *r] for r in SHEET)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_rows_of_the_clean_file(tmp_path, form):
    source = parse(tmp_path, FORMS[form])
    assert good(source) == EXPECTED
    assert len(source.rows) == 3
    assert not source.facts.warnings


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a.jpg,3\nb.jpg,4\n", {"a.jpg": "3", "b.jpg": "4"}),
        ("a.jpg 3\nb.jpg  4\n", {"a.jpg": "3", "b.jpg": "4"}),
        ("a.jpg,3\n", {"a.jpg": "3"}),
        ("my cat.jpg 3\nb, too.jpg 4\n", {"my cat.jpg": "3", "b, too.jpg": "4"}),
        ("3 a.jpg\n3 b.jpg\n", {"a.jpg": "3", "b.jpg": "3"}),
        ("cat,a.jpg\ndog,b.jpg\n", {"a.jpg": "cat", "b.jpg": "dog"}),
        ("alpha,cat\nbeta,dog\n", {"alpha": "cat", "beta": "dog"}),
        ("x1 3\nx2 4\n", {"x1": "3", "x2": "4"}),
        ("x1,photo\nx2,sketch\n", {"x1": "photo", "x2": "sketch"}),
        ("a,cat\nb.jpg,cat\nc.jpg,dog\n", {"a": "cat", "b.jpg": "cat", "c.jpg": "dog"}),
        ("a,big dog\nb,old cat\n", {"a": "big dog", "b": "old cat"}),
        ("a.jpg,label\nb.jpg,image\n", {"a.jpg": "label", "b.jpg": "image"}),
        ("#1.jpg,3\n#2.jpg,4\n", {"#1.jpg": "3", "#2.jpg": "4"}),
    ],
)
def test_without_a_header_the_first_row_is_kept(tmp_path, content, expected):
    assert good(parse(tmp_path, content)) == expected


def test_a_leading_split_is_understood_without_a_header(tmp_path):
    source = parse(tmp_path, "TRAIN,a.jpg,cat\nVALIDATION,b.jpg,dog\nTEST,c.jpg,cat\n")
    assert good(source) == {"a.jpg": "cat", "b.jpg": "dog", "c.jpg": "cat"}
    assert source.rows.given_split.tolist() == ["train", "val", "test"]


def test_a_bare_list_of_names(tmp_path):
    source = parse(tmp_path, "my cat.jpg\nb.jpg\n", label_kind="none")
    assert good(source) == {"my cat.jpg": "", "b.jpg": ""}


def test_a_count_line_and_a_header_one_name_short(tmp_path):
    content = "3\nBald Smiling Young \n01.jpg -1  1  1\n02.jpg -1 -1  1\n03.jpg  1 -1 -1\n"
    smiling = parse(tmp_path, content, label_column="Smiling")
    assert good(smiling) == {"01.jpg": "1", "02.jpg": "0", "03.jpg": "0"}
    assert not smiling.facts.warnings
    every = parse(tmp_path, content)
    assert every.facts.annotation.name == "multi"
    assert every.rows.label.tolist() == ['["Smiling", "Young"]', '["Young"]', '["Bald"]']
    assert "count 9" in refusal(parse, tmp_path, "9" + content[1:])


def test_rows_are_numbered_as_an_editor_shows_them(tmp_path):
    path = table(tmp_path, 'Title\n\nimage,label,note\na.jpg,cat,"two\nlines"\n\nb.jpg,,\n007,x,\n')
    assert read(path, locate=False).rows.row.tolist() == [4, 7, 8]
    cells = read_cells(SourceSpec(str(path), Options()))
    assert cells.index.name == "row"
    assert cells.to_dict("index") == {
        4: {"image": "a.jpg", "label": "cat", "note": "two\nlines"},
        7: {"image": "b.jpg", "label": "", "note": ""},
        8: {"image": "007", "label": "x", "note": ""},
    }


def test_stray_lines_are_rejected_and_not_misread(tmp_path):
    source = parse(tmp_path, "image,label\na.jpg,1\nb.jpg,0,1\n,1\nc.jpg,0\nTotal,2\n")
    assert good(source) == {"a.jpg": "1", "c.jpg": "0"}
    assert rejects(source) == {3: "bad_row", 4: "blank_id", 6: "bad_row"}


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1251", ["кот", "пёс"]),
        ("cp1252", ["chèvre", "5 µm"]),
        ("cp932", ["良品", "不良品"]),
        ("utf-16", ["café", "tea"]),
        ("utf-16-le", ["cat", "dog"]),
        ("utf-16-be", ["cat", "dog"]),
    ],
)
def test_another_encoding_is_named_and_never_guessed(tmp_path, encoding, labels):
    content = "".join(f"{i}.jpg,{labels[i % 2]}\n" for i in range(20)).encode(encoding)
    assert "--table-encoding" in refusal(parse, tmp_path, content)
    assert set(good(parse(tmp_path, content, table_encoding=encoding)).values()) == set(labels)


def test_an_accent_far_down_is_shown(tmp_path):
    content = "".join(f"{i}.jpg,tea\n" for i in range(12_000)) + "z.jpg,café\n"
    assert r"z.jpg,caf\xe9" in refusal(parse, tmp_path, content.encode("cp1252"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("image,label\n", "has no rows"),
        ("image,label\na.jpg,cat\nb.j", "ends in the middle of line 3"),
        ('image,label\na.jpg,cat\nb.jpg,"do', "opens a quote in line 3"),
        ('image,label\na.jpg,"5\nb.jpg,6\nc.jpg,7"\n', "opens a quote in line 2"),
        ('id,label,note\n1,cat,"a\n2,dog,b\n3,fox,"c"\n4,cat,d\n', "opens a quote in line 2"),
        ('id,label,note\nx1,"cat,a\nx2,"dog",b\nx3,fox,c\n', "opens a quote in line 2"),
        (CLEAN + "\0" * 500, "half-written"),
        (CLEAN.encode() + b"d.jpg,caf\xe9\n", "isn't whole UTF-8 text"),
        (FORMS["gzip"][:-12], "cut short"),
        (FORMS["parquet"][:-30], "cut short"),
        (FORMS["xlsx"][:-300], "cut short"),
        (FORMS["json lines"][:-9], "isn't valid JSON in line 5"),
        ('{"a.jpg": "cat", "a.jpg": "dog"}', "has two values"),
        ('{"images": [{"id": 1}], "annotations": [{"id": 1}]}', "isn't a table"),
        (zipped(a=CLEAN, b=CLEAN), "unpack it first"),
        (workbook(first=SHEET, second=SHEET), "--sheet: first, second"),
        (random.Random(0).randbytes(4000), "isn't a table"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_an_unusable_file_says_why(tmp_path, content, message):
    assert message in refusal(parse, tmp_path, content)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("row", range(3))
@pytest.mark.parametrize("column", range(2))
def test_a_stray_quote_is_found_wherever_it_is(tmp_path, separator, row, column):
    cells = [line.split(",") for line in BODY.splitlines()]
    cells[row][column] = '"' + cells[row][column]
    content = "".join(separator.join(line) + "\n" for line in [["image", "label"], *cells])
    assert f"opens a quote in line {row + 2}" in refusal(parse, tmp_path, content)


def test_prose_may_span_lines(tmp_path):
    content = 'id,label,note\n1,cat,"Seen twice:\nsmall, grey, ""shy"""\n2,dog,\n'
    assert good(parse(tmp_path, content)) == {"1": "cat", "2": "dog"}


def test_nan_in_json_is_a_blank(tmp_path):
    content = '{"image": "a.jpg", "label": NaN}\n{"image": "b.jpg", "label": 1}\n'
    source = parse(tmp_path, content)
    assert (good(source), rejects(source)) == ({"b.jpg": "1"}, {1: "blank_label"})


def test_a_last_label_that_looks_cut_is_refused(tmp_path):
    content = "image,label\na.jpg,cat\nb.jpg,ca"
    assert "'cat' cut short" in refusal(parse, tmp_path, content)
    assert good(parse(tmp_path, content + "\n"))["b.jpg"] == "ca"


def test_a_wrong_path_suggests_the_right_one(tmp_path):
    table(tmp_path, CLEAN)
    assert "did you mean train.csv?" in refusal(read, tmp_path / "trian.csv")


def test_a_sheet_can_be_named_and_its_numbers_are_whole(tmp_path):
    content = workbook(first=SHEET, second=[["id", "label"], [17, 3], [18, 4.0]])
    assert good(parse(tmp_path, content, sheet="second")) == {"17": "3", "18": "4"}
    assert "did you mean second?" in refusal(parse, tmp_path, content, sheet="secnd")


@pytest.mark.parametrize("form", ["bom", "json lines", "parquet", "xlsx"])
def test_limits_hold_in_every_format(tmp_path, form):
    assert "--max-rows" in refusal(parse, tmp_path, FORMS[form], max_rows=2)
    assert "--max-cell-length" in refusal(parse, tmp_path, FORMS[form], max_cell_length=6)
    assert good(parse(tmp_path, FORMS[form], max_rows=3, max_cell_length=8)) == EXPECTED


def test_an_endless_line_and_a_boundless_sheet_are_refused(tmp_path):
    endless = gzip.compress(b"image,label\n" + b"a" * (30 << 20), 1)
    assert "characters in row 2" in refusal(parse, tmp_path, endless)
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "image", "stray"
    book.save(tmp_path / "wide.xlsx")
    assert "XFD1048576" in refusal(read, tmp_path / "wide.xlsx")


def spilled(tmp_path, frame, **flags):
    spill(frame, path := str(tmp_path / "scratch" / "frame.parquet"))
    return read(path, **{"locate": False, **flags})


def test_a_dataframe_of_any_types(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    touch(tmp_path, "im/a.jpg", "im/b.jpg", "im/c.jpg")
    frame = pd.DataFrame(
        {
            "path": [Path("im/a.jpg"), Path("im/b.jpg"), tmp_path / "im/c.jpg"],
            "label": pd.Categorical([1.0, 2.0, None]),
            7: np.array([0.1, 2, 3], np.float32),
            "whole": [1.0, 2.0, 3.0],
            "count": pd.array([1, None, 3], "Int64"),
            "mixed": [1, "two", object()],
            "day": pd.to_datetime(["2024-01-02", None, None]),
        },
        index=[5, 5, 2],
    )
    source = spilled(tmp_path, frame, locate=True, keep_columns="7,whole,count,mixed,day")
    assert good(source) == {"im/a.jpg": "1", "im/b.jpg": "2"}
    assert rejects(source) == {3: "blank_label"}
    assert [f.dtype for f in source.facts.kept] == ["float", "float", "float", "bytes", "bytes"]
    assert source.rows.filter(like="kept:").iloc[0].tolist() == [0.1, 1.0, 1.0, "1", "2024-01-02"]


@pytest.mark.parametrize("name", ["image_id", None])
def test_a_dataframe_with_ids_in_its_index_and_lists(tmp_path, name):
    index = pd.Index(["007", "008", "009"], name=name)
    frame = pd.DataFrame({"labels": [["a b", "c"], np.array(["c"]), ()]}, index=index)
    assert good(spilled(tmp_path, frame)) == {"007": '["a b", "c"]', "008": '["c"]', "009": "[]"}


def test_errors_call_a_dataframe_by_that_name(tmp_path):
    assert "the DataFrame has no rows" in refusal(spilled, tmp_path, pd.DataFrame())


WORDS = st.text("abcXYZéß猫 ,;|\"'#%_-", min_size=1, max_size=8).map(
    lambda w: "q" + " ".join(w.split())
)


@settings(max_examples=150)
@given(
    rows=st.dictionaries(WORDS, WORDS, min_size=1, max_size=8),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    title=st.sampled_from(["", "My labels\n\n"]),
    extension=st.sampled_from([".jpg", ""]),
    step=st.sampled_from([1, -1]),
)
def test_what_a_csv_writer_writes_is_read_back(
    tmp_path_factory, rows, separator, quoting, line_end, encoding, title, extension, step
):
    rows = {name + extension: label for name, label in rows.items()}
    text = io.StringIO(newline="")
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=line_end)
    writer.writerows(row[::step] for row in [("image", "label"), *rows.items()])
    content = (title + text.getvalue()).encode(encoding)
    assert good(scanned(table(tmp_path_factory.getbasetemp(), content), label_kind="class")) == rows


@settings(max_examples=40)
@given(
    rows=st.dictionaries(WORDS, st.integers(0, 9).map(str) | WORDS, min_size=2, max_size=8),
    form=st.sampled_from(["json lines", "parquet", "xlsx"]),
)
def test_what_other_writers_write_is_read_back(tmp_path_factory, rows, form):
    frame = pd.DataFrame({"Label": rows.values(), "ID": rows.keys()})
    content = {
        "json lines": lambda: frame.to_json(orient="records", lines=True),
        "parquet": frame.to_parquet,
        "xlsx": lambda: workbook(data=[list(frame), *frame.to_numpy().tolist()]),
    }[form]()
    assert good(scanned(table(tmp_path_factory.getbasetemp(), content), label_kind="class")) == rows


def test_damaged_tables_are_read_or_refused_without_a_traceback(tmp_path):
    chance = random.Random(0)
    seeds = [f if isinstance(f, bytes) else f.encode() for f in FORMS.values()]
    seeds += [b"image,a,b\nx.jpg,0,1\ny.jpg,1,0\n", b"id,labels,kfold\n1,\"['a']\",0\n2,[],1\n"]
    pieces = [*(bytes([b]) for b in b"\",;\t\n\r\0 []{}#'\\.-1\xff"), b"\xff\xfe", b"sep=", b".jpg"]
    touch(tmp_path, *EXPECTED)
    outcomes = set()
    for _ in range(700):
        data = bytearray(chance.choice(seeds))
        for _ in range(chance.randint(1, 5)):
            at = chance.randrange(len(data) + 1)
            data[at : at + chance.choice([0, 1, 1, 9, 999])] = chance.choice([b"", *pieces])
        kind = chance.choice([None, None, "multi", "regression", "none"])
        try:
            (read if chance.random() < 0.3 else scanned)(
                table(tmp_path, bytes(data)), label_kind=kind
            )
            outcomes.add("read")
        except InputError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}

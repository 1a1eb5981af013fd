"""Columns, labels, repeats, splits and kept columns."""

import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldpack.records.format.manifest import Feature
from tests.support.sources import good, parse, read, refusal, rejects, warnings


def labelled(folder, labels, **flags):
    lines = "".join(f"{i}.jpg\t{label}\n" for i, label in enumerate(labels))
    return parse(folder, "image\tlabel\n" + lines, **flags)


def labels_of(source):
    return list(good(source).values())


def test_zeros_are_kept_and_no_word_is_missing(tmp_path):
    source = parse(tmp_path, "id,label\n007,20\n008,cat\n009,NA\n010,None\n")
    assert good(source) == {"007": "20", "008": "cat", "009": "NA", "010": "None"}
    assert source.facts.description == "images from column id, labels from column label"


def test_spellings_of_one_class(tmp_path):
    cells = [
        "3",
        "3.0",
        "3.000e+00",
        "cat",
        "cat ",
        "Cat",
        "007",
        "1e5",
        "=1+1",
        "'=1+1",
        "<script>",
    ]
    source = labelled(tmp_path, cells)
    assert labels_of(source) == [
        *"333",
        "cat",
        "cat",
        "Cat",
        "007",
        "1e5",
        "=1+1",
        "=1+1",
        "<script>",
    ]
    assert "'Cat' and 'cat'" in warnings(source)


def test_a_blank_label_or_a_spreadsheet_error_is_rejected_with_its_row(tmp_path):
    source = labelled(tmp_path, ["cat", "", "#N/A", "dog"])
    assert rejects(source) == {3: "blank_label", 4: "bad_label"}


@pytest.mark.parametrize("stray", ["NaN", "-1", "?"])
def test_a_stray_among_numbers_is_pointed_out(tmp_path, stray):
    assert repr(stray) in warnings(labelled(tmp_path, [0, 1, 2, 0, 1, 2, stray]))


@pytest.mark.parametrize("separator", [" ", "|", ";", ",", ", "])
def test_lists_need_the_kind(tmp_path, separator):
    cells = ["a", "b", f"b{separator}a"]
    assert "--label-kind multi" in refusal(labelled, tmp_path, cells)
    assert labels_of(labelled(tmp_path, cells, label_kind="multi")) == [
        '["a"]',
        '["b"]',
        '["a", "b"]',
    ]
    assert labels_of(labelled(tmp_path, cells, label_kind="class")) == cells


def test_spaces_belong_to_a_class_beside_another_separator(tmp_path):
    source = labelled(tmp_path, ["No Finding", "Mass|Nodule"], label_kind="multi")
    assert labels_of(source) == ['["No Finding"]', '["Mass", "Nodule"]']
    assert "--label-separator" in refusal(labelled, tmp_path, ["a,b", "a|b"], label_kind="multi")
    assert labels_of(labelled(tmp_path, ["a,b+c"], label_separator="+")) == ['["a,b", "c"]']


def test_bracketed_lists_and_vectors(tmp_path):
    source = labelled(tmp_path, ["['b', 'a c']", '["a c"]', "[]", "[1 2]", "[x, y]"])
    expected = [["a c", "b"], ["a c"], [], ["1", "2"], ["x", "y"]]
    assert list(map(json.loads, labels_of(source))) == expected
    assert labels_of(labelled(tmp_path, ["[0, 1, 0]", "[1. 0. 0.]"])) == ["1", "0"]


def test_measurements_need_the_kind(tmp_path):
    assert "--label-kind regression" in warnings(labelled(tmp_path, [1, 17, 38, 63, 100]))
    assert not labelled(tmp_path, [1, 17, 38, 63, 100], label_kind="class").facts.warnings
    assert not labelled(tmp_path, list(range(1, 101)) * 2).facts.warnings
    assert "--label-kind regression" in refusal(labelled, tmp_path, [0.5, 2, 3])


@pytest.mark.parametrize(
    ("cells", "flags", "expected"),
    [
        (["1", "2.5", "-1e3", "\u22122"], {}, [1, 2.5, -1000, -2]),
        (["1,5", "1,234", "1.234,5", "1\xa0234,5"], {}, [1.5, 1.234, 1234.5, 1234.5]),
        (["1,234", "1,234.5"], {}, [1234, 1234.5]),
        (["1,234"], {"decimal_mark": "comma"}, [1.234]),
        (["1,234"], {"decimal_mark": "point"}, [1234]),
        (["1", "nan", "inf", "1e39", "5 kg", "1_0"], {}, [1]),
    ],
)
def test_regression(tmp_path, cells, flags, expected):
    source = labelled(tmp_path, cells, label_kind="regression", **flags)
    assert labels_of(source) == [repr(float(number)) for number in expected]


@pytest.mark.parametrize("cells", [["1,234", "5"], ["1,5", "2.5"], ["1,5", "1.234"]])
def test_an_unclear_decimal_mark_is_not_guessed(tmp_path, cells):
    assert "--decimal-mark" in refusal(labelled, tmp_path, cells, label_kind="regression")


def test_a_measurement_is_the_only_column_of_numbers(tmp_path):
    content = "image,remark,score\na.jpg,checked,1.5\n"
    assert good(parse(tmp_path, content, label_kind="regression")) == {"a.jpg": "1.5"}


def test_decimal_commas_without_a_header(tmp_path):
    source = parse(tmp_path, "a.jpg;1,5\nb.jpg;2,25\n", label_kind="regression")
    assert good(source) == {"a.jpg": "1.5", "b.jpg": "2.25"}


def test_one_hot_columns_become_one_class(tmp_path):
    content = "image,dog,cat,fox,kfold,notes\na.jpg,1,0,0,0,\nb.jpg,0,1.0,0,1,\nc.jpg,0,0,0,1,\n"
    source = parse(tmp_path, content)
    assert good(source) == {"a.jpg": "dog", "b.jpg": "cat"}
    assert source.facts.declared_classes == ("dog", "cat", "fox")
    assert rejects(source) == {4: "blank_label"}
    multi = parse(tmp_path, content, label_kind="multi", label_column=["dog", "cat"])
    assert labels_of(multi) == ['["dog"]', '["cat"]', "[]"]


def test_one_hot_columns_without_a_header_are_numbered_from_zero(tmp_path):
    source = parse(tmp_path, "a.jpg 0 1 0\nb.jpg 1 0 0\n")
    assert good(source) == {"a.jpg": "1", "b.jpg": "0"}
    assert source.facts.declared_classes == ("0", "1", "2")


def test_one_slip_does_not_make_one_hot_columns_multi_label(tmp_path):
    rows = "".join(f"{i}.jpg,{i % 2},{1 - i % 2}\n" for i in range(200))
    source = parse(tmp_path, f"image,dog,cat\n{rows}z.jpg,1,1\n")
    assert (source.facts.annotation.name, rejects(source)) == ("class", {202: "bad_label"})


def test_minus_one_beside_zero_is_not_taken_for_zero(tmp_path):
    source = parse(tmp_path, "image,a,b\nx.jpg,1,0\ny.jpg,1,-1\nz.jpg,1,\n", label_kind="multi")
    assert rejects(source) == {3: "bad_label", 4: "blank_label"}


@pytest.mark.parametrize(
    ("content", "parts"),
    [
        ("image,label,class\na.jpg,1,cat\n", ["label ('1'), class ('cat')", "--label-column"]),
        ("image,label,label\na.jpg,1,2\n", ["label ('1'), label (2) ('2')", "--label-column"]),
        ("image,colour,size\na.jpg,red,big\n", ["colour ('red'), size ('big')", "--label-column"]),
        ("left,right,label\na.jpg,b.jpg,1\n", ["left ('a.jpg'), right", "--image-column"]),
        ("image_id,mask,label\na,m/a.png,1\n", ["mask", "image_id", "--image-column"]),
        ("image,a,b,note\nx.jpg,0,1,ok\n", ["note ('ok'), a ('0')", "once for each column"]),
        ("image,kfold\na.jpg,0\n", ["no label column", "--label-kind none"]),
    ],
)
def test_doubtful_columns_are_listed_with_the_flag(tmp_path, content, parts):
    message = refusal(parse, tmp_path, content)
    assert all(part in message for part in parts), message


def test_a_flag_names_a_column_in_any_case_or_by_number(tmp_path):
    content = "image,Colour,Size\na.jpg,red,big\n"
    assert good(parse(tmp_path, content, label_column="colour")) == {"a.jpg": "red"}
    assert good(parse(tmp_path, "a.jpg,red,big\n", label_column=3)) == {"a.jpg": "big"}
    assert "did you mean Colour?" in refusal(parse, tmp_path, content, label_column="Color")


def test_unused_fold_and_group_columns_are_pointed_out(tmp_path):
    content = (
        "image,label,kfold,patient_id\na.jpg,0,0,7\nb.jpg,1,1.0,7.0\nc.jpg,1,-1,\nd.jpg,1,x,7\n"
    )
    assert "--fold-column kfold" in warnings(plain := parse(tmp_path, content))
    assert list(good(plain, "group").values()) == ["7", "7", "", "7"]
    cases = parse(tmp_path, content.replace("patient", "case"))
    assert "--group-column case_id" in warnings(cases)
    source = parse(tmp_path, content, fold_column="kfold", group_column="patient_id")
    assert list(good(source, "given_split").values()) == ["fold00", "fold01", ""]
    assert list(good(source, "group").values()) == ["7", "7", ""]
    assert (rejects(source), warnings(source)) == ({5: "bad_split"}, "")


def test_split_columns(tmp_path):
    content = "image,label,part,fold\na.jpg,0,Valid,2\nb.jpg,1,Test,\nc.jpg,1,../Public Test,-1\n"
    source = parse(tmp_path, content, split_column="part")
    assert source.rows.given_split.tolist() == ["val", "test", "public_test"]
    source = parse(tmp_path, content, split_column="part", fold_column="fold")
    assert source.rows.given_split.tolist() == ["fold02", "test", "public_test"]
    assert "--fold-column" in refusal(parse, tmp_path, content, split_column="fold")
    switch = "name,label,is_valid\na.jpg,0,False\nb.jpg,1,True\n"
    assert parse(tmp_path, switch, split_column="is_valid").rows.given_split.tolist() == [
        "train",
        "val",
    ]
    assert labelled(tmp_path, ["train", "train"]).rows.given_split.tolist() == ["", ""]


REPEATS = "image,label\na.jpg,cat\nb.jpg,cat\na.jpg,cat\nb.jpg,dog\n"


def test_the_same_id_twice(tmp_path):
    source = parse(tmp_path, REPEATS)
    assert rejects(source) == {3: "conflict", 4: "repeat", 5: "conflict"}
    assert "'cat' in row 3, 'dog' in row 5" in source.rows.reason[1]
    merged = parse(tmp_path, REPEATS, label_kind="multi")
    assert good(merged) == {"a.jpg": '["cat"]', "b.jpg": '["cat", "dog"]'}
    assert rejects(merged) == {4: "repeat", 5: "repeat"}


def test_a_row_per_label_is_not_split_at_spaces_on_a_guess(tmp_path):
    content = REPEATS.replace("dog", "big dog")
    assert "--label-separator" in refusal(parse, tmp_path, content, label_kind="multi")
    assert good(parse(tmp_path, content, label_separator="|"))["b.jpg"] == '["big dog", "cat"]'


def test_one_id_in_two_splits_is_a_conflict(tmp_path):
    source = parse(tmp_path, "TRAIN,a.jpg,cat\nTEST,a.jpg,cat\nTEST,b.jpg,cat\n")
    assert rejects(source) == {1: "conflict", 2: "conflict"}


@settings(max_examples=40)
@given(
    rows=st.lists(
        st.tuples(st.sampled_from("abcd"), st.sampled_from(["1", "1.0", "2", ""])), max_size=9
    ),
    kind=st.sampled_from(["class", "multi", "regression"]),
    chance=st.randoms(),
)
def test_every_row_is_accounted_for_in_any_order(tmp_path_factory, rows, kind, chance):
    def result():
        content = "image,label\n" + "".join(f"{name}.jpg,{label}\n" for name, label in rows)
        source = parse(tmp_path_factory.getbasetemp(), content, label_kind=kind)
        assert source.rows.image_name.tolist() == [f"{name}.jpg" for name, _ in rows]
        return good(source), sorted(rejects(source).values())

    rows.append(("z", "3"))
    first = result()
    chance.shuffle(rows)
    assert result() == first


@pytest.mark.parametrize(
    ("cells", "dtype", "expected"),
    [
        (["1", "2.5", ""], "float", [1.0, 2.5, math.nan]),
        (["1", "2", "NA"], "float", [1.0, 2.0, math.nan]),
        (["1", "2", "#DIV/0!"], "float", [1.0, 2.0, math.nan]),
        (["1,5", "2", "3"], "float", [1.5, 2.0, 3.0]),
        (["1", "-2", "9007199254740993"], "int64", [1, -2, 9007199254740993]),
        (["True", "false", "TRUE"], "int64", [1, 0, 1]),
        (["007", "8", "9"], "bytes", ["007", "8", "9"]),
        (["123456789", "", "1"], "bytes", ["123456789", "", "1"]),
        (["male", "", "NA"], "bytes", ["male", "", "NA"]),
    ],
)
def test_a_kept_column_has_one_type(tmp_path, cells, dtype, expected):
    content = "image;label;x\n" + "".join(f"{i}.jpg;0;{cell}\n" for i, cell in enumerate(cells))
    source = parse(tmp_path, content, keep_columns="x")
    assert source.facts.kept == (
        Feature("x", "x", dtype, (), "text" if dtype == "bytes" else None),
    )
    assert repr(source.rows["kept:x"].tolist()) == repr(expected)


def test_a_kept_column_may_not_hide_a_feature(tmp_path):
    content = "image,label,height\na.jpg,0,180\n"
    assert "rename the column" in refusal(parse, tmp_path, content, keep_columns="height")


@pytest.mark.parametrize(
    ("name", "flags", "rows", "classes"),
    [
        ("cassava_train", {}, 21_397, 5),
        ("isic2020_train", {"label_column": "target"}, 33_126, 2),
        ("plant_pathology_2020_train", {}, 1_821, 4),
        ("plant_pathology_2021_train", {"label_kind": "multi"}, 18_632, 6),
        (
            "pawpularity_train_5folds",
            {"label_column": "Pawpularity", "label_kind": "regression"},
            9_912,
            100,
        ),
        ("dog_breed_labels_first300", {}, 300, 105),
        ("gtsrb_GT-final_test_semicolon", {}, 12_630, 43),
    ],
)
def test_public_tables(shared_data, name, flags, rows, classes):
    source = read(shared_data / "labels" / f"{name}.csv", locate=False, **flags)
    labels = labels_of(source)
    assert len(labels) == len(source.rows) == rows
    if source.facts.annotation.name == "multi":
        labels = [label for cell in labels for label in json.loads(cell)]
    assert len(set(labels)) == classes
    if name.startswith("isic"):
        assert labels.count("1") == 584
    assert ("--fold-column kfold" in warnings(source)) == name.startswith("paw")
    assert (source.facts.group_columns == ("patient_id",)) == name.startswith("isic")
    assert len(source.facts.warnings) == name.startswith("paw")


def test_the_public_cassava_classes_and_their_names(shared_data):
    [names] = (shared_data / "labels").glob("cassava*_map.json")
    source = read(shared_data / "labels" / "cassava_train.csv", locate=False, class_names=names)
    assert source.rows.label.value_counts().sort_index().tolist() == [1087, 2189, 2386, 13158, 2577]
    assert source.facts.class_names == json.loads(names.read_text())

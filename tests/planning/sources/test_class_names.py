"""--class-names, in the forms that people have. A name on the wrong id is the fault to fear."""

import random

import pytest

from foldpack.records.errors import InputError
from tests.support.sources import parse, refusal, table

PAIRS = "0,cat\n1,big dog\n2,fox\n"
MAP = '{"0": "cat", "1": "big dog", "2": "fox"}'
FORMS = [
    MAP,
    f"```json\n{MAP}\n```\n",
    f"// exported today\n{MAP}",
    MAP.replace("}", ",}"),
    MAP.replace("}", ', "remarks": "checked"}'),
    f'{{"model_type": "vit", "id2label": {MAP}}}',
    "{0: 'cat',\n 1: 'big dog',\n 2: 'fox'}",
    '{"0": ["n1", "cat"], "1": ["n2", "big dog"], "2": ["n3", "fox"]}',
    '{"big dog": 1, "cat": 0, "fox": 2}',
    '["cat", "big dog", "fox"]',
    "\ufeffcat\r\nbig dog\r\nfox\r\n\r\n",
    "# my classes\ncat\nbig dog\nfox\n",
    'class_name\n"cat"\n"big dog"\n"fox"\n',
    *(PAIRS.replace(",", separator) for separator in (",", " ", "\t", ";", ": ", " | ")),
    "00 cat\n01 big dog\n02 fox\n",
    "ClassId,SignName\n" + PAIRS,
    ",0\n" + PAIRS,
    "My classes\n\nid,name\n" + PAIRS,
    "sep=,\nid,name,\n,,\n" + PAIRS.replace("\n", ",\n"),
    '"name","id"\n"cat","0"\n"big dog","1"\n"fox","2"\n',
    "count,id,name,remark\n9,0,cat,ok\n8,1,big dog,\n7,2,fox,ok\n",
]


def named(folder, labels, names):
    content = "image\tlabel\n" + "".join(f"{i}.jpg\t{label}\n" for i, label in enumerate(labels))
    return parse(folder, content, class_names=table(folder, names, "names")).facts


@pytest.mark.parametrize("names", FORMS, ids=range(len(FORMS)))
def test_numbers_get_their_names(tmp_path, names):
    facts = named(tmp_path, [1, 0], names)
    assert facts.class_names == {"0": "cat", "1": "big dog", "2": "fox"}
    assert facts.declared_classes == ("0", "1", "2")


@pytest.mark.parametrize("names", FORMS, ids=range(len(FORMS)))
def test_words_get_their_order(tmp_path, names):
    if names.startswith("count"):  # with words for labels, either column could be the id
        assert "must run from 0" in refusal(named, tmp_path, ["fox", "cat"], names)
        return
    facts = named(tmp_path, ["fox", "cat"], names)
    assert (facts.declared_classes, facts.declared_in_order) == (("cat", "big dog", "fox"), True)
    assert "lacks the label 'owl'" in refusal(named, tmp_path, ["cat", "owl"], names)


@pytest.mark.parametrize(
    "names",
    [
        ["tench, Tinca tinca", "goldfish, Carassius auratus"],
        ["Type 1", "Type 0"],
        ["7 Up", "100 Plus"],
        ["label", "barcode"],
        ["Speed limit: 20", "Speed limit: 30"],
    ],
)
def test_names_that_only_look_like_pairs_or_a_heading(tmp_path, names):
    assert list(named(tmp_path, [0, 1], "\n".join(names)).class_names.values()) == names


@pytest.mark.parametrize(
    "names",
    [
        "n01 tench, Tinca\nn02 goldfish, Carassius\n",
        'code,name\nn01,"tench, Tinca"\nn02,"goldfish, Carassius"\n',
    ],
)
def test_codes_get_their_names(tmp_path, names):
    facts = named(tmp_path, ["n02", "n01"], names)
    assert facts.class_names == {"n01": "tench, Tinca", "n02": "goldfish, Carassius"}
    assert facts.declared_classes == ("n01", "n02")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("1 cat\n2 dog\n", "lacks the label '0'"),
        ("5,cat\n6,dog\n", "lacks the labels '0', '1'"),
        ("cat,dog\n", "lacks the label '1'"),
        ("0,cat\n1,dog\n1,fox\n", "'1,fox' isn't a new pair"),
        ("0,cat\n1,\n", "'1,' isn't a new pair"),
        ("id,english,latin\n0,cat,felis\n1,dog,canis\n", "which column"),
        ("train: images\nnc: 2\nnames: [cat, dog]\n", "configuration file"),
        ('{"0": "cat", "1": "dog", "1": "fox"}', "has two values"),
        ('{"0": "cat", "1": "do', "isn't valid JSON"),
        ("", "doesn't give each class a name"),
    ],
)
def test_doubtful_names_are_refused(tmp_path, names, message):
    assert message in refusal(named, tmp_path, [0, 1], names)


def test_damaged_names_are_read_or_refused_without_a_traceback(tmp_path):
    chance, refused = random.Random(0), 0
    for _ in range(200):
        text = list(chance.choice(FORMS))
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(text) + 1)
            text[at : at + chance.choice([0, 1, 9])] = chance.choice("\"',;:\t\n\0 []{}01é")
        try:
            named(tmp_path, chance.choice([[0, 1], ["cat", "fox"]]), "".join(text))
        except InputError:
            refused += 1
    assert 0 < refused < 200

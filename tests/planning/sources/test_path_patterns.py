"""Layouts: stated with --path-pattern, or taken only where one reading fits."""

import re
import shlex

import pytest

from tests.support.sources import good, parse, read, refusal, rejects, table, touch, warnings


def advised(message):
    """Each --path-pattern that a message offers, with the classes that it promises."""
    found = re.findall(
        r"--path-pattern (\S+) (?:gives|for) the classes (\w+(?:, (?!and|or)\w+)*)", message
    )
    return {shlex.split(pattern)[0]: set(classes.split(", ")) for pattern, classes in found}


def test_folders_named_like_folds_are_folds(tmp_path):
    touch(tmp_path, *(f"fold_{f}/{c}/{f}{c}.jpg" for f in range(3) for c in ("sick", "well")))
    source = read(tmp_path)
    assert set(good(source).values()) == {"sick", "well"}
    assert good(source, "given_split")["fold_2/well/2well.jpg"] == "fold02"


TINY = ["train/n01/images/a.jpg", "train/n02/images/b.jpg", "val/images/c.jpg", "test/images/d.jpg"]


@pytest.mark.parametrize(
    ("files", "readings"),
    [
        (TINY, {"{split}/{label}/images/*": {"n01", "n02"}}),
        (
            [f"{site}/{pet}/{site}{pet}.jpg" for site in "ab" for pet in ("cat", "dog")],
            {"{label}/*/*": {"a", "b"}, "*/{label}/*": {"cat", "dog"}},
        ),
        (
            [f"{pet}/fold_{f}/{f}.jpg" for f in "01" for pet in ("cat", "dog")],
            {"{label}/{fold}/*": {"cat", "dog"}},
        ),
        (
            [f"{pet}/{kind}/1.png" for pet in ("cat", "dog") for kind in ("images", "masks")],
            {"{label}/images/*": {"cat", "dog"}},
        ),
        (["images/1.jpg", "gt/1.png"], {}),
        (["fold_0/1.jpg", "fold_1/2.jpg"], {}),
        (["train/images/1.jpg", "train/labels/1.png", "val/images/2.jpg"], {}),
    ],
)
def test_a_doubtful_layout_is_refused_with_flags_that_work(tmp_path, files, readings):
    touch(tmp_path, *files)
    message = refusal(read, tmp_path)
    assert advised(message) == readings
    assert "--label-kind class" not in message
    for pattern, classes in readings.items():
        assert set(good(read(tmp_path, path_pattern=pattern)).values()) == classes
    if not readings:
        pattern = shlex.split(re.search(r"--path-pattern (\S+) --label-kind none", message)[1])
        found = good(read(tmp_path, path_pattern=pattern, label_kind="none"))
        assert found
        assert not any(name.endswith(".png") for name in found)
        refusal(read, tmp_path, label_kind="class")


def test_tiny_imagenet_is_read_with_flags(tmp_path):
    touch(tmp_path, *TINY)
    flags = {"path_pattern": "{split}/{label}/images/*", "test_images": tmp_path / "test/images"}
    source = read(tmp_path, **flags)
    assert good(source) == {TINY[0]: "n01", TINY[1]: "n02", "d.jpg": ""}
    assert "1 image that fits no --path-pattern" in warnings(source)


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("{split}/{group}/{label}_*", "Valid/p1/cat_1_2.jpg", ("cat", "p1", "val")),
        ("cv{fold}/**/{label}/*", "cv3/a/b/cat/1.jpg", ("cat", "", "fold03")),
        ("cv{fold}/**/{label}/*", "cv3/cat/1.jpg", ("cat", "", "fold03")),
        ("{label}/{label}-{group}.jpg", "a-b/a-b-7.jpg", ("a-b", "7", "")),
        ("(v1)+/{label}/**", "(v1)+/cat/x/1.jpg", ("cat", "", "")),
        (["nothing/{label}/*", "{split}/{label}/*"], "test_set/cat/1.jpg", ("cat", "", "test")),
    ],
)
def test_a_pattern_reads_folders_and_ids_alike(tmp_path, pattern, path, expected):
    touch(tmp_path / "data", path)
    ids = "image\n" + path.replace("/", "\\") + "\n"
    for source in (
        read(tmp_path / "data", path_pattern=pattern),
        parse(tmp_path, ids, path_pattern=pattern),
    ):
        assert tuple(source.rows[["label", "group", "given_split"]].iloc[0]) == expected


def test_an_id_that_fits_no_pattern_is_rejected(tmp_path):
    source = parse(tmp_path, "image,label\np1/a.jpg,x\nb.jpg,y\n", path_pattern="{group}/*")
    assert (good(source, "group"), rejects(source)) == ({"p1/a.jpg": "p1"}, {3: "bad_path"})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"path_pattern": "{class}/*"}, "{class} isn't one of {split}, {fold}"),
        ({"path_pattern": "{label/*"}, "isn't one of"),
        ({"path_pattern": "{label}/*/*"}, "matches no path"),
        ({"path_pattern": "{label}/*", "label_column": "y"}, "drop one"),
        ({"path_pattern": "{group}/{label}.jpg", "group_column": "y"}, "drop one"),
        ({"path_pattern": "{label}/*", "label_kind": "none"}, "stores no label"),
        ({"path_pattern": "{fold}/*"}, "names no fold"),
    ],
)
def test_a_wrong_pattern(tmp_path, flags, message):
    assert message in refusal(parse, tmp_path, "image,y\ncat/a.jpg,1\n", **flags)


def test_a_list_of_ids_with_the_class_in_the_path(tmp_path):
    ids = "".join(f"{['pie', 'soup'][n % 2]}/{100 + n}\n" for n in range(10))
    ((pattern, classes),) = advised(refusal(parse, tmp_path, ids)).items()
    assert (
        set(good(parse(tmp_path, ids, path_pattern=pattern)).values()) == classes == {"pie", "soup"}
    )


def test_one_table_above_train_and_test_keeps_test_apart(tmp_path):
    ids = ["train/a.jpg", "train/b.jpg", "val/c.jpg", "test/a.jpg"]
    touch(tmp_path, *ids)
    table(
        tmp_path, "".join(f'{{"file_name": "{i}", "label": "x"}}\n' for i in ids), "metadata.jsonl"
    )
    source = read(tmp_path)
    assert list(good(source, "given_split").values()) == ["train", "train", "val", "test"]
    pooled = read(tmp_path, path_pattern="**")
    assert (set(good(pooled, "given_split").values()), warnings(pooled)) == ({""}, "")

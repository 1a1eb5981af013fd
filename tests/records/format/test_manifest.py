import json
import random

import pytest

from foldpack.records.errors import DamageError, FoldpackError, InputError
from foldpack.records.format.manifest import Feature, Leak, Manifest, Schema, Shard, SideFile, Split
from foldpack.records.options import Options

MANIFEST = Manifest(
    version=2,
    schema=Schema(
        (
            Feature("image", "{split}/image", "bytes", (), "jpeg"),
            Feature("label", "target", "int64", (None,)),
        )
    ),
    options=Options.parse(size="64x48", preset="kaggle", balance=True, holdout=0.1),
    splits=(Split("fold00", True, False), Split("test", labelled=False, ordered=True)),
    shards=(
        Shard("a.tfrec", "fold00", 3, 90, "ab", {0: 1, 1: 2}),
        Shard("b", "test", 1, 30, "cd", {}),
    ),
    label_kind="multi",
    classes=("chat", "é"),
    class_labels=("0", "1"),
    augmented=(Shard("augmented/a.tfrec", "fold00", 1, 30, "ef", {0: 1}),),
    side_files=(SideFile("index.parquet", 5, "01"),),
    leaks=(Leak("group", "p1", ["fold00", "test"], 2),),
    rejects={"empty": 1},
    source="/caf\udce9",  # a path that isn't UTF-8
    parent=1,
)
ODD = [None, True, -1, 0, 10**30, 1.5, float("inf"), "", "x", "{", "s3://a", [], [[]], {}, {"a": 1}]


def parse(stored):
    return Manifest.from_bytes(json.dumps(stored).encode(), "manifest.json")


def stored():
    return json.loads(MANIFEST.to_bytes())


def places(node, path=()):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield (*path, key)
            yield from places(node[key], (*path, key))


def test_it_survives_a_round_trip():
    assert parse(stored()) == MANIFEST
    assert (stored()["records"], stored()["rejected"]) == (4, 1)


def test_a_newer_format_is_refused_by_name():
    with pytest.raises(InputError, match=r"format version 3.*reads up to 2: upgrade foldpack"):
        parse({"format_version": 3})
    with pytest.raises(InputError, match=r"uses holograms, which .* upgrade foldpack"):
        parse({"format_version": 2, "uses": ["edited duplicates", "holograms"]})


def test_an_option_that_is_absent_takes_its_default():
    as_released = Options.parse(group_column="none", leaks="keep")  # before these had defaults
    assert parse(stored() | {"options": {}}).options == as_released


@pytest.mark.parametrize("file", ["../a", "/etc/a", "a/../../b", "a\\b", "", "b"])
def test_a_file_outside_the_version_or_listed_twice_is_damage(file):
    changed = stored()
    changed["shards"][0]["file"] = file
    with pytest.raises(DamageError, match=r"manifest\.json is damaged"):
        parse(changed)


@pytest.mark.parametrize(
    "change",
    [
        {"format_version": 0},
        {"records": 5},
        {"label_kind": "other"},
        {"features": {"a": {"name": "a", "dtype": "int64", "shape": [-2]}}},
        {"features": {"a": {"name": "a", "dtype": "bytes", "shape": [], "encoding": [1]}}},
        {
            "splits": [
                {"name": name, "labelled": True, "ordered": False}
                for name in ("fold00", "test", "test")
            ]
        },
    ],
)
def test_nonsense_is_damage(change):
    with pytest.raises(DamageError):
        parse(stored() | change)


def test_a_missing_key_is_damage_though_python_has_a_default_for_it():
    paths = [("classes",), ("splits", 0, "ordered"), ("shards", 0, "class_counts")]
    for *route, last in [*paths, ("features", "target", "shape")]:
        node = changed = stored()
        for key in route:
            node = node[key]
        del node[last]
        with pytest.raises(DamageError, match=last):
            parse(changed)


def test_any_odd_value_anywhere_is_read_or_refused():
    chance, refused = random.Random(0), 0
    for *route, last in list(places(stored())):
        for value in chance.sample(ODD, 8):
            node = changed = stored()
            for key in route:
                node = node[key]
            node[last] = value
            try:
                parse(changed).to_bytes()
            except FoldpackError:
                refused += 1
    assert refused > 500


@pytest.mark.parametrize(
    "data",
    [b"", b"\xff\xfe\0", b"[]", b"[" * 100_000, b"1" * 100_000, MANIFEST.to_bytes()[:-40]],
    ids=range(6),
)
def test_what_is_no_manifest_is_damage(data):
    with pytest.raises(DamageError):
        Manifest.from_bytes(data, "manifest.json")


def test_garbled_bytes_are_read_or_refused():
    chance, refused = random.Random(0), 0
    for _ in range(1000):
        data = bytearray(MANIFEST.to_bytes())
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(len(data))] = chance.choice(b'0129-.e"{}[],\\a\0\xff')
        try:
            Manifest.from_bytes(bytes(data), "manifest.json").to_bytes()
        except FoldpackError:
            refused += 1
    assert 500 < refused < 1000

"""Extra data, test tables, filters, borrowed folds, time order and several targets."""

import json
import random
import shlex
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import foldpack
from foldpack.cli import main
from foldpack.planning.refresh.borrowed_folds import Lender
from foldpack.records import annotations
from foldpack.records.names import shard_name
from tests.support import converting, oracle
from tests.support.photos import photo
from tests.support.sources import good, parse, read, refusal, rejects, touch, warnings
from tests.support.sources import table as text_table


def save(folder, name="train.csv", looks=None, **columns):
    """A table, and its images. Rows with equal `looks` have equal bytes."""
    folder.mkdir(exist_ok=True)
    for n, image in enumerate(columns["image"]):
        content = photo(looks[n] if looks else f"{folder.name}/{image}", (16, 12))
        if not (file := folder / image).exists() or file.read_bytes() != content:
            file.write_bytes(content)
    pd.DataFrame(columns).to_csv(folder / name, index=False)
    return folder / name


def ids(count, start=0):
    return [f"{n}.jpg" for n in range(start, start + count)]


def test_extra_rows_are_trained_on_except_beside_their_fold(tmp_path, capsys):
    columns = {"label": list("ababab"), "who": list("ppqqrr"), "age": range(6)}
    main_table = save(tmp_path / "now", image=ids(6), **columns)
    looks = ["new", "now/2.jpg", "also new", "now/4.jpg"]
    extra = save(tmp_path / "then", image=ids(4), looks=looks, label=list("abab"), who=list("zypp"))
    options = {"folds": 3, "group_column": "who", "keep_columns": "age"}
    plain = converting.convert(main_table, tmp_path / "plain", **options)
    result = converting.convert(main_table, tmp_path / "out", extra=extra, **options)
    data, folds = foldpack.open(result.path), oracle.splits(plain.path)
    assert data.table(data.folds).set_index("image_name").split.to_dict() == folds
    assert sorted(p.name[:6] for p in tmp_path.glob("out/v0001/*.tfrec")) == sorted(
        set(folds.values())
    )
    for validated, left_out in (("0.jpg", {2, 3}), ("2.jpg", {1}), ("4.jpg", {3})):
        rows = data.table(data.partition(folds[validated])[0])
        trained = rows[rows.split.str.startswith("extra")]
        assert set(trained.image_name) == {f"{n}.jpg" for n in {0, 1, 2, 3} - left_out}
        assert trained.age.isna().all()
    train, val = data.load(val_fold=folds["2.jpg"], batch_size=None)
    assert (len(list(train)), len(list(val))) == (7, 2)
    with pytest.raises(foldpack.InputError, match="never validated"):
        data.load(val_fold="extra-all")
    assert oracle.manifest(result.path)["uses"] == ["extra rows"]
    assert main(["verify", result.path]) == 0
    assert main(["export", result.path, "-o", str(tmp_path / "files")]) == 0
    _, _, table, _, _, *words = shlex.split(capsys.readouterr().out.splitlines()[-1])
    flags = {k[2:].replace("-", "_"): v for k, v in zip(words[::2], words[1::2], strict=True)}
    again = foldpack.open(converting.convert(table, tmp_path / "again", **flags).path)
    assert {s: again.count(s) for s in again.splits} == {s: data.count(s) for s in data.splits}
    assert not converting.convert(main_table, tmp_path / "out", extra=extra, **options).changed


@pytest.mark.parametrize("seed", range(2))
def test_nothing_is_in_both_training_and_validation(tmp_path, seed):
    chance, truth = random.Random(seed), {}
    for night in range(3):
        tables = {}
        for origin, count in (("main", 20), ("extra", 10)):
            names = chance.sample(ids(count + 4 * night), count)
            for name in names:
                label = chance.choice("aab")
                truth.setdefault(
                    (origin, name), (f"g{chance.randrange(25)}", chance.randrange(60), label)
                )
            # Two groups that are placed apart can't be joined by a later row.
            rows = [truth[origin, name] for name in names]
            groups, looks, labels = zip(*rows, strict=True)
            if origin == "main":
                looks = [int(group[1:]) * 2 + look % 2 for group, look, _ in rows]
                truth |= {
                    (origin, n): (g, k, y)
                    for n, g, k, y in zip(names, groups, looks, labels, strict=True)
                }
            tables[origin] = save(
                tmp_path / origin, image=names, looks=looks, label=labels, who=groups
            )
        options = {"folds": 3, "group_column": "who", "balance": True, "max_changed": "100%"}
        result = converting.convert(
            tables["main"], tmp_path / "out", extra=tables["extra"], **options
        )
        data = foldpack.open(result.path)

        def marks(rows, truth=truth):
            for name, split in zip(rows.image_name, rows.split, strict=True):
                key = ("extra" if split.startswith("extra") else "main", name.partition("#")[0])
                yield from (key, *truth[key][:2])

        assert data.count() == 30
        for fold in data.folds:
            training, validation = data.partition(fold)
            trained = data.table(training, copies=True)
            assert trained.split.str.startswith("extra").any()
            assert set(marks(trained)).isdisjoint(marks(data.table(validation)))


def test_under_kaggles_names_an_extra_shard_still_says_which_fold_it_avoids():
    assert shard_name("{set}{number:02d}-{records}.tfrec", "extra-not1", 0, 1, 9) == (
        "extra-not1-00-9.tfrec"
    )


def test_extra_ids_can_lie_elsewhere_and_its_labels_must_fit(tmp_path):
    touch(tmp_path, "a.jpg", "b.jpg", "tests/a.jpg")
    path = text_table(tmp_path, "image,label\na.jpg,cat\nb.jpg,dog\n")
    pseudo = text_table(tmp_path, "image,label\na.jpg,dog\n", "pseudo.csv")
    rows = read(path, extra=pseudo, extra_images=tmp_path / "tests").rows
    assert rows.path.iloc[-1] == str(tmp_path / "tests/a.jpg")
    assert len(read(path, extra=pseudo).facts.unused) == 0
    assert "only the source may be a DataFrame" in refusal(read, path, extra=pd.read_csv(pseudo))
    assert "shares no class" in refusal(
        read, path, extra=text_table(tmp_path, "a.jpg,3\n", "x.csv")
    )


def test_an_extra_table_without_the_label_column_is_refused(tmp_path):
    touch(tmp_path, "a.jpg", "b.jpg")
    path = text_table(tmp_path, "image,score,who\na.jpg,1.5,0\nb.jpg,2.5,\n")
    flags = {"label_kind": "regression", "label_column": "score"}
    assert not warnings(read(path, extra=path, group_column="who", **flags))
    other = text_table(tmp_path, "image,age\na.jpg,30\n", "other.csv")
    assert "lacks score, which --label-column" in refusal(read, path, extra=other, **flags)
    two = text_table(tmp_path, "image,age,size\na.jpg,30,4\nb.jpg,31,5\n", "two.csv")
    assert "as the main source's are named" in refusal(read, path, extra=two, **flags)


def test_an_image_with_two_times_is_rejected(tmp_path):
    content = "image,label,day\na.jpg,x,1\na.jpg,x,2\nb.jpg,y,3\nb.jpg,y,3.0\n"
    assert good(parse(tmp_path, content, time_column="day")).keys() == {"b.jpg"}


def test_test_rows_of_one_table_need_no_time(tmp_path):
    content = "image,label,split,day\na.jpg,x,train,1\nb.jpg,y,train,\nz.jpg,,test,\n"
    assert good(parse(tmp_path, content, time_column="day")).keys() == {"a.jpg", "z.jpg"}


@pytest.mark.parametrize(
    ("kind", "cell", "is_lent"),
    [
        (annotations.ONE_CLASS.name, "dog", True),
        (annotations.ONE_CLASS.name, "0", False),
        ("boxes", '{"dog":1}', True),
        ("mask", '{"background":1,"dog":1}', False),
    ],
)
def test_class_ids_are_only_lent_to_the_same_task(kind, cell, is_lent):
    theirs = SimpleNamespace(class_labels=("cat", "dog"), label_kind="boxes")
    found = Lender("", theirs).classes_beside(None, [cell], annotations.named(kind))
    assert found is (theirs if is_lent else None)


def test_a_test_table_gives_order_and_columns(tmp_path):
    train = save(tmp_path / "train", image=ids(4), label=list("abab"), age=[1, 2, 3, 4], w=range(4))

    def convert(order):
        ages = {"0.jpg": 7, "1.jpg": 8.5, "2.jpg": 9}
        sample = save(tmp_path / "test", image=order, label="a", Age=[ages[n] for n in order])
        options = {"folds": 2, "keep_columns": "age,w", "test_table": sample}
        return foldpack.open(converting.convert(train, tmp_path / "out", **options).path)

    for order, ages in ((["2.jpg", "0.jpg", "1.jpg"], [9, 7, 8.5]), (ids(3), [7, 8.5, 9])):
        data = convert(order)
        assert data.table("test").to_dict("list") == {
            "image_name": order,
            "split": ["test"] * 3,
            "age": ages,
        }
        stored = [r for file in data.files("test") for r in oracle.examples(file)]
        assert [r["age"][0] for r in stored] == ages
        assert main(["verify", data.path]) == 0
    assert next(iter(data.load_split("test", keys=["age"])))["age"].numpy().tolist() == ages


def test_test_rows_of_one_table_may_have_no_label(tmp_path):
    content = "image,label,split\na.jpg,x,train\nz.jpg,,test\nb.jpg,,train\nc.jpg,,test\n"
    source = parse(tmp_path, content)
    assert good(source, "origin") == {
        "a.jpg": "source",
        "z.jpg": "test_images",
        "c.jpg": "test_images",
    }
    assert rejects(parse(tmp_path, content + "d.jpg,x,test\n")).keys() == {3, 4, 5}


AGES = "image,label,age,the site\na.jpg,cat,9,A\nb.jpg,dog,31,B\nc.jpg,emu,,A\nd.jpg,cat,100,A\n"


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("age > 30", "bd"),
        ("`the site` == 'A' and label != 'emu'", "ad"),
        ("age.isna()", "c"),
        ("index < 2", "ab"),
        ("AGE < 50 and The_Site != 'age'", "ab"),
    ],
)
def test_where_keeps_what_matches_and_counts_the_rest(tmp_path, where, kept):
    source = parse(tmp_path, AGES, where=where)
    assert ("".join(name[0] for name in good(source)), rejects(source)) == (kept, {})
    assert list(source.facts.unused.kind) == ["filtered"] * (4 - len(kept))


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("aeg > 3", "did you mean age"),
        ("age > 300", "keeps no row"),
        ("age + 1", "isn't true or false"),
        ("age != '9'", "holds numbers"),
        ("label != 3", "holds text"),
        ("age >", "can't test"),
    ],
)
def test_a_wrong_where(tmp_path, where, message):
    assert message in refusal(parse, tmp_path, AGES, where=where)


def test_where_names_the_cell_that_spoils_a_column_of_numbers(tmp_path):
    content = "image,label,age\n" + "".join(f"{n}.jpg,cat,{n}\n" for n in [*range(1, 20), "old"])
    assert "among its numbers is 'old'" in refusal(parse, tmp_path, content, where="age > 9")


def test_the_folds_alone_count_the_rows_that_where_leaves_out():
    table = pd.DataFrame({"image": ids(6), "label": "cat", "age": range(6)})
    with pytest.warns(UserWarning, match="--where leaves 2 rows without a fold"):
        folded = foldpack.assign_folds(table, folds=2, where="age > 1")
    assert list(folded["fold"].isna()) == [True, True, False, False, False, False]


def test_folds_and_class_ids_come_from_another_output(tmp_path):
    def convert(output, count, start=0, **options):
        labels = ["aardvark" if n >= 12 else "cd"[n % 2] for n in range(start, start + count)]
        path = save(tmp_path / "data", image=ids(count, start), label=labels)
        return converting.convert(path, tmp_path / output, max_changed="100%", **options)

    convert("small", 12, folds=3, seed=4)
    convert("small", 13, start=2, folds=3, seed=4)
    shutil.copytree(tmp_path / "small", tmp_path / "refreshed")
    refreshed = convert("refreshed", 18, folds=3, seed=4)
    large = convert("large", 18, size=8, folds_from=tmp_path / "small")
    assert oracle.splits(large.path) == oracle.splits(refreshed.path)
    assert foldpack.open(large.path).classes == ["c", "d", "aardvark"]
    assert not convert("large", 18, size=8, folds_from=tmp_path / "small").changed
    with pytest.raises(foldpack.InputError, match="--folds: 3 then, 4 now"):
        convert("other", 18, folds=4, folds_from=tmp_path / "small")
    convert("own", 18, folds=3, seed=4)
    with pytest.raises(foldpack.InputError, match="in different folds"):
        convert("own", 18, folds_from=tmp_path / "small")


def test_splits_in_time_order_keep_groups_whole():
    days = pd.date_range("2024-01-01", periods=20).strftime("%Y-%m-%d")
    table = pd.DataFrame({"image": ids(20), "label": "a", "day": days, "who": [*range(19), 0]})
    options = {"time_column": "day", "group_column": "who", "split": "test=.2,train=.6,val=.2"}
    found = foldpack.assign_folds(table.sample(frac=1, random_state=0), **options).sort_index()
    assert list(found.fold) == ["test", *["train"] * 12, *["val"] * 4, *["test"] * 3]
    with pytest.raises(foldpack.InputError, match="can't put in order"):
        foldpack.assign_folds(table.assign(day="01/02/2024"), **options)


def test_a_refresh_places_new_rows_by_their_time(tmp_path):
    def convert(times):
        path = save(tmp_path, image=ids(len(times)), label="a", t=times)
        found = oracle.splits(converting.convert(path, tmp_path / "out", time_column="t").path)
        return [found[name] for name in ids(len(times))]

    first = convert([10, 9, 30, 20, 100])
    assert first == ["train"] * 4 + ["val"]
    assert convert([10, 9, 30, 20, 100, 15, 31, 500]) == [*first, "train", "val", "val"]


def test_several_targets_are_each_stratified():
    targets = np.random.default_rng(0).exponential(size=(1000, 3))
    table = pd.DataFrame(targets, columns=list("xyz")).assign(image=ids(1000))
    folds = foldpack.assign_folds(table, label_column=list("xyz"), label_kind="regression").fold
    for name in "xyz":
        counts = pd.crosstab(pd.qcut(table[name], 10, labels=False), folds)
        assert (counts.max(axis=1) - counts.min(axis=1)).max() <= 2  # at random, about 12


def test_several_targets_are_stored_as_a_vector(tmp_path):
    path = save(tmp_path / "data", image=ids(5), y=[0.5, 1, 2, None, 4], x=[0.5, 1, 7, 3, 1])
    options = {"label_column": ["y", "x"], "label_kind": "regression", "folds": 2, "max_bad": 1}
    result = converting.convert(path, tmp_path / "out", **options)
    expected = {"0.jpg": [0.5, 0.5], "1.jpg": [1, 1], "2.jpg": [2, 7], "4.jpg": [4, 1]}
    assert {n: r["label"] for n, r in oracle.records(result.path).items()} == expected
    data = foldpack.open(result.path)
    rows, (_, labels) = data.table(), next(iter(data.load_split(data.folds)))
    assert (
        np.stack(rows.label).tolist()
        == labels.numpy().tolist()
        == [expected[n] for n in rows.image_name]
    )
    for command in (
        ["verify"],
        ["inspect"],
        ["export", "--output", tmp_path / "files"],
        ["report", "--output", tmp_path / "r.html"],
    ):
        assert main([command[0], result.path, *map(str, command[1:])]) == 0
    again = read(tmp_path / "files" / "labels.csv", label_kind="regression", label_column="label")
    assert sorted(map(json.loads, good(again).values())) == sorted(expected.values())


def test_unlabelled_images_keep_their_columns(tmp_path):
    path = save(tmp_path, image=ids(2), age=[3, 4])
    result = converting.convert(
        path, tmp_path / "out", folds=2, label_kind="none", keep_columns="age"
    )
    assert oracle.records(result.path)["1.jpg"]["age"] == [4]


def test_a_filter_that_drops_unlabelled_test_rows_says_so(tmp_path):
    content = "image,label,split\na.jpg,cat,train\nb.jpg,dog,train\nc.jpg,,test\n"
    assert "1 unlabelled test image" in warnings(parse(tmp_path, content, where="label == 'cat'"))
    assert "test image" not in warnings(parse(tmp_path, content, where="label != 'cat'"))


def test_extra_rows_beside_a_time_split_get_a_warning_and_records_can_be_filtered(tmp_path):
    now = save(tmp_path / "now", image=ids(5), label=list("ababa"), day=range(5))
    later = save(tmp_path / "later", image=ids(1), label=["a"], day=[9])
    flags = {"extra": later, "time_column": "day", "keep_columns": "day", "leaks": "keep"}
    result = converting.convert(now, tmp_path / "out", **flags)
    assert any("whatever their time" in warning for warning in result.warnings)
    assert set(good(read(result.path, where="Day > 2 and label == 'a'"))) == {
        "4.jpg",
        "extra/0.jpg",
    }

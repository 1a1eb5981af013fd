import pytest

from foldpack.planning.folds import assign
from foldpack.records.annotations import named
from foldpack.records.errors import InputError
from foldpack.records.options.folds import FoldOptions
from tests.support.fold_rows import added, refreshed, spreads, table


def supplied(**sizes):
    given = [name.strip("_") for name, size in sizes.items() for _ in range(size)]
    return table(["ab"[row % 2] for row in range(len(given))], given_split=given)


def run(rows, **options):
    return assign(rows, named("class"), FoldOptions(leaks="keep", **options))


def sizes(result):
    return result.split.value_counts().to_dict()


def test_supplied_splits_are_kept():
    rows = supplied(test=4, extra=2, val=4, train=10)
    result = run(rows)
    assert result.split.tolist() == rows.given_split.tolist()
    assert result.splits == ("train", "val", "extra", "test")
    assert (result.folds, result.warnings) == (0, ())


def test_folds_pool_all_but_test_and_report_a_copy_of_a_test_image():
    rows = supplied(train=14, val=6, test=4)
    rows.loc[[0, 22], "sha256"] = "f"
    rows.loc[[1, 15], "sha256"] = "e"
    result = run(rows, folds=5)
    assert result.split[20:].tolist() == ["test"] * 4
    assert spreads(rows.label[:20], result.split[:20]) == (0, 0)
    assert result.leaks.to_numpy().tolist() == [["duplicate", "1", f"{result.split[0]} test", 2]]
    again = run(refreshed(rows, result), folds=5)
    assert again.split.equals(result.split)
    assert again.warnings == result.warnings


def test_leaks_in_supplied_splits_are_reported():
    rows = supplied(train=6, val=4)
    rows.loc[[0, 1, 9], "group"] = "p7"
    result = run(rows)
    assert result.leaks.to_numpy().tolist() == [["group", "p7", "train val", 3]]
    assert "group p7 is in train, val" in result.warnings[0]


def test_train_alone_is_folded():
    assert run(supplied(train=10)).folds == 5


def test_train_and_test_are_kept_with_a_hint():
    result = run(supplied(train=10, test=4))
    assert sizes(result) == {"train": 10, "test": 4}
    assert "--folds 5" in result.warnings[0]


def test_test_alone_is_kept():
    assert run(supplied(test=3)).splits == ("test",)


def test_rows_beside_a_supplied_test_split_are_folded():
    result = run(supplied(_=10, test=4))
    assert (result.folds, sizes(result)["test"], result.warnings) == (5, 4, ())


def test_split_divides_all_but_test_anew():
    result = run(supplied(train=10, val=10, test=4), split="train=0.8,val=0.2")
    assert sizes(result) == {"train": 16, "val": 4, "test": 4}


def test_holdout_comes_out_of_train():
    rows = supplied(train=20, val=6)
    result = run(rows, holdout=0.2)
    assert sizes(result) == {"train": 16, "val": 6, "test": 4}
    assert set(result.split[20:]) == {"val"}
    assert run(refreshed(rows, result), holdout=0.2).warnings == ()


def test_a_blank_split_follows_its_group_or_goes_to_train():
    rows = supplied(train=4, val=4, _=2)
    rows.loc[[5, 9], "group"] = "p"
    result = run(rows)
    assert result.split[8:].tolist() == ["train", "val"]
    assert "no split to 2 rows, such as 8.jpg" in result.warnings[0]


def test_own_folds_are_kept_and_blanks_fill_them():
    rows = supplied(fold01=4, fold02=4, fold03=2, _=2)
    result = run(rows, folds=3)
    assert (result.splits, result.folds) == (("fold01", "fold02", "fold03"), 3)
    assert result.split.tolist() == [*rows.given_split[:10], "fold03", "fold03"]


def test_a_single_own_fold_gets_a_warning():
    assert "only one fold" in run(supplied(fold00=4)).warnings[0]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (supplied(fold00=4, fold01=4), {"folds": 5}, "--folds is 5, but .* number 2"),
        (supplied(fold00=4, fold01=4), {"holdout": 0.1}, "drop --holdout"),
        (supplied(train=9, test=4), {"holdout": 0.1}, "drop --holdout"),
        (supplied(train=9, test=4), {"split": "train=0.5,test=0.5"}, "drop test from --split"),
        (supplied(val=9), {"holdout": 0.1}, "add --folds"),
    ],
)
def test_options_that_contradict_the_source(rows, options, message):
    with pytest.raises(InputError, match=message):
        run(rows, **options)


@pytest.mark.parametrize(("options", "moved_to"), [({}, "val"), ({"folds": 2}, "test")])
def test_a_row_stays_when_the_source_moves_it(options, moved_to):
    rows = supplied(train=8, val=4, test=4)
    first = run(rows, **options)
    rows = refreshed(rows, first)
    rows.loc[[2, 3], "given_split"] = moved_to
    result = run(rows, **options)
    assert result.split.equals(first.split)
    (warning,) = result.warnings
    assert "2 rows" in warning
    assert f"2.jpg stays in {first.split[2]}, not {moved_to}" in warning
    assert "--reassign" in warning


def test_a_refresh_goes_on_as_it_began():
    rows = supplied(train=10)
    new = added("aaa", given_split=["train", "val", "test"])
    split = run(refreshed(rows, run(rows), new)).split
    assert split[10].startswith("fold")
    assert split[11:].tolist() == ["val", "test"]

    rows = supplied(train=10, test=2)
    rows = refreshed(rows, run(rows), added("a", given_split="train"))
    rows.loc[[10, 11], "active"] = False
    assert run(rows).splits == ("train",)

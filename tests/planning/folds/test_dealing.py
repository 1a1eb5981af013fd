import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import KFold, StratifiedKFold

from foldpack.planning.folds import assign, strata
from foldpack.records.annotations import MULTI_LABEL, named
from foldpack.records.errors import InputError
from foldpack.records.format.rows import TEXT
from foldpack.records.options.folds import FoldOptions
from tests.support.fold_rows import spreads, table

SEEDS = range(5)


def split_of(rows, kind="class", **options):
    return assign(rows, named(kind), FoldOptions(**options)).split


def test_ten_classes_of_fifty_give_ten_of_each_to_each_fold():
    rows = table(np.repeat(range(10), 50))
    result = assign(rows, named("class"), FoldOptions())
    assert (pd.crosstab(rows.label, result.split).to_numpy() == 10).all()
    assert result.splits == ("fold00", "fold01", "fold02", "fold03", "fold04")
    assert (result.folds, result.split.dtype, result.warnings) == (5, TEXT, ())
    assert list(result.duplicates) == ["set", "image_name", "label", "split", "kind", "conflict"]
    assert list(result.leaks) == ["kind", "key", "splits", "rows"]


def test_rare_classes_are_spread_with_one_warning():
    rows = table(["cat"] * 20 + ["emu"] * 3 + ["yak"] * 2)
    result = assign(rows, named("class"), FoldOptions())
    assert spreads(rows.label, result.split) == (1, 0)
    assert result.warnings == (
        "2 classes with fewer rows than the 5 folds can't be in each: yak (2), emu (3)",
    )


@pytest.mark.parametrize("folds", [5, 50])
def test_cassava(shared_data, folds):
    data = pd.read_csv(shared_data / "labels/cassava_train.csv")
    rows = table(data.label, image_name=data.image_id)
    for seed in SEEDS:
        split = split_of(rows, folds=folds, seed=seed)
        assert spreads(rows.label, split) == (1, 1)
        assert set(split.value_counts()) == {21_397 // folds, 21_397 // folds + 1}


@pytest.mark.parametrize("folds", [5, 15])
def test_isic_by_patient(shared_data, folds):
    data = pd.read_csv(shared_data / "labels/isic2020_train.csv")
    rows = table(data.target, image_name=data.image_name, group=data.patient_id)
    splits = [split_of(rows, folds=folds, seed=seed) for seed in SEEDS]
    for split in splits:
        assert spreads(rows.label, split) == (1, 1)
        assert split.nunique() == folds
        assert (split.groupby(rows.group).nunique() == 1).all()
    assert adjusted_rand_score(splits[0], splits[1]) < 0.03


@pytest.mark.parametrize("folds", [5, 15])
def test_plant_pathology_per_label(shared_data, folds):
    data = pd.read_csv(shared_data / "labels/plant_pathology_2021_train.csv")
    rows = table([MULTI_LABEL.cell_of(cell.split()) for cell in data.labels], image_name=data.image)
    for seed in SEEDS:
        assert spreads(rows.label, split_of(rows, "multi", folds=folds, seed=seed), True) == (1, 1)


def test_many_labels_and_rows_without_one():
    present = np.random.default_rng(0).random((3000, 20)) < 0.3 / np.arange(1, 21)
    rows = table([MULTI_LABEL.cell_of(map(str, np.flatnonzero(row))) for row in present])
    assert (rows.label == "[]").any()
    assert max(spreads(rows.label, split_of(rows, "multi"), multi=True)) <= 1


def test_regression_is_balanced_by_quantile():
    values = np.random.default_rng(0).lognormal(1, 2, 2000)
    split = split_of(table(values), "regression")
    assert spreads(pd.qcut(values, 20, labels=False), split) == (0, 0)


def test_unlabelled_groups_give_even_sizes():
    rows = table([""] * 1000, group=np.random.default_rng(0).integers(0, 60, 1000))
    assert spreads(rows.label, split_of(rows, "none")) == (0, 0)


@pytest.mark.parametrize("classes", [3, 40, 300])
@pytest.mark.parametrize("folds", [5, 23])
def test_a_few_duplicates_cost_no_balance(classes, folds):
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        labels = random.permutation(np.arange(classes * 47 + seed) % classes)
        content = np.arange(len(labels))
        content[:7] = content[-7:]
        labels[:4] = labels[-7:-3]
        rows = table(labels, sha256=content)
        result = assign(rows, named("class"), FoldOptions(folds=folds, seed=seed))
        assert max(spreads(labels, result.split)) <= 1
        assert result.leaks.empty


@pytest.mark.parametrize("groups", [np.arange(1275), np.repeat(np.arange(51), np.arange(51))])
def test_seeds_give_really_different_folds(groups):
    rows = table(groups % 3, group=groups)
    firsts = rows.drop_duplicates("group").index
    splits = [split_of(rows, seed=seed)[firsts] for seed in SEEDS]
    assert max(adjusted_rand_score(splits[0], other) for other in splits[1:]) < 0.15


def test_the_folds_of_a_seed_never_change():
    split = split_of(table("aaaaaaaabbbb", group=list("xx") + [""] * 10), folds=3)
    assert "".join(name[-1] for name in split) == "000121212012"


@pytest.mark.parametrize(("classes", "each"), [(4, 250), (250, 4), (1000, 1)])
def test_named_splits_meet_their_shares(classes, each):
    rows = table(np.repeat(range(classes), each))
    result = assign(rows, named("class"), FoldOptions(split="val=0.1,test=0.1,train=0.8"))
    assert (result.splits, result.folds) == (("train", "val", "test"), 0)
    counts = pd.crosstab(rows.label, result.split)[list(result.splits)]
    assert counts.sum().tolist() == [800, 100, 100]
    assert (abs(counts - each * np.array([0.8, 0.1, 0.1])).to_numpy() < 1).all()


def test_the_only_image_of_a_class_is_trained_on():
    rows = table([*range(30), *np.repeat(range(30, 130), 4)])
    assert set(split_of(rows, split="train=0.6,val=0.4")[:30]) == {"train"}


def test_holdout_is_stratified_and_keeps_groups(shared_data):
    data = pd.read_csv(shared_data / "labels/isic2020_train.csv")
    rows = table(data.target, image_name=data.image_name, group=data.patient_id)
    result = assign(rows, named("class"), FoldOptions(holdout=0.1))
    test = result.split == "test"
    assert (result.folds, result.splits[-1]) == (5, "test")
    assert (abs(rows.label[test].value_counts() - 0.1 * rows.label.value_counts()) < 1).all()
    assert max(spreads(rows.label[~test], result.split[~test])) <= 1
    assert (result.split.groupby(rows.group).nunique() == 1).all()


def test_a_share_that_rounds_to_nothing_still_gets_a_row():
    split = split_of(table("aaaaa"), split="train=0.9,val=0.05,test=0.05")
    assert split.value_counts().to_dict() == {"train": 3, "val": 1, "test": 1}


def test_a_huge_group_is_reported():
    rows = table("a" * 80 + "b" * 20, group=["big"] * 80 + [""] * 20)
    sizes, classes = assign(rows, named("class"), FoldOptions()).warnings
    assert "where its share is 20" in sizes
    assert "lack 1 class, whose rows are tied together or placed already: a (80)" in classes


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (table("abc"), {}, "3 rows can't fill 5 folds\n  give --folds 3"),
        (table("abc"), {"shuffle": False}, "3 rows can't fill 5 folds"),
        (table(""), {}, "0 rows can't fill 5 folds"),
        (table("ab" * 6, group=list("xyz") * 4), {}, "12 rows in 3 groups can't fill 5 folds"),
        (table("ab" * 6, sha256="f"), {}, "(?s)of 1 distinct image can't.*--duplicates off"),
        (table("abcde"), {"holdout": 0.1}, "5 folds and a test split\n  give --folds 4"),
        (table("a"), {"split": "train=0.5,val=0.5"}, "1 row can't fill 2 splits"),
        (table("abcdef", given_split="test"), {"folds": 2}, "0 rows outside test can't fill"),
    ],
)
def test_too_little_to_fill_the_splits(rows, options, message):
    with pytest.raises(InputError, match=message):
        split_of(rows, **options)


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize("seed", range(20))
def test_no_shuffle_is_scikit_learn(seed):
    random = np.random.default_rng(seed)
    labels, folds = random.geometric(0.3, random.integers(80, 300)), int(random.integers(2, 12))
    for kind, splitter in ("class", StratifiedKFold(folds)), ("none", KFold(folds)):
        split = split_of(table(labels), kind, folds=folds, shuffle=False)
        for fold, (_, rows) in enumerate(splitter.split(labels, labels)):
            assert np.flatnonzero(split == f"fold{fold:02d}").tolist() == rows.tolist()


def test_no_shuffle_reports_the_duplicates_that_it_parts():
    rows = table("a" * 10, sha256=["f", *[""] * 8, "f"])
    result = assign(rows, named("class"), FoldOptions(shuffle=False, leaks="keep"))
    assert result.leaks.to_numpy().tolist() == [["duplicate", "1", "fold00 fold04", 2]]
    assert "--no-shuffle ignores duplicates" in result.warnings[0]


@pytest.mark.parametrize(
    ("rows", "kind", "options"),
    [
        (table("a" * 10, group=range(10)), "class", {"group_column": "farm"}),
        (table("a" * 10), "class", {"holdout": 0.1}),
        (table("a" * 10), "class", {"split": "train=0.5,val=0.5"}),
        (table("1" * 10), "regression", {}),
        (table(["[]"] * 10), "multi", {}),
    ],
)
def test_no_shuffle_is_refused_where_it_has_no_meaning(rows, kind, options):
    with pytest.raises(InputError, match="drop --no-shuffle"):
        split_of(rows, kind, shuffle=False, **options)


@pytest.mark.parametrize(
    ("kind", "labels", "codes"),
    [
        ("class", ["dog", "cat", "dog"], [1, 0, 1]),
        ("regression", ["10.0", "9.0", "-1.5", "9.0", ""], [2, 1, 0, 1, 3]),
        ("multi", ['["a"]', '["a", "z"]', '["a"]', '["z"]', '["a"]'], [2, 1, 2, 0, 2]),
        ("none", ["", ""], [0, 0]),
        ("multi", [], []),
        ("regression", [], []),
    ],
)
def test_strata(kind, labels, codes):
    assert strata(pd.Series(labels, dtype=TEXT), named(kind)).tolist() == codes
    assert strata(pd.Series(labels[::-1], dtype=TEXT), named(kind)).tolist() == codes[::-1]

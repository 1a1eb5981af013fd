"""Refreshes: nothing moves, and new rows follow their links or restore the balance."""

import numpy as np
import pytest

from foldpack.planning.folds import assign
from foldpack.records.annotations import named
from foldpack.records.options.folds import FoldOptions
from tests.support.fold_rows import added, refreshed, spreads, table

FOLDS = [f"fold{fold:02d}" for fold in range(5)]


def after(old, new, **options):
    rows = refreshed(old, assign(old, named("class"), FoldOptions(**options)), new)
    return assign(rows, named("class"), FoldOptions(leaks="keep", **options))


def test_a_patients_fourth_image_joins_the_other_three():
    old = table("aab" * 10, group=np.repeat(range(10), 3))
    split = after(old, added("b" * 10, group=range(10))).split
    assert split[:30].equals(assign(old, named("class"), FoldOptions()).split)
    assert (split.groupby(np.r_[np.repeat(range(10), 3), range(10)]).nunique() == 1).all()


@pytest.mark.parametrize("options", [{}, {"folds": 7}, {"holdout": 0.15}, {"shuffle": False}])
@pytest.mark.parametrize("seed", range(4))
def test_additions_keep_each_class_within_one(options, seed):
    random, options = np.random.default_rng(seed), FoldOptions(seed=seed, **options)
    rows = table(random.geometric(0.2, 60))
    result = assign(rows, named("class"), options)
    for night in range(10):
        rows = refreshed(rows, result, added(random.geometric(0.2, random.integers(1, 30)), night))
        before, result = result.split, assign(rows, named("class"), options)
        assert result.split[: len(before)].equals(before)
        folded = result.split != "test"
        classes, sizes = spreads(rows.label[folded], result.split[folded])
        assert classes <= 1
        assert sizes <= 3


def test_sizes_are_evened_through_a_chain_of_classes():
    # Each class may go to two folds, and only one choice for all gives every fold a row.
    for seed in range(10):
        placed = [
            (c, fold) for c in range(5) for fold in FOLDS if fold not in (FOLDS * 2)[c : c + 2]
        ]
        old = table([c for c, _ in placed], previous_split=[fold for _, fold in placed])
        result = after(old, added(range(5)), seed=seed)
        assert sorted(result.split[15:]) == FOLDS


def test_removed_rows_count_for_no_balance():
    old = table("a" * 10, previous_split=FOLDS * 2, active=[True, True, False, True, True] * 2)
    result = after(old, added("aa"))
    assert result.split.tolist() == FOLDS * 2 + ["fold02"] * 2


@pytest.mark.parametrize("link", ["group", "sha256"])
def test_a_removed_row_still_draws_its_relatives(link):
    keys = ["ab" * 8, *[""] * 9]
    old = table("a" * 10, previous_split=["fold03"] * 5 + FOLDS, **{link: keys})
    old.loc[0, "active"] = False
    result = after(old, added("a", **{link: keys[0]}))
    assert result.split.iloc[-1] == "fold03"
    assert result.duplicates.empty


def test_a_present_row_outranks_a_removed_one():
    old = table("a" * 6, previous_split=["fold00", *FOLDS], group=["g", *[""] * 5], sha256=range(6))
    old.loc[0, "active"] = False
    result = after(old, added("a", group="g", sha256="4"))
    assert result.split.iloc[-1] == "fold03"
    assert result.leaks.empty


def test_a_new_group_follows_the_duplicate_of_one_member():
    old = table("a" * 5, previous_split=FOLDS, sha256=range(5))
    result = after(old, added("aaa", group=["g", "g", ""], sha256=["3", "f", "f"]))
    assert set(result.split[5:]) == {"fold03"}


def test_a_row_that_links_two_folds_stays_with_its_group_and_is_reported():
    old = table("a" * 5, previous_split=FOLDS, group=list("pqrst"), sha256=range(5))
    result = after(old, added("aa", group=["s", "q"], sha256=["1", ""]))
    assert result.split.tolist() == [*FOLDS, "fold03", "fold01"]
    assert result.leaks.to_numpy().tolist() == [["duplicate", "1", "fold01 fold03", 2]]
    (warning,) = result.warnings
    assert "duplicate set 1 (1.jpg) is in fold01, fold03" in warning
    assert "--reassign" in warning


@pytest.mark.parametrize(("group", "sha256"), [("p", "5"), ("u", "0")])
def test_a_row_torn_between_test_and_a_fold_is_never_trained_on(group, sha256):
    old = table("a" * 6, previous_split=[*FOLDS, "test"], group=list("pqrstu"), sha256=range(6))
    result = after(old, added("a", group=group, sha256=sha256), holdout=0.2)
    assert result.split.iloc[-1] == "test"
    assert result.leaks.splits.tolist() == ["fold00 test"]


def test_an_emptied_fold_is_reported_not_refused():
    rows = table("a" * 5, previous_split=FOLDS, active=[True] * 4 + [False])
    result = assign(rows, named("class"), FoldOptions())
    assert result.splits == tuple(FOLDS)
    assert "no rows are in fold04" in result.warnings[0]


def test_a_removed_row_that_was_never_placed_stays_unplaced():
    rows = table(["1.5"] * 5 + ["not a number"], active=[True] * 5 + [False])
    assert sorted(assign(rows, named("regression"), FoldOptions()).split) == ["", *FOLDS]

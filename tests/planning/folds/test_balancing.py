import numpy as np
import pandas as pd
import pytest

from foldpack.planning.folds import assign, balancing_copies
from foldpack.records.annotations import named
from foldpack.records.errors import InputError
from foldpack.records.options.folds import FoldOptions
from tests.support.fold_rows import added, refreshed, spreads, table


def folded(rows):
    return rows.assign(split=assign(rows, named("class"), FoldOptions()).split)


def copies_of(rows, balance="largest", **options):
    copies = balancing_copies(rows, FoldOptions(balance=balance, **options))
    return rows.loc[copies["source"]].assign(copy=copies["copy"].to_numpy())


def ids(copies):
    return set(zip(copies.image_name, copies["copy"], strict=True))


@pytest.fixture(scope="module")
def rows():
    return folded(table(np.repeat(["a", "b", "c", "d"], [403, 301, 57, 6])))


@pytest.mark.parametrize(
    ("balance", "totals"),
    [
        ("largest", [403] * 4),
        (100, [403, 301, 100, 100]),
        (1001, [1001] * 4),
        (1, [403, 301, 57, 6]),
    ],
)
def test_classes_are_topped_up_evenly(rows, balance, totals):
    copies = copies_of(rows, balance)
    both = pd.concat([rows, copies])
    assert both.groupby("label").size().tolist() == totals
    assert spreads(both.label, both.split)[0] <= 1
    uses = both.value_counts(["label", "split", "image_name"]).groupby(["label", "split"])
    assert (uses.max() - uses.min()).max() <= 1
    assert copies["copy"].tolist() == copies.groupby("image_name").cumcount().tolist()


def test_only_training_splits_count_and_get_copies():
    rows = table("aaaab" + "b" * 9 + "c", split=["train"] * 5 + ["val"] * 9 + ["test"])
    assert ids(copies_of(rows)) == {("4.jpg", 0), ("4.jpg", 1), ("4.jpg", 2)}


def test_a_fold_without_the_class_gets_no_copy():
    copies = copies_of(folded(table("a" * 20 + "bb")))
    assert copies.groupby("split").size().tolist() == [9, 9]


def test_nothing_to_copy(rows):
    assert copies_of(rows, None).empty
    assert copies_of(rows[:0]).empty
    assert copies_of(rows.assign(split="test")).empty


def test_the_seed_decides_and_row_order_does_not(rows):
    chosen = ids(copies_of(rows))
    assert ids(copies_of(rows.sample(frac=1, random_state=0, ignore_index=True))) == chosen
    assert ids(copies_of(rows, seed=1)) != chosen


# A new "c" takes over its even share of six copies, and replaces one more.
@pytest.mark.parametrize(("label", "most"), [("a", 3), ("b", 3), ("c", 13)])
def test_one_more_row_changes_few_copies(rows, label, most):
    more = folded(refreshed(rows, rows, added(label)))
    assert len(ids(copies_of(rows)) ^ ids(copies_of(more))) <= most


def test_an_absurd_target_is_refused(rows):
    with pytest.raises(InputError, match="give --balance a smaller number"):
        copies_of(rows, 10**30)

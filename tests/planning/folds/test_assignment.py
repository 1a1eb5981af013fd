"""Properties that hold for any table."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from foldpack.planning.folds import assign
from foldpack.records.annotations import MULTI_LABEL, named
from foldpack.records.options.folds import FoldOptions
from tests.support.fold_rows import added, pairs, refreshed

LAYOUTS = [{}, {"folds": 3}, {"holdout": 0.2}, {"split": "train=0.7,val=0.2,test=0.1"}]
NEAR = pairs(*((str(n), str(n + 1)) for n in range(0, 900, 2)))


def messy(random, kind, prefix):
    size = int(random.integers(40, 160))
    labels = {
        "class": random.geometric(0.3, size),
        "multi": [
            MULTI_LABEL.cell_of(map(str, np.flatnonzero(random.random(5) < 0.3)))
            for _ in range(size)
        ],
        "regression": random.normal(size=size).round(1),
        "none": [""] * size,
    }[kind]

    def keys(spelling, among):
        values = [spelling(key) for key in random.integers(0, among, size).tolist()]
        return np.where(random.random(size) < random.random(), values, "")

    return added(labels, prefix, group=keys(str, 60), sha256=keys(str, 900))


def check_order_is_irrelevant(rows, kind, options, result, random):
    order = random.permutation(len(rows))
    other = assign(rows.iloc[order].reset_index(drop=True), named(kind), options, NEAR)
    assert other.split.tolist() == result.split.iloc[order].tolist()
    assert (other.splits, other.warnings) == (result.splits, result.warnings)
    pd.testing.assert_frame_equal(other.duplicates, result.duplicates)
    pd.testing.assert_frame_equal(other.leaks, result.leaks)


def straddling(rows, split, column):
    linked = rows.active & (rows[column] != "")
    counts = split[linked].groupby(rows[column][linked]).nunique()
    return sorted(counts.index[counts > 1])


@pytest.mark.parametrize("kind", ["class", "multi", "regression", "none"])
@pytest.mark.parametrize("seed", range(8))
def test_a_first_run_and_a_refresh(kind, seed):
    random = np.random.default_rng([seed, len(kind)])
    options = FoldOptions(seed=seed, leaks="keep", **LAYOUTS[seed % 4])
    rows = messy(random, kind, "old")
    first = assign(rows, named(kind), options, NEAR)
    assert set(first.split) == set(first.splits)
    assert first.leaks.empty
    assert not any(straddling(rows, first.split, key) for key in ("group", "sha256"))
    check_order_is_irrelevant(rows, kind, options, first, random)

    rows["active"] = random.random(len(rows)) < 0.8
    rows = refreshed(rows, first, messy(random, kind, "new"))
    second = assign(rows, named(kind), options, NEAR)
    assert second.split[: len(first.split)].equals(first.split)
    assert set(second.split) == set(first.splits)
    leaks = second.leaks.groupby("kind").key.agg(list)
    assert leaks.get("group", []) == straddling(rows, second.split, "group")
    parted = rows.active & rows.sha256.isin(straddling(rows, second.split, "sha256"))
    sets = second.duplicates.set_index("image_name").set[rows.image_name[parted]]
    assert set(map(str, sets)) <= set(leaks.get("duplicate", []))
    check_order_is_irrelevant(rows, kind, options, second, random)

    third = assign(rows, named(kind), replace(options, leaks="drop"), NEAR)
    assert third.split.equals(second.split)
    assert third.split[third.leaking.index].str.fullmatch(r"train|fold\d+").all()
    rows.loc[third.leaking.index, "active"] = False
    for key in ("group", "sha256"):
        parted = rows.active & rows[key].isin(straddling(rows, third.split, key))
        assert set(third.split[parted]) <= {"val", "test"}

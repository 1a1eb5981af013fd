"""The checks that need only a table."""

import numpy as np
import pandas as pd

from foldpack.records.annotations import MULTI_LABEL, ONE_CLASS
from foldpack.views.audit import flaws, shortcuts, suspects


def table(count=400, seed=0, **columns):
    rng = np.random.default_rng(seed)
    usual = {
        "label": rng.choice(list("abcd"), count),
        "width": rng.integers(300, 500, count),
        "height": rng.integers(300, 500, count),
        "format": rng.choice(["jpeg", "png"], count),
        "day": None,
        "brightness": rng.uniform(180, 250, count),
        "contrast": rng.uniform(150, 250, count),
        "sharpness": rng.uniform(0.6, 1.2, count),
    }
    return pd.DataFrame(usual | columns)


def given_away(rows, annotation=ONE_CLASS):
    return [(one.label, one.clue, one.values) for one in shortcuts.check(rows, annotation)]


def test_unrelated_clues_give_nothing_away():
    for seed, count in enumerate([10, 20, 40, 80, 400, 2000] * 3):
        rng = np.random.default_rng(seed + 100)
        kept = {
            "kept:id": [f"n{n}" for n in range(count)],
            "kept:site": rng.integers(count // 6 + 1, size=count).astype(str),
            "kept:age": rng.normal(size=count),
        }
        labels = rng.choice(list("ab"), count, p=[0.9, 0.1] if seed % 2 else None)
        assert given_away(table(count, seed, label=labels, **kept)) == []


def test_a_size_a_format_a_range_and_a_blank_each_give_a_class_away():
    rows = table(format="jpeg")
    rows.loc[rows["label"] == "a", ["width", "height"]] = 640, 480
    rows.loc[rows["label"] == "b", "format"] = "png"
    rows["kept:age"] = np.where(rows["label"] == "c", 70.0, 20) + np.arange(400) % 25
    rows["kept:dose"] = np.where(rows["label"] == "d", np.nan, np.arange(400))
    found = {label: rest for label, *rest in given_away(rows)}
    low, high = map(float, found["c"].pop().split(" to "))
    assert (low >= 40, high) == (True, 94)
    assert found == {
        "a": ["size", "640×480"],
        "b": ["format", "png"],
        "c": ["column age"],
        "d": ["column dose", "blank"],
    }


def test_one_of_several_labels_can_be_given_away():
    rows = table()
    cells = zip(rows["label"], rows["format"], strict=True)
    rows["label"] = [MULTI_LABEL.cell_of([a, *["scan"] * (b == "png")]) for a, b in cells]
    assert given_away(rows, MULTI_LABEL) == [("scan", "format", "png")]


def test_flaws_are_judged_against_the_set():
    assert flaws.check(table(brightness=20, width=28, height=200, sharpness=0.1)).empty
    assert flaws.check(table(brightness=np.repeat([15, 220], [150, 250]))).empty
    found = flaws.check(table(brightness=[30, 15, *[220] * 398]))
    assert found[["finding", "at"]].to_numpy().tolist() == [["dark", 1], ["dark", 0]]


def test_a_wrong_label_is_not_defended_by_its_own_copies_nor_a_rare_class_outvoted():
    kinds = np.repeat([0, 1, 1, 0], [30, 30, 12, 3])
    vectors = np.eye(8)[kinds] + np.random.default_rng(0).normal(0, 0.05, (75, 8))
    vectors[60:72] = vectors[60]
    labels = pd.Series(np.repeat(["cat", "dog", "cat", "rare"], [30, 30, 12, 3]))
    sets = np.repeat([-1, 60, -1], [60, 12, 3])
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    found = suspects.check(labels, sets, unit.astype(np.float16)).found
    assert (found["at"].tolist(), set(found["suggested_label"])) == (list(range(60, 72)), {"dog"})

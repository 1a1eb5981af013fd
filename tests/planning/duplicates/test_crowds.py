"""Which links gather a set, and what is said of a large one."""

import numpy as np
import pandas as pd

from foldpack.planning.duplicates import crowds


def gathered(count, links):
    names = pd.Series([f"{n:03d}" for n in range(count)])
    table = pd.DataFrame(
        [(names[one], names[other], whole, "tilted") for one, other, whole in links],
        columns=["one", "other", "whole", "edit"],
    ).astype({"one": str, "other": str})
    exact = np.full(count, -1)
    found = crowds.gather_sets(names, exact, table)
    rows = pd.DataFrame({"image_name": names, "sha256": names})
    chain = crowds.harmful_chain(rows, found.sets, exact, table)
    sizes = sorted(np.unique(found.sets[found.sets >= 0], return_counts=True)[1].tolist())
    return sizes, list(crowds.warnings(names, found, chain))


def chain(count, whole):
    return [(n, n + 1, whole) for n in range(count - 1)]


def test_partial_links_gather_a_few_pictures_and_not_a_crowd():
    assert gathered(100, chain(16, whole=False)) == ([16], [])
    sizes, [warning] = gathered(100, [*chain(17, whole=False), (3, 50, True), (60, 61, False)])
    assert sizes == [2, 2]
    assert warning.startswith("18 images look like shots of the same scene")


def test_whole_copies_may_be_any_number_and_a_harmful_set_is_explained():
    assert gathered(1000, [*chain(40, whole=True), (0, 70, False)]) == ([41], [])
    sizes, [warning] = gathered(100, chain(40, whole=True))
    assert sizes == [40]
    assert "holds 40 of the 100 images" in warning
    assert "a chain of 39 links joins 000 to 001 (tilted), 002 (tilted)" in warning

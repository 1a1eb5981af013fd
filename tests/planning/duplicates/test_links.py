from foldpack.planning.duplicates.near import NEAR
from foldpack.planning.folds import assign
from foldpack.records.annotations import named
from foldpack.records.options.folds import FoldOptions
from tests.support.fold_rows import pairs, table

FOLDS = [f"fold{fold:02d}" for fold in range(5)]


def run(rows, duplicates="near", links=None):
    return assign(rows, named("class"), FoldOptions(duplicates=duplicates, leaks="keep"), links)


def padded(values, size=20):
    return [*values, *[""] * (size - len(values))]


def test_equal_bytes_share_a_fold_and_differing_labels_are_reported():
    rows = table("abab" * 5, sha256=padded(["f", "e", "", "e", "", "f"]))
    result = run(rows, "exact")
    assert result.duplicates.to_numpy().tolist() == [
        [1, "0.jpg", "a", result.split[0], "exact", True],
        [1, "5.jpg", "b", result.split[0], "exact", True],
        [2, "1.jpg", "b", result.split[1], "exact", False],
        [2, "3.jpg", "b", result.split[1], "exact", False],
    ]
    (warning,) = result.warnings
    assert "1 duplicate set\n  for example, 0.jpg is a and 5.jpg is b" in warning


def test_each_copy_has_its_kind():
    rows = table("a" * 20, sha256=padded("ffedc"))
    assert run(rows, "off").duplicates.empty
    links = pairs("ef", "df", edit=[NEAR, "tilted"])
    assert run(rows, links=links).duplicates.kind.tolist() == ["exact", "exact", "near", "edited"]
    assert run(rows, links=links).split[:4].nunique() == 1


def test_a_removed_image_joins_no_two_others():
    rows = table("a" * 20, sha256=padded("abcd"), previous_split=FOLDS * 4)
    links = pairs("ac", "bc", "bd")
    assert len(run(rows, links=links).duplicates) == 4
    rows.loc[2, "active"] = False
    assert run(rows, links=links).duplicates.image_name.tolist() == ["1.jpg", "3.jpg"]
    assert run(rows, links=links).leaks.splits.tolist() == ["fold01 fold03"]


def test_digests_that_only_begin_alike_are_no_duplicates():
    rows = table("a" * 20, sha256=padded(["f" * 64, "f" * 63 + "e", "f" * 64]))
    assert run(rows, "exact").duplicates.image_name.tolist() == ["0.jpg", "2.jpg"]

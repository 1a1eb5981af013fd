"""An index in many parts reads as it does in one."""

import pandas as pd
import pytest

import foldpack
from foldpack import DamageError, InputError
from foldpack.records.reading.verification import verify
from tests.support import index_parts

LAST = 35  # of the rows in folds; 7 test images and 12 copies follow


def changed(*changes):
    return lambda rows: [rows[number].update(cells) for number, cells in changes]


def copy_from_afar(rows):
    rows[-1]["source_name"] = rows[0]["image_name"]


def reverse_shards(rows):
    rows.sort(key=lambda row: row["shard"], reverse=True)


@pytest.mark.parametrize(
    ("change", "problems"),
    [
        (changed(), []),
        (reverse_shards, []),
        (changed((0, {"group": "a"}), (11, {"group": "a"}), (LAST, {"group": "b"})), []),
        (changed((LAST, {"offset": 7})), ["but index.parquet says 7"]),
        (changed((LAST, {"shard": "other"})), ["records in other", "has 5 records in fold02-001"]),
        (
            changed(*((n, {"group": "a"}) for n in (0, 7, LAST))),
            ["the group a has 3 records across fold00, fold02"],
        ),
        (changed(*((n, {"sha256": "a"}) for n in (1, LAST))), ["2 records across fold00, fold02"]),
        (
            changed(*((n, {"sha256": "a", "duplicate_set": 0}) for n in (13, LAST))),
            ["2 records across fold01, fold02"],
        ),
        (copy_from_afar, ["which leaks from fold00 into fold02"]),
    ],
)
def test_verify_says_the_same(folded, copy_of, change, problems):
    index_parts.rewrite(folder := copy_of(folded), 1000, change)
    whole = verify(folder)
    assert len(whole.problems) == len(problems)
    assert all(part in problem for part, problem in zip(problems, whole.problems, strict=True))
    index_parts.rewrite(folder, 5)
    assert verify(folder) == whole


def test_an_id_that_the_index_repeats_in_a_later_part(tmp_path):
    folder = foldpack.write([{"x": n} for n in range(9)], tmp_path).path
    index_parts.rewrite(folder, 2, changed(*((n, {"image_name": "a"}) for n in (0, 5, 8))))
    (problem,) = verify(folder).problems
    offset = pd.read_parquet(f"{folder}/index.parquet")["offset"][5]
    assert f"the record at offset {offset} repeats the id a, from " in problem
    assert problem.endswith("and 1 more repeat an id")
    with pytest.raises(InputError, match="more than one"):
        foldpack.open(folder).random_access()["a"]


def test_damage_in_the_last_part(folded, copy_of):
    index_parts.rewrite(folder := copy_of(folded), 5)
    index_parts.spoil_last_part(folder)
    assert verify(folder).problems == ("index.parquet is damaged",)
    data = foldpack.open(folder)
    for read in (data.table, lambda: data.random_access()["t0.jpg"]):
        with pytest.raises(DamageError, match=r"index\.parquet is damaged"):
            read()


def test_an_index_that_goes_during_the_check_is_a_problem_and_no_crash(folded, copy_of):
    path = (folder := copy_of(folded)) / "index.parquet"
    verdict = verify(folder, progress=lambda *_: path.unlink(missing_ok=True))
    assert "index.parquet is missing" in " ".join(verdict.problems)


def test_random_access_and_the_table_are_the_same(folded, copy_of):
    index_parts.rewrite(folder := copy_of(folded), 5)
    data, splits = foldpack.open(folder), [2, "test", 0]
    expected = list(folded.records(splits, copies=True, decode=False))
    source = data.random_access(splits, copies=True, decode=False)
    assert list(source) == [source[record["image_name"]] for record in expected] == expected
    assert source.names == [record["image_name"] for record in expected]
    assert not any(name in source for name in folded.random_access(1).names)
    pd.testing.assert_frame_equal(data.table(splits), folded.table(splits))


@pytest.mark.parametrize("change", [lambda rows: rows.pop(LAST), lambda r: r.append(r[LAST])])
def test_random_access_refuses_an_index_with_too_few_or_many_rows(folded, copy_of, change):
    index_parts.rewrite(folder := copy_of(folded), 5, change)
    with pytest.raises(DamageError, match="doesn't list the records of fold02-001"):
        foldpack.open(folder).random_access()

import pytest

from tests.support.sources import good, parse, refusal

TABLE = """image,label,site,age,my class
a,x,A,30,1
b,y,,40,2
c,x,B & C,,3
d,y,ab,55,4
"""


@pytest.mark.parametrize(
    ("test", "kept"),
    [
        ("site.notna()", "acd"),
        ("site.isna() or age.isna()", "bc"),
        ("age > 30 & site != 'ab' | label == 'x'", "abc"),
        ("~(site == 'B & C')", "abd"),
        ("site < 'B'", "a"),
        ("30 < age <= 55", "bd"),
        ("age.between(30, 40) and not site.isin(['A'])", "b"),
        ("site not in ('A', 'ab')", "bc"),
        ("`my class` % 2 == 0", "bd"),
        ("abs(age - 2 ** 5) / 2 <= 1", "a"),
        ("age in [-1, 55]", "d"),
        ("site.str.lower().str.startswith('a')", "ad"),
        ("site.str.contains('^B|b$') and site.str.len() > 2", "c"),
    ],
)
def test_it_keeps_the_rows_that_pass(tmp_path, test, kept):
    assert "".join(good(parse(tmp_path, TABLE, where=test))) == kept


@pytest.mark.parametrize(
    "test",
    [
        "age.to_csv('made') == age",
        "age.str.cat() == 'a'",
        "age.__class__ == 1",
        "age < 9**9**9",
        "site * 999999999 == site",
        "age << 99 > 0",
        "age[0] > 1",
        "@age > 1",
        "[n for n in age] == 1",
        "'A' in site",
        "age",
        "-" * 5000 + "age > 1",
        "30 == site",
        "age in ['30']",
    ],
    ids=lambda test: test[:30],
)
def test_anything_else_is_refused(tmp_path, monkeypatch, test):
    monkeypatch.chdir(tmp_path)
    assert refusal(parse, tmp_path, TABLE, where=test).startswith("--where")
    assert [file.name for file in tmp_path.iterdir()] == ["train.csv"]

import unicodedata

from tests.support import converting, oracle
from tests.support.photos import photo
from tests.support.sources import table


def test_a_refresh_sees_the_same_images_under_other_slashes(tmp_path):
    (tmp_path / "zoë").mkdir()
    for n in range(7):
        (tmp_path / "zoë" / f"{n}.jpg").write_bytes(photo(n))

    def convert(start, rows):
        path = table(
            tmp_path, "image,label\n" + "".join(f"{start}{n}.jpg,a\n" for n in range(rows))
        )
        return converting.convert(path, tmp_path / "out", folds=2)

    first = convert("zoë\\", 6)
    assert not convert("zoë/", 6).changed
    second = convert(unicodedata.normalize("NFD", "./zoë/"), 7)
    assert (second.added, second.removed, second.converted) == (1, 0, 1)
    assert oracle.splits(first.path).items() <= oracle.splits(second.path).items()
    assert any("spells 6 ids another way" in warning for warning in second.warnings)

"""A refresh reads a folder as its last version did."""

import pytest

from foldpack.records.errors import FoldpackError
from tests.support import shards
from tests.support.converting import convert
from tests.support.photos import photo
from tests.support.sources import good, read, refusal, touch

NAMES = [f"{pet}/{year}/a.jpg" for pet in ("cat", "dog") for year in ("old", "new")]


def test_the_last_version_settles_the_level_of_the_classes_and_a_stray_shard(tmp_path):
    pets, out = tmp_path / "pets", tmp_path / "out"
    touch(pets, *NAMES)
    for name in NAMES:
        (pets / name).write_bytes(photo(name, (16, 12)))
    assert "either level" in refusal(read, pets, output=out)
    convert(pets, out, folds=2, path_pattern="{label}/*/*")
    convert(pets, tmp_path / "years", folds=2, path_pattern="*/{label}/*")
    assert "either level" in refusal(read, pets, output=tmp_path / "years")
    shards.parquet(pets / "other.parquet", [("x.jpg", 0, photo("x"))], ["ant"])
    assert good(read(pets, output=out)) == {name: name[:3] for name in NAMES}


def test_a_run_whose_every_image_fails_to_decode_says_so(tmp_path):
    touch(tmp_path / "pets", "cat/a.jpg", "dog/b.jpg")
    with pytest.raises(FoldpackError, match="none of the 2 rows can be used"):
        convert(tmp_path / "pets", tmp_path / "out", folds=2, duplicates="off")

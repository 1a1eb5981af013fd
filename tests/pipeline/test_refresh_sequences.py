"""Seeded nights of adding, removing, relabelling, editing, damaging and crashing."""

import random
from pathlib import Path

import pytest

from foldpack.cli import main
from foldpack.records.errors import DamageError
from tests.support import oracle
from tests.support.crashing import crashes
from tests.support.mishaps import flip_a_byte, swapped_while_converting
from tests.support.photos import make_set, photo

LABELS = (0, 1, 2)  # whole numbers keep their value, so a clean conversion has the same ids
OPTIONS = {"folds": 3, "records_per_shard": 4, "max_bad": "100%", "max_changed": "100%"}


def add(photos, chance):
    photos.add(f"{chance.getrandbits(32)}.jpg", chance.choice(LABELS))


def remove(photos, chance):
    del photos.labels[chance.choice(sorted(photos.labels))]


def bring_back(photos, chance):
    photos.labels.setdefault(chance.choice(sorted(photos.images.iterdir())).name, 0)


def relabel(photos, chance):
    photos.labels[chance.choice(sorted(photos.labels))] = chance.choice(LABELS)


def edit(photos, chance):
    name, content = chance.choice(sorted(photos.labels)), photo(chance.random())
    photos.add(name, photos.labels[name], content[:700] if chance.random() < 0.3 else content)


@pytest.mark.parametrize("seed", range(4))
def test_each_version_is_a_clean_conversion_and_nothing_moves(tmp_path, seed):
    chance, photos = random.Random(seed), make_set(tmp_path, dict.fromkeys(LABELS, 7))
    folds, published = {}, {}
    for night in range(6):
        for _ in range(chance.randrange(8)):
            chance.choice((add, remove, bring_back, relabel, edit))(photos, chance)
        if crashes(lambda: photos.convert(**OPTIONS), at=chance.randrange(80)):
            chance.choice((add, relabel, edit))(photos, chance)
        result = photos.convert(**OPTIONS)
        clean = photos.convert(f"clean{night}", **OPTIONS)
        assert oracle.contents(result.path) == oracle.contents(clean.path)
        assert result.rejected == clean.rejected
        for name, split in oracle.splits(result.path).items():
            assert folds.setdefault(name, split) == split
        for folder in tmp_path.glob("out/v*"):
            assert published.setdefault(folder, oracle.files(folder)) == oracle.files(folder)
        assert main(["verify", result.path]) == 0


def damage_a_shard(photos, version, chance):
    flip_a_byte(
        chance.choice(sorted(version.glob("*.tfrec"))), chance.randrange(600), quietly=False
    )


def rot_a_shard_and_add(photos, version, chance):
    flip_a_byte(chance.choice(sorted(version.glob("*.tfrec"))), chance.randrange(600))
    add(photos, chance)


def delete_a_file(photos, version, chance):
    chance.choice(sorted([*version.glob("*.csv"), *version.glob("fold00*")])).unlink()


def lose_the_index(photos, version, chance):
    index = version / "index.parquet"
    index.unlink() if chance.random() < 0.5 else flip_a_byte(index, chance.randrange(2000))


def swap_in_mid_run(photos, version, chance):
    names = chance.sample(sorted(photos.labels), 3)
    for name in names:
        photos.add(name, photos.labels[name], photo(chance.random()))
    others = (photo(chance.random()), b"<html>", None)
    with swapped_while_converting(
        {photos.images / n: o for n, o in zip(names, others, strict=True)}
    ):
        photos.convert(**OPTIONS)


MISHAPS = (damage_a_shard, rot_a_shard_and_add, delete_a_file, lose_the_index, swap_in_mid_run)


@pytest.mark.parametrize("seed", range(2))
def test_one_more_refresh_mends_any_mishap(tmp_path, seed):
    chance, photos = random.Random(seed), make_set(tmp_path, dict.fromkeys(LABELS, 7))
    result = photos.convert(**OPTIONS)
    folds = oracle.splits(result.path)
    for night, mishap in enumerate(chance.sample(MISHAPS, len(MISHAPS))):
        mishap(photos, Path(result.path), chance)
        for _ in range(chance.randrange(3)):
            chance.choice((add, remove, relabel, edit))(photos, chance)
        if mishap is lose_the_index:
            with pytest.raises(DamageError, match="--repair"):
                photos.convert(**OPTIONS)
        result = photos.convert(**OPTIONS, repair=mishap is lose_the_index)
        assert main(["verify", f"{tmp_path}/out"]) == 0
        clean = photos.convert(f"clean{night}", **OPTIONS)
        assert oracle.contents(result.path) == oracle.contents(clean.path)
        for name, split in oracle.splits(result.path).items():
            assert folds.setdefault(name, split) == split


@pytest.mark.parametrize("seed", range(2))
def test_additions_keep_each_class_within_one(tmp_path, seed):
    chance, photos = random.Random(seed), make_set(tmp_path, {0: 7, 1: 4})
    for _ in range(6):
        for _ in range(chance.randrange(1, 9)):
            add(photos, chance)
        assert max(oracle.spreads(oracle.records(photos.convert(**OPTIONS).path)).values()) <= 1

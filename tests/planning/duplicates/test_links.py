import io

import numpy as np
import pytest
from PIL import Image
from scipy.sparse.csgraph import connected_components

from foldpack.planning.duplicates import near
from foldpack.planning.folds import assign
from foldpack.records.annotations import named
from foldpack.records.format.rows import FLAT
from foldpack.records.images.similarity import perceptual_hash
from foldpack.records.options.folds import FoldOptions
from tests.support.fold_rows import table

FOLDS = [f"fold{fold:02d}" for fold in range(5)]


def run(rows, duplicates="near"):
    return assign(rows, named("class"), FoldOptions(duplicates=duplicates))


def padded(values, size=20):
    return [*values, *[""] * (size - len(values))]


def hexes(*values):
    return [f"{value:016x}" for value in values]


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


def test_each_mode_finds_its_own_kinds():
    rows = table("a" * 20, sha256=padded("ffed"), phash=padded(hexes(0, 0, 0b1111, 0b11111 << 59)))
    assert run(rows, "off").duplicates.empty
    assert run(rows, "exact").duplicates.kind.tolist() == ["exact", "exact"]
    assert run(rows).duplicates.kind.tolist() == ["exact", "exact", "near"]
    assert run(rows).split[:3].nunique() == 1


def test_flat_images_match_only_by_their_bytes():
    rows = table("a" * 20, sha256=padded("ff"), phash=FLAT)
    assert run(rows).duplicates.image_name.tolist() == ["0.jpg", "1.jpg"]


def test_a_removed_image_joins_no_two_others():
    phash = padded(hexes(0, 0xFF, 0x0F, 0x1FF))
    rows = table("a" * 20, phash=phash, previous_split=FOLDS * 4)
    assert len(run(rows).duplicates) == 4
    rows.loc[2, "active"] = False
    assert run(rows).duplicates.image_name.tolist() == ["1.jpg", "3.jpg"]
    assert run(rows).leaks.splits.tolist() == ["fold01 fold03"]


def flipped(random, hashes, most):
    for turn in range(most):
        bits = np.uint64(1) << random.integers(0, 64, len(hashes), np.uint64)
        hashes = hashes ^ bits * (random.integers(0, most, len(hashes)) >= turn // 2)
    return hashes


def shapes(random, count):
    anywhere = random.integers(0, 2**64, count, np.uint64)
    return {
        "scattered": flipped(random, np.tile(anywhere[: count // 2], 2), 6),
        "one crowd": flipped(random, np.full(count, anywhere[0]), 7),
        "some crowds": flipped(random, random.choice(anywhere[:3], count), 6),
        "few bits vary": anywhere >> np.uint64(38),
        "dense": anywhere >> np.uint64(50),
        "equal": random.choice(anywhere[:5], count),
    }


@pytest.mark.parametrize("shape", shapes(np.random.default_rng(), 10))
@pytest.mark.parametrize("limits", [{}, {"_FEW": 100, "_CROWDED": 12}])
def test_the_search_finds_what_comparing_all_pairs_finds(shape, limits, monkeypatch):
    for name, value in limits.items():
        monkeypatch.setattr(near, name, value)
    hashes = shapes(np.random.default_rng(0), 1500)[shape]
    bits = np.unpackbits(hashes.view(np.uint8)).reshape(-1, 64).astype(np.float32)
    count, expected = connected_components(bits @ (1 - bits).T + (1 - bits) @ bits.T <= 4)
    found = near.near_sets(hashes)
    assert len(set(found)) == len(set(zip(found, expected, strict=True))) == count


@pytest.mark.parametrize("shape", shapes(np.random.default_rng(), 10))
def test_the_search_compares_a_small_share_of_all_pairs(shape, monkeypatch):
    compared, compare = [], near._near
    monkeypatch.setattr(near, "_near", lambda bits: compared.append(bits.size) or compare(bits))
    near.near_sets(shapes(np.random.default_rng(0), 30_000)[shape])
    assert sum(compared) < 30_000**2 / 2 / 4


def test_half_size_copies_of_photos_share_their_folds(shared_data):
    hashes = []
    for path in sorted((shared_data / "photos").rglob("*.jpg"))[::3]:
        image, copy = Image.open(path), io.BytesIO()
        image.resize((image.width // 2, image.height // 2)).save(copy, "JPEG", quality=70)
        hashes += [perceptual_hash(data, 10**8) for data in (path.read_bytes(), copy.getvalue())]
    result = run(table("a" * len(hashes), phash=hexes(*hashes)))
    sets = result.duplicates.set_index("image_name").set
    found = [sets.get(f"{n}.jpg", -1) == sets.get(f"{n + 1}.jpg") for n in range(0, len(hashes), 2)]
    assert len(found) > 200
    assert np.mean(found) >= 0.99
    assert result.leaks.empty


def test_digests_that_only_begin_alike_are_no_duplicates():
    rows = table("a" * 20, sha256=padded(["f" * 64, "f" * 63 + "e", "f" * 64]))
    assert run(rows, "exact").duplicates.image_name.tolist() == ["0.jpg", "2.jpg"]

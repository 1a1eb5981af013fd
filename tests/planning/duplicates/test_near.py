"""The default search: what it joins, and what it leaves apart."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from foldpack.planning.duplicates import crowds, near
from foldpack.records.images import fingerprint
from tests.support.photos import photo
from tests.support.pictures import LIMIT, saved

COPIES = {
    "resized": lambda image: saved(image.reduce(2), quality=75),
    "squashed": lambda image: saved(image.resize((224, 160)), quality=75),
    "recompressed": lambda image: saved(image, quality=30),
    "brightened": lambda image: saved(ImageEnhance.Brightness(image).enhance(1.3), quality=75),
    "grey": lambda image: saved(image.convert("L"), quality=75),
    "mirrored": lambda image: saved(ImageOps.mirror(image), quality=75),
    "turned": lambda image: saved(image.rotate(90, expand=True), quality=75),
}


def printed(contents):
    return [fingerprint(data, LIMIT) for data in contents]


def sets_of(fingerprints):
    links, digests = near.search(near.vectors_of(fingerprints)), pd.Series(range(len(fingerprints)))
    sets = crowds.gather_sets(digests, np.full(len(digests), -1), links).sets
    return np.where(sets < 0, digests, sets)


def noise(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 32, 32), np.uint8)


@pytest.mark.parametrize("folder", ["photos/egg_roboflow/test", "annotated/coco-tiny"])
def test_each_kind_of_copy_of_a_real_photo_is_found(shared_data, folder):
    paths = sorted((shared_data / folder).rglob("*.jpg"))[:25]
    originals = printed(path.read_bytes() for path in paths)
    opened = [Image.open(path).convert("RGB") for path in paths]
    for kind, copy in COPIES.items():
        sets = sets_of(originals + printed(map(copy, opened)))
        assert sets[: len(paths)].tolist() == sets[len(paths) :].tolist(), kind


def test_unrelated_photos_stay_apart(shared_data):
    folders = ("photos/cassava", "annotated/coco-tiny", "annotated/voc-bccd")
    paths = [path for folder in folders for path in (shared_data / folder).rglob("*.jpg")]
    contents = [*(path.read_bytes() for path in paths), *(photo(n) for n in range(200))]
    assert len(set(sets_of(printed(contents)))) == len(contents) == 245


def test_fifty_copies_of_one_picture_stay_together():
    first, *others = (Image.fromarray(one).resize((256, 256)) for one in noise(30))
    copies = [saved(first.resize((100 + n, 200)).rotate(90 * n, expand=True)) for n in range(50)]
    sets = sets_of(printed([*copies, *map(saved, others)]))
    assert sorted(np.unique(sets, return_counts=True)[1]) == [1] * 29 + [50]


@pytest.mark.parametrize("side", [2, 16])
def test_shots_from_a_fixed_camera_do_not_melt(side):
    def shot(left, top):
        image = Image.fromarray(noise(1)[0]).resize((128, 128))
        ImageDraw.Draw(image).rectangle((left, top, left + side, top + side), 255)
        return saved(image, "PNG")

    shots = [shot(left, top) for left in range(0, 110, 10) for top in range(0, 110, 10)]
    assert np.bincount(sets_of(printed(shots))).max() <= 2


def test_a_large_set_is_searched_without_comparing_all_pairs(monkeypatch):
    monkeypatch.setattr(near, "_FEW", 100)
    originals = noise(1000)
    copies = [np.rot90(one[::-1] if n % 2 else one, n // 2) for n, one in enumerate(originals[:99])]
    sets = sets_of(printed(saved(one, quality=80) for one in [*originals, *copies]))
    assert sets.tolist() == [*range(1000), *range(99)]


def test_the_copies_of_a_removed_image_are_linked_to_each_other():
    prints = printed(saved(noise(1)[0], quality=quality) for quality in (90, 92, 95))
    rows = pa.table({"sha256": list("abc"), "fingerprint": prints, "active": [False, True, True]})
    assert near.among(rows)[["one", "other"]].to_numpy().tolist() == [["b", "c"], ["b", "a"]]

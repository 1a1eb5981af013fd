"""The index proposes each image's copies, among many others."""

import numpy as np

from foldpack.planning.duplicates.edited.search import candidates
from foldpack.records.images.descriptors import mirrored


def test_copies_are_proposed_though_every_image_has_one_logo():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 256, (1200, 32, 32), np.uint8)
    codes[:, :12] = codes[0, :12]
    codes[1100:1150, 12:22] = codes[100:150, 12:22]
    codes[1150:, 12:22] = mirrored(codes[150:200, 12:22].reshape(-1, 32)).reshape(50, 10, 32)
    owners = np.repeat(np.arange(1200), 32)
    pairs = candidates(codes.reshape(-1, 32), owners, first_new=1100)
    assert {(n, n + 1000) for n in range(100, 200)} <= set(map(tuple, pairs.tolist()))
    assert len(pairs) <= 500
    assert (pairs[:, 1] >= 1100).all()


def test_images_without_keypoints_have_no_candidates():
    assert candidates(np.empty((0, 32), np.uint8), np.empty(0, np.int64), 0).shape == (0, 2)
    assert candidates(np.ones((1, 32), np.uint8), np.zeros(1, np.int64), 0).shape == (0, 2)

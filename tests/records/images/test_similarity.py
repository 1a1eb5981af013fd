import numpy as np
import pytest
from PIL import Image

from foldpack.records import images
from foldpack.records.format.rows import FLAT
from tests.golden.inputs import pixels, png
from tests.support.pictures import LIMIT, exif, saved, scene


def test_a_stored_fingerprint_keeps_its_meaning():
    assert images.fingerprint(png(pixels(0, 32, 32)), LIMIT) == (
        "RKvHEuEMYNuIFxHNFxBAwxwttEICxCFAttC77llhpokTFCBBzzLBzyzytxutwHzyzEyxws"
        "DT0bugjuk2SItECuHkqxrsCorusfHBwEorzrjlbtqjysNaBylAqruuttqwuFlyrst"
    )


def test_it_is_of_the_upright_picture():
    turned = saved(np.rot90(scene(32, 32)), "PNG", exif=exif(6))
    assert images.fingerprint(turned, LIMIT) == images.fingerprint(
        saved(scene(32, 32), "PNG"), LIMIT
    )


def test_featureless_pictures_have_none():
    grain = np.random.default_rng(0).normal(30, 3, (300, 400)).astype(np.uint8)
    flat = [Image.new("RGB", (50, 40), colour) for colour in ("black", "white", "teal")]
    for image in [*flat, grain, Image.linear_gradient("L"), Image.new("L", (1, 1), 7)]:
        assert images.fingerprint(saved(image), LIMIT) == FLAT


def test_a_damaged_jpeg_is_found_though_it_is_decoded_small():
    data = saved(scene(640, 480))
    with pytest.raises(images.BadImage, match="corrupt JPEG"):
        images.fingerprint(data[: len(data) // 2] + data[-2:], LIMIT)

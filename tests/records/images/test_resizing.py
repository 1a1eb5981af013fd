import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from foldpack.records.options.images import FITS
from tests.support.pictures import decoded, difference, exif, psnr, saved, scene

LANCZOS = Image.Resampling.LANCZOS
sizes = st.tuples(st.integers(1, 90), st.integers(1, 90))


@pytest.mark.parametrize("size", [(50, 50), (90, 20), (300, 200)])
@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_each_fit_matches_pillows_own(size, orientation, kind):
    data = saved(scene(), kind, exif=exif(orientation))
    full = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    contained = ImageOps.contain(full, size, LANCZOS)
    padded = Image.new("RGB", size)
    padded.paste(contained, ((size[0] - contained.width) // 2, (size[1] - contained.height) // 2))
    expected = {
        "crop": ImageOps.fit(full, size, LANCZOS),
        "stretch": full.resize(size, LANCZOS),
        "pad": padded,
        "inside": full if size == (300, 200) else contained,
    }
    for fit, image in expected.items():
        assert psnr(decoded(data, size=size, fit=fit), image) > 40, fit


@given(sizes, sizes, st.sampled_from(FITS), st.sampled_from(["JPEG", "PNG"]), st.booleans())
def test_any_shape_meets_any_size(source, size, fit, kind, grey):
    data = saved(Image.new("RGB", source, "white"), kind)
    pixels = decoded(data, size=size, fit=fit, channels=1 if grey else 3)
    height, width, channels = pixels.shape
    assert channels == (1 if grey else 3)
    if fit == "inside":
        assert width <= min(source[0], size[0])
        assert height <= min(source[1], size[1])
    else:
        assert (width, height) == size
    assert set(np.unique(pixels)) - ({0} if fit == "pad" else set()) == {255}


def test_a_huge_reduction_keeps_the_level():
    data = saved(Image.new("L", (200_000, 2), 77), "PNG")
    assert difference(decoded(data, size=(2, 2), fit="stretch"), 77).max() == 0


@pytest.mark.parametrize("side", [51, 75, 103, 150, 206, 300])
def test_scaled_decoding_stays_above_35_db(photos, side):
    """51, 103 and 206 are the largest sides at which each scale is used, and so the worst."""
    for photo in photos:
        expected = ImageOps.fit(Image.open(photo), (side, side), LANCZOS)
        assert psnr(decoded(photo.read_bytes(), size=(side, side)), expected) > 35


def test_twelve_megapixels_to_512(photos):
    mosaic = Image.new("RGB", (4001, 2999))
    for n in range(25):
        mosaic.paste(Image.open(photos[n % len(photos)]), (n % 5 * 800, n // 5 * 600))
    data = saved(mosaic, quality=90)
    expected = ImageOps.fit(Image.open(io.BytesIO(data)), (512, 512), LANCZOS)
    assert psnr(decoded(data, size=(512, 512)), expected) > 35

"""The geometry that decoding returns says where each pixel went."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from foldpack.records import images
from foldpack.records.options import ImageOptions

PATCH = (70, 30, 90, 46)  # off centre, and inside every crop


def painted(turn, kind):
    image, exif, file = Image.new("RGB", (150, 100)), Image.Exif(), io.BytesIO()
    image.paste("white", PATCH)
    exif[0x0112] = turn
    image.save(file, kind, exif=exif)
    return file.getvalue()


def white_box(image):
    return Image.fromarray(np.asarray(image)[..., 0] > 127).getbbox()


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("fit", [None, "crop", "pad", "stretch", "inside"])
@pytest.mark.parametrize("turn", range(1, 9))
def test_a_box_stays_on_its_object(turn, fit, kind):
    data = painted(turn, kind)
    options = ImageOptions(size="64x50", fit=fit) if fit else ImageOptions()
    picture = images.decode(data, options, 10**6)
    upright = white_box(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    for shown in (picture, images.vary(picture, seed=0, variant=3)):
        found = white_box(shown.pixels)
        assert shown.pixels.shape[:2] == shown.geometry.canvas[::-1]
        assert shown.geometry.boxes([PATCH])[0] == pytest.approx(found, abs=1)
        assert shown.geometry.boxes([upright], upright=True)[0] == pytest.approx(found, abs=1)

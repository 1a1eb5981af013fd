"""--bit-depth 16 and --window on PNG and TIFF, against other libraries' reading of them."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from foldpack.records import images
from foldpack.records.errors import InputError
from foldpack.records.format.rows import FLAT
from foldpack.records.options import ImageOptions, Options
from tests.support import scans
from tests.support.pictures import (
    LIMIT,
    converted,
    decoded,
    difference,
    exif,
    png_file,
    refusal,
    saved,
    scene,
)

WHOLE = {"bit_depth": 16, "encoding": "png"}
GREY = scans.values()
FILES = {
    "png": scans.png,
    "tiff": scans.tiff,
    "big-endian tiff": lambda pixels: scans.tiff(pixels, byteorder=">"),
    "deflated tiff": lambda pixels: scans.tiff(pixels, compression="zlib", byteorder=">"),
    "tiled tiff": lambda pixels: scans.tiff(pixels, tile=(16, 16)),
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("kind", FILES)
def test_every_bit_is_kept(kind, channels):
    pixels = scans.values(1, channels, top=65_535)
    data, options = FILES[kind](pixels), WHOLE | {"channels": channels}
    stored = converted(data, **options)
    assert np.array_equal(scans.from_png(stored), pixels)
    assert np.array_equal(images.to_array(stored, None, 16), pixels)
    assert converted(data, **options | {"encoding": "raw"}) == pixels.astype("<u2").tobytes()


def test_channels_are_repeated_or_weighed():
    assert np.array_equal(decoded(scans.png(GREY), **WHOLE), GREY.repeat(3, axis=2))
    colour = scans.values(1, 3)
    grey = decoded(scans.png(colour), **WHOLE, channels=1)[:, :, 0]
    assert difference(grey, colour @ [0.299, 0.587, 0.114]).max() <= 0.501


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_an_8_bit_image_keeps_its_brightness(kind):
    data = saved(scene(), kind, exif=exif(6))
    assert np.array_equal(decoded(data, **WHOLE), decoded(data).astype(int) * 257)
    assert np.array_equal(decoded(data, window="0:255"), decoded(data))


def test_transparency_is_white_and_an_inverted_tiff_is_turned_round():
    clear = scans.png(np.array([[[1000, 2000, 3000, 65_535], [9, 9, 9, 0]]], np.uint16))
    assert decoded(clear, **WHOLE).tolist() == [[[1000, 2000, 3000], [65_535] * 3]]
    grey = png_file(2, 1, 16, 4, [np.array([1234, 65_535, 7, 0], ">u2").tobytes()])
    assert decoded(grey, **WHOLE, channels=1).ravel().tolist() == [1234, 65_535]
    keyed = saved(np.array([[5, 6]], np.uint16), "PNG", transparency=6)
    assert decoded(keyed, **WHOLE, channels=1).ravel().tolist() == [5, 65_535]
    inverted = scans.tiff(GREY, photometric="miniswhite")
    assert np.array_equal(decoded(inverted, **WHOLE, channels=1), 65_535 - GREY)


@pytest.mark.parametrize("fit", ["crop", "pad", "stretch", "inside"])
@pytest.mark.parametrize("turn", range(1, 9))
def test_it_is_turned_and_fitted_as_at_8_bits(fit, turn):
    grey, sizing = scene(41, 30)[:, :, 0], {"size": "16x21", "fit": fit, "channels": 1}
    deep, plain = (saved(g, "PNG", exif=exif(turn)) for g in (grey.astype(np.uint16) * 257, grey))
    one = images.decode(deep, ImageOptions(**WHOLE, **sizing), LIMIT)
    other = images.decode(plain, ImageOptions(**sizing), LIMIT)
    assert one.geometry == other.geometry
    assert difference(one.pixels / 257, other.pixels).max() < 1.5
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(deep))))
    assert np.array_equal(decoded(deep, **WHOLE)[:, :, 0], upright)


def test_resizing_keeps_the_low_bits():
    pixels = scans.values(size=(90, 60)) + 20_000
    exact = Image.fromarray(pixels[:, :, 0].astype(np.float32)).resize((30, 20), Image.LANCZOS)
    found = decoded(scans.png(pixels), **WHOLE, size="30x20", channels=1)
    assert difference(found[:, :, 0], exact).max() < 1.5


@pytest.mark.parametrize("dtype", ["uint16", "int16", "int32", "float32"])
def test_a_window_is_in_the_files_own_units(dtype):
    pixels = (GREY.astype(int) - (0 if dtype == "uint16" else 1000)).astype(dtype)
    data, share = scans.tiff(pixels), ((pixels + 200.0) / 2200).clip(0, 1)
    assert difference(decoded(data, window="-200:2000", channels=1), share * 255).max() <= 0.501
    deep = decoded(data, window=(-200, 2000), channels=1, **WHOLE)
    assert difference(deep, share * 65_535).max() <= 0.501
    assert difference(decoded(data, window="auto", channels=1), GREY / 4095 * 255).max() <= 0.501


def test_what_16_bits_cant_hold_is_rejected_with_the_remedy():
    for pixels in (GREY.astype(np.int16) - 5, GREY.astype(np.int32) * 99, GREY.astype(np.float32)):
        assert "--window" in refusal(scans.tiff(pixels), **WHOLE).reason
        assert "--window" in refusal(scans.tiff(pixels)).reason
    assert "NaN" in refusal(scans.tiff(np.full((2, 2), np.nan, "f4")), window="auto").reason
    planes = scans.tiff(scans.values(1, 3).transpose(2, 0, 1), photometric="rgb", planarconfig=2)
    for data in (planes, b"P6 1 1 4095 " + bytes(6)):
        assert "only at 8 bits" in refusal(data, **WHOLE).reason
    assert refusal(scans.png(scans.values(1, 3))[:-99], **WHOLE).kind == "truncated"


def test_a_balancing_copy_is_varied_within_its_own_range():
    picture = images.decode(scans.png(GREY), ImageOptions(**WHOLE, channels=1), LIMIT)
    copy = images.vary(picture, 1, 0).pixels
    assert copy.dtype == np.uint16
    assert 4 < (copy.astype(int) - GREY).std() / (4095 / 255) < 21


def test_a_dark_scan_has_a_fingerprint():
    dark, bright = scans.png(GREY // 16), scans.png(GREY // 16 * 200)
    assert images.fingerprint(dark, LIMIT) == images.fingerprint(bright, LIMIT)
    assert images.fingerprint(dark, LIMIT) != FLAT


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"bit_depth": 16}, "--encoding png or raw"),
        ({"bit_depth": 16, "encoding": "keep"}, "--encoding png or raw"),
        ({"bit_depth": 12}, "choose from 8, 16"),
        ({"window": "400:40"}, "not a width"),
        ({"window": "0:inf"}, "higher one"),
        ({"window": "40,400"}, "LOW:HIGH"),
        ({"window": 4095}, "LOW:HIGH"),
    ],
)
def test_a_wrong_flag_is_explained(given, said):
    with pytest.raises(InputError, match=said):
        Options.parse(**given)


def test_real_micrographs_match_tifffile(shared_data):
    files = sorted((shared_data / "scans" / "tiff16").glob("*.tif"))
    assert len(files) == 2
    for file in files:
        expected, data = tifffile.imread(file), file.read_bytes()
        assert np.array_equal(scans.from_png(converted(data, **WHOLE))[:, :, 0], expected)
        assert difference(decoded(data)[:, :, 0], expected / 257).max() <= 0.501
        stretched = (expected - expected.min()) / np.ptp(expected) * 255
        assert difference(decoded(data, window="auto")[:, :, 0], stretched).max() <= 0.501


def test_a_pgms_window_is_in_its_own_units():
    data = b"P5 3 1 4095\n" + np.array([0, 1000, 4095], ">u2").tobytes()
    assert decoded(data, window="0:2000", channels=1).ravel().tolist() == [0, 128, 255]
    assert decoded(data, **WHOLE, channels=1).ravel().tolist() == [0, 16_004, 65_535]


def test_a_fourth_band_of_measurements_doesnt_wash_out_the_picture():
    data = scans.tiff(np.dstack([GREY] * 4), photometric="rgb", extrasamples=["unassalpha"])
    assert np.array_equal(decoded(data, **WHOLE), GREY.repeat(3, axis=2))

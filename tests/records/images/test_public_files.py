"""Other people's test images, against OpenCV's reading of them."""

import importlib.util

import cv2
import numpy as np
import pytest

from foldpack.records import images
from tests.support.pictures import converted, decoded, difference, refusal

# What OpenCV leaves undone: a turn that isn't in a JPEG's EXIF, and a transparent grey.
TURNS = {
    "hopper_orientation_6.webp": lambda a: np.rot90(a, -1),
    "rot1mir0.avif": lambda a: a.swapaxes(0, 1),
    "xmp_tags_orientation.png": lambda a: np.rot90(a, 2),
}
KEYED_GREY = {"i_trns.png", "l_trns.png", "tbbn0g04.png", "tbwn0g16.png"}
# Mean differences from a colour profile, which OpenCV ignores, or its rounding of 5 bits and inks.
ALLOWED = {"icc_profile_big.jpg": 10, "xmp_tags_orientation.png": 16, "xmp_test.jpg": 2}
ALLOWED |= {"rgb16-565.bmp": 3, "pil_sample_cmyk.jpg": 1}


def by_opencv(data):
    file = np.frombuffer(data, np.uint8)
    values = cv2.imdecode(file, cv2.IMREAD_UNCHANGED)
    if values.ndim == 2 or values.shape[2] == 3:
        values = cv2.imdecode(file, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    values = values / np.iinfo(values.dtype).max
    if values.shape[2] == 4:
        values = 1 - (1 - values[..., :3]) * values[..., 3:]
    return values[..., ::-1] * 255


@pytest.fixture(scope="module")
def files(shared_data):
    found = {path.name: path.read_bytes() for path in shared_data.glob("formats/*/*")}
    assert "12-bit" in refusal(found.pop("monkey12.jpg")).reason
    assert "3 frames" in refusal(found.pop("multipage.tiff")).reason
    if importlib.util.find_spec("pillow_heif") is None:
        found = {name: data for name, data in found.items() if images.sniff(data) != "heic"}
    assert len(found) > 200
    return found


def test_pixels_match_opencv(files):
    for name, data in files.items():
        if images.sniff(data) == "heic":
            continue
        ours, theirs = decoded(data), TURNS.get(name, np.asarray)(by_opencv(data))
        error = difference(ours, theirs)
        if name in KEYED_GREY:
            error[ours == 255] = 0
        assert error.mean() < ALLOWED.get(name, 0.6), name


@pytest.mark.parametrize("encoding", ["jpeg", "keep"])
def test_tensorflow_reads_each_quietly(tf, files, encoding, capfd):
    for name, data in files.items():
        stored = converted(data, encoding=encoding)
        expected = decoded(data)
        assert tf.io.decode_jpeg(stored).shape == expected.shape, name
        # Brightness only: JPEG halves the colour's resolution, and some files are 4 pixels wide.
        seen = tf.io.decode_jpeg(stored, 1, dct_method="INTEGER_ACCURATE")[..., 0]
        assert difference(seen, cv2.cvtColor(expected, cv2.COLOR_RGB2GRAY)).mean() < 3, name
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["testimgari.jpg", "tiff_16bit_RGB.tiff"])
def test_half_of_a_rare_coding_is_truncated(files, name):
    data = files[name]
    assert refusal(data[: len(data) // 2]).kind == "truncated"

"""Ordinary and awkward images, judged by what TensorFlow or OpenCV sees."""

import io
import os
import pickle
import struct
import subprocess
import sys

import cv2
import numpy as np
import pytest
import simplejpeg
import tifffile
from PIL import Image

from foldpack.records import images
from foldpack.records.images import planar
from foldpack.records.options.images import ImageOptions
from tests.support.pictures import (
    LIMIT,
    converted,
    decoded,
    difference,
    exif,
    png_chunk,
    png_file,
    psnr,
    red,
    refusal,
    saved,
    scene,
)

JPEG_ENCODINGS = pytest.mark.parametrize("encoding", ["jpeg", "keep"])
# How a camera stores an upright scene under each orientation.
AS_STORED = {
    0: lambda a: a,
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
    9: lambda a: a,
}


def assert_red(pixels):
    assert pixels.shape[2] == 3
    assert pixels[..., 0].min() > 250
    assert pixels[..., 1:].max() < 5


@JPEG_ENCODINGS
@pytest.mark.parametrize("size", [None, (5, 5), (200, 200)])
def test_red_stays_red(tf, encoding, size):
    data = converted(saved(red((64, 48))), encoding=encoding, size=size)
    assert_red(tf.io.decode_jpeg(data).numpy())


@JPEG_ENCODINGS
@pytest.mark.parametrize("kind", ["PNG", "GIF", "BMP", "WEBP", "TIFF", "AVIF", "PPM"])
def test_formats_are_known_by_content(tf, encoding, kind):
    data = saved(red(), kind, quality=100) if kind in ("WEBP", "AVIF") else saved(red(), kind)
    assert images.sniff(data) == kind.lower()
    assert images.dimensions(data) == (8, 12, 3)
    pixels = tf.io.decode_jpeg(converted(data, encoding=encoding)).numpy()
    assert pixels.shape == (8, 12, 3)
    assert_red(pixels)


@JPEG_ENCODINGS
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", AS_STORED)
def test_comes_out_upright_with_no_tag(tf, encoding, kind, orientation):
    upright = np.zeros((12, 8, 3), np.uint8)
    upright[:4, :4] = 255
    settings = {} if kind in ("PNG", "TIFF") else {"quality": 100}
    source = saved(AS_STORED[orientation](upright), kind, exif=exif(orientation), **settings)
    data = converted(source, encoding=encoding)
    assert difference(tf.io.decode_jpeg(data), upright).max() < 25
    assert data == source or b"Exif" not in data


@pytest.mark.parametrize("kind", ["JPEG", "WEBP"])
def test_xmp_orientation_counts_only_without_exif(kind):
    xmp = b'<x tiff:Orientation="6"/>'
    assert decoded(saved(red(), kind, xmp=xmp)).shape == (12, 8, 3)
    assert decoded(saved(red(), kind, xmp=xmp, exif=exif(1))).shape == (8, 12, 3)


def test_broken_exif_is_ignored():
    assert decoded(saved(red(), exif=b"Exif\0\0II*\0\xff\xff\xff\x7f")).shape == (8, 12, 3)


@JPEG_ENCODINGS
def test_cmyk_ycck_grey_and_palette_give_three_channels(tf, encoding):
    cmyk = saved(red().convert("CMYK"))
    ycck = simplejpeg.encode_jpeg(~np.asarray(red().convert("CMYK")), 100, "CMYK")
    assert [Image.open(io.BytesIO(d)).info["adobe_transform"] for d in (cmyk, ycck)] == [0, 2]
    for data in (cmyk, ycck, saved(red().convert("P"), "PNG")):
        assert_red(tf.io.decode_jpeg(converted(data, encoding=encoding)).numpy())
    grey = tf.io.decode_jpeg(converted(saved(Image.new("L", (12, 8), 90)), encoding=encoding))
    assert difference(grey, np.full((8, 12, 3), 90)).max() <= 1


@pytest.mark.parametrize(
    "data",
    [
        *(saved(Image.new("RGBA", (4, 4)), kind) for kind in ("PNG", "WEBP", "TIFF", "AVIF")),
        saved(Image.new("LA", (4, 4)), "PNG"),
        *(
            saved(Image.new(mode, (4, 4)), "PNG", transparency=0)
            for mode in ("1", "L", "P", "I;16")
        ),
        saved(Image.new("RGB", (4, 4)), "PNG", transparency=(0, 0, 0)),
        saved(Image.new("P", (4, 4)), "GIF", transparency=0),
    ],
    ids=range(11),
)
def test_transparent_black_is_white(data):
    assert decoded(data).min() == decoded(data, channels=1, size=(2, 2)).min() == 255


def test_half_transparent_is_blended():
    assert difference(decoded(saved(Image.new("LA", (1, 1), (0, 128)), "PNG")), 127).max() == 0


def test_transparent_colour_is_matched_at_the_files_own_depth():
    shallow = png_file(2, 1, 4, 0, [b"\x56"], png_chunk(b"tRNS", b"\0\5"))
    assert decoded(shallow, channels=1).ravel().tolist() == [255, 102]
    key = b"\x10\x20" * 3
    deep = png_file(2, 1, 16, 2, [key + b"\x10\x21" * 3], png_chunk(b"tRNS", key))
    assert decoded(deep, channels=1).ravel().tolist() == [255, 16]


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled(kind):
    data = saved(np.array([[0, 32768, 65535]], np.uint16), kind)
    assert decoded(data)[0].tolist() == [[0] * 3, [128] * 3, [255] * 3]


def test_numbers_with_no_known_white_are_refused():
    fractions = saved(np.array([[0, 0.25, 1]], np.float32), "TIFF")
    assert decoded(fractions, channels=1).ravel().tolist() == [0, 64, 255]
    for values in (np.float32([[-3, 900]]), np.float32([[np.nan]]), np.int32([[0, 70_000]])):
        assert "scale it to 8 or 16 bits" in refusal(saved(values, "TIFF")).reason


@JPEG_ENCODINGS
@pytest.mark.parametrize("kind", ["GIF", "MPO", "PNG", "WEBP"])
def test_first_frame_is_taken(tf, encoding, kind):
    later = [Image.new("RGB", (12, 8), "blue")]
    data = saved(red(), kind, save_all=True, append_images=later, lossless=True)
    assert Image.open(io.BytesIO(data)).n_frames == 2
    assert_red(tf.io.decode_jpeg(converted(data, encoding=encoding)).numpy())


@pytest.mark.parametrize(
    "pages",
    [[(64, 0), (16, 0)], [(64, 0), (32, 0), (16, 0)], [(64, 0), (64, 1)], [(16, 1), (64, 0)]],
    ids=["thumbnail", "pyramid", "marked", "marked first"],
)
def test_a_tiffs_smaller_pages_make_no_stack(pages):
    with tifffile.TiffWriter(file := io.BytesIO()) as tiff:
        for side, is_reduced in pages:
            tiff.write(scene(side, side, is_reduced), subfiletype=is_reduced)
    assert np.array_equal(decoded(file.getvalue()), scene(64, 64))
    assert np.array_equal(decoded(file.getvalue(), frame="middle"), scene(64, 64))


def test_a_stack_has_only_so_many_frames():
    data = saved(red(), "TIFF", save_all=True, append_images=[red()])
    assert "2 frames, too few for --frame 3" in refusal(data, frame=3).reason


def test_heic_is_turned_once():
    heif = pytest.importorskip("pillow_heif")
    file = io.BytesIO()
    heif.from_pillow(Image.fromarray(scene(96, 64))).save(file, quality=95, exif=exif(6))
    assert difference(decoded(file.getvalue()), np.rot90(scene(96, 64), -1)).mean() < 6


def test_heic_without_the_extra_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    fault = refusal(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    assert fault.kind == "unsupported"
    assert "foldpack[heic]" in fault.reason


@pytest.mark.parametrize("encoding", ["jpeg", "png"])
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF"])
def test_no_metadata_comes_out(encoding, kind):
    tags = Image.Exif()
    tags[0x8825] = {1: "N", 2: (51.0, 30.0, 0.0), 18: "secret"}
    source = saved(red(), kind, exif=tags, comment="secret", xmp=b"secret", icc_profile=b"secret")
    assert b"secret" in source
    data = converted(source, encoding=encoding)
    assert b"secret" not in data
    assert all(name.startswith("jfif") for name in Image.open(io.BytesIO(data)).info)


@pytest.mark.parametrize("progressive", [False, True])
def test_keep_stores_a_sound_jpeg_untouched(progressive):
    colour = saved(scene(), progressive=progressive, exif=exif(1), comment="mine")
    grey = saved(scene()[..., 0], progressive=progressive)
    assert converted(colour, encoding="keep") == colour
    assert converted(colour, encoding="keep", size=(160, 120)) == colour
    assert converted(colour, encoding="keep", size=(500, 500), fit="inside") == colour
    assert converted(grey, encoding="keep", channels=1) == grey
    for data, options in [(colour, {"channels": 1}), (colour, {"size": (9, 9)}), (grey, {})]:
        assert converted(data, encoding="keep", **options) == converted(data, **options)


def test_rare_subsampling_is_read():
    # No encoder at hand writes 3×1, so five empty blocks are spelt out under a stock header.
    data = bytearray(saved(Image.new("RGB", (16, 16), (128, 128, 128))))
    frame = data.index(b"\xff\xc0")
    data[frame + 5 : frame + 9] = struct.pack(">HH", 8, 24)
    data[frame + 11] = 0x31
    start = data.index(b"\xff\xda") + 14
    data[start:] = int("001010" * 3 + "0000" * 2 + "1" * 6, 2).to_bytes(4) + b"\xff\xd9"
    for size in (None, (3, 1)):
        assert difference(decoded(bytes(data), size=size), 128).max() == 0


def test_lossless_jpeg_is_read_and_never_kept(tf):
    def segment(marker, content):
        return bytes([0xFF, marker]) + struct.pack(">H", len(content) + 2) + content

    frame = segment(0xC3, struct.pack(">BHHB3B", 8, 64, 64, 1, 1, 0x11, 0))
    one_code = segment(0xC4, bytes([0, 1, *[0] * 15, 0]))  # "no change from mid-grey"
    scan = segment(0xDA, bytes([1, 1, 0, 1, 0, 0])) + bytes(64 * 64 // 8)
    data = b"\xff\xd8" + frame + one_code + scan + b"\xff\xd9"
    for size in (None, (4, 4)):
        stored = converted(data, encoding="keep", channels=1, size=size)
        assert difference(tf.io.decode_jpeg(stored), 128).max() == 0


@pytest.mark.parametrize("channels", [1, 3])
def test_png_and_raw_are_lossless(tf, channels):
    source = saved(scene())
    expected = tf.io.decode_jpeg(source, channels, dct_method="INTEGER_ACCURATE").numpy()
    stored = converted(source, encoding="png", channels=channels)
    assert np.array_equal(tf.io.decode_png(stored), expected)
    assert np.array_equal(images.to_array(stored), expected)
    assert converted(source, encoding="raw", channels=channels) == expected.tobytes()


@pytest.mark.parametrize("quality", [30, 95, 100])
@pytest.mark.parametrize(
    "source", [saved(scene(), subsampling=0), saved(scene(), "PNG")], ids=["444", "png"]
)
def test_jpeg_is_as_good_as_opencvs(source, quality):
    source = np.frombuffer(source, np.uint8)
    _, theirs = cv2.imencode(".jpg", cv2.imdecode(source, 1), [cv2.IMWRITE_JPEG_QUALITY, quality])
    ours = np.frombuffer(converted(source.tobytes(), quality=quality), np.uint8)
    assert np.array_equal(cv2.imdecode(ours, 1), cv2.imdecode(theirs, 1))


def gain_over_opencv(source, quality):
    """How many dB nearer to a JPEG our re-encoding of it is, and how many times the size."""
    pixels = cv2.imdecode(np.frombuffer(source, np.uint8), 1)
    _, theirs = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])
    ours = np.frombuffer(converted(source, quality=quality), np.uint8)
    gain = psnr(cv2.imdecode(ours, 1), pixels) - psnr(cv2.imdecode(theirs, 1), pixels)
    return gain, len(ours) / len(theirs)


@pytest.mark.parametrize("size", [(160, 120), (161, 119)])
@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize(
    ("subsampling", "quality", "least"),
    [("4:2:0", 30, -0.05), ("4:2:0", 95, 2), ("4:2:0", 100, 2), ("4:2:2", 95, 0)],
)
def test_subsampled_colours_are_not_blurred_again(size, progressive, subsampling, quality, least):
    source = saved(scene(*size), subsampling=subsampling, progressive=progressive)
    gain, growth = gain_over_opencv(source, quality)
    assert gain > least
    assert growth < 1.04


@pytest.mark.skipif("turbojpeg" not in images.libraries(), reason="this platform has no wheel")
@pytest.mark.parametrize("size", [(1, 1), (2, 33), (17, 9), (161, 119)])
def test_the_planes_lose_no_more_than_the_way_through_rgb(tf, monkeypatch, size):
    source = saved(Image.fromarray(scene()).resize(size))
    planes = converted(source)
    monkeypatch.setattr(planar, "_library", lambda: None)
    through_rgb = converted(source)
    exact, *others = (
        tf.io.decode_jpeg(one, dct_method="INTEGER_ACCURATE").numpy().astype(float)
        for one in (source, planes, through_rgb)
    )
    ours, theirs = (np.mean((exact - one) ** 2) for one in others)
    assert ours < theirs if size == (161, 119) else ours <= theirs + 1


def test_photos_come_out_nearer_than_opencvs_at_the_same_size(photos):
    gains, growths = zip(*(gain_over_opencv(p.read_bytes(), 95) for p in photos), strict=True)
    assert min(gains) > 3
    assert max(growths) < 1.01


@JPEG_ENCODINGS
@pytest.mark.parametrize("ending", [b"\xff\xd9", b"", bytes(99) + b"\xff\xd9"], ids=range(3))
def test_only_the_jpeg_encoder_gets_unsmoothed_colours(tf, encoding, ending):
    source = saved(scene())
    expected = tf.io.decode_jpeg(source, dct_method="INTEGER_ACCURATE")
    picture = images.decode(source[:-2] + ending, ImageOptions(encoding=encoding), LIMIT)
    assert np.array_equal(pickle.loads(pickle.dumps(picture)).pixels, expected)
    stored = images.encode(picture, ImageOptions(encoding="png"))
    assert np.array_equal(tf.io.decode_png(stored), expected)


def test_the_bytes_are_the_same_whatever_instructions_a_machine_has():
    noise = np.random.default_rng(0).integers(0, 2, (75, 131, 3), np.uint8) * 255  # which clips
    sources = [saved(one, subsampling=s) for one in (noise, scene(161, 119)) for s in (0, 1, 2)]
    code = (
        "import pickle, sys; from foldpack.records import images;"
        "from foldpack.records.options.images import ImageOptions; o = ImageOptions();"
        "found = [images.decode(d, o, 10**6) for d in pickle.load(sys.stdin.buffer)];"
        "pickle.dump([images.encode(p, o) for p in found], sys.stdout.buffer)"
    )
    plain_c = os.environ | {"JSIMD_FORCENONE": "1"}
    found = subprocess.check_output(
        [sys.executable, "-c", code], input=pickle.dumps(sources), env=plain_c
    )
    assert pickle.loads(found) == [converted(source) for source in sources]


@pytest.mark.parametrize("encoding", ["jpeg", "keep", "png", "raw"])
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_a_picture_survives_pickling(encoding, kind):
    options = ImageOptions(encoding=encoding)
    picture = images.decode(saved(scene(), kind), options, LIMIT)
    copy = pickle.loads(pickle.dumps(picture))
    assert (copy.height, copy.width) == (120, 160)
    assert images.encode(copy, options) == images.encode(picture, options)


def test_stored_pixels_are_what_tensorflow_shows(tf):
    data = saved(scene(), exif=exif(6))
    assert images.dimensions(data) == (120, 160, 3)
    for channels in (None, 1, 3):
        expected = tf.io.decode_jpeg(data, channels or 0, dct_method="INTEGER_ACCURATE")
        assert np.array_equal(images.to_array(data, channels), expected)
    with pytest.raises(images.BadImage, match="truncated"):
        images.to_array(data[:2000])


def test_sniffing_imports_nothing_heavy():
    code = (
        "import sys; from foldpack.records.images import sniff;"
        "print(sniff(b'GIF89a'), sniff(b'BMW cars'), {'PIL', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "gif None set()\n"


def test_libraries_are_named_with_their_versions():
    assert images.libraries().keys() >= {"numpy", "pillow", "simplejpeg"}
    assert images.libraries()["pillow"] == Image.__version__


@pytest.mark.parametrize(
    ("mode", "kind", "saving"),
    [
        ("RGBA", "PNG", {}),
        ("LA", "PNG", {}),
        ("P", "PNG", {"transparency": 3}),
        ("I;16", "PNG", {}),
        ("CMYK", "TIFF", {}),
        ("I;16", "TIFF", {"tiffinfo": {262: 0}}),
    ],
)
def test_bands_give_the_pixels_of_the_whole(monkeypatch, mode, kind, saving):
    noise = np.random.default_rng(0).bytes(4 * 20 * 11)
    image = Image.frombytes(mode, (20, 11), noise)
    if mode == "P":
        image.putpalette(noise[:768])
    image.save(file := io.BytesIO(), kind, **saving)
    whole = images.decode(file.getvalue(), ImageOptions(), LIMIT).pixels
    monkeypatch.setattr("foldpack.records.images.decoding._BAND_PIXELS", 60)
    assert np.array_equal(images.decode(file.getvalue(), ImageOptions(), LIMIT).pixels, whole)
    assert whole.std() > 10

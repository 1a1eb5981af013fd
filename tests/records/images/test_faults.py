"""Bad bytes get a true reason, quietly, whatever the host program has done to Pillow."""

import io
import pickle
import random
import struct
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import simplejpeg
from PIL import Image, ImageFile, TiffImagePlugin

from foldpack.records import images
from foldpack.records.options.images import ImageOptions
from tests.support.pictures import (
    converted,
    decoded,
    difference,
    png_chunk,
    png_file,
    red,
    refusal,
    saved,
    scene,
)

JPEG_ENCODINGS = pytest.mark.parametrize("encoding", ["jpeg", "keep"])
JPEG = saved(scene(), quality=90)
END = b"\xff\xd9"
FILES = {
    "jpeg": JPEG,
    "progressive": saved(scene(), progressive=True),
    "jpeg with a thumbnail": saved(scene(), exif=b"Exif\0\0" + saved(red())),
    "lzw": saved(scene(), "TIFF", compression="tiff_lzw"),
    **{kind: saved(scene(), kind) for kind in ("PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "PPM")},
}


def overwritten(data, at, new):
    return data[:at] + new + data[at + len(new) :]


@JPEG_ENCODINGS
@pytest.mark.parametrize(
    ("data", "kind", "words"),
    [
        (b"", "empty", "the file is empty"),
        (b"\n<!DOCTYPE html><html>404</html>", "not_an_image", "an HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "not_an_image", "git lfs pull"),
        (b'{"error": 403}', "not_an_image", "text"),
        (bytes(900), "not_an_image", "zero bytes"),
        (b"\0\0\0\x14ftypisom\0\0\0\0mp42", "not_an_image", "video"),
        (b"\x93\x01\x02", "not_an_image", "starts 93 01 02"),
        (b'<?xml version="1.0"?><svg/>', "unsupported", "SVG"),
        (saved(red(), "EPS"), "unsupported", "PostScript"),
        (saved(red((16, 16)), "ICO"), "unsupported", "icon"),
        (saved(red(), "PCX"), "not_an_image", "known format"),
        (saved(red(), "TGA"), "not_an_image", "known format"),
        (overwritten(JPEG, JPEG.index(b"\xff\xc0") + 4, b"\x0c"), "unsupported", "12-bit"),
    ],
    ids=range(13),
)
def test_each_has_its_own_reason(encoding, data, kind, words):
    fault = pickle.loads(pickle.dumps(refusal(data, encoding=encoding)))
    assert fault.kind == kind
    assert words in fault.reason == str(fault)


@pytest.mark.parametrize("options", [{}, {"encoding": "keep"}, {"size": (8, 8)}], ids=str)
@pytest.mark.parametrize("name", FILES)
def test_half_a_file_is_truncated(name, options):
    assert refusal(FILES[name][: len(FILES[name]) // 2], **options).kind == "truncated"


@JPEG_ENCODINGS
def test_a_jpeg_cut_anywhere_is_truncated(encoding):
    for data in (JPEG, FILES["progressive"]):
        for end in [*range(3, len(data) - 4, 37), data.rindex(b"\xff\xda")]:
            assert refusal(data[:end], encoding=encoding).kind == "truncated", end


@JPEG_ENCODINGS
def test_an_unfinished_download_of_full_length_is_refused(encoding):
    filled = JPEG[:3000] + bytes(30_000)
    assert refusal(filled, encoding=encoding).kind == "truncated"
    assert refusal(filled + END, encoding=encoding).kind == "corrupt"


SCAN = JPEG.index(b"\xff\xda")
HARMLESS = {
    "99 zeros before the end": JPEG[:-2] + bytes(99) + END,
    "litter before the end": JPEG[:-2] + bytes(range(1, 200)) + END,
    "no end marker": JPEG[:-2],
    "litter in the header": JPEG[:SCAN] + b"abc" + JPEG[SCAN:],
    "unknown JFIF version": overwritten(JPEG, 11, b"\7"),
    "zeros in the scan header": overwritten(JPEG, SCAN + 11, bytes(3)),
}


@JPEG_ENCODINGS
@pytest.mark.parametrize("flaw", HARMLESS)
def test_a_harmless_flaw_is_mended(tf, capfd, encoding, flaw):
    data = converted(HARMLESS[flaw], encoding=encoding)
    assert data == converted(JPEG)
    tf.io.decode_jpeg(data)
    assert capfd.readouterr().err == ""
    small = decoded(HARMLESS[flaw], size=(10, 10))
    assert difference(small, decoded(JPEG, size=(10, 10))).mean() < 3


@JPEG_ENCODINGS
@pytest.mark.parametrize("flaw", [None, "litter in the header", "zeros in the scan header"])
def test_a_hole_in_the_middle_is_found_even_behind_a_harmless_flaw(encoding, flaw):
    data = HARMLESS.get(flaw, JPEG)
    assert refusal(data[:2000] + data[2500:], encoding=encoding).kind == "corrupt"


def test_damage_that_leaves_bytes_over_is_told_from_litter(photos):
    generator, verdicts = random.Random(0), []
    for photo in photos * 6:
        data = photo.read_bytes()
        noise = bytes(generator.randrange(255) for _ in range(64))
        data = overwritten(data, generator.randrange(2000, len(data) * 9 // 10), noise)
        try:
            simplejpeg.decode_jpeg(data)
        except ValueError as warning:
            if "extraneous" in str(warning):
                verdicts.append(False)
                with suppress(images.BadImage):
                    decoded(data)
                    verdicts[-1] = True
    assert len(verdicts) > 20
    assert sum(verdicts) <= len(verdicts) / 10
    for photo in photos:
        assert decoded(photo.read_bytes()[:-2] + bytes(range(1, 99)) + END).shape == (600, 800, 3)


def test_png_checksums_matter_for_pixels_only():
    sound = png_file(1, 1, 8, 0, [b"\x40"], png_chunk(b"tEXt", b"a\0note"))
    assert decoded(sound.replace(b"note", b"nose")).max() == 0x40
    assert "checksum" in refusal(overwritten(sound, len(sound) - 16, b"0000")).reason


def claiming_60000_square():
    small = {kind: saved(red(), kind) for kind in ("GIF", "BMP", "TIFF", "AVIF")}
    tiff = small["TIFF"]
    for tag, side in ((256, 12), (257, 8)):
        tiff = tiff.replace(*(struct.pack("<HHLL", tag, 4, 1, n) for n in (side, 60_000)))
    frame = small["GIF"].index(b",\0\0\0\0")
    sides = [60_000] * 2
    return [
        overwritten(JPEG, JPEG.index(b"\xff\xc0") + 5, struct.pack(">HH", *sides)),
        png_file(*sides, 8, 2, [b""]),
        overwritten(small["GIF"], 6, struct.pack("<HH", *sides)),
        overwritten(small["GIF"], frame + 5, struct.pack("<HH", *sides)),
        overwritten(small["BMP"], 18, struct.pack("<LL", *sides)),
        overwritten(small["AVIF"], small["AVIF"].index(b"ispe") + 8, struct.pack(">LL", *sides)),
        overwritten(saved(red(), "WEBP", xmp=b"x"), 24, (59_999).to_bytes(3, "little") * 2),
        tiff,
        b"P6 60000 60000 255 ",
    ]


@JPEG_ENCODINGS
@pytest.mark.parametrize("data", claiming_60000_square(), ids=images.sniff)
def test_a_huge_claim_is_refused_before_any_allocation(data, encoding):
    before = Image.core.get_stats()["new_count"]
    fault = refusal(data, encoding=encoding)
    assert fault.kind == "too_large"
    assert "250,000,000 pixels: raise --max-pixels" in fault.reason
    assert Image.core.get_stats()["new_count"] == before


@pytest.mark.parametrize("name", FILES)
def test_the_pixel_limit_is_exact(name):
    assert images.decode(FILES[name], ImageOptions(), 160 * 120).width == 160
    assert refusal(FILES[name], 160 * 120 - 1).kind == "too_large"


def test_a_side_too_long_for_jpeg_names_the_remedies():
    data = saved(Image.new("L", (70_000, 1)), "PNG")
    assert "--size or --encoding png" in refusal(data).reason
    assert decoded(data, encoding="png").shape == (1, 70_000, 3)


def test_running_out_of_memory_is_not_the_images_fault(monkeypatch):
    def fail(error):
        def failing(*_, **__):
            raise error

        return failing

    monkeypatch.setattr(ImageFile.ImageFile, "load_prepare", fail(MemoryError()))
    monkeypatch.setattr(simplejpeg, "decode_jpeg", fail(ValueError("Insufficient memory (case 4)")))
    for data in (FILES["BMP"], JPEG):
        with pytest.raises(MemoryError):
            decoded(data)


def test_the_hosts_settings_neither_count_nor_change(monkeypatch):
    def outcome(data):
        try:
            return converted(data, size=(20, 20))
        except images.BadImage as fault:
            return fault.kind

    files = [*FILES.values(), *(data[: len(data) // 2] for data in FILES.values())] * 3
    expected = [outcome(data) for data in files]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(outcome, files)) == expected
    assert (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES) == (10, True)
    assert warnings.filters == filters


def test_libtiff_is_quiet_for_us_only(capfd):
    data = overwritten(FILES["lzw"], 300, b"\xff" * 50)
    assert refusal(data).kind == "corrupt"
    assert capfd.readouterr().err == ""
    with pytest.raises(OSError):  # noqa: PT011
        Image.open(io.BytesIO(data)).load()
    assert capfd.readouterr().err != ""


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FILES)
def test_mangled_files_give_a_picture_or_a_reason(name, capfd):
    generator, refused = random.Random(name), 0
    choices = [ImageOptions(), ImageOptions(encoding="keep"), ImageOptions(size=(9, 7), channels=1)]
    for _ in range(150):
        data = bytearray(FILES[name])
        for _ in range(generator.choice([1, 2, 8])):
            at = generator.randrange(min(len(data), generator.choice([40, 700, len(data)])))
            data[generator.choice([at, at, -1 - at])] = generator.choice([0, 255, at % 256])
        options = generator.choice(choices)
        try:
            picture = images.decode(bytes(data), options, 1_000_000)
        except images.BadImage:
            refused += 1
        else:
            shape = images.to_array(images.encode(picture, options)).shape
            assert shape == (picture.height, picture.width, options.channels)
    assert refused
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("bands", "bits", "number", "said"),
    [(13, 16, 1, "13 16-bit bands"), (3, 32, 3, "3 32-bit floating-point"), (2, 16, 1, "2 16-bit")],
)
def test_a_sound_tiff_of_an_unknown_layout_is_not_called_corrupt(bands, bits, number, said, caplog):
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags.update({256: 2, 257: 2, 258: (bits,) * bands, 262: 1, 273: 0, 277: bands, 278: 2})
    tags.update({279: bands * bits // 2, 339: (number,) * bands})
    tags.save(file := io.BytesIO())
    with pytest.raises(images.BadImage, match=said) as caught:
        images.decode(file.getvalue() + bytes(bands * bits // 2), ImageOptions(), 100)
    assert (caught.value.kind, caplog.text) == ("unsupported", "")

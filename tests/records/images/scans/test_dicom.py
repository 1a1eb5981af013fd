"""DICOM, against the standard's formulas and against pydicom's own way of showing a file."""

import io
import sys

import numpy as np
import pydicom
import pytest
from pydicom import pixels as reference
from pydicom import uid

from foldpack.records import images
from tests.support import scans
from tests.support.pictures import decoded, difference, refusal
from tests.support.scans import dicom, item

WHOLE = {"bit_depth": 16, "encoding": "png", "channels": 1}
STORED = scans.values()
CT = {"Modality": "CT", "RescaleSlope": 1, "RescaleIntercept": -1024}
UNITS = STORED - 1024.0
SOFT_TISSUE = {"WindowCenter": [40, 300], "WindowWidth": [400, 1500]}
SEEN = (UNITS - 39.5) / 399 + 0.5


def shows(data, brightness, **options):
    found = decoded(data, channels=1, **options)
    return difference(found, np.clip(brightness, 0, 1) * 255).max() <= 0.501


@pytest.mark.parametrize(
    "syntax",
    [None, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless],
)
def test_the_files_first_window_follows_its_rescale(syntax):
    assert shows(dicom(STORED, syntax=syntax, **CT, **SOFT_TISSUE), SEEN)


def test_a_given_window_is_in_rescaled_units_and_goes_first():
    data = dicom(STORED, **CT, **SOFT_TISSUE)
    assert shows(data, (UNITS + 1000) / 1400, window="-1000:400")
    assert shows(data, STORED / 4095, window="auto")


@pytest.mark.parametrize(
    "tags",
    [{}, {"WindowCenter": 5, "WindowWidth": 0}, {"WindowCenter": None, "RescaleSlope": None}],
)
def test_without_a_usable_window_it_is_auto(tags):
    assert shows(dicom(STORED // 8 + 100, **tags), STORED // 8 / 511)


def test_padding_is_no_part_of_the_range():
    stored = STORED.astype(np.int16)
    stored[-1] = -2000
    file = pydicom.dcmread(io.BytesIO(dicom(stored, bits=16)))
    for kind, value in (("SS", -2000), ("US", 63_536)):
        file.add_new("PixelPaddingValue", kind, value)
        file.save_as(saved := io.BytesIO())
        assert shows(saved.getvalue(), stored / 4095)


def test_inverted_grey_is_turned_round_at_either_depth():
    data = dicom(STORED, "MONOCHROME1", WindowCenter=1000.5, WindowWidth=2001)
    assert shows(data, 1 - STORED / 2000)
    assert shows(data, 1 - STORED / 3000, window="0:3000")
    assert np.array_equal(decoded(data, **WHOLE), 4095 - STORED)


def test_look_up_tables():
    squares = (np.arange(4096) ** 2 // 65_800).astype("<u2")
    table = item()
    table.add_new("LUTDescriptor", "US", [4096, 0, 8])
    table.add_new("LUTData", "OW", squares.tobytes())
    assert shows(dicom(STORED, VOILUTSequence=[table]), squares[STORED] / 255)
    table.LUTDescriptor = [4096, 0, 16]
    data = dicom(STORED, ModalityLUTSequence=[table])
    assert np.array_equal(decoded(data, **WHOLE), squares[STORED])


def table(descriptor, entries):
    found = item()
    found.add_new("LUTDescriptor", "US", descriptor)
    found.add_new("LUTData", "OW", entries.tobytes())
    return [found]


@pytest.mark.parametrize("syntax", [None, uid.ImplicitVRLittleEndian])
def test_a_table_may_start_below_zero(syntax):
    ramp = table([400, 2**16 - 160, 16], np.linspace(0, 65_535, 400).round().astype("<u2"))
    assert shows(dicom(STORED, syntax=syntax, **CT, VOILUTSequence=ramp), (UNITS + 160) / 399)


@pytest.mark.parametrize(("bits", "dtype"), [(8, "u1"), (8, "<u2"), (10, "<u2"), (12, "<u2")])
def test_a_table_may_have_entries_of_any_width(bits, dtype):
    entries = ((np.arange(4096) / 4095) ** 2 * (2**bits - 1)).astype(dtype)
    for name in ("VOILUTSequence", "ModalityLUTSequence"):
        data = dicom(STORED, **{name: table([4096, 0, bits], entries)})
        assert shows(data, entries[STORED] / (2**bits - 1))


def test_an_angiogram_is_shown_without_its_modality_table():
    tags = {"WindowCenter": 2048, "WindowWidth": 4096}
    tags["ModalityLUTSequence"] = table([4096, 0, 16], np.arange(4096, dtype="<u2") // 9)
    for kind in (uid.XRayAngiographicImageStorage, uid.XRayRadiofluoroscopicImageStorage):
        assert shows(dicom(STORED, SOPClassUID=kind, **tags), STORED / 4095)


@pytest.mark.parametrize("kind", ["MONOCHROME1", "MONOCHROME2"])
def test_the_presentation_shape_decides_what_is_bright(kind):
    assert shows(dicom(STORED, kind, PresentationLUTShape="IDENTITY"), STORED / 4095)
    assert shows(dicom(STORED, kind, PresentationLUTShape="INVERSE"), 1 - STORED / 4095)


def test_of_several_frames_one_is_taken_with_its_own_tags():
    rescale = item(RescaleSlope=1, RescaleIntercept=-1024)
    windows = [item(**SOFT_TISSUE), item(WindowCenter=0, WindowWidth=9)]
    data = dicom(
        np.stack([STORED, STORED[::-1]]),
        SharedFunctionalGroupsSequence=[item(PixelValueTransformationSequence=[rescale])],
        PerFrameFunctionalGroupsSequence=[item(FrameVOILUTSequence=[one]) for one in windows],
    )
    assert shows(data, SEEN, frame="first")
    assert shows(data, (UNITS[::-1] + 0.5) / 8 + 0.5, frame=2)
    assert "--frame first|middle|N" in refusal(data).reason
    assert images.dimensions(data) == (30, 40, 1)


def test_at_16_bits_ct_has_one_scale_however_it_is_stored():
    signed = dicom(UNITS.astype(np.int16), bits=16, Modality="CT")
    for data in (signed, dicom(STORED, **CT, **SOFT_TISSUE)):
        assert np.array_equal(decoded(data, **WHOLE), UNITS + 32_768)
    assert np.array_equal(decoded(dicom(STORED, Modality="MR"), **WHOLE), STORED)
    for data in (dicom(UNITS.astype(np.int16), bits=16), dicom(STORED, RescaleSlope=0.01)):
        assert "--window" in refusal(data, **WHOLE).reason


def test_colour_is_left_as_it_is():
    colours = scans.values(2, 3, top=200).astype(np.uint8)
    assert np.array_equal(decoded(dicom(colours, "RGB", 8)), colours)
    ybr = reference.convert_color_space(colours, "RGB", "YBR_FULL")
    assert difference(decoded(dicom(ybr, "YBR_FULL", 8)), colours).max() <= 1


def test_a_file_with_no_header_or_with_a_tiffs_is_read():
    data = dicom(STORED)
    assert shows(b"II*\0\x08" + data[5:], STORED / 4095)
    assert shows(data[144 + int.from_bytes(data[140:144], "little") :], STORED / 4095)


def test_faults_are_named(monkeypatch):
    data = dicom(STORED)
    for whole in (data, dicom(STORED, syntax=uid.RLELossless)):
        assert refusal(whole[:-200]).kind == "truncated"
    assert refusal(data, max_pixels=1000).kind == "too_large"
    bomb = dicom(np.zeros((20, 700, 700), np.uint16), syntax=uid.DeflatedExplicitVRLittleEndian)
    assert "unpacked size" in refusal(bomb, max_pixels=1000).reason
    assert "no pixels" in refusal(data[: data.index(b"\x28\0\x02\0")]).reason
    monkeypatch.setitem(sys.modules, "pydicom", None)
    assert refusal(data).reason == "DICOM needs an extra: pip install 'foldpack[dicom]'"


def test_damage_gives_a_picture_or_a_reason_that_quotes_no_patient(caplog):
    data, chance = dicom(STORED[:4, :4], **CT, **SOFT_TISSUE), np.random.default_rng(0)
    reasons = []
    for _ in range(400):
        damaged = bytearray(data)
        damaged[chance.integers(132, len(data))] = chance.integers(256)
        try:
            decoded(bytes(damaged))
        except images.BadImage as bad:
            reasons.append(bad.reason)
    assert len(reasons) > 50
    assert "Winterbottom" not in "".join(reasons) + caplog.text


def as_pydicom_shows(file):
    """From 0 to 1, for files that have black and white in them."""
    stored = reference.pixel_array(file, index=0)
    if file.PhotometricInterpretation == "PALETTE COLOR":
        return reference.apply_color_lut(stored, file) / 65_535
    if stored.ndim == 3:
        return stored / 255
    shown = reference.apply_voi_lut(reference.apply_modality_lut(stored, file), file).astype(float)
    low, high = shown.min(), shown.max()
    if "WindowCenter" in file:
        low, high = reference.apply_windowing(np.array([-1e9, 1e9]), file)
    shown = np.atleast_3d((shown - low) / (high - low)).repeat(3, axis=2)
    return 1 - shown if file.PhotometricInterpretation == "MONOCHROME1" else shown


def test_real_files_match_pydicom_or_name_their_codec(shared_data):
    paths = sorted((shared_data / "scans" / "dicom").glob("*.dcm"))
    assert len(paths) == 10
    for path in paths:
        data, file = path.read_bytes(), pydicom.dcmread(path)
        if not reference.get_decoder(file.file_meta.TransferSyntaxUID).is_available:
            assert path.name == "JPEG-LL.dcm"
            assert refusal(data).reason.endswith("pip install pylibjpeg pylibjpeg-libjpeg")
            continue
        assert difference(decoded(data, frame=1), as_pydicom_shows(file) * 255).max() <= 0.501, (
            path.name
        )
        if file.PhotometricInterpretation == "MONOCHROME2":
            units = reference.apply_modality_lut(reference.pixel_array(file, index=0), file)
            whole = decoded(data, **WHOLE, frame=1)[:, :, 0] - 32_768.0 * (file.Modality == "CT")
            assert difference(whole, units).max() <= 0.501, path.name


def test_the_lowest_padding_fits_in_16_bits():
    data = dicom(np.array([[-32_768, 0], [24, 1024]], np.int16), bits=16, **CT)
    assert "16 bits don't hold" in str(refusal(data, **WHOLE))
    file = pydicom.dcmread(io.BytesIO(data))
    file.add_new("PixelPaddingValue", "SS", -32_768)
    file.save_as(padded := io.BytesIO())
    assert decoded(padded.getvalue(), **WHOLE).ravel().tolist() == [0, 31_744, 31_768, 32_768]


def test_a_slope_of_zero_is_ignored():
    assert shows(dicom(STORED, RescaleSlope=0, RescaleIntercept=0), STORED / 4095)

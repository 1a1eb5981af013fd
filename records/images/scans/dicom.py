"""A frame of a DICOM file, through pydicom. No tag leaves here but the patient's id."""

import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from foldpack.records.images import faults, frames, isolation
from foldpack.records.images.faults import BadImage
from foldpack.records.images.scans.scan import WHITE, Range, Scan, Values
from foldpack.records.options.images import FIRST, Frame

if TYPE_CHECKING:
    from pydicom import Dataset

_PIXEL_DATA = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_RESCALE = ("RescaleSlope", "RescaleIntercept")
_WINDOW = ("WindowCenter", "WindowWidth", "VOILUTFunction")
# Where a file of several frames keeps those: for all its frames, or for each.
_GROUPS = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
_IN_GROUPS = {
    "PixelValueTransformationSequence": (*_RESCALE, "ModalityLUTSequence"),
    "FrameVOILUTSequence": (*_WINDOW, "VOILUTSequence"),
}
# In X-ray angiography and fluoroscopy the modality table leads away from what is to be shown.
_SHOWN_AS_STORED = tuple(f"1.2.840.10008.5.1.4.1.1.12.{n}" for n in (1, 2, 3))
_CT_OFFSET = 32_768  # Hounsfield units go below zero
_DEFLATED = b"1.2.840.10008.1.2.1.99"
_META = 144  # where the length of the file's own header ends, and is counted from


def read(data: bytes, max_pixels: int, frame: Frame = FIRST) -> Scan:
    with _opened(data, max_pixels) as file:
        from pydicom import pixels

        _check_codec(file)
        place = frames.chosen(int(file.get("NumberOfFrames") or 1), frame)
        stored = pixels.pixel_array(file, index=place)  # which turns YCbCr into RGB
        if file.PhotometricInterpretation == "PALETTE COLOR":
            colours = pixels.apply_color_lut(stored, file)[:, :, :3]
            return Scan.of_picture(colours, 255 if _has_byte_colours(file, colours) else WHITE)
        if stored.ndim == 2:
            _take_frames_tags(file, place)
            return _grey(np.atleast_3d(stored), file)
        if stored.shape[2] != 3:
            raise BadImage("unsupported", f"a DICOM file of {stored.shape[2]} channels isn't read")
        return Scan.of_picture(stored, 2**file.BitsStored - 1)


def dimensions(data: bytes, max_pixels: int) -> tuple[int, int, int]:
    with _opened(data, max_pixels) as file:
        is_grey = file.PhotometricInterpretation.startswith("MONOCHROME")
        return file.Rows, file.Columns, 1 if is_grey else 3


def patient_id(data: bytes, max_pixels: int) -> str:
    """Or the study's, where the patient's has been wiped."""
    with _opened(data, max_pixels) as file:
        return str(file.get("PatientID") or file.get("StudyInstanceUID") or "").strip()


@contextmanager
def _opened(data: bytes, max_pixels: int) -> Iterator["Dataset"]:
    """A failure of pydicom's in the block is a BadImage."""
    if find_spec("pydicom") is None:
        raise BadImage("unsupported", "DICOM needs an extra: pip install 'foldpack[dicom]'")
    import pydicom

    with isolation.own_settings(max_pixels):
        file = None
        try:
            _check_inflated_size(data, max_pixels)
            file = pydicom.dcmread(io.BytesIO(data), force=True)
            if not any(name in file for name in _PIXEL_DATA):
                raise _without_pixels(file)
            faults.check_size(file.Columns, file.Rows, max_pixels)
            if not file.file_meta.get("TransferSyntaxUID"):  # a bare data set, with no header
                implicit, uid = file.original_encoding[0], pydicom.uid
                file.file_meta.TransferSyntaxUID = (
                    uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
                )
            yield file
        except (BadImage, MemoryError):
            raise
        except Exception as error:  # on damaged bytes it raises all sorts
            if file is None:  # the parser's own words may quote any tag, such as a patient's name
                raise faults.corrupt("dicom", "its tags can't be read") from None
            if "less than expected" in str(error):
                raise faults.truncated("dicom") from None
            raise faults.corrupt("dicom", " ".join(str(error).split())[:200]) from None


def _without_pixels(file: "Dataset") -> BadImage:
    # Of compressed pixels that are cut short, pydicom returns no tag at all.
    if "Rows" in file or not len(file):
        return faults.truncated("dicom")
    return BadImage("not_an_image", "a DICOM file with no pixels, such as a report or an index")


def _check_inflated_size(data: bytes, max_pixels: int) -> None:
    """pydicom inflates such a file whole, before any size can be read."""
    end = _META + int.from_bytes(data[_META - 4 : _META], "little")
    if _DEFLATED in data[_META : min(end, 4096)]:
        inflater, rest, size = zlib.decompressobj(-zlib.MAX_WBITS), data[end:], 0
        while rest and not inflater.eof:
            size += len(inflater.decompress(rest, 1 << 24))
            rest = inflater.unconsumed_tail
            if size > 6 * max_pixels + (1 << 24):
                raise faults.too_large("its unpacked size", max_pixels)


def _check_codec(file: "Dataset") -> None:
    from pydicom import pixels, uid

    syntax = file.file_meta.TransferSyntaxUID
    try:
        decoder = pixels.get_decoder(syntax)
    except NotImplementedError:
        raise BadImage("unsupported", f"DICOM in {syntax.name} isn't read") from None
    # Pillow, which is always there, takes this syntax at 8 bits only.
    only_pillow = syntax == uid.JPEGExtended12Bit and not find_spec("libjpeg")
    if not decoder.is_available or (only_pillow and file.BitsStored > 8):
        codec = "openjpeg" if syntax in uid.JPEG2000TransferSyntaxes else "libjpeg"
        raise BadImage(
            "unsupported",
            f"DICOM in {syntax.name} needs a codec: pip install pylibjpeg pylibjpeg-{codec}",
        )


def _has_byte_colours(file: "Dataset", colours: Values) -> bool:
    """Some makers put 8-bit colours in 16-bit entries, and say 8."""
    says_so = file.RedPaletteColorLookupTableDescriptor[2] == 8
    return colours.dtype == np.uint8 or bool(says_so and colours.max() <= 255)


def _grey(stored: Values, file: "Dataset") -> Scan:
    bits, signed = file.get("BitsStored") or 16, file.get("PixelRepresentation") or 0
    slope = float(file.get("RescaleSlope") or 1)  # one of 0 would erase the picture
    intercept = float(file.get("RescaleIntercept") or 0)

    def rescaled(numbers: Values) -> Values:
        return numbers.astype(np.float64) * slope + intercept

    units: Callable[[Values], Values] = rescaled
    ends = rescaled(np.array([-signed * 2 ** (bits - 1), 2 ** (bits - signed) - 1]))
    if file.get("ModalityLUTSequence") and file.get("SOPClassUID") not in _SHOWN_AS_STORED:
        units, top = _table(file.ModalityLUTSequence[0], bool(signed))
        ends, slope = np.array([0, top]), 1
    shown = _own_window(file, signed=ends.min() < 0)
    # Where the file says how it's presented, that has MONOCHROME1 allowed for already.
    shapes = {"IDENTITY": False, "INVERSE": True}
    shape = str(file.get("PresentationLUTShape"))
    return Scan(
        stored,
        white=float(ends.max()),
        kind="" if shown else f"{bits}-bit DICOM",
        black=float(ends.min()),
        units=units,
        inverted=shapes.get(shape, file.PhotometricInterpretation == "MONOCHROME1"),
        gain=None if stored.dtype.kind == "f" or abs(slope) < 1 else 1,
        offset=_CT_OFFSET if file.get("Modality") == "CT" else 0,
        shown=shown,
        padding=_padding(file),
    )


def _take_frames_tags(file: "Dataset", place: int) -> None:
    for groups in filter(None, map(file.get, _GROUPS)):
        group = groups[min(place, len(groups) - 1)]
        for sequence, names in _IN_GROUPS.items():
            for name in names if group.get(sequence) else ():
                if name in group[sequence][0]:
                    file[name] = group[sequence][0][name]


def _as_meant(number: int, signed: bool) -> int:
    """Makers often write a tag unsigned beside signed values, and some syntaxes can't say which."""
    return number - 2**16 if signed and number >= 2**15 else number


def _padding(file: "Dataset") -> Range | None:
    if not isinstance(padding := file.get("PixelPaddingValue"), int):
        return None
    ends = padding, file.get("PixelPaddingRangeLimit", padding)
    low, high = sorted(_as_meant(end, bool(file.PixelRepresentation)) for end in ends)
    return low, high


def _table(item: "Dataset", signed: bool) -> tuple[Callable[[Values], Values], int]:
    """A look-up table and its white. pydicom reads only those of 16-bit entries, as declared."""
    count, first, bits = item.LUTDescriptor
    count, first = count % 2**16 or 2**16, _as_meant(first, signed)
    if isinstance(item.LUTData, bytes):
        words = np.frombuffer(item.LUTData, ">u2" if item.original_encoding[1] is False else "<u2")
    else:
        words = np.atleast_1d(item.LUTData)
    words = words.astype("<u2")
    is_packed = len(words) == (count + 1) // 2 < count  # two entries to a word
    outputs = (words.view(np.uint8) if is_packed else words)[:count].astype(np.float64)
    bits = max(8 if is_packed else bits if 8 <= bits <= 16 else 8, int(outputs.max()).bit_length())

    def looked_up(values: Values) -> Values:
        places = (values.astype(np.float64) - first).clip(0, len(outputs) - 1)
        return np.asarray(outputs[places.astype(np.intp)])

    return looked_up, 2**bits - 1


def _own_window(file: "Dataset", signed: bool) -> Callable[[Values], Values] | None:
    """The first look-up table or window that the file has, if it can be used."""
    from pydicom import Dataset, pixels

    if file.get("VOILUTSequence"):
        table, white = _table(file.VOILUTSequence[0], signed)
        return lambda values: table(values) / white
    # pydicom scales its result to the range that the tags give, so it gets tags for 16 bits.
    plain = Dataset()
    for name in _WINDOW:
        if file.get(name) not in (None, ""):
            plain.add(file[name])
    plain.PhotometricInterpretation = "MONOCHROME2"
    plain.BitsStored, plain.PixelRepresentation = 16, 0
    if "WindowCenter" not in plain or "WindowWidth" not in plain:
        return None
    try:
        pixels.apply_windowing(np.zeros(1), plain)
    except (TypeError, ValueError):  # such as a width of 0
        return None

    def windowed(values: Values) -> Values:
        with np.errstate(over="ignore"):  # far outside a sigmoid
            return np.asarray(pixels.apply_windowing(values, plain) / WHITE)

    return windowed

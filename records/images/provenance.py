"""Whom an image is of and when it was taken, as far as its file says."""

import datetime
import hashlib
import re
from contextlib import suppress

from PIL import ExifTags

from foldpack.records.images import formats, pillow
from foldpack.records.images.faults import BadImage
from foldpack.records.images.scans import dicom

# As cameras, phones and messengers name files: IMG_20220805_234944, 2022-08-05 at 23.49.44.
_DATE = r"((?:19[89]|20[0-4])\d)([-_.:]?)(\d\d)\2(\d\d)"
_TIME = r"(?:[-_ T]| at |_at_)?(?:[01]?\d|2[0-3])[-_.:h]?[0-5]\d[-_.:m]?[0-5]\d|-WA\d"
_MOMENT = re.compile(rf"(?<!\d){_DATE}(?:{_TIME})")
_HASH = re.compile(r"[0-9a-f]{20,}")  # whose digits may happen to spell a time


def patient(data: bytes, max_pixels: int) -> str | None:
    """A hash of a DICOM file's patient id, or else of its study's. The id is never given out."""
    with suppress(BadImage):
        if formats.identify(data) == "dicom" and (found := dicom.patient_id(data, max_pixels)):
            return pseudonym(found)
    return None


def pseudonym(patient_id: str) -> str:
    return hashlib.blake2b(patient_id.encode(), digest_size=8, person=b"patient").hexdigest()


def day_taken(name: str, data: bytes, max_pixels: int) -> str | None:
    """From the time in a file's name, which survives an export, or else from its EXIF."""
    return _day_in(_HASH.sub("", name.rpartition("/")[2])) or _day_in(_exif_time(data, max_pixels))


def _day_in(text: str) -> str | None:
    for year, _, month, day in _MOMENT.findall(text):
        with suppress(ValueError):
            return datetime.date(int(year), int(month), int(day)).isoformat()
    return None


def _exif_time(data: bytes, max_pixels: int) -> str:
    """Not EXIF's plain DateTime, which is when a program last saved the file."""
    with suppress(BadImage):
        if (name := formats.identify(data)) != "dicom":
            with pillow.opened(data, name, max_pixels) as image:
                tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
                return str(tags.get(ExifTags.Base.DateTimeOriginal, ""))
    return ""

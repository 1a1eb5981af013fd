"""Tells what a file is from its first bytes."""

import re

from foldpack.records.images.faults import BadImage

_SIGNATURES = re.compile(
    rb"(?P<jpeg>\xff\xd8\xff)"
    rb"|(?P<png>\x89PNG\r\n\x1a\n)"
    rb"|(?P<webp>RIFF....WEBP)"
    rb"|(?P<gif>GIF8[79]a)"
    rb"|(?P<bmp>BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\0\0\0)"
    rb"|(?P<tiff>II[*+]\0|MM\0[*+])"
    rb"|(?P<ppm>P[1-6]\s+[#\d])"
    rb"|(?P<boxes>....ftyp)",
    re.DOTALL,
)

# After a preamble, or in old files with no header: one of the first tags, and its type or length.
_DICOM = re.compile(
    rb".{128}DICM|[\x02\x08]\0[\0\x01\x05\x08\x16]\0(UL|OB|CS|UI|[^\0]\0\0\0)", re.DOTALL
)

_AVIF_BRANDS = {b"avif", b"avis"}
_HEIC_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"}

_OTHER_IMAGES = {
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "JPEG XL": rb"\0\0\0\x0cJXL |\xff\x0a",
    "SVG": rb"\s*(<[?!][^>]*>\s*)*<svg",
    "PostScript": rb"%!PS|\xc5\xd0\xd3\xc6",
    "Photoshop": rb"8BPS",
    "OpenEXR": rb"\x76\x2f\x31\x01",
    "Windows icon": rb"\0\0\x01\0[^\0]\0",
    "Canon raw": rb"....ftypcrx ",
}

_OTHER_FILES = {
    "an HTML page": rb"(?i:\s*(<[?!][^>]*>\s*)*<(!doctype html|html|head|body|script|title|h1))",
    "an XML document": rb"\s*<\?xml",
    "a Git LFS pointer (run git lfs pull)": rb"version https://git-lfs",
    "a PDF document": rb"%PDF",
    "a ZIP archive": rb"PK\x03\x04",
    "a gzip archive": rb"\x1f\x8b",
    "a video or sound file": rb"....ftyp|RIFF....(AVI |WAVE)|\x1a\x45\xdf\xa3",
    "a macOS resource fork": rb"\0\x05\x16\x07",
    "a NumPy array": rb"\x93NUMPY",
    "a file that starts with nothing but zero bytes": rb"\0+\Z",
    "text": rb"[\t\n\r\x20-\x7e]+\Z",
}


def sniff(data: bytes) -> str | None:
    """Return jpeg, png, webp, gif, bmp, tiff, ppm, avif or heic; None for anything else."""
    found = _SIGNATURES.match(data)
    if found is None:
        return None
    if found.lastgroup != "boxes":
        return found.lastgroup
    end = min(int.from_bytes(data[:4]), 256)
    brands = {bytes(data[start : start + 4]) for start in range(8, end, 4)}
    if brands & _AVIF_BRANDS:
        return "avif"
    return "heic" if brands & _HEIC_BRANDS else None


def identify(data: bytes) -> str:
    """Like `sniff`, but it knows dicom too, and raises BadImage with what the file is instead."""
    name = sniff(data)
    if name in (None, "tiff") and _DICOM.match(data):  # whose preamble may pass for a TIFF's
        return "dicom"
    if name:
        return name
    if not data:
        raise BadImage("empty", "the file is empty")
    start = data[:512].removeprefix(b"\xef\xbb\xbf")
    for name, pattern in _OTHER_IMAGES.items():
        if re.match(pattern, start, re.DOTALL):
            raise BadImage("unsupported", f"{name} files aren't read: convert it to PNG or JPEG")
    for name, pattern in _OTHER_FILES.items():
        if re.match(pattern, start, re.DOTALL):
            raise BadImage("not_an_image", f"not an image but {name}")
    raise BadImage("not_an_image", f"not an image of a known format (starts {data[:8].hex(' ')})")

"""Decodes JPEGs strictly: libjpeg only warns of most damage, and Pillow ignores its warnings."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import simplejpeg

from foldpack.records.images import faults, orientation, pillow
from foldpack.records.images.faults import BadImage
from foldpack.records.images.picture import Pixels, as_pixels

_JFIF, _EXIF_OR_XMP, _PROFILE, _ADOBE, _SCAN = 0xE0, 0xE1, 0xE2, 0xEE, 0xDA
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL = (0xC0, 0xC1, 0xC9)
_WITH_LENGTH = frozenset(range(0xC0, 0xFF)) - frozenset(range(0xD0, 0xDA))
_NEXT_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_PLAIN_JFIF = b"\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0"

_END = b"\xff\xd9"
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0x(\w\w)")
_READ_AHEAD = 16  # libjpeg doesn't count what is already in its bit buffer
# How many times the step between two rows of blocks may be the steps around it.
_SEAM = 2.0


class Header(NamedTuple):
    width: int
    height: int
    components: int
    bits: int
    process: int  # the frame's marker
    orientation: int
    profile: bytes

    @property
    def sequential(self) -> bool:
        return self.process in _SEQUENTIAL

    @property
    def lossless(self) -> bool:
        return self.process & 3 == 3

    @property
    def universal(self) -> bool:
        """Whether every decoder reads it: Huffman coding, baseline or progressive."""
        return self.process <= 0xC2


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield each segment's marker and its content's start and end, up to the first scan's."""
    at, size = 2, len(data)
    while at + 4 <= size:
        marker = data[at + 1]
        if data[at] != 0xFF or marker not in _WITH_LENGTH:
            found = _NEXT_SEGMENT.search(data, at)
            if found is None:
                raise faults.corrupt("jpeg", "no picture data follows the header")
            at = found.start()
            continue
        end = at + 2 + (data[at + 2] << 8 | data[at + 3])
        if end > size:
            break
        yield marker, at + 4, end
        if marker == _SCAN:
            return
        at = end
    raise faults.truncated("jpeg")


def read_header(data: bytes) -> Header:
    """The segments before the picture data, in a tenth of the time that Pillow takes."""
    exif = xmp = b""
    profile = []
    process = bits = height = width = components = 0
    for marker, start, end in _segments(data):
        if marker in _FRAMES:
            if process or end - start < 6:
                raise faults.corrupt("jpeg", "its frame header is malformed")
            process = marker
            bits, height, width, components = struct.unpack_from(">BHHB", data, start)
        elif marker == _EXIF_OR_XMP:
            if data.startswith(b"Exif\0", start):
                exif = exif or data[start + 6 : end]
            elif data.startswith(b"http://ns.adobe.com/xap/", start):
                xmp = data[start:end]
        elif marker == _PROFILE and data.startswith(b"ICC_PROFILE\0", start):
            profile.append(data[start + 12 : end])  # its number, the count, then its share
    if not (width and height and components):
        raise faults.corrupt("jpeg", "its header gives no size")
    return Header(
        width,
        height,
        components,
        bits,
        process,
        orientation.read(exif, xmp) if exif or xmp else 1,
        b"".join(part[2:] for part in sorted(profile)) if profile else b"",
    )


def tidied(data: bytes, header: Header) -> bytes:
    """Return the same picture without the harmless oddities of header that libjpeg warns of.

    It reports only a file's first warning, so one of these would hide real damage.
    """
    parts = [data[:2]]
    for marker, start, end in _segments(data):
        segment = data[start - 4 : end]
        if marker == _SCAN:
            # Some phones leave zeros in three fields that only a progressive scan uses.
            parts += [segment[:-3] + b"\0\x3f\0" if header.sequential else segment, data[end:]]
        elif marker == _JFIF and data.startswith(b"JFIF\0", start):
            parts.append(_PLAIN_JFIF)
        elif marker == _ADOBE and data.startswith(b"Adobe", start) and len(segment) >= 16:
            # libjpeg takes any transform but 0 for the usual one.
            transform = segment[15] and (2 if header.components == 4 else 1)
            parts.append(segment[:15] + bytes([transform]) + segment[16:])
        elif marker < _JFIF:
            parts.append(segment)
    return b"".join(parts)


def checked_header(data: bytes, max_pixels: int) -> Header:
    header = read_header(data)
    faults.check_size(header.width, header.height, max_pixels)
    if header.bits != 8:
        raise BadImage(
            "unsupported", f"{header.bits}-bit JPEG files aren't read: convert it to PNG"
        )
    if header.components not in (1, 3, 4):
        raise BadImage("unsupported", f"a JPEG of {header.components} channels isn't read")
    return header


class Decoded(NamedTuple):
    pixels: Pixels
    shrunk: int = 1
    flawless: bool = False  # libjpeg read every coefficient, with no warning


def read(data: bytes, header: Header, space: str, shrink: int = 1, smooth: bool = True) -> Decoded:
    """The stored pixels in GRAY, RGB, RGBX or CMYK.

    Without `smooth`, a subsampled colour is repeated rather than blended with its neighbours.
    """
    if header.lossless:  # simplejpeg would size its buffer for a scaling that doesn't happen
        return Decoded(_read_unusual(data, header, space))
    if not isinstance(result := _attempt(data, header, space, shrink, smooth), str):
        return Decoded(result, shrink, flawless=True)
    data = tidied(data, header)
    # A file that lacks only its end marker is whole. Other codings would hide a real cut.
    ending = _END if header.sequential and header.universal else b""
    if not isinstance(result := _attempt(data + ending, header, space, shrink, smooth), str):
        return Decoded(result, shrink)
    if _END not in data or "end of JPEG file" in result:
        raise faults.truncated("jpeg")
    if "subsampling" in result:
        return Decoded(_read_unusual(data, header, space))
    if left_over := _LEFT_OVER.search(result):
        padded = _is_padding(data, int(left_over[1]), bytes.fromhex("ff" + left_over[2]))
        return Decoded(_read_with_left_over(data, header, space, padded, smooth))
    if "end of data segment" in result:
        raise faults.corrupt("jpeg", "part of its picture data is missing or damaged")
    raise faults.corrupt("jpeg", result.removeprefix("Corrupt JPEG data: "))


def _attempt(
    data: bytes, header: Header, space: str, shrink: int, smooth: bool = True, strict: bool = True
) -> Pixels | str:
    """Return the pixels, or libjpeg's first complaint."""
    height = width = 0
    if shrink > 1:
        height, width = -(-header.height // shrink), -(-header.width // shrink)
    try:
        pixels: Pixels = simplejpeg.decode_jpeg(
            data,
            space,
            fastdct=False,
            fastupsample=not smooth,
            min_height=height,
            min_width=width,
            strict=strict,
        )
    except ValueError as error:
        if "Insufficient memory" in str(error) or "Memory allocation" in str(error):
            raise MemoryError(str(error)) from error
        return str(error)
    return ~pixels if space == "CMYK" else pixels  # Adobe stores inks inverted


def _read_unusual(data: bytes, header: Header, space: str) -> Pixels:
    """Lossless coding and rare kinds of subsampling are beyond simplejpeg."""
    with pillow.opened(data, "jpeg", header.width * header.height) as image:
        mode = {"GRAY": "L", "RGBX": "RGBA"}.get(space, space)
        return as_pixels(image.convert(mode)).copy()


def _is_padding(data: bytes, count: int, marker: bytes) -> bool:
    """Whether the left-over bytes are zeros, and the decoder took no more zeros for a picture."""
    return bytes(count) + marker in data and bytes(count + _READ_AHEAD) + marker not in data


def _read_with_left_over(
    data: bytes, header: Header, space: str, padded: bool, smooth: bool
) -> Pixels:
    """Bytes left over are a camera's litter, or a sign that damage put the decoder out of step."""

    def forgiven(smooth: bool) -> Pixels:
        pixels = _attempt(data, header, space, 1, smooth, strict=False)
        if isinstance(pixels, str):
            raise faults.corrupt("jpeg", pixels)
        return pixels

    if padded:
        return forgiven(smooth)
    # Repeated colours step at every other row, so a seam is always sought in smooth ones.
    if row := _seam(pixels := forgiven(True)):
        raise faults.corrupt("jpeg", f"bytes are left over and the picture breaks at row {row}")
    return pixels if smooth else forgiven(False)


def _seam(pixels: Pixels) -> int | None:
    """Out of step, all later blocks are shifted or tinted: find the row where that starts."""
    height, width, _ = pixels.shape
    if height < 24:
        return None
    # Sums over 8 columns keep a change of tint and lose most of the texture.
    runs = np.add.reduceat(pixels, range(0, width, 8), axis=1, dtype=np.int16)
    steps = np.abs(np.diff(runs, axis=0)).mean(axis=(1, 2)) / 8
    edges = np.arange(7, height - 3, 8)
    usual = np.maximum(np.maximum(steps[edges - 2], steps[edges + 2]), np.median(steps[edges]))
    excess = steps[edges] / (usual + 0.5)
    return int(edges[excess.argmax()]) + 1 if excess.max() > _SEAM else None

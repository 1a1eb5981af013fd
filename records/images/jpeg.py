"""Decodes JPEGs strictly: libjpeg only warns of most damage, and Pillow ignores its warnings."""

import re

import numpy as np
import simplejpeg

from foldpack.records.images import faults, jpeg_header, pillow
from foldpack.records.images.faults import BadImage
from foldpack.records.images.jpeg_header import Header
from foldpack.records.images.picture import Pixels, as_pixels

_END = b"\xff\xd9"
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0x(\w\w)")
_READ_AHEAD = 16  # libjpeg doesn't count what is already in its bit buffer
# How many times the step between two rows of blocks may be the steps around it.
_SEAM = 2.0


def checked_header(data: bytes, max_pixels: int) -> Header:
    header = jpeg_header.read(data)
    faults.check_size(header.width, header.height, max_pixels)
    if header.bits != 8:
        raise BadImage(
            "unsupported", f"{header.bits}-bit JPEG files aren't read: convert it to PNG"
        )
    if header.components not in (1, 3, 4):
        raise BadImage("unsupported", f"a JPEG of {header.components} channels isn't read")
    return header


def is_flawless(data: bytes, header: Header) -> bool:
    """Whether libjpeg reads every coefficient with no warning, found at the least cost."""
    return isinstance(_attempt(data, header, "GRAY", 8), np.ndarray)


def read(
    data: bytes, header: Header, space: str, shrink: int = 1, smooth: bool = True
) -> tuple[Pixels, int]:
    """Return the stored pixels in GRAY, RGB, RGBX or CMYK, and by how much they were shrunk.

    Without `smooth`, a subsampled colour is repeated rather than blended with its neighbours.
    """
    if header.lossless:  # simplejpeg would size its buffer for a scaling that doesn't happen
        return _read_unusual(data, header, space), 1
    result = _attempt(data, header, space, shrink, smooth)
    if isinstance(result, str):
        data = jpeg_header.tidied(data, header)
        # A file that lacks only its end marker is whole. Other codings would hide a real cut.
        ending = _END if header.sequential and header.universal else b""
        result = _attempt(data + ending, header, space, shrink, smooth)
    if not isinstance(result, str):
        return result, shrink
    if _END not in data or "end of JPEG file" in result:
        raise faults.truncated("jpeg")
    if "subsampling" in result:
        return _read_unusual(data, header, space), 1
    if left_over := _LEFT_OVER.search(result):
        padded = _is_padding(data, int(left_over[1]), bytes.fromhex("ff" + left_over[2]))
        return _read_with_left_over(data, header, space, padded, smooth), 1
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

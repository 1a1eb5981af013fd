"""Re-encodes a JPEG through its own YUV planes, which spares two conversions of its colours.

That takes a fifth less time, and loses less. No Python binding has both a strict planar decoder and
an exact encoder, so this calls the TurboJPEG library that the wheel `turbojpeg` carries.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_void_p
from functools import cache
from importlib import metadata
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# From turbojpeg.h.
_COMPRESS, _DECOMPRESS = 0, 1
_STOP_ON_WARNING, _NO_REALLOC, _QUALITY, _SUBSAMPLING, _COLOUR_SPACE = 0, 2, 3, 4, 8
_420, _YCBCR, _UNPADDED, _WARNING = 2, 1, 1, 0


class Planes(NamedTuple):
    """Y, and then U and V at half its width and height."""

    samples: NDArray[np.uint8]
    width: int
    height: int


@cache
def _library() -> ctypes.CDLL | None:
    """None on the platforms that have no such wheel."""
    carried = (f for one in metadata.distributions(name="turbojpeg") for f in one.files or ())
    if not (path := next((f for f in carried if f.name.startswith("libturbojpeg")), None)):
        return None
    library = ctypes.CDLL(str(path.locate()))
    library.tj3Init.restype = c_void_p
    library.tj3YUVBufSize.restype = library.tj3JPEGBufSize.restype = c_size_t
    return library


@contextmanager
def _codec(library: ctypes.CDLL, kind: int, settings: dict[int, int]) -> Iterator[c_void_p]:
    codec = c_void_p(library.tj3Init(kind))
    try:
        for setting, value in settings.items():
            library.tj3Set(codec, setting, value)
        yield codec
    finally:
        library.tj3Destroy(codec)


def decode(data: bytes, strict: bool = True) -> Planes | None:
    """None if the file has other planes than we would store, or libjpeg has any complaint.

    A file whose flaws are known to be harmless needn't be read so strictly.
    """
    if not (library := _library()):
        return None
    with _codec(library, _DECOMPRESS, {_STOP_ON_WARNING: int(strict)}) as codec:
        file = codec, data, c_size_t(len(data))
        if library.tj3DecompressHeader(*file):
            return None
        layout = (library.tj3Get(codec, n) for n in range(_SUBSAMPLING, _COLOUR_SPACE + 1))
        subsampling, width, height, bits, space = layout
        if (subsampling, bits, space) != (_420, 8, _YCBCR):
            return None
        samples = np.empty(library.tj3YUVBufSize(width, _UNPADDED, height, _420), np.uint8)
        failed = library.tj3DecompressToYUV8(*file, c_void_p(samples.ctypes.data), _UNPADDED)
        is_forgiven = not strict and library.tj3GetErrorCode(codec) == _WARNING
    return None if failed and not is_forgiven else Planes(samples, width, height)


def encode(planes: Planes, quality: int) -> bytes:
    library, (samples, width, height) = _library(), planes
    assert library  # which decoded them
    room = np.empty(library.tj3JPEGBufSize(width, height, _420), np.uint8)
    start, length = c_void_p(room.ctypes.data), c_size_t(len(room))
    source = c_void_p(samples.ctypes.data), width, _UNPADDED, height
    settings = {_NO_REALLOC: 1, _QUALITY: quality, _SUBSAMPLING: _420}
    with _codec(library, _COMPRESS, settings) as codec:
        if library.tj3CompressFromYUV8(codec, *source, byref(start), byref(length)):
            raise MemoryError("the JPEG encoder ran out of memory")
    return room[: length.value].tobytes()

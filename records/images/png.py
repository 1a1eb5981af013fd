"""Where Pillow falls short on PNG: checksums, some transparent colours, and 16-bit colour."""

import struct
import zlib
from collections.abc import Iterator

import numpy as np
from PIL import Image

from foldpack.records.images import faults, pillow
from foldpack.records.images.picture import Pixels

_SIGNATURE_LENGTH = 8
_OF_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
_GREY, _RGB = 0, 2
_UP = 2  # the filter that stores each row as its difference from the one above
_END = b"\0\0\0\0IEND\xaeB`\x82"


def _chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield each chunk's name and the whole of it: length, name, content and checksum."""
    view, at = memoryview(data), _SIGNATURE_LENGTH
    while at + 8 <= len(data):
        length, name = struct.unpack_from(">L4s", data, at)
        if name == b"IEND":
            return
        yield name, view[at : at + length + 12]
        at += length + 12


def checked(data: bytes) -> bytes:
    """Refuse damaged pixels, which Pillow doesn't check, and drop damaged notes, which it does."""
    sound = []
    for name, chunk in _chunks(data):
        if zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            sound.append(chunk)
        elif name in _OF_PIXELS:
            if len(chunk) < int.from_bytes(chunk[:4]) + 12:
                raise faults.truncated("png")
            raise faults.corrupt("png", f"wrong checksum in its {name.decode()} chunk")
    if not any(bytes(chunk[4:8]) == b"IDAT" for chunk in sound):
        raise faults.corrupt("png", "it has no pixels") if _END in data else faults.truncated("png")
    return b"".join([data[:_SIGNATURE_LENGTH], *sound, _END])


def keyed_alpha(data: bytes, image: Image.Image) -> Image.Image | None:
    """Return the alpha where one colour is transparent and its depth isn't that of `image`."""
    if "transparency" not in image.info:
        return None
    chunks = dict(_chunks(data))
    bits, kind = chunks[b"IHDR"][16:18]
    key = np.frombuffer(chunks[b"tRNS"][8:-4], np.uint8)
    if kind == _GREY and bits in (2, 4):
        return Image.fromarray(np.asarray(image) != int(key[1]) * 255 // (2**bits - 1))
    if kind == _RGB and bits == 16:
        with pillow.opened(data, "png", image.width * image.height) as low:
            # Pillow keeps one byte of each sample. Told the opposite order, it keeps the other.
            low.tile = [tile._replace(args="RGB;16L") for tile in low.tile]
            differs = (np.asarray(image) != key[0:6:2]) | (np.asarray(low) != key[1:6:2])
        return Image.fromarray(differs.any(axis=2))
    return None


def deep_file(pixels: Pixels) -> bytes:
    """A PNG of 16-bit grey or colour. Pillow can't write the latter."""
    height, width, channels = pixels.shape
    packer, packed = zlib.compressobj(), bytearray(b"IDAT")
    above = np.zeros(width * channels * 2, np.uint8)
    for row in (one.astype(">u2", order="C").view(np.uint8).ravel() for one in pixels):
        packed += packer.compress(bytes([_UP]) + (row - above).tobytes())
        above = row
    packed += packer.flush()
    header = struct.pack(">LL5B", width, height, 16, _GREY if channels == 1 else _RGB, 0, 0, 0)
    chunks = b"IHDR" + header, packed
    framed = ((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)
    return b"".join([b"\x89PNG\r\n\x1a\n", *framed, _END])

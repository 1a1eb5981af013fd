"""Opens every format but ordinary JPEG, through the one Pillow plug-in that its content names."""

import io
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

from PIL import Image
from PIL import TiffImagePlugin as tiff
from PIL.ImageFile import ImageFile

from foldpack.records.images import faults, frames, isolation
from foldpack.records.images.faults import BadImage
from foldpack.records.options.images import FIRST, Frame
from foldpack.records.wording import counted

# Image.open would also try whatever plug-ins the host program has registered.
_PLUGINS = {
    "avif": "Avif",
    "bmp": "Bmp",
    "gif": "Gif",
    "heic": "Heif",
    "jpeg": "Jpeg",
    "png": "Png",
    "ppm": "Ppm",
    "tiff": "Tiff",
    "webp": "WebP",
}
# Pillow raises MemoryError for a row that overflows its counters, whatever memory is free.
_LONGEST_SIDE = 1 << 24
_OFFSETS_AND_LENGTHS = ((273, 279), (324, 325))  # TIFF tags, of strips and of tiles
_SIGNS_OF_TRUNCATION = ("truncated", "not enough", "end of file", "eof")
# An AVIF or HEIC property that gives one image's width and height.
_EXTENT = re.compile(rb"\0\0\0\x14ispe\0\0\0\0(.{8})", re.DOTALL)
_START = 4096
_NUMBERS = {2: "signed ", 3: "floating-point "}  # by SampleFormat


@contextmanager
def opened(data: bytes, name: str, max_pixels: int, frame: Frame = FIRST) -> Iterator[ImageFile]:
    """Yield one frame, not yet decoded. A decoder's failure in the block is a BadImage."""
    plugin = _plugin(name)
    faults.check_size(*_claimed_size(data, name), max_pixels)
    image = None
    with isolation.own_settings(max_pixels):
        if name == "tiff" and (too_wide := _unsupported_layout(data, only_if_too_wide=True)):
            raise too_wide  # before Pillow, which would log it too
        try:
            image = plugin(io.BytesIO(data))
            if name == "tiff":
                frames.turn_to(image, frame)
            faults.check_size(image.width, image.height, max_pixels)
            if max(image.size) > _LONGEST_SIDE:
                raise faults.corrupt(name, f"its header claims a side of {max(image.size):,}")
            yield image
        except (BadImage, MemoryError):
            raise
        except Image.DecompressionBombError:
            raise faults.too_large("its size", max_pixels) from None
        except Exception as error:  # on hostile bytes the plug-ins raise all sorts
            if _is_cut_short(data, name) or _pixels_end(image) > len(data):
                raise faults.truncated(name) from error
            if name == "tiff" and "unknown pixel mode" in str(error):
                raise _unsupported_layout(data) or _fault(name, error) from error
            raise _fault(name, error) from error


def _plugin(name: str) -> Callable[[io.BytesIO], ImageFile]:
    stem = _PLUGINS[name]
    try:
        module = import_module("pillow_heif" if name == "heic" else f"PIL.{stem}ImagePlugin")
    except ImportError:
        if name != "heic":
            raise
        raise BadImage("unsupported", "HEIC needs an extra: pip install 'foldpack[heic]'") from None
    if not getattr(module, "SUPPORTED", True):
        raise BadImage("unsupported", f"this Pillow was built without {name.upper()}: reinstall it")
    plugin: Callable[[io.BytesIO], ImageFile] = getattr(module, f"{stem}ImageFile")
    return plugin


def _pixels_end(image: ImageFile | None) -> int:
    """Return where a TIFF says that its pixels end."""
    tags = getattr(image, "tag_v2", {})
    for offsets, lengths in _OFFSETS_AND_LENGTHS:
        with suppress(LookupError, TypeError, ValueError, OverflowError):
            return int(tags[offsets][-1] + tags[lengths][-1])
    return 0


def _fault(name: str, error: Exception) -> Exception:
    detail = " ".join(str(error).split())[:200] or type(error).__name__
    if "out of memory" in detail.lower():
        return MemoryError(detail)
    if any(sign in detail.lower() for sign in _SIGNS_OF_TRUNCATION):
        return faults.truncated(name)
    return faults.corrupt(name, detail)


def _claimed_size(data: bytes, name: str) -> tuple[int, int]:
    """Return the size that a decoder would act on while it opens the file, or (0, 0)."""
    if name == "webp" and data[12:16] == b"VP8X":
        return int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1
    if name in ("avif", "heic"):
        sizes = [struct.unpack(">LL", extent) for extent in _EXTENT.findall(data, 0, _START)]
        return max(sizes, key=lambda size: size[0] * size[1], default=(0, 0))
    return 0, 0


def _is_cut_short(data: bytes, name: str) -> bool:
    """Whether the file points past its own end."""
    if name == "webp":
        return int.from_bytes(data[4:8], "little") + 8 > len(data)
    if name == "tiff" and b"*" in data[2:4]:
        return int.from_bytes(data[4:8], "little" if data[:2] == b"II" else "big") >= len(data)
    if name in ("avif", "heic"):
        at = 0
        while at < len(data):
            length = int.from_bytes(data[at : at + 4])
            if length == 1:
                length = int.from_bytes(data[at + 8 : at + 16])
            if length < 8:
                return False
            at += length
        return at > len(data)
    return False


def _tiff_tags(data: bytes) -> tiff.ImageFileDirectory_v2:
    is_big = b"+" in data[2:4]
    tags, file = tiff.ImageFileDirectory_v2(data[: 16 if is_big else 8]), io.BytesIO(data)
    file.seek(tags.next)
    tags.load(file)
    return tags


def _unsupported_layout(data: bytes, only_if_too_wide: bool = False) -> BadImage | None:
    """Name the layout of a sound TIFF that Pillow has no mode for, lest it be called corrupt."""
    with suppress(
        ArithmeticError, LookupError, OSError, SyntaxError, TypeError, ValueError, struct.error
    ):
        tags = _tiff_tags(data)
        bands, bits = tags.get(tiff.SAMPLESPERPIXEL, 1), tags[tiff.BITSPERSAMPLE][0]
        if only_if_too_wide and bands <= tiff.MAX_SAMPLESPERPIXEL:
            return None
        if bands > 0 and 0 < bits <= 64:
            number = _NUMBERS.get(tags.get(tiff.SAMPLEFORMAT, (1,))[0], "")
            return BadImage(
                "unsupported",
                f"a TIFF of {counted(bands, f'{bits}-bit {number}band')} in this layout "
                "isn't read: save the bands that you need as an RGB or grey PNG",
            )
    return None

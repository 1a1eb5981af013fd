"""Opens every format but ordinary JPEG, through the one Pillow plug-in that its content names."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

from PIL import Image
from PIL.ImageFile import ImageFile

from foldpack.records.images import containers, faults, frames, isolation, tiff_layout
from foldpack.records.images.faults import BadImage
from foldpack.records.options.images import FIRST, Frame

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


@contextmanager
def opened(data: bytes, name: str, max_pixels: int, frame: Frame = FIRST) -> Iterator[ImageFile]:
    """Yield one frame, not yet decoded. A decoder's failure in the block is a BadImage."""
    plugin = _plugin(name)
    faults.check_size(*containers.claimed_size(data, name), max_pixels)
    image = None
    with isolation.own_settings(max_pixels):
        if name == "tiff" and (too_wide := tiff_layout.unsupported(data, only_if_too_wide=True)):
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
            if containers.is_cut_short(data, name) or _pixels_end(image) > len(data):
                raise faults.truncated(name) from error
            if name == "tiff" and "unknown pixel mode" in str(error):
                raise tiff_layout.unsupported(data) or _fault(name, error) from error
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

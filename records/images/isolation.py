"""Keeps the decoders' process-wide settings ours while we decode, and the host's otherwise."""

import ctypes
import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from PIL import Image, ImageFile, PngImagePlugin, _imaging

# Pillow applies its limit to a TIFF's tiles too, which may be larger than a small image.
_LEAST_LIMIT = 1 << 24

_lock = threading.Lock()
_restore = ExitStack()
_limits: list[int] = []  # one for each thread that is decoding


@contextmanager
def own_settings(max_pixels: int) -> Iterator[None]:
    """The first thread in changes the settings, and the last one out puts them back."""
    with _lock:
        if not _limits:
            _take_over()
        _limits.append(max_pixels)
        # Some plug-ins allocate while they open a file. They refuse at twice this number.
        Image.MAX_IMAGE_PIXELS = (max(*_limits, _LEAST_LIMIT) + 1) // 2
    try:
        yield
    finally:
        with _lock:
            _limits.remove(max_pixels)
            if not _limits:
                _restore.close()


def _take_over() -> None:
    for module, name, value in (
        (Image, "MAX_IMAGE_PIXELS", None),
        (ImageFile, "LOAD_TRUNCATED_IMAGES", False),
        # Editors leave profiles and histories above Pillow's 1 MB in sound files.
        (PngImagePlugin, "MAX_TEXT_CHUNK", 64 << 20),
        (PngImagePlugin, "MAX_TEXT_MEMORY", 64 << 20),
        # It logs each fault that it also raises, and values of tags with them.
        (logging.getLogger("pydicom"), "propagate", False),
    ):
        _restore.callback(setattr, module, name, getattr(module, name))
        setattr(module, name, value)
    _restore.enter_context(warnings.catch_warnings(action="ignore"))
    if set_handler := _libtiff_handler_setter():
        _restore.callback(set_handler, set_handler(None))


@cache
def _libtiff_handler_setter() -> Callable[[int | None], int | None] | None:
    """libtiff prints its errors itself, and Pillow has no switch for that."""
    try:
        setter = ctypes.CDLL(_imaging.__file__).TIFFSetErrorHandler
    except (OSError, AttributeError):  # linked statically, as on Windows
        return None
    setter.argtypes, setter.restype = [ctypes.c_void_p], ctypes.c_void_p
    return setter

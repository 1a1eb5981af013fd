"""What decides an image's stored bytes: the libraries' versions, and our own decoding's.

A fix that changes what is stored adds an entry to `_CHANGES`, so that a refresh converts those
files again. A manifest records `CURRENT`.
"""

from collections.abc import Callable
from contextlib import suppress
from importlib import metadata

from foldpack.records.images import formats, pillow
from foldpack.records.images.faults import BadImage
from foldpack.records.images.scans import deep_files
from foldpack.records.options.images import ImageOptions

# A change to these matters to DICOM files alone.
_OF_DICOM = (
    *("pydicom", "pyjpegls", "python-gdcm"),
    *("pylibjpeg", "pylibjpeg-libjpeg", "pylibjpeg-openjpeg", "pylibjpeg-rle"),
)


def _is_scan_or_stack(
    head: bytes, whole: Callable[[], bytes], options: ImageOptions, max_pixels: int
) -> bool:
    name, data = formats.identify(head), head
    if name == "tiff":
        with pillow.opened(data := whole(), name, max_pixels) as tiff:
            if tiff.has_transparency_data or getattr(tiff, "is_animated", False):
                return True
    is_scaled = not options.maps_values and deep_files.is_deep(data, max_pixels)
    return is_scaled or name == "dicom"


# From revision 1 to 2, and so on.
_CHANGES = (_is_scan_or_stack,)
CURRENT = len(_CHANGES) + 1


def differs(
    since: int, head: bytes, whole: Callable[[], bytes], options: ImageOptions, max_pixels: int
) -> bool:
    """Whether a file may come out otherwise than it did. Few formats need `whole` to tell."""
    try:
        return any(applies(head, whole, options, max_pixels) for applies in _CHANGES[since - 1 :])
    except BadImage:
        return False


def libraries() -> dict[str, str]:
    """Return the version of each that is installed, by distribution name."""
    found = {}
    for name in ("numpy", "pillow", "pillow-heif", "simplejpeg", "turbojpeg", *_OF_DICOM):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found

"""The libraries whose versions decide an image's stored bytes."""

from contextlib import suppress
from importlib import metadata

# A change to these matters to DICOM files alone.
OF_DICOM = (
    *("pydicom", "pyjpegls", "python-gdcm"),
    *("pylibjpeg", "pylibjpeg-libjpeg", "pylibjpeg-openjpeg", "pylibjpeg-rle"),
)


def libraries() -> dict[str, str]:
    """Return the version of each that is installed, by distribution name."""
    found = {}
    for name in ("numpy", "pillow", "pillow-heif", "simplejpeg", *OF_DICOM):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found

"""The libraries whose versions decide an image's stored bytes."""

from contextlib import suppress
from importlib import metadata


def libraries() -> dict[str, str]:
    """Return the version of each that is installed, by distribution name."""
    found = {}
    for name in ("numpy", "pillow", "pillow-heif", "simplejpeg"):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found

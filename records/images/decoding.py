"""From a file's bytes to an upright, 8-bit sRGB picture of the size asked for."""

from PIL import Image

from foldpack.records.images import (
    colour,
    formats,
    jpeg,
    orientation,
    pillow,
    png,
    resizing,
    samples,
)
from foldpack.records.images.faults import BadImage
from foldpack.records.images.geometry import Geometry, Size
from foldpack.records.images.picture import Picture, as_image, as_pixels, with_channels
from foldpack.records.options.images import ImageOptions

_JPEG_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
_LONGEST_JPEG_SIDE = 65_500


def decode(data: bytes, options: ImageOptions, max_pixels: int) -> Picture:
    """Raise BadImage if the bytes are at fault. What is returned can always be encoded."""
    name = formats.identify(data)
    if name == "jpeg":
        return _decode_jpeg(data, options, max_pixels)
    image, turn = _read_other(data, name, max_pixels)
    resize = _plan(image.size, turn, options)
    resized = resize.apply(as_pixels(image)) if resize else image
    return _finish(resized, image.size, resize, turn, options)


def _decode_jpeg(data: bytes, options: ImageOptions, max_pixels: int) -> Picture:
    header = jpeg.checked_header(data, max_pixels)
    source = header.width, header.height
    resize = _plan(source, header.orientation, options)
    mode = _JPEG_MODES[header.components]
    in_srgb = mode != "CMYK" and not (header.profile and colour.transform(header.profile, mode))
    if in_srgb and header.orientation == 1 and resize is None:
        fit_to_keep = header.universal and header.components == options.channels
        if options.encoding == "keep" and fit_to_keep and jpeg.is_flawless(data, header):
            return Picture(Geometry.unchanged(source), options.channels, data)
        if options.channels == 3:  # four bytes a pixel is Pillow's layout, so nothing is copied
            return Picture.of(as_image(jpeg.read(data, header, "RGBX")[0], "RGBX"))
    space = "GRAY" if mode == "L" or (in_srgb and options.channels == 1) else mode
    pixels, shrunk = jpeg.read(data, header, space, resize.shrink() if resize else 1)
    image = resize.apply(pixels, shrunk) if resize else as_image(pixels)
    if not in_srgb:
        image = colour.to_srgb(image, header.profile)
    return _finish(image, source, resize, header.orientation, options)


def _read_other(data: bytes, name: str, max_pixels: int) -> tuple[Image.Image, int]:
    """Return the first frame in sRGB on white, and its orientation."""
    if name == "png":
        data = png.checked(data)
    with pillow.opened(data, name, max_pixels) as source:
        source.load()
        image, alpha = samples.split(source)
        if name == "png":
            alpha = png.keyed_alpha(data, source) or alpha
        profile = source.info.get("icc_profile")
        image = colour.to_srgb(image, profile if isinstance(profile, bytes) else b"")
        image = samples.on_white(image, alpha)
        # The plug-in's own object holds on to the file and its decoder.
        return image.copy() if image is source else image, orientation.of_loaded(source, name)


def _plan(size: Size, turn: int, options: ImageOptions) -> resizing.Resize | None:
    """Plan for the picture as it is stored: turning it is cheaper once it is small."""
    target = options.size
    if target and orientation.swaps_sides(turn):
        target = target[1], target[0]
    return resizing.plan(size, target, options.fit)


def _finish(
    image: Image.Image,
    source: Size,
    resize: resizing.Resize | None,
    turn: int,
    options: ImageOptions,
) -> Picture:
    crop, scaled = resize.box if resize else (0, 0, *source), image.size
    image = orientation.upright(image, turn)
    if options.size and options.fit == "pad":
        image = resizing.pad(image, options.size)
    if max(image.size) > _LONGEST_JPEG_SIDE and options.encoding in ("jpeg", "keep"):
        raise BadImage(
            "too_large",
            f"{image.width:,}×{image.height:,} is over JPEG's limit of {_LONGEST_JPEG_SIDE:,}"
            " a side: use --size or --encoding png",
        )
    return Picture.of(
        with_channels(image, options.channels), Geometry(source, crop, scaled, turn, image.size)
    )

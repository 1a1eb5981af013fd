"""From a file's bytes to an upright picture of the size and the depth asked for."""

import dataclasses
import functools

import numpy as np
from PIL import Image

from foldpack.records.images import (
    colour,
    formats,
    jpeg,
    orientation,
    pillow,
    planar,
    png,
    resizing,
)
from foldpack.records.images.faults import BadImage
from foldpack.records.images.geometry import Geometry, Size
from foldpack.records.images.jpeg import Header
from foldpack.records.images.picture import Picture, Pixels, as_image, as_pixels, with_channels
from foldpack.records.images.scans import deep_files, dicom
from foldpack.records.images.scans.scan import Scales, Scan, scale_of
from foldpack.records.options.images import AUTO, FIRST, Frame, ImageOptions

_JPEG_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
_LONGEST_JPEG_SIDE = 65_500
_BAND_PIXELS = 1 << 21
_DARK = 64  # what 14 bits in 16 come to at 8


def decode(
    data: bytes,
    options: ImageOptions,
    max_pixels: int,
    scales: Scales | None = None,
    flawless: bool = False,
) -> Picture:
    """Raise BadImage if the bytes are at fault. What is returned can always be encoded.

    `scales` are those of the image's set. An image by itself spans the range of its type.
    A file that an earlier picture showed to be `flawless` can be kept without being decoded.
    """
    name = formats.identify(data)
    if name == "jpeg" and not options.maps_values:
        return _decode_jpeg(data, options, max_pixels, flawless)
    pixels, turn = _read(data, name, options, max_pixels, scales)
    return fitted(pixels, options, turn)


def decode_legibly(data: bytes, options: ImageOptions, max_pixels: int) -> Picture:
    """To compare or to show: an image of more than 8 bits is spread over its own range."""
    return decode(data, _legible(options, deep_files.is_deep(data, max_pixels)), max_pixels)


@functools.cache
def _legible(options: ImageOptions, is_deep: bool) -> ImageOptions:
    window = AUTO if is_deep else options.window
    return dataclasses.replace(options, window=window, frame=options.frame or FIRST)


def _read(
    data: bytes, name: str, options: ImageOptions, max_pixels: int, scales: Scales | None
) -> tuple[Pixels, int]:
    frame = options.frame
    if options.maps_values or name == "dicom":
        scan, turn = read_scan(data, max_pixels, frame)
        is_scaled = scales is not None and not options.maps_values
        return scan.pixels(options, scale_of(scan, scales or {}) if is_scaled else None), turn
    if scales is None or not deep_files.is_deep(data, max_pixels, frame):
        return _read_other(data, name, max_pixels, frame)
    if found := deep_files.read(data, max_pixels, frame):
        scan, turn = found
        pixels = scan.pixels(options, scale_of(scan, scales))
        if scan.profile:
            pixels = as_pixels(colour.to_srgb(as_image(pixels), scan.profile))
        return pixels, turn
    pixels, turn = _read_other(data, name, max_pixels, frame)
    if pixels.max() < _DARK:
        raise _only_at_8_bits(name)
    return pixels, turn


def _only_at_8_bits(name: str) -> BadImage:
    return BadImage(
        "unsupported",
        f"a {name.upper()} of this layout is read only at 8 bits: save it as a 16-bit PNG",
    )


def read_scan(data: bytes, max_pixels: int, frame: Frame) -> tuple[Scan, int]:
    """Any image's own values, and its orientation."""
    name = formats.identify(data)
    if name == "dicom":
        return dicom.read(data, max_pixels, frame), 1
    if deep_files.is_deep(data, max_pixels, frame):
        if not (found := deep_files.read(data, max_pixels, frame)):
            raise _only_at_8_bits(name)
        return found
    if name != "jpeg":
        pixels, turn = _read_other(data, name, max_pixels, frame)
        return Scan.of_picture(pixels), turn
    header = jpeg.checked_header(data, max_pixels)
    mode = _JPEG_MODES[header.components]
    image = as_image(jpeg.read(data, header, "GRAY" if mode == "L" else mode)[0])
    return Scan.of_picture(as_pixels(colour.to_srgb(image, header.profile))), header.orientation


def _decode_jpeg(data: bytes, options: ImageOptions, max_pixels: int, flawless: bool) -> Picture:
    header = jpeg.checked_header(data, max_pixels)
    source = header.width, header.height
    resize = _plan(source, header.orientation, options)
    mode = _JPEG_MODES[header.components]
    in_srgb = mode != "CMYK" and not (header.profile and colour.transform(header.profile, mode))
    if in_srgb and header.orientation == 1 and resize is None:
        fit_to_keep = header.universal and header.components == options.channels
        may_keep = options.encoding == "keep" and fit_to_keep
        if may_keep and (flawless or jpeg.read(data, header, "GRAY", shrink=8).flawless):
            return Picture(Geometry.unchanged(source), options.channels, data)
        if options.channels == 3:
            return _unchanged_jpeg(data, header, options.encoding)
    space = "GRAY" if mode == "L" or (in_srgb and options.channels == 1) else mode
    pixels, shrunk, flawless = jpeg.read(data, header, space, resize.shrink() if resize else 1)
    image = resize.apply(pixels, shrunk) if resize else as_image(pixels)
    if not in_srgb:
        image = colour.to_srgb(image, header.profile)
    return _finish(image, source, resize, header.orientation, options)._replace(flawless=flawless)


def _unchanged_jpeg(data: bytes, header: Header, encoding: str) -> Picture:
    if encoding not in ("jpeg", "keep"):
        return Picture.of(_as_rgbx(data, header, smooth=True))
    # The encoder averages repeated colours back to the file's own YUV planes, but for rounding
    # and clipping. Smoothing them first takes longer, and blurs them: 44 dB where this has 48.
    unsmoothed: planar.Planes | Image.Image | None = planar.decode(data)
    if unsmoothed is None:
        checked = _as_rgbx(data, header, smooth=False)  # which tells damage from a harmless flaw
        unsmoothed = planar.decode(jpeg.tidied(data, header), strict=False) or checked
    smoothed = functools.partial(_as_rgbx, data, header, smooth=True)
    return Picture(Geometry.unchanged((header.width, header.height)), 3, unsmoothed, smoothed)


def _as_rgbx(data: bytes, header: Header, smooth: bool) -> Image.Image:
    """Four bytes a pixel is Pillow's layout, so nothing is copied."""
    return as_image(jpeg.read(data, header, "RGBX", smooth=smooth)[0], "RGBX")


def _read_other(data: bytes, name: str, max_pixels: int, frame: Frame) -> tuple[Pixels, int]:
    """Return one frame in sRGB on white, and its orientation."""
    if name == "png":
        data = png.checked(data)
    with pillow.opened(data, name, max_pixels, frame) as source:
        source.load()
        keyed = png.keyed_alpha(data, source) if name == "png" else None
        is_opaque = colour.has_false_alpha(source)
        profile = source.info.get("icc_profile")
        width, height = source.size
        pixels = np.empty((height, width, 1 if colour.is_grey(source) else 3), np.uint8)
        # Each step copies what it's given, so a large image goes through them a band at a time.
        rows = max(1, _BAND_PIXELS // width)
        for top in range(0, height, rows):
            box = 0, top, width, min(top + rows, height)
            band, alpha = colour.split(source, box)
            band = colour.to_srgb(band, profile if isinstance(profile, bytes) else b"")
            band = colour.on_white(band, keyed.crop(box) if keyed else None if is_opaque else alpha)
            pixels[top : top + rows] = as_pixels(band)
        return pixels, orientation.of_loaded(source, name)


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


def decode_whole(
    data: bytes, options: ImageOptions, max_pixels: int, scales: Scales | None = None
) -> tuple[Pixels, Geometry]:
    """The upright image at full size, as an array that the caller may change."""
    if formats.identify(data) == "jpeg" and not options.maps_values:
        header = jpeg.checked_header(data, max_pixels)
        is_plain = header.orientation == 1 and not header.profile
        if is_plain and header.components == options.channels == 3:  # which spares two copies
            size = header.width, header.height
            return jpeg.read(data, header, "RGB").pixels, Geometry.unchanged(size)
    picture = decode(data, _whole(options), max_pixels, scales)
    return picture.pixels.copy(), picture.geometry


@functools.cache
def _whole(options: ImageOptions) -> ImageOptions:
    return dataclasses.replace(options, encoding="raw", size=None, step=())


def fitted(pixels: Pixels, options: ImageOptions, turn: int = 1) -> Picture:
    """An H×W×C array, brought upright, and to the size and the channels that are asked for."""
    source = pixels.shape[1], pixels.shape[0]
    resize = _plan(source, turn, options)
    if pixels.dtype == np.uint16:
        return resizing.fitted_deep(pixels, resize, turn, options)
    image = resize.apply(pixels) if resize else as_image(pixels)
    return _finish(image, source, resize, turn, options)

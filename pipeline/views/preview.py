"""A labelled grid of records, as training would see them."""

import contextlib
import functools
import importlib.util
import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from foldpack.records import images
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import Legend
from foldpack.records.images.picture import Pixels, as_image
from foldpack.records.images.scans.scan import WHITE, Scan
from foldpack.records.options.images import AUTO, ImageOptions
from foldpack.records.reading.settings import Settings
from foldpack.records.wording import printable
from foldpack.views.overlay import Font, drawn
from foldpack.views.sampling import Choice, choose, label_order
from foldpack.views.stored import Shown, Subject

Vary = Callable[[Pixels, StoredShapes | None], tuple[Pixels, StoredShapes | None]]
_PAPER, _MAT, _INK, _FAINT, _ALARM = "#ffffff", "#eef0f3", "#1b2330", "#667085", "#b42318"
_GAP, _CAPTION, _WIDTH = 16, 60, 960
_SMALLEST_CELL, _LARGEST_CELL = 128, 320
# Pillow's own font has few letters beyond English, so a system font goes first.
_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "segoeui.ttf", "Arial.ttf")


@dataclass(frozen=True)
class Tile:
    image: Image.Image | str  # or why there is none
    title: str
    name: str
    details: str = ""
    shapes: StoredShapes | None = None


def preview(
    subject: Subject, choice: Choice, columns: int, augment: bool = False
) -> tuple[Image.Image, list[Tile]]:
    legend = subject.manifest.legend if subject.manifest else Legend()
    bit_depth = subject.manifest.options.images.bit_depth if subject.manifest else 8
    samples = choose(subject, choice)
    vary = _augmenter(choice.seed, legend, jitter=bit_depth == 8) if augment else None
    tiles = [_tile(sample, bit_depth, vary) for sample in samples]
    return _draw_grid(tiles, columns), tiles


def _tile(sample: Shown, bit_depth: int, vary: Vary | None) -> Tile:
    is_number = math.isfinite(label_order(sample.label)[0])
    title = f"label {sample.label}" if is_number else sample.label or "no label"
    try:
        pixels = images.to_array(sample.file(), None, bit_depth)
    except images.BadImage as error:
        return Tile(error.reason, title, sample.name)
    details = [f"{pixels.shape[1]}×{pixels.shape[0]}", sample.split]
    if bit_depth == 16:  # which may look black as it is
        details.insert(1, f"{pixels.min()}–{pixels.max()}")
        pixels = Scan(pixels, WHITE).pixels(ImageOptions(window=AUTO))
    pixels, shapes = vary(pixels, sample.shapes) if vary else (pixels, sample.shapes)
    image = as_image(pixels)
    image.thumbnail((1024, 1024))  # a large grid of large photos would fill the memory
    return Tile(image, title, sample.name, " · ".join(filter(None, details)), shapes)


def _augmenter(seed: int, legend: Legend, jitter: bool) -> Vary:
    """The loader's own augmentation, for one image at a time."""
    if importlib.util.find_spec("tensorflow") is None:
        raise InputError(
            "showing augmentation needs TensorFlow: pip install 'foldpack[tensorflow]'"
        )
    import tensorflow as tf

    from foldpack.records.reading.loading import pictures, shapes

    chance = np.random.default_rng(seed)
    settings = Settings(augment=True, dtype="uint8", box_format="rel_xyxy")

    def vary(pixels: Pixels, given: StoredShapes | None) -> tuple[Pixels, StoredShapes | None]:
        height, width, channels = pixels.shape
        stored = pictures.Stored(tf.constant(pixels.tobytes()), "raw", channels, (height, width))
        random = tf.constant(chance.random(pictures.DRAWS, np.float32))
        draws = shapes.with_safe_flips(random, legend)
        varied = np.array(pictures.picture(stored, settings, draws, main=jitter), np.uint8)
        return varied, given and shapes.moved_whole(given, (width, height), legend, settings, draws)

    return vary


def _draw_grid(tiles: Sequence[Tile], columns: int) -> Image.Image:
    columns = min(columns, len(tiles))
    width = max(_SMALLEST_CELL, min(_LARGEST_CELL, _WIDTH // columns))
    shapes = [t.image.height / t.image.width for t in tiles if isinstance(t.image, Image.Image)]
    height = round(width * min(1, max([0.5, *shapes])))
    across, down = width + _GAP, height + _CAPTION + _GAP
    rows = -(-len(tiles) // columns)
    sheet = Image.new("RGB", (_GAP + columns * across, _GAP + rows * down - 4), _PAPER)
    for number, tile in enumerate(tiles):
        row, column = divmod(number, columns)
        sheet.paste(_cell(tile, width, height), (_GAP + column * across, _GAP + row * down))
    return sheet


def _fitted(image: Image.Image, width: int, height: int) -> Image.Image:
    """The whole image, as large as fits. Tiny ones show their pixels rather than a blur."""
    scale = min(width / image.width, height / image.height)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    method = Image.Resampling.NEAREST if scale >= 3 else Image.Resampling.LANCZOS
    return image.resize(size, method, reducing_gap=3)


def _cell(tile: Tile, width: int, height: int) -> Image.Image:
    cell = Image.new("RGB", (width, height + _CAPTION), _PAPER)
    pen = ImageDraw.Draw(cell)
    pen.rectangle((0, 0, width - 1, height - 1), _MAT)
    if isinstance(tile.image, str):
        pen.multiline_text((10, 10), textwrap.fill(tile.image, width // 8), _ALARM, _font(12))
    else:
        image = drawn(_fitted(tile.image, width, height), tile.shapes, _font(10))
        cell.paste(image, ((width - image.width) // 2, (height - image.height) // 2))
    lines = (tile.title, 6, 16, _INK), (tile.name, 28, 12, _FAINT), (tile.details, 44, 12, _FAINT)
    for text, top, size, colour in lines:
        pen.text((0, height + top), _shortened(text, _font(size), width), colour, _font(size))
    return cell


def _shortened(text: str, font: Font, width: int) -> str:
    """Cut from the middle, since names often differ only at their end."""
    text = shown = printable(text)
    kept = len(text)
    while kept > 2 and font.getlength(shown) > width:
        kept -= 1
        shown = f"{text[: kept - kept // 2]}…{text[-(kept // 2) :]}"
    return shown


@functools.cache
def _font(size: int) -> Font:
    for name in _FONTS:
        with contextlib.suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)

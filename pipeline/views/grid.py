"""Drawing captioned images in a grid."""

import contextlib
import functools
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFont

from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.wording import printable
from foldpack.views.overlay import Font, drawn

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


def draw_grid(tiles: Sequence[Tile], columns: int) -> Image.Image:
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


def fitted(image: Image.Image, width: int, height: int) -> Image.Image:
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
        image = drawn(fitted(tile.image, width, height), tile.shapes, _font(10))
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

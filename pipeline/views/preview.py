"""A labelled grid of records, as training would see them. Classes take turns, so rare ones show."""

import contextlib
import functools
import itertools
import math
import random
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw, ImageFont

from foldpack.planning.queries import Query, query
from foldpack.planning.sources.unused import storable
from foldpack.records import extras, images, names, storage
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.errors import InputError, suggestion
from foldpack.records.format.manifest import Legend
from foldpack.records.images.picture import Pixels, as_image
from foldpack.records.images.scans.scan import WHITE, Scan
from foldpack.records.options.images import AUTO, ImageOptions
from foldpack.records.reading import foreign, selection
from foldpack.records.reading.selection import Settings
from foldpack.records.vocabulary import split_named
from foldpack.records.wording import listed, printable
from foldpack.views.overlay import Font, drawn
from foldpack.views.stored import Shown, StoredVersion, Subject, label_order, shuffled

Vary = Callable[[Pixels, StoredShapes | None], tuple[Pixels, StoredShapes | None]]
_PAPER, _MAT, _INK, _FAINT, _ALARM = "#ffffff", "#eef0f3", "#1b2330", "#667085", "#b42318"
_GAP, _CAPTION, _WIDTH = 16, 60, 960
_SMALLEST_CELL, _LARGEST_CELL = 128, 320
# Pillow's own font has few letters beyond English, so a system font goes first.
_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "segoeui.ttf", "Arial.ttf")
# Files with no index are sampled from the first records of a few of them.
_POOL_RECORDS, _POOL_BYTES, _POOL_FILES = 2000, 64 << 20, 16


@dataclass(frozen=True)
class Choice:
    count: int
    splits: Sequence[str] = ()
    classes: Sequence[str] = ()  # each a name, a label or an id
    seed: int = 0
    ids: Sequence[str] = ()  # if given, these images in this order, and no others


def _choose(subject: Subject, choice: Choice) -> list[Shown]:
    subject.reader.require_images()
    if choice.ids:
        return _by_id(subject, choice)
    found = _from_index(subject.version, choice) if subject.version else _streamed(subject, choice)
    if not found:
        asked = " and ".join(map(listed, filter(None, (choice.splits, choice.classes))))
        raise InputError(f"no record of {storage.shown(subject.path)} is in {asked or 'reach'}")
    return sorted(found, key=lambda one: label_order(one.label))


def _by_id(subject: Subject, choice: Choice) -> list[Shown]:
    if choice.splits or choice.classes:
        raise InputError("ids choose the images by themselves: drop the split and the classes")
    place, reader = {name: at for at, name in enumerate(choice.ids)}, subject.reader
    if version := subject.version:
        found = list(version.read(_among(version.records, "image_name", place).in_order().frame()))
    else:
        records = (record for path in reader.paths for record in reader.records(path))
        found = [subject.shown(record) for record in records if record.name in place]
    if unknown := sorted(place.keys() - {one.name for one in found}):
        raise InputError(f"no record is named {listed(unknown)}: give each id whole, as stored")
    return sorted(found, key=lambda one: place[one.name])


def _no_such(what: str, asked: str, known: Sequence[str]) -> InputError:
    there = f"there are {listed(known)}" if known else "the records have none"
    return InputError(f"there is no {what} {asked}{suggestion(asked, known)}\n  {there}")


def _split_name(asked: str) -> str:
    return names.fold_name(int(asked)) if asked.isdecimal() else asked


def _among(rows: Query, column: str, wanted: Iterable[str]) -> Query:
    given = pa.table({"cell": pa.array(list(map(storable, wanted)), pa.string())})
    return rows.where(f"{column} IN (FROM given)", given=given)


def _from_index(version: StoredVersion, choice: Choice) -> list[Shown]:
    manifest = version.manifest
    splits = selection.choose(manifest, [*map(_split_name, choice.splits)] or None)
    ids = {str(id_): id_ for id_ in version.ids.values()} | version.ids
    ids |= {name: id_ for id_, name in enumerate(manifest.classes)}
    for asked in sorted(set(choice.classes) - ids.keys()):
        raise _no_such("class", asked, manifest.classes)
    pool = _among(version.records, "split", splits)
    if wanted := {ids[asked] for asked in choice.classes}:
        cells = query("SELECT DISTINCT label FROM pool", pool=pool).frame()["label"]
        pool = _among(pool, "label", (c for c in cells if wanted & {*version.class_ids(c)}))
    elif not choice.splits and (labelled := pool.where("label <> ''")).count() >= choice.count:
        pool = labelled
    first = "FROM pool ORDER BY turn, rank LIMIT $count"
    rows = query(first, pool=shuffled(pool, choice.seed), count=choice.count)
    return list(version.read(rows.frame()))


def _streamed(subject: Subject, choice: Choice) -> list[Shown]:
    reader, chance = subject.reader, random.Random(choice.seed)
    splits = {split_named(asked) or _split_name(asked) for asked in choice.splits}
    shares, pool = min(len(reader.paths), _POOL_FILES), list[foreign.Record]()
    seen_splits, seen_classes = set[str](), dict[str, str]()  # for the message, if none is wanted
    for number, path in enumerate(chance.sample(reader.paths, len(reader.paths))):
        if number >= shares and len(pool) >= choice.count:
            break
        taken = size = 0
        for record in reader.records(path):
            seen_splits.add(split := reader.split_of(record))
            if splits and split not in splits:
                if "split" in record.features:
                    continue
                break  # the whole file is of another split
            if choice.classes and not {*record.labels, *record.labels.values()} & {*choice.classes}:
                seen_classes |= record.labels if len(seen_classes) < _POOL_RECORDS else {}
                continue
            pool.append(record)
            taken, size = taken + 1, size + len(record.payload)
            is_full = taken * shares >= _POOL_RECORDS or size * shares >= _POOL_BYTES
            if len(pool) >= choice.count and (is_full or choice.classes):
                break
    if not pool and (unseen := splits - seen_splits):
        raise _no_such("split", min(unseen), sorted(seen_splits - {""}))
    if not pool and choice.classes:
        raise _no_such("class", min(choice.classes), sorted(seen_classes.values()))
    chance.shuffle(pool)
    turns: dict[tuple[str, ...], Iterator[int]] = defaultdict(itertools.count)
    pool.sort(key=lambda record: next(turns[tuple(record.labels)]))
    return list(map(subject.shown, pool[: choice.count]))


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
    samples = _choose(subject, choice)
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
    extras.require("tensorflow", "augmenting with TensorFlow", "tensorflow")
    import tensorflow as tf

    from foldpack.records.reading.loading import pictures

    chance = np.random.default_rng(seed)
    settings = Settings(augment=True, dtype="uint8", box_format="rel_xyxy")

    def vary(pixels: Pixels, given: StoredShapes | None) -> tuple[Pixels, StoredShapes | None]:
        height, width, channels = pixels.shape
        stored = pictures.Stored(tf.constant(pixels.tobytes()), "raw", channels, (height, width))
        numbers = tf.constant(chance.random(pictures.DRAWS, np.float32))
        draws = pictures.with_safe_flips(numbers, legend)
        varied = np.array(pictures.picture(stored, settings, draws, main=jitter), np.uint8)
        size = width, height
        return varied, given and pictures.moved_whole(given, size, legend, settings, draws)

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

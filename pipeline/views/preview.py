"""A labelled grid of records, as training would see them."""

import importlib.util
from collections.abc import Callable

import numpy as np
from PIL import Image

from foldpack.records import images
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.errors import InputError
from foldpack.records.format.legend import Legend
from foldpack.records.images.picture import Pixels, as_image
from foldpack.records.images.scans.scan import WHITE, Scan
from foldpack.records.options.images import AUTO, ImageOptions
from foldpack.records.reading.settings import Settings
from foldpack.views.grid import Tile, draw_grid
from foldpack.views.sampling import Choice, Sampled, choose, is_number
from foldpack.views.subject import Subject

Vary = Callable[[Pixels, StoredShapes | None], tuple[Pixels, StoredShapes | None]]


def preview(
    subject: Subject, choice: Choice, columns: int, augment: bool = False
) -> tuple[Image.Image, list[Tile]]:
    samples = choose(subject, choice)
    legend = subject.manifest.legend if subject.manifest else Legend()
    bit_depth = subject.manifest.options.images.bit_depth if subject.manifest else 8
    vary = _augmenter(choice.seed, legend, jitter=bit_depth == 8) if augment else None
    tiles = [_tile(sample, bit_depth, vary) for sample in samples]
    return draw_grid(tiles, columns), tiles


def _tile(sample: Sampled, bit_depth: int, vary: Vary | None) -> Tile:
    title = f"label {sample.label}" if is_number(sample.label) else sample.label or "no label"
    try:
        if isinstance(sample.image, images.BadImage):
            raise sample.image
        pixels = images.to_array(sample.image, None, bit_depth)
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
        draws = shapes.with_safe_flips(
            tf.constant(chance.random(pictures.DRAWS, np.float32)), legend
        )
        varied = np.array(pictures.picture(stored, settings, draws, main=jitter), np.uint8)
        return varied, given and shapes.moved_whole(given, (width, height), legend, settings, draws)

    return vary

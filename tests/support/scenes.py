"""Drawn pictures with as much detail as photos, and the benchmark's edits of them."""

import functools
import io
import random

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.copies.edits import EIGHT, FURTHER

EDITS = {
    name: functools.partial(lambda edit, image: edit(image, random.Random(0)), edit)
    for name, edit in (EIGHT | FURTHER).items()
}


def scene(seed, size=(240, 180)):
    rng = np.random.default_rng(seed)
    clouds = [
        np.asarray(Image.fromarray(rng.integers(0, 256, (n, n), np.uint8)).resize(size), float)
        for n in (5, 16, 48)
    ]
    image = Image.fromarray(
        (np.mean(clouds, axis=0)[..., None] * rng.uniform(0.7, 1, 3)).astype(np.uint8)
    )
    draw = ImageDraw.Draw(image)
    for _ in range(25):
        corners = rng.uniform(0, size) + rng.uniform(-0.1, 0.1, (3, 2)) * size
        draw.polygon(
            corners.ravel().tolist(), tuple((rng.integers(160) + rng.integers(0, 60, 3)).tolist())
        )
    return image


def shot(seed, side=45):
    """One of a fixed camera's: always the same backdrop, with something else before it."""
    image, rng = scene(10**6), random.Random(seed)
    place = rng.randint(10, image.width - side - 10), rng.randint(10, image.height - side - 10)
    image.paste(scene(seed).crop((0, 0, side, side)), place)
    return image


def saved(image, format="JPEG"):
    image.save(file := io.BytesIO(), format, quality=85)
    return file.getvalue()


def write(folder, images):
    """Save {path: image or bytes}."""
    for name, image in images.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        kind = "PNG" if name.endswith(".png") else "JPEG"
        (folder / name).write_bytes(image if isinstance(image, bytes) else saved(image, kind))
    return folder

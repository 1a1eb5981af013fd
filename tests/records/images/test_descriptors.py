"""Edited copies match, and images that share only a part don't."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from foldpack.records.images.descriptors import describe, match
from tests.support.scenes import EDITS, saved, scene, shot

CORNERS = [(25, 25), (205, 25), (25, 205), (205, 205)]


def matched(one, other):
    return match(*(describe(saved(image), 10**8) for image in (one, other)))


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ("half size", "resized or recoloured"),
        ("mirror", "mirrored"),
        ("90° turn", "turned"),
        ("7° tilt", "tilted"),
        ("brighter", "resized or recoloured"),
        ("caption", "partly changed"),
        ("80% crop", "cropped or padded"),
        ("60% crop", "cropped or padded"),
        ("padded", "cropped or padded"),
        ("recoloured", "resized or recoloured"),
        ("mirror, crop, stretch", "mirrored, cropped or padded, stretched"),
    ],
)
def test_a_copy_matches_from_either_side_and_its_edit_is_named(edit, said):
    copy = EDITS[edit](scene(1))
    assert matched(scene(1), copy).edit == matched(copy, scene(1)).edit == said
    assert matched(scene(2), copy) is None


def cells(seed):
    """A few small things on a plain ground, as under a microscope."""
    rng, image = np.random.default_rng(seed), Image.new("RGB", (256, 256), (9, 9, 9))
    for place in [rng.uniform(100, 150, 2), *(rng.uniform(0, 25, (4, 2)) + CORNERS)]:
        corners = place + rng.uniform(-12, 12, (4, 2))
        ImageDraw.Draw(image).polygon(corners.ravel().tolist(), "lightgrey")
    return image


@pytest.mark.parametrize("edit", ["mirror", "90° turn", "7° tilt"])
def test_a_picture_that_is_mostly_plain_matches_its_copy(edit):
    assert matched(cells(1), EDITS[edit](cells(1)))
    assert matched(cells(2), EDITS[edit](cells(1))) is None


def with_logo(image):
    image.paste(scene(99, (90, 40)), (5, 5))
    return image


def framed(image):
    frame = scene(99)
    frame.paste(image.resize((150, 110)), (45, 35))
    return frame


@pytest.mark.parametrize("mark", [with_logo, framed, EDITS["caption"]])
def test_a_shared_logo_border_or_caption_is_no_match(mark):
    assert matched(mark(scene(1)), mark(scene(2))) is None
    plain = [Image.new("RGB", (240, 180), colour) for colour in ("tan", "skyblue")]
    assert matched(*map(mark, plain)) is None


def test_two_shots_of_a_scene_are_never_a_whole_match():
    assert matched(scene(1), ImageOps.mirror(scene(1))).whole
    assert [matched(shot(0, side), shot(1, side)).whole for side in (15, 30)] == [False, False]


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (3000, 1), (2, 900), (64, 64)])
def test_blank_and_degenerate_images_match_nothing(size):
    blank = Image.new("RGB", size, "grey")
    assert matched(blank, blank) is None
    assert matched(scene(1).resize(size), scene(2)) is None

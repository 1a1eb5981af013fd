"""Painted objects are found under their annotations, whatever decoding does to the image."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from foldpack import Sample
from foldpack.records import annotations, images
from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.cells import drawing_in
from foldpack.records.annotations.spatial.drawing import Drawing, Shape
from foldpack.records.images.geometry import Geometry
from foldpack.records.options import ImageOptions
from foldpack.records.options.images import FITS
from tests.support import painted
from tests.support.annotated import bitmap, outline
from tests.support.pictures import exif, saved

MIRRORING = (2, 4, 5, 7)


@st.composite
def scenes(draw):
    """A cat in the left half and a dog in the right, either of which may touch the edge."""
    width, height = draw(st.integers(120, 200)), draw(st.integers(100, 200))

    def box(start, end):
        left, top = draw(st.integers(start, end - 48)), draw(st.integers(0, height - 48))
        return left, top, draw(st.integers(left + 48, end)), draw(st.integers(top + 48, height))

    return (width, height), [("cat", box(0, width // 2)), ("dog", box(width // 2, width))]


def drawing_of(size, objects, style, frame):
    unit = np.array(size if style == "relative" else (1, 1))

    def shape(label, box):
        corners = (np.reshape(outline(box), (-1, 2)) / unit).ravel().tolist()
        region = regions.of_bitmap(bitmap(box, size)) if style == "runs" else [corners]
        points = np.reshape(painted.keypoints(box), (-1, 3)) / (*unit, 1)
        box = (*corners[:2], *corners[4:6])
        return Shape(label, box, regions.spell(region), tuple(points.ravel().tolist()))

    shapes, sides = [shape(*one) for one in objects], {"keypoints": ("l", "r"), "mirrored": (1, 0)}
    return Drawing(shapes, style == "relative", size, frame, background="air", **sides)


def stored_file(pixels, turn, frame, kind):
    """With `upright`, the pixels are turned back, so that a viewer shows what was painted."""
    image = Image.fromarray(pixels)
    if frame == "upright":
        image.getexif()[0x0112] = {6: 8, 8: 6}.get(turn, turn)
        image = ImageOps.exif_transpose(image)
    return saved(np.asarray(image), kind, exif=exif(turn), quality=95, subsampling=0)


@pytest.mark.parametrize("turn", range(1, 9))
@pytest.mark.parametrize("fit", FITS)
@settings(max_examples=8, phases=[Phase.generate])
@given(
    scenes(),
    st.none() | st.tuples(st.integers(40, 220), st.integers(40, 220)),
    st.sampled_from(["polygons", "relative", "runs"]),
    st.sampled_from(["upright", "stored"]),
    st.sampled_from(["JPEG", "PNG"]),
    st.booleans(),
)
def test_annotations_stay_on_their_objects(turn, fit, scene, size, style, frame, file, mirrors):
    data = stored_file(painted.picture(*scene), turn, frame, file)
    picture = images.decode(data, ImageOptions(size=size, fit=fit, encoding="raw"), 10**8)
    image, geometry = picture.pixels[:, :: -1 if mirrors else 1], picture.geometry
    found = {}
    for kind in map(annotations.named, ("boxes", "instances", "keypoints", "mask")):
        cell = "".join(kind.spelled(drawing_of(*scene, style, frame)))
        fields = kind.to_sample(kind.moved(cell, geometry._replace(mirrored=mirrors)))
        sample = Sample("a", image, **fields)
        found[kind.name] = {name: getattr(sample, name) for name in fields}
    plain, objects, posed, pixels = found.values()
    assert np.allclose(plain["boxes"], posed["boxes"])
    swapped = mirrors != (frame == "stored" and turn in MIRRORING)
    judged = painted.check(image, objects["label"], objects["boxes"], objects["masks"])
    painted.check(image, posed["label"], posed["boxes"], None, posed["keypoints"], swapped)
    assert fit == "crop" or (judged == 2 and posed["keypoints"][..., 2].all())
    for label, mask in zip(objects["label"], objects["masks"], strict=True):
        assert mask.sum() == 1 or np.array_equal(
            pixels["mask"] == pixels["label"].index(label), mask
        )
    padding = geometry.canvas[0] * geometry.canvas[1] - np.prod(geometry.scaled)
    assert (pixels["mask"] == 255).sum() == padding


def test_the_check_notices_an_annotation_that_stayed_behind():
    objects = [("cat", (0, 0, 50, 50)), ("dog", (60, 20, 110, 90))]
    image, (labels, boxes) = painted.picture((120, 100), objects), zip(*objects, strict=True)
    assert painted.check(image, labels, boxes) == 2
    with pytest.raises(AssertionError):
        painted.check(np.roll(image, 2, axis=1), labels, boxes)


def moved(name, shapes, geometry, **fields):
    kind = annotations.named(name)
    return drawing_in(kind.moved("".join(kind.spelled(Drawing(shapes, **fields))), geometry))


def test_a_crop_lists_what_it_cuts_and_what_it_loses():
    shapes = [Shape("a", box) for box in ((0, 0, 20, 20), (20, 0, 40, 20), (40, 0, 50, 10))]
    found = moved("boxes", shapes, Geometry((100, 50), (25, 0, 75, 50), (50, 50), 1, (50, 50)))
    assert [shape.box for shape in found.shapes] == [(0, 0, 15, 20), (15, 0, 25, 10)]
    assert [note[::2] for note in found.notes] == [(1, "cropped_away"), (2, "cropped")]


def test_shrinking_leaves_the_smallest_object_a_pixel():
    speck = Shape("a", (50, 50, 51, 51), str([outline((50, 50, 51, 51))]))
    found = moved("instances", [speck], Geometry((800, 800), (0, 0, 800, 800), (8, 8), 1, (8, 8)))
    assert np.argwhere(regions.bitmap_of(found.shapes[0].region)).tolist() == [[0, 0]]

"""All that is marked in one image, and taking it through what decoding did to that image."""

import functools
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.regions import Polygons, RunLengths
from foldpack.records.format.rows import MISFIT
from foldpack.records.images import BadImage
from foldpack.records.images.geometry import Box, Geometry, Size

IGNORED = ""  # the class of pixels that count as no class
IGNORED_ID = 255

# What became of an object that wasn't simply kept.
CLIPPED, CROPPED, FILLED = "clipped", "cropped", "box_as_mask"
FAR_OUTSIDE, REVERSED = "far_outside", "reversed"
NO_AREA, OUTSIDE, CROPPED_AWAY, TOO_SMALL = "no_area", "outside", "cropped_away", "too_small"
UNREADABLE, REPEATED, COVERED, NOT_IN_PIXELS = "unreadable", "repeated", "covered", "not_in_pixels"
KEPT = "kept"
_SLACK = 0.05  # of a pixel: coordinates that were rounded as shares overshoot by less
_FAR = 0.75  # a box that keeps less of its area than this looks like a wrong --box-format
_SHARES = 1.5  # which no edge passes if it's a share of the side, whatever its format
_FLAG = "say what its coordinates mean with --annotation-frame"


class Fate(NamedTuple):
    stored: bool
    alarming: bool  # whether --max-lost counts it
    reason: str


FATES = {
    CLIPPED: Fate(True, False, "it was clipped to the image"),
    CROPPED: Fate(True, False, "a crop cut off a part of it"),
    FILLED: Fate(True, False, "it has no outline, so its mask fills its box"),
    FAR_OUTSIDE: Fate(True, True, "over a quarter of it lay outside the image, and was clipped"),
    REVERSED: Fate(True, True, "it ended before it began, so its edges were swapped"),
    NO_AREA: Fate(False, True, "it has no area"),
    OUTSIDE: Fate(False, True, "it lies outside the image"),
    CROPPED_AWAY: Fate(False, True, "it was cropped away"),
    TOO_SMALL: Fate(False, True, "no pixel of it is left at this size"),
    UNREADABLE: Fate(False, True, "it can't be read"),
    NOT_IN_PIXELS: Fate(
        False, True, "it lies in the first pixel, like a box in shares of the sides"
    ),
    COVERED: Fate(False, False, "other classes are painted over all of it"),
    REPEATED: Fate(False, False, "it repeats another"),
}


class Shape(msgspec.Struct, omit_defaults=True, gc=False):
    """One object, or all the pixels of one class."""

    name: str  # its class, as the source spells it
    box: Box | None = None  # None where only its region tells
    region: str = ""  # as `regions` spells it
    points: tuple[float, ...] = ()  # x, y and visibility of each keypoint
    area: float | None = None  # where the source gives one
    crowd: bool = False
    difficult: bool = False
    fate: str = ""  # where the source alone shows that it can't be stored
    said: str = ""  # what the source has in its place, if that can't be read
    number: int = 0  # its place in the image's list, from 1, once it has been moved

    @classmethod
    def unreadable(cls, name: str, said: str) -> "Shape":
        return cls(name, fate=UNREADABLE, said=said[:200])


class Note(NamedTuple):
    """A line of objects.csv."""

    number: int
    name: str
    fate: str
    given: str


class Drawing(msgspec.Struct, omit_defaults=True):
    shapes: list[Shape] = []
    relative: bool = False  # whether coordinates are shares of the sides, and not pixels
    size: Size | None = None  # as the source declares it; once moved, the real one
    frame: str = ""  # --annotation-frame
    image_id: int | None = None  # COCO's
    background: str | None = None  # the class of the pixels that no shape covers
    keypoints: tuple[str, ...] = ()
    mirrored: tuple[int, ...] = ()
    # These two are filled in by moving it.
    geometry: Geometry | None = None  # of the first move, from the file's own pixels
    notes: list[Note] = []


class Outcome(msgspec.Struct, omit_defaults=True):
    """What became of an image's label. The index keeps it, for accounts and for a refresh."""

    geometry: Geometry  # with which a new label can be placed without decoding
    kept: int = 0
    notes: list[Note] = []
    turned: bool = False  # whether EXIF turned it, and nothing said which way it was labelled


encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder(Drawing).decode
_decode_outcome = msgspec.json.Decoder(Outcome).decode


def read_outcome(text: str) -> Outcome:
    return _decode_outcome(text.partition("\n")[2])


class _Route(NamedTuple):
    """From the frame that was labelled to the canvas. Each axis maps to one axis."""

    frame: Size
    canvas: Size
    swaps: bool
    scale: tuple[float, float]  # along the canvas's x and y
    shift: tuple[float, float]
    window: Box  # the part of the canvas that shows the image

    def point(self, x: float, y: float) -> tuple[float, float]:
        x, y = (y, x) if self.swaps else (x, y)
        return x * self.scale[0] + self.shift[0], y * self.scale[1] + self.shift[1]

    def box(self, box: Box) -> Box:
        return _ordered((*self.point(*box[:2]), *self.point(*box[2:])))

    @property
    def mirrors(self) -> bool:
        return (self.scale[0] * self.scale[1] < 0) != self.swaps


@functools.lru_cache(maxsize=256)
def _route(geometry: Geometry, upright: bool) -> _Route:
    turned = geometry.turn >= 5
    frame = geometry.source[::-1] if turned and upright else geometry.source
    swaps = turned and not upright
    start, end = geometry.points([(0, 0), frame], upright).round(6)
    scale = (end - start) / (frame[::-1] if swaps else frame)
    window = _clipped(_ordered((*start.tolist(), *end.tolist())), (0, 0, *geometry.canvas))
    shift = tuple(start.tolist())
    return _Route(frame, geometry.canvas, swaps, tuple(scale.tolist()), shift, window)


def _ordered(box: Box) -> Box:
    a, b, c, d = box
    return box if a <= c and b <= d else (min(a, c), min(b, d), max(a, c), max(b, d))


def _clipped(box: Box, to: Box) -> Box:
    return max(box[0], to[0]), max(box[1], to[1]), min(box[2], to[2]), min(box[3], to[3])


def _overhangs(box: Box, to: Box) -> bool:
    return max(to[0] - box[0], to[1] - box[1], box[2] - to[2], box[3] - to[3]) > _SLACK


def _shorter_side(box: Box) -> float:
    return min(box[2] - box[0], box[3] - box[1])


def area_of(box: Box) -> float:
    return max(0.0, box[2] - box[0]) * max(0.0, box[3] - box[1])


def move(drawing: Drawing, geometry: Geometry, with_regions: bool) -> Drawing:
    """The drawing in the pixels of the canvas. Raise BadImage if it's of another image."""
    route = _route(geometry, drawing.frame != "stored")
    mover = _Mover(drawing, route, with_regions)
    notes = {note.number: note for note in drawing.notes}
    shapes = []
    for place, shape in enumerate(drawing.shapes, 1):
        number = shape.number or place
        if whole := mover.whole_box(shape, number):
            shapes.append(whole)
            continue
        moved, fate = (None, shape.fate) if shape.fate else mover.move(shape, number)
        if moved:
            shapes.append(moved)
        earlier = notes.get(number)
        if fate and shape.name != IGNORED and not (moved and earlier):
            edges = " ".join(f"{edge:g}" for edge in shape.box or ())
            given = earlier.given if earlier else shape.said or edges
            notes[number] = Note(number, shape.name, fate, given)
    if drawing.background is not None and route.window != (0, 0, *route.canvas):
        padding = 1 - regions.to_bitmap(regions.of_box(route.window, route.canvas))
        shapes.append(Shape(IGNORED, region=regions.spell(regions.of_bitmap(padding))))
    return replace(
        drawing,
        shapes=shapes,
        relative=False,
        size=route.canvas,
        geometry=drawing.geometry or geometry,
        notes=sorted(notes.values()),
    )


class _Mover:
    def __init__(self, drawing: Drawing, route: _Route, with_regions: bool) -> None:
        self._drawing, self._route, self._with_regions = drawing, route, with_regions
        (width, height), declared = route.frame, drawing.size
        self._whole: Box = (0, 0, width, height)
        # After a step, what lies outside was cropped by it.
        self._is_first = drawing.geometry is None
        self._only_boxes = not with_regions and not drawing.keypoints
        self._in_pixels = self._is_first and not drawing.relative
        self._unit = (float(width), float(height)) if drawing.relative else (1.0, 1.0)
        if declared and declared != route.frame and drawing.shapes and not drawing.relative:
            if drawing.frame == "declared":
                self._unit = width / declared[0], height / declared[1]
            elif not drawing.frame:
                raise BadImage(MISFIT, f"{self._sizes('annotation', declared)}: {_FLAG}")

    def whole_box(self, shape: Shape, number: int) -> Shape | None:
        """A quick way to what `move` gives for a mere box that nothing cuts, as most are."""
        route, box = self._route, shape.box
        if not box or shape.fate or not self._only_boxes or route.swaps:
            return None
        (across, down), (wide, high), (x, y) = self._unit, route.scale, route.shift
        left, right = box[0] * across * wide + x, box[2] * across * wide + x
        top, bottom = box[1] * down * high + y, box[3] * down * high + y
        least_x, least_y, most_x, most_y = route.window
        if not (least_x <= left < right - 1 < right <= most_x and wide > 0 < high):
            return None
        if not least_y <= top < bottom - 1 < bottom <= most_y:
            return None
        if self._in_pixels and box[2] <= _SHARES:
            return None
        area = shape.area and shape.area * across * down * wide * high
        placed = left, top, right, bottom
        return Shape(shape.name, placed, "", (), area, shape.crowd, shape.difficult, number=number)

    def _sizes(self, what: str, size: Size) -> str:
        width, height = self._route.frame
        turn = " (is it turned by EXIF?)" if size == (height, width) else ""
        return f"its {what} is for {size[0]}×{size[1]}, and the image is {width}×{height}{turn}"

    def move(self, shape: Shape, number: int) -> tuple[Shape | None, str]:
        route, (across, down) = self._route, self._unit
        try:
            wanted = shape.region and (self._with_regions or not shape.box)
            region = self._region(shape.region) if wanted else None
        except (ValueError, OverflowError):
            return None, UNREADABLE
        left, top, right, bottom = shape.box or regions.bounds(region or [])
        given = left * across, top * down, right * across, bottom * down
        box = _ordered(given)
        if not (area := area_of(box)):
            return None, NO_AREA if self._is_first else CROPPED_AWAY
        is_tiny = self._in_pixels and shape.box and max(shape.box) <= _SHARES
        if is_tiny and any(edge % 1 for edge in shape.box or ()):
            return None, NOT_IN_PIXELS
        fate = REVERSED if box != given else ""
        inside = _clipped(box, self._whole)
        if not (left_over := area_of(inside)):
            return None, OUTSIDE if self._is_first else CROPPED_AWAY
        if not fate and _overhangs(box, self._whole):
            fate = FAR_OUTSIDE if left_over < _FAR * area else CLIPPED
            fate = fate if self._is_first else CROPPED
        uncut = route.box(inside)
        placed = _clipped(uncut, route.window)
        if _shorter_side(placed) < 1e-4:
            return None, CROPPED_AWAY
        cut = _overhangs(uncut, route.window)
        fate = fate or (CROPPED if cut else "")
        own = shape.area and shape.area * across * down * area_of(placed) / area
        moved = Shape(shape.name, placed, "", (), own, shape.crowd, shape.difficult, number=number)
        if self._drawing.keypoints:
            moved.points = self._points(shape.points)
        if self._with_regions:
            lost = self._add_region(moved, region, cut or not self._is_first)
            if lost and not FATES[lost].stored:
                return None, lost
            fate = fate or lost
        return moved, fate

    def _region(self, text: str) -> Polygons | RunLengths:
        declared = self._drawing.size if self._drawing.frame == "declared" else None
        size = declared or self._route.frame
        region = regions.read(text, size)
        if isinstance(region, RunLengths) and region.size[::-1] != size:
            raise BadImage(MISFIT, f"{self._sizes('mask', region.size[::-1])}: {_FLAG}")
        return region

    def _add_region(self, shape: Shape, region: Polygons | RunLengths | None, cut: bool) -> str:
        assert shape.box
        route, fate = self._route, ""
        if isinstance(region, RunLengths):
            placed = self._resampled(region)
        elif region:
            placed = regions.of_polygons(list(map(self._polygon, region)), route.canvas)
            if route.window != (0, 0, *route.canvas):
                placed = regions.within(placed, route.window)
        else:
            placed, fate = regions.of_box(shape.box, route.canvas), FILLED
        if not (area := regions.area(placed)):
            if cut and _shorter_side(shape.box) >= 2:
                return CROPPED_AWAY
            if self._drawing.background is not None:
                return TOO_SMALL
            # Making an image smaller mustn't lose an object, so one pixel stands for it.
            x, y = int(shape.box[0] + shape.box[2]) // 2, int(shape.box[1] + shape.box[3]) // 2
            placed, area = regions.of_box((x, y, x + 1, y + 1), route.canvas), 1
        elif cut:
            shape.box = _clipped(shape.box, regions.bounds(placed))
            if not area_of(shape.box):
                return CROPPED_AWAY
        shape.region, shape.area = regions.spell(placed), shape.area or area
        return fate

    def _polygon(self, part: list[float]) -> list[float]:
        route = self._route
        xy = (np.reshape(part, (-1, 2)) * self._unit)[:, :: -1 if route.swaps else 1]
        # pycocotools walks along each edge, so a wild corner would cost it gigabytes.
        far = 8 * max(route.canvas)
        return list((xy * route.scale + route.shift).clip(-far, far).ravel().tolist())

    def _resampled(self, region: RunLengths) -> RunLengths:
        """Each pixel takes the one under its centre, so nothing is blended."""
        route = self._route
        same = (route.scale, route.shift, route.swaps) == ((1, 1), (0, 0), False)
        if same and region.size[::-1] == route.canvas == route.frame:
            return region if isinstance(region.counts, str) else regions.within(region, self._whole)
        bitmap, frame = regions.to_bitmap(region).T, route.frame  # x first
        if route.swaps:
            bitmap, frame = bitmap.T, frame[::-1]
        for axis in (0, 1):
            centres = (np.arange(route.canvas[axis]) + 0.5 - route.shift[axis]) / route.scale[axis]
            side = bitmap.shape[axis]
            picks = np.floor(centres * side / frame[axis]).astype(np.intp)
            bitmap = bitmap.take(picks, axis, mode="clip")
            bitmap.swapaxes(0, axis)[(picks < 0) | (picks >= side)] = 0
        return regions.of_bitmap(bitmap.T)

    def _points(self, given: tuple[float, ...]) -> tuple[float, ...]:
        drawing, route = self._drawing, self._route
        left, top, right, bottom = route.window
        points = [(0.0, 0.0, 0.0)] * len(drawing.keypoints)
        for at in range(len(given) // 3):
            x, y, visibility = given[3 * at : 3 * at + 3]
            x, y = route.point(x * self._unit[0], y * self._unit[1])
            if visibility > 0 and not _overhangs((x, y, x, y), route.window):
                x, y = min(max(x, left), right), min(max(y, top), bottom)
                points[at] = x, y, 1 + (visibility > 1)
        if route.mirrors and drawing.mirrored:
            points = [points[at] for at in drawing.mirrored]
        return tuple(value for point in points for value in point)

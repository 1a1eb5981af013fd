"""The lines of YOLO's text files: a box, a polygon or a pose each, perhaps with a confidence."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from foldpack.planning.sources.annotated import figures
from foldpack.planning.sources.annotated.figures import numbers
from foldpack.records.annotations.spatial.drawing import Shape
from foldpack.records.errors import InputError
from foldpack.records.options import box_formats

_SLACK = 0.02  # of the image's side, by which a keypoint may lie outside its box
_MOST = 0.8  # of the lines


class Form(NamedTuple):
    """What a line looks like."""

    length: int  # how many numbers follow the class
    each: int  # how many each keypoint would have, if they look like a box and its keypoints


def read(
    text: str, names: Mapping[int, str], points: tuple[int, int]
) -> tuple[list[Shape], list[Form]]:
    lines = list(filter(None, map(str.split, text.splitlines())))
    # A polygon's line with a confidence is otherwise no different from one that was cut short.
    are_scored = all(len(words) % 2 == 0 for words in lines)
    shapes, forms = [], []
    for words in lines:
        name = "?"
        try:
            id_, *rest = numbers(words)
            forms.append(Form(len(rest), 0 if points[0] else _as_pose(rest)))
            if id_ != int(id_) or id_ < 0 or (names and id_ not in names):
                raise ValueError
            name = names.get(int(id_), str(int(id_)))
            shape = _shape(name, rest, points, are_scored)
        except ValueError:
            shape = Shape.unreadable(name, " ".join(words))
        shapes.append(shape)
    return figures.with_repeats_marked(shapes), forms


def _lengths(points: tuple[int, int]) -> tuple[int, int]:
    """Of a box, and of a box with its keypoints."""
    return 4, 4 + points[0] * points[1]


def _shape(name: str, rest: list[float], points: tuple[int, int], are_scored: bool) -> Shape:
    is_scored = len(rest) - 1 in _lengths(points) or (are_scored and not points[0])
    if is_scored and len(rest) > 4 and 0 <= rest[-1] <= 1:  # as a model's predictions are saved
        rest = rest[:-1]
    if len(rest) in _lengths(points):
        box = box_formats.to_corners("center_xywh", *rest[:4])
        return Shape(name, box, points=_points(rest[4:], points[1]))
    if points[0]:
        raise ValueError
    return figures.polygon(name, rest)


def _points(values: list[float], each: int) -> tuple[float, ...]:
    """Without a visibility, a point is unmarked if it's at the corner or before it."""
    pairs = list(zip(values[::each], values[1::each], strict=True))
    seen = values[2::3] if each == 3 else [2.0 * (min(p) >= 0 and max(p) > 0) for p in pairs]
    return tuple(v for point, one in zip(pairs, seen, strict=True) for v in (*point, one))


def _as_pose(rest: list[float]) -> int:
    """The points of a pose lie in its box. Read as a corner, the box's size seldom does."""
    if len(rest) < 6:
        return 0
    x, y, width, height, *values = rest

    def is_inside(across: float, down: float) -> bool:
        return abs(across - x) <= width / 2 + _SLACK and abs(down - y) <= height / 2 + _SLACK

    for each in (3, 2):
        if len(values) % each or (each == 3 and not all(0 <= v <= 2 for v in values[2::3])):
            continue
        pairs = zip(values[::each], values[1::each], strict=True)
        if not all(is_inside(*pair) for pair in pairs if max(pair) > 0):
            continue
        is_marked = each == 3 and all(seen in (0, 1, 2) for seen in values[2::3])
        # Four corners, as an oriented box has, are the one polygon that is often on every line.
        if is_marked or len(rest) != 8 or not is_inside(width, height):
            return each
    return 0


def check(forms: Counter[Form], points: tuple[int, int], where: str, of_polygons: bool) -> None:
    """Refuse lines that aren't what kpt_shape, or the lack of one, makes of them."""
    longer = Counter({form: n for form, n in forms.items() if form.length > 5})
    if not longer:
        return
    ((length, each), most), (count, stated) = longer.most_common(1)[0], points
    if count and length - _lengths(points)[1] not in (0, 1):
        fits = " or ".join(f"[{(length - 4) // n}, {n}]" for n in (3, 2) if (length - 4) % n == 0)
        raise InputError(
            f"kpt_shape of {where} is [{count}, {stated}], which takes {count * stated} numbers "
            f"after a box, and the lines have {length - 4}\n"
            f"  correct it{f' to {fits}' if fits else ''}, or remove it if they are polygons"
        )
    is_even = sum(n for form, n in longer.items() if form.length == length) == longer.total()
    if each and is_even and most >= _MOST * longer.total() and not of_polygons:
        raise InputError(
            f"the lines of {where} could be polygons, or each a box and its keypoints\n"
            f"  for keypoints, add kpt_shape: [{(length - 4) // each}, {each}] to data.yaml; for "
            "polygons, give --label-kind instances"
        )

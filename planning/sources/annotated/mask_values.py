"""What the numbers in mask images mean: class ids, colours, or black and white."""

import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from foldpack.planning.sources.annotated.figures import ONLY_CLASS
from foldpack.records import images
from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.drawing import IGNORED, Shape
from foldpack.records.annotations.spelling import canonical
from foldpack.records.errors import InputError
from foldpack.records.images import formats, pillow
from foldpack.records.wording import listed

IDS, COLOURS, BINARY = "ids", "colours", "binary"  # of --mask-values
BLACK = "#000000"
NOTES = {IDS: "255 is ignored", COLOURS: "each colour is a class", BINARY: "white is the class 1"}

_WHITE = "255"
_MOST_VALUES = 100  # in one mask of classes; blending two classes gives more
_GREY = 32  # ids start below this, and grey levels that were chosen to be seen don't
_IF_BINARY = "if it's black and white, give --mask-values binary"
_RGB = r"(?P<red>\d{1,3})[, ]+(?P<green>\d{1,3})[, ]+(?P<blue>\d{1,3})"
_LABEL_LINES = (
    re.compile(rf"(?P<name>[^#:]+):{_RGB}(:.*)?"),
    re.compile(rf"{_RGB}\s+(?P<name>.+)"),
)


class MaskImage(NamedTuple):
    values: npt.NDArray[Any]
    in_colour: bool = False
    inks: tuple[tuple[int, int], ...] = ()  # each index of its palette that it uses, and its colour


def decode(data: bytes, stated: str | None, most: int) -> MaskImage:
    """The numbers that the file holds, with no colour management."""
    if (name := formats.identify(data)) == "jpeg" and stated != BINARY:
        raise images.BadImage("bad_mask", f"JPEG blurs the edges between classes: {_IF_BINARY}")
    with pillow.opened(data, name, most) as image:
        image.load()
        if image.mode in ("F", "CMYK"):
            raise images.BadImage("bad_mask", "save it with whole numbers, in grey or in RGB")
        if image.mode == "P" and stated is None:
            palette = np.reshape([*(image.getpalette() or ()), *[0] * 768][:768], (-1, 3))
            colours = (palette @ (1 << 16, 1 << 8, 1)).tolist()
            used = np.flatnonzero(image.histogram()).tolist()
            return MaskImage(np.asarray(image), inks=tuple((at, colours[at]) for at in used))
        if image.mode in ("RGB", "RGBA", "LA") or (image.mode == "P" and stated != IDS):
            pixels = np.asarray(image.convert("RGBA"), np.int32)
            if not pixels[..., :3].any() and np.ptp(pixels[..., 3]):
                why = "it's all black, and drawn in its transparency: save it as white on black"
                raise images.BadImage("bad_mask", why)
            red, green, blue = np.moveaxis(pixels[..., :3] * (pixels[..., 3:] > 0), -1, 0)
            if stated != BINARY and not ((red == green) & (red == blue)).all():
                return MaskImage(red << 16 | green << 8 | blue, in_colour=True)
            values = np.maximum(red, np.maximum(green, blue))
        else:
            values = np.asarray(image.convert("L") if image.mode == "1" else image)
    if stated == BINARY:  # the greys of a blended edge go to the nearer side
        lightest = int(values.max())
        middle = lightest // 2 if lightest > 127 else 127 if name == "jpeg" else 0
        values = (values > middle) * np.uint8(255)
    return MaskImage(values)


def _region(found: npt.NDArray[np.bool_]) -> str:
    return regions.spell(regions.of_bitmap(found))


def as_one_object(mask: MaskImage) -> list[Shape]:
    return [Shape(ONLY_CLASS, region=_region(mask.values != 0))]


def as_objects(mask: MaskImage) -> list[Shape]:
    """An object for each value. Pascal VOC draws a line of 255 round each of its own."""
    values, present = _sorted_out(mask)
    if present != [255] and len(present) < 255 and max(present, default=0) == 255:
        present = [value for value in present if value != 255]
    return [Shape(ONLY_CLASS, region=_region(values == value)) for value in present]


def as_classes(mask: MaskImage) -> list[Shape]:
    values, present = _sorted_out(mask)
    if len(present) > _MOST_VALUES:
        raise images.BadImage(
            "bad_mask",
            f"it has {len(present):,} values, so it was blended: {_IF_BINARY}, and if each value "
            "is an object, --label-kind instances",
        )
    return [
        Shape(f"#{value:06x}" if mask.in_colour else str(value), region=_region(values == value))
        for value in present
    ]


def _sorted_out(mask: MaskImage) -> tuple[npt.NDArray[Any], list[int]]:
    """The values down the columns, as run lengths want them, and each one but 0."""
    values = np.asfortranarray(mask.values)
    flat = values.ravel("F")
    starts = np.append(flat[:1], flat[1:][flat[1:] != flat[:-1]])  # far fewer to sort
    return values, [value for value in np.unique(starts).tolist() if value]


def check_palettes(inks: set[tuple[int, int]], where: str) -> None:
    """Programs that shrink PNG files give each its own palette, so an index names no class."""
    if moved := sorted(at for at, n in Counter(at for at, _ in inks).items() if n > 1):
        colours = sorted(f"#{colour:06x}" for at, colour in inks if at == moved[0])
        raise InputError(
            f"the masks of {where} have different palettes: the index {moved[0]} is "
            f"{listed(colours, 3)}\n"
            "  give --mask-values colours if each colour is a class, ids if each index is, or "
            "binary if all that is light is the object"
        )


def meaning(masks: Counter[frozenset[str]], stated: str | None, where: str) -> str:
    """Given how many masks have each set of values."""
    values = frozenset().union(*masks) - {ONLY_CLASS}
    in_colour = any(value.startswith("#") for value in values)
    if in_colour and stated == IDS:
        raise InputError(f"the masks of {where} are in colour, and not ids: drop --mask-values")
    if stated or in_colour:
        return stated or COLOURS
    if values == {_WHITE}:
        return BINARY
    if _WHITE not in values:
        return IDS
    others = sorted(map(int, values - {_WHITE}))
    beside_ids = sum(n for found, n in masks.items() if _WHITE in found and len(found) > 1)
    is_blended = sum(255 - _GREY < value < 255 for value in others) > 2
    if beside_ids > masks[frozenset([_WHITE])] and others[0] < _GREY and not is_blended:
        return IDS
    raise InputError(
        f"can't tell what 255 means in the masks of {where}, beside "
        f"{listed(list(map(str, others)), 6)}\n"
        "  give --mask-values ids if it marks pixels to ignore, colours if each value is a class, "
        "or binary if all that is light is the object"
    )


def class_of(value: str, meant: str) -> str:
    if meant == COLOURS and value.isdigit():  # a colour mask may happen to be all grey
        return "#" + f"{int(value):02x}" * 3
    if value == _WHITE:
        return "1" if meant == BINARY else IGNORED
    return value


def named(lines: list[str], meant: str, palette: dict[int, int], where: str) -> dict[str, str]:
    """Each class's name, from lines such as `leaf:250,50,83::` or `250 50 83 leaf`."""
    found = (next(filter(None, (f.fullmatch(line) for f in _LABEL_LINES)), None) for line in lines)
    names: dict[str, str] = {}
    for one in filter(None, found):
        colour = "#" + "".join(f"{int(one[part]):02x}" for part in ("red", "green", "blue"))
        if names.setdefault(colour, name := canonical(one["name"])) != name:
            raise InputError(
                f"{where} gives {names[colour]} and {name} the same colour, so the masks can't "
                "tell them apart\n  give each its own colour, and export them again"
            )
    if meant == COLOURS:
        return names
    if meant == BINARY:
        palette = {0: 0, 1: 0xFFFFFF}
    by_colour = {str(at): names.get(f"#{colour:06x}") for at, colour in sorted(palette.items())}
    by_place = {str(at): name for at, name in enumerate(names.values()) if meant == IDS}
    by_colour.pop(_WHITE, None)
    if any(name and by_place.get(at, name) != name for at, name in by_colour.items()):
        by_place = {}
    return by_place | {at: name for at, name in by_colour.items() if name}

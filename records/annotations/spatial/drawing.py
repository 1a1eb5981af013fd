"""All that is marked in one image, whichever format it came from."""

from typing import NamedTuple

import msgspec

from foldpack.records.images.geometry import Box, Geometry, Size

IGNORED = ""  # the class of pixels that count as no class
IGNORED_ID = 255

# What became of an object that wasn't simply kept.
CLIPPED, CROPPED, FILLED = "clipped", "cropped", "box_as_mask"
FAR_OUTSIDE, REVERSED = "far_outside", "reversed"
NO_AREA, OUTSIDE, CROPPED_AWAY, TOO_SMALL = "no_area", "outside", "cropped_away", "too_small"
UNREADABLE, REPEATED, COVERED, NOT_IN_PIXELS = "unreadable", "repeated", "covered", "not_in_pixels"
KEPT = "kept"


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

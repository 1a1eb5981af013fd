"""Recognising edited copies: what is kept of an image, and whether two are of one picture.

A descriptor is keypoints and a small grey plate. It has one size whatever the image's, so a file
of them can be read at any place.
"""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from foldpack.records.images.decoding import decode_legibly
from foldpack.records.options.images import ImageOptions

KEYPOINTS, CODE_BYTES, PLATE = 128, 32, 80
DESCRIPTOR = np.dtype(
    [
        ("aspect", "<f4"),  # width over height
        ("count", "<u4"),  # of keypoints; the rest are zeros
        ("points", "<f2", (KEYPOINTS, 2)),  # across and down, from -0.5 to 0.5
        ("codes", "u1", (KEYPOINTS, CODE_BYTES)),
        ("plate", "u1", (PLATE, PLATE)),
    ]
)
Codes = NDArray[np.uint8]

cv2.setNumThreads(1)  # images are shared out among workers, and threads within one only spin

_SIDE = 192  # keypoints are sought in an image with the area of this square
_GREY = ImageOptions(encoding="raw", size=(384, 384), fit="inside", channels=1)
# A keypoint's code is 4×4 cells of 8 directions, twice. A mirror reverses rows and directions.
_MIRROR = np.arange(256).reshape(2, 4, 4, 8)[:, ::-1, :, -np.arange(8)].ravel()
Plane = NDArray[Any]
Transform = NDArray[np.float64]  # 3×3

_MOST_BITS = 56  # by which the codes of one keypoint differ
_LEAST_KEYPOINTS = 5
_SLACK = 0.012  # how far a keypoint may be from its place, as a share of the image's side
_MOST_ZOOM, _MOST_STRETCH = 3, 2
_LEAST_OVERLAP = 0.5  # of the closer view
# In grey levels of fine detail: what compression adds, what is worth comparing, what is bold.
_NOISE, _FAINT, _BOLD = 0.25, 0.35, 1.5
_SMOOTH = 1.0  # with less in the middle, broad detail is compared
_FINE, _BROAD = 1.2, 2.5  # in pixels of the plate
_AGREES, _CLASHES = 0.93, 0.7  # correlations
_LEAST_AGREEMENT = 0.6  # which leaves room for a caption
_LEAST_IN_MIDDLE, _OWN_SHARE = 0.2, 0.25
_LEAST_IF_SCATTERED = 0.5  # where there is little detail, a caption is more of it
_LEAST_PATCHES = 4


def describe(data: bytes, max_pixels: int) -> np.void:
    """Raise BadImage if the bytes are at fault."""
    grey = decode_legibly(data, _GREY, max_pixels).pixels[:, :, 0]
    height, width = grey.shape
    scale = _SIDE / (width * height) ** 0.5
    size = max(8, round(width * scale)), max(8, round(height * scale))
    filter_ = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    fine = cv2.resize(grey.astype(np.float32), size, interpolation=filter_)
    # A faint picture is stretched, but never so far that its noise would pass for detail.
    gain = 255 / max(float(np.ptp(fine)), 32)
    small = np.rint((fine - fine.min()) * gain).astype(np.uint8)
    sift = cv2.SIFT.create(contrastThreshold=0.002, edgeThreshold=15, enable_precise_upscale=True)
    # Large keypoints come first: they outlast shrinking, and a caption's letters are small.
    found = sorted(sift.detect(small), key=lambda k: (-k.size * k.response**0.5, k.pt, k.angle))
    descriptor: np.void = np.zeros(1, DESCRIPTOR)[0]
    descriptor["aspect"] = width / height
    descriptor["plate"] = np.rint(
        cv2.resize(fine, (PLATE, PLATE), interpolation=cv2.INTER_AREA)
    ).clip(0, 255)
    if found:
        kept, gradients = sift.compute(small, found[:KEYPOINTS])
        # Two bits for each of SIFT's 128 numbers: is it in the top half, and the top quarter?
        ordered = np.sort(gradients, axis=1)
        bits = np.hstack([gradients > ordered[:, [63]], gradients > ordered[:, [95]]])
        descriptor["count"] = len(kept)
        descriptor["points"][: len(kept)] = (np.array([k.pt for k in kept]) + 0.5) / size - 0.5
        descriptor["codes"][: len(kept)] = np.packbits(bits, axis=1)
    return descriptor


def mirrored(codes: Codes) -> Codes:
    """The codes that the same keypoints have in a mirror image."""
    return np.packbits(np.unpackbits(codes, axis=1).take(_MIRROR, axis=1), axis=1)


@dataclass(frozen=True)
class Match:
    agreement: float  # the share of the overlap's detail that is the same
    whole: bool  # no part differs, as one does under a caption, or in another shot of the scene
    edit: str  # such as "mirrored, cropped or padded"


def match(one: np.void, other: np.void) -> Match | None:
    """The keypoints propose how one image lies on the other, and the plates then decide.

    Laid that way, their fine detail must agree over most of the overlap, its middle included.
    Keypoints alone would also match a shared logo, border or backdrop. A picture that is mostly
    plain passes if several separate things in it agree.
    """
    if (transform := _align(one, other)) is None:
        return None
    if np.linalg.det(transform) ** 2 > 1:  # let `one` be the closer view
        one, other, transform = other, one, np.linalg.inv(transform).astype(np.float64)
    on_plates = _to_plate(other) @ transform @ np.linalg.inv(_to_plate(one))
    laid = _laid_over(one["plate"], other["plate"], on_plates)
    if laid is None:
        return None
    first, second, overlap, middle = laid
    correlation, strength, on_the_spot = _compare(first, second, overlap, _FINE)
    if np.median(strength[middle]) < _SMOOTH:  # as in sky or haze, which have only broad detail
        first, second = _blur(first, 1), _blur(second, 1)
        correlation, strength, on_the_spot = _compare(first, second, overlap, _BROAD)
    detailed = overlap & (strength > _FAINT)
    agrees = detailed & (correlation > _AGREES)
    agreement = float(agrees.sum() / max(detailed.sum(), 1))
    # Where the middle is plain, a bold border or caption nearby would agree on its behalf.
    own = agrees & (on_the_spot > _OWN_SHARE * strength)
    if own[middle].mean() < _LEAST_IN_MIDDLE or agreement < _LEAST_AGREEMENT:
        bold = overlap & (on_the_spot > _BOLD)
        if agreement < _LEAST_IF_SCATTERED or not _scattered_alike(bold, own, middle):
            return None
    clashes = overlap & (strength > _BOLD) & (correlation < _CLASHES)
    whole = agreement > 0.9 and not clashes.any()
    return Match(round(agreement, 2), whole, _edit(transform, agreement))


def _scattered_alike(bold: Plane, agrees: Plane, middle: Plane) -> bool:
    """Whether the same few things lie apart on a plain ground, as cells or stars do.

    A logo, a border or a caption is one patch, and three of anything can be lined up by chance.
    """
    count, patches = cv2.connectedComponents(bold.astype(np.uint8))
    same = np.bincount(patches[bold & agrees], minlength=count) > np.bincount(patches.ravel()) / 2
    central = agrees[bold & middle]
    return bool(same.sum() >= _LEAST_PATCHES and central.size and central.mean() > 0.5)


def _places(descriptor: np.void) -> Plane:
    """The keypoints, on an image of area 1 whose centre is the origin."""
    wide = math.sqrt(descriptor["aspect"])
    points: Plane = descriptor["points"][: descriptor["count"]]
    return points * np.array([wide, 1 / wide], np.float32)


def _to_plate(descriptor: np.void) -> Transform:
    wide, centre = math.sqrt(descriptor["aspect"]), (PLATE - 1) / 2
    return np.array([[PLATE / wide, 0, centre], [0, PLATE * wide, centre], [0, 0, 1]])


def _align(one: np.void, other: np.void) -> Transform | None:
    """The transform from `one` to `other` that most keypoints bear out."""
    if min(one["count"], other["count"]) < _LEAST_KEYPOINTS:
        return None
    ours, theirs = one["codes"][: one["count"]], other["codes"][: other["count"]]
    matcher = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True)
    most, best = _LEAST_KEYPOINTS - 1, None
    for flip, codes in ((1, ours), (-1, mirrored(ours))):
        pairs = [pair for pair in matcher.match(codes, theirs) if pair.distance <= _MOST_BITS]
        if len(pairs) <= most:
            continue
        start = _places(one)[[pair.queryIdx for pair in pairs]] * np.array([flip, 1], np.float32)
        end = _places(other)[[pair.trainIdx for pair in pairs]]
        # A stretch can bend to fit more keypoints, so it has to win by two. OpenCV seeds each
        # search alike, which makes the answer the same every time.
        for estimate, handicap in ((cv2.estimateAffinePartial2D, 0), (cv2.estimateAffine2D, 2)):
            found, fits = estimate(start, end, ransacReprojThreshold=_SLACK, maxIters=300)
            if found is None or not _plausible(found):
                continue
            spots = {(x, y) for x, y in np.rint(end[fits.ravel() > 0] * 100).tolist()}
            if len(spots) - handicap > most:
                most, best = len(spots) - handicap, np.vstack([found * [flip, 1, 1], [0, 0, 1]])
    return best


def _plausible(found: Plane) -> bool:
    if not np.isfinite(found).all():
        return False
    most, least = np.linalg.svd(found[:, :2], compute_uv=False)
    return bool(least > 1 / _MOST_ZOOM and most < min(_MOST_ZOOM, _MOST_STRETCH * least))


def _blur(plane: Plane, sigma: float) -> Plane:
    return cv2.GaussianBlur(plane, (0, 0), sigma)


def _laid_over(close: Plane, far: Plane, transform: Transform) -> tuple[Plane, ...] | None:
    """Both plates in the frame of `far`, equally sharp; their overlap; and the middle of that."""

    def moved(plane: Plane, border: int = cv2.BORDER_CONSTANT) -> Plane:
        size = PLATE, PLATE
        return cv2.warpAffine(plane, transform[:2], size, flags=cv2.INTER_CUBIC, borderMode=border)

    area = abs(np.linalg.det(transform))
    frame = np.ones((PLATE, PLATE), np.float32)
    covered = (moved(frame) > 0.9).astype(np.uint8)
    if covered.mean() < _LEAST_OVERLAP * area:
        return None
    overlap = cv2.erode(covered, np.ones((5, 5), np.uint8), borderValue=(0,)) > 0
    middle = overlap & (moved(np.pad(frame[::2, ::2], PLATE // 4)) > 0.5)
    if not middle.any():
        return None
    sigma, pixel = 0.7, 1 / 12  # the second is the variance of a pixel's own blur
    softer = _blur(close.astype(np.float32), math.sqrt((sigma**2 + pixel) / area - pixel))
    return (
        moved(softer, cv2.BORDER_REPLICATE),
        _blur(far.astype(np.float32), sigma),
        overlap,
        middle,
    )


def _compare(first: Plane, second: Plane, overlap: Plane, scale: float) -> tuple[Plane, ...]:
    """For detail of one scale: how well it agrees around each pixel, its strength around the
    pixel, and its strength at the pixel."""
    inside = overlap.astype(np.float32)

    def mean(plane: Plane, sigma: float) -> Plane:
        local: Plane = _blur(plane * inside, sigma) / np.maximum(_blur(inside, sigma), 1e-6)
        return local

    first, second = first - mean(first, scale), second - mean(second, scale)
    ours, theirs, both = (
        mean(product, 2 * scale) + _NOISE**2 for product in (first**2, second**2, first * second)
    )
    return both / np.sqrt(ours * theirs), np.sqrt(np.maximum(ours, theirs)), _blur(np.abs(first), 1)


def _edit(transform: Transform, agreement: float) -> str:
    (a, b, across), (c, d, down), _ = transform
    flipped = a * d < b * c
    turn = abs(math.degrees(math.atan2(c + b, d - a) if flipped else math.atan2(c - b, a + d)))
    most, least = np.linalg.svd(transform[:2, :2], compute_uv=False)
    edits = {
        "mirrored": flipped,
        "turned": 45 < turn < (135 if flipped else 181),
        "tilted": abs(turn - 90 * round(turn / 90)) > 2,
        "cropped or padded": most * least < 0.94 or math.hypot(across, down) > 0.03,
        "stretched": most > 1.1 * least,
        "partly changed": agreement < 0.85,
    }
    return ", ".join(name for name, made in edits.items() if made) or "resized or recoloured"

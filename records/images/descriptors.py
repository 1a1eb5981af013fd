"""What is kept of an image to recognise edited copies of it: keypoints, and a small grey plate.

A descriptor has one size whatever the image's, so a file of them can be read at any place.
"""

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

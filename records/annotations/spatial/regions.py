"""The pixels that a shape covers, as text: JSON polygons, COCO's run lengths, or Kaggle's."""

import io
import math
import warnings
import zlib
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import numpy.typing as npt
from PIL import Image
from pycocotools import mask as coco

from foldpack.records.format.rows import MISFIT
from foldpack.records.images.faults import BadImage
from foldpack.records.images.geometry import Box, Size

Bitmap = npt.NDArray[np.uint8]  # height × width
Polygons = list[list[float]]


class RunLengths(msgspec.Struct):
    """COCO's: the lengths of the runs of 0 and 1 in turn, down the columns."""

    size: tuple[int, int]  # height first
    counts: str | list[int]


# Kaggle's runs are pairs of a start and a length. One of these comes before them.
_DOWN, _ACROSS, _PRESUMED_DOWN = "|", "-", "?"
RUN_ORDERS = {"columns": _DOWN, "rows": _ACROSS, None: _PRESUMED_DOWN}

_decode = msgspec.json.Decoder(Polygons | RunLengths, strict=False).decode


def spell(region: Polygons | RunLengths) -> str:
    return msgspec.json.encode(region).decode()


def read(text: str, size: Size) -> Polygons | RunLengths:
    """Raise ValueError if it isn't a region. Kaggle's runs need the image's `size`."""
    if text[0] in RUN_ORDERS.values():
        return _from_starts(text, size)
    region: Polygons | RunLengths = _decode(text)
    if isinstance(region, list):
        if any(len(part) % 2 or not math.isfinite(sum(part)) for part in region):
            raise ValueError("a polygon isn't pairs of numbers")
        return [part for part in region if len(part) >= 6]
    return region


def check(region: RunLengths) -> None:
    """pycocotools trusts the runs to cover the image exactly, and reads stray memory if not."""
    counts = region.counts
    runs = _unpacked(counts) if isinstance(counts, str) else np.array(counts, np.float64)
    height, width = region.size
    if min(height, width) < 1 or (runs < 0).any() or not runs.sum() == height * width < 2**32:
        raise ValueError("its run lengths don't add up to its size")


def _unpacked(counts: str) -> npt.NDArray[np.float64]:
    """Groups of five bits, lowest first; from the fourth run on, the change since two before."""
    codes = np.frombuffer(counts.encode(), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(codes & 32 == 0)
    lengths = np.diff(ends, prepend=-1)
    if not len(ends) or ends[-1] != len(codes) - 1 or lengths.max() > 7 or (codes >> 6).any():
        raise ValueError("its run lengths are damaged")
    starts = ends + 1 - lengths
    places = np.arange(len(codes)) - np.repeat(starts, lengths)
    runs = np.add.reduceat((codes & 31) << 5 * places, starts)
    runs -= (codes[ends] >> 4 & 1) << 5 * lengths
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return np.asarray(runs, np.float64)


def _from_starts(text: str, size: Size) -> RunLengths:
    width, height = size
    starts, lengths = np.array(text[1:].split(), np.int64).reshape(-1, 2).T
    if starts.min() < 1 or (starts + lengths - 1).max() > width * height:
        raise ValueError(f"its runs don't lie within pixels 1 to {width * height:,}")
    flat = np.zeros(width * height, np.uint8)
    for start, length in zip((starts - 1).tolist(), lengths.tolist(), strict=True):
        flat[start : start + length] = 1
    if text[0] == _PRESUMED_DOWN and len(starts) > 4:
        # An object's pixels have neighbours in the next line. The wrong way, it's in shreds.
        down, across = (np.count_nonzero(flat[n:] & flat[:-n]) for n in (height, width))
        if across > max(2 * down, lengths.sum() / 2):
            raise BadImage(MISFIT, "its runs seem to go along the rows: say with --run-order")
    return of_bitmap(flat.reshape((height, width), order="C" if text[0] == _ACROSS else "F"))


def runs_overlap(texts: Sequence[str]) -> bool:
    """Whether any pixel is in two of Kaggle's runs."""
    runs = np.array(" ".join(text[1:] for text in texts).split(), np.int64).reshape(-1, 2)
    starts, lengths = runs[np.argsort(runs[:, 0], kind="stable")].T
    return bool((starts[1:] < (starts + lengths)[:-1]).any())


def overlap(texts: Sequence[str]) -> bool:
    """Whether any pixel is in two of the shapes that have been moved."""
    each = [_native(msgspec.json.decode(text, type=RunLengths)) for text in texts]
    return len(each) > 1 and bool(coco.area(coco.merge(each)) < sum(map(coco.area, each)))


def _native(region: RunLengths) -> Any:
    plain: Any = {"size": list(region.size), "counts": region.counts}
    return plain if isinstance(region.counts, str) else coco.frPyObjects(plain, *region.size)


def _ours(native: Any) -> RunLengths:
    return RunLengths(tuple(native["size"]), native["counts"].decode())


def of_bitmap(bitmap: npt.NDArray[Any]) -> RunLengths:
    return _ours(coco.encode(np.asfortranarray(bitmap, np.uint8)))


def of_polygons(polygons: Polygons, size: Size) -> RunLengths:
    return _ours(coco.merge(coco.frPyObjects(polygons, size[1], size[0])))


def of_box(box: Box, size: Size) -> RunLengths:
    left, top, right, bottom = box
    return of_polygons([[left, top, right, top, right, bottom, left, bottom]], size)


def within(region: RunLengths, box: Box) -> RunLengths:
    inside = of_box(box, region.size[::-1])
    return _ours(coco.merge([_native(region), _native(inside)], intersect=True))


def to_bitmap(region: RunLengths) -> Bitmap:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of NumPy 2
        return np.asarray(coco.decode(_native(region)), np.uint8)


def bitmap_of(text: str) -> Bitmap:
    """Of a shape that has been moved, whose region is always COCO's run lengths."""
    return to_bitmap(msgspec.json.decode(text, type=RunLengths))


def area(region: RunLengths) -> float:
    return float(coco.area(_native(region)))


def bounds(region: Polygons | RunLengths) -> Box:
    if isinstance(region, RunLengths):
        left, top, width, height = coco.toBbox(_native(region)).tolist()
        return left, top, left + width, top + height
    xs, ys = ([value for part in region for value in part[axis::2]] or [0.0] for axis in (0, 1))
    return min(xs), min(ys), max(xs), max(ys)


def to_png(bitmap: Bitmap) -> bytes:
    """8-bit grey, since TensorFlow reads a palette as its colours."""
    image = Image.fromarray(np.ascontiguousarray(bitmap))
    image.save(file := io.BytesIO(), "PNG", compress_type=zlib.Z_RLE)
    return file.getvalue()


def from_png(data: bytes, size: Size | None = None) -> Bitmap:
    """Raise ValueError unless it's a grey PNG, and of that size."""
    try:
        with Image.open(io.BytesIO(data), formats=["PNG"]) as image:
            if size and (image.mode, image.size) != ("L", size):
                raise ValueError(f"a mask isn't a grey PNG of {size[0]}×{size[1]}")
            return np.array(image if image.mode in ("L", "P") else image.convert("L"))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"a mask doesn't decode ({error})") from None

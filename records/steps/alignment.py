"""Noticing a step that may have moved an image's content, and left its annotations behind."""

import zlib
from typing import Any

import numpy as np

from foldpack.records.steps.sample import Deferred, Sample, held_by

_ANNOTATIONS = ("boxes", "masks", "keypoints", "mask")


def _checksum(array: Any) -> tuple[Any, int]:
    total = 0
    for part in (array := np.atleast_2d(array)):
        total = zlib.crc32(np.ravel(part, "A").view(np.uint8).data, total)
    return array.shape, total


def _marks_something(name: str, held: Any) -> bool:
    if held is None or isinstance(held, Deferred):
        return held is not None
    array = np.asarray(held)
    if name == "keypoints" and array.ndim == 3:
        return bool(array[..., -1].any())
    return bool(array.size) and array.dtype != object


class Before:
    """A sample as a step gets it. Steps may change arrays in place, so it keeps checksums."""

    def __init__(self, sample: Sample) -> None:
        fields = ((name, held_by(sample, name)) for name in _ANNOTATIONS)
        self._held = {name: held for name, held in fields if _marks_something(name, held)}
        self._sums = {n: _checksum(h) for n, h in self._held.items() if not isinstance(h, Deferred)}
        self._image = self._held and _checksum(sample.image)

    def left_behind(self, after: Sample) -> list[str]:
        """The annotations that the step didn't touch, if it changed pixels and didn't say how."""
        if not self._held or after.moved is False or _checksum(after.image) == self._image:
            return []
        return [name for name in self._held if self._is_untouched(name, held_by(after, name))]

    def _is_untouched(self, name: str, now: Any) -> bool:
        then = self._held[name]
        if isinstance(then, Deferred):
            return now is then or (now is then.made and _checksum(now) == _checksum(then.make()))
        # A crop from the corner moves nothing, so only the very same array is a sign of neglect.
        return now is then and _checksum(now) == self._sums[name]

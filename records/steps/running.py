"""Running a user's steps on one image, and holding what they return to the rules."""

import traceback
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from foldpack.records.errors import FoldpackError
from foldpack.records.steps.files import State
from foldpack.records.steps.step import Deferred, Reject, Sample, Step, held_by

_LEFT_BEHIND = (
    "changed the image, and not its {}\n"
    "  if it moved pixels, return a Sample with new arrays of those too\n"
    "  if it moved none, say so: return sample.replace(image=..., moved=False)"
)

# Each is told a step's name and an image's id as it starts, and nothing once it has returned.
# So a launcher can say where a process died.
listeners: list[Callable[..., None]] = []
_ANNOTATIONS = ("boxes", "masks", "keypoints", "mask")


def run(
    steps: Sequence[Step], sample: Sample, reads: dict[str, State], max_pixels: int
) -> Sample | Reject:
    """The files that the steps read are added to `reads`."""
    id_, dtype = sample.id, sample.image.dtype
    for step in steps:
        before = _Before(sample)
        _announce(step.name, id_)
        try:
            result = step(sample, reads)
        except (Exception, SystemExit) as error:
            raise _failure(step, id_, error) from None
        finally:
            _announce()
        if isinstance(result, Reject):
            return Reject(f"{step.name}: {result.reason}")
        if isinstance(result, np.ndarray):
            result = sample.replace(image=result)
        if problem := _problem(result, id_, dtype, max_pixels):
            raise fault(step.name, id_, problem)
        result = result.replace(image=np.atleast_3d(result.image))
        if left := before.left_behind(result):
            raise fault(step.name, id_, _LEFT_BEHIND.format(" or ".join(left)))
        sample = result.replace(moved=None)
    return sample


def _announce(*details: str) -> None:
    for listener in listeners:
        listener(*details)


def fault(step: str, id_: str, problem: str) -> FoldpackError:
    return FoldpackError(f"for the image {id_}, the step {step} {problem}\n  nothing was published")


def _named(value: Any) -> str:
    return "None" if value is None else f"a {type(value).__name__}"


def _problem(result: Any, id_: str, dtype: np.dtype[Any], max_pixels: int) -> str | None:
    if not isinstance(result, Sample):
        return f"returned {_named(result)}: return an array, a Sample or a Reject"
    if result.id != id_:
        return "changed the id, on which the folds are already planned"
    if not isinstance(image := result.image, np.ndarray):
        return f"gave {_named(image)} as the image: use numpy.asarray"
    if image.ndim not in (2, 3) or image.shape[2:] not in ((), (1,), (3,)) or not image.size:
        return f"gave an image of shape {image.shape}: give height × width × 1 or 3, and not empty"
    if (height := image.shape[0]) * (width := image.shape[1]) > max_pixels:
        return f"gave {width:,}×{height:,} pixels, over the limit of {max_pixels:,} in --max-pixels"
    if image.dtype != dtype:  # nothing says whether its range is 0 to 1, or 0 to 255
        remedy = f"scale it from 0 to {np.iinfo(dtype).max}, and use .astype('{dtype}')"
        return f"gave an image of {image.dtype}: {remedy}"
    return None


def _failure(step: Step, id_: str, error: BaseException) -> FoldpackError:
    described = traceback.TracebackException.from_exception(error)
    del described.stack[:2]  # ours
    # Indented, and with no blank line, since runners hand an error back as part of a longer text.
    lines = [f"  {line}" for line in "".join(described.format()).splitlines() if line.strip()]
    return FoldpackError("\n".join([f"the step {step.name} failed on the image {id_}", *lines]))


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


class _Before:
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
        was = self._held[name]
        if isinstance(was, Deferred):
            return now is was or (now is was.made and _checksum(now) == _checksum(was.make()))
        # A crop from the corner moves nothing, so only the very same array is a sign of neglect.
        return now is was and _checksum(now) == self._sums[name]

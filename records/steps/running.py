"""Running a user's steps on one image, and holding what they return to the rules."""

import dataclasses
import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np

from foldpack.records.errors import FoldpackError
from foldpack.records.steps.sample import Reject, Sample
from foldpack.records.steps.step import Step


def run(steps: Sequence[Step], sample: Sample) -> Sample | Reject:
    id_, dtype = sample.id, sample.image.dtype
    for step in steps:
        try:
            result = step(sample)
        except (Exception, SystemExit) as error:
            raise _failure(step, id_, error) from None
        if isinstance(result, Reject):
            return Reject(f"{step.name}: {result.reason}")
        if isinstance(result, np.ndarray):
            result = dataclasses.replace(sample, image=result)
        if not isinstance(result, Sample):
            raise fault(
                step.name, id_, f"returned {_named(result)}: return an array, a Sample or a Reject"
            )
        if result.id != id_:
            raise fault(step.name, id_, "changed the id, on which the folds are already planned")
        if problem := _image_problem(result.image, dtype):
            raise fault(step.name, id_, problem)
        sample = dataclasses.replace(result, image=np.atleast_3d(result.image))
    return sample


def fault(step: str, id_: str, problem: str) -> FoldpackError:
    return FoldpackError(f"for the image {id_}, the step {step} {problem}\n  nothing was published")


def _named(value: Any) -> str:
    return "None" if value is None else f"a {type(value).__name__}"


def _image_problem(image: Any, dtype: np.dtype[Any]) -> str | None:
    if not isinstance(image, np.ndarray):
        return f"gave {_named(image)} as the image: use numpy.asarray"
    if image.ndim not in (2, 3) or image.shape[2:] not in ((), (1,), (3,)) or not image.size:
        return f"gave an image of shape {image.shape}: give height × width × 1 or 3, and not empty"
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

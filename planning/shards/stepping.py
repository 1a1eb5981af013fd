"""Converting an image through the user's steps, and storing the columns that they add."""

import json
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from foldpack.planning import image_files
from foldpack.planning.queries import Query
from foldpack.planning.shards.elements import Rejection
from foldpack.records import images
from foldpack.records.annotations import Annotation
from foldpack.records.errors import FoldpackError
from foldpack.records.format.index import without_nulls
from foldpack.records.format.manifest import BYTES, FLOAT, INT64, Feature
from foldpack.records.format.rows import BUILT_IN, BY_STEP
from foldpack.records.images.scans.scan import Scales
from foldpack.records.locator import locators
from foldpack.records.options.images import ImageOptions
from foldpack.records.steps import files, running
from foldpack.records.steps.step import Reject, Sample
from foldpack.records.wording import printable

_NUMBERS = (numbers.Real, np.generic, np.ndarray, list, tuple)
_Fault = Callable[[str], FoldpackError]  # blames the steps for a problem with one image
_UNEVEN = "give every image the same columns, each of one type and shape"
_TRIED, _MOST_TRIED = 4, 200  # images, to learn which columns the steps add


@dataclass(frozen=True)
class Decoder:
    """All that decides what becomes of an image's file and its label."""

    annotation: Annotation
    scales: Scales
    options: ImageOptions
    max_pixels: int

    def plainly(self, data: bytes, label: str, flawless: bool) -> tuple[images.Picture, str]:
        picture = images.decode(data, self.options, self.max_pixels, self.scales, flawless)
        return picture, self.annotation.moved(label, picture.geometry)

    def through_steps(
        self, data: bytes, id_: str, label: str, cells: str
    ) -> tuple[tuple[images.Picture, str, dict[str, Any]] | Rejection, str]:
        """The picture, its label and the columns that the steps set; and the files they read."""
        annotation, given = self.annotation, json.loads(cells or "{}")
        pixels, geometry = images.decode_whole(data, self.options, self.max_pixels, self.scales)
        label = annotation.moved(label, geometry)
        fields = annotation.to_sample(label)
        sample, reads = Sample(id_, pixels, columns=dict(given), **fields), dict[str, files.State]()
        result = running.run(self.options.step, sample, reads, self.max_pixels)
        if isinstance(result, Reject):
            return Rejection(BY_STEP, result.reason), files.spelled(reads)
        try:
            label = annotation.from_sample(label, fields, result)
        except ValueError as error:
            raise self.fault_in(id_)(str(error)) from None
        picture = images.fitted(result.image, self.options)
        changed = {k: v for k, v in result.columns.items() if k not in given or v is not given[k]}
        return (picture, annotation.moved(label, picture.geometry), changed), files.spelled(reads)

    def fault_in(self, id_: str) -> _Fault:
        return partial(running.fault, " or ".join(step.name for step in self.options.step), id_)


def added_features(rows: Query, decoder: Decoder) -> tuple[Feature, ...]:
    """Try the steps on a few images, since every record's features are fixed before any is made."""
    wanted = ["image_name", "label", "detail", "cells"]
    tried, passed = without_nulls(image_files.sample(rows, _MOST_TRIED, *wanted)), 0
    found: dict[str, Feature] = {}
    cells = tried.select(wanted).to_pydict().values()
    for locator, id_, label, detail, own in zip(locators(tried), *cells, strict=True):
        try:
            data = image_files.whole(locator)
            result, _ = decoder.through_steps(data, id_, label + detail, own)
        except images.BadImage:
            continue
        if isinstance(result, Rejection):
            continue
        for name in result[2].keys() - json.loads(own or "{}").keys():
            feature = _feature(name, result[2][name], decoder.fault_in(id_))
            if name not in found or feature.dtype == FLOAT:
                found[name] = feature
        if (passed := passed + 1) == _TRIED:
            break
    return tuple(found[name] for name in sorted(found))


def _feature(name: Any, value: Any, fault: _Fault) -> Feature:
    if not isinstance(name, str) or not name or name in BUILT_IN:
        raise fault(f"added a column {name!r}: give it another name")
    if isinstance(value, str | bytes):
        return Feature(name, name, BYTES, (), "text" if isinstance(value, str) else None)
    try:
        array = np.asarray(value if isinstance(value, _NUMBERS) else None)
    except ValueError:  # lists of uneven lengths
        array = np.asarray(None)
    if array.dtype.kind not in "biuf" or (array.dtype.kind == "u" and (array >= 2**63).any()):
        problem = (
            f"gave the column {name} the value {printable(repr(value), 60)}: give text, a number "
            "that fits in int64 or a float, or an array of such numbers"
        )
        raise fault(problem)
    return Feature(name, name, FLOAT if array.dtype.kind == "f" else INT64, array.shape)


def stored_values(
    features: Sequence[Feature],
    kept: Sequence[Any],
    changed: Mapping[str, Any],
    cells: str,
    fault: _Fault,
) -> tuple[Any, ...]:
    """A value for each of the user's features: the kept columns, and then the added ones."""
    own = json.loads(cells or "{}")
    for name in sorted(changed.keys() - {feature.name for feature in features}, key=str):
        if name not in own:
            problem = f"added the column {name}, which the first images didn't get"
            raise fault(f"{problem}: {_UNEVEN}")
        if not np.array_equal(changed[name], own[name]):
            problem = f"changed the table's column {name}, which isn't stored"
            remedy = f"add --keep-columns {name}, or use another name"
            raise fault(f"{problem}: {remedy}")
    values = dict(zip((f.name for f in features), kept, strict=False))
    for feature in features:
        if feature.name in changed:
            given = _feature(feature.name, changed[feature.name], fault)
            fits = given.dtype == feature.dtype or (given.dtype, feature.dtype) == (INT64, FLOAT)
            if not fits or (given.shape, given.encoding) != (feature.shape, feature.encoding):
                problem = f"gave {feature.name} as {_kind(given)}, not as {_kind(feature)}"
                if feature.name in values:
                    remedy = "--keep-columns stores the table's type, so add a column of a new name"
                    raise fault(f"{problem}: {remedy}")
                if (given.dtype, feature.dtype) == (FLOAT, INT64):
                    problem += " (float() makes it a float every time)"
                raise fault(f"{problem}: {_UNEVEN}")
            value = changed[feature.name]
            if feature.dtype == FLOAT and (lost := _beyond_float32(value)):
                problem = (
                    f"gave the column {feature.name} the value {lost}, which a record's 32-bit "
                    "float doesn't hold: give int() or str() of it, or round it with numpy.float32"
                )
                raise fault(problem)
            if feature.dtype != BYTES:
                value = np.asarray(value, float if feature.dtype == FLOAT else int).ravel().tolist()
            values[feature.name] = value
        elif feature.name not in values:
            raise fault(f"didn't add the column {feature.name}, which others got: {_UNEVEN}")
    return tuple(values[feature.name] for feature in features)


def _beyond_float32(value: Any) -> str:
    """The first number that would lose more than its last decimals, if there is one."""
    given = np.asarray(value, float).ravel()
    with np.errstate(over="ignore", under="ignore"):
        stored = given.astype(np.float32)
    lost = given[(stored != given) & ((abs(given) >= 2**23) | (stored == 0))]
    return repr(float(lost[0])) if len(lost) else ""


def _kind(feature: Feature) -> str:
    kind = feature.encoding or feature.dtype
    return f"{kind} of shape {feature.shape}" if feature.shape else kind

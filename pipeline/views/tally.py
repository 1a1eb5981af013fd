"""Counting what records hold, in memory that doesn't grow with their number."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.format.example import Values
from foldpack.records.format.schema import BYTES, FLOAT
from foldpack.records.images import BadImage, sniff
from foldpack.records.reading.foreign import Record, layout
from foldpack.records.reading.foreign.roles import spell

MOST_DISTINCT = 50_000  # labels or sizes; above ImageNet-21k's classes


@dataclass
class Range:
    least: float = float("inf")
    most: float = float("-inf")

    def add(self, value: float) -> None:
        self.least, self.most = min(self.least, value), max(self.most, value)

    def to_json(self) -> list[float] | None:
        return [self.least, self.most] if float("-inf") < self.least <= self.most < 1e39 else None


class FeatureTally:
    def __init__(self) -> None:
        self.records, self.example, self.dtypes = 0, "", Counter[str]()
        self.length, self.size = Range(), Range()  # in values, and of a bytes value

    @property
    def dtype(self) -> str | None:
        return max(self.dtypes, key=self.dtypes.__getitem__, default=None)

    def add(self, found: Values) -> None:
        dtype, values = found
        self.records += 1
        self.length.add(len(values))
        if dtype:
            self.dtypes[dtype] += 1
        for value in values if dtype == BYTES else ():
            self.size.add(len(value))
        if values and not self.example:
            self.example = _example(found)

    def to_json(self) -> dict[str, Any]:
        sizes = {"length": self.length.to_json(), "bytes": self.size.to_json()}
        return {"dtype": self.dtype, **sizes, "records": self.records, "example": self.example}


def _example(found: Values) -> str:
    first = found.values[0]
    if found.dtype == BYTES and not spell(first[:64]).isprintable():
        return f"<{sniff(first) or 'binary'}>"
    shown = [spell(value[:64] if found.dtype == BYTES else value) for value in found.values[:3]]
    return ", ".join([*shown, "…"] if len(found.values) > 3 else shown)


class FileTally:
    """The features of some files' records."""

    def __init__(self) -> None:
        self.paths, self.records = list[str](), 0
        self.features: dict[str, FeatureTally] = defaultdict(FeatureTally)

    def add(self, record: Record) -> None:
        self.records += 1
        for key, found in record.features.items():
            self.features[key].add(found)


class RecordTally:
    """The images and labels of some records."""

    def __init__(self) -> None:
        self.sizes = Counter[tuple[int, ...]]()  # by height, width and channels
        self.formats, self.labels = Counter[str](), Counter[str]()
        self.class_names, self.label_range = dict[str, str](), Range()
        self.continuous, self.unlabelled = False, 0
        self.bad_images, self.first_bad = 0, ""

    def add(self, record: Record) -> None:
        self.unlabelled += not (labels := record.labels)
        for label, name in labels.items():
            if _count(self.labels, label) and name != label:
                self.class_names.setdefault(label, name)
        found = record.features.get(record.roles.label or "")
        if found and found.dtype == FLOAT and not record.roles.one_hot:
            for value in found.values:
                self.label_range.add(value)
                self.continuous |= not value.is_integer()
        if not (image := record.roles.image) or image.lacks_shape:
            return
        try:
            _count(self.sizes, layout.shape_from(record.features, image))
            if image.form == layout.ENCODED:
                self.formats[sniff(record.image_file()) or "unknown"] += 1
        except BadImage as error:
            self.bad_images += 1
            self.first_bad = self.first_bad or f"{record.place}: {error}"


def _count(counts: Counter[Any], key: object) -> bool:
    if has_room := key in counts or len(counts) < MOST_DISTINCT:
        counts[key] += 1
    return has_room


def count_objects(found: dict[str, Any], shapes: StoredShapes | None) -> None:
    """Add a record's boxes to `found`, whose `sizes` are by tenths of the image's side."""
    if shapes is None or (boxes := shapes.boxes) is None:
        return
    if not found:
        found.update(records=0, empty=0, unsound=0, classes=Counter(), sizes=[0] * 10)
    sides = boxes[:, 2:] - boxes[:, :2]
    sound = ((boxes >= 0) & (boxes <= 1)).all(axis=1) & (sides >= 0).all(axis=1)
    found["records"] += 1
    found["empty"] += not len(boxes)
    found["unsound"] += int((~sound).sum())
    for area in sides[sound].prod(axis=1):
        found["sizes"][min(int(10 * area**0.5), 9)] += 1
    for name in shapes.names:
        _count(found["classes"], name)

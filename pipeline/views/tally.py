"""Counting what records hold, in memory that doesn't grow with their number."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, TypeVar

from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.format.example import Values
from foldpack.records.format.schema import BYTES, FLOAT
from foldpack.records.images import BadImage, sniff
from foldpack.records.reading.foreign import Record, layout
from foldpack.records.reading.foreign.roles import spell

K = TypeVar("K")

MOST_DISTINCT = 50_000  # labels or sizes; above ImageNet-21k's classes


@dataclass
class Range:
    least: float = float("inf")
    most: float = float("-inf")

    def add(self, value: float) -> None:
        self.least, self.most = min(self.least, value), max(self.most, value)

    def to_json(self) -> list[float] | None:
        return [self.least, self.most] if float("-inf") < self.least <= self.most < 1e39 else None


@dataclass
class FeatureTally:
    dtypes: Counter[str] = field(default_factory=Counter)
    records: int = 0
    length: Range = field(default_factory=Range)  # in values
    size: Range = field(default_factory=Range)  # of a bytes value
    example: str = ""

    @property
    def dtype(self) -> str | None:
        return self.dtypes.most_common(1)[0][0] if self.dtypes else None

    def add(self, found: Values) -> None:
        dtype, values = found
        self.records += 1
        self.length.add(len(values))
        if dtype:
            self.dtypes[dtype] += 1
        if dtype == BYTES:
            for value in values:
                self.size.add(len(value))
        if values and not self.example:
            self.example = _example(found)


def _example(found: Values) -> str:
    first = found.values[0]
    if found.dtype == BYTES and not spell(first[:64]).isprintable():
        return f"<{sniff(first) or 'binary'}>"
    shown = [spell(value[:64] if found.dtype == BYTES else value) for value in found.values[:3]]
    return ", ".join([*shown, "…"] if len(found.values) > 3 else shown)


@dataclass
class Features:
    """The features of some records."""

    records: int = 0
    by_key: dict[str, FeatureTally] = field(default_factory=dict)

    def add(self, features: layout.Features) -> None:
        self.records += 1
        for key, found in features.items():
            if key not in self.by_key:
                self.by_key[key] = FeatureTally()
            self.by_key[key].add(found)


@dataclass
class RecordTally:
    """The images and labels of some records."""

    sizes: Counter[tuple[int, ...]] = field(default_factory=Counter)  # height, width, channels
    formats: Counter[str] = field(default_factory=Counter)
    labels: Counter[str] = field(default_factory=Counter)
    class_names: dict[str, str] = field(default_factory=dict)
    label_range: Range = field(default_factory=Range)
    continuous: bool = False
    unlabelled: int = 0
    bad_images: int = 0
    first_bad: str = ""

    def add(self, record: Record) -> None:
        self._add_labels(record)
        image = record.roles.image
        if not image or image.lacks_shape:
            return
        try:
            _count(self.sizes, layout.shape_from(record.features, image))
            if image.form == layout.ENCODED:
                self.formats[sniff(record.image_file()) or "unknown"] += 1
        except BadImage as error:
            self.bad_images += 1
            self.first_bad = self.first_bad or f"{record.place}: {error}"

    def _add_labels(self, record: Record) -> None:
        labels = record.labels
        self.unlabelled += not labels
        for label, name in labels.items():
            if _count(self.labels, label) and name != label:
                self.class_names.setdefault(label, name)
        found = record.features.get(record.roles.label or "")
        if found and found.dtype == FLOAT and not record.roles.one_hot:
            for value in found.values:
                self.label_range.add(value)
                self.continuous |= not value.is_integer()


def _count(counts: Counter[K], key: K) -> bool:
    if has_room := key in counts or len(counts) < MOST_DISTINCT:
        counts[key] += 1
    return has_room


@dataclass
class ObjectTally:
    """The boxes of the records that were read."""

    records: int = 0
    empty: int = 0
    unsound: int = 0  # reversed, or not within 0 to 1
    classes: Counter[str] = field(default_factory=Counter)
    sizes: Counter[int] = field(default_factory=Counter)  # by tenths of the image's side

    def add(self, shapes: StoredShapes | None) -> None:
        if shapes is None or (boxes := shapes.boxes) is None:
            return
        self.records += 1
        self.empty += not len(boxes)
        sides = boxes[:, 2:] - boxes[:, :2]
        sound = ((boxes >= 0) & (boxes <= 1)).all(axis=1) & (sides >= 0).all(axis=1)
        self.unsound += int((~sound).sum())
        self.sizes.update(min(int(10 * area**0.5), 9) for area in sides[sound].prod(axis=1))
        self.classes.update(
            n for n in shapes.names if n in self.classes or len(self.classes) < MOST_DISTINCT
        )

    def to_json(self) -> dict[str, Any]:
        counts = {"records": self.records, "empty": self.empty, "unsound": self.unsound}
        sizes = [self.sizes[tenth] for tenth in range(10)]
        return {**counts, "classes": dict(self.classes.most_common()), "sizes": sizes}

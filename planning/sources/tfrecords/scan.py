"""One pass over source TFRecords: where each record is, what it says, and its image's hash."""

import contextlib
import functools
import hashlib
import itertools
import json
import math
import os
import re
from collections.abc import Generator, Iterator, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from foldpack.planning.row_schemas import BULK
from foldpack.planning.sources.cell_table import BATCH
from foldpack.planning.sources.size_limits import too_many_rows
from foldpack.planning.work_files import Workspace, WorkTable
from foldpack.records import annotations, images, names, storage
from foldpack.records.annotations import MULTI_LABEL, Annotation
from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.drawing import IGNORED, IGNORED_ID, Drawing, Shape
from foldpack.records.annotations.spatial.kind import Spatial
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.errors import DamageError, InputError
from foldpack.records.format import framing, index, rows
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.schema import BYTES, FLOAT
from foldpack.records.images.formats import identify
from foldpack.records.options import Options
from foldpack.records.reading import foreign
from foldpack.records.reading.foreign.layout import ENCODED, content_from, is_rescaled, pixels_from
from foldpack.records.reading.foreign.reader import Listed
from foldpack.records.reading.foreign.roles import texts
from foldpack.records.storage import archives

FEATURE = "feature:"  # starts the name of each column that holds a feature
WRAPPER = "tfrecord"
OWN_EXTRA = f"{rows.EXTRA}0"  # the origin of a version's own extra rows; --extra counts from 1
# What one process holds of each record, beside its features. `mark` is the start of its hash.
_HELD = ("image_name", "origin", "label", "group", "given_split", "reject_kind", "reason", "mark")
_COLUMNS = {**dict.fromkeys(_HELD, rows.TEXT), "label_count": "int64"}


@functools.cache
def layout_of(wrapping: str) -> foreign.ImageLayout:
    """How a record stores its image, from its locator's `wrapping`."""
    stored = json.loads(wrapping.partition(":")[2])
    fields: list[Any] = [tuple(one) if isinstance(one, list) else one for one in stored]
    return foreign.ImageLayout(*fields)


@functools.cache
def _wrapping(layout: foreign.ImageLayout | None) -> str:
    return f"{WRAPPER}:{json.dumps(astuple(layout), separators=(',', ':'))}" if layout else ""


def _lacks_span(layout: foreign.ImageLayout) -> bool:
    return layout.form != ENCODED and layout.dtype != "uint8" and not (layout.span or layout.whole)


def on_one_scale(bulk: pa.Table, span: tuple[float, float]) -> pa.Table:
    """Give a span to the records that have none. With another, they count as edited."""
    found = index.filled(bulk)
    for wrapping in filter(None, found["wrapping"].unique().tolist()):
        if _lacks_span(layout := layout_of(wrapping)):
            chosen = found["wrapping"] == wrapping
            salted = (f"{stamp} {span}".encode() for stamp in found.loc[chosen, "stamp"])
            marks = [hashlib.sha256(text).hexdigest() for text in salted]
            found.loc[chosen, "sha256"] = found.loc[chosen, "stamp"] = marks
            found.loc[chosen, "wrapping"] = _wrapping(replace(layout, span=span))
    return index.with_nulls(found, BULK)


def is_extra(listed: Listed | None) -> bool:
    return bool(listed and names.extra_ties(listed.shard.split) is not None)


def _is_text(value: bytes) -> bool:
    return not re.search(rb"[\x00-\x08\x0e-\x1f]", value)


@dataclass
class Seen:
    """What the records show as a whole."""

    class_names: dict[str, str] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)  # where each class was first named
    clash: str = ""  # describes a class id that records name in two ways
    floats: set[str] = field(default_factory=set)
    lists: set[str] = field(default_factory=set)  # features with several values in some record
    extremes: tuple[float, ...] = ()  # of the raw pixels that have no usual range

    def name(self, label: str, name: str, place: str) -> None:
        self.places.setdefault(label, place)
        if (known := self.class_names.setdefault(label, name)) != name and not self.clash:
            self.clash = f"class {label} is {name!r} in {place}, and {known!r} before"

    @property
    def span(self) -> tuple[float, float] | None:
        """Black and white for all of them: round numbers, which new records seldom change."""
        if not self.extremes:
            return None
        low, high = self.extremes
        step = 10.0 ** math.floor(math.log10((high - low) / 4 or 1))
        return math.floor(low / step) * step, math.ceil(high / step) * step

    def add(self, other: "Seen") -> None:
        for label, name in other.class_names.items():
            self.name(label, name, other.places[label])
        self.clash = self.clash or other.clash
        self.floats |= other.floats
        self.lists |= other.lists
        self.widen(other.extremes)

    def widen(self, values: Sequence[float]) -> None:
        if known := (*self.extremes, *values):
            self.extremes = min(known), max(known)


Scanned = tuple[list[pd.DataFrame], WorkTable, Seen]


@dataclass
class RecordScan:
    """Each feature's cell is a JSON list. So is `label`, unless it's absent or spatial."""

    reader: foreign.Reader
    options: Options
    kind: Annotation | None  # of label, if a flag or the files' version tells it
    features: Sequence[str]  # that get a column
    scratch: str | None
    seen: Seen = field(default_factory=Seen)
    _groups: dict[str, dict[tuple[str, str], str]] = field(default_factory=dict)

    def of_files(self, paths: Sequence[str]) -> "RecordScan":
        return replace(self, reader=self.reader.narrowed(paths), seen=Seen(), _groups={})

    def run(self, work: Workspace) -> Scanned:
        parts = []

        def batches() -> Iterator[pa.Table]:
            for file in self.reader.paths:
                with contextlib.closing(self._rows(file)) as found:
                    while batch := list(itertools.islice(found, BATCH)):
                        parts.append(self._frame(batch))
                        self._check_count(parts)
                        yield index.with_nulls(pd.DataFrame(batch), BULK)

        try:
            return parts, work.write(BULK, batches()), self.seen
        except DamageError as error:
            # The records after the damage can't be listed, so it can't pass for one bad row.
            raise DamageError(f"{error}\n  restore that file, or leave it out") from None

    def joined(self, scans: Sequence[Scanned]) -> pd.DataFrame:
        """The rows of all the files, whose findings become this scan's."""
        for *_, seen in scans:
            self.seen.add(seen)
        parts = [part for found, *_ in scans for part in found]
        self._check_count(parts)
        frame = pd.concat(parts or [self._frame([])], ignore_index=True)
        return frame.assign(row=(numbers := range(1, len(frame) + 1)), place=numbers)

    def _frame(self, batch: list[dict[str, Any]]) -> pd.DataFrame:
        columns = {**_COLUMNS, **{FEATURE + key: rows.TEXT for key in self.features}}
        return rows.conform(pd.DataFrame(batch), columns)

    def _check_count(self, parts: list[pd.DataFrame]) -> None:
        if sum(map(len, parts)) > self.options.limits.max_rows:
            raise too_many_rows("the source", self.options.limits.max_rows)

    def _rows(self, file: str) -> Generator[dict[str, Any], None, None]:
        path = file
        # Neither a compressed file nor an archive's member can be read by offset.
        if storage.stat(file) and (archives.holding(file) or foreign.compression_of(file)):
            name = f"{hashlib.sha256(os.fsencode(file)).hexdigest()[:16]}.records"
            path = storage.join(self.scratch, name) if self.scratch else ""
        with storage.create(path) if path not in (file, "") else contextlib.nullcontext() as spill:
            for record in self.reader.records(file):
                if spill:
                    spill.write(framing.frame(record.payload))
                yield self._described(record) | self._located(record, path)

    def _described(self, record: foreign.Record) -> dict[str, Any]:
        row = {
            "image_name": record.name,
            "origin": rows.TEST_IMAGES if self._is_test_image(record) else rows.SOURCE,
            "given_split": names.home(self.reader.split_of(record)),
            "group": self._group(record),
            **self._label(record),
        }
        if is_extra(self.reader.listing(record.path)):  # whose ties the new folds settle anew
            row |= {"origin": OWN_EXTRA, "given_split": ""}
        for key in self.features:
            found = texts(record.features, key)
            dtype = record.features[key].dtype if found else None
            row[FEATURE + key] = json.dumps(found) if dtype == BYTES else f"[{', '.join(found)}]"
            if len(found) > 1:
                self.seen.lists.add(key)
            if dtype == FLOAT:
                self.seen.floats.add(key)
        return row

    def _label(self, record: foreign.Record) -> dict[str, Any]:
        listed, kind = self.reader.listing(record.path), self.kind
        if listed and record.roles.label and not self.reader.hints.label:
            if isinstance(kind, Spatial):
                drawing = _own_drawing(record, listed.manifest, listed.shard.split)
                return dict(
                    zip(("label", "detail"), kind.spelled(drawing), strict=True), label_count=0
                )
            if _has_vectors(listed.manifest):
                numbers = texts(record.features, record.roles.label)
                return {"label": json.dumps([json.dumps(numbers)]), "label_count": 1}
        labels = self._labels(record)
        cell = "" if labels is None else MULTI_LABEL.cell_of(labels)
        return {"label": cell, "label_count": len(labels or ())}

    def _labels(self, record: foreign.Record) -> list[str] | None:
        if (stored := record.features.get(record.roles.label or "")) is None:
            return None
        labels, listed = record.labels, self.reader.listing(record.path)
        if listed and record.roles.classes:
            return [listed.manifest.class_labels[int(id_)] for id_ in labels]
        if stored.dtype == BYTES and not all(map(_is_text, stored.values)):
            raise InputError(
                f"{record.place} has binary data under {record.roles.label}, not a class's name\n"
                "  name another feature with --label-column, or give --label-kind none; to keep "
                "these, decode them in Python and pass the records to foldpack.write"
            )
        if stored.dtype == FLOAT and len(labels) > 1 and any("." in label for label in labels):
            raise InputError(
                f"{record.place} has several fractions under {record.roles.label}\n"
                "  a label is classes or one number: give --label-column, or --label-kind none"
            )
        for label, name in labels.items() if record.roles.label_text in record.features else ():
            if self.seen.class_names.get(label) != name:
                self.seen.name(label, name, record.place)
        return list(labels)

    def _is_test_image(self, record: foreign.Record) -> bool:
        listed = self.reader.listing(record.path)
        if self.reader.split_of(record) != "test":
            return False
        if listed and listed.manifest.options.source.test_images:
            return True
        return record.roles.label is None

    def _group(self, record: foreign.Record) -> str:
        """The group that a version kept together. New folds that ignored it would leak."""
        if not (listed := self.reader.listing(record.path)):
            return ""
        folder = record.path.removesuffix(f"/{listed.shard.file}")
        if folder not in self._groups:
            known = index.read_index(folder, ("split", "image_name", "group"))
            grouped = known[known["group"] != ""].itertuples(index=False)
            self._groups[folder] = {(split, name): group for split, name, group in grouped}
        return self._groups[folder].get((listed.shard.split, record.name), "")

    def _located(self, record: foreign.Record, path: str) -> dict[str, Any]:
        data, stamp, kind, reason = record.payload, "", "", ""
        try:
            data = content_from(record.features, record.layout)
            if self.options.images.maps_values and is_rescaled(record.features, record.layout):
                raise InputError(
                    f"{record.place} holds {record.layout.description}, which are read only at 8 "
                    "bits\n  drop --bit-depth and --window, or save the images as 16-bit PNG"
                )
            if record.layout.form == ENCODED:
                identify(data)
            elif _lacks_span(record.layout):
                pixels = pixels_from(record.features, record.layout)
                stamp = hashlib.sha256(pixels.tobytes()).hexdigest()  # `data` lacks their scale
                if np.isfinite(pixels).all():
                    self.seen.widen([float(pixels.min()), float(pixels.max())])
        except images.BadImage as bad:
            kind, reason = bad.kind, f"{bad.reason} ({record.place})"
        sha256 = hashlib.sha256(data).hexdigest()
        return {
            "path": path,
            "source_offset": record.offset,
            "source_length": framing.HEADER + len(record.payload) + framing.FOOTER,
            "wrapping": _wrapping(record.roles.image) if path else "",
            "size": len(data),
            "stamp": stamp or sha256,
            "sha256": sha256,
            "mark": sha256[:16],
            "reject_kind": kind,
            "reason": reason,
        }


def _has_vectors(manifest: Manifest) -> bool:
    label = manifest.schema.get("label")
    return bool(label and label.shape and not manifest.classes)


def can_give(manifest: Manifest, kind: Annotation) -> bool:
    """Whether a version's records have all that a spatial kind stores."""
    stored = annotations.named(manifest.label_kind)
    has_boxes = stored.spatial and not stored.has_background
    return stored is kind or (has_boxes and kind is annotations.named("boxes"))


def _own_drawing(record: foreign.Record, manifest: Manifest, split: str) -> Drawing:
    def own(name: str) -> list[str]:
        feature = manifest.schema.get(name)
        return texts(record.features, feature.key_in(split) if feature else None)

    try:
        if not (stored := StoredShapes.of(record.features, manifest, split)):
            raise ValueError("it has no label")
        (width,), (height,), (number,) = (
            map(int, own(n)) for n in ("width", "height", "source_id")
        )
        shapes = (
            _object_shapes(stored, manifest, width * height)
            if stored.mask is None
            else _mask_shapes(stored.mask, manifest)
        )
    except (ValueError, LookupError) as error:
        raise DamageError(f"{record.place} is damaged: {error}") from None
    points = manifest.legend.keypoints, manifest.legend.mirrored
    # Whatever EXIF says, what was stored is in the upright image.
    return Drawing(
        shapes, stored.mask is None, None, "upright", number, manifest.class_labels[0], *points
    )


def _mask_shapes(mask: bytes, manifest: Manifest) -> list[Shape]:
    ids = regions.from_png(mask)
    names = {**dict(enumerate(manifest.class_labels)), IGNORED_ID: IGNORED}
    return [
        Shape(names[id_], region=regions.spell(regions.of_bitmap(ids == id_)))
        for id_ in np.unique(ids).tolist()
        if id_
    ]


def _object_shapes(stored: StoredShapes, manifest: Manifest, pixels: int) -> list[Shape]:
    shapes = []
    for at, box in enumerate(() if stored.boxes is None else stored.boxes.tolist()):
        shape = Shape(manifest.class_labels[stored.labels[at]], tuple(box))
        shape.area = stored.area[at] / pixels
        shape.crowd, shape.difficult = bool(stored.is_crowd[at]), bool(stored.difficult[at])
        if stored.masks:
            shape.region = regions.spell(regions.of_bitmap(regions.from_png(stored.masks[at])))
        if stored.keypoints is not None:
            shape.points = tuple(stored.keypoints[at].ravel().tolist())
        shapes.append(shape)
    return shapes

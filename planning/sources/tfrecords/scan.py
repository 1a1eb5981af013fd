"""One pass over source TFRecords: where each record is, what it says, and its image's hash."""

import contextlib
import functools
import hashlib
import json
import math
import os
import re
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa

from foldpack.planning.row_schemas import BULK
from foldpack.planning.sources.cell_table import in_batches
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.size_limits import check_rows
from foldpack.planning.work_files import WorkTable
from foldpack.records import images, names, storage
from foldpack.records.annotations import MULTI_LABEL, Annotation
from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.cells import Spatial
from foldpack.records.annotations.spatial.drawing import IGNORED, IGNORED_ID, Drawing, Shape
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.errors import DamageError, InputError
from foldpack.records.format import example, framing, index, rows
from foldpack.records.format.manifest import BYTES, FLOAT, Manifest
from foldpack.records.images.formats import identify
from foldpack.records.locator import Locator
from foldpack.records.reading import foreign
from foldpack.records.reading.foreign import Listed
from foldpack.records.reading.foreign import layout as layouts
from foldpack.records.reading.foreign.layout import ENCODED, ImageLayout, is_rescaled
from foldpack.records.reading.foreign.roles import texts
from foldpack.records.storage import archives

FEATURE = "feature:"  # starts the name of each column that holds a feature
WRAPPER = "tfrecord"
OWN_EXTRA = f"{rows.EXTRA}0"  # the origin of a version's own extra rows; --extra counts from 1
# What one process holds of each record, beside its features. `mark` is the start of its hash.
_HELD = ("image_name", "origin", "label", "group", "given_split", "reject_kind", "reason", "mark")
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1f]")


@functools.cache
def _layout_of(wrapping: str) -> ImageLayout:
    """How a record stores its image, from its locator's `wrapping`."""
    return msgspec.json.decode(wrapping.partition(":")[2], type=ImageLayout)


@functools.cache
def _wrapping(layout: ImageLayout | None) -> str:
    return f"{WRAPPER}:{msgspec.json.encode(layout).decode()}" if layout else ""


def unwrap(data: bytes, locator: Locator) -> bytes:
    try:
        return layouts.file_from(example.parse(framing.unframe(data)), _layout_of(locator.wrapping))
    except DamageError:
        raise DamageError(f"{locator.path} changed while it was being read\n  run again") from None


def _lacks_span(layout: ImageLayout) -> bool:
    return layout.form != ENCODED and layout.dtype != "uint8" and not (layout.span or layout.whole)


@dataclass
class Scanned:
    """What some records say, and show as a whole."""

    records: list[pd.DataFrame] = field(default_factory=list)
    bulk: WorkTable = field(default=WorkTable(BULK))
    named: dict[tuple[str, str], str] = field(default_factory=dict)  # a class, a name, and where
    floats: set[str] = field(default_factory=set)
    lists: set[str] = field(default_factory=set)  # features with several values in some record
    low: float = math.inf  # of the raw pixels that have no usual range
    high: float = -math.inf

    def __add__(self, later: "Scanned") -> "Scanned":
        return Scanned(
            self.records + later.records,
            WorkTable.concat(BULK, [self.bulk, later.bulk]),
            self.named | later.named | self.named,
            self.floats | later.floats,
            self.lists | later.lists,
            min(self.low, later.low),
            max(self.high, later.high),
        )

    def on_scale(self, span: tuple[float, float]) -> pa.Table:
        """Give a span to the records that have none. With another, they count as edited."""
        found = index.filled(self.bulk.read())
        for wrapping in filter(None, found["wrapping"].unique().tolist()):
            if _lacks_span(layout := _layout_of(wrapping)):
                chosen = found["wrapping"] == wrapping
                salted = (f"{stamp} {span}".encode() for stamp in found.loc[chosen, "stamp"])
                marks = [hashlib.sha256(text).hexdigest() for text in salted]
                found.loc[chosen, "sha256"] = found.loc[chosen, "stamp"] = marks
                found.loc[chosen, "wrapping"] = _wrapping(replace(layout, span=span))
        return index.with_nulls(found, BULK)

    @property
    def span(self) -> tuple[float, float] | None:
        """Black and white for all of them: round numbers, which new records seldom change."""
        if self.low > self.high:
            return None
        step = 10.0 ** math.floor(math.log10((self.high - self.low) / 4 or 1))
        return math.floor(self.low / step) * step, math.ceil(self.high / step) * step


@dataclass
class RecordScan:
    """Each feature's cell is a JSON list. So is `label`, unless it's absent or spatial."""

    spec: SourceSpec
    reader: foreign.Reader
    kind: Annotation | None  # of label, if a flag or the files' version tells it
    features: Sequence[str]  # that get a column
    _seen: Scanned = field(default_factory=Scanned, init=False)
    _groups: dict[str, dict[tuple[str, str], str]] = field(default_factory=dict, init=False)

    def run(self) -> Scanned:
        seen = self._seen = Scanned()
        columns = dict.fromkeys([*_HELD, *(FEATURE + key for key in self.features)], rows.TEXT)

        def batches() -> Iterator[pa.Table]:
            for file in self.reader.paths:
                with contextlib.closing(self._rows(file)) as found:
                    for batch in map(pd.DataFrame, in_batches(found)):
                        seen.records.append(rows.conform(batch, columns))
                        count = sum(map(len, seen.records))
                        check_rows("the source", count, self.spec.options.limits)
                        yield index.with_nulls(batch, BULK)

        try:
            seen.bulk = self.spec.work.write(BULK, batches())
        except DamageError as error:
            # The records after the damage can't be listed, so it can't pass for one bad row.
            raise DamageError(f"{error}\n  restore that file, or leave it out") from None
        return seen

    def _rows(self, file: str) -> Generator[dict[str, Any], None, None]:
        path, scratch = file, self.spec.locate and self.spec.scratch
        # Neither a compressed file nor an archive's member can be read by offset.
        if storage.stat(file) and (archives.holding(file) or foreign.files.compression_of(file)):
            name = f"{hashlib.sha256(os.fsencode(file)).hexdigest()[:16]}.records"
            path = storage.join(scratch, name) if scratch else ""
        with storage.create(path) if path not in (file, "") else contextlib.nullcontext() as spill:
            for record in self.reader.records(file):
                if spill:
                    spill.write(framing.frame(record.payload))
                yield self._described(record) | self._located(record, path)

    def _described(self, record: foreign.Record) -> dict[str, Any]:
        listed, split = self.reader.listing(record.path), self.reader.split_of(record)
        has_tests = listed and listed.manifest.options.source.test_images
        is_unlabelled = has_tests or not record.roles.label
        row = {
            "image_name": record.name,
            "origin": rows.TEST_IMAGES if split == "test" and is_unlabelled else rows.SOURCE,
            "given_split": names.home(split),
            "group": self._group(record, listed) if listed else "",
        }
        row["label"], row["detail"] = self._label(record, listed)
        if listed and listed.is_extra:  # whose ties the new folds settle anew
            row |= {"origin": OWN_EXTRA, "given_split": ""}
        for key in self.features:
            found = texts(record.features, key)
            dtype = record.features[key].dtype if found else None
            row[FEATURE + key] = json.dumps(found) if dtype == BYTES else f"[{', '.join(found)}]"
            if len(found) > 1:
                self._seen.lists.add(key)
            if dtype == FLOAT:
                self._seen.floats.add(key)
        return row

    def _label(self, record: foreign.Record, listed: Listed | None) -> tuple[str, str]:
        """Its cell, and any detail."""
        key, labels = record.roles.label, record.labels
        if listed and key and not self.reader.hints.label:
            if isinstance(self.kind, Spatial):
                return self.kind.spelled(_own_drawing(record, listed.manifest, listed.shard.split))
            own = listed.manifest.schema.get("label")
            if own and own.shape and not listed.manifest.classes:  # a vector
                return json.dumps([json.dumps(texts(record.features, key))]), ""
        if (stored := record.features.get(key or "")) is None:
            return "", ""
        if listed and record.roles.classes:
            return MULTI_LABEL.cell_of([listed.manifest.class_labels[int(n)] for n in labels]), ""
        if stored.dtype == BYTES and any(map(_BINARY.search, stored.values)):
            raise InputError(
                f"{record.place} has binary data under {key}, not a class's name\n"
                "  name another feature with --label-column, or give --label-kind none; to keep "
                "these, decode them in Python and pass the records to foldpack.write"
            )
        if stored.dtype == FLOAT and len(labels) > 1 and any("." in label for label in labels):
            raise InputError(
                f"{record.place} has several fractions under {key}\n"
                "  a label is classes or one number: give --label-column, or --label-kind none"
            )
        for pair in labels.items() if record.roles.label_text in record.features else ():
            if pair not in self._seen.named:
                self._seen.named[pair] = record.place
        return MULTI_LABEL.cell_of(list(labels)), ""

    def _group(self, record: foreign.Record, listed: Listed) -> str:
        """The group that a version kept together. New folds that ignored it would leak."""
        folder = record.path.removesuffix(f"/{listed.shard.file}")
        if folder not in self._groups:
            known = index.read_index(folder, ("split", "image_name", "group"))
            grouped = known[known["group"] != ""].itertuples(index=False)
            self._groups[folder] = {(split, name): group for split, name, group in grouped}
        return self._groups[folder].get((listed.shard.split, record.name), "")

    def _located(self, record: foreign.Record, path: str) -> dict[str, Any]:
        data, stamp, kind, reason = record.payload, "", "", ""
        try:
            data = layouts.content_from(record.features, record.layout)
            if self.spec.options.images.maps_values and is_rescaled(record.features, record.layout):
                raise InputError(
                    f"{record.place} holds {record.layout.description}, which are read only at 8 "
                    "bits\n  drop --bit-depth and --window, or save the images as 16-bit PNG"
                )
            if record.layout.form == ENCODED:
                identify(data)
            elif _lacks_span(record.layout):
                pixels = layouts.pixels_from(record.features, record.layout)
                stamp = hashlib.sha256(pixels.tobytes()).hexdigest()  # `data` lacks their scale
                if np.isfinite(pixels).all():
                    self._seen.low = min(self._seen.low, float(pixels.min()))
                    self._seen.high = max(self._seen.high, float(pixels.max()))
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


def _own_drawing(record: foreign.Record, manifest: Manifest, split: str) -> Drawing:
    keys = {feature.name: feature.key_in(split) for feature in manifest.schema.features}
    try:
        if not (stored := StoredShapes.of(record.features, manifest, split)):
            raise ValueError("it has no label")
        own = (texts(record.features, keys[name]) for name in ("width", "height", "source_id"))
        width, height, number = (int(found[0]) for found in own)
        if stored.mask is None:
            shapes = _object_shapes(stored, manifest, width * height)
        else:
            ids = regions.from_png(stored.mask)
            labels = {**dict(enumerate(manifest.class_labels)), IGNORED_ID: IGNORED}
            found = {n: regions.of_bitmap(ids == n) for n in np.unique(ids).tolist() if n}
            shapes = [Shape(labels[n], region=regions.spell(runs)) for n, runs in found.items()]
    except (ValueError, LookupError) as error:
        raise DamageError(f"{record.place} is damaged: {error}") from None
    points = manifest.legend.keypoints, manifest.legend.mirrored
    # Whatever EXIF says, what was stored is in the upright image.
    is_relative, background = stored.mask is None, manifest.class_labels[0]
    return Drawing(shapes, is_relative, None, "upright", number, background, *points)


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

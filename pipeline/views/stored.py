"""What a command looks at, and a version's records by their place in its index."""

import functools
import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import pyarrow as pa

from foldpack.planning.queries import Query, numbered, query
from foldpack.planning.work_files import Workspace
from foldpack.records import annotations, storage
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.errors import DamageError
from foldpack.records.format import index
from foldpack.records.format.manifest import Manifest, read_manifest
from foldpack.records.images import BadImage
from foldpack.records.reading import foreign
from foldpack.records.reading.foreign import features_of
from foldpack.records.reading.foreign.layout import Features
from foldpack.records.reading.foreign.roles import declared_roles
from foldpack.records.reading.unpacking import damaged, read_record

COLUMNS = ("image_name", "status", "split", "label", "shard", "offset", "length")
_QUERIED = (*COLUMNS, "height", "width", "duplicate_set", "reject_kind", "reason")
_ROLES = ("image", "label", "name")


@dataclass(frozen=True)
class Shown:
    """An image's file, with all that is drawn or written beside it."""

    image: bytes | BadImage
    name: str = ""
    label: str = ""
    split: str = ""
    shapes: StoredShapes | None = None
    features: Features = field(default_factory=dict)

    def file(self) -> bytes:
        if isinstance(self.image, BadImage):
            raise self.image
        return self.image


class StoredVersion:
    def __init__(self, folder: str) -> None:
        self.folder, self.manifest = folder, (manifest := read_manifest(folder))
        self.annotation = annotations.named(manifest.label_kind)
        self.names = dict(zip(manifest.class_labels, manifest.classes, strict=True))
        self.ids = {label: id_ for id_, label in enumerate(manifest.class_labels)}
        self._work = Workspace()
        self._shards = {shard.file: shard for shard in (*manifest.shards, *manifest.augmented)}
        self._roles = {one.name: declared_roles(manifest, one.name) for one in manifest.splits}
        self.has_images = any(roles.image for roles in self._roles.values())

    @functools.cached_property
    def rows(self) -> Query:
        """The index, numbered as `seq`. `label` says what each record holds."""
        parts = map(index.without_nulls, index.parts(self.folder, _QUERIED, as_stored=True))
        return numbered(self._work.write(pa.schema(map(index.ARROW_SCHEMA.field, _QUERIED)), parts))

    @property
    def records(self) -> Query:
        """The rows that have a record, without the balancing copies."""
        return self.rows.where("status = $written", written=index.WRITTEN)

    def image_sizes(self) -> Counter[tuple[int, int]]:
        """How many records have each width and height, in the order of their first rows."""
        text = "SELECT width, height, count(*) FROM rows GROUP BY ALL ORDER BY min(seq)"
        found = query(text, rows=self.records.where("width > 0")).lines()
        return Counter({(width, height): count for width, height, count in found})

    def class_ids(self, cell: str) -> list[int]:
        """The classes in a cell of the index's column `label`."""
        return [self.ids[label] for label in self.annotation.classes_in(cell) if label in self.ids]

    def caption(self, cell: str) -> str:
        return self.annotation.caption(cell, self.names)

    def read(self, rows: pd.DataFrame) -> Iterator[Shown]:
        """The records of some rows of the index, in their order."""
        each: Iterator[Any] = iter(rows[list(COLUMNS)].itertuples())
        return storage.overlapped(self._read, each, self.folder, lambda row: row.length)

    def _read(self, row: Any) -> Shown:
        where = f"{storage.shown(storage.join(self.folder, row.shard))} at offset {row.offset}"
        if not (shard := self._shards.get(row.shard)):
            raise damaged(self.folder, f"{where}: the index places it outside the shards")
        compression = self.manifest.options.records.compression
        payload = read_record(self.folder, shard, (row.offset, row.length), compression, where)
        features = features_of(payload)
        record = foreign.Record("", 0, row.offset, payload, features, self._roles[shard.split])
        shapes = _shapes(features, self.manifest, shard.split)
        label = self.caption(row.label)
        return Shown(_image(record), row.image_name, label, row.split, shapes, features)


class Subject:
    """Any TFRecord files. Of a version, its shards without the balancing copies."""

    def __init__(self, *asked: str, hints: foreign.Hints | None = None) -> None:
        self.path, *more = paths = [storage.normalise(one) for one in asked]
        version = None
        if more:
            self.path, files = os.path.commonprefix(paths) + "*", foreign.files.find_all(paths)  # noqa: RUF071
        elif folder := foreign.own_version(self.path):
            self.path, version = folder, StoredVersion(folder)
            files = [storage.join(folder, shard.file) for shard in version.manifest.shards]
        else:
            files = foreign.find_files(self.path)
        self.reader = reader = foreign.Reader(files, hints)
        reader.check_keys({f"--{role}-column": getattr(reader.hints, role) for role in _ROLES})
        self.manifest = version.manifest if version else None
        # Flags may ask for other features than the manifest and the index describe.
        self.version = version if reader.hints == foreign.Hints() else None

    def shapes(self, record: foreign.Record) -> StoredShapes | None:
        listed, split = self.reader.listing(record.path), self.reader.split_of(record)
        return _shapes(record.features, listed.manifest if listed else None, split)

    def shown(self, record: foreign.Record) -> Shown:
        shapes, name = self.shapes(record), record.name or f"record {record.number}"
        label = ", ".join(record.labels.values() or dict.fromkeys(shapes.names if shapes else ()))
        return Shown(_image(record), name, label, self.reader.split_of(record), shapes)


def _image(record: foreign.Record) -> bytes | BadImage:
    try:
        return record.image_file()
    except BadImage as error:
        return error


def _shapes(features: Features, manifest: Manifest | None, split: str) -> StoredShapes | None:
    """A record's boxes, masks and keypoints: ours, or under the Object Detection API's keys."""
    if not (manifest and annotations.named(manifest.label_kind).spatial):
        return StoredShapes.of_foreign(features)
    try:
        return StoredShapes.of(features, manifest, split)
    except (ValueError, LookupError) as error:
        raise DamageError(f"a record of {split} has unsound annotations: {error}") from None


def label_order(label: str) -> tuple[float, str]:
    """Numbers come first, by value."""
    is_number = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?", label)
    return (float(label) if is_number else math.inf), label


def shuffled(rows: Query, seed: int = 0) -> Query:
    """Each row's `rank` in a seeded order, and its `turn` among those of its label, from 1."""
    turn = "row_number() OVER (PARTITION BY label ORDER BY rank)"
    text = f"SELECT *, hash(hash(seq, $seed)) AS rank, {turn} AS turn FROM rows"
    return query(text, rows=rows, seed=str(seed))

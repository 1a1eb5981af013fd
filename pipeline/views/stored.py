"""What a command looks at, and a version's records by their place in its index."""

import functools
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldpack.planning.queries import Query, numbered, query
from foldpack.planning.work_files import Workspace
from foldpack.records import annotations, storage
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.errors import DamageError
from foldpack.records.format import index
from foldpack.records.format.example import Values
from foldpack.records.format.manifest import Manifest, read_manifest
from foldpack.records.images import BadImage
from foldpack.records.reading import foreign
from foldpack.records.reading.foreign.reader import features_of
from foldpack.records.reading.foreign.roles import declared_roles
from foldpack.records.reading.payloads import damaged, read_record

COLUMNS = ("image_name", "status", "split", "label", "shard", "offset", "length")
_QUERIED = pa.schema(map(index.ARROW_SCHEMA.field, (*COLUMNS, "height", "width", "duplicate_set")))


@dataclass(frozen=True)
class Subject:
    path: str  # a version's folder, the path as given, or a pattern for several
    reader: foreign.Reader  # of a version's shards without the balancing copies
    manifest: Manifest | None

    @classmethod
    def at(cls, *asked: str, hints: foreign.Hints | None = None) -> "Subject":
        path, *more = paths = [storage.normalise(one) for one in asked]
        if more:
            shown = os.path.commonprefix(paths) + "*"  # noqa: RUF071
            subject = cls(shown, foreign.Reader(foreign.find_all(paths), hints), None)
        elif folder := foreign.own_version(path):
            manifest = read_manifest(folder)
            files = [storage.join(folder, shard.file) for shard in manifest.shards]
            subject = cls(folder, foreign.Reader(files, hints), manifest)
        else:
            subject = cls(path, foreign.Reader(foreign.find_files(path), hints), None)
        given = subject.reader.hints
        keys = {"image": given.image, "label": given.label, "name": given.name}
        subject.reader.check_keys({f"--{role}-column": key for role, key in keys.items()})
        return subject

    @property
    def indexed(self) -> Manifest | None:
        """The manifest, unless flags ask for other features than it and the index describe."""
        return self.manifest if self.reader.hints == foreign.Hints() else None


class StoredVersion:
    def __init__(self, folder: str, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self.annotation = annotations.named(manifest.label_kind)
        self._names = dict(zip(manifest.class_labels, manifest.classes, strict=True))
        self._ids = {label: id_ for id_, label in enumerate(manifest.class_labels)}
        self._work = Workspace()
        self._shards = {shard.file: shard for shard in (*manifest.shards, *manifest.augmented)}

    @functools.cached_property
    def layouts(self) -> dict[str, foreign.ImageLayout]:
        """By split; empty if the records hold no image."""
        found = (
            (s.name, declared_roles(self.manifest, s.name).image) for s in self.manifest.splits
        )
        return {split: layout for split, layout in found if layout}

    @functools.cached_property
    def records(self) -> Query:
        """The index's rows that have a record, without balancing copies, numbered as `seq`.

        `label` says what each record holds.
        """
        parts = index.parts(self.folder, _QUERIED.names, as_stored=True)
        written = (part.filter(pc.equal(part["status"], index.WRITTEN)) for part in parts)
        return numbered(self._work.write(_QUERIED, map(index.without_nulls, written)))

    def image_sizes(self) -> Counter[tuple[int, int]]:
        """How many records have each width and height, in the order of their first rows."""
        text = "SELECT width, height, count(*) FROM rows GROUP BY ALL ORDER BY min(seq)"
        found = query(text, rows=self.records.where("width > 0")).lines()
        return Counter({(width, height): count for width, height, count in found})

    def class_ids(self, cell: str) -> list[int]:
        """The classes in a cell of the index's column `label`."""
        return [
            self._ids[label] for label in self.annotation.classes_in(cell) if label in self._ids
        ]

    def label_text(self, cell: str) -> str:
        return self.annotation.caption(cell, self._names)

    def images(self, chosen: pd.DataFrame) -> Iterator[bytes | BadImage]:
        """The image files of some rows of the index, in their order."""
        return (image for image, _ in self.images_and_payloads(chosen))

    def images_and_shapes(
        self, chosen: pd.DataFrame
    ) -> Iterator[tuple[bytes | BadImage, StoredShapes | None]]:
        found = zip(self.images_and_payloads(chosen), chosen["split"], strict=True)
        for (image, payload), split in found:
            features = features_of(payload) if self.annotation.spatial else {}
            yield image, shapes_in(features, self.manifest, split)

    def images_and_payloads(self, chosen: pd.DataFrame) -> Iterator[tuple[bytes | BadImage, bytes]]:
        places = zip(*(chosen[c].tolist() for c in ("shard", "offset", "length")), strict=True)
        return storage.overlapped(self._image, places, self.folder, lambda place: place[2])

    def _image(self, place: tuple[str, int, int]) -> tuple[bytes | BadImage, bytes]:
        file, offset, length = place
        where = f"{storage.shown(storage.join(self.folder, file))} at offset {offset}"
        if not (shard := self._shards.get(file)):
            raise damaged(self.folder, f"{where}: the index places it outside the shards")
        compression = self.manifest.options.records.compression
        payload = read_record(self.folder, shard, (offset, length), compression, where)
        try:
            return foreign.image_file(payload, self.layouts[shard.split]), payload
        except BadImage as error:
            return error, payload


def shapes_in(
    features: Mapping[str, Values], manifest: Manifest | None, split: str
) -> StoredShapes | None:
    """A record's boxes, masks and keypoints: ours, or under the Object Detection API's keys."""
    if not (manifest and annotations.named(manifest.label_kind).spatial):
        return StoredShapes.of_foreign(features)
    try:
        return StoredShapes.of(features, manifest, split)
    except (ValueError, LookupError) as error:
        raise DamageError(f"a record of {split} has unsound annotations: {error}") from None


def shapes_of(record: foreign.Record, reader: foreign.Reader) -> StoredShapes | None:
    listed = reader.listing(record.path)
    return shapes_in(record.features, listed.manifest if listed else None, reader.split_of(record))


def _ranked(rows: Query, order: npt.NDArray[np.int64]) -> Query:
    """The rows at these places, from 0, each with its `rank` in that list."""
    places = "SELECT *, row_number() OVER (ORDER BY seq) - 1 AS place FROM rows"
    ranks = pa.table({"place": order, "rank": np.arange(len(order))})
    return query(f"FROM ({places}) JOIN ranks USING (place)", rows=rows, ranks=ranks)


def sample(rows: Query, count: int) -> pd.DataFrame:
    """The same rows each time."""
    order = np.random.RandomState(0).permutation(rows.count())[:count]
    return query("FROM rows ORDER BY rank", rows=_ranked(rows, order)).frame()


def in_turns(rows: Query, seed: int) -> Query:
    """Each row's `rank` in a random order, and its `turn` among those of its label, from 1."""
    shuffled = _ranked(rows, np.random.default_rng(seed).permutation(rows.count()))
    turn = "row_number() OVER (PARTITION BY label ORDER BY rank)"
    return query(f"SELECT *, {turn} AS turn FROM shuffled", shuffled=shuffled)

"""A version's records by their place in the index, so that a sample needs no scan."""

import functools
from collections.abc import Iterator, Mapping

import pandas as pd

from foldpack.records import annotations, storage
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.errors import DamageError
from foldpack.records.format import framing
from foldpack.records.format.example import Values
from foldpack.records.format.manifest import Manifest
from foldpack.records.images import BadImage
from foldpack.records.reading import foreign
from foldpack.records.reading.foreign.reader import features_of
from foldpack.records.reading.foreign.roles import declared_roles
from foldpack.records.reading.payloads import damaged

COLUMNS = ("image_name", "status", "split", "label", "shard", "offset", "length")


class StoredVersion:
    def __init__(self, folder: str, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self.annotation = annotations.named(manifest.label_kind)
        self._names = dict(zip(manifest.class_labels, manifest.classes, strict=True))
        self._ids = {label: id_ for id_, label in enumerate(manifest.class_labels)}
        self._shards = {shard.file: shard for shard in (*manifest.shards, *manifest.augmented)}

    @functools.cached_property
    def layouts(self) -> dict[str, foreign.ImageLayout]:
        """By split; empty if the records hold no image."""
        found = (
            (s.name, declared_roles(self.manifest, s.name).image) for s in self.manifest.splits
        )
        return {split: layout for split, layout in found if layout}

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
        path, shard = storage.join(self.folder, file), self._shards.get(file)
        try:
            if not shard or not 0 <= offset < offset + length <= shard.bytes:
                raise DamageError("the index places it outside the shards")
            record = storage.read(path, offset, length)
            payload = framing.unframe(record, self.manifest.options.records.compression)
            return foreign.image_file(payload, self.layouts[shard.split]), payload
        except FileNotFoundError:
            raise damaged(self.folder, f"{storage.shown(path)} is missing") from None
        except DamageError as error:
            where = f"{storage.shown(path)} at offset {offset}"
            raise damaged(self.folder, f"{where}: {error}") from None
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

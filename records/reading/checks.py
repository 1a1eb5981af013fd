"""Checking each file of a version, and each record in it, in one pass over its bytes."""

import hashlib
import io
import itertools
import math
import re
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

from foldpack.records import annotations, images, names, storage
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.errors import DamageError, StorageError
from foldpack.records.format import example, framing, index
from foldpack.records.format.manifest import Feature, Manifest, Shard, SideFile
from foldpack.records.reading import features
from foldpack.records.reading.foreign.files import starts_with_record
from foldpack.records.reading.unpacking import read_record

_Stored = Mapping[str, example.Values]
_SIDES = ("height", "width", "channels")
COLUMNS = ("image_name", "split", "status", "offset", "length", "label")  # of the index
_BLOCK = 2 << 20
_LISTED = 100  # faults of one file; a file that is wrong throughout would give millions
_SHARD_NAME = re.compile(r"\.(tfrec|tfrecords?|records?)(\b|_)", re.IGNORECASE)
_COMPANIONS = (".idx", ".index", ".md5", ".sha256", ".txt", ".json")  # a user's own, of a shard


class Checked(NamedTuple):
    name: str | None  # None if records have no image_name
    ids: tuple[int, ...]  # of its classes, once for each object if it has such


class _Rule:
    """What a feature must hold in the records of one shard."""

    def __init__(self, manifest: Manifest, feature: Feature, split: str, copies: bool) -> None:
        self._key, self._dtype = feature.key_in(split), feature.dtype
        is_mark = manifest.marks_copies(feature)
        self._optional = not copies if is_mark else manifest.may_lack(feature, split)
        # How many values, or what their number must be a multiple of.
        self._count = math.prod(side for side in feature.shape if side is not None)
        self._exact = None not in feature.shape
        self._in_one_string = feature.encoding == features.UINT8

    def check(self, stored: _Stored) -> None:
        key, count = self._key, self._count
        if (found := stored.get(key)) is None:
            if self._optional:
                return
            raise DamageError(f"lacks {key}")
        if found.dtype != self._dtype and found.dtype is not None:
            raise DamageError(f"has {key} as {found.dtype}, not {self._dtype}")
        if self._in_one_string and len(found.values) != 1:
            raise DamageError(f"has {len(found.values)} strings in {key}, not 1")
        length = len(found.values[0] if self._in_one_string else found.values)
        if length != count and (self._exact or not count or length % count):
            wanted = count if self._exact else f"a multiple of {count}"
            raise DamageError(f"has {length} values in {key}, not {wanted}")


class ExampleChecker:
    """Checks the records of one shard. All that doesn't depend on the record is done once."""

    def __init__(self, manifest: Manifest, split: str, copies: bool, decode: bool) -> None:
        listed = manifest.schema.features
        self._manifest, self._split, self._decode = manifest, split, decode
        self._keys = {feature.name: feature.key_in(split) for feature in listed}
        self._known = set(self._keys.values())
        self._rules = [_Rule(manifest, feature, split, copies) for feature in listed]
        name = manifest.schema.get("image_name")
        self._name = name.key_in(split) if name and not name.shape else None
        kind = annotations.named(manifest.label_kind)
        has_ids = manifest.is_labelled(split) and kind.has_classes
        self._label = self._keys["label"] if has_ids else None
        self._spatial = kind.spatial
        converted = manifest.is_converted()
        self._hot = self._keys.get("hotencode") if has_ids and converted else None
        self._sides = [self._keys.get(side) if converted else None for side in _SIDES]
        self._classes = range(len(manifest.classes))
        self._main = manifest.main_image()
        # Looking at an image's bytes copies them, so it's done only where it tells something.
        self._images = [f for f in listed if f.is_image() and (decode or f.encoding == "raw")]

    def check(self, payload: bytes) -> Checked:
        """Raise DamageError with what is wrong, worded to follow the record's place."""
        try:
            stored = example.parse(payload)
        except DamageError:
            raise DamageError("isn't a tf.train.Example") from None
        if not stored.keys() <= self._known:
            raise DamageError(f"has the key {min(stored.keys() - self._known)}, which isn't listed")
        for rule in self._rules:
            rule.check(stored)
        for feature in self._images:
            self._check_image(feature, stored)
        ids = self._class_ids(stored[self._label].values) if self._label else ()
        if self._spatial and self._label:
            ids = self._check_shapes(stored)
        if self._hot and ids != tuple(i for i, hot in enumerate(stored[self._hot].values) if hot):
            raise DamageError(f"has a {self._hot} that doesn't match its {self._label}")
        name = stored[self._name].values[0] if self._name in stored and self._name else None
        if isinstance(name, bytes):
            return Checked(name.decode(errors="replace"), ids)
        return Checked(None if name is None else str(name), ids)

    def _class_ids(self, values: Sequence[Any]) -> tuple[int, ...]:
        for value in values:
            if value not in self._classes:
                raise DamageError(f"has the label {value}, which is no class's id")
        return tuple(sorted(set(map(int, values))))

    def _check_shapes(self, stored: _Stored) -> tuple[int, ...]:
        """Return the class of each object."""
        width, height = (stored[self._keys[side]].values[0] for side in ("width", "height"))
        try:
            shapes = StoredShapes.of(stored, self._manifest, self._split)
            assert shapes
            shapes.check((width, height), self._decode)
        except ValueError as error:
            raise DamageError(f"has unsound annotations: {error}") from None
        return tuple(sorted(shapes.labels.tolist()))

    def _check_image(self, feature: Feature, stored: _Stored) -> None:
        if (key := feature.key_in(self._split)) not in stored:
            return
        data = stored[key].values[0]
        claims = self._claimed_shapes(stored) if feature == self._main else []
        bit_depth = self._manifest.options.images.bit_depth
        if feature.encoding == "raw":
            for claim in ([*claim, 2] if bit_depth == 16 else claim for claim in claims):
                if None not in claim and math.prod(claim) != len(data):
                    raise DamageError(f"has {len(data):,} bytes in {key}, not {_shown(claim)}")
            return
        try:
            shape = images.to_array(data, None, bit_depth).shape
        except images.BadImage as error:
            raise DamageError(f"has an image in {key} that doesn't decode: {error}") from None
        if feature.encoding not in ("image", images.sniff(data)):
            raise DamageError(f"has {images.sniff(data)} in {key}, not {feature.encoding}")
        for claim in claims:
            if any(side not in (None, real) for side, real in zip(claim, shape, strict=True)):
                raise DamageError(f"has an image of {_shown(shape)} in {key}, not {_shown(claim)}")

    def _claimed_shapes(self, stored: _Stored) -> list[list[Any]]:
        """The image's shape by the record and by the manifest, with None for what isn't said."""
        own = [stored[key].values[0] if key else None for key in self._sides]
        width, height = self._manifest.fixed_size() or (own[1], own[0])
        # `write` keeps grey images as they are among colour ones.
        mixed = not self._manifest.is_converted()
        return [own, [height, width, None if mixed else self._manifest.options.images.channels]]


def _shown(shape: Sequence[int | None]) -> str:
    return "×".join("?" if side is None else str(side) for side in shape)


class _Hashed(io.RawIOBase):
    """Hashes what is read through it. Large reads and hashing both let other threads run."""

    def __init__(self, file: BinaryIO, stop: threading.Event) -> None:
        self._file: Any = file
        self._stop = stop
        self.digest = hashlib.sha256()
        self.size = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = 0 if self._stop.is_set() else self._file.readinto(buffer)
        self.digest.update(memoryview(buffer)[:count])
        self.size += count
        return count


@dataclass(frozen=True)
class FileChecker:
    folder: str
    manifest: Manifest
    decode: bool
    stop: threading.Event  # which ends a check early, whose result then means nothing

    def problems(self, listed: Shard | SideFile, rows: pa.Table | None) -> Iterator[str]:
        """`rows` are what the index says of a shard's records, if it can be read."""
        try:
            with storage.open_read(storage.join(self.folder, listed.file)) as file:
                stream = io.BufferedReader(hashed := _Hashed(file, self.stop), _BLOCK)
                if isinstance(listed, Shard):
                    yield from self._in_shard(stream, listed, rows)
                while stream.read(_BLOCK):
                    pass
        except FileNotFoundError:
            yield f"{listed.file} is missing"
        except (OSError, StorageError) as error:
            yield f"{listed.file} can't be read: {error}"
        else:
            if hashed.size != listed.bytes:
                yield miscounted(listed.file, hashed.size, "bytes", listed.bytes)
            elif hashed.digest.hexdigest() != listed.sha256:
                yield f"{listed.file} doesn't have the SHA-256 that the manifest gives"

    def _in_shard(self, stream: BinaryIO, shard: Shard, rows: pa.Table | None) -> Iterator[str]:
        is_copies = shard in self.manifest.augmented
        if is_copies and not names.trains(shard.split):
            yield f"{shard.file} holds balancing copies for {shard.split}, which isn't trained on"
        checker = ExampleChecker(self.manifest, shard.split, is_copies, self.decode)
        compression, damage = self.manifest.options.records.compression, list[DamageError]()
        found, offsets, faults = list[Checked](), [0], 0
        try:
            records = framing.read_records(stream, shard.file, damage.append, compression)
            for number, (offset, payload) in enumerate(records):
                offsets.append(offset + framing.HEADER + len(payload) + framing.FOOTER)
                try:
                    found.append(checker.check(payload))
                except DamageError as error:
                    where = f"{shard.file}: record {number} at offset {offset}"
                    damage.append(DamageError(f"{where} {error}"))
                if damage and (faults := faults + 1) <= _LISTED:
                    yield str(damage[0])
                damage.clear()
        except DamageError as error:
            yield str(error)
            return
        if faults > _LISTED:
            yield f"{shard.file} has {faults - _LISTED:,} more damaged records"
        if len(offsets) - 1 != shard.records:
            yield miscounted(shard.file, len(offsets) - 1, "records", shard.records)
        elif not faults:
            yield from itertools.islice(self._class_counts(shard, found), _LISTED)
            if rows is not None and len(rows) == shard.records:
                yield from self._disagreements(shard, found, offsets, rows.to_pydict())

    def _class_counts(self, shard: Shard, records: list[Checked]) -> Iterator[str]:
        found: Counter[int] = Counter()
        for ids, count in Counter(record.ids for record in records).items():
            found.update(dict.fromkeys(ids, count))
        for id_ in sorted(found.keys() | shard.class_counts.keys()):
            if found[id_] != (listed := shard.class_counts.get(id_, 0)):
                what = f"records of class {self.manifest.classes[id_]}"
                yield miscounted(shard.file, found[id_], what, listed)

    def _disagreements(
        self, shard: Shard, records: list[Checked], offsets: list[int], rows: dict[str, list[Any]]
    ) -> Iterator[str]:
        manifest, kind = self.manifest, annotations.named(self.manifest.label_kind)
        compression = manifest.options.records.compression
        places = self._compressed_offsets(shard, rows["length"]) if compression else offsets
        status = index.AUGMENTED if shard in manifest.augmented else index.WRITTEN
        named = zip(records, rows["image_name"], strict=True)
        truth: dict[str, list[Any]] = {
            "image_name": [listed if own is None else own for (own, _), listed in named],
            "split": [shard.split] * shard.records,
            "status": [status] * shard.records,
            "offset": places[:-1],
            "length": [end - start for start, end in itertools.pairwise(places)],
        }
        if any(labels := {record.ids for record in records}):
            classes = manifest.class_labels
            cells = {ids: kind.cell_of(sorted(classes[id_] for id_ in ids)) for ids in labels}
            truth["label"] = [cells[record.ids] for record in records]
        for column, real in truth.items():
            if rows[column] != real:
                first, *others = (n for n in range(shard.records) if rows[column][n] != real[n])
                more = f", and is wrong for {len(others):,} more" if others else ""
                yield (
                    f"{shard.file}: record {first} at offset {offsets[first]} has the {column} "
                    f"{real[first]}, but {names.INDEX} says {rows[column][first]}{more}"
                )

    def _compressed_offsets(self, shard: Shard, listed: list[int | None]) -> list[int]:
        """A scan sees only decompressed offsets, so follow the index's lengths to the last."""
        lengths = [max(length or 0, 0) for length in listed]
        offsets = list(itertools.accumulate(lengths, initial=10))  # after the gzip header
        try:
            read_record(self.folder, shard, (offsets[-2], lengths[-1]), "gzip", shard.file)
        except DamageError:
            offsets[-1] = offsets[-2] - 1  # no length matches this, so the last row is reported
        return offsets


def miscounted(file: str, found: int, what: str, listed: int) -> str:
    return f"{file} has {found:,} {what}, and the manifest says {listed:,}"


def stray_shards(folder: str, manifest: Manifest) -> Iterator[str]:
    """Look where a glob for shards would: in the version's folder, and those within it."""
    listed = {file.file for file in manifest.files}
    for inner in ("", *(f"{name}/" for name in names.SHARD_FOLDERS)):
        for name in storage.children(storage.join(folder, inner).rstrip("/")).files:
            # A glob skips hidden files, such as the ._ companions that macOS leaves on copying.
            if name.startswith(".") or (file := inner + name) in listed or file == names.MANIFEST:
                continue
            named = _SHARD_NAME.search(name) and not name.endswith(_COMPANIONS)
            if named or _holds_records(storage.join(folder, file)):
                yield f"{file} is a stray shard: the manifest doesn't list it"


def _holds_records(path: str) -> bool:
    try:
        return bool(storage.stat(path)) and starts_with_record(path)
    except (FileNotFoundError, StorageError):
        return False

"""Checking each file of a version in one pass over its bytes, and looking for stray shards."""

import hashlib
import io
import itertools
import re
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import pyarrow as pa

from foldpack.records import annotations, names, storage
from foldpack.records.errors import DamageError, StorageError
from foldpack.records.format import framing, index
from foldpack.records.format.manifest import Manifest, Shard, SideFile
from foldpack.records.reading.checks.examples import Checked, ExampleChecker
from foldpack.records.reading.foreign.files import starts_with_record
from foldpack.records.reading.payloads import read_record

COLUMNS = ("image_name", "split", "status", "offset", "length", "label")  # of the index
_BLOCK = 2 << 20
_LISTED = 100  # faults of one file; a file that is wrong throughout would give millions
_SHARD_NAME = re.compile(r"\.(tfrec|tfrecords?|records?)(\b|_)", re.IGNORECASE)
_COMPANIONS = (".idx", ".index", ".md5", ".sha256", ".txt", ".json")  # a user's own, of a shard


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

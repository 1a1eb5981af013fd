"""Checking each file of a version in one pass over its bytes, and looking for stray shards."""

import gzip
import hashlib
import io
import re
import threading
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from foldpack.records import names, storage
from foldpack.records.errors import DamageError, StorageError
from foldpack.records.format import framing
from foldpack.records.format.manifest import Manifest, Shard, SideFile
from foldpack.records.reading.checks.examples import ExampleChecker
from foldpack.records.reading.foreign.files import starts_with_record
from foldpack.records.reading.payloads import GZIP_FAULTS

_BLOCK = 2 << 20
_LISTED = 100  # faults of one file; a file that is wrong throughout would give millions
_SHARD_NAME = re.compile(r"\.(tfrec|tfrecords?|records?)(\b|_)", re.IGNORECASE)
_COMPANIONS = (".idx", ".index", ".md5", ".sha256", ".txt", ".json")  # a user's own, of a shard


@dataclass
class FileCheck:
    """What a file turned out to hold."""

    problems: list[str] = field(default_factory=list)
    unlisted: int = 0
    readable: bool = False  # every record was read and fits the schema
    names: list[str | None] = field(default_factory=list)
    ids: list[tuple[int, ...]] = field(default_factory=list)
    offsets: "array[int]" = field(default_factory=lambda: array("q"))  # and then the end

    def add(self, problem: object) -> None:
        if len(self.problems) < _LISTED:
            self.problems.append(str(problem))
        else:
            self.unlisted += 1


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


def scan_file(
    folder: str, manifest: Manifest, listed: Shard | SideFile, decode: bool, stop: threading.Event
) -> FileCheck:
    """Setting `stop` ends the scan early, and its result then means nothing."""
    scan = FileCheck()
    path = storage.join(folder, listed.file)
    try:
        with storage.open_read(path) as file:
            hashed = _Hashed(file, stop)
            stream = io.BufferedReader(hashed, _BLOCK)
            if isinstance(listed, Shard):
                _scan_records(stream, manifest, listed, decode, scan)
            while stream.read(_BLOCK):
                pass
    except FileNotFoundError:
        return FileCheck([f"{listed.file} is missing"])
    except (OSError, StorageError) as error:
        return FileCheck([*scan.problems, f"{listed.file} can't be read: {error}"])
    if scan.unlisted:
        scan.problems.append(f"{listed.file} has {scan.unlisted:,} more damaged records")
    if hashed.size != listed.bytes:
        scan.problems.append(
            f"{listed.file} has {hashed.size:,} bytes, and the manifest says {listed.bytes:,}"
        )
    elif hashed.digest.hexdigest() != listed.sha256:
        scan.problems.append(f"{listed.file} doesn't have the SHA-256 that the manifest gives")
    return scan


def _scan_records(
    stream: io.BufferedIOBase, manifest: Manifest, shard: Shard, decode: bool, scan: FileCheck
) -> None:
    checker = ExampleChecker(manifest, shard.split, shard in manifest.augmented, decode)
    if manifest.options.records.compression:
        stream = gzip.GzipFile(fileobj=stream, mode="rb")
    damage: list[DamageError] = []
    distinct: dict[tuple[int, ...], tuple[int, ...]] = {}  # one tuple per label, not per record
    count = end = 0
    try:
        for offset, payload in framing.read_records(stream, shard.file, damage.append):
            if damage:
                scan.add(damage.pop())
            else:
                try:
                    name, ids = checker.check(payload)
                    scan.names.append(name)
                    scan.ids.append(distinct.setdefault(ids, ids))
                    scan.offsets.append(offset)
                except DamageError as error:
                    scan.add(f"{shard.file}: record {count} at offset {offset} {error}")
            count += 1
            end = offset + framing.HEADER + len(payload) + framing.FOOTER
    except DamageError as error:
        scan.problems.append(str(error))
        return
    except GZIP_FAULTS as error:
        scan.problems.append(
            f"{shard.file}: record {count} at offset {end} doesn't decompress: {error}"
        )
        return
    scan.offsets.append(end)
    if count != shard.records:
        scan.problems.append(
            f"{shard.file} has {count:,} records, and the manifest says {shard.records:,}"
        )
    scan.readable = not scan.problems
    if scan.readable:
        _check_class_counts(manifest, shard, scan)


def _check_class_counts(manifest: Manifest, shard: Shard, scan: FileCheck) -> None:
    found: Counter[int] = Counter()
    for ids, records in Counter(scan.ids).items():
        found.update(dict.fromkeys(ids, records))
    for id_ in sorted(found.keys() | shard.class_counts.keys()):
        if found[id_] != (listed := shard.class_counts.get(id_, 0)):
            scan.add(
                f"{shard.file} has {found[id_]:,} records of class {manifest.classes[id_]}, "
                f"and the manifest says {listed:,}"
            )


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

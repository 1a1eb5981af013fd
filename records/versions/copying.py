"""Copying versions between disks and buckets, so that the copy can be read and refreshed."""

import hashlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass

from foldpack.records import names, storage
from foldpack.records.errors import ConflictError, DamageError, InputError
from foldpack.records.format.manifest import Manifest, Shard, SideFile
from foldpack.records.versions import commit, finding, tags

_FILES_AT_ONCE = 8
_BLOCK = 1 << 20

File = Shard | SideFile


@dataclass(frozen=True)
class Copied:
    """What became of one version's files, the manifest apart."""

    version: int
    path: str
    sent: int
    sent_bytes: int
    linked: int  # to an equal file of an earlier version at the destination
    skipped: int


@dataclass(frozen=True)
class _Version:
    source: str
    target: commit.Target
    manifest: Manifest
    manifest_bytes: bytes


class Copy:
    """A copy of an output's versions, or of one version, into another output folder."""

    def __init__(self, source: str, destination: str) -> None:
        self._versions = [_version(folder, source, destination) for folder in _folders(source)]
        self._tags, self._destination = tags.read(source), destination
        self._placed: dict[str, str] = {}  # SHA-256 -> a sound file at the destination
        self._stopped = threading.Event()

    @property
    def size(self) -> int:
        return sum(file.bytes for version in self._versions for file in version.manifest.files)

    def run(self, advance: Callable[[int], object] = lambda _: None) -> Iterator[Copied]:
        """Copy the versions, oldest first, telling `advance` the size of each finished file."""
        for version in self._versions:
            _check_place(version)
        for version in self._versions:
            yield self._copy_version(version, advance)
        for name, number in self._tags.items():
            tags.put(self._destination, name, number)

    def _copy_version(self, version: _Version, advance: Callable[[int], object]) -> Copied:
        folder = version.target.folder
        published = finding.is_version(folder)
        if not published:
            # Take the number as the version's own run did, so that no rival writes in its folder.
            commit.claim(version.target, {})
            commit.is_committed(version.target)
        found = {file.path: file for file in storage.walk(folder)}
        storage.each(storage.delete, (path for path in found if _is_partial(path, version)))
        files: Counter[str] = Counter()
        sent_bytes = 0
        with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
            try:
                jobs = {
                    pool.submit(self._place, version, f, found): f for f in version.manifest.files
                }
                for job in as_completed(jobs):
                    files[job.result()] += 1
                    sent_bytes += jobs[job].bytes if job.result() == "sent" else 0
                    advance(jobs[job].bytes)
            except BaseException:
                self._stopped.set()
                pool.shutdown(cancel_futures=True)
                raise
        if not published:
            _publish(version)
        self._placed |= {f.sha256: storage.join(folder, f.file) for f in version.manifest.files}
        number = version.target.version
        return Copied(number, folder, files["sent"], sent_bytes, files["linked"], files["skipped"])

    def _place(self, version: _Version, file: File, found: dict[str, storage.FileInfo]) -> str:
        source = storage.join(version.source, file.file)
        target = storage.join(version.target.folder, file.file)
        if target in found:
            if self._is_sound(found[target], file, source):
                return "skipped"
        elif twin := self._placed.get(file.sha256):
            storage.link_new(twin, target)
            return "linked"
        digest = hashlib.sha256()
        with storage.create(target) as upload:
            for block in self._blocks(source):
                digest.update(block)
                upload.write(block)
            if digest.hexdigest() != file.sha256:
                raise _damaged(source, "doesn't match its checksum in the manifest")
        return "sent"

    def _is_sound(self, there: storage.FileInfo, file: File, source: str) -> bool:
        if there.size != file.bytes:
            return False
        if there.checksum:  # a bucket's own record of the content saves a download
            original = storage.stat(source)
            known = original.checksum if original else ""
            return there.checksum == (known or storage.checksum(self._blocks(source)))
        digest = hashlib.sha256()
        for block in self._blocks(there.path):
            digest.update(block)
        return digest.hexdigest() == file.sha256

    def _blocks(self, path: str) -> Iterator[bytes]:
        try:
            stream = storage.open_read(path)
        except FileNotFoundError:
            raise _damaged(path, "is missing") from None
        with stream:
            while block := stream.read(_BLOCK):
                if self._stopped.is_set():
                    raise InterruptedError
                yield block


def _damaged(path: str, fault: str) -> DamageError:
    return DamageError(
        f"{storage.shown(path)} {fault}, so its version wasn't copied\n"
        "  restore the file, or copy another version"
    )


def _folders(source: str) -> list[str]:
    meant = finding.require_version(source)
    versions = [] if meant == source else finding.list_versions(source)
    return [finding.version_folder(source, number) for number in versions] or [meant]


def _version(folder: str, source: str, destination: str) -> _Version:
    path = storage.join(folder, names.MANIFEST)
    data = storage.read(path)
    manifest = Manifest.from_bytes(data, storage.shown(path))
    number = manifest.version if folder == source else names.version_number(storage.name(folder))
    output = destination
    if (named := names.version_number(storage.name(destination))) is not None:
        output = storage.parent(destination)
        if folder != source or named != number:
            raise InputError(
                f"{storage.shown(destination)} is named like a version, and a copy keeps its "
                f"own number\n  give the folder that versions go in: {storage.shown(output)}"
            )
    target = commit.Target(output, number or manifest.version, manifest.parent, manifest.run)
    if storage.is_inside(target.folder, folder):
        raise InputError(f"can't copy {storage.shown(folder)} into itself: give another folder")
    return _Version(folder, target, manifest, data)


def _is_partial(path: str, version: _Version) -> bool:
    """Whether a killed copy left this, while it wrote one of the version's files."""
    if not path.endswith(storage.PARTIAL):
        return False
    name = storage.relative(path, version.target.folder).rsplit(".", 2)[0]
    return name == names.MANIFEST or any(name == file.file for file in version.manifest.files)


def _taken(version: _Version) -> InputError:
    return InputError(
        f"{storage.shown(version.target.folder)} belongs to a different version than "
        f"{storage.shown(version.source)}\n  a version never changes: copy to another folder"
    )


def _check_place(version: _Version) -> None:
    target = version.target
    if finding.is_version(target.output):
        raise InputError(
            f"{storage.shown(target.output)} is a version: give a folder that versions go in"
        )
    if finding.is_version(target.folder):
        if storage.read(storage.join(target.folder, names.MANIFEST)) != version.manifest_bytes:
            raise _taken(version)
        return
    try:
        commit.is_committed(target)
    except ConflictError:
        raise _taken(version) from None
    listed = {storage.join(target.folder, file.file) for file in version.manifest.files}
    for file in storage.walk(target.folder):
        if file.path not in listed and not _is_partial(file.path, version):
            raise InputError(
                f"{storage.shown(file.path)} isn't part of {storage.shown(version.source)}\n"
                "  move it away, or copy to another folder"
            )


def _publish(version: _Version) -> None:
    folder = version.target.folder
    for inner in {storage.parent(storage.join(folder, f.file)) for f in version.manifest.files}:
        storage.flush_folder(inner)
    storage.write_new(storage.join(folder, names.MANIFEST), version.manifest_bytes)
    storage.flush_folder(folder)
    storage.flush_folder(version.target.output)

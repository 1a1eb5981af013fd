"""Copying versions between disks and buckets, so that the copy can be read and refreshed."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from foldpack.records import cores, names, storage
from foldpack.records.errors import DamageError, InputError
from foldpack.records.format.framing import ShardWriter
from foldpack.records.format.manifest import Manifest, Shard, SideFile
from foldpack.records.versions import commit, finding

_FILES_AT_ONCE = 8


@dataclass(frozen=True)
class Copied:
    """What became of one version's files, the manifest apart."""

    version: int
    path: str
    sent: int = 0
    sent_bytes: int = 0
    linked: int = 0  # to an equal file of an earlier version at the destination
    skipped: int = 0


class Copy:
    """A copy of an output's versions, or of one version, into another output folder."""

    def __init__(self, source: str, destination: str) -> None:
        meant = finding.require_version(source)
        numbers = [] if meant == source else finding.list_versions(source)
        folders = [finding.version_folder(source, number) for number in numbers] or [meant]
        self._versions = [_VersionCopy(one, one == source, destination) for one in folders]
        self._tags, self._destination = finding.read_tags(source), destination
        self.size = sum(file.bytes for version in self._versions for file in version.files)

    def run(self, advance: Callable[[int], object] = lambda _: None) -> Iterator[Copied]:
        """Copy the versions, oldest first, telling `advance` the size of each finished file."""
        for version in self._versions:
            version.check_place()
        twins: dict[str, str] = {}
        for version in self._versions:
            yield version.run(twins, advance)
        for name, number in self._tags.items():
            finding.put_tag(self._destination, name, number)


class _VersionCopy:
    def __init__(self, source: str, is_alone: bool, output: str) -> None:
        self._manifest = storage.read(path := storage.join(source, names.MANIFEST))
        manifest = Manifest.from_bytes(self._manifest, storage.shown(path))
        number = (not is_alone and names.version_number(storage.name(source))) or manifest.version
        if (named := names.version_number(storage.name(output))) is not None:
            if not is_alone or named != number:
                raise InputError(
                    f"{storage.shown(output)} is named like a version, and a copy keeps its own "
                    "number\n  give the folder that versions go in: "
                    f"{storage.shown(storage.parent(output))}"
                )
            output = storage.parent(output)
        self._target = commit.Target(output, number, manifest.parent, manifest.run)
        self._source, self._folder, self.files = source, self._target.folder, manifest.files
        self._paths = {storage.join(self._folder, file.file) for file in self.files}
        self._manifest_path = storage.join(self._folder, names.MANIFEST)
        self._stop = threading.Event()
        if storage.is_inside(self._folder, source):
            raise InputError(f"can't copy {storage.shown(source)} into itself: give another folder")

    def check_place(self) -> None:
        if finding.is_version(output := self._target.output):
            raise InputError(
                f"{storage.shown(output)} is a version: give a folder that versions go in"
            )
        if is_published := finding.is_version(self._folder):
            is_taken = storage.read(self._manifest_path) != self._manifest
        else:
            is_taken = commit.committed_by(self._target) not in (None, self._target.run)
        if is_taken:
            raise InputError(
                f"{storage.shown(self._folder)} belongs to a different version than "
                f"{storage.shown(self._source)}\n  a version never changes: copy to another folder"
            )
        for path in () if is_published else (file.path for file in storage.walk(self._folder)):
            if path not in self._paths and not self._is_partial(path):
                raise InputError(
                    f"{storage.shown(path)} isn't part of {storage.shown(self._source)}\n"
                    "  move it away, or copy to another folder"
                )

    def _is_partial(self, path: str) -> bool:
        """Whether a killed copy left this, while it wrote one of the version's files."""
        whole = path.rsplit(".", 2)[0] if path.endswith(storage.PARTIAL) else None
        return whole in self._paths or whole == self._manifest_path

    def run(self, twins: dict[str, str], advance: Callable[[int], object]) -> Copied:
        """`twins` has the sound files at the destination, by SHA-256, and gains this version's."""
        if not (is_published := finding.is_version(self._folder)):
            # Take the number as the version's own run did, so that no rival writes in its folder.
            commit.claim(self._target, {})
            commit.is_committed(self._target)
        found = {file.path: file for file in storage.walk(self._folder)}
        storage.each(storage.delete, filter(self._is_partial, found))
        place, counts = partial(self._place, found, twins), Counter[str]()
        fates = cores.mapped(place, self.files, _FILES_AT_ONCE, stop=self._stop)
        for file, fate in zip(self.files, fates, strict=True):
            counts.update({fate: 1, "sent_bytes": file.bytes if fate == "sent" else 0})
            advance(file.bytes)
        if not is_published:
            storage.flush_names(self._paths)
            storage.write_new(self._manifest_path, self._manifest)
            storage.flush_names([self._manifest_path, self._folder])
        twins |= {file.sha256: storage.join(self._folder, file.file) for file in self.files}
        return Copied(self._target.version, self._folder, **counts)

    def _place(
        self, found: dict[str, storage.FileInfo], twins: dict[str, str], file: Shard | SideFile
    ) -> str:
        source, target = (storage.join(one, file.file) for one in (self._source, self._folder))
        if target not in found and (twin := twins.get(file.sha256)):
            storage.link_new(twin, target)
            return "linked"
        try:
            if target in found and _is_sound(found[target], file, source):
                return "skipped"
            with ShardWriter(target) as writer:
                for block in storage.blocks(source):
                    if self._stop.is_set():
                        raise InterruptedError
                    writer.write(block)
                if writer.sha256 != file.sha256:
                    raise _damaged(source, "doesn't match its checksum in the manifest")
        except FileNotFoundError:
            raise _damaged(source, "is missing") from None
        return "sent"


def _is_sound(there: storage.FileInfo, file: Shard | SideFile, source: str) -> bool:
    if there.size != file.bytes:
        return False
    if not there.checksum:  # a bucket's own record of the content, which saves a download
        return storage.sha256(there.path) == file.sha256
    known = (original := storage.stat(source)) and original.checksum
    return there.checksum == (known or storage.Crc32c(storage.blocks(source)).text)


def _damaged(path: str, fault: str) -> DamageError:
    return DamageError(
        f"{storage.shown(path)} {fault}, so its version wasn't copied\n"
        "  restore the file, or copy another version"
    )

"""Zip and tar archives as folders: data.zip/cat/1.jpg is a member of data.zip, wherever that is."""

import contextlib
import hashlib
import io
import json
import posixpath
import re
import tarfile
import tempfile
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import BinaryIO

from foldpack.records.errors import DamageError, InputError
from foldpack.records.storage.archives import tars, zips
from foldpack.records.storage.archives.member import Member, MovedError, SplitError
from foldpack.records.storage.disk import PARTIAL
from foldpack.records.storage.paths import join, relative, shown, store_of
from foldpack.records.storage.store import FileInfo, Listing, Unusable, Upload, missing, open_ranges
from foldpack.records.temporary import temporary_folder

EXTENSIONS = r"zip|tar|tgz|tbz2?|txz|tar\.(?:gz|bz2|xz)"
SUFFIX = re.compile(rf"\.(?:{EXTENSIONS})(?=/|\Z)", re.IGNORECASE)
LEAVES = "its name leads out of the archive"
REPLACED = "a later member of the archive has its name, and is read in its place"
_FORMATS = {"zip": zips, "tar": tars}
_FAULTS = (*zips.FAULTS, *tars.FAULTS)
_LEAVING = re.compile(r"/|[A-Za-z]:/|(.*/)?\.\.(/|\Z)", re.DOTALL)
MAY_BE_A_MEMBER = rf"(?i)\.(?:{EXTENSIONS})/"  # a pattern for Arrow, to try on many paths
_opened: dict[str, "Archive"] = {}  # so that a process reads each directory once


class Directory:
    """An archive's members, by the names that unpacking would give them."""

    def __init__(self, members: list[Member], container: str) -> None:
        self.container = container  # the file with the members' ranges: the archive, or its stage
        self.members: dict[str, Member] = {}
        self.strays: list[Member] = []  # whose names lead out of the archive
        self.folders: dict[str, set[str]] = defaultdict(set)
        # In their order, with those that a later one of the same name would replace.
        self.entries = [m._replace(fault=LEAVES) if _LEAVING.match(m.name) else m for m in members]
        replaced: Counter[str] = Counter()
        for member in self.entries:
            if member.fault == LEAVES:
                self.strays.append(member)
                continue
            if earlier := self.members.get(name := posixpath.normpath(member.name)):
                replaced[name] += 1
                self._add(f"{name} (replaced {replaced[name]})", earlier._replace(fault=REPLACED))
            self._add(name, member)

    def _add(self, name: str, member: Member) -> None:
        self.members[name] = member
        while name:
            name, _, last = name.rpartition("/")
            if last in self.folders[name]:
                break
            self.folders[name].add(last)


class Archive:
    """A read-only store, whose paths go on from the archive's own: that is its top folder."""

    def __init__(self, file: FileInfo) -> None:
        self.file, self.path = file, file.path
        self.is_zip = file.path.lower().endswith(".zip")
        self._directory: Directory | None = None
        self._staged_as: tuple[str | None, float] | None = None
        self._lock = threading.Lock()

    @property
    def directory(self) -> Directory:
        return self._directory or self.stage(None, float("inf"))

    def is_current(self, file: FileInfo) -> bool:
        """A run's stage is deleted when the run ends."""
        container = self._directory.container if self._directory else self.path
        has_stage = container == self.path or store_of(container).stat(container) is not None
        return file == self.file and has_stage

    @cached_property
    def _temporary(self) -> "tempfile.TemporaryDirectory[str]":
        return temporary_folder()

    def stage(self, folder: str | None, largest: float) -> Directory:
        """Go through a tar once for all the processes that share a folder. None: for this one.

        A compressed tar's members are copied there, apart from those of over `largest` bytes.
        """
        with self._lock:
            if self.is_zip and not self._directory:
                self._directory = Directory(self._listed(zips.members), self.path)
            if not self._directory or (not self.is_zip and self._staged_as != (folder, largest)):
                self._directory = self._tar_directory(folder or self._temporary.name, largest)
                self._staged_as = folder, largest
            return self._directory

    def _tar_directory(self, folder: str, largest: float) -> Directory:
        key = hashlib.sha256(repr((self.file[:3], largest)).encode()).hexdigest()[:24]
        # Named as unfinished files are, so that a run that fails clears them away.
        listed, staged = (join(folder, f"{key}.{kind}{PARTIAL}") for kind in ("json", "members"))
        store = store_of(folder)
        if store.stat(listed):
            container, rows = json.loads(store.read(listed, 0, None))
            return Directory(list(map(Member._make, rows)), container)
        container = self.path
        with contextlib.ExitStack() as stack:

            def stage() -> Upload:
                nonlocal container
                return stack.enter_context(store.create(container := staged))

            members = partial(tars.members, stamp=self.file.stamp, stage=stage, largest=largest)
            found = self._listed(members)
        with store.create(listed) as upload:
            upload.write(json.dumps([container, found]).encode())
        return Directory(found, container)

    def _listed(self, members: Callable[[BinaryIO], Iterator[Member]]) -> list[Member]:
        with store_of(self.path).open_read(self.path) as stream:
            try:
                return list(members(stream))
            except SplitError:
                raise InputError(
                    f"{shown(self.path)} is one part of a split zip\n"
                    f"  join the parts: zip -s 0 {shown(self.path)} --out whole.zip"
                ) from None
            except (*_FAULTS, OSError, ValueError) as error:  # bz2 raises a bare OSError
                cause = str(error).partition(":\n")[0]
                raise InputError(
                    f"{shown(self.path)} is cut short or damaged, or isn't an archive ({cause})\n"
                    "  if it's still being written, wait; otherwise fetch or pack it again"
                ) from None

    def is_one_packed_file(self) -> bool:
        """Such as train.csv.zip, which stands for its one file as train.csv.gz does."""
        try:
            members = self.directory.members if self.is_zip else {}
        except InputError as error:
            if isinstance(error.__context__, SplitError):
                raise
            return True  # whoever reads the file finds what it really is
        names = [name for name in members if not name.startswith("__MACOSX")]
        return len(names) == 1 and not SUFFIX.search(posixpath.basename(names[0]))

    def stat(self, path: str) -> FileInfo | None:
        if path == self.path:
            return self.file if self.is_one_packed_file() else None
        member = self.directory.members.get(relative(path, self.path))
        if not member or member.fault:
            return None
        return FileInfo(path, member.size, member.stamp, "", self.file.modified)

    def is_folder(self, path: str) -> bool:
        return path == self.path or relative(path, self.path) in self.directory.folders

    def children(self, folder: str) -> Listing:
        directory, inner = self.directory, relative(folder, self.path)
        for nested in SUFFIX.finditer(inner):
            if (name := inner[: nested.end()]) in directory.members:
                raise InputError(
                    f"{name} is an archive inside an archive\n  unpack {shown(self.path)} first"
                )
        folders, files = [], []
        strays = directory.strays if folder == self.path else []
        unusable = [Unusable(join(folder, stray.name), stray.fault) for stray in strays]
        for name in sorted(directory.folders.get(inner, ())):
            if (full := posixpath.join(inner, name)) in directory.folders:
                folders.append(name)
            if member := directory.members.get(full):
                if member.fault:
                    unusable.append(Unusable(join(folder, name), member.fault))
                else:
                    files.append(name)
        return Listing(folders, files, tuple(sorted(unusable)))

    def walk(self, folder: str, enter: Callable[[str], bool]) -> Iterator[FileInfo | Unusable]:
        pending = [folder]
        while pending:
            listing = self.children(folder := pending.pop())
            yield from filter(None, (self.stat(join(folder, name)) for name in listing.files))
            yield from listing.unusable
            pending += filter(enter, (join(folder, name) for name in listing.folders))

    def read(self, path: str, offset: int, length: int | None) -> bytes:
        with self.open_read(path) as stream:
            stream.seek(offset)
            return stream.read(-1 if length is None else length)

    def open_read(self, path: str) -> BinaryIO:
        directory, name = self.directory, relative(path, self.path)
        strays = (stray for stray in directory.strays if stray.name == name)
        if not (member := directory.members.get(name) or next(strays, None)):
            raise missing(path)
        if member.fault or member.offset < 0:
            too_large = "it unpacks to more than the limit; --max-file-size raises it"
            raise Unusable(path, member.fault or too_large).error()
        store, (kind, _, detail) = store_of(directory.container), member.packing.partition(":")
        tail = _FORMATS[kind].TAIL if kind else b""

        def packed(start: int, count: int) -> bytes:
            wanted = max(0, min(count, member.length - start))
            data = store.read(directory.container, member.offset + start, wanted)
            if len(data) < wanted:
                raise changed(self.path)
            return data + tail[max(0, start - member.length) :][: count - wanted]

        stream = open_ranges(path, member.length + len(tail), packed)
        if not kind:
            return stream
        with _explained(self.path, path):
            content = _FORMATS[kind].open_member(stream, detail, member.size)

        def unpacked(start: int, count: int) -> bytes:
            with _explained(self.path, path):
                content.seek(start)
                return bytes(content.read(count))

        return open_ranges(path, member.size, unpacked)


def unpack(data: bytes, packing: str, size: int, archive: str) -> bytes:
    """A member's content, from its range alone: a worker needs no directory."""
    kind, _, detail = packing.partition(":")
    with _explained(archive, archive):
        stream = io.BytesIO(data + _FORMATS[kind].TAIL)
        return bytes(_FORMATS[kind].open_member(stream, detail, size).read(size))


def changed(archive: str) -> DamageError:
    return DamageError(
        f"{shown(archive)} changed while it was being read, or is damaged\n"
        "  run again; if that doesn't help, fetch or pack it again"
    )


@contextlib.contextmanager
def _explained(archive: str, path: str) -> Iterator[None]:
    try:
        yield
    except (MovedError, tarfile.TarError):
        raise changed(archive) from None
    except _FAULTS:
        reason = "it doesn't unpack to the size and checksum that the archive gives for it"
        raise Unusable(path, reason).error() from None


def holding(path: str) -> Archive | None:
    """The archive that a path is, or goes on through. A folder may have such a name too."""
    for suffix in SUFFIX.finditer(path):
        if file := store_of(path).stat(name := path[: suffix.end()]):
            if name not in _opened or not _opened[name].is_current(file):
                _opened[name] = Archive(file)
            return _opened[name]
    return None

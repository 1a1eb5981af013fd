"""Publishing a version without a lock.

A run writes only new files under OUT/_work/vNNNN/, which stay there, unchanged, until that
version is out. It then creates OUT/_commits/vNNNN.json if no other run has: that one step
decides a race. Anyone can finish a commit from its file, so a crash after it loses nothing.

A run that finds nothing to publish leaves a verdict instead, for its sink and its launcher.
Without one, a job that was lost or never started would look like one that found no change.
"""

import contextlib
import json
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from foldpack.records import names, storage
from foldpack.records.errors import ConflictError, DamageError, InputError, StorageError
from foldpack.records.format.manifest import Manifest
from foldpack.records.versions import finding

WORK, _COMMITS = "_work", "_commits"
_VERDICTS = f"{WORK}/unchanged"
_STALE_SECONDS = 7 * 24 * 3600
_VERDICT_SECONDS = 24 * 3600  # a scheduled job has no launcher to take its verdict away


@dataclass(frozen=True)
class Target:
    """The version that one run means to publish."""

    output: str
    version: int
    parent: int | None
    run: str
    recovered: bool = False  # the parent was a dead run's commit, which this run finished

    @property
    def folder(self) -> str:
        return finding.version_folder(self.output, self.version)

    @property
    def parent_folder(self) -> str | None:
        return None if self.parent is None else finding.version_folder(self.output, self.parent)

    @property
    def work(self) -> str:
        return storage.join(self.output, WORK, names.version_name(self.version))

    def scratch(self, stem: str) -> str:
        """A path under `work` that no other attempt, of this run or another, will use."""
        return storage.join(self.work, f"{stem}.{self.run}-{uuid.uuid4().hex[:8]}")


class _Commit(msgspec.Struct):
    version: int = 0
    parent: int | None = None
    run: str = ""
    files: dict[str, str] = {}  # name in the version -> path under the output


def next_target(output: str, recover: bool = True) -> Target:
    """Choose the next version, after finishing what a dead run committed, if `recover`."""
    if finding.is_version(output):
        raise InputError(
            f"{storage.shown(output)} holds a {names.MANIFEST}, as a version does\n"
            f"  give the folder that versions go in: {storage.shown(storage.parent(output))}"
        )
    # Folders first: a commit precedes its folder, so no folder is seen without its commit.
    folders = finding.numbered_folders(output)
    listed = storage.children(storage.join(output, _COMMITS)).files
    stems = (name.removesuffix(".json") for name in listed)
    commits = sorted(n for n in map(names.version_number, stems) if n is not None)
    last = max([0, *folders, *commits])
    parent = newest = finding.newest_version(output, up_to=last)
    for version in commits:
        if recover and version > (parent or 0) and _finish(output, version):
            parent = version
    for version in reversed(folders):
        if version > (parent or 0):
            _refuse_if_lost(output, version)
    return Target(output, last + 1, parent, uuid.uuid4().hex[:12], recovered=parent != newest)


def newest_manifest(output: str) -> Manifest | None:
    """That of the version which the next run starts from, though a dead run only committed it."""
    newest = finding.newest_version(output)
    if path := _committed_files(output, (newest or 0) + 1).get(names.MANIFEST):
        with contextlib.suppress(FileNotFoundError):
            return Manifest.from_bytes(storage.read(path), storage.shown(path))
    return finding.manifest_of(finding.version_folder(output, newest)) if newest else None


def given_path(output: str, version: int) -> str:
    """Where a run that left this version standing records options of its own."""
    return storage.join(output, _COMMITS, f"{names.version_name(version)}.given.json")


def _refuse_if_lost(output: str, version: int) -> None:
    """Going on without a version that was out would quietly change folds and class ids."""
    if not finding.has_remains(folder := finding.version_folder(output, version)):
        return
    waiting = _committed_files(output, version).get(names.MANIFEST)
    if not (waiting and storage.stat(waiting)) and not finding.is_version(folder):
        raise DamageError(
            f"{storage.shown(folder)} has no {names.MANIFEST}, which a refresh needs to keep folds "
            f"and class ids\n{finding.ways_past(folder)}"
        )


def publish(target: Target, files: Mapping[str, str]) -> None:
    """Make `files` (name in the version -> path under the output) the target's version."""
    storage.flush_names(files.values())
    claim(target, files)
    if not finish_own(target):
        path = _commit_path(target.output, target.version)
        raise StorageError(f"can't read back {path}\n  check the storage and run again")


def claim(target: Target, files: Mapping[str, str]) -> None:
    """Create the version's commit file, unless there is one. `is_committed` tells whose it is."""
    inside = {name: storage.relative(path, target.output) for name, path in files.items()}
    commit = msgspec.to_builtins(_Commit(target.version, target.parent, target.run, inside))
    path = _commit_path(target.output, target.version)
    storage.write_new(path, json.dumps(commit, indent=1).encode())
    storage.flush_names([path])


def finish_own(target: Target) -> bool:
    """Finish the target's commit if this run has made it. Raise ConflictError if a rival has."""
    if not is_committed(target):
        return False
    if not _finish(target.output, target.version):
        raise StorageError(
            f"files vanished from {target.work} before they were published\n  run again"
        )
    clear_work(target.output, target.version)
    return True


def is_committed(target: Target) -> bool:
    """Whether this run has made the target's commit. Raise ConflictError if a rival has."""
    run = committed_by(target)
    if run not in (None, target.run):
        raise ConflictError(
            f"another run published {storage.shown(target.folder)} first, so this one "
            "published nothing\n  run again to refresh from that version"
        )
    return run is not None


def committed_by(target: Target) -> str | None:
    """The run that has committed the target's version, if any has."""
    commit = _read_commit(target.output, target.version)
    return commit.run if commit else None


def clear_work(output: str, published: int) -> None:
    """Delete work for versions up to `published`, and any that has lain idle for a week."""
    root = storage.join(output, WORK)
    for name in storage.children(root).folders:
        if (version := names.version_number(name)) is None:
            continue
        files = list(storage.walk(folder := storage.join(root, name)))
        idle = time.time() - max((file.modified for file in files), default=time.time())
        if version <= published or (idle > _STALE_SECONDS and not _read_commit(output, version)):
            storage.delete_all((file.path for file in files), folder)
    for name in storage.children(storage.join(output, _COMMITS)).files:
        version = names.version_number(name.split(".")[0])
        if version and version < published and name.endswith(storage.PARTIAL):
            storage.delete(storage.join(output, _COMMITS, name))
    _tidy_work(output)


def _tidy_work(output: str) -> None:
    if not any(storage.children(root := storage.join(output, WORK))):
        storage.delete_empty_folders(root)


def discard_own_work(target: Target) -> None:
    """Clear up after a run that has nothing to publish."""
    own = (file.path for file in storage.walk(target.work) if target.run in file.path)
    storage.delete_all(own, target.work)
    clear_work(target.output, target.parent or 0)


def discard_partial_files(target: Target) -> None:
    """Free the space of what a stopped run was writing, and of its rows, which no run reuses."""
    own = (file.path for file in storage.walk(target.work) if target.run in file.path)
    useless = (path for path in own if path.endswith(storage.PARTIAL))
    storage.delete_all(useless, storage.parent(target.work))


def _commit_path(output: str, version: int) -> str:
    return storage.join(output, _COMMITS, f"{names.version_name(version)}.json")


def _read_commit(output: str, version: int) -> _Commit | None:
    try:
        commit = msgspec.convert(json.loads(storage.read(_commit_path(output, version))), _Commit)
    except FileNotFoundError:
        return None
    except ValueError:
        return _Commit()  # it still takes the number, but can't be finished
    leaves = any(".." in f"{name}/{path}".split("/") for name, path in commit.files.items())
    return _Commit() if leaves else commit


def _committed_files(output: str, version: int) -> dict[str, str]:
    files = (_read_commit(output, version) or _Commit()).files
    return {name: storage.join(output, path) for name, path in files.items()}


def _finish(output: str, version: int) -> bool:
    """Link a commit's files into place, manifest last. False if they have been deleted."""
    folder, sources = finding.version_folder(output, version), _committed_files(output, version)
    manifest = sources.pop(names.MANIFEST, None)
    if manifest and storage.stat(manifest) and not finding.is_version(folder):
        targets = {storage.join(folder, name): source for name, source in sources.items()}
        # If a file has gone, a quicker run has finished and cleared up, or the work is lost.
        with contextlib.suppress(FileNotFoundError):
            storage.each(lambda target: storage.link_new(targets[target], target), targets)
            storage.flush_names(targets)
            storage.link_new(manifest, storage.join(folder, names.MANIFEST))
        storage.flush_names([storage.join(folder, names.MANIFEST), folder])
    return finding.is_version(folder)


@dataclass(frozen=True)
class Unchanged:
    """A verdict: what the run noticed, and has no manifest to say in."""

    warnings: tuple[str, ...]
    ignored_moves: int


def leave_unchanged(target: Target, noticed: Unchanged) -> None:
    storage.write(_verdict_path(target), json.dumps(vars(noticed)).encode())


def is_unchanged(target: Target) -> bool:
    return storage.stat(_verdict_path(target)) is not None


def take_verdict(target: Target) -> Unchanged | None:
    """Read the run's verdict, if it left one, and clear it away."""
    try:
        noticed = msgspec.convert(json.loads(storage.read(_verdict_path(target))), Unchanged)
    except FileNotFoundError:
        return None
    _clear_verdicts(target.output, [_verdict_path(target)])
    return noticed


def clear_old_verdicts(output: str) -> None:
    verdicts = storage.walk(storage.join(output, _VERDICTS))
    if old := [one.path for one in verdicts if time.time() - one.modified > _VERDICT_SECONDS]:
        _clear_verdicts(output, old)


def _clear_verdicts(output: str, verdicts: list[str]) -> None:
    storage.delete_all(verdicts, storage.join(output, _VERDICTS))
    _tidy_work(output)


def _verdict_path(target: Target) -> str:
    return storage.join(target.output, _VERDICTS, target.run)

"""Checking that a version is whole."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING

from foldpack.records import names, storage
from foldpack.records.cores import usable_cores
from foldpack.records.errors import DamageError
from foldpack.records.format.leaks import SOUGHT
from foldpack.records.format.manifest import Leak, Manifest, Shard, SideFile, read_manifest
from foldpack.records.reading import features
from foldpack.records.reading.checks.files import FileCheck, scan_file, stray_shards
from foldpack.records.reading.payloads import pruned
from foldpack.records.versions import finding

if TYPE_CHECKING:
    from foldpack.records.reading.checks.index import IndexChecker

_MOST_THREADS = 8  # checking records holds the GIL, so more only queue for it
_LEAKS_LISTED = 20
_REPAIR = "to rebuild it as a new version, run its `foldpack convert` again with --repair"
_NO_MANIFEST = f"{names.MANIFEST} is missing: it was lost, or its run hasn't finished publishing"


@dataclass(frozen=True)
class Verdict:
    """What `verify` found. It is true if there is no problem."""

    path: str
    files: int = 0  # shards, those of balancing copies too
    records: int = 0
    problems: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    remedy: str = ""
    copies_sought: str = ""  # the kinds that the check for leaks covers; empty if none was made

    @property
    def whole(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.whole


def locate(path: str) -> tuple[str, str | None] | None:
    """The version, whole or not, that a path means, and the one file of it, if it names one."""
    if storage.stat(path):
        folder = storage.parent(path)
        if storage.name(folder) in names.SHARD_FOLDERS and not _is_ours(folder):
            folder = storage.parent(folder)
        if not _is_ours(folder):
            return None
        file = storage.relative(path, folder)
        return folder, None if file == names.MANIFEST else file
    if _is_ours(path):
        return path, None
    if (found := finding.find_version(path)) and found != path:
        return found, None
    return next(((folder, None) for folder in _without_manifest(path)), None)


def _without_manifest(output: str) -> list[str]:
    """Folders of versions above the newest whole one, highest first."""
    newest = finding.newest_version(output) or 0
    numbers = (number for number in finding.numbered_folders(output) if number > newest)
    folders = (finding.version_folder(output, number) for number in sorted(numbers, reverse=True))
    return [folder for folder in folders if _is_ours(folder)]


def _is_ours(folder: str) -> bool:
    """Other tools write a manifest.json too, and ours may be what is damaged or lost."""
    files = set(storage.children(folder).files)
    numbered = names.version_number(storage.name(folder)) is not None
    if names.INDEX in files and (numbered or files & {names.MANIFEST, names.FOLDS_CSV}):
        return True
    if names.MANIFEST not in files:
        return False
    return numbered or b'"format_version"' in storage.read(
        storage.join(folder, names.MANIFEST), 0, 200
    )


def verify(
    path: str | os.PathLike[str],
    decode: bool = False,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> Verdict:
    """Check a version, the newest in an output, or one of its files. Damage is never raised.

    `progress` is told the bytes checked so far, and their total.
    """
    path = storage.normalise(path)
    folder, only = locate(path) or (finding.require_version(path), None)
    try:
        manifest = read_manifest(folder)
    except FileNotFoundError:
        return Verdict(folder, problems=(_NO_MANIFEST,))
    except DamageError as error:
        return Verdict(folder, problems=(str(error).splitlines()[0],))
    listed = [file for file in manifest.files if only in (None, file.file)]
    if only and not listed:
        return Verdict(path, problems=(f"{only} is a stray: the manifest doesn't list it",))
    problems, warnings = _check(folder, manifest, listed, only is None, decode, progress)
    if problems and not finding.is_version(folder):
        cause, remedy = pruned(folder).split("\n  ")
        return Verdict(folder, problems=(cause,), remedy=remedy)
    if folder != path and only is None:
        passed_over = (storage.name(later) for later in _without_manifest(path))
        warnings += (f"{name} wasn't checked, as its {_NO_MANIFEST}" for name in passed_over)
    shards = [file for file in listed if isinstance(file, Shard)]
    records = sum(shard.records for shard in shards)
    remedy = _REPAIR if problems and _is_repairable(folder, manifest, problems) else ""
    converted = manifest.source != features.WRITE_SOURCE
    sought = "" if only else SOUGHT[manifest.options.folds.duplicates if converted else "off"]
    return Verdict(
        path if only else folder, len(shards), records, (*problems,), (*warnings,), remedy, sought
    )


def _is_repairable(folder: str, manifest: Manifest, problems: Sequence[str]) -> bool:
    """Only the newest version of a conversion is, and only where one of its files is at fault."""
    is_newest = finding.find_version(storage.parent(folder)) == folder
    files = tuple(file.file for file in manifest.files)
    at_fault = any(problem.startswith(files) for problem in problems)
    return is_newest and at_fault and manifest.source != features.WRITE_SOURCE


def _check(
    folder: str,
    manifest: Manifest,
    listed: Sequence[Shard | SideFile],
    entire: bool,
    decode: bool,
    progress: Callable[[int, int], object],
) -> tuple[list[str], list[str]]:
    problems: list[str] = []
    by_file: dict[str, list[str]] = {file.file: [] for file in listed}
    stop = threading.Event()
    pool = ThreadPoolExecutor(threads := _threads(folder))

    def scan_of(file: Shard | SideFile) -> FileCheck:
        return scan_file(folder, manifest, file, decode, stop)

    try:
        # Only a few run ahead, since a finished scan holds the id of each of its records.
        waiting = (pool.submit(scan_of, file) for file in listed)
        scans = deque(itertools.islice(waiting, 2 * threads))
        index = _open_index(folder, manifest, problems) if entire else None
        done, total = 0, sum(file.bytes for file in listed)
        for file in listed:
            scan = scans.popleft().result()
            scans.extend(itertools.islice(waiting, 1))
            by_file[file.file] += scan.problems
            try:
                if index and isinstance(file, Shard):
                    by_file[file.file] += index.check(file, scan)
            except DamageError:
                index = None
                problems.append(_index_fault(folder))
            progress(done := done + file.bytes, total)
        try:
            for name, problem in index.across_shards(scan_of) if index else ():
                by_file[name].append(problem)
        except DamageError:
            index = None
            problems.append(_index_fault(folder))
    finally:
        stop.set()  # so that Ctrl-C needn't wait for whole shards
        pool.shutdown(cancel_futures=True)
    problems += itertools.chain.from_iterable(by_file.values())
    if entire:
        problems += stray_shards(folder, manifest)
    if index is None:
        return list(dict.fromkeys(problems)), []
    try:
        found = index.leaks()
    except DamageError as error:
        return [*problems, str(error).splitlines()[0]], []
    recorded = {(leak.kind, leak.key, *leak.splits) for leak in manifest.leaks}
    known = [leak for leak in found if (leak.kind, leak.key, *leak.splits) in recorded]
    unknown = [leak for leak in found if (leak.kind, leak.key, *leak.splits) not in recorded]
    return [*problems, *_leaks(unknown, "unrecorded leak")], _leaks(known, "recorded leak")


def _threads(folder: str) -> int:
    if storage.is_remote(folder):
        return _MOST_THREADS
    # One more than the cores, so that a core has work while another thread holds the GIL.
    return min(_MOST_THREADS, usable_cores() + 1)


def _open_index(folder: str, manifest: Manifest, problems: list[str]) -> "IndexChecker | None":
    from foldpack.records.reading.checks.index import IndexChecker  # while shards are hashed

    try:
        index = IndexChecker(folder, manifest)
    except DamageError:
        problems.append(_index_fault(folder))
        return None
    problems += index.unknown_shards()
    return index


def _index_fault(folder: str) -> str:
    missing = storage.stat(storage.join(folder, names.INDEX)) is None
    return f"{names.INDEX} is {'missing' if missing else 'damaged'}"


def _leaks(leaks: Sequence[Leak], title: str) -> list[str]:
    lines = [
        f"{title}: {'the group' if leak.kind == 'group' else 'the image'} {leak.key} has "
        f"{leak.records:,} records across {', '.join(leak.splits)}"
        for leak in leaks[:_LEAKS_LISTED]
    ]
    more = len(leaks) - len(lines)
    return [*lines, f"and {more:,} more {title}s"] if more else lines

"""Checking that a version is whole."""

import glob
import itertools
import os
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from foldpack.records import cores, names, storage
from foldpack.records.errors import DamageError
from foldpack.records.format import index
from foldpack.records.format.index import AUGMENTED, WRITTEN
from foldpack.records.format.leaks import SOUGHT, find_leaks
from foldpack.records.format.manifest import Leak, Manifest, Shard, SideFile, read_manifest
from foldpack.records.format.rows import SOURCE
from foldpack.records.reading.checks import COLUMNS, FileChecker, miscounted, stray_shards
from foldpack.records.reading.unpacking import pruned
from foldpack.records.temporary import no_room, temporary_folder
from foldpack.records.versions import finding

_MOST_THREADS = 8  # checking records holds the GIL, so more only queue for it
_LEAKS_LISTED = 20
_REPAIR = "to rebuild it as a new version, run its `foldpack convert` again with --repair"
_NO_MANIFEST = f"{names.MANIFEST} is missing: it was lost, or its run hasn't finished publishing"
_BYTES, _BYTES_PER_RECORD = 64 << 20, 24  # beyond which DuckDB spills to disk
_REPEATS = """
    SELECT shard, arg_min(("offset", image_name, earlier), place), count(*) FROM (
        SELECT *, first(shard) OVER same AS earlier FROM records
        WHERE hash(origin, image_name) IN (
            SELECT hash(origin, image_name) FROM records GROUP BY ALL HAVING count(*) > 1
        )
        WINDOW same AS (PARTITION BY origin, image_name ORDER BY place)
        QUALIFY row_number() OVER same > 1
    ) GROUP BY shard ORDER BY min(place)
"""
_MISPLACED = f"""
    SELECT copies.shard, arg_min([own.image_name, own.split, copies.split], copies.place)
    FROM records copies JOIN records own ON own.image_name = copies.source_name
    WHERE copies.status = '{AUGMENTED}' AND own.origin = '{SOURCE}' AND own.split <> copies.split
    GROUP BY ALL ORDER BY min(copies.place)
"""


@dataclass(frozen=True)
class Verdict:
    """What `verify` found."""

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
    newest, numbers = finding.newest_version(output) or 0, finding.numbered_folders(output)
    folders = (finding.version_folder(output, n) for n in reversed(numbers) if n > newest)
    return list(filter(_is_ours, folders))


def _is_ours(folder: str) -> bool:
    """Other tools write a manifest.json too, and ours may be what is damaged or lost."""
    files = set(storage.children(folder).files)
    numbered = names.version_number(storage.name(folder)) is not None
    if names.INDEX in files and (numbered or files & {names.MANIFEST, names.FOLDS_CSV}):
        return True
    if names.MANIFEST not in files:
        return False
    path = storage.join(folder, names.MANIFEST)
    return numbered or b'"format_version"' in storage.read(path, 0, 200)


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
    checker = FileChecker(folder, manifest, decode, threading.Event())
    if only:
        problems, warnings = list(checker.problems(listed[0], None)), list[str]()
    else:
        problems, warnings = _check_version(checker, progress)
    if problems and not finding.is_version(folder):
        cause, remedy = pruned(folder).split("\n  ")
        return Verdict(folder, problems=(cause,), remedy=remedy)
    if folder != path and only is None:
        passed_over = (storage.name(later) for later in _without_manifest(path))
        warnings += (f"{name} wasn't checked, as its {_NO_MANIFEST}" for name in passed_over)
    shards = [file for file in listed if isinstance(file, Shard)]
    records = sum(shard.records for shard in shards)
    remedy = _REPAIR if problems and _is_repairable(folder, manifest, problems) else ""
    copies = manifest.options.folds.duplicates if manifest.is_converted() else "off"
    sought = "" if only else SOUGHT[copies]
    return Verdict(
        path if only else folder, len(shards), records, (*problems,), (*warnings,), remedy, sought
    )


def _is_repairable(folder: str, manifest: Manifest, problems: Sequence[str]) -> bool:
    """Only the newest version of a conversion is, and only where one of its files is at fault."""
    is_newest = finding.find_version(storage.parent(folder)) == folder
    files = tuple(file.file for file in manifest.files)
    at_fault = any(problem.startswith(files) for problem in problems)
    return is_newest and at_fault and manifest.is_converted()


def _check_version(
    checker: FileChecker, progress: Callable[[int, int], object]
) -> tuple[list[str], list[str]]:
    """The problems and the warnings."""
    folder, manifest = checker.folder, checker.manifest
    # One more than the cores, so that a core has work while another thread holds the GIL.
    threads = min(_MOST_THREADS, cores.usable_cores() + 1)
    problems: list[str] = []
    checked = cores.mapped(
        lambda one: (one[0].bytes, list(checker.problems(*one))),
        _with_rows(folder, manifest, problems),
        _MOST_THREADS if storage.is_remote(folder) else threads,
        stop=checker.stop,
    )
    done, total, in_files = 0, sum(file.bytes for file in manifest.files), []
    for size, found in checked:
        in_files += found
        progress(done := done + size, total)
    problems += (*in_files, *stray_shards(folder, manifest))

    try:
        found, leaks = _across_shards(folder, manifest)
    except DamageError:
        return list(dict.fromkeys([*problems, _index_fault(folder)])), []
    recorded = {(leak.kind, leak.key, *leak.splits) for leak in manifest.leaks}
    known = [leak for leak in leaks if (leak.kind, leak.key, *leak.splits) in recorded]
    unknown = [leak for leak in leaks if (leak.kind, leak.key, *leak.splits) not in recorded]
    return [*problems, *found, *_leaks(unknown, "unrecorded leak")], _leaks(known, "recorded leak")


def _with_rows(
    folder: str, manifest: Manifest, problems: list[str]
) -> Iterator[tuple[Shard | SideFile, pa.Table | None]]:
    """Each file, and each shard's rows of the index, whose own faults are added to `problems`."""
    shards = {shard.file: shard for shard in (*manifest.shards, *manifest.augmented)}
    waiting, counts = dict(shards), Counter[str]()
    try:
        for name, runs in itertools.groupby(index.shard_runs(folder, COLUMNS), lambda run: run[0]):
            counts[name] += len(rows := pa.concat_tables(rows for _, rows in runs))
            if name in waiting:
                yield waiting.pop(name), rows
            else:
                fault = "apart from its others" if name in shards else "which the manifest lacks"
                problems.append(f"{names.INDEX} places records in {name}, {fault}")
        problems += (
            miscounted(names.INDEX, counts[name], f"records in {name}", shard.records)
            for name, shard in shards.items()
            if counts[name] != shard.records
        )
    except DamageError:
        problems.append(_index_fault(folder))
    yield from ((shard, None) for shard in waiting.values())
    yield from ((file, None) for file in manifest.side_files)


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


def _across_shards(folder: str, manifest: Manifest) -> tuple[list[str], tuple[Leak, ...]]:
    """The problems and the leaks. Raise DamageError if the index can't be read."""
    import duckdb  # which is slow

    pa.default_memory_pool().release_unused()  # or DuckDB comes on top of the index's parts
    with temporary_folder() as spill:
        settings: dict[str, Any] = {
            "threads": 1,
            "async_threads": 0,
            "memory_limit": f"{_BYTES + _BYTES_PER_RECORD * manifest.records}B",
            "temp_directory": f"{spill}/spilled",
            "autoload_known_extensions": False,  # so that it never reaches the network
        }
        try:
            storage.bring(storage.join(folder, names.INDEX), local := f"{spill}/index")
            with duckdb.connect(config=settings) as engine:
                # No parameter is bound, since that would import pandas.
                rows = engine.read_parquet(glob.escape(local), file_row_number=True)
                rows = rows.filter(f"status IN ('{WRITTEN}', '{AUGMENTED}')")
                rows.select("*, file_row_number AS place").to_view("records")
                duplicates = manifest.options.folds.duplicates
                leaks = find_leaks(lambda text: engine.execute(text).fetchall(), duplicates)
                return list(_index_problems(engine)), leaks
        except (OSError, duckdb.Error) as error:
            deque(index.parts(folder, index.ARROW_SCHEMA.names), 0)  # which raises if it's at fault
            raise no_room(str(error).splitlines()[0]) from error


def _index_problems(engine: Any) -> Iterator[str]:
    for shard, (offset, id_, earlier), count in engine.execute(_REPEATS).fetchall():
        more = f", and {count - 1:,} more repeat an id" if count > 1 else ""
        yield f"{shard}: the record at offset {offset} repeats the id {id_}, from {earlier}{more}"
    for shard, (source, home, split) in engine.execute(_MISPLACED).fetchall():
        yield f"{shard} has a copy of {source}, which leaks from {home} into {split}"

"""Checking index.parquet against the shards, and the splits for leaks."""

import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

from foldpack.records import annotations, names, storage
from foldpack.records.errors import DamageError, StorageError
from foldpack.records.format import framing, index, leaks
from foldpack.records.format.manifest import Leak, Manifest, Shard
from foldpack.records.format.rows import SOURCE
from foldpack.records.format.suspects import Sightings
from foldpack.records.reading.checks.files import FileCheck

_COLUMNS = ("image_name", "origin", "status", "split", "label", "shard", "offset", "length")
_LINKS = ("group", "sha256", "duplicate_set", "source_name")

_Key = tuple[str, str]  # an origin and an id


class _Stretch(NamedTuple):
    """Consecutive rows of one part of the index."""

    part: int
    start: int
    length: int


class IndexChecker:
    """Takes the shards' scans one at a time, in the manifest's order.

    It holds one part of the index, one shard's rows, and a hash of each id. Any method raises
    DamageError if the index can't be read.
    """

    def __init__(self, folder: str, manifest: Manifest) -> None:
        self._folder = folder
        self._manifest = manifest
        self._runs: dict[str, list[_Stretch]] = {}
        # With every column, so that damage is known before a shard is judged by it.
        for number, part in enumerate(index.parts(folder, (*_COLUMNS, *_LINKS), as_stored=True)):
            for file, start, length in index.shard_runs(part):
                self._runs.setdefault(file, []).append(_Stretch(number, start, length))
        shards = (*manifest.shards, *manifest.augmented)
        self._comparable = [shard for shard in shards if self._count(shard) == shard.records]
        self._copies = {shard.file for shard in manifest.augmented}
        self._rows = self._read([*(name for name in _COLUMNS if name != "shard"), "source_name"])
        self._misnamed: set[str] = set()  # the shards whose ids aren't those in the index
        self._ids = Sightings()
        self._originals = Sightings()  # in their own split, and in that of each copy

    def _count(self, shard: Shard) -> int:
        return sum(run.length for run in self._runs.get(shard.file, ()))

    def _read(self, columns: Sequence[str]) -> Generator[dict[str, list[Any]], None, None]:
        """The rows of each shard that has as many as it should."""
        runs = [self._runs.get(shard.file, []) for shard in self._comparable]
        numbers = (run.part for own in runs for run in own)
        only = (number for number, _ in itertools.groupby(numbers))
        parts = index.parts(self._folder, columns, as_stored=True, only=only)
        held = -1
        for own in runs:
            rows: dict[str, list[Any]] = {name: [] for name in columns}
            for run in own:
                if run.part != held:
                    held, part = run.part, next(parts)
                for name in columns:
                    rows[name] += part[name].slice(run.start, run.length).to_pylist()
            yield rows

    def unknown_shards(self) -> Iterator[str]:
        listed = {shard.file for shard in (*self._manifest.shards, *self._manifest.augmented)}
        for file in sorted(map(str, self._runs.keys() - listed)):
            yield f"{names.INDEX} places records in {file}, which the manifest doesn't list"

    def check(self, shard: Shard, scan: FileCheck) -> Iterator[str]:
        if (count := self._count(shard)) != shard.records:
            yield (
                f"{names.INDEX} has {count:,} records in {shard.file}, "
                f"and the manifest says {shard.records:,}"
            )
            return
        copies, rows = shard.file in self._copies, next(self._rows)
        ids = _ids(scan, rows["image_name"])
        if scan.readable:
            yield from self._disagreements(shard, scan, rows, ids, copies)
        if ids != rows["image_name"]:
            self._misnamed.add(shard.file)
        keys, splits = list(zip(rows["origin"], ids, strict=True)), [shard.split] * len(ids)
        self._ids.add(keys, splits)
        if self._copies:
            self._originals.add(keys, splits)
        if copies:
            self._originals.add(_sources(rows), splits)

    def across_shards(self, rescan: Callable[[Shard], FileCheck]) -> Iterator[tuple[str, str]]:
        """After every `check`: repeated ids and misplaced copies, each with its shard's name."""
        self._rows.close()
        repeated, misplaced = self._ids.repeated(), self._originals.straddling()
        found = self._read(("image_name", "origin", "source_name"))
        seen: dict[_Key, Shard] = {}  # the first shard of each suspect
        for shard in self._comparable:
            keys: list[_Key] = []
            sources: list[_Key] = []
            if repeated or misplaced:
                rows = next(found)
                ids, sources = rows["image_name"], _sources(rows)
                ids = _ids(rescan(shard), ids) if shard.file in self._misnamed else ids
                keys = list(zip(rows["origin"], ids, strict=True))
            suspects = sorted({*repeated.among(keys), *misplaced.among(keys)})
            problems = [*_repeats(shard, {n: keys[n] for n in suspects}, seen)]
            if shard.file in self._copies:
                problems += _misplaced_copies(shard, sources, seen)
            yield from ((shard.file, problem) for problem in problems)

    def _disagreements(
        self,
        shard: Shard,
        scan: FileCheck,
        rows: dict[str, list[Any]],
        ids: list[str],
        copies: bool,
    ) -> Iterator[str]:
        offsets = scan.offsets.tolist()
        if self._manifest.options.records.compression:
            offsets = self._compressed_offsets(shard, rows)
        truth: dict[str, list[Any]] = {
            "image_name": ids,
            "split": [shard.split] * shard.records,
            "status": [index.AUGMENTED if copies else index.WRITTEN] * shard.records,
            "offset": offsets[:-1],
            "length": [end - start for start, end in itertools.pairwise(offsets)],
        }
        if any(scan.ids):
            spelled = {label: self._spell(label) for label in set(scan.ids)}
            truth["label"] = [spelled[label] for label in scan.ids]
        for column, real in truth.items():
            if rows[column] != real:
                wrong = [n for n in range(shard.records) if rows[column][n] != real[n]]
                more = f", and is wrong for {len(wrong) - 1:,} more" if len(wrong) > 1 else ""
                yield (
                    f"{shard.file}: record {wrong[0]} at offset {scan.offsets[wrong[0]]} has the "
                    f"{column} {real[wrong[0]]}, but {names.INDEX} says "
                    f"{rows[column][wrong[0]]}{more}"
                )

    def _spell(self, ids: tuple[int, ...]) -> str:
        """A label as the index spells it."""
        labels = sorted(self._manifest.class_labels[id_] for id_ in ids)
        return annotations.named(self._manifest.label_kind).cell_of(labels)

    def _compressed_offsets(self, shard: Shard, rows: dict[str, list[Any]]) -> list[int]:
        """The scan sees only decompressed offsets, so follow the index's lengths to the last."""
        lengths = [max(length or 0, 0) for length in rows["length"]]
        offsets = list(itertools.accumulate(lengths, initial=10))  # after the gzip header
        try:
            if offsets[-1] > shard.bytes:
                raise DamageError("the lengths add up to more than the file")
            last = storage.read(storage.join(self._folder, shard.file), offsets[-2], lengths[-1])
            framing.unframe(last, "gzip")
        except (DamageError, StorageError):
            offsets[-1] = offsets[-2] - 1  # no length matches this, so the last row is reported
        return offsets

    def leaks(self) -> tuple[Leak, ...]:
        duplicates = self._manifest.options.folds.duplicates
        return leaks.leaks_in_parts(lambda: index.parts(self._folder, leaks.COLUMNS), duplicates)


def _ids(scan: FileCheck, listed: list[str]) -> list[str]:
    """The records' own ids, where they have any and can be read."""
    if not scan.readable:
        return listed
    return [other if own is None else own for own, other in zip(scan.names, listed, strict=True)]


def _sources(rows: dict[str, list[Any]]) -> list[_Key]:
    return [(SOURCE, name) for name in rows["source_name"]]


def _repeats(shard: Shard, keys: dict[int, _Key], seen: dict[_Key, Shard]) -> Iterator[str]:
    repeats = []
    for number, key in keys.items():
        if key in seen:
            repeats.append(f"record {number} repeats the id {key[1]}, from {seen[key].file}")
        else:
            seen[key] = shard
    if repeats:
        more = f", and {len(repeats) - 1:,} more repeat an id" if len(repeats) > 1 else ""
        yield f"{shard.file}: {repeats[0]}{more}"


def _misplaced_copies(shard: Shard, sources: list[_Key], seen: dict[_Key, Shard]) -> Iterator[str]:
    if not names.trains(shard.split):
        yield f"{shard.file} holds balancing copies for {shard.split}, which isn't trained on"
    for number, source in enumerate(sources):
        if source in seen and seen[source].split != shard.split:
            yield (
                f"{shard.file}: record {number} is a copy of {source[1]}, which leaks from "
                f"{seen[source].split} into {shard.split}"
            )
            return

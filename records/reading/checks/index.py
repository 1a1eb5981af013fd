"""Checking index.parquet against the shards, and the splits for leaks."""

import itertools
from collections.abc import Iterator
from typing import Any

from foldpack.records import annotations, names, storage
from foldpack.records.errors import DamageError, StorageError
from foldpack.records.format import framing, index, leaks
from foldpack.records.format.manifest import Leak, Manifest, Shard
from foldpack.records.reading.checks.files import FileCheck

_COLUMNS = ("image_name", "origin", "status", "split", "label", "shard", "offset", "length")
_LINKS = ("group", "sha256", "duplicate_set", "source_name")


class IndexChecker:
    """Takes the shards' scans one at a time. Raises DamageError if there's no index to read."""

    def __init__(self, folder: str, manifest: Manifest) -> None:
        self._folder = folder
        self._manifest = manifest
        self._index = index.read_table(folder, (*_COLUMNS, *_LINKS), as_stored=True)
        self._rows = index.by_shard(self._index)
        self._seen: dict[str, dict[str, Shard]] = {}  # by origin, the shard of each id

    def unknown_shards(self) -> Iterator[str]:
        listed = {shard.file for shard in (*self._manifest.shards, *self._manifest.augmented)}
        for file in sorted(map(str, self._rows.keys() - listed)):
            yield f"{names.INDEX} places records in {file}, which the manifest doesn't list"

    def check(self, shard: Shard, scan: FileCheck) -> Iterator[str]:
        """Give the shards in the manifest's order, so that copies come after their sources."""
        table = self._rows.get(shard.file, self._index.slice(0, 0))
        if len(table) != shard.records:
            yield (
                f"{names.INDEX} has {len(table):,} records in {shard.file}, "
                f"and the manifest says {shard.records:,}"
            )
            return
        copies = shard in self._manifest.augmented
        rows = {name: table[name].to_pylist() for name in _COLUMNS if name != "shard"}
        ids = rows["image_name"]
        if scan.readable:
            ids = [
                listed if own is None else own for own, listed in zip(scan.names, ids, strict=True)
            ]
            yield from self._disagreements(shard, scan, rows, ids, copies)
        yield from self._repeats(shard, ids, rows["origin"])
        if copies:
            yield from self._misplaced_copies(shard, table["source_name"].to_pylist())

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

    def _repeats(self, shard: Shard, ids: list[str], origins: list[str]) -> Iterator[str]:
        repeats = []
        for number, (name, origin) in enumerate(zip(ids, origins, strict=True)):
            seen = self._seen.setdefault(origin, {})
            if name in seen:
                repeats.append(f"record {number} repeats the id {name}, from {seen[name].file}")
            else:
                seen[name] = shard
        if repeats:
            more = f", and {len(repeats) - 1:,} more repeat an id" if len(repeats) > 1 else ""
            yield f"{shard.file}: {repeats[0]}{more}"

    def _misplaced_copies(self, shard: Shard, sources: list[str]) -> Iterator[str]:
        if not names.trains(shard.split):
            yield f"{shard.file} holds balancing copies for {shard.split}, which isn't trained on"
        originals = self._seen.get("source", {})
        for number, source in enumerate(sources):
            if source in originals and originals[source].split != shard.split:
                yield (
                    f"{shard.file}: record {number} is a copy of {source}, which leaks from "
                    f"{originals[source].split} into {shard.split}"
                )
                return

    def leaks(self) -> tuple[Leak, ...]:
        duplicates = self._manifest.options.folds.duplicates
        if not self._has_links(duplicates):  # which spares the import of pandas
            return ()
        return leaks.find_leaks(index.read_index(self._folder, leaks.COLUMNS), duplicates)

    def _has_links(self, duplicates: str) -> bool:
        """Whether any group, duplicate set or hash appears in two splits, in any kind of row."""
        for link in ("group",) if duplicates == "off" else ("group", "duplicate_set", "sha256"):
            if self._index[link].null_count == len(self._index):
                continue
            homes: dict[object, str] = {}
            for batch in self._index.select([link, "split"]).to_batches(100_000):
                for value, split in zip(batch[0].to_pylist(), batch[1].to_pylist(), strict=True):
                    if value is not None and homes.setdefault(value, split) != split:
                        return True
        return False

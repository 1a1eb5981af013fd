"""Cutting a stream of records into shards, under names that wait for the final counts."""

from collections import Counter
from dataclasses import dataclass, field

from foldpack.records import names
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import Shard
from foldpack.records.format.shard import ShardWriter
from foldpack.records.options import Options
from foldpack.records.versions.commit import Target


@dataclass
class _Part:
    split: str
    path: str
    records: int = 0
    bytes: int = 0
    sha256: str = ""
    class_counts: Counter[int] = field(default_factory=Counter)


class ShardCutter:
    def __init__(self, target: Target, options: Options) -> None:
        self._target = target
        self._options = options
        self._parts: list[_Part] = []
        self._writer: ShardWriter | None = None

    def add(self, split: str, payload: bytes, ids: list[int]) -> tuple[int, int, int]:
        """Return the shard's number among all of them, and the record's offset and length."""
        if self._writer is None or self._parts[-1].split != split or self._is_full(self._writer):
            self._end_shard()
            self._check_name(split)
            path = self._target.scratch("shard")
            self._writer = ShardWriter(path, self._options.records.compression)
            self._parts.append(_Part(split, path))
        part = self._parts[-1]
        part.records += 1
        for id_ in ids:
            part.class_counts[id_] += 1
        return len(self._parts) - 1, *self._writer.add(payload)

    def _is_full(self, writer: ShardWriter) -> bool:
        if most := self._options.shards.records_per_shard:
            return self._parts[-1].records >= most
        return writer.size >= self._options.shards.shard_size

    def _check_name(self, split: str) -> None:
        """Refuse a template that can't tell shards apart now, not after the whole stream."""
        template = self._options.shards.name_template
        second = self._parts and self._parts[-1].split == split
        if second and len({names.shard_name(template, split, n, 2, 1) for n in (0, 1)}) == 1:
            raise InputError(
                f"{split} needs a second shard, and {template} would give it the same name\n"
                "  add {shard} to name_template, or raise shard_size"
            )

    def _end_shard(self) -> None:
        if self._writer:
            self._writer.commit()
            self._parts[-1].bytes, self._parts[-1].sha256 = self._writer.size, self._writer.sha256
            self._writer = None

    def close(self) -> None:
        """Drop any shard that is unfinished."""
        if self._writer:
            self._writer.abort()

    def finish(self, has_classes: bool) -> dict[str, Shard]:
        """Each shard, by the path that it has until it's published."""
        self._end_shard()
        counted = [(part.split, False, part.records) for part in self._parts]
        files = names.shard_files(counted, self._options.shards.name_template)
        shards = {}
        for part, file in zip(self._parts, files, strict=True):
            counts = dict(sorted(part.class_counts.items())) if has_classes else {}
            shards[part.path] = Shard(
                file, part.split, part.records, part.bytes, part.sha256, counts
            )
        return shards

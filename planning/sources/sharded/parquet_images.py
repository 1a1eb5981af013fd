"""Parquet with the images inside, as Hugging Face writes it: a file, a folder or a glob."""

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import Self

import pyarrow as pa

from foldpack.planning.sources import columns, table_formats
from foldpack.planning.sources.cell_table import HEAD, Table
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.sharded import row_groups, shard_set
from foldpack.planning.sources.sharded.row_groups import RowGroups
from foldpack.planning.sources.sharded.shard_set import ShardedSource, ShardScan
from foldpack.planning.sources.size_limits import check_rows
from foldpack.planning.sources.tables import probing
from foldpack.records import names, storage, vocabulary
from foldpack.records.annotations.spelling import mostly
from foldpack.records.errors import DamageError, InputError, undecided
from foldpack.records.format import index
from foldpack.records.format.manifest import read_manifest
from foldpack.records.storage import FileInfo
from foldpack.records.versions import soundness
from foldpack.records.wording import listed

_LEAST_BYTES, _MOST_PARTITIONS = 32 << 20, 1000  # beyond one for each file


def _is_parquet(path: str) -> bool:
    return path.lower().endswith((".parquet", ".parq", ".pq"))


def _image_columns(schema: pa.Schema) -> list[str]:
    """Sound and video are stored in the same way, so the metadata has the last word."""
    declared = row_groups.declared(schema)
    kinds = {name: one.get("_type") for name, one in declared.items() if isinstance(one, dict)}
    structs = (field for field in schema if pa.types.is_struct(field.type))
    found = (field.name for field in structs if {"bytes", "path"} <= {f.name for f in field.type})
    return [name for name in found if kinds.get(name) in (None, "Image")]


class ParquetImageSource(ShardedSource):
    name = row_groups.WRAPPER

    @classmethod
    def recognise(cls, spec: SourceSpec) -> Self | None:
        found, beside = shard_set.find_shards(spec, _is_parquet)
        if not found:
            return None
        try:
            with row_groups.opened(found[0].path) as (_, file):
                candidates = _image_columns(file.schema_arrow)
        except InputError:
            if any(vocabulary.names_an_image(other.entry) for other in beside):
                return None  # a folder of images, whatever else lies in it
            with storage.open_read(found[0].path) as stream:
                table_formats.check_fetched(stream, storage.shown(found[0].path))
            if len(found) > 1:
                raise
            return None  # whoever reads it finds what it really is
        if flagged := spec.options.source.image_column:
            candidates = columns.named_like(flagged, candidates)
        if not candidates:
            return None
        source = cls(spec, candidates[0])
        if not flagged and len(found) == 1 and source._names_files(found[0]):
            return None
        if len(candidates) > 1:
            raise undecided(
                f"can't tell which column of {storage.shown(spec.path)} is the image\n"
                f"  it could be {listed(candidates)}",
                "image",
            )
        shard_set.check_one_dataset(spec, [file.path for file in found])
        return source

    def _names_files(self, file: FileInfo) -> bool:
        """Whether it's a table of files that are there, so that its images may be previews."""
        table = Table("", RowGroups(file, self.column).cells(probing.SAMPLE).cells)
        finder = probing.finder(self.spec, storage.parent(file.path))
        return any(
            probing.finds_first(table.column(name), finder)
            for name in table.names
            if vocabulary.key(name) in vocabulary.IMAGE_COLUMNS | vocabulary.ID_COLUMNS
            or mostly(table.sample(name), vocabulary.is_image_name)
        )

    def shards(self) -> shard_set.ShardFiles:
        return shard_set.find_shards(self.spec, _is_parquet)

    def heads(self) -> list[ShardScan]:
        """Of each split, since a test split may lack columns."""
        found = self.shards().files
        splits = shard_set.splits_of([file.path for file in found])
        firsts = {splits.get(file.path): file for file in reversed(found)}.values()
        heads = (RowGroups(f, self.column).cells(HEAD) for f in sorted(firsts) if self._groups(f))
        return [head for head in heads if len(head.cells)]

    def own_label(self, names: list[str], scans: Sequence[ShardScan]) -> str | None:
        marked = {column for scan in scans for column in scan.classes}
        usual = {name for name in names if vocabulary.key(name) in vocabulary.LABEL_COLUMNS}
        return marked.pop() if len(marked) == 1 and usual <= marked else None

    def column_names(self) -> list[str]:
        return [self.column, *super().column_names()]

    def _groups(self, file: FileInfo) -> list[tuple[int, int]]:
        """Each row group's rows and bytes."""
        with row_groups.opened(file.path) as (_, opened):
            if self.column not in _image_columns(opened.schema_arrow):
                raise InputError(
                    f"{storage.shown(file.path)} has no images in a column {self.column}, as the "
                    "first file has\n  choose the files with a quoted glob: 'data/train-*.parquet'"
                )
            groups = map(opened.metadata.row_group, range(opened.num_row_groups))
            return [(group.num_rows, group.total_byte_size) for group in groups]

    def partitions(self) -> list[RowGroups]:
        spec, found = self.spec, self.shards().files
        groups = dict(zip(found, storage.overlapped(self._groups, found, spec.path), strict=True))
        lengths = {
            row_groups.stamp(file, self.column, number): count
            for file in found
            for number, (count, _) in enumerate(groups[file])
        }
        check_rows(storage.shown(spec.path), sum(lengths.values()), spec.options.limits)
        known = _known_hashes(spec, lengths)
        most = max(_LEAST_BYTES, sum(file.size for file in found) // _MOST_PARTITIONS)
        parts = []
        for file in found:
            run, hashes, unread = [], {}, 0
            for number, (_, size) in enumerate(groups[file]):
                run.append(number)
                if (stamp := row_groups.stamp(file, self.column, number)) in known:
                    hashes[number] = known[stamp]
                elif (unread := unread + size) >= most:
                    parts.append(RowGroups(file, self.column, run, hashes))
                    run, hashes, unread = [], {}, 0
            if run or not groups[file]:
                parts.append(RowGroups(file, self.column, run, hashes))
        return parts

    def scan(self, partition: RowGroups) -> ShardScan:
        scan = partition.cells()
        images = partition.located(self.spec.scratch if self.spec.locate else None)
        images = images.assign(image_name=scan.images["image_name"])
        return dataclasses.replace(scan, images=images).in_work_file(self.spec.work)


def _known_hashes(spec: SourceSpec, lengths: dict[str, int]) -> dict[str, list[tuple[int, str]]]:
    """Each image's size and hash, by the start of their stamps. `lengths` counts their rows.

    An image that isn't staged is slow to fetch, so none is given where many may be needed.
    """
    options = spec.options
    found: dict[str, dict[int, tuple[int, str]]] = defaultdict(dict)
    if not spec.previous or options.run.repair or options.run.reassign:
        return {}
    if options.source.extra and options.folds.duplicates == "off":
        return {}  # only where an image is staged shows that an extra row is the same one
    with contextlib.suppress(DamageError):  # which the plan reports
        previous = read_manifest(spec.previous)
        # A manifest has the number of folds even where no flag gave it.
        differ = previous.options.to_json() | {"folds": 0} != options.to_json() | {"folds": 0}
        if differ or soundness.suspects(spec.previous, previous):
            return {}
        sha256 = next((f.sha256 for f in previous.side_files if f.file == names.INDEX), None)
        known = index.read_index(spec.previous, ("stamp", "size", "sha256"), sha256)
        for stamp, size, sha256 in zip(*(known[c].tolist() for c in known), strict=True):
            group, _, at = stamp.partition(":")
            if sha256 and group in lengths:
                found[group][int(at)] = size, sha256
    whole = {
        group: [found[group][at] for at in range(length)]
        for group, length in lengths.items()
        if len(found[group]) == length
    }
    # With these, a new row can have old images converted again.
    may_spread = options.folds.balance or options.images.step
    has_changed = (
        len(whole) < len(lengths) or sum(lengths.values()) != previous.records + previous.rejected
    )
    return {} if may_spread and has_changed else whole

"""Parquet with the images inside, as Hugging Face writes it: a file, a folder or a glob."""

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd
import pyarrow as pa

from foldpack.planning.sources import columns, earlier, listing, locating, table_formats
from foldpack.planning.sources.cell_table import HEAD, Table
from foldpack.planning.sources.columns import Columns
from foldpack.planning.sources.protocol import Source, SourceRows, SourceSpec
from foldpack.planning.sources.sharded import row_groups, shard_set
from foldpack.planning.sources.sharded.row_groups import RowGroups
from foldpack.planning.sources.sharded.shard_set import JoinedShards, ShardScan
from foldpack.planning.sources.size_limits import too_many_rows
from foldpack.planning.sources.tables import probing
from foldpack.records import names, storage, vocabulary
from foldpack.records.annotations import MULTI_LABEL, ONE_CLASS
from foldpack.records.annotations.spelling import mostly, told_apart
from foldpack.records.errors import DamageError, InputError, undecided
from foldpack.records.format import index
from foldpack.records.format.index import filled
from foldpack.records.format.manifest import read_manifest
from foldpack.records.format.rows import TEXT
from foldpack.records.locator import Locator
from foldpack.records.storage import FileInfo
from foldpack.records.versions import soundness
from foldpack.records.wording import listed

_LEAST_BYTES, _MOST_PARTITIONS = 32 << 20, 1000  # beyond one for each file


def _is_parquet(path: str) -> bool:
    return path.lower().endswith((".parquet", ".parq", ".pq"))


def _schema(path: str) -> pa.Schema:
    with row_groups.opened(path) as (_, file):
        return file.schema_arrow


def _image_columns(schema: pa.Schema) -> list[str]:
    """Sound and video are stored in the same way, so the metadata has the last word."""
    declared = row_groups.declared(schema)
    kinds = {name: one.get("_type") for name, one in declared.items() if isinstance(one, dict)}
    found = (field.name for field in schema if row_groups.holds_images(field))
    return [name for name in found if kinds.get(name) in (None, "Image")]


@dataclass(frozen=True)
class ParquetImageSource(Source):
    name = row_groups.WRAPPER
    has_images_inside = True
    column: str

    @classmethod
    def recognise(cls, spec: SourceSpec) -> Self | None:
        found, beside = shard_set.find_shards(spec, _is_parquet)
        if not found:
            return None
        try:
            candidates = _image_columns(_schema(found[0].path))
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
        if not candidates or (not flagged and _names_files(spec, found, candidates[0])):
            return None
        if len(candidates) > 1:
            raise undecided(
                f"can't tell which column of {storage.shown(spec.path)} is the image\n"
                f"  it could be {listed(candidates)}",
                "image",
            )
        shard_set.check_one_dataset(spec, [file.path for file in found])
        return cls(spec, candidates[0])

    def check(self) -> None:
        if heads := self._heads():
            self._roles(JoinedShards.of(earlier.forgotten(self.spec), heads, self.column), heads)

    def column_names(self) -> list[str]:
        return [
            self.column,
            *dict.fromkeys(c for head in self._heads() for c in head.cells.columns),
        ]

    def _heads(self) -> list[ShardScan]:
        """The first rows of each split, since a test split may lack columns."""
        found = shard_set.find_shards(self.spec, _is_parquet).files
        splits = shard_set.splits_of([file.path for file in found])
        firsts = {splits.get(file.path): file for file in reversed(found)}
        heads = (
            RowGroups(file, self.column, range(len(self._groups(file))), {}).cells(HEAD)
            for file in sorted(firsts.values())
        )
        return [head for head in heads if len(head.images)]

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
        spec, found = self.spec, shard_set.find_shards(self.spec, _is_parquet).files
        groups = dict(zip(found, storage.overlapped(self._groups, found, spec.path), strict=True))
        lengths = {
            row_groups.stamp(file, self.column, number): count
            for file in found
            for number, (count, _) in enumerate(groups[file])
        }
        if sum(lengths.values()) > spec.options.limits.max_rows:
            raise too_many_rows(storage.shown(spec.path), spec.options.limits.max_rows)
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

    def cells(self, scans: Sequence[ShardScan]) -> pd.DataFrame:
        return JoinedShards.of(self.spec, scans, self.column).table.cells

    def rows(self, scans: Sequence[ShardScan]) -> SourceRows:
        joined = JoinedShards.of(self.spec, scans, self.column)
        roles, options = self._roles(joined, scans), self.spec.table_options
        label = roles.labels[0] if len(roles.labels) == 1 else ""
        lists = list(dict.fromkeys(scan.classes[label] for scan in scans if label in scan.classes))
        names = {name: name for found in lists for name in found}
        if not all(map(row_groups.are_distinct, lists)):
            if len(lists) > 1:
                raise InputError(
                    f"the files of {joined.table.name} list different classes, and repeat a name\n"
                    "  choose files with the same list, by a quoted glob"
                )
            names = {str(id_): name for id_, name in told_apart(dict(enumerate(lists[0]))).items()}
        classes, kind = tuple(names), None
        if classes:  # a name may hold a comma, and be one class
            cells = joined.table.cells[label]
            are_lists = (cells.str.startswith("[") & ~cells.isin(classes)).any()
            kind = MULTI_LABEL if are_lists else ONE_CLASS
        beside = shard_set.find_shards(self.spec, _is_parquet).unused
        read = joined.rows(options, roles, beside, self._with_named_files, kind)
        if not classes or options.source.class_names or not read.facts.annotation.has_classes:
            return read
        if set(classes) == {"-1", "1"}:  # which are read as 0 and 1
            return read
        names = {label: name for label, name in names.items() if label != name}
        facts = dataclasses.replace(
            read.facts, declared_classes=classes, declared_in_order=True, class_names=names
        )
        return dataclasses.replace(read, facts=facts)

    def _roles(self, joined: JoinedShards, scans: Sequence[ShardScan]) -> Columns:
        marked = {column for scan in scans for column in scan.classes}
        usual = {n for n in joined.table.names if vocabulary.key(n) in vocabulary.LABEL_COLUMNS}
        is_clear = len(marked) == 1 and not usual - marked
        return joined.roles(self.spec.table_options, marked.pop() if is_clear else None)

    def _with_named_files(self, images: pd.DataFrame) -> pd.DataFrame:
        """A cell without bytes may name a file, as a table's cell does."""
        spec, given = self.spec, self.spec.options.source
        named = images[images["mark"] == ""]
        if named.empty or not spec.locate:
            return images
        beside = spec.path if spec.is_folder else storage.parent(spec.path)
        finder = locating.Finder(
            given.images or beside, bool(given.images), given.strip_prefix, spec.output, True
        )
        finder.expect(named["image_name"])
        sought = (finder.find(name) if name else None for name in named["image_name"])
        found = named.reset_index(drop=True).assign(**filled(listing.tabulated(sought)))
        whole = pd.concat([images.drop(named.index), found.set_axis(named.index)]).sort_index()
        return whole.fillna({"size": -1}).astype({"size": "int64"})

    @classmethod
    def unwrap(cls, data: bytes, locator: Locator) -> bytes:
        return row_groups.unwrap(data, locator)


def _names_files(spec: SourceSpec, found: Sequence[FileInfo], column: str) -> bool:
    """Whether it's a table of files that are there, in which case its images may be previews."""
    if len(found) > 1:
        return False
    with row_groups.opened(found[0].path) as (_, file):
        groups = range(file.num_row_groups)
    cells = RowGroups(found[0], column, groups, {}).cells(probing.SAMPLE).cells.astype(TEXT)
    table = Table("", cells, storage.parent(found[0].path))
    return any(
        probing.finds_first(
            table.column(name), probing.finder(table, name, spec.options.source, None, False)
        )
        for name in table.names
        if vocabulary.key(name) in vocabulary.IMAGE_COLUMNS | vocabulary.ID_COLUMNS
        or mostly(table.sample(name), vocabulary.is_image_name)
    )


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

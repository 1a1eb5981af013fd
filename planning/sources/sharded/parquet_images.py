"""Parquet with the images inside, as Hugging Face writes it: a file, a folder or a glob."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Self

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from foldpack.planning.sources import columns, table_formats
from foldpack.planning.sources.cell_table import HEAD, Table, Texts, map_distinct, texts
from foldpack.planning.sources.locating import SAMPLE, finds_first
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.sharded import shard_set
from foldpack.planning.sources.sharded.shard_set import ShardedSource, ShardScan, are_distinct
from foldpack.planning.sources.size_limits import check_expansion, check_rows
from foldpack.planning.sources.table_formats import grid, parquet
from foldpack.records import storage, vocabulary
from foldpack.records.annotations import spelling
from foldpack.records.errors import DamageError, InputError, undecided
from foldpack.records.format import index, rows
from foldpack.records.format.manifest import read_manifest
from foldpack.records.images import BadImage
from foldpack.records.images.formats import identify
from foldpack.records.locator import LOCATOR_COLUMNS, Locator
from foldpack.records.storage import FileInfo, Upload
from foldpack.records.versions import soundness
from foldpack.records.vocabulary import key
from foldpack.records.wording import listed

_LEAST_BYTES, _MOST_PARTITIONS = 32 << 20, 1000  # beyond one for each file
WRAPPER = "parquet"
_STAGED = f"{WRAPPER}:"
_BATCH_BYTES, _BATCH_ROWS = 8 << 20, 64
_MARK = 16  # digits of an image's hash
_BLANK = {
    name: rows.blank(rows.SOURCE_COLUMNS.get(name, rows.TEXT))
    for name in (*LOCATOR_COLUMNS, "sha256", "mark", "reject_kind", "reason")
}


def _is_parquet(path: str) -> bool:
    return path.lower().endswith((".parquet", ".parq", ".pq"))


def _image_columns(schema: pa.Schema) -> list[str]:
    """Sound and video are stored in the same way, so the metadata has the last word."""
    kinds = {n: one.get("_type") for n, one in _declared(schema).items() if isinstance(one, dict)}
    structs = (field for field in schema if pa.types.is_struct(field.type))
    found = (field.name for field in structs if {"bytes", "path"} <= {f.name for f in field.type})
    return [name for name in found if kinds.get(name) in (None, "Image")]


@dataclass(frozen=True)
class RowGroups:
    """Consecutive row groups of one file."""

    file: FileInfo
    column: str
    groups: Sequence[int] = ()  # all of them, for a look at the head
    # By group, each image's size and hash, to spare a read.
    known: dict[int, list[tuple[int, str]]] = field(default_factory=dict)

    def cells(self, most: int | None = None) -> ShardScan:
        """All but the images' bytes."""
        name = storage.shown(self.file.path)
        with _opened(self.file.path) as (stream, file):
            schema = file.schema_arrow
            fields = [one for one in schema if not _nests_bytes(one.type)]
            wanted = [one.name for one in fields]
            *found, paths = parquet.text_columns(
                stream, file.metadata, name, most, [*wanted, f"{self.column}.path"], self.groups
            )
        cells = grid.frame(wanted, found, range(len(paths)))
        classes = {c: _class_names(feature) for c, feature in _declared(schema).items()}
        classes = {c: names for c, names in classes.items() if names and c in cells}
        for column, known in classes.items():
            cells[column] = _by_name(cells[column], known if are_distinct(known) else ())
        floats = frozenset(one.name for one in fields if pa.types.is_floating(one.type))
        named = pd.DataFrame({"image_name": texts(paths)})
        return ShardScan(self.file.path, cells, named, floats, classes)

    def located(self, scratch: str | None) -> pd.DataFrame:
        """Hash the images, and copy them to `scratch`, where each can be read by its range."""
        staged = ""
        if scratch and len(self.known) < len(self.groups):
            # Named as unfinished files are, so that a run that fails clears it away.
            name = f"{_stamp(self.file, self.column, self.groups[0])}.images{storage.PARTIAL}"
            staged = storage.join(scratch, name)
        with _opened(self.file.path) as (_, file), contextlib.ExitStack() as stack:
            stage = stack.enter_context(storage.create(staged)) if staged else None
            return pd.DataFrame(self._rows(file, stage, staged), columns=list(_BLANK))

    def _rows(self, file: pq.ParquetFile, stage: Upload | None, staged: str) -> Iterator[Any]:
        written = 0
        for group in self.groups:
            start, path = _stamp(self.file, self.column, group), self.file.path
            found: Any = self.known.get(group) or _contents(file, self.file, self.column, group)
            for at, data in enumerate(found):
                if data is None:  # its cell only names a file
                    yield _BLANK
                    continue
                is_new = isinstance(data, bytes)
                size, sha256 = (len(data), hashlib.sha256(data).hexdigest()) if is_new else data
                row = _BLANK | {"size": size, "sha256": sha256, "mark": sha256[:_MARK]}
                row |= {"stamp": f"{start}:{at}", "path": path, "source_offset": 0}
                row["wrapping"] = f"{WRAPPER}:{group}:{at}:{row['mark']}:{self.column}"
                try:
                    if is_new:
                        identify(data)
                except BadImage as bad:
                    row |= {"reject_kind": bad.kind, "reason": bad.reason}
                if stage and is_new:
                    stage.write(data)
                    row |= {"path": staged, "source_offset": written, "wrapping": _STAGED}
                    written += size
                    check_expansion(storage.shown(path), self.file.size, written)
                yield row | {"source_length": size if row["path"] == staged else 1}


class ParquetImageSource(ShardedSource):
    @classmethod
    def recognise(cls, spec: SourceSpec) -> Self | None:
        found, beside = shard_set.find_shards(spec, _is_parquet)
        if not found:
            return None
        try:
            with _opened(found[0].path) as (_, file):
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
            problem = f"can't tell which column of {spec.shown} is the image"
            raise undecided(f"{problem}\n  it could be {listed(candidates)}", "image")
        shard_set.check_one_dataset(spec, [file.path for file in found])
        return source

    def _names_files(self, file: FileInfo) -> bool:
        """Whether it's a table of files that are there, so that its images may be previews."""
        table = Table("", RowGroups(file, self.column).cells(SAMPLE).cells)
        finder = self.spec.finder(storage.parent(file.path))
        usual = vocabulary.IMAGE_COLUMNS | vocabulary.ID_COLUMNS
        ids = (n for n in table.names if key(n) in usual or columns.holds_files(table, n))
        return any(finds_first(table.column(name), finder) for name in ids)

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
        usual = {name for name in names if key(name) in vocabulary.LABEL_COLUMNS}
        return marked.pop() if len(marked) == 1 and usual <= marked else None

    def column_names(self) -> list[str]:
        return [self.column, *super().column_names()]

    def _groups(self, file: FileInfo) -> list[tuple[int, int]]:
        """Each row group's rows and bytes."""
        with _opened(file.path) as (_, read):
            if self.column not in _image_columns(read.schema_arrow):
                raise InputError(
                    f"{storage.shown(file.path)} has no images in a column {self.column}, as the "
                    "first file has\n  choose the files with a quoted glob: 'data/train-*.parquet'"
                )
            groups = map(read.metadata.row_group, range(read.num_row_groups))
            return [(group.num_rows, group.total_byte_size) for group in groups]

    def partitions(self) -> list[RowGroups]:
        spec, found = self.spec, self.shards().files
        groups = dict(zip(found, storage.overlapped(self._groups, found, spec.path), strict=True))
        each = ((file, *group) for file in found for group in enumerate(groups[file]))
        lengths = {_stamp(file, self.column, number): count for file, number, (count, _) in each}
        check_rows(spec.shown, sum(lengths.values()), spec.options.limits)
        known = _known_hashes(spec, lengths)
        most = max(_LEAST_BYTES, sum(file.size for file in found) // _MOST_PARTITIONS)
        parts = []
        for file in found:
            run, hashes, unread = [], {}, 0
            for number, (_, size) in enumerate(groups[file]):
                run.append(number)
                if found_before := known.get(_stamp(file, self.column, number)):
                    hashes[number] = found_before
                elif (unread := unread + size) >= most:
                    parts.append(RowGroups(file, self.column, run, hashes))
                    run, hashes, unread = [], {}, 0
            if run or not groups[file]:
                parts.append(RowGroups(file, self.column, run, hashes))
        return parts

    def scan(self, partition: RowGroups) -> ShardScan:
        scan = partition.cells()
        places = partition.located(self.spec.scratch if self.spec.locate else None)
        scan = dataclasses.replace(scan, images=scan.images.join(places))
        return scan.in_work_file(self.spec.work)


def _known_hashes(spec: SourceSpec, lengths: dict[str, int]) -> dict[str, list[tuple[int, str]]]:
    """Each image's size and hash, by the start of their stamps. `lengths` counts their rows.

    An image that isn't staged is slow to fetch, so none is given where many may be needed.
    """
    options = spec.options
    if not spec.previous or options.run.repair or options.run.reassign:
        return {}
    if options.source.extra and options.folds.duplicates == "off":
        return {}  # only where an image is staged shows that an extra row is the same one
    found: dict[str, dict[int, tuple[int, str]]] = defaultdict(dict)
    try:
        previous = read_manifest(spec.previous)
        # A manifest has the number of folds even where no flag gave it.
        differ = previous.options.to_json() | {"folds": 0} != options.to_json() | {"folds": 0}
        if differ or soundness.suspects(spec.previous, previous):
            return {}
        index.check_hash(spec.previous, previous)
        known = index.read_index(spec.previous, ("stamp", "size", "sha256"))
    except DamageError:  # which the plan reports
        return {}
    for text, size, sha256 in zip(*(known[c].tolist() for c in known), strict=True):
        group, _, at = text.partition(":")
        if sha256 and group in lengths:
            found[group][int(at)] = size, sha256
    whole = {g: [found[g][at] for at in range(n)] for g, n in lengths.items() if len(found[g]) == n}
    # With these, a new row can have old images converted again.
    may_spread = options.folds.balance or options.images.step
    counted = previous.records + previous.rejected
    has_changed = len(whole) < len(lengths) or sum(lengths.values()) != counted
    return {} if may_spread and has_changed else whole


@contextlib.contextmanager
def _opened(path: str) -> Iterator[tuple[BinaryIO, pq.ParquetFile]]:
    with storage.open_read(path) as stream, parquet.explained(storage.shown(path)):
        # With a buffer, a column is read a page at a time, however large its row group is.
        yield stream, pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)


def _declared(schema: pa.Schema) -> dict[str, Any]:
    """What the `datasets` library says of each column."""
    with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"].items())
    return {}


def _class_names(feature: Any) -> tuple[str, ...]:
    """The names of a ClassLabel, or of a list of them."""
    match feature:
        case {"_type": "ClassLabel", "names": list(found)}:
            return tuple(spelling.canonical(str(name)) for name in found)
        case [inner, *_] | {"feature": inner}:
            return _class_names(inner)
    return ()


def _stamp(file: FileInfo, column: str, group: int) -> str:
    """Starts the stamps of a row group's images, which their places in it end."""
    return hashlib.sha256(repr((file[:3], column, group)).encode()).hexdigest()[:24]


def _nests_bytes(kind: pa.DataType) -> bool:
    inner = [kind.field(at).type for at in range(kind.num_fields)]
    return any(one in (pa.binary(), pa.large_binary()) or _nests_bytes(one) for one in inner)


def _by_name(cells: Texts, names: Sequence[str]) -> Texts:
    by_id = {str(id_): name for id_, name in enumerate(names)} | {"-1": ""}

    def named(cell: str) -> str:
        if not cell.startswith("["):
            return by_id.get(cell, cell)
        return json.dumps([by_id.get(id_, id_) for id_ in json.loads(cell)], ensure_ascii=False)

    return map_distinct(cells, named)


def _contents(file: pq.ParquetFile, of: FileInfo, column: str, group: int) -> Iterator[Any]:
    """The bytes of each cell in a row group, or None."""
    name, described, unpacked = storage.shown(of.path), file.metadata.row_group(group), 0
    check_expansion(name, of.size, described.total_byte_size)
    count = _BATCH_BYTES * described.num_rows // max(described.total_byte_size, 1)
    size = min(max(count, 1), _BATCH_ROWS)
    for batch in file.iter_batches(size, [group], [f"{column}.bytes"], use_threads=False):
        check_expansion(name, of.size, unpacked := unpacked + batch.nbytes)
        yield from (cell.as_py() for cell in batch.column(0).flatten()[0])


class _Cursor:
    """Finds an image that wasn't staged. In the file's order, that reads each row group once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._rest: Iterator[Any] = iter(())
        self._group: object = None
        self._next = 0

    def image(self, file: FileInfo, column: str, group: int, at: int) -> Any:
        def contents() -> Iterator[Any]:
            with _opened(file.path) as (_, opened_file):
                yield from _contents(opened_file, file, column, group)

        with self._lock:
            if self._group != (file, column, group) or at < self._next:
                self._rest, self._next = contents(), 0
            self._group = None  # should reading fail
            found = next(itertools.islice(self._rest, at - self._next, None), None)
            self._group, self._next = (file, column, group), at + 1
            return found


_cursor = _Cursor()


def unwrap(data: bytes, locator: Locator) -> bytes:
    if locator.wrapping == _STAGED:
        return data
    _, group, at, mark, column = locator.wrapping.split(":", 4)
    with contextlib.suppress(IndexError):  # the file has fewer row groups now
        file = storage.stat(locator.path)
        image = file and _cursor.image(file, column, int(group), int(at))
        if isinstance(image, bytes) and hashlib.sha256(image).hexdigest().startswith(mark):
            return image
    raise DamageError(f"{locator.path} changed while it was being read\n  run again")

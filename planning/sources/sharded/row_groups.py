"""Reading the row groups of a Parquet file whose images are `{bytes, path}` cells."""

import contextlib
import hashlib
import itertools
import json
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from foldpack.planning.sources import size_limits
from foldpack.planning.sources.cell_table import Texts, map_distinct, texts
from foldpack.planning.sources.sharded.shard_set import ShardScan, are_distinct
from foldpack.planning.sources.table_formats import grid, parquet
from foldpack.records import images, storage
from foldpack.records.annotations import spelling
from foldpack.records.errors import DamageError
from foldpack.records.format import rows
from foldpack.records.images.formats import identify
from foldpack.records.locator import LOCATOR_COLUMNS, Locator
from foldpack.records.storage import FileInfo, Upload

WRAPPER = "parquet"
_STAGED = f"{WRAPPER}:"
_BATCH_BYTES, _BATCH_ROWS = 8 << 20, 64
_MARK = 16  # digits of an image's hash
_BLANK = {
    name: rows.blank(rows.SOURCE_COLUMNS.get(name, rows.TEXT))
    for name in (*LOCATOR_COLUMNS, "sha256", "mark", "reject_kind", "reason")
}


@contextlib.contextmanager
def opened(path: str) -> Iterator[tuple[BinaryIO, pq.ParquetFile]]:
    with storage.open_read(path) as stream, parquet.explained(storage.shown(path)):
        # With a buffer, a column is read a page at a time, however large its row group is.
        yield stream, pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)


def declared(schema: pa.Schema) -> dict[str, Any]:
    """What the `datasets` library says of each column."""
    with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"].items())
    return {}


def _class_names(feature: Any) -> tuple[str, ...]:
    """The names of a ClassLabel, or of a list of them."""
    if isinstance(feature, list) and feature:
        feature = feature[0]
    feature = feature.get("feature", feature) if isinstance(feature, dict) else None
    if not isinstance(feature, dict) or feature.get("_type") != "ClassLabel":
        return ()
    return tuple(spelling.canonical(str(name)) for name in feature.get("names") or ())


def stamp(file: FileInfo, column: str, group: int) -> str:
    """Starts the stamps of a row group's images, which their places in it end."""
    return hashlib.sha256(repr((file[:3], column, group)).encode()).hexdigest()[:24]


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
        with opened(self.file.path) as (stream, file):
            schema = file.schema_arrow
            fields = [one for one in schema if not _nests_bytes(one.type)]
            wanted = [one.name for one in fields]
            *found, paths = parquet.text_columns(
                stream, file.metadata, name, most, [*wanted, f"{self.column}.path"], self.groups
            )
        cells = grid.frame(wanted, found, range(len(paths)))
        classes = {c: _class_names(feature) for c, feature in declared(schema).items()}
        classes = {c: names for c, names in classes.items() if names and c in cells}
        for column, names in classes.items():
            cells[column] = _by_name(cells[column], names if are_distinct(names) else ())
        floats = frozenset(one.name for one in fields if pa.types.is_floating(one.type))
        named = pd.DataFrame({"image_name": texts(paths)})
        return ShardScan(self.file.path, cells, named, floats, classes)

    def located(self, scratch: str | None) -> pd.DataFrame:
        """Hash the images, and copy them to `scratch`, where each can be read by its range."""
        staged = ""
        if scratch and len(self.known) < len(self.groups):
            # Named as unfinished files are, so that a run that fails clears it away.
            name = f"{stamp(self.file, self.column, self.groups[0])}.images{storage.PARTIAL}"
            staged = storage.join(scratch, name)
        staging = storage.create(staged) if staged else contextlib.nullcontext()
        with opened(self.file.path) as (_, file), staging as stage:
            return pd.DataFrame(self._rows(file, stage, staged), columns=list(_BLANK))

    def _rows(self, file: pq.ParquetFile, stage: Upload | None, staged: str) -> Iterator[Any]:
        written = 0
        for group in self.groups:
            start, path = stamp(self.file, self.column, group), self.file.path
            found = self.known.get(group) or _contents(file, self.file, self.column, group)
            for at, data in enumerate(found):
                if data is None:  # its cell only names a file
                    yield _BLANK
                    continue
                size, sha256 = (len(data), _hash(data)) if isinstance(data, bytes) else data
                row = _BLANK | {"size": size, "sha256": sha256, "mark": sha256[:_MARK]}
                row |= {"stamp": f"{start}:{at}", "path": path, "source_offset": 0}
                row["wrapping"] = f"{WRAPPER}:{group}:{at}:{row['mark']}:{self.column}"
                try:
                    if isinstance(data, bytes):
                        identify(data)
                except images.BadImage as bad:
                    row |= {"reject_kind": bad.kind, "reason": bad.reason}
                if stage and isinstance(data, bytes):
                    stage.write(data)
                    row |= {"path": staged, "source_offset": written, "wrapping": _STAGED}
                    written += size
                yield row | {"source_length": size if row["path"] == staged else 1}


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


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
    size_limits.check_expansion(name, of.size, described.total_byte_size)
    count = _BATCH_BYTES * described.num_rows // max(described.total_byte_size, 1)
    size = min(max(count, 1), _BATCH_ROWS)
    for batch in file.iter_batches(size, [group], [f"{column}.bytes"], use_threads=False):
        size_limits.check_expansion(name, of.size, unpacked := unpacked + batch.nbytes)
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
            with opened(file.path) as (_, opened_file):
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
        if isinstance(image, bytes) and _hash(image).startswith(mark):
            return image
    raise DamageError(f"{locator.path} changed while it was being read\n  run again")

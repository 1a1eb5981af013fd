"""Reading the row groups of a Parquet file whose images are `{bytes, path}` cells."""

import contextlib
import hashlib
import itertools
import json
import threading
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from foldpack.planning.sources import size_limits
from foldpack.planning.sources.cell_table import map_distinct
from foldpack.planning.sources.sharded.shard_set import IMAGE_COLUMNS, ShardScan
from foldpack.planning.sources.table_formats import grid, parquet
from foldpack.records import images, storage
from foldpack.records.annotations import spelling
from foldpack.records.errors import DamageError
from foldpack.records.format import rows
from foldpack.records.images.formats import identify
from foldpack.records.locator import Locator
from foldpack.records.storage import FileInfo

WRAPPER = "parquet"
_STAGED = f"{WRAPPER}:"
_BATCH_BYTES, _BATCH_ROWS = 8 << 20, 64
_MARK = 16  # digits of an image's hash


def holds_images(field: pa.Field) -> bool:
    return pa.types.is_struct(field.type) and {"bytes", "path"} <= {f.name for f in field.type}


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


def class_names(feature: Any) -> tuple[str, ...]:
    """The names of a ClassLabel, or of a list of them."""
    if isinstance(feature, list) and feature:
        feature = feature[0]
    feature = feature.get("feature", feature) if isinstance(feature, dict) else None
    if not isinstance(feature, dict) or feature.get("_type") != "ClassLabel":
        return ()
    return tuple(spelling.canonical(str(name)) for name in feature.get("names") or ())


def are_distinct(names: Sequence[str]) -> bool:
    """If they aren't, as ImageNet has two cranes, the cells stay the classes' ids."""
    return len(set(names) - {""}) == len(names)


def stamp(file: FileInfo, column: str, group: int) -> str:
    """Starts the stamps of a row group's images, which their places in it end."""
    return hashlib.sha256(repr((file[:3], column, group)).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class RowGroups:
    """Consecutive row groups of one file."""

    file: FileInfo
    column: str
    groups: Sequence[int]
    known: dict[int, list[tuple[int, str]]]  # by group: each image's size and hash, to spare a read

    def cells(self, most: int | None = None) -> ShardScan:
        """All but the images' bytes."""
        name = storage.shown(self.file.path)
        with opened(self.file.path) as (stream, file):
            schema = file.schema_arrow
            fields = [field for field in schema if not _nests_bytes(field.type)]
            wanted = [field.name for field in fields]
            *found, paths = parquet.text_columns(
                stream, file.metadata, name, most, [*wanted, f"{self.column}.path"], self.groups
            )
        cells = grid.frame(wanted, found, range(len(paths)))
        classes = {c: class_names(feature) for c, feature in declared(schema).items()}
        classes = {c: names for c, names in classes.items() if names and c in cells}
        for column, names in classes.items():
            by_id = {
                str(id_): name for id_, name in enumerate(names if are_distinct(names) else ())
            }
            by_id["-1"] = ""
            cells[column] = map_distinct(cells[column], lambda cell, n=by_id: _named(cell, n))  # type: ignore[misc]
        named = pd.DataFrame({"image_name": pd.arrays.ArrowStringArray(paths)})
        floats = frozenset(field.name for field in fields if pa.types.is_floating(field.type))
        return ShardScan(self.file.path, cells, rows.conform(named, IMAGE_COLUMNS), floats, classes)

    def located(self, scratch: str | None) -> pd.DataFrame:
        """Hash the images, and copy them to `scratch`, where each can be read by its range."""
        staged = ""
        if scratch and len(self.known) < len(self.groups):
            # Named as unfinished files are, so that a run that fails clears it away.
            name = f"{stamp(self.file, self.column, self.groups[0])}.images{storage.PARTIAL}"
            staged = storage.join(scratch, name)
        with storage.create(staged) if staged else contextlib.nullcontext() as stage:
            return rows.conform(pd.DataFrame(self._rows(stage, staged)), IMAGE_COLUMNS)

    def _rows(self, stage: storage.Upload | None, staged: str) -> Iterator[dict[str, Any]]:
        written = 0
        unread = [group for group in self.groups if group not in self.known]
        for group, at, data in _contents(self.file.path, self.column, unread, self.known):
            if data is None:  # its cell only names a file
                yield {**_BLANK}
                continue
            size, sha256 = data if isinstance(data, tuple) else (len(data), _hash(data))
            row = {**_BLANK, "size": size, "sha256": sha256, "mark": sha256[:_MARK]}
            row["stamp"] = f"{stamp(self.file, self.column, group)}:{at}"
            if stage and isinstance(data, bytes):
                stage.write(data)
                row |= {"path": staged, "source_offset": written, "source_length": size}
                row["wrapping"], written = _STAGED, written + size
            else:
                row |= {"path": self.file.path, "source_offset": 0, "source_length": 1}
                row["wrapping"] = f"{WRAPPER}:{group}:{at}:{row['mark']}:{self.column}"
            try:
                if isinstance(data, bytes):
                    identify(data)
            except images.BadImage as bad:
                row |= {"reject_kind": bad.kind, "reason": bad.reason}
            yield row


_BLANK = {name: rows.blank(dtype) for name, dtype in IMAGE_COLUMNS.items()}


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _nests_bytes(kind: pa.DataType) -> bool:
    inner = [kind.field(at).type for at in range(kind.num_fields)]
    return any(one in (pa.binary(), pa.large_binary()) or _nests_bytes(one) for one in inner)


def _named(cell: str, names: dict[str, str]) -> str:
    if not cell.startswith("["):
        return names.get(cell, cell)
    return json.dumps([names.get(id_, id_) for id_ in json.loads(cell)], ensure_ascii=False)


def _contents(
    path: str, column: str, unread: Sequence[int], known: dict[int, list[tuple[int, str]]]
) -> Generator[tuple[int, int, bytes | tuple[int, str] | None], None, None]:
    """Each row's group, its place there, and its image, or else what is known of that."""
    with opened(path) as (stream, file):
        packed, unpacked = stream.seek(0, 2), 0
        for group in sorted([*unread, *known]):
            if group in known:
                yield from ((group, at, one) for at, one in enumerate(known[group]))
                continue
            described, places = file.metadata.row_group(group), itertools.count()
            size_limits.check_expansion(storage.shown(path), packed, described.total_byte_size)
            count = _BATCH_BYTES * described.num_rows // max(described.total_byte_size, 1)
            for batch in file.iter_batches(
                min(max(count, 1), _BATCH_ROWS), [group], [f"{column}.bytes"], use_threads=False
            ):
                size_limits.check_expansion(
                    storage.shown(path), packed, unpacked := unpacked + batch.nbytes
                )
                for cell in batch.column(0).flatten()[0]:
                    yield group, next(places), cell.as_py()


class _Cursor:
    """Finds an image that wasn't staged. In the file's order, that reads each row group once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._rest: Generator[tuple[int, int, Any], None, None] | None = None
        self._group: object = None
        self._next = 0

    def image(self, path: str, column: str, group: int, at: int) -> Any:
        with self._lock:
            wanted = storage.stat(path), column, group
            if not self._rest or self._group != wanted or at < self._next:
                self._rest, self._next = _contents(path, column, [group], {}), 0
            self._group = None  # should reading fail
            found = next(itertools.islice(self._rest, at - self._next, None), None)
            self._group, self._next = wanted, at + 1
            return found and found[2]


_cursor = _Cursor()


def unwrap(data: bytes, locator: Locator) -> bytes:
    if locator.wrapping == _STAGED:
        return data
    _, group, at, mark, column = locator.wrapping.split(":", 4)
    with contextlib.suppress(IndexError):  # the file has fewer row groups now
        image = _cursor.image(locator.path, column, int(group), int(at))
        if isinstance(image, bytes) and _hash(image).startswith(mark):
            return image
    raise DamageError(f"{locator.path} changed while it was being read\n  run again")

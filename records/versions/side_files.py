"""The files beside a version's shards. Tables come in batches, so none needs to fit in memory."""

import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from foldpack.records import annotations, names
from foldpack.records.format import index, spreadsheet
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.rows import blank, conform
from foldpack.records.versions import tfds_metadata

Content = bytes | Iterator[bytes]  # an iterator may be read on another thread
_MOSTLY_DISTINCT = ("image_name", "offset", "stamp", "checksum", "sha256", "phash")
_BATCH = 100_000  # rows in a row group of the index, and in a block of a CSV file


@dataclass(frozen=True)
class VersionTables:
    """What the side files tell of a version's rows."""

    index: Callable[[], Iterable[pd.DataFrame]]
    folds: Iterable[bytes]  # from `folds_lines`
    rejected_csv: bytes = b"image_name,reason,row\n"
    duplicates: pd.DataFrame | None = None
    unused: pd.DataFrame | None = None
    objects: pd.DataFrame | None = None


def side_files(tables: VersionTables, manifest: Manifest) -> Iterator[tuple[str, Content]]:
    """Yield each file's name and content."""
    yield index_file(tables.index(), manifest)
    yield names.FOLDS_CSV, itertools.chain([b"image_name,label,fold\n"], tables.folds)
    yield names.REJECTED_CSV, tables.rejected_csv
    if tables.unused is not None and len(tables.unused):
        yield names.UNUSED_CSV, _csv(tables.unused[["entry", "reason"]])
    if tables.duplicates is not None:
        yield names.DUPLICATES_CSV, _csv(tables.duplicates)
    if tables.objects is not None:
        yield names.OBJECTS_CSV, _csv(tables.objects)
    kind = annotations.named(manifest.label_kind)
    yield from kind.side_files(manifest.classes, manifest.options.records)
    if manifest.options.shards.dali_index:
        yield from _dali_indexes(tables.index(), manifest)
    if manifest.options.shards.tfds_metadata:
        yield from tfds_metadata.metadata(manifest)


def index_file(batches: Iterable[pd.DataFrame], manifest: Manifest) -> tuple[str, Content]:
    schema = index.ARROW_SCHEMA
    if not annotations.named(manifest.label_kind).spatial:
        schema = schema.remove(schema.get_field_index(index.OUTCOME))  # which format 1 lacks
    if not manifest.options.images.step:
        schema = schema.remove(schema.get_field_index(index.READS))
    return names.INDEX, _index_parquet(batches, schema)


def _index_parquet(batches: Iterable[pd.DataFrame], schema: pa.Schema) -> Iterator[bytes]:
    buffer = io.BytesIO()
    repeating = [name for name in schema.names if name not in _MOSTLY_DISTINCT]
    with pq.ParquetWriter(buffer, schema, compression="zstd", use_dictionary=repeating) as parquet:
        for table in _evened(map(_with_nulls, batches)):
            parquet.write_table(table.select(schema.names).combine_chunks())
            yield buffer.getvalue()
            buffer.seek(0)
            buffer.truncate()
    yield buffer.getvalue()


def _evened(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Row groups of one length, so that the file's bytes don't depend on how its rows came."""
    waiting = index.ARROW_SCHEMA.empty_table()
    for table in tables:
        waiting = pa.concat_tables([waiting, table])
        while len(waiting) > _BATCH:
            yield waiting.slice(0, _BATCH)
            waiting = waiting.slice(_BATCH)
    yield waiting


def _with_nulls(rows: pd.DataFrame) -> pa.Table:
    rows = conform(rows, index.COLUMNS)
    columns = []
    for field in index.ARROW_SCHEMA:
        column = pa.array(rows[field.name]).cast(field.type)
        is_blank = pc.equal(column, blank(index.COLUMNS[field.name]))
        columns.append(pc.if_else(is_blank, None, column) if pc.any(is_blank).as_py() else column)
    return pa.table(columns, schema=index.ARROW_SCHEMA)


def folds_lines(rows: pd.DataFrame) -> bytes:
    """Some lines of folds.csv. The rows' labels are spelled for it already."""
    # As people's tables have them: a fold's number, or a split's name.
    folds = rows["split"].str.replace(r"^fold0?([0-9]+)$", r"\1", regex=True)
    return spreadsheet.to_csv(rows[["image_name", "label"]].assign(fold=folds)).partition(b"\n")[2]


def _csv(table: pd.DataFrame) -> Iterator[bytes]:
    for start in range(0, len(table) or 1, _BATCH):
        csv = spreadsheet.to_csv(table.iloc[start : start + _BATCH])
        yield csv.partition(b"\n")[2] if start else csv


def _dali_indexes(
    batches: Iterable[pd.DataFrame], manifest: Manifest
) -> Iterator[tuple[str, bytes]]:
    places = (
        place for rows in batches for place in zip(rows["offset"], rows["length"], strict=True)
    )
    for shard in (*manifest.shards, *manifest.augmented):
        lines = io.BytesIO()
        lines.writelines(b"%d %d\n" % place for place in itertools.islice(places, shard.records))
        yield names.dali_index_name(shard.file), lines.getvalue()

"""The files beside a version's shards. Tables come in batches, so none needs to fit in memory."""

import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from foldpack.records import annotations, names
from foldpack.records.format import index, spreadsheet
from foldpack.records.format.descriptor_files import Content
from foldpack.records.format.manifest import Manifest
from foldpack.records.versions import tfds_metadata

_MOSTLY_DISTINCT = ("image_name", "offset", "stamp", "checksum", "sha256", "fingerprint")
_BATCH = 100_000  # rows in a row group of the index


def side_files(
    entries: Callable[[], Iterable[pa.Table]],
    tables: Mapping[str, Iterable[pd.DataFrame]],
    manifest: Manifest,
) -> Iterator[tuple[str, Content]]:
    """Yield each file's name and content. `entries` are the index's, and `tables` the CSVs."""
    yield index_file(entries(), manifest)
    yield from ((name, csv_blocks(batches)) for name, batches in tables.items())
    kind = annotations.named(manifest.label_kind)
    yield from kind.side_files(manifest.classes, manifest.options.records)
    if manifest.options.shards.dali_index:
        yield from _dali_indexes(entries(), manifest)
    if manifest.options.shards.tfds_metadata:
        yield from tfds_metadata.metadata(manifest)


def index_file(batches: Iterable[pa.Table], manifest: Manifest) -> tuple[str, Content]:
    has = {
        index.OUTCOME: annotations.named(manifest.label_kind).spatial,
        index.READS: manifest.options.images.step,
        index.FINGERPRINT: manifest.options.folds.compares_pictures,
    }
    schema = pa.schema(field for field in index.ARROW_SCHEMA if has.get(field.name, True))
    return names.INDEX, _index_parquet(batches, schema)


def _index_parquet(batches: Iterable[pa.Table], schema: pa.Schema) -> Iterator[bytes]:
    buffer = io.BytesIO()
    repeating = [name for name in schema.names if name not in _MOSTLY_DISTINCT]
    with pq.ParquetWriter(buffer, schema, compression="zstd", use_dictionary=repeating) as parquet:
        for table in _evened(batches, schema):
            parquet.write_table(table.combine_chunks())
            yield buffer.getvalue()
            buffer.seek(0)
            buffer.truncate()
    yield buffer.getvalue()


def _evened(tables: Iterable[pa.Table], schema: pa.Schema) -> Iterator[pa.Table]:
    """Row groups of one length, so that the file's bytes don't depend on how its rows came."""
    waiting = schema.empty_table()
    for rows in tables:
        waiting = pa.concat_tables([waiting, index.conformed(rows, schema)])
        while len(waiting) > _BATCH:
            yield waiting.slice(0, _BATCH)
            waiting = waiting.slice(_BATCH)
    yield waiting


def folds_table(rows: pd.DataFrame) -> pd.DataFrame:
    """Some rows of folds.csv, as people's tables have them: a fold's number, or a split's name."""
    codes, splits = pd.factorize(rows["split"])
    folds = splits.map(names.home).str.replace(r"^fold0?([0-9]+)$", r"\1", regex=True)
    return rows[["image_name", "label"]].assign(fold=folds.take(codes))


def csv_blocks(batches: Iterable[pd.DataFrame]) -> Iterator[bytes]:
    for number, rows in enumerate(batches):
        csv = spreadsheet.to_csv(rows)
        yield csv.partition(b"\n")[2] if number else csv


def _dali_indexes(batches: Iterable[pa.Table], manifest: Manifest) -> Iterator[tuple[str, bytes]]:
    columns = ((rows["offset"].to_pylist(), rows["length"].to_pylist()) for rows in batches)
    places = (place for pair in columns for place in zip(*pair, strict=True))
    for shard in (*manifest.shards, *manifest.augmented):
        lines = io.BytesIO()
        lines.writelines(b"%d %d\n" % place for place in itertools.islice(places, shard.records))
        yield f"{names.DALI_INDEX}/{shard.file}.idx", lines.getvalue()

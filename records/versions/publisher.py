"""Turning finished shards into a version: the side files, the manifest, the commit, the pruning."""

import contextlib
import dataclasses
import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from foldpack.records import annotations, cores, names, storage
from foldpack.records.errors import DamageError, FoldpackError, InputError
from foldpack.records.format import index, spreadsheet
from foldpack.records.format.descriptor_files import Content, PlacedFile
from foldpack.records.format.manifest import Manifest, read_manifest
from foldpack.records.versions import commit, finding, tfds_metadata
from foldpack.records.versions.commit import Target

_MOSTLY_DISTINCT = ("image_name", "offset", "stamp", "checksum", "sha256", "fingerprint")
_FILES_AT_ONCE = 16
_BATCH = 100_000  # rows in a row group of the index


def publish(
    target: Target,
    draft: Manifest,
    file_paths: Mapping[str, str],
    beside: Callable[[Manifest], Iterable[tuple[str, Content]]],
) -> None:
    """Publish the version that `draft` describes, given where its files are, by name.

    `beside` makes the side files that the draft doesn't list yet.
    """
    now = datetime.now(UTC).isoformat(timespec="seconds")
    manifest = dataclasses.replace(
        draft, version=target.version, parent=target.parent, run=target.run, created=now
    )

    def save(file: tuple[str, Content]) -> PlacedFile:
        return PlacedFile.write(*file, target.scratch)

    saved = list(cores.mapped(save, beside(manifest), _FILES_AT_ONCE))
    listed = (*draft.side_files, *(file.listed for file in saved))
    manifest = dataclasses.replace(manifest, side_files=listed)
    saved.append(save((names.MANIFEST, manifest.to_bytes())))
    paths = {**file_paths, **{file.listed.file: file.path for file in saved}}
    if len(paths) <= len(manifest.files):
        raise InputError("name_template gives two files one name: put {split} and {shard} in it")
    commit.publish(target, paths)
    prune(target.output, draft.options.run.keep_versions)


@contextlib.contextmanager
def discarding_on_failure(target: Target) -> Iterator[None]:
    """For a run whose work no later run can reuse."""
    try:
        yield
    except BaseException:
        with contextlib.suppress(FoldpackError):  # the first error is the one to report
            if commit.committed_by(target) != target.run:
                commit.discard_own_work(target)
        raise


def prune(output: str, keep: int | None) -> None:
    """Delete all but the newest `keep` versions and the tagged ones, and finish any pruning."""
    if keep is None:
        return
    doomed = storage.join(output, commit.WORK, "pruning")
    for version in sorted(
        {*finding.list_versions(output)[:-keep]} - {*finding.read_tags(output).values()}
    ):
        # The manifest goes first, so that no reader sees half a version, but it is also the
        # list of all that may be deleted, so it's moved aside.
        manifest = f"{names.version_name(version)}/{names.MANIFEST}"
        with contextlib.suppress(FileNotFoundError):  # another attempt got there first
            storage.link_new(storage.join(output, manifest), storage.join(doomed, manifest))
            storage.delete(storage.join(output, manifest))
    for name in storage.children(doomed).folders:
        with contextlib.suppress(FileNotFoundError, DamageError):
            files = read_manifest(storage.join(doomed, name)).files
            if not finding.is_version(folder := storage.join(output, name)):
                storage.delete_all((storage.join(folder, file.file) for file in files), folder)
            storage.delete(storage.join(doomed, name, names.MANIFEST))
    storage.delete_empty_folders(doomed)
    commit.clear_work(output, published=0)


def side_files(
    entries: Callable[[], Iterable[pa.Table]],
    tables: Mapping[str, Iterable[pd.DataFrame]],
    manifest: Manifest,
) -> Iterator[tuple[str, Content]]:
    """Each file's name and content. The index's `entries` and the CSVs' `tables` are batches."""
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

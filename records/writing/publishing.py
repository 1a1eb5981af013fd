"""`write`, from its arguments to the commit."""

import contextlib
import dataclasses
import functools
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from foldpack.records import names, storage
from foldpack.records.errors import InputError, suggestion
from foldpack.records.format import index
from foldpack.records.format.manifest import Changes, Manifest, read_manifest
from foldpack.records.format.schema import Schema
from foldpack.records.options import Options
from foldpack.records.reading import features
from foldpack.records.reading.dataset import VersionReader
from foldpack.records.versions import commit, publisher
from foldpack.records.versions.side_files import folds_table, side_files
from foldpack.records.writing import columns, huggingface
from foldpack.records.writing.encoder import NAME, Encoder
from foldpack.records.writing.shards import IndexSpool, ShardCutter

Records = Iterable[Mapping[str, Any]]

_OPTIONS = (
    "shard_size",
    "records_per_shard",
    "name_template",
    "compression",
    "dali_index",
    "encoding",
    "quality",
    "keep_versions",
)


def write(
    records: Records | Mapping[str, Records],
    output: str | os.PathLike[str],
    schema: Mapping[str, Any] | None = None,
    *,
    split: str | None = None,
    classes: Sequence[str] | None = None,
    **options: Any,
) -> VersionReader:
    """Stream dicts into the next version in `output`, in their order, and return it opened.

    Args:
        records: Any iterable of dicts, or a dict of them by split: {"train": ..., "test": ...}.
        schema: For any keys, "image", "text", "bytes", "int", "float" or "uint8", alone or with a
            shape: {"boxes": ("float", (None, 4))}. The rest is inferred.
        split: The name of the one split; "train" by default.
        classes: The names of the classes by id. The key `label` may then hold ids or names.
        **options: shard_size, records_per_shard, name_template, compression, dali_index and
            keep_versions, as in `convert`; encoding ("png" or "jpeg") and quality, for pixels.
    """
    parsed = _options(options)
    splits = _splits(records, split)
    if not isinstance(schema, Mapping | None):
        raise InputError(f'schema can\'t be {schema!r}: give a dict, such as {{"age": "float"}}')
    if classes is None:
        classes = huggingface.class_names(next(iter(splits.values())))
    encoder = Encoder(schema or {}, classes, parsed.images)
    folder = storage.normalise(output)
    storage.check_writable(folder)
    target = commit.next_target(folder)
    _refuse_conversions(target)
    with publisher.discarding_on_failure(target):
        _write_version(splits, encoder, parsed, target)
    return VersionReader(target.folder)


def _options(given: Mapping[str, Any]) -> Options:
    for name in given.keys() - _OPTIONS:
        raise InputError(
            f"write has no option {name}{suggestion(name, _OPTIONS)}\n"
            f"  it has schema, split, classes, {', '.join(_OPTIONS)}"
        )
    encoding = given.get("encoding") or "png"
    if encoding not in ("png", "jpeg"):
        raise InputError(f"encoding can't be {encoding!r}: write stores pixels as png or jpeg")
    return Options.parse(**{**given, "encoding": encoding}, duplicates="off")


def _splits(records: Any, split: str | None) -> dict[str, Any]:
    if not isinstance(records, Mapping):
        records = {split or "train": records}
    elif split is not None:
        raise InputError("records is a dict of splits, which names them: drop split=")
    if not records:
        raise InputError("there are no splits to write")
    for name, part in records.items():
        if not isinstance(part, Iterable) or isinstance(part, str | bytes | Mapping):
            if hasattr(part, "__getitem__") and not isinstance(part, Iterable):
                continue  # a map-style dataset, which Python iterates by position
            raise InputError(
                f"the records of {name} can't be a {type(part).__name__}\n"
                '  give an iterable of dicts, or those by split: {"train": ..., "test": ...}'
            )
        if not re.fullmatch(r"[A-Za-z]\w*", str(name), re.ASCII):
            raise InputError(f"name a split with letters, digits and _, such as val, not {name!r}")
        if (fold := re.fullmatch(r"fold(\d+)", str(name))) and names.fold_name(
            int(fold[1])
        ) != name:
            raise InputError(f"name that fold {names.fold_name(int(fold[1]))}, not {name}")
    by_name = {str(name): part for name, part in records.items()}
    return {name: by_name[name] for name in sorted(by_name, key=names.split_order)}


def _refuse_conversions(target: commit.Target) -> None:
    if target.parent_folder and read_manifest(target.parent_folder).source != features.WRITE_SOURCE:
        raise InputError(
            f"{storage.shown(target.parent_folder)} was made by convert, and a version from write "
            "after it would lose the images' folds\n  write to another folder"
        )


def _write_version(
    splits: Mapping[str, Any], encoder: Encoder, options: Options, target: commit.Target
) -> None:
    with (
        tempfile.TemporaryFile() as spill,
        contextlib.closing(
            ShardCutter(target, options.shards, options.records.compression)
        ) as cutter,
    ):
        spool = IndexSpool(spill)
        for split, records in splits.items():
            for row in encoder.rows(split, huggingface.with_image_files(records)):
                place = cutter.add(split, row.payload, row.ids)
                spool.add(encoder.splits[-1], row, place, named=NAME in encoder.columns)
        spool.refuse_repeats()
        draft = _describe(encoder, options, target)
        by_path = cutter.finish(has_classes=bool(draft.classes))
        draft = dataclasses.replace(draft, shards=tuple(by_path.values()))
        draft = dataclasses.replace(draft, changes=Changes(added=draft.records))
        frames = functools.partial(spool.frames, draft.shards)
        tables = {
            names.FOLDS_CSV: map(folds_table, frames()),
            names.REJECTED_CSV: [pd.DataFrame(columns=["image_name", "reason", "row"])],
        }

        def entries() -> Iterator[pa.Table]:
            return (index.with_nulls(rows, index.ARROW_SCHEMA) for rows in frames())

        publisher.publish(
            target,
            draft,
            {s.file: path for path, s in by_path.items()},
            functools.partial(side_files, entries, tables),
        )


def _describe(encoder: Encoder, options: Options, target: commit.Target) -> Manifest:
    """The manifest, all but its files."""
    label_kind, classes = encoder.labels.describe(encoder.columns.get(columns.LABEL))
    manifest = Manifest(
        version=target.version,
        schema=Schema(tuple(column.feature() for column in encoder.columns.values())),
        options=options,
        splits=tuple(encoder.splits),
        shards=(),
        label_kind=label_kind,
        classes=classes,
        class_labels=classes,
        source=features.WRITE_SOURCE,
        source_description="records from Python",
    )
    main = features.main_image(manifest)
    images = encoder.image_options(main.name if main else None)
    return dataclasses.replace(manifest, options=dataclasses.replace(options, images=images))

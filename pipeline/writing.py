"""`foldpack.write`: any iterable of dicts, streamed into a version."""

import contextlib
import functools
import itertools
import os
import re
from collections import Counter
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa

from foldpack.datasets import Dataset
from foldpack.planning.queries import Query, numbered, query
from foldpack.planning.work_files import Workspace
from foldpack.records import names, storage
from foldpack.records.errors import InputError, suggestion
from foldpack.records.format import index
from foldpack.records.format.framing import ShardWriter
from foldpack.records.format.manifest import Changes, Manifest, Schema, Shard, read_manifest
from foldpack.records.format.rows import SOURCE, TEST_IMAGES
from foldpack.records.options import Options
from foldpack.records.versions import commit, publisher
from foldpack.records.versions.publisher import folds_table, side_files
from foldpack.records.writing import columns
from foldpack.records.writing.encoder import NAME, Encoder, hf_class_names, misfit, with_hf_files

Records = Iterable[Mapping[str, Any]]

_SHARD_OPTIONS = ("shard_size", "records_per_shard", "name_template", "dali_index")
_OPTIONS = (*_SHARD_OPTIONS, "compression", "encoding", "quality", "keep_versions")
_BATCH = 20_000
# A record's row of the index, while its shard has only a number.
_TEXTS = ("image_name", "origin", "split", "label")
_NUMBERS = ("height", "width", "position", "shard_number", "offset", "length")
_ROWS = pa.schema(dict.fromkeys(_TEXTS, pa.large_string()) | dict.fromkeys(_NUMBERS, pa.int64()))


def write(
    records: Records | Mapping[str, Records],
    output: str | os.PathLike[str],
    schema: Mapping[str, Any] | None = None,
    *,
    split: str | None = None,
    classes: Sequence[str] | None = None,
    **options: Any,
) -> Dataset:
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
        classes = hf_class_names(next(iter(splits.values())))
    encoder = Encoder(schema or {}, classes, parsed.images)
    folder = storage.normalise(output)
    storage.check_writable(folder)
    target = commit.next_target(folder)
    _refuse_conversions(target)
    with publisher.discarding_on_failure(target):
        _write_version(splits, encoder, parsed, target)
    return Dataset(target.folder)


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
        # Python iterates a map-style dataset by position.
        iterates = isinstance(part, Iterable) or hasattr(part, "__getitem__")
        if not iterates or isinstance(part, str | bytes | Mapping):
            raise InputError(
                f"the records of {name} can't be a {type(part).__name__}\n"
                '  give an iterable of dicts, or those by split: {"train": ..., "test": ...}'
            )
        if not re.fullmatch(r"[A-Za-z]\w*", str(name), re.ASCII):
            raise InputError(f"name a split with letters, digits and _, such as val, not {name!r}")
        fold = re.fullmatch(r"fold(\d+)", str(name))
        if fold and (usual := names.fold_name(int(fold[1]))) != name:
            raise InputError(f"name that fold {usual}, not {name}")
    by_name = {str(name): part for name, part in records.items()}
    return {name: by_name[name] for name in sorted(by_name, key=names.split_order)}


def _refuse_conversions(target: commit.Target) -> None:
    if target.parent_folder and read_manifest(target.parent_folder).is_converted():
        raise InputError(
            f"{storage.shown(target.parent_folder)} was made by convert, and a version from write "
            "after it would lose the images' folds\n  write to another folder"
        )


def _write_version(
    splits: Mapping[str, Any], encoder: Encoder, options: Options, target: commit.Target
) -> None:
    work, shards = Workspace(), dict[str, Shard]()
    with contextlib.closing(_in_shards(splits, encoder, options, target, shards)) as lines:
        batches = iter(lambda: list(itertools.islice(lines, _BATCH)), [])
        rows = work.write(_ROWS, (pa.table([*zip(*b, strict=True)], _ROWS.names) for b in batches))
    if NAME in encoder.columns:
        _refuse_repeats(numbered(rows))
    counts = [(shard.split, False, shard.records) for shard in shards.values()]
    files = names.shard_files(counts, options.shards.name_template)
    label_kind, classes = encoder.labels.describe(encoder.columns.get(columns.LABEL))
    draft = Manifest(
        version=target.version,
        schema=Schema(tuple(column.feature() for column in encoder.columns.values())),
        options=options,
        splits=tuple(encoder.splits),
        shards=tuple(
            replace(shard, file=file, class_counts=shard.class_counts if classes else {})
            for shard, file in zip(shards.values(), files, strict=True)
        ),
        label_kind=label_kind,
        classes=classes,
        class_labels=classes,
        changes=Changes(added=rows.rows),
        source=names.WRITTEN_ROWS,
        source_description="records from Python",
    )
    if main := draft.main_image():
        draft = replace(draft, options=replace(options, images=encoder.image_options(main.name)))
    text = "SELECT *, $files[shard_number + 1] AS shard, $status AS status FROM rows"
    entries = query(text, rows=rows, files=files, status=index.WRITTEN)
    tables = {
        names.FOLDS_CSV: map(folds_table, entries.frames()),
        names.REJECTED_CSV: [pd.DataFrame(columns=["image_name", "reason", "row"])],
    }
    paths = dict(zip(files, shards, strict=True))
    publisher.publish(target, draft, paths, functools.partial(side_files, entries.batches, tables))


def _in_shards(
    splits: Mapping[str, Any],
    encoder: Encoder,
    options: Options,
    target: commit.Target,
    shards: dict[str, Shard],
) -> Generator[tuple[Any, ...], None, None]:
    """Write each record, and yield its line of _ROWS. `shards` gains each shard, by its path."""
    most, template = options.shards.records_per_shard, options.shards.name_template
    for split, records in splits.items():
        rows = enumerate(encoder.rows(split, with_hf_files(records)))
        for start, first in rows:
            if start:
                _check_template(template, split)
            # As in conversion, an unlabelled test image may have the name of a training image.
            origin = TEST_IMAGES if split == "test" and not encoder.splits[-1].labelled else SOURCE
            ids: Counter[int] = Counter()
            with ShardWriter(path := target.scratch("shard"), options.records.compression) as file:
                for position, row in itertools.chain([(start, first)], rows):
                    place = position, len(shards), *file.add(row.payload)
                    yield row.name, origin, split, row.label or None, *row.sides, *place
                    ids.update(row.ids)
                    if file.records >= most if most else file.size >= options.shards.shard_size:
                        break
            counts = dict(sorted(ids.items()))
            shards[path] = Shard("", split, file.records, file.size, file.sha256, counts)


def _check_template(template: str, split: str) -> None:
    """Refuse one that can't tell shards apart at the second, not after the whole stream."""
    if len({names.shard_name(template, split, number, 2, 1) for number in (0, 1)}) == 1:
        raise InputError(
            f"{split} needs a second shard, and {template} would give it the same name\n"
            "  add {shard} to name_template, or raise shard_size"
        )


def _refuse_repeats(rows: Query) -> None:
    # Hashes only nominate, since a table of them is a fraction of the size.
    again = "SELECT hash(image_name) FROM rows GROUP BY ALL HAVING count(*) > 1"
    rows = rows.where(f"hash(image_name) IN ({again})")
    text = """
        SELECT image_name, split, position FROM rows SEMI JOIN (
            SELECT origin, image_name FROM rows
            GROUP BY ALL HAVING count(*) > 1 ORDER BY min(seq) LIMIT 1
        ) USING (origin, image_name) ORDER BY seq LIMIT 2
    """
    if found := query(text, rows=rows).lines():
        (name, split, position), (_, later_split, later_position) = found
        what = f"{NAME!r} is {name!r}, as in record {position} of {split}: names must differ"
        raise misfit(later_split, later_position, what)

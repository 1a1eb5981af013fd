"""From a piece to its images, one at a time."""

import dataclasses
import hashlib
import itertools
from collections.abc import Iterator

import pyarrow as pa

from foldpack.planning import sources
from foldpack.planning.shards import fetching, stepping
from foldpack.planning.shards.elements import (
    Batch,
    EncodedImage,
    Item,
    OldRecords,
    Piece,
    Placement,
    Rejection,
    SerialisedExample,
)
from foldpack.planning.shards.plan import RELABEL, REUSE
from foldpack.planning.sources import rejects
from foldpack.planning.sources.rows import kept
from foldpack.records import annotations, images, storage
from foldpack.records.errors import DamageError
from foldpack.records.format import example, framing
from foldpack.records.format.index import without_nulls
from foldpack.records.hashing import stable_hash
from foldpack.records.options import Options

_AS_BEFORE = ("height", "width", "outcome", "reads")
_COLUMNS = [f"old_{name}" if name in _AS_BEFORE else name for name in Placement._fields[1:]]
_ROWS_AT_ONCE = 4096


def decode_piece(piece: Piece, options: Options) -> Iterator[Item]:
    table = without_nulls(piece.rows.read(_COLUMNS))
    batch = _batch(piece, table)
    options = dataclasses.replace(options, images=batch.annotation.fitting(options.images))
    paths = (table["path"][0].as_py(), batch.old.folder if batch.old else "")
    near = max(paths, key=storage.is_remote)
    for placement, data in fetching.fetch(_placements(table, batch), batch.old, near):
        if batch.old and placement.action in (REUSE, RELABEL):
            try:
                content = _reuse(placement, data or b"", batch.old)
                if placement.action == RELABEL:
                    placement = _relabelled(placement, batch)
            except (DamageError, images.BadImage):
                # The source is still there, so the new version needn't inherit the damage.
                data = placement.source.read()
            else:
                yield Item(batch, placement, content, placement.sha256, decoded=False)
                continue
        yield _decode(batch, placement, data, options)


def _batch(piece: Piece, rows: pa.Table) -> Batch:
    draft, kind = piece.draft, annotations.named(piece.draft.label_kind)
    users = {*piece.kept, *draft.step_columns}
    columns = tuple(feature for feature in draft.schema.features if feature.name in users)
    ids = {label: id_ for id_, label in enumerate(draft.class_labels)}
    cells = rows["label"].unique().to_pylist() if ids else []
    labels = {label for cell in cells for label in kind.classes_in(cell)}
    absent = set() if piece.is_copies else {"source_name"}
    labelled = next(split.labelled for split in draft.splits if split.name == piece.split)
    # TensorFlow Datasets parses every split with one schema, and -1 is its missing label.
    if not labelled and not draft.options.shards.tfds_metadata:
        absent |= {f.name for f in (*kind.features(0, draft.options.records), *columns)}
        absent -= {*draft.test_columns, *draft.step_columns}
    return Batch(
        piece.span,
        piece.split,
        piece.is_copies,
        draft.schema,
        {label: ids[label] for label in labels},
        kind,
        columns,
        frozenset(absent),
        piece.old,
        {label: draft.classes[ids[label]] for label in labels},
        draft.scales,
    )


def _placements(rows: pa.Table, batch: Batch) -> Iterator[Placement]:
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        *columns, cells = rows.slice(start, _ROWS_AT_ONCE).select(_COLUMNS).to_pydict().values()
        values = kept.values(cells, batch.columns) if batch.columns else itertools.repeat(())
        positions = itertools.count(batch.span.start + start)
        yield from map(Placement._make, zip(positions, *columns, values, strict=False))


def _reuse(
    placement: Placement, record: bytes, old: OldRecords
) -> SerialisedExample | EncodedImage:
    payload = framing.unframe(record, old.compression)
    if placement.action == REUSE:
        return SerialisedExample(payload, placement.height, placement.width)
    feature = old.schema.get("image")
    stored = example.parse(payload).get(feature.key_in(placement.old_split)) if feature else None
    if not stored or not stored.values:
        raise DamageError("the record has no image")
    return EncodedImage(stored.values[0], placement.height, placement.width)


def _relabelled(row: Placement, batch: Batch) -> Placement:
    label = batch.annotation.moved_as_before(row.label + row.detail, row.outcome)
    if label is None:
        raise DamageError("nothing says what was done to the image")
    return _with_label(row, label, batch)


def _with_label(row: Placement, label: str, batch: Batch) -> Placement:
    if label == row.label and not row.outcome:
        return row
    return row._replace(label=label, detail="", outcome=batch.annotation.outcome(label))


def _decode(batch: Batch, placement: Placement, data: bytes | None, options: Options) -> Item:
    if placement.reads:
        placement = placement._replace(reads="")
    if data is None:
        unread = Rejection(rejects.MISSING, placement.source.why_unread())
        return Item(batch, placement, unread, "", decoded=False)
    # The index describes the bytes that are decoded, which may not be those that were hashed.
    # A member keeps any hash from its source, which may not be that of an image file.
    sha256 = placement.sha256 if placement.member else ""
    if not placement.member and len(data) != placement.size:
        placement = placement._replace(size=len(data))
    try:
        data = sources.image_in(data, placement.source)
        sha256 = sha256 or hashlib.sha256(data).hexdigest()
        picture, placement = _picture(data, batch, placement, options)
    except images.BadImage as bad:
        picture = Rejection(bad.kind, bad.reason)
    return Item(batch, placement, picture, sha256, decoded=True)


def _picture(
    data: bytes, batch: Batch, row: Placement, options: Options
) -> tuple[images.Picture | Rejection, Placement]:
    """The image as it will be stored, and its row with the label and the columns to match."""
    id_, annotation = row.source_name or row.image_name, batch.annotation
    label = row.label + row.detail
    if options.images.step:
        result, reads = stepping.through_steps(
            data, id_, label, row.cells, annotation, batch.scales, options
        )
        row = row._replace(reads=reads)
        if isinstance(result, Rejection):
            return result, row
        picture, label, changed = result
        values = stepping.stored_values(batch.columns, row.kept, changed, (id_, row.cells), options)
        row = row._replace(kept=values)
    else:
        picture = images.decode(data, options.images, options.limits.max_pixels, batch.scales)
        label = annotation.moved(label, picture.geometry)
    row = _with_label(row, label, batch)
    return _varied(picture, row.image_name, options.folds.seed) if batch.is_copies else picture, row


def _varied(picture: images.Picture, name: str, seed: int) -> images.Picture:
    # The copies of one image take the variations in turn, from one that its name picks.
    source, _, number = name.rpartition("#")
    variant = stable_hash(source, seed, "variant") + int(number)
    return images.vary(picture, stable_hash(name, seed, "vary"), variant % 4)

"""From a piece to its images, one at a time."""

import dataclasses
import hashlib
import itertools
from collections.abc import Iterator

from foldpack.planning import packing, sources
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
from foldpack.planning.shards.plan import COPY, RELABEL
from foldpack.planning.sources import rejects
from foldpack.records import images, storage
from foldpack.records.errors import DamageError
from foldpack.records.format import example, framing
from foldpack.records.format.rows import KEPT
from foldpack.records.hashing import stable_hash
from foldpack.records.options import Options

PIECE_COLUMNS = Placement._fields[1:-1]
_ROWS_AT_ONCE = 4096


def decode_piece(piece: Piece, options: Options) -> Iterator[Item]:
    batch = piece.batch
    options = dataclasses.replace(options, images=batch.annotation.fitting(options.images))
    table = packing.unpack(piece.rows)
    paths = (table["path"][0].as_py(), batch.old.folder if batch.old else "")
    near = max(paths, key=storage.is_remote)
    for placement, data in fetching.fetch(_placements(piece), batch.old, near):
        if batch.old and placement.action in (COPY, RELABEL):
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


def _placements(piece: Piece) -> Iterator[Placement]:
    table = packing.unpack(piece.rows)
    kept_columns = [name for name in table.column_names if name.startswith(KEPT)]
    for start in range(0, len(table), _ROWS_AT_ONCE):
        part = table.slice(start, _ROWS_AT_ONCE).to_pydict()
        positions = itertools.count(piece.batch.span.start + start)
        kept = zip(*(part[c] for c in kept_columns), strict=True) if kept_columns else None
        columns = (positions, *(part[name] for name in PIECE_COLUMNS), kept or itertools.repeat(()))
        yield from map(Placement._make, zip(*columns, strict=False))


def _reuse(
    placement: Placement, record: bytes, old: OldRecords
) -> SerialisedExample | EncodedImage:
    payload = framing.unframe(record, old.compression)
    if placement.action == COPY:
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
        kept = stepping.stored_values(batch.columns, row.kept, changed, (id_, row.cells), options)
        row = row._replace(kept=kept)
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

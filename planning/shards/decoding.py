"""From a piece to its images, one at a time."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator

import google_crc32c
import pyarrow as pa

from foldpack.planning import sources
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
from foldpack.planning.shards.plan import CONVERT, RELABEL, REUSE
from foldpack.planning.shards.stepping import Decoder, stored_values
from foldpack.planning.sources.rows import kept
from foldpack.planning.sources.unused import MISSING
from foldpack.records import annotations, images, storage
from foldpack.records.cores import hinted
from foldpack.records.errors import DamageError
from foldpack.records.format import example, framing
from foldpack.records.format.index import without_nulls
from foldpack.records.hashing import stable_hash
from foldpack.records.locator import Locator
from foldpack.records.options.images import ImageOptions

_AS_BEFORE = ("height", "width", "outcome", "reads")
_COLUMNS = [f"old_{name}" if name in _AS_BEFORE else name for name in Placement._fields[1:]]
_ROWS_AT_ONCE = 4096
_LONGEST_READ = 4 << 20
_ROWS_PER_READ = 2000


def decode_piece(piece: Piece, options: ImageOptions, max_pixels: int) -> Iterator[Item]:
    table = without_nulls(piece.rows.read(_COLUMNS))
    batch = _batch(piece, table)
    decoder = Decoder(batch.annotation, batch.scales, batch.annotation.fitting(options), max_pixels)
    seed = piece.draft.options.folds.seed
    paths = (table["path"][0].as_py(), batch.old.folder if batch.old else "")
    near = max(paths, key=storage.is_remote)
    for placement, data in _fetch(_placements(table, batch), batch.old, near):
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
        yield _decode(batch, placement, data, decoder, seed)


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


def _decode(
    batch: Batch, placement: Placement, data: bytes | None, decoder: Decoder, seed: int
) -> Item:
    if placement.reads:
        placement = placement._replace(reads="")
    if data is None:
        unread = Rejection(MISSING, placement.source.why_unread())
        return Item(batch, placement, unread, "", decoded=False)
    # The index describes the bytes that are decoded, which may not be those that were hashed.
    # A wrapped image keeps any hash from its source, which may not be that of an image file.
    is_comparable = placement.crc32c >= 0 and len(data) == placement.size
    is_as_hashed = is_comparable and google_crc32c.value(data) == placement.crc32c
    sha256 = placement.sha256 if placement.wrapping or is_as_hashed else ""
    if not placement.wrapping and len(data) != placement.size:
        placement = placement._replace(size=len(data))
    try:
        data = sources.image_in(data, placement.source)
        sha256 = sha256 or hashlib.sha256(data).hexdigest()
        if placement.flawless and not is_as_hashed:
            placement = placement._replace(flawless=False)
        picture, placement = _picture(data, batch, placement, decoder, seed)
    except images.BadImage as bad:
        picture = Rejection(bad.kind, bad.reason)
    return Item(batch, placement, picture, sha256, decoded=True)


def _picture(
    data: bytes, batch: Batch, row: Placement, decoder: Decoder, seed: int
) -> tuple[images.Picture | Rejection, Placement]:
    """The image as it will be stored, and its row with the label and the columns to match."""
    id_, label = row.source_name or row.image_name, row.label + row.detail
    if decoder.options.step:
        result, reads = decoder.through_steps(data, id_, label, row.cells)
        row = row._replace(reads=reads)
        if isinstance(result, Rejection):
            return result, row
        picture, label, changed = result
        values = stored_values(batch.columns, row.kept, changed, row.cells, decoder.fault_in(id_))
        row = row._replace(kept=values)
    else:
        picture, label = decoder.plainly(data, label, row.flawless)
    row = _with_label(row, label, batch)
    return _varied(picture, row.image_name, seed) if batch.is_copies else picture, row


def _varied(picture: images.Picture, name: str, seed: int) -> images.Picture:
    # The copies of one image take the variations in turn, from one that its name picks.
    source, _, number = name.rpartition("#")
    variant = stable_hash(source, seed, "variant") + int(number)
    return images.vary(picture, stable_hash(name, seed, "vary"), variant % 4)


def _fetch(
    placements: Iterable[Placement], old: OldRecords | None, near: str
) -> Iterator[tuple[Placement, bytes | None]]:
    """Pair each placement with its source's bytes, or with its old record's."""

    def locate(run: list[Placement]) -> Locator:
        first, last = run[0], run[-1]
        if old is None or first.action == CONVERT:
            return first.source
        length = last.old_offset + last.old_length - first.old_offset
        return Locator(storage.join(old.folder, first.old_shard), first.old_offset, length)

    def read(located: tuple[list[Placement], Locator]) -> list[tuple[Placement, bytes | None]]:
        run, locator = located
        data = locator.read()
        if run[0].action == CONVERT:
            return [(run[0], data)]
        starts = ((p, p.old_offset - locator.offset) for p in run)
        return [(p, (data or b"")[start : start + p.old_length]) for p, start in starts]

    located = hinted(
        ((run, locate(run)) for run in _neighbours(placements)), lambda one: one[1].extent
    )
    for fetched in storage.overlapped(read, located, near, lambda one: one[1].extent[2]):
        yield from fetched


def _neighbours(placements: Iterable[Placement]) -> Iterator[list[Placement]]:
    """Group records that were neighbours in an old shard, to read them with one request."""
    run: list[Placement] = []
    for placement in placements:
        if run and not _continues(run, placement):
            yield run
            run = []
        run.append(placement)
    if run:
        yield run


def _continues(run: list[Placement], placement: Placement) -> bool:
    last = run[-1]
    return (
        last.action != CONVERT
        and placement.action != CONVERT
        and placement.old_shard == last.old_shard
        and placement.old_offset == last.old_offset + last.old_length
        and placement.old_offset - run[0].old_offset < _LONGEST_READ
        and len(run) < _ROWS_PER_READ
    )

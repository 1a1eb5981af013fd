"""Cutting a plan's shards into pieces that keep every worker busy."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from foldpack.planning import packing, progress
from foldpack.planning.shards import piece_files
from foldpack.planning.shards.decoding import PIECE_COLUMNS
from foldpack.planning.shards.elements import Batch, OldRecords, Piece, Span
from foldpack.planning.shards.ordering import Ordered
from foldpack.planning.shards.plan import CONVERT, PlannedShard
from foldpack.planning.spreading import shelf as shelves
from foldpack.planning.spreading.shelf import Part
from foldpack.records import annotations
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.rows import KEPT

Seconds = npt.NDArray[np.float64]

# Rough CPU costs. Only their proportions matter on one machine.
_CONVERT_ROW, _CONVERT_BYTE = 150e-6, 25e-9
_COPY_ROW, _COPY_BYTE = 30e-6, 2e-9
# A piece is what a crash can lose, and what a worker holds the rows of.
_LONGEST_PIECE, _MOST_ROWS = 300.0, 250_000
_SHORTEST_PIECE, _PIECES_WANTED = 10.0, 500
_NOT_WORTH_A_JOIN = 0.1


@dataclass(frozen=True)
class Share:
    """A piece as it crosses the shuffle: it only says where its rows are."""

    draft: Manifest
    old: OldRecords | None
    shard: PlannedShard
    span: Span
    rows: Part
    first: int  # in `rows`


def shares(ordered: Ordered, lanes: int | None) -> Iterator[tuple[str, Share]]:
    """The work that is still to do, each share with its lane."""
    previous, old = ordered.plan.previous, None
    if previous:
        then = previous.manifest
        old = OldRecords(previous.folder, then.schema, then.options.records.compression)
    gaps, ranges, before = [], [], 0
    for section in ordered.sections:
        first = 0
        for shard, key, done in zip(section.shards, section.keys, section.done, strict=True):
            for start, stop in piece_files.gaps(shard.rows, done) if key else ():
                span = Span(key, shard.rows, start, stop)
                gaps.append(
                    Share(ordered.plan.draft, old, shard, span, section.for_pieces, first + start)
                )
                ranges.append((before + first + start, before + first + stop))
            first += shard.rows if key else 0
        before += first
    progress.announce(progress.CONVERTING, total=sum(stop - start for start, stop in ranges))
    seconds = _costs([section.for_costs for section in ordered.sections])
    for lane, which, start, stop in cut(ranges, seconds, lanes):
        gap, skipped = gaps[which], start - ranges[which][0]
        start, stop = gap.span.start + skipped, gap.span.start + skipped + stop - start
        rows, first = gap.rows, gap.first + skipped
        if rows.held is not None:  # or each share would carry them all
            rows, first = Part(stop - start, held=rows.held.slice(first, stop - start)), 0
        span = dataclasses.replace(gap.span, start=start, stop=stop)
        yield str(lane), dataclasses.replace(gap, span=span, rows=rows, first=first)


def _costs(parts: Sequence[Part]) -> Seconds:
    found = [np.empty(0)]
    for rows in shelves.tables(parts):
        converting = _CONVERT_ROW + _CONVERT_BYTE * rows["size"].to_numpy()
        copying = _COPY_ROW + _COPY_BYTE * rows["old_length"].to_numpy()
        found.append(np.where(rows["action"].to_numpy() == CONVERT, converting, copying))
    return np.concatenate(found)


def cut(
    ranges: Sequence[tuple[int, int]], seconds: Seconds, lanes: int | None
) -> Iterator[tuple[int, int, int, int]]:
    """Cut ranges of the plan's rows. Yield (lane, which range, start, stop).

    With a known number of lanes, the ranges are laid end to end and cut into that many equal
    lengths, which takes the fewest cuts. Otherwise each piece is a lane, and there are many.
    """
    total = sum(float(seconds[start:stop].sum()) for start, stop in ranges)
    longest = _LONGEST_PIECE
    if not lanes:
        longest = min(max(total / _PIECES_WANTED, _SHORTEST_PIECE), longest)
    numbers = itertools.count()
    before = 0.0
    for which, (start, stop) in enumerate(ranges):
        ends = np.cumsum(seconds[start:stop])
        parts = math.ceil(max(ends[-1] / longest, len(ends) / _MOST_ROWS))
        marks = [ends[-1] * part / parts for part in range(1, parts)]
        if lanes:
            slack = max(_NOT_WORTH_A_JOIN, total / lanes / 200)
            changes = (total * lane / lanes - before for lane in range(1, lanes))
            marks += [mark for mark in changes if slack < mark < ends[-1] - slack]
        edges = sorted({0, len(ends), *np.searchsorted(ends, marks, side="right").tolist()})
        for first, last in itertools.pairwise(edges):
            middle = before + (ends[last - 1] + (ends[first - 1] if first else 0)) / 2
            lane = int(middle / total * lanes) if lanes else next(numbers)
            yield lane, which, start + first, start + last
        before += ends[-1]


def piece_of(share: Share) -> Piece:
    """Pack a share's rows with all that a worker needs to write them."""
    draft, shard, added = share.draft, share.shard, share.draft.step_columns
    rows = share.rows.table().slice(share.first, share.span.stop - share.span.start)
    columns = tuple(
        f for f in draft.schema.features if KEPT + f.name in rows.column_names or f.name in added
    )
    rows = rows.select([*PIECE_COLUMNS, *(KEPT + f.name for f in columns if f.name not in added)])
    ids, kind = (
        {c: n for n, c in enumerate(draft.class_labels)},
        annotations.named(draft.label_kind),
    )
    cells = rows["label"].unique().to_pylist() if ids else []
    labels = {label for cell in cells for label in kind.classes_in(cell)}
    absent = set() if shard.is_copies else {"source_name"}
    labelled = next(split.labelled for split in draft.splits if split.name == shard.split)
    # TensorFlow Datasets parses every split with one schema, and -1 is its missing label.
    if not labelled and not draft.options.shards.tfds_metadata:
        absent |= {f.name for f in (*kind.features(0, draft.options.records), *columns)}
        absent -= {*draft.test_columns, *added}
    batch = Batch(
        share.span,
        shard.split,
        shard.is_copies,
        draft.schema,
        {label: ids[label] for label in labels},
        kind,
        columns,
        frozenset(absent),
        share.old,
        {label: draft.classes[ids[label]] for label in labels},
        draft.scales,
    )
    return Piece(batch, packing.pack(rows))

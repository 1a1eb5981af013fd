"""Cutting a plan's shards into pieces that keep every worker busy."""

import hashlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from foldpack.planning import packing, progress
from foldpack.planning.refresh.previous import Previous
from foldpack.planning.shards import piece_files
from foldpack.planning.shards.decoding import PIECE_COLUMNS
from foldpack.planning.shards.elements import Batch, OldRecords, Piece, Receipt, Span
from foldpack.planning.shards.plan import CONVERT, Plan
from foldpack.records import annotations
from foldpack.records.format.rows import CELLS, KEPT

Seconds = npt.NDArray[np.float64]

# Rough CPU costs. Only their proportions matter on one machine.
_CONVERT_ROW, _CONVERT_BYTE = 150e-6, 25e-9
_COPY_ROW, _COPY_BYTE = 30e-6, 2e-9
# A piece is what a crash can lose, and what a worker holds the rows of.
_LONGEST_PIECE, _MOST_ROWS = 300.0, 250_000
_SHORTEST_PIECE, _PIECES_WANTED = 10.0, 500
_NOT_WORTH_A_JOIN = 0.1


def shard_keys(plan: Plan, previous: Previous | None) -> list[str]:
    """For each shard to write, a hash of all that decides its bytes; "" for an untouched one."""
    draft, options = plan.draft, plan.draft.options
    shared = (
        *(draft.schema, draft.class_labels, draft.label_kind, draft.libraries, options.images),
        *(options.limits.max_pixels, options.records.compression, options.shards.tfds_metadata),
        *(options.folds.seed, options.source.shape, previous.manifest.run if previous else ""),
        piece_files.OUTCOMES.names,
        draft.classes,
    )
    common = hashlib.sha256(repr(shared).encode())
    table = packing.to_table(plan.rows[["image_name", "label", "kept_hash", "size", "stamp"]])
    keys = []
    for shard in plan.shards:
        digest = common.copy()
        digest.update(f"{shard.split} {shard.is_copies}".encode())
        if not shard.untouched:
            part = table.slice(shard.start, shard.stop - shard.start)
            cells = [column.cast(pa.string()) for column in part.columns]
            digest.update("\0".join(pc.binary_join_element_wise(*cells, "\0").to_pylist()).encode())
        keys.append("" if shard.untouched else digest.hexdigest()[:24])
    return keys


def pieces(
    plan: Plan,
    previous: Previous | None,
    keys: Sequence[str],
    done: Mapping[str, Sequence[tuple[Receipt, int]]],
    lanes: int | None,
) -> Iterator[tuple[str, Piece]]:
    """The work that is still to do, each piece with its lane. `done` is what a dead run left."""
    numbers, ranges = [], []
    for number, (shard, key) in enumerate(zip(plan.shards, keys, strict=True)):
        gaps = piece_files.gaps(shard.stop - shard.start, done.get(key, [])) if key else []
        numbers += [number] * len(gaps)
        ranges += [(shard.start + start, shard.start + stop) for start, stop in gaps]
    progress.announce(progress.CONVERTING, total=sum(stop - start for start, stop in ranges))
    maker = _PieceMaker(plan, previous)
    for lane, which, start, stop in cut(ranges, costs(plan), lanes):
        yield str(lane), maker.make(numbers[which], keys[numbers[which]], start, stop)


def costs(plan: Plan) -> Seconds:
    rows = plan.rows
    converting = _CONVERT_ROW + _CONVERT_BYTE * rows["size"].to_numpy()
    copying = _COPY_ROW + _COPY_BYTE * rows["old_length"].to_numpy()
    return np.where(rows["action"] == CONVERT, converting, copying)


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


class _PieceMaker:
    """Packs spans of a plan with all that a worker needs to write them."""

    def __init__(self, plan: Plan, previous: Previous | None) -> None:
        rows = plan.rows.rename(
            columns={"old_height": "height", "old_width": "width", "old_outcome": "outcome"}
        )
        rows = (
            rows.rename(columns={CELLS: "cells"})
            if CELLS in rows
            else rows.assign(cells=rows["member"].str[:0])
        )
        features, added = plan.draft.schema.features, plan.draft.step_columns
        self._columns = tuple(f for f in features if KEPT + f.name in rows or f.name in added)
        kept = [KEPT + f.name for f in self._columns if f.name not in added]
        self._table = packing.to_table(rows[[*PIECE_COLUMNS, *kept]])
        self._plan = plan
        self._ids = {label: id_ for id_, label in enumerate(plan.draft.class_labels)}
        self._labelled = {split.name: split.labelled for split in plan.draft.splits}
        self._old: OldRecords | None = None
        if previous:
            then = previous.manifest
            self._old = OldRecords(previous.folder, then.schema, then.options.records.compression)

    def _absent(self, split: str, is_copies: bool) -> frozenset[str]:
        draft, absent = self._plan.draft, set() if is_copies else {"source_name"}
        # TensorFlow Datasets parses every split with one schema, and -1 is its missing label.
        if not self._labelled[split] and not draft.options.shards.tfds_metadata:
            kind = annotations.named(draft.label_kind)
            absent |= {f.name for f in (*kind.features(0, draft.options.records), *self._columns)}
            absent -= {*draft.test_columns, *draft.step_columns}
        return frozenset(absent)

    def make(self, number: int, key: str, start: int, stop: int) -> Piece:
        shard, draft = self._plan.shards[number], self._plan.draft
        part = self._table.slice(start, stop - start)
        cells = part["label"].unique().to_pylist() if self._ids else []
        annotation = annotations.named(draft.label_kind)
        labels = {label for cell in cells for label in annotation.classes_in(cell)}
        batch = Batch(
            Span(key, shard.stop - shard.start, start - shard.start, stop - shard.start),
            shard.split,
            shard.is_copies,
            draft.schema,
            {label: self._ids[label] for label in labels},
            annotation,
            self._columns,
            self._absent(shard.split, shard.is_copies),
            self._old,
            {label: draft.classes[self._ids[label]] for label in labels},
        )
        return Piece(batch, packing.pack(part))

"""Cutting a plan's shards into pieces that keep every worker busy."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import numpy.typing as npt

from foldpack.planning import progress
from foldpack.planning.shards import piece_files
from foldpack.planning.shards.elements import OldRecords, Piece, Span
from foldpack.planning.shards.plan import CONVERT, OrderedPlan
from foldpack.planning.work_files import WorkTable
from foldpack.records.format.index import without_nulls
from foldpack.records.format.manifest import read_manifest

Seconds = npt.NDArray[np.float64]

# Rough CPU costs. Only their proportions matter on one machine.
_CONVERT_ROW, _CONVERT_BYTE = 150e-6, 25e-9
_COPY_ROW, _COPY_BYTE = 30e-6, 2e-9
# A piece is what a crash can lose, and what a worker holds the rows of.
_LONGEST_PIECE, _MOST_ROWS = 300.0, 250_000
_SHORTEST_PIECE, _PIECES_WANTED = 10.0, 500
_NOT_WORTH_A_JOIN = 0.1


def pieces(
    plan: OrderedPlan, parent_folder: str | None, lanes: int | None
) -> list[tuple[int, Piece]]:
    """The work that is still to do, each piece with its lane."""
    old, finished = None, defaultdict(list)
    if parent_folder:
        previous = read_manifest(parent_folder)
        old = OldRecords(parent_folder, previous.schema, previous.options.records.compression)
    for receipt in plan.finished:
        finished[receipt.span.shard].append(receipt)
    ranges, owners, first = [], [], 0
    for shard in plan.shards:
        done = piece_files.cover(finished[shard.key])
        for start, stop in piece_files.gaps(shard.rows, done) if shard.key else ():
            ranges.append((first + start, first + stop))
            owners.append((shard, first))
        first += shard.rows
    progress.announce(progress.CONVERTING, total=sum(stop - start for start, stop in ranges))
    dealt = []
    for lane, which, start, stop in cut(ranges, _costs(plan.rows), lanes):
        (shard, first), rows = owners[which], plan.rows.range(start, stop)
        span = Span(shard.key, shard.rows, start - first, stop - first)
        piece = Piece(span, rows, shard.split, shard.is_copies, plan.draft, plan.kept, old)
        dealt.append((lane, piece))
    return dealt


def _costs(planned: WorkTable) -> Seconds:
    rows = without_nulls(planned.read(["action", "size", "old_length"]))
    converting = _CONVERT_ROW + _CONVERT_BYTE * rows["size"].to_numpy()
    copying = _COPY_ROW + _COPY_BYTE * rows["old_length"].to_numpy()
    return np.asarray(np.where(rows["action"].to_numpy() == CONVERT, converting, copying))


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

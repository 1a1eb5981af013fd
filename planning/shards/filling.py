"""Which shard each row of one split goes to."""

import math
from dataclasses import dataclass

import numpy as np

from foldpack.planning.arrays import Hashes, Ints
from foldpack.records.options import ShardOptions


@dataclass(frozen=True)
class Sizing:
    options: ShardOptions
    record_bytes: float  # an estimate of the mean

    @property
    def capacity(self) -> float:
        return self.options.records_per_shard or max(1, self.options.shard_size / self.record_bytes)

    def shards_for(self, rows: int) -> int:
        return min(rows, self.options.shards_per_fold or math.ceil(rows / self.capacity))


def round_robin(strata: Ints, keys: Hashes, sizing: Sizing) -> Ints:
    """Deal rows out like cards sorted by suit, so that each shard mirrors the label mix."""
    shards = np.empty(len(keys), dtype=np.int64)
    shards[np.lexsort((keys, strata))] = np.arange(len(keys)) % (sizing.shards_for(len(keys)) or 1)
    return shards


def in_runs(rows: int, sizing: Sizing) -> Ints:
    """Cut ordered rows into consecutive runs."""
    return np.arange(rows) * sizing.shards_for(rows) // rows


def top_up(homes: Ints, strata: Ints, keys: Hashes, sizing: Sizing) -> Ints:
    """Leave rows in their old shards (`homes`, or -1), and place the others, by their `keys`."""
    loose = homes < 0
    counts = np.bincount(homes[~loose], minlength=1)
    shards = homes.copy()
    if sizing.options.shards_per_fold:
        if np.count_nonzero(counts) != sizing.shards_for(len(homes)):
            return round_robin(strata, keys, sizing)
        waiting = np.flatnonzero(loose)
        shards[waiting[np.argsort(keys[loose])]] = _fill_smallest(counts, len(waiting))
        return shards
    # Small shards are dealt again with the new rows, so nightly additions don't pile up.
    small = (counts > 0) & (counts < sizing.capacity // 2)
    if loose.any() or small.sum() > 1:
        loose |= small[homes]
    shards[loose] = len(counts) + round_robin(strata[loose], keys[loose], sizing)
    return shards


def _fill_smallest(counts: Ints, rows: int) -> Ints:
    """The shards that `rows` more rows go to, each in turn to the smallest."""
    used = np.flatnonzero(counts)
    level = math.ceil((counts.sum() + rows) / len(used))
    room = np.maximum(level - counts[used], 0)
    heights = np.concatenate([np.arange(n, n + r) for n, r in zip(counts[used], room, strict=True)])
    return np.repeat(used, room)[np.argsort(heights, kind="stable")[:rows]]

"""From rows that have their splits to a shard for each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from foldpack.planning.arrays import Hashes, Ints, Mask, coded, none, places, where
from foldpack.planning.folds import strata
from foldpack.planning.queries import Query, query
from foldpack.planning.shards.estimating import SizeEstimate
from foldpack.planning.shards.plan import REUSE, PlannedShard
from foldpack.records import annotations, names
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import Manifest, Shard
from foldpack.records.format.rows import COPY, TEST_IMAGES
from foldpack.records.options import ShardOptions


def arrange(
    rows: Query, draft: Manifest, standing: Manifest | None
) -> tuple[Query, list[PlannedShard]]:
    """The rows with their `shard_number`, and `stays` if their old shard may; and the shards.

    `standing` is the previous version, if its shards may stay.
    """
    old = [*standing.shards, *standing.augmented] if standing else []
    known = query(
        f"""
        SELECT seq, split, label, size, order_hash, action = {REUSE} AS is_reused,
            if(split = old_split, old_shard, NULL) AS home, origin = $copy AS is_copy,
            if(origin = $tests, "row", NULL) AS given_order
        FROM rows ORDER BY seq
        """,
        rows=rows,
        copy=COPY,
        tests=TEST_IMAGES,
    ).frame(coded=["split", "label", "home"])
    homes = places(known["home"], [shard.file for shard in old]) if old else none(len(known))
    codes = strata(known["label"], annotations.named(draft.label_kind))
    sizes, keys, as_is, given_order = (
        known[name].to_numpy() for name in ("size", "order_hash", "is_reused", "given_order")
    )
    is_copy = known["is_copy"].to_numpy()
    estimate = SizeEstimate(rows.where("origin <> $copy", copy=COPY), sizes[~is_copy], draft)
    numbers = np.empty(len(known), np.int32)
    planned: list[PlannedShard] = []
    for is_copies, split, at in _by_split(known["split"], is_copy):
        before = [n for n, s in enumerate(old) if s.split == split and _is_copies(s) == is_copies]
        is_given = given_order[at[0]] >= 0
        reordered = bool(standing and is_given and is_reordered(rows, standing))
        if not reordered and as_is[at].all() and _hold_exactly(homes[at], before, old):
            shards = homes[at]
        else:
            size = _stored_size(standing) or estimate(sizes[at])
            sizing = Sizing(draft.options.shards, size)
            if is_given:
                at = at[np.argsort(given_order[at])]
                shards = in_runs(len(at), sizing)
            else:
                shards = top_up(homes[at], codes[at], keys[at], sizing)
        by_shard = np.argsort(shards, kind="stable")
        for members in np.split(at[by_shard], np.flatnonzero(np.diff(shards[by_shard])) + 1):
            home = int(homes[members[0]])
            same = not reordered and bool(as_is[members].all())
            same = same and _hold_exactly(homes[members], [home], old)
            file = (old[home].file, old[home].crc32c) if same else ()
            numbers[members] = len(planned)
            planned.append(PlannedShard(split, is_copies, len(members), *file))
    _check_names(planned, draft.options.shards.name_template)
    arranged = pa.table(
        {"seq": known["seq"].to_numpy(), "shard_number": numbers, "stays": homes >= 0}
    )
    return query("FROM rows JOIN arranged USING (seq)", rows=rows, arranged=arranged), planned


def is_reordered(rows: Query, previous: Manifest) -> bool:
    """Whether test images that a version holds are now wanted in another order."""
    if not any(split.ordered for split in previous.splits):
        return False
    stored = query(
        """
        SELECT list_position($files, old_shard) AS shard, old_offset
        FROM rows WHERE origin = $tests AND had_record ORDER BY "row", seq
        """,
        rows=rows,
        files=[shard.file for shard in previous.shards],
        tests=TEST_IMAGES,
    ).frame()
    return bool((np.diff(np.lexsort((stored["old_offset"], stored["shard"]))) < 0).any())


def _is_copies(shard: Shard) -> bool:
    return shard.file.startswith(f"{names.AUGMENTED}/")


def _by_split(splits: pd.Series, is_copy: Mask) -> Iterator[tuple[bool, str, Ints]]:
    codes, texts = coded(splits)
    for is_copies in (False, True):
        for split in sorted(texts, key=names.split_order):
            if len(at := where((codes == texts.index(split)) & (is_copy == is_copies))):
                yield is_copies, split, at


def _hold_exactly(homes: Ints, shards: list[int], old: list[Shard]) -> bool:
    """Whether these old shards hold these rows, and no others."""
    if homes.min() < 0 or not np.isin(homes, shards).all():
        return False
    return sum(old[shard].records for shard in shards) == len(homes)


def _stored_size(standing: Manifest | None) -> float:
    if standing and standing.records:
        return sum(shard.bytes for shard in standing.shards) / standing.records
    return 0


def _check_names(planned: list[PlannedShard], template: str) -> None:
    # Counts aren't known until rejects are, so they can't be what tells two names apart.
    files = pd.Series(names.shard_files([(s.split, s.is_copies, 1) for s in planned], template))
    if (repeats := np.flatnonzero(files.str.lower().duplicated())).size:
        raise InputError(
            f"the name template {template} gives two shards of {planned[repeats[0]].split} one "
            "name\n  put {shard} in --name-template, or pass --shards-per-fold 1"
        )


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

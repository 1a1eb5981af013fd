"""From rows that have their splits to shards, and a position in one for each row."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Ints
from foldpack.planning.folds import strata
from foldpack.planning.frames import flags
from foldpack.planning.shards import dealing
from foldpack.planning.shards.plan import COPY, PlannedShard
from foldpack.records import names
from foldpack.records.annotations import Annotation
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import Manifest, Shard
from foldpack.records.format.rows import COPY as COPY_ORIGIN
from foldpack.records.format.rows import TEST_IMAGES
from foldpack.records.hashing import stable_hashes
from foldpack.records.options import Options

# Estimates the mean size of some rows' records.
Measure = Callable[[pd.DataFrame], float]


def arrange(
    rows: pd.DataFrame,
    annotation: Annotation,
    options: Options,
    standing: Manifest | None,
    size: Measure,
) -> tuple[Ints, list[PlannedShard]]:
    """Order the rows by shard. `standing` is the previous version, if its shards may stay."""
    # One hash deals rows to shards. Were it their order too, all shards would run through the
    # classes in step, and a reader that interleaves them would get batches of one class.
    keys, places = (
        stable_hashes(rows["image_name"].tolist(), options.folds.seed, purpose)
        for purpose in ("order", "position")
    )
    offsets = rows["old_offset"].to_numpy()
    codes = np.asarray(strata(rows["label"], annotation), dtype=np.int64)
    old = [*standing.shards, *standing.augmented] if standing else []
    homes = pd.Index([shard.file for shard in old], dtype=object).get_indexer(
        pd.Index(rows["old_shard"].mask(rows["old_split"] != rows["split"], ""))
    )
    as_is = flags(rows["action"] == COPY)
    in_given_order = flags(rows["origin"] == TEST_IMAGES)
    keys[in_given_order] = places[in_given_order] = rows["row"].to_numpy()[in_given_order]
    order: list[Ints] = []
    planned: list[PlannedShard] = []
    for (is_copies, split), at in _by_split(rows):
        before = [n for n, s in enumerate(old) if s.split == split and _is_copies(s) == is_copies]
        reordered = bool(
            standing and in_given_order[at[0]] and is_reordered(rows.iloc[at], standing)
        )
        if not reordered and as_is[at].all() and _hold_exactly(homes[at], before, old):
            shards = homes[at]
        else:
            sizing = dealing.Sizing(options.shards, _record_bytes(rows, at, standing, size))
            if in_given_order[at[0]]:
                at = at[np.argsort(keys[at])]
                shards = dealing.cut(len(at), sizing)
            else:
                shards = dealing.top_up(homes[at], codes[at], keys[at], sizing)
        by_shard = np.lexsort((places[at], shards))
        for members in np.split(at[by_shard], np.flatnonzero(np.diff(shards[by_shard])) + 1):
            home = int(homes[members[0]])
            same = (
                not reordered
                and as_is[members].all()
                and _hold_exactly(homes[members], [home], old)
            )
            stored = members[homes[members] >= 0]
            if same:
                members = members[np.argsort(offsets[members])]
            elif len(np.unique(homes[stored])) == 1 and (np.diff(offsets[stored]) < 0).any():
                # A stored shard that is in the dealing order stays so, to be read in long runs.
                members = members[np.argsort(keys[members])]
            start = planned[-1].stop if planned else 0
            file = (old[home].file, old[home].crc32c) if same else ()
            planned.append(PlannedShard(split, is_copies, start, start + len(members), *file))
            order.append(members)
    _check_names(planned, options.shards.name_template)
    return np.concatenate(order), planned


def is_reordered(tests: pd.DataFrame, then: Manifest) -> bool:
    """Whether test images that a version holds are now wanted in another order."""
    stored = tests[tests["had_record"]].sort_values("row")
    shards = pd.Index([shard.file for shard in then.shards], dtype=object)
    order = np.lexsort((stored["old_offset"], shards.get_indexer(pd.Index(stored["old_shard"]))))
    return bool((np.diff(order) < 0).any())


def _is_copies(shard: Shard) -> bool:
    return shard.file.startswith(f"{names.AUGMENTED}/")


def _by_split(rows: pd.DataFrame) -> list[tuple[tuple[bool, str], Ints]]:
    codes, splits = pd.factorize(rows["split"])
    codes = codes * 2 + flags(rows["origin"] == COPY_ORIGIN)
    order = np.argsort(codes, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    found = [((bool(codes[at[0]] % 2), str(splits[codes[at[0]] // 2])), at) for at in parts]
    return sorted(found, key=lambda part: (part[0][0], names.split_order(part[0][1])))


def _hold_exactly(homes: Ints, shards: list[int], old: list[Shard]) -> bool:
    """Whether these old shards hold these rows, and no others."""
    if homes.min() < 0 or not np.isin(homes, shards).all():
        return False
    return sum(old[shard].records for shard in shards) == len(homes)


def _record_bytes(rows: pd.DataFrame, at: Ints, standing: Manifest | None, size: Measure) -> float:
    if standing and standing.records:
        return sum(shard.bytes for shard in standing.shards) / standing.records
    return size(rows[["size"]].iloc[at])


def file_names(shards: list[tuple[str, bool, int]], template: str) -> list[str]:
    """Name shards, given in order as (split, is_copies, records)."""
    totals = pd.Series([shard[:2] for shard in shards], dtype=object).value_counts().to_dict()
    numbers = dict.fromkeys(totals, 0)
    files = []
    for split, is_copies, records in shards:
        key = (split, is_copies)
        name = names.shard_name(template, split, numbers[key], totals[key], records)
        folder = (
            names.AUGMENTED if is_copies else names.extra_ties(split) is not None and names.EXTRA
        )
        files.append(f"{folder}/{name}" if folder else name)
        numbers[key] += 1
    return files


def _check_names(planned: list[PlannedShard], template: str) -> None:
    # Counts aren't known until rejects are, so they can't be what tells two names apart.
    files = pd.Series(file_names([(s.split, s.is_copies, 0) for s in planned], template))
    if (repeats := np.flatnonzero(files.str.lower().duplicated())).size:
        raise InputError(
            f"the name template {template} gives two shards of {planned[repeats[0]].split} one "
            "name\n  put {shard} in --name-template, or pass --shards-per-fold 1"
        )

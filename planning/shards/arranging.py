"""From rows that have their splits to a shard for each."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Hashes, Ints, Mask, none, where
from foldpack.planning.coding import coded, differ, places
from foldpack.planning.folds import strata
from foldpack.planning.frames import flags
from foldpack.planning.shards import dealing
from foldpack.planning.shards.plan import PlannedShard
from foldpack.planning.spreading.sheet import Sheet
from foldpack.records import names
from foldpack.records.annotations import Annotation
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import Manifest, Shard
from foldpack.records.format.rows import COPY, TEST_IMAGES
from foldpack.records.options import Options


def arrange(
    rows: Sheet,
    as_is: Mask,
    annotation: Annotation,
    options: Options,
    standing: Manifest | None,
    size: Callable[[Ints], float],
) -> tuple[Ints, Ints, list[PlannedShard]]:
    """Each row's shard; its old one, if it may stay there; and the shards.

    `standing` is the previous version, if its shards may stay, and `as_is` are the rows whose
    records don't change. `size` estimates the mean size of some files' records.
    """
    old = [*standing.shards, *standing.augmented] if standing else []
    splits, origins = rows.coded("split"), rows.coded("origin")
    homes = none(len(rows))
    if old:
        homes = places(rows.coded("old_shard"), [shard.file for shard in old])
        homes = np.where(differ(splits, rows.coded("old_split")), -1, homes)
    codes, sizes = strata(rows.coded("label"), annotation), rows.numbers("size")
    in_given_order = flags(origins == TEST_IMAGES)
    keys = _Keys(rows, homes < 0, options.folds.seed)
    numbers = np.empty(len(rows), np.int32)
    planned: list[PlannedShard] = []
    for is_copies, split, at in _by_split(splits, flags(origins == COPY)):
        before = [n for n, s in enumerate(old) if s.split == split and _is_copies(s) == is_copies]
        is_given = in_given_order[at[0]]
        reordered = bool(standing and is_given and is_reordered(rows, in_given_order, standing))
        if not reordered and as_is[at].all() and _hold_exactly(homes[at], before, old):
            shards = homes[at]
        else:
            sizing = dealing.Sizing(options.shards, _stored_size(standing) or size(sizes[at]))
            if is_given:
                at = at[np.argsort(rows.numbers("row")[at])]
                shards = dealing.cut(len(at), sizing)
            else:
                shards = dealing.top_up(homes[at], codes[at], partial(keys.of, at), sizing)
        by_shard = np.argsort(shards, kind="stable")
        for members in np.split(at[by_shard], np.flatnonzero(np.diff(shards[by_shard])) + 1):
            home = int(homes[members[0]])
            same = not reordered and bool(as_is[members].all())
            same = same and _hold_exactly(homes[members], [home], old)
            file = (old[home].file, old[home].crc32c) if same else ()
            numbers[members] = len(planned)
            planned.append(PlannedShard(split, is_copies, len(members), *file))
    _check_names(planned, options.shards.name_template)
    return numbers, homes, planned


class _Keys:
    """The hashes that deal rows to shards. A row that stays where it is needs none."""

    def __init__(self, rows: Sheet, likely: Mask, seed: int) -> None:
        self._rows, self._seed = rows, seed
        self._keys, self._known = np.zeros(len(rows), np.uint64), np.zeros(len(rows), bool)
        self._add(likely)

    def _add(self, wanted: Mask) -> None:
        self._keys[wanted] = self._rows.hashes(wanted, self._seed, "order")
        self._known |= wanted

    def of(self, at: Ints, chosen: Mask) -> Hashes:
        if not self._known[at := at[chosen]].all():
            wanted = np.zeros(len(self._rows), bool)
            wanted[at] = True
            self._add(wanted & ~self._known)
        return self._keys[at]


def is_reordered(rows: Sheet, tests: Mask, then: Manifest) -> bool:
    """Whether test images that a version holds are now wanted in another order."""
    if not tests.any():
        return False
    stored = where(tests & rows.numbers("had_record"))
    stored = stored[np.argsort(rows.numbers("row")[stored], kind="stable")]
    shards = places(rows.coded("old_shard"), [shard.file for shard in then.shards])
    order = np.lexsort((rows.numbers("old_offset")[stored], shards[stored]))
    return bool((np.diff(order) < 0).any())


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

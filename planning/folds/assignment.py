"""The assignment: keep what is placed, let linked rows follow, and deal the rest."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from foldpack.planning.arrays import (
    Hashes,
    Ints,
    Mask,
    as_coded,
    components,
    one_by_one,
    shared,
    where,
)
from foldpack.planning.duplicates.links import Links, find_links
from foldpack.planning.folds import fold_warnings, leaking, time_order
from foldpack.planning.folds import problem as problems
from foldpack.planning.folds.dealing import Goal, deal, deal_in_order
from foldpack.planning.folds.joining import join
from foldpack.planning.folds.problem import FoldProblem
from foldpack.planning.folds.split_scheme import TEST
from foldpack.records import names
from foldpack.records.annotations import Annotation
from foldpack.records.format.rows import TEXT
from foldpack.records.hashing import stable_hashes
from foldpack.records.options.folds import FoldOptions

Hasher = Callable[[Mask], Hashes]


@dataclass(frozen=True)
class Assignment:
    place: pd.Series  # each row's split, coded
    duplicate_set: Ints  # each row's, as in `duplicates`, or -1
    splits: tuple[str, ...]
    duplicates: pd.DataFrame  # set, image_name, label, split, kind, conflict
    leaks: pd.DataFrame  # kind, key, splits, rows
    warnings: tuple[str, ...]
    ignored_moves: int  # placed rows to which the source now gives another split
    leaking: pd.Series  # why some rows must be left out, by their places among the rows
    end_of_training: float | None  # in a split by time
    pooled: list[str]  # the source's own splits that new ones replace

    @property
    def folds(self) -> int:
        return sum(names.fold_number(name) is not None for name in self.splits)

    @property
    def split(self) -> pd.Series:
        return self.place.astype(TEXT)


def assign(
    rows: pd.DataFrame,
    annotation: Annotation,
    options: FoldOptions,
    pairs: pd.DataFrame | None = None,
    hashes: Hasher | None = None,
) -> Assignment:
    """Give each active row a split. A row with a `previous_split` keeps it.

    Rows that aren't `active` count for no balance, but draw their group and duplicates to them.
    Columns of text may be coded, and `sha256` may hold any numbers that tell equal files.
    `pairs` link those values. `hashes` is a quicker way to the seeded hashes of some rows' ids.
    """
    problem = FoldProblem(rows, annotation, options)
    active, present, splits = problem.active, problem.active, problem.splits
    links = find_links(rows, active, options.duplicates, pairs)
    place = _place(problem, links, hashes or partial(_hashes, problem))
    problems.check_found_groups(problem, _sizes(problem, place))
    end = leaking.end_of_training(problem, place)
    if len(dropped := leaking.leaking_rows(problem, place, links, end)):
        # They are no longer there to be counted, nor to be warned of.
        active = active.copy()
        active[dropped.index] = False
        sets = shared(np.where(active, links.active_duplicate, -1))
        problem.active, links = active, replace(links, active_duplicate=sets)

    split = as_coded(place + 1, ["", *splits]).set_axis(rows.index)
    duplicates, sets = fold_warnings.list_duplicates(rows, split, active, links, annotation.spatial)
    groups = links.group if active.all() else np.where(active, links.group, -1)
    leaks = fold_warnings.list_leaks(rows["group"], groups, place, duplicates, splits)
    sizes = _sizes(problem, place)
    dealt = problem.scheme.shares if not problem.scheme.kept & set(problem.scheme.shares) else {}
    new = active & (problem.previous < 0)
    warnings = (
        *problems.source_warnings(problem, sizes),
        *fold_warnings.moved_warnings(rows["image_name"], new, present, place, links, splits),
        *links.warnings,
        *fold_warnings.size_warnings(sizes, dealt if set(dealt) <= set(sizes) else {}),
        *fold_warnings.link_warnings(duplicates, leaks, problems.leak_remedy(problem)),
        *(fold_warnings.time_warnings(problem, place) if options.time_column else ()),
        *(fold_warnings.class_warnings(problem, place) if annotation.has_classes else ()),
    )
    stayed = int(problem.stayed.sum())
    return Assignment(
        split, sets, tuple(sizes), duplicates, leaks, warnings, stayed, dropped, end, problem.pooled
    )


def _hashes(problem: FoldProblem, chosen: Mask) -> Hashes:
    ids = one_by_one(problem.rows["image_name"], where(chosen))
    return stable_hashes(ids, problem.options.seed, "fold")


def _place(problem: FoldProblem, links: Links, hashes: Hasher) -> Ints:
    active, given, shares = problem.active, problem.given, problem.scheme.shares
    place = np.where(problem.within(given, problem.scheme.kept), given, -1)
    place = np.where(problem.previous >= 0, problem.previous, place)
    if not (active & (place < 0)).any():
        problems.check_none_needed(problem, place)
        return place
    targets = np.array([at for at, split in enumerate(problem.splits) if split in shares], np.int32)
    first_time = not problem.dealt(place).any()
    in_row_order = not (problem.options.shuffle or problem.options.time_column)
    if first_time and in_row_order and len(targets) > 1:
        pool = active & (place < 0)
        problems.check_unshuffled(problem)
        problems.check_enough(problem, int(pool.sum()), int(pool.sum()))
        place[pool] = targets[deal_in_order(problem.labels(pool), len(targets))]
        return place

    guard = np.array([0 if names.trains(s) else 1 + (s == TEST) for s in problem.splits])
    if problem.scheme.kept:
        # A row with no split of its own may follow into any. A pooled one stays out of test.
        place = join(place, active & (place < 0) & (given < 0), place >= 0, active, links, guard)
    place = join(place, active & (place < 0), problem.dealt(place), active, links, guard)
    return _deal(problem, place, links, targets, first_time, hashes)


def _deal(
    problem: FoldProblem, place: Ints, links: Links, targets: Ints, first_time: bool, hashes: Hasher
) -> Ints:
    free, seed = problem.active & (place < 0), problem.options.seed
    if not free.any():
        return place
    roots = components(links.group[free], links.duplicate[free])
    if first_time and (problem.previous < 0).all():
        problems.check_enough(problem, len(roots), int((roots == np.arange(len(roots))).sum()))
    pool = free | (problem.active & problem.dealt(place))
    filled = [problem.splits[at] for at in targets]
    shares = np.array([problem.scheme.shares[split] for split in filled])
    goal = Goal(shares / shares.sum(), np.array([names.trains(split) for split in filled]), seed)
    start = np.where(free[pool], -1, np.searchsorted(targets, place[pool]).astype(np.int32))
    if problem.options.time_column:
        times, settled = problem.rows["time"].to_numpy()[pool], problem.previous[pool] >= 0
        place[pool] = targets[time_order.in_time(times, start, settled, roots, goal.shares)]
    else:
        place[pool] = targets[deal(problem.labels(pool), start, roots, hashes(free), goal)]
    return place


def _sizes(problem: FoldProblem, place: Ints) -> dict[str, int]:
    """The rows in each split that has some, or should have."""
    counts = np.bincount(place[problem.active], minlength=len(problem.splits)).tolist()
    pooled = problem.active & ~problem.within(problem.given, problem.scheme.kept)
    expected = pooled.any() or problem.dealt(problem.previous).any()
    promised = problem.scheme.shares if expected and len(problem.scheme.shares) > 1 else {}
    sizes = zip(problem.splits, counts, strict=True)
    return {split: count for split, count in sizes if count or split in promised}

"""What a user should know about an assignment: duplicates, leaks and thin classes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldpack.planning.arrays import (
    Ints,
    Mask,
    as_coded,
    coded,
    in_order_met,
    none,
    places,
    shared,
    varied,
    where,
)
from foldpack.planning.duplicates.links import Links
from foldpack.planning.folds import time_order
from foldpack.planning.folds.problem import FoldProblem
from foldpack.records import names
from foldpack.records.wording import counted, listed

_UNEVEN = 0.2  # how far a split's size may be from its share without a warning


def list_duplicates(
    rows: pd.DataFrame, split: pd.Series, active: Mask, links: Links, spatial: bool
) -> tuple[pd.DataFrame, Ints]:
    """One line for each copy, and each row's set. They count from 1, in order of their first name.

    An edit rightly changes `spatial` labels, such as boxes, so those conflict only on equal bytes.
    """
    at = where(links.active_duplicate >= 0)
    at = at[pc.sort_indices(pa.array(rows["image_name"].array.take(at))).to_numpy()]
    sets = in_order_met(links.active_duplicate[at]) + 1
    order = np.argsort(sets, kind="stable")
    at, sets = at[order], sets[order]
    del order
    exact = shared(np.where(active[at], links.exact[at], -1)) >= 0
    edited = False if links.only_edited is None else links.only_edited[at]
    kinds = np.where(exact, np.int8(0), np.where(edited, np.int8(1), np.int8(2)))
    table = pd.DataFrame({"set": sets})
    for name, column in (*rows[["image_name", "label"]].items(), ("split", split)):
        table[name] = column.array.take(at)
    table["kind"] = as_coded(kinds, ["exact", "edited", "near"])
    alike = np.where(exact, links.exact[at], -1) if spatial else sets
    table["conflict"] = varied(alike, coded(table["label"])[0])
    numbers = np.full(len(rows), -1, np.int32) if len(at) else none(len(rows))
    if len(at):
        numbers[at] = sets
    return table, numbers


def list_leaks(
    groups: pd.Series, group: Ints, place: Ints, duplicates: pd.DataFrame, splits: list[str]
) -> pd.DataFrame:
    """One line for each group or set that straddles. `group` is -1 for a removed row."""

    def straddling(kind: str, keys: pd.Series, codes: Ints, place: Ints) -> Iterator[Any]:
        at = where(varied(codes, place))
        rows = pa.table({"key": keys.array.take(at).tolist(), "place": place[at]})
        found = rows.group_by("key").aggregate([("place", "distinct"), ("place", "count")])
        for key, used, count in sorted(zip(*found.to_pydict().values(), strict=True)):
            yield kind, str(key), " ".join(splits[one] for one in sorted(used)), count

    sets, copies = duplicates["set"], places(duplicates["split"], splits)
    found = [*straddling("group", groups, group, place)]
    found += straddling("duplicate", sets, sets.to_numpy(), copies)
    return pd.DataFrame(found, columns=["kind", "key", "splits", "rows"])


def link_warnings(duplicates: pd.DataFrame, leaks: pd.DataFrame, remedy: str) -> Iterator[str]:
    conflicts = duplicates["set"].to_numpy()[duplicates["conflict"].to_numpy()]
    if len(conflicts):
        first = duplicates[duplicates["conflict"] & (duplicates["set"] == conflicts[0])]
        first = first.drop_duplicates("label")
        pair = [f"{row.image_name} is {row.label}" for row in first.head(2).itertuples()]
        yield (
            f"copies of one image have different labels in "
            f"{counted(len(np.unique(conflicts)), 'duplicate set')}\n"
            f"  for example, {' and '.join(pair)}"
        )
    if len(leaks):
        nouns = {"group": "group", "duplicate": "duplicate set"}
        totals = {noun: int((leaks["kind"] == kind).sum()) for kind, noun in nouns.items()}
        kind, key, splits, _ = leaks.iloc[0]
        if kind == "duplicate":
            key = f"{key} ({duplicates['image_name'][duplicates['set'] == int(key)].iloc[0]})"
        yield (
            "validation scores may be too high: splits leak through "
            f"{' and '.join(counted(n, noun) for noun, n in totals.items() if n)}\n"
            f"  for example, {nouns[kind]} {key} is in {listed(splits.split(), 5)}\n"
            f"  {remedy}"
        )


def moved_warnings(
    ids: pd.Series, new: Mask, active: Mask, place: Ints, links: Links, splits: list[str]
) -> Iterator[str]:
    """A file that moves between split folders is a new id, whose split the source decides."""
    gone = ~active & (links.duplicate >= 0)
    if not gone.any():
        return
    homes = pd.Series(place[gone]).groupby(links.duplicate[gone]).agg(["min", "max"])
    rows = where(new & (links.duplicate >= 0))
    ids, place = ids.iloc[rows], place[rows]
    first, last = homes.reindex(links.duplicate[rows], fill_value=-1).to_numpy().T
    before: Ints = np.asarray(np.where(first != place, first, last))
    if len(moved := np.flatnonzero((before >= 0) & (before != place))):
        at = moved[ids.iloc[moved].to_numpy(object).argmin()]
        yield (
            f"{counted(len(moved), 'image')} came back under a new name in another split, so "
            "scores of models trained on earlier versions may be too high\n"
            f"  for example, {ids.iloc[at]} was in {splits[before[at]]}, and is now in "
            f"{splits[place[at]]}"
        )


def time_warnings(problem: FoldProblem, place: Ints) -> Iterator[str]:
    timed = problem.active & problem.dealt(place)
    filled, numbers = np.unique(place[timed], return_inverse=True)
    times = problem.rows["time"].to_numpy()[timed]
    end = time_order.ends_so_far(times, numbers, len(filled))[0] if len(filled) > 1 else np.inf
    if late := int(((numbers == 0) & (times > end)).sum()):
        yield (
            f"{problem.splits[filled[0]]} has {counted(late, 'row')} from after its end in time, "
            "which joined a group or changed time later\n  --reassign puts all in order again"
        )


def class_warnings(problem: FoldProblem, place: Ints) -> Iterator[str]:
    labels, splits = problem.labels(problem.active), problem.splits
    table = labels.table(place[problem.active], len(splits))
    counts, used = table[:-1], table[-1] > 0
    folds = used & np.array([names.fold_number(split) is not None for split in splits], bool)
    trained = used & np.array([names.trains(split) for split in splits], bool)
    totals, named = counts[:, folds].sum(axis=1), np.array([bool(n) for n in labels.names], bool)

    def described(chosen: Mask, rows: Ints = totals) -> tuple[str, str]:
        found = sorted((int(rows[at]), labels.names[at]) for at in np.flatnonzero(chosen))
        shown = [f"{name} ({count:,})" for count, name in found[:5]]
        return counted(len(found), "class", "classes"), listed(shown, 5, len(found))

    if (rare := named & (totals > 0) & (totals < folds.sum())).any():
        count, shown = described(rare)
        yield f"{count} with fewer rows than the {folds.sum()} folds can't be in each: {shown}"
    if (lumped := named & (totals >= folds.sum()) & (counts[:, folds] == 0).any(axis=1)).any():
        count, shown = described(lumped)
        yield f"some folds lack {count}, whose rows are tied together or placed already: {shown}"
    if trained.any() and (unseen := named & ~counts[:, trained].any(axis=1)).any():
        count, shown = described(unseen, counts.sum(axis=1))
        yield f"there is nothing to train on for {count}: {shown}"


def size_warnings(sizes: dict[str, int], shares: dict[str, float]) -> Iterator[str]:
    """`shares` has the splits that foldpack filled."""
    if empty := [split for split, size in sizes.items() if not size]:
        yield (
            f"no rows are in {listed(empty, 5)}\n"
            "  add images, or share them out anew with --reassign"
        )
    elif shares:
        total = sum(sizes[split] for split in shares)
        gaps = {split: abs(sizes[split] - total * share) for split, share in shares.items()}
        uneven = [split for split in gaps if gaps[split] > max(2, _UNEVEN * total * shares[split])]
        if uneven:
            worst = max(uneven, key=gaps.__getitem__)
            yield (
                f"{worst} has {counted(sizes[worst], 'row')}, where its share is "
                f"{round(total * shares[worst]):,}\n"
                "  groups and duplicate sets stay whole, and placed rows stay put until --reassign"
            )

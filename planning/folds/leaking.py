"""The rows that must leave training, since a relative of theirs is validated or tested on."""

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Ints, Mask, varied, where
from foldpack.planning.duplicates.links import Links
from foldpack.planning.folds import time_order
from foldpack.planning.folds.problem import FoldProblem
from foldpack.planning.folds.split_scheme import TEST, TRAIN
from foldpack.records import names
from foldpack.records.errors import InputError
from foldpack.records.format.rows import TEXT
from foldpack.records.options.folds import DEFAULT_FOLDS, NO_GROUPS, FoldOptions

OF_GROUP, OF_COPY = "it shares a group with", "it's a copy of"
LATE = "it's from after the end of train in time"
_MOST_SHARE = 0.2


def leak_reason(link: str, other: str, split: str) -> str:
    return f"{link} {other}, which is in {split}"


def leaking_rows(
    problem: FoldProblem, place: Ints, links: Links, end: float | None
) -> "pd.Series[str]":
    """The reason for each, by its place among the rows. `end` is the last time of train."""
    found = [pd.Series([], pd.Index([], dtype="int64"), TEXT)]
    if problem.options.leaks == "keep":
        return found[0]
    staying = problem.active.copy()
    if end is not None:
        is_late = problem.within(place, {TRAIN}) & (problem.rows["time"].to_numpy() > end)
        found.append(pd.Series(LATE, where(staying & is_late), TEXT))
        staying &= ~is_late
    for link, codes in ((OF_GROUP, links.group), (OF_COPY, links.active_duplicate)):
        if len(at := where(varied(np.where(staying, codes, -1), place))):
            found.append(_away_from_home(problem, at, codes[at], place[at], link))
            staying[found[-1].index] = False
    return pd.concat(found).sort_index()


def _away_from_home(
    problem: FoldProblem, at: Ints, codes: Ints, place: Ints, link: str
) -> "pd.Series[str]":
    """Relatives stay in the split that is most held out, then the older, and then the fuller."""
    splits = problem.splits
    held_out = np.array([(s != TRAIN) + (not names.trains(s)) + (s == TEST) for s in splits])
    rows = pd.DataFrame({"code": codes, "place": place, "held_out": held_out[place]}, at)
    rows["name"] = problem.rows["image_name"].array.take(at)
    rows["age"] = problem.stored[at].astype(int) + (problem.previous[at] >= 0)
    rows["size"] = rows.groupby(["code", "place"])["code"].transform("size")
    ascending = {"held_out": False, "age": False, "size": False, "place": True, "name": True}
    best = rows.sort_values(list(ascending), ascending=list(ascending.values()))
    homes = best.drop_duplicates("code").set_index("code").loc[codes].set_axis(at)
    homes = homes[(homes["place"] != place) & np.array(list(map(names.trains, splits)))[place]]
    pairs = zip(homes["name"], homes["place"], strict=True)
    return pd.Series([leak_reason(link, name, splits[n]) for name, n in pairs], homes.index, TEXT)


def end_of_training(problem: FoldProblem, place: Ints) -> float | None:
    """In a split by time, the last that train may hold. What it holds already stays."""
    if not problem.options.time_column:
        return None
    times = problem.rows["time"].to_numpy()
    trained: Mask = problem.active & problem.within(place, {TRAIN})
    if not (stored := problem.active & problem.stored)[trained].any():
        return float(times[trained].max()) if trained.any() else None
    stored &= problem.dealt(place)
    cut = time_order.ends_so_far(times[stored], np.where(trained[stored], 0, 1), 2)[0]
    return float(max(cut, times[stored & trained].max()))


def check_share(leaking: int, training: int, example: str, options: FoldOptions) -> None:
    """So many leaks mean that the splits are wrong, and not some rows."""
    if leaking <= _MOST_SHARE * training:
        return
    anew = f"--folds {options.folds or DEFAULT_FOLDS}"
    anew += ", without --fold-column" if options.fold_column else ""
    anew += "" if options.shuffle else ", without --no-shuffle"
    lines = [
        f"{leaking:,} of the {training:,} training rows would leak, which is over a fifth",
        f"for example, {example}",
        f"make folds that keep relatives together with {anew} (and --reassign, in a refresh)",
        "to reproduce an official split, give --leaks keep",
    ]
    if OF_GROUP in example and options.finds_groups:
        lines.append(f"if these groups aren't relatives, give --group-column {NO_GROUPS}")
    raise InputError("\n  ".join(lines))

"""What a user should know about an assignment: duplicates, leaks and thin classes."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Ints, Mask, run_lengths, shared
from foldpack.planning.duplicates.links import Links
from foldpack.planning.folds.stratification import RowStrata
from foldpack.records import names
from foldpack.records.format.rows import TEXT
from foldpack.records.wording import counted, listed

_UNEVEN = 0.2  # how far a split's size may be from its share without a warning


def list_duplicates(
    rows: pd.DataFrame, split: pd.Series, active: Mask, links: Links, spatial: bool
) -> pd.DataFrame:
    """One line for each copy. Sets are numbered from 1, in order of their first name.

    An edit rightly changes `spatial` labels, such as boxes, so those conflict only on equal bytes.
    """
    at = np.flatnonzero(links.active_duplicate >= 0)
    exact = shared(np.where(active[at], links.exact[at], -1)) >= 0
    table = rows[["image_name", "label"]].iloc[at].assign(split=split.iloc[at])
    edited = np.zeros(len(at), bool) if links.only_edited is None else links.only_edited[at]
    table["kind"] = pd.array(np.select([exact, edited], ["exact", "edited"], "near"), dtype=TEXT)
    table.insert(0, "set", links.active_duplicate[at])
    alike = np.where(exact, links.exact[at], -1 - at) if spatial else links.active_duplicate[at]
    table["conflict"] = (table.groupby(alike)["label"].transform("nunique") > 1).astype(bool)
    table = table.sort_values("image_name")
    table["set"] = table["set"].factorize()[0].astype(np.int64) + 1
    return table.sort_values("set", kind="stable", ignore_index=True)


def list_leaks(
    groups: pd.Series, group: Ints, place: Ints, duplicates: pd.DataFrame, splits: list[str]
) -> pd.DataFrame:
    """One line for each group or set that straddles. `group` is -1 for a removed row."""
    sets = duplicates["set"]
    copies = pd.Index(splits).get_indexer(pd.Index(duplicates["split"])).astype(np.int64)
    found = [
        *(("group", *leak) for leak in _straddling(groups, group, place, splits)),
        *(("duplicate", *leak) for leak in _straddling(sets, sets.to_numpy(), copies, splits)),
    ]
    table = pd.DataFrame(found, columns=["kind", "key", "splits", "rows"])
    return table.astype({"kind": TEXT, "key": TEXT, "splits": TEXT, "rows": "int64"})


def _straddling(
    keys: pd.Series, codes: Ints, place: Ints, splits: list[str]
) -> list[tuple[str, str, int]]:
    rows = np.flatnonzero(codes >= 0)
    one_row = np.zeros(codes.max(initial=-1) + 1, np.int64)
    one_row[codes[rows]] = rows
    leaking = np.zeros(len(one_row), bool)
    leaking[codes[rows][place[rows] != place[one_row[codes[rows]]]]] = True
    rows = rows[leaking[codes[rows]]]
    code, used = np.divmod(np.unique(codes[rows] * len(splits) + place[rows]), len(splits))
    ends, named = np.cumsum(run_lengths(code)).tolist(), [splits[at] for at in used.tolist()]
    spans = [" ".join(named[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
    sizes = np.bincount(codes[rows], minlength=len(leaking))[leaking].tolist()
    lines = zip(keys.iloc[one_row[leaking]].tolist(), spans, sizes, strict=True)
    return [(str(key), span, size) for key, span, size in sorted(lines)]


def link_warnings(duplicates: pd.DataFrame, leaks: pd.DataFrame, remedy: str) -> Iterator[str]:
    conflicts = duplicates[duplicates["conflict"]]
    if len(conflicts):
        first = conflicts[conflicts["set"] == conflicts["set"].iloc[0]].drop_duplicates("label")
        pair = [f"{row.image_name} is {row.label}" for row in first.head(2).itertuples()]
        yield (
            f"copies of one image have different labels in "
            f"{counted(conflicts['set'].nunique(), 'duplicate set')}\n"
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
    first, last = homes.reindex(links.duplicate, fill_value=-1).to_numpy().T
    before: Ints = np.asarray(np.where(first != place, first, last))
    if len(moved := np.flatnonzero(new & (before >= 0) & (before != place))):
        at = moved[ids.iloc[moved].to_numpy(object).argmin()]
        yield (
            f"{counted(len(moved), 'image')} came back under a new name in another split, so "
            "scores of models trained on earlier versions may be too high\n"
            f"  for example, {ids.iloc[at]} was in {splits[before[at]]}, and is now in "
            f"{splits[place[at]]}"
        )


def class_warnings(labels: RowStrata, place: Ints, splits: list[str]) -> Iterator[str]:
    """`place` has the split of each row of `labels`."""
    table = labels.table(place, len(splits))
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
        yield f"groups, duplicates or fixed places keep {count} out of some folds: {shown}"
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

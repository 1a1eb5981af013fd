"""Copies and groups that straddle splits, and copies whose labels differ."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Ints, Mask
from foldpack.planning.duplicates import crowds
from foldpack.planning.duplicates.links import equal_digests
from foldpack.records import names
from foldpack.views.audit.findings import CONFLICT, COPY, GROUP_LEAK, LEAK, findings


@dataclass(frozen=True)
class Touched:
    """How much of a split that scores a model has a relative in another split."""

    split: str
    rows: int
    by_copies: int
    by_groups: int


@dataclass(frozen=True)
class Copies:
    sets: Ints  # for each row; -1 if it has no copy
    crowds: Ints
    found: pd.DataFrame
    touched: list[Touched]
    chain: list[tuple[int, str]]  # through the largest set, if that is large enough to harm folds
    warnings: list[str]


def check(rows: pd.DataFrame, links: pd.DataFrame, spatial: bool = False) -> Copies:
    """An edit rightly changes `spatial` labels, so those conflict only on equal bytes."""
    exact = equal_digests(rows["sha256"])
    gathering = crowds.gather_sets(rows["sha256"], exact, links)
    # Of relatives, those in test are kept, or else those in val: scores stay comparable that way.
    rows = rows.assign(split=rows["split"].str.removeprefix(names.VAL_ONLY))
    splits = sorted(rows["split"].unique(), key=names.split_order)
    proper = [split for split in splits if names.extra_ties(split) is None]
    rank = {s: -at * (s in proper and not names.trains(s)) for at, s in enumerate(splits)}
    table = rows[["split", "label", "sha256"]].assign(
        set=gathering.sets,
        group=rows["group"],
        order=rows["split"].map({split: at for at, split in enumerate(splits)}),
        rank=rows["split"].map(rank),
    )
    table = table.sort_values(["rank", "order"], kind="stable").rename_axis("at").reset_index()
    sets = _with_keeper(table[table["set"] >= 0], "set")
    groups = _with_keeper(table[table["group"] != ""], "group")
    edits = _Edits(table.set_index("at"), links)

    leaks, copies = sets[sets["strays"]], sets[~sets["strays"] & (sets["at"] != sets["keeper"])]
    strays, conflicts = groups[groups["strays"]], _conflicts(sets, "sha256" if spatial else "set")
    found = [
        findings(LEAK, leaks["at"], edits.of(leaks), leaks["keeper"].tolist()),
        findings(
            GROUP_LEAK,
            strays["at"],
            [f"group {group}" for group in strays["group"]],
            strays["keeper"].tolist(),
        ),
        findings(CONFLICT, conflicts["at"], edits.of(conflicts), conflicts["keeper"].tolist()),
        findings(COPY, copies["at"], edits.of(copies), copies["keeper"].tolist()),
    ]
    touched = [
        Touched(
            split,
            int((table["split"] == split).sum()),
            *(int((one["straddles"] & (one["split"] == split)).sum()) for one in (sets, groups)),
        )
        for split in proper
        if split != "train" and len(splits) > 1
    ]
    chain = crowds.harmful_chain(rows, gathering.sets, exact, links)
    warnings = list(crowds.warnings(rows["image_name"], gathering, chain))
    return Copies(gathering.sets, gathering.crowds, pd.concat(found), touched, chain, warnings)


def _with_keeper(table: pd.DataFrame, key: str) -> pd.DataFrame:
    """Name the first row of each set or group, and put those that reach furthest first."""
    together = table.groupby(key, sort=False)
    home = together["split"].transform("first")
    strays = (table["split"] != home) & ~_is_tied(table["split"], home)
    table = table.assign(
        keeper=together["at"].transform("first"),
        strays=strays,
        straddles=strays.groupby(table[key]).transform("any"),
        reach=together["rank"].transform("first"),
        size=together["at"].transform("size"),
    )
    return table.sort_values(["reach", "size", "keeper", "at"], ascending=[True, False, True, True])


def _is_tied(splits: pd.Series, homes: pd.Series) -> Mask:
    """Whether a version's extra row is kept out of training while its relative's split scores."""

    def is_tied(split: str, home: str) -> bool:
        ties = names.extra_ties(split)
        return ties is not None and (home in (*ties, "train") or names.extra_ties(home) is not None)

    return np.array(list(map(is_tied, splits, homes)), bool)


def _conflicts(sets: pd.DataFrame, key: str) -> pd.DataFrame:
    """Every labelled row of a set whose labels differ, since nothing says which is right."""
    labelled = sets[sets["label"] != ""]
    labelled = labelled[labelled.groupby(key)["label"].transform("nunique") > 1]
    first = labelled.groupby(key)[["at", "label"]].transform("first")
    unlike = labelled["label"] != first["label"]
    first_unlike = labelled[key].map(labelled[unlike].groupby(key)["at"].first())
    return labelled.assign(keeper=np.where(unlike, first["at"], first_unlike))


class _Edits:
    """Says how a row differs from its keeper."""

    def __init__(self, table: pd.DataFrame, links: pd.DataFrame) -> None:
        self._digests = table["sha256"].to_dict()
        self._edits = links.set_index(["one", "other"])["edit"].to_dict()

    def of(self, pairs: pd.DataFrame) -> list[str]:
        return [self._between(*pair) for pair in zip(pairs["at"], pairs["keeper"], strict=True)]

    def _between(self, one: int, other: int) -> str:
        first, second = sorted((self._digests[one], self._digests[other]))
        if first == second:
            return crowds.EXACT
        return str(self._edits.get((first, second), "a copy of a copy"))

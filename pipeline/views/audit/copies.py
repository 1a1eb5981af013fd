"""Copies and groups that straddle splits, and copies whose labels differ."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Ints
from foldpack.planning.duplicates import crowds
from foldpack.planning.duplicates.links import equal_digests
from foldpack.records import names
from foldpack.views.audit import CONFLICT, GROUP_LEAK, HARMLESS, LEAK, findings


@dataclass(frozen=True)
class Copies:
    sets: Ints  # for each row; -1 if it has no copy
    crowds: Ints
    found: pd.DataFrame
    touched: list[dict[str, Any]]  # how much of each split that scores has a relative in another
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
    order = rows["split"].map({split: at for at, split in enumerate(splits)})
    rank = -order.where(rows["split"].isin([s for s in proper if not names.trains(s)]), 0)
    table = rows[["split", "label", "sha256", "group"]].assign(set=gathering.sets)
    table = table.assign(order=order, rank=rank)
    table = table.sort_values(["rank", "order"], kind="stable").rename_axis("at").reset_index()
    sets = _with_keeper(table[table["set"] >= 0], "set")
    groups = _with_keeper(table[table["group"] != ""], "group")
    digests, edits = rows["sha256"].tolist(), links.set_index(["one", "other"])["edit"].to_dict()

    def with_edits(kind: str, some: pd.DataFrame) -> pd.DataFrame:
        """Say how each row differs from its keeper."""
        pairs = (sorted([digests[a], digests[b]]) for a, b in some[["at", "keeper"]].to_numpy())
        said = [crowds.EXACT if a == b else edits.get((a, b), "a copy of a copy") for a, b in pairs]
        return findings(kind, some["at"], said, some["keeper"].tolist())

    strays = groups[groups["strays"]]
    named = [f"group {group}" for group in strays["group"]]
    found = [
        with_edits(LEAK, sets[sets["strays"]]),
        findings(GROUP_LEAK, strays["at"], named, strays["keeper"].tolist()),
        with_edits(CONFLICT, _conflicts(sets, "sha256" if spatial else "set")),
        with_edits(HARMLESS, sets[~sets["strays"] & (sets["at"] != sets["keeper"])]),
    ]
    parts = {"rows": table, "by_copies": sets[sets["straddles"]]}
    parts["by_groups"] = groups[groups["straddles"]]
    touched = [
        {"split": split, **{key: int((one["split"] == split).sum()) for key, one in parts.items()}}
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
    strays = (table["split"] != home) & ~np.fromiter(map(_is_tied, table["split"], home), bool)
    table = table.assign(
        keeper=together["at"].transform("first"),
        strays=strays,
        straddles=strays.groupby(table[key]).transform("any"),
        reach=together["rank"].transform("first"),
        size=together["at"].transform("size"),
    )
    return table.sort_values(["reach", "size", "keeper", "at"], ascending=[True, False, True, True])


def _is_tied(split: str, home: str) -> bool:
    """Whether a version's extra row is kept out of training while its relative's split scores."""
    ties = names.extra_ties(split)
    return ties is not None and (home in (*ties, "train") or names.extra_ties(home) is not None)


def _conflicts(sets: pd.DataFrame, key: str) -> pd.DataFrame:
    """Every labelled row of a set whose labels differ, since nothing says which is right."""
    labelled = sets[sets["label"] != ""]
    labelled = labelled[labelled.groupby(key)["label"].transform("nunique") > 1]
    first = labelled.groupby(key)[["at", "label"]].transform("first")
    unlike = labelled["label"] != first["label"]
    first_unlike = labelled[key].map(labelled[unlike].groupby(key)["at"].first())
    return labelled.assign(keeper=np.where(unlike, first["at"], first_unlike))

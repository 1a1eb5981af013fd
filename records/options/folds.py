"""Options that decide which fold or split an image goes to."""

import re
from dataclasses import dataclass
from typing import Any

from foldpack.records.options import values
from foldpack.records.options.declaration import Group, choice, option, switch, text

DEFAULT_FOLDS = 5
NO_GROUPS, BY_DAY = "none", "shooting-day"  # values of --group-column that name no column


def _shares(value: Any) -> tuple[tuple[str, float], ...]:
    shares = tuple((name, values.share(part)) for name, part in values.pairs(value))
    for name, part in shares:
        if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or re.fullmatch(r"fold\d+", name):
            raise ValueError(f"name a split with letters, digits and _, such as val, not {name!r}")
        if part <= 0:
            raise ValueError(f"the share of {name} must be above 0")
    total = sum(part for _, part in shares)
    if shares and abs(total - 1) > 1e-6:
        raise ValueError(f"the shares add up to {total:g}, and must add up to 1")
    return shares


def _holdout(value: Any) -> float:
    if not 0 < (part := values.share(value)) < 1:
        raise ValueError("give a share above 0 and below 1, such as 0.1")
    return part


def _balance(value: Any) -> int | str | None:
    if str(value).lower() in ("true", "largest"):
        return "largest"
    return None if str(value).lower() == "false" else values.whole(1)(value)


@dataclass(frozen=True)
class FoldOptions(Group):
    title = "Folds"

    # None, not 5: only an explicit --folds pools the splits that a source supplies.
    folds: int | None = option(
        "K", values.whole(2, 10_000), f"how many folds (default: {DEFAULT_FOLDS}, or the source's)"
    )
    seed: int = option("N", values.whole(0), "the seed of every random choice", 0)
    shuffle: bool = switch("fold in row order, as scikit-learn's StratifiedKFold", default=True)
    group_column: str | None = option(
        "NAME",
        lambda value: None if value == "auto" else values.text(value),
        f"rows that share a value here stay in one fold; or {BY_DAY}, or {NO_GROUPS} (default: "
        "auto, which finds patients, videos and the like)",
    )
    fold_column: str | None = text("take the folds from this column")
    split_column: str | None = text("take train, val and test from this column")
    split: tuple[tuple[str, float], ...] = option(
        "train=0.8,val=0.1,test=0.1", _shares, "named splits in place of folds", (), dump=dict
    )
    time_column: str | None = text("make --split in this column's order, with train the earliest")
    holdout: float | None = option("SHARE", _holdout, "set this aside as 'test', beside the folds")
    duplicates: str = choice("near|edited|exact|off", "which copies must share a fold", "near")
    leaks: str = choice(
        "drop|keep", "what becomes of a training row with a relative in another split", "drop"
    )
    balance: int | str | None = option(
        "N",
        _balance,
        "top up each class with varied copies, for training only: to N, or to the largest class",
        bare="largest",
    )

    @property
    def named_group(self) -> str | None:
        """The column that --group-column names, if it names one."""
        return None if self.group_column in (NO_GROUPS, BY_DAY) else self.group_column

    @property
    def finds_groups(self) -> bool:
        return self.group_column in (None, BY_DAY)

    @property
    def compares_pictures(self) -> bool:
        """Whether copies are sought by what images show, and not only by their bytes."""
        return self.duplicates in ("near", "edited")

    def check(self) -> None:
        why = "decide where a row goes"
        for way in ("split", "time_column"):
            self.refuse_together(why, way, "folds", "holdout", "fold_column", "split_column")
        self.refuse_together(why, "fold_column", "holdout")
        if self.time_column and not self.split:
            object.__setattr__(self, "split", (("train", 0.8), ("val", 0.2)))

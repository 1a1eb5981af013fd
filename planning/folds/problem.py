"""What is asked of the assignment, why it may be refused, and where the source disagrees."""

from collections.abc import Container, Iterator

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Ints, Mask, distinct, places
from foldpack.planning.folds.split_scheme import TEST, TRAIN, choose_scheme, in_order
from foldpack.planning.folds.stratification import RowStrata
from foldpack.records.annotations import Annotation
from foldpack.records.errors import InputError
from foldpack.records.options.folds import DEFAULT_FOLDS, NO_GROUPS, FoldOptions
from foldpack.records.wording import counted

_LEAST_OF_SHARE = 0.25


class FoldProblem:
    """The rows, with each split as its place in `splits`, or -1 for none."""

    def __init__(self, rows: pd.DataFrame, annotation: Annotation, options: FoldOptions) -> None:
        self.rows, self.annotation, self.options = rows, annotation, options
        self.active: Mask = rows["active"].to_numpy(bool)
        supplied = set(distinct(pd.Series(rows["given_split"].array[self.active]))) - {""}
        used = set(distinct(rows["previous_split"])) - {""}
        self.scheme = choose_scheme(supplied, used, options)
        self.splits = in_order(supplied | used | set(self.scheme.shares))
        self.pooled = in_order(supplied - self.scheme.kept)  # the source's own, that aren't kept
        given = places(rows["given_split"], self.splits)
        self.given: Ints = given if self.active.all() else np.where(self.active, given, -1)
        self.previous = places(rows["previous_split"], self.splits)
        # The rows that have a record in their previous split.
        self.stored: Mask = (self.previous >= 0) & np.asarray(rows.get("had_record", True))

    def within(self, place: Ints, chosen: Container[str]) -> Mask:
        return np.array([*(split in chosen for split in self.splits), False])[place]

    def dealt(self, place: Ints) -> Mask:
        """The rows in the splits that foldpack fills."""
        return self.within(place, self.scheme.shares)

    @property
    def stayed(self) -> Mask:
        """The placed rows to which the source now gives another split."""
        given, previous = self.given, self.previous
        pooled = ~self.within(given, self.scheme.kept) & self.dealt(previous)
        return np.asarray((given >= 0) & (previous >= 0) & (given != previous) & ~pooled)

    def labels(self, chosen: Mask) -> RowStrata:
        column = pd.Series(self.rows["label"].array[chosen])
        return RowStrata.of(column, self.annotation, self.options.seed)


def check_unshuffled(problem: FoldProblem) -> None:
    options, grouped = problem.options, (problem.rows["group"] != "").any()
    kind = problem.annotation
    for clashes, what in (
        (grouped and options.group_column, "groups (--group-column)"),
        (options.split, "named splits (--split)"),
        (options.holdout, "a test split (--holdout)"),
        (kind.labelled and not kind.exclusive, kind.plural),
    ):
        if clashes:
            raise InputError(
                f"--no-shuffle gives scikit-learn's StratifiedKFold, which can't do {what}\n"
                "  drop --no-shuffle: the same --seed gives the same folds every time"
            )


def check_none_needed(problem: FoldProblem, place: Ints) -> None:
    """With no row to deal, a first run may only keep the source's own splits as they are."""
    options = problem.options
    asked = options.folds or options.split or options.holdout or not problem.active.any()
    if asked and not problem.dealt(place).any() and (problem.previous < 0).all():
        check_enough(problem, 0, 0)


def check_enough(problem: FoldProblem, rows: int, units: int) -> None:
    options, needed = problem.options, len(problem.scheme.shares)
    if units >= needed:
        return
    have = counted(rows, "row") + (" outside test" if TEST in problem.scheme.kept else "")
    remedies = ["name fewer splits in --split"] if options.split else []
    if not options.split and (most := units - bool(options.holdout)) >= 2:
        remedies.append(f"give --folds {most}")
    if units < rows and (problem.rows["group"] != "").any():
        have += f" in {counted(units, 'group')}"
        remedies.append(other_groups(options))
    elif units < rows:
        have += f" of {counted(units, 'distinct image')}"
        remedies.append("let copies part with --duplicates off")
    folds = problem.scheme.folds
    wanted = counted(folds or needed, "fold" if folds else "split")
    raise InputError(
        f"{have} can't fill {wanted}{' and a test split' if 0 < folds < needed else ''}\n"
        f"  {', or '.join([*remedies, 'add images'])}"
    )


def other_groups(options: FoldOptions) -> str:
    if options.finds_groups:
        return f"let relatives part with --group-column {NO_GROUPS}"
    return "choose a --group-column with more values"


def check_found_groups(problem: FoldProblem, sizes: dict[str, int]) -> None:
    """Groups that nobody asked for mustn't starve a split, as one id for most files would."""
    shares, groups = problem.scheme.shares, problem.rows["group"]
    if not problem.options.finds_groups or problem.scheme.kept & set(shares):
        return
    total = sum(sizes.get(split, 0) for split in shares)
    starved = [s for s in shares if sizes.get(s, 0) + 1 < total * shares[s] * _LEAST_OF_SHARE]
    if starved and (problem.previous < 0).all() and len(named := groups[groups != ""]):
        largest = named.value_counts()
        if largest.iloc[0] > total * shares[starved[0]]:
            raise InputError(
                f"{starved[0]} would have {sizes.get(starved[0], 0):,} of the {total:,} rows, "
                f"since the group {largest.index[0]} has {largest.iloc[0]:,}\n"
                f"  name a finer --group-column, or {other_groups(problem.options)}"
            )


def source_warnings(problem: FoldProblem, sizes: dict[str, int]) -> Iterator[str]:
    given, previous, scheme = problem.given, problem.previous, problem.scheme
    if (stayed := problem.stayed).any():
        name = problem.rows["image_name"][stayed].min()
        at = (stayed & (problem.rows["image_name"] == name).to_numpy(bool)).argmax()
        yield (
            f"the source now gives another split to {counted(int(stayed.sum()), 'row')}, "
            "but a placed row never moves\n"
            f"  for example, {name} stays in {problem.splits[previous[at]]}, "
            f"not {problem.splits[given[at]]}\n  to follow the source, give --reassign"
        )
    if scheme.kept - {TEST} and (blank := problem.active & (given < 0) & (previous < 0)).any():
        where = "the folds" if TRAIN not in scheme.shares else " or ".join(scheme.shares)
        yield (
            f"the source gives no split to {counted(int(blank.sum()), 'row')}, such as "
            f"{problem.rows['image_name'][blank].min()}\n"
            f"  each joins its group or its duplicate, or else goes to {where}"
        )
    if scheme.folds == 1:
        yield "the source gives only one fold, and cross-validation needs two: check --fold-column"
    if TRAIN in scheme.kept and set(sizes) <= {TRAIN, TEST}:
        yield (
            "the source's own splits are kept, and none is for validation\n"
            f"  to make one from train, give --folds {DEFAULT_FOLDS} or --split train=0.8,val=0.2"
        )


def leak_remedy(problem: FoldProblem) -> str:
    if problem.scheme.kept - {TEST}:
        flag = "drop --fold-column" if problem.options.fold_column else "give --folds"
        return f"the source's own splits are kept: correct them, or {flag} to make new ones"
    if not problem.options.shuffle:
        return "--no-shuffle ignores duplicates: drop it to keep each set in one fold"
    if problem.scheme.kept:
        return "the source's own test split is kept: remove the images that leak"
    return "a placed row never moves: remove the images that link them, or give --reassign"

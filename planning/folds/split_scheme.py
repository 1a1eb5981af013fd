"""Which splits there are, from the options, the source's own splits and earlier versions."""

from dataclasses import dataclass

from foldpack.records import names, vocabulary
from foldpack.records.errors import InputError
from foldpack.records.options.folds import DEFAULT_FOLDS, FoldOptions

TRAIN, TEST = "train", "test"
_TESTS = {TEST, *vocabulary.OTHER_TESTS}  # which no option pools


@dataclass(frozen=True)
class SplitScheme:
    shares: dict[str, float]  # the splits that foldpack fills
    kept: frozenset[str]  # supplied splits that hold; the rows of the others are pooled

    @property
    def folds(self) -> int:
        return len(_folds(set(self.shares)))


def in_order(splits: set[str] | frozenset[str]) -> list[str]:
    return sorted(splits, key=names.split_order)


def choose_scheme(given: set[str], previous: set[str], options: FoldOptions) -> SplitScheme:
    """`given` has the splits that the source supplies now, and `previous` those already used."""
    if _folds(given):
        return _own_folds(given, previous, options)
    if TEST in given and (options.holdout or TEST in dict(options.split)):
        flag = "--holdout" if options.holdout else "--split"
        raise InputError(
            f"the source has a test split of its own, and {flag} asks for another\n"
            f"  drop {flag if options.holdout else 'test from --split'} to keep the source's"
        )
    apart = frozenset(given & _TESTS)
    if options.split:
        return SplitScheme(dict(options.split), apart)
    if options.folds or _folds_by_default(given, previous):
        folds = [names.fold_name(fold) for fold in range(options.folds or DEFAULT_FOLDS)]
        pooled = given - apart if options.folds else {TRAIN}
        return SplitScheme(_beside_holdout(folds, options), frozenset(given - pooled))
    if options.holdout and TRAIN not in given | previous:
        raise InputError(
            "--holdout takes its rows from train, and the source has only "
            f"{', '.join(in_order(given))}\n  add --folds {DEFAULT_FOLDS} to pool them"
        )
    kept = given - {TRAIN} if options.holdout else given
    return SplitScheme(_beside_holdout([TRAIN], options), frozenset(kept))


def _folds(splits: set[str]) -> set[str]:
    return {split for split in splits if names.fold_number(split) is not None}


def _folds_by_default(given: set[str], previous: set[str]) -> bool:
    # A refresh goes on as it began, even if one of the source's folders has come or gone.
    if previous - {TEST}:
        return bool(_folds(previous))
    return given <= {TEST} or given == {TRAIN}


def _beside_holdout(splits: list[str], options: FoldOptions) -> dict[str, float]:
    shares = dict.fromkeys(splits, (1 - (options.holdout or 0)) / len(splits))
    return shares | {TEST: options.holdout} if options.holdout else shares


def _own_folds(given: set[str], previous: set[str], options: FoldOptions) -> SplitScheme:
    folds = in_order(_folds(given | previous))
    if options.split or options.holdout:
        flag = "--split" if options.split else "--holdout"
        raise InputError(f"the source has {len(folds)} folds of its own: drop {flag} to keep them")
    if options.folds and options.folds != len(folds):
        raise InputError(
            f"--folds is {options.folds}, but the source's own folds number {len(folds)}\n"
            "  drop --folds to keep them, or --fold-column to make new ones"
        )
    kept = _folds(given) | (given & _TESTS) if options.folds else given
    return SplitScheme(dict.fromkeys(folds, 1 / len(folds)), frozenset(kept))

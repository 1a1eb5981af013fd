"""Which splits, shards and records a call means. All of it comes from the manifest."""

from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from typing import NamedTuple

from foldpack.records import names
from foldpack.records.errors import InputError, suggestion
from foldpack.records.format.manifest import Manifest, Shard
from foldpack.records.vocabulary import usual_split

# A split's name, a fold's number, several of those, or None for every split.
Splits = str | int | Iterable[str | int] | None


class Run(NamedTuple):
    """Consecutive records of one shard."""

    shard: Shard
    skip: int
    take: int


def is_whole(value: object, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def choose(manifest: Manifest, splits: Splits) -> list[str]:
    known = [split.name for split in manifest.splits]
    if splits is None:
        return known
    asked = splits if isinstance(splits, Iterable) and not isinstance(splits, str) else [splits]
    chosen = [names.fold_name(int(one)) if is_whole(one, 0) else str(one) for one in asked]
    listed = ", ".join(known if len(known) <= 12 else [*known[:3], "...", *known[-3:]])
    if not chosen:
        raise InputError(f"no split was chosen\n  the splits are {listed}")
    for name in chosen:
        if name not in known:
            hint = suggestion(name, known) if names.fold_number(name) is None else ""
            raise InputError(f"there is no split {name}{hint}\n  the splits are {listed}")
    return list(dict.fromkeys(chosen))


def partition(manifest: Manifest, val_fold: Splits) -> tuple[list[str], list[str]]:
    """The splits to train on and those to validate on. `test` is in neither.

    Some rows of a fold may have a split of their own, which is only validated on.
    """
    known = choose(manifest, None)
    if val_fold is None:
        folds = [name for name in known if names.fold_number(name) is not None]
        held = [name for name in known if usual_split(name) not in (None, "train", "test")]
        validation = held[:1] or folds[:1]
        if not validation:
            raise InputError(
                f"there is no fold or validation split among {', '.join(known)}\n"
                "  name one with val_fold=, or read one split with load_split(NAME, shuffle=True)"
            )
    else:
        validation = choose(manifest, val_fold)
    if extra := [name for name in validation if names.extra_ties(name) is not None]:
        raise InputError(
            f"{extra[0]} holds extra rows, which are never validated on: choose a fold"
        )
    if "test" in validation:
        raise InputError('the split test isn\'t for validation: read it with load_split("test")')
    homes = set(map(names.home, validation))
    training = [name for name in known if names.trains(name) and name not in homes]
    if not training:
        raise InputError(
            f"validating on {', '.join(validation)} leaves no fold or train split to train on\n"
            "  choose fewer, or read splits with load_split(NAMES)"
        )
    ties = {name: names.extra_ties(name) for name in known}
    extra = [name for name, tied in ties.items() if tied is not None and set(tied) <= set(training)]
    untrained = [name for name in known if name != names.home(name) in validation]
    return [*training, *extra], list(dict.fromkeys([*validation, *untrained]))


def parts_for(groups: Iterable[Sequence[Shard]], worker: int, workers: int) -> list[list[Run]]:
    """One worker's part of each group of shards. Workers' totals differ by one at most.

    A part is consecutive, so a worker opens few files however many workers there are.
    """
    parts, dealt = [], 0
    for shards in groups:
        share, spare = divmod(sum(shard.records for shard in shards), workers)
        # The spare records of a group go to the workers after those who got the last group's.
        sizes = [share + ((other - dealt) % workers < spare) for other in range(workers)]
        parts.append(list(_runs(shards, sum(sizes[:worker]), sum(sizes[: worker + 1]))))
        dealt += spare
    return parts


def _runs(shards: Iterable[Shard], start: int, stop: int) -> Iterator[Run]:
    for shard in shards:
        if (skip := max(start, 0)) < (end := min(stop, shard.records)):
            yield Run(shard, skip, end - skip)
        start, stop = start - shard.records, stop - shard.records


def worker_of(shard: tuple[int, int] | None) -> tuple[int, int]:
    """Check a `shard=(index, count)` argument."""
    if shard is None:
        return 0, 1
    is_pair = isinstance(shard, Sequence) and len(shard) == 2
    if not (is_pair and is_whole(shard[0], 0) and is_whole(shard[1], shard[0] + 1)):
        raise InputError(
            f"shard can't be {shard!r}: give (index, count), such as (0, 4) for the first of four"
        )
    return int(shard[0]), int(shard[1])

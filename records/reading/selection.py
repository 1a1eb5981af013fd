"""What a call to read means: which splits, shards and records, and with which settings."""

import dataclasses
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict

from foldpack.records import names
from foldpack.records.errors import InputError, suggestion
from foldpack.records.format.manifest import Manifest, Shard
from foldpack.records.options import ImageOptions
from foldpack.records.options.box_formats import BOX_FORMATS
from foldpack.records.options.images import DEFAULT_FIT, FITS
from foldpack.records.options.values import width_and_height
from foldpack.records.vocabulary import usual_split

# A split's name, a fold's number, several of those, or None for every split.
Splits = str | int | Iterable[str | int] | None
if TYPE_CHECKING:
    from foldpack.records.annotations import Annotation


_CHOICES: dict[str, Collection[object]] = {
    "fit": FITS,
    "box_format": BOX_FORMATS,
    "channels": (1, 3, None),
    "dtype": ("float32", "float16", "bfloat16", "uint8", "uint16"),
    "one_hot": (True, False, None),
    "drop_remainder": (True, False, "both"),
    **dict.fromkeys(("augment", "shuffle", "copies"), (True, False)),
}
_LEAST = {"batch_size": 1, "shuffle_buffer": 1, "seed": 0, "max_objects": 1}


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


class LoadOptions(TypedDict, total=False):
    """The keywords as callers give them. `Dataset.load` describes each."""

    batch_size: int | None
    size: int | str | Sequence[int] | None
    fit: str
    channels: int | None
    dtype: Any
    one_hot: bool | None
    box_format: str
    max_objects: int | None
    keys: Any
    augment: bool | Callable[..., Any]
    cache: bool | str | os.PathLike[str]
    shuffle: bool
    shuffle_buffer: int | None
    seed: int | None
    copies: bool
    repeat: bool | int
    drop_remainder: bool | Literal["both"]
    shard: tuple[int, int] | None


@dataclass(frozen=True)
class Settings:
    batch_size: int | None = 32
    size: tuple[int, int] | None = None
    fit: str = DEFAULT_FIT
    channels: int | None = None
    dtype: str = "float32"
    one_hot: bool | None = None
    box_format: str = "yxyx"  # KerasHub's default
    max_objects: int | None = None
    keys: Any = None
    augment: bool = False
    own_augment: Callable[..., Any] | None = None  # what `augment` was, if it was a function
    cache: bool | str = False
    shuffle: bool = False
    shuffle_buffer: int | None = None
    seed: int | None = 0
    copies: bool = False
    repeat: bool | int = False
    drop_remainder: bool | str = False
    shard: tuple[int, int] | None = None

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> "Settings":
        given = dict(options)
        known = list(LoadOptions.__annotations__)
        for name in given.keys() - known:
            raise InputError(
                f"loading has no option {name}{suggestion(name, known)}\n"
                f"  it has {', '.join(known)}"
            )
        if given.get("size") is not None:
            try:
                given["size"] = width_and_height(given["size"])
            except (TypeError, ValueError) as error:
                raise InputError(f"size can't be {given['size']!r}: {error}") from None
        if "dtype" in given:
            given["dtype"] = _dtype_name(given["dtype"])
        if callable(given.get("augment")):
            given |= {"own_augment": given["augment"], "augment": False}
        if isinstance(given.get("cache"), str | os.PathLike):
            given["cache"] = os.path.abspath(given["cache"])
        elif given.get("cache", False) not in (True, False):
            raise InputError(f"cache can't be {given['cache']!r}: give True, or a folder")
        return cls(**given)

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in list(choices):
                listed = ", ".join(map(repr, choices))
                raise InputError(f"{name} can't be {value!r}: choose from {listed}")
        for name, least in _LEAST.items():
            if (value := getattr(self, name)) is not None and not is_whole(value, least):
                raise InputError(f"{name} can't be {value!r}: give a whole number from {least} up")
        if not isinstance(self.repeat, bool) and not is_whole(self.repeat, 1):
            raise InputError(f"repeat can't be {self.repeat!r}: give True, or a number of epochs")
        worker_of(self.shard)

    def for_labels(self, kind: "Annotation") -> "Settings":
        if not kind.spatial and (self.max_objects or self.box_format != Settings.box_format):
            raise InputError("box_format and max_objects are for boxes, and there are none here")
        fitted = kind.fitting(ImageOptions(size=self.size, fit=self.fit))
        return dataclasses.replace(self, fit=fitted.fit)

    def for_validation(self) -> "Settings":
        """The same images and labels, once each, untouched and in order."""
        once = dataclasses.replace(self, shuffle=False, copies=False, repeat=False)
        drops = self.drop_remainder == "both"
        return dataclasses.replace(once, augment=False, own_augment=None, drop_remainder=drops)

    def batches(self, records: int) -> int:
        whole, rest = divmod(records, self.batch_size or 1)
        return int(whole + bool(rest and not self.drop_remainder))


def _dtype_name(dtype: Any) -> str:
    """Take text, a NumPy or TensorFlow type, or `float`."""
    name = str(getattr(dtype, "name", None) or getattr(dtype, "__name__", dtype))
    return "float32" if name == "float" else name

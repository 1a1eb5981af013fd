"""Names of versions, splits and the files in a version."""

import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

MANIFEST = "manifest.json"
INDEX = "index.parquet"
FOLDS_CSV = "folds.csv"
REJECTED_CSV = "rejected.csv"
OBJECTS_CSV = "objects.csv"
UNUSED_CSV = "unused.csv"
DUPLICATES_CSV = "duplicates.csv"
TABLES = (FOLDS_CSV, REJECTED_CSV, UNUSED_CSV, DUPLICATES_CSV)  # which list a source's rows
ERASED = "erased.txt"
ROLLED_BACK = "rolled_back.parquet"
AUGMENTED = "augmented"  # a folder, so that a glob for a validation fold can't catch a copy
EXTRA = "extra"  # a folder too, for the rows that are never validated on
# Starts the split of a fold's rows that are never trained on. They have a folder as well.
VAL_ONLY = "val-only-"
SHARD_FOLDERS = (AUGMENTED, EXTRA, VAL_ONLY[:-1])
DALI_INDEX = "dali_index"  # a folder, so that a glob for shards can't catch an index
GIVEN_ROWS = "PCollection"  # the source of a job whose rows come from a user's own pipeline
WRITTEN_ROWS = "foldpack.write"  # that of a version which `write` made
SPILLED = "DataFrame"  # the temporary file that a DataFrame is read from

# The count comes last because Kaggle notebooks read it from the name.
DEFAULT_TEMPLATE = "{split}-{shard}-{records}.tfrec"
FIELDS = ("split", "shard", "shards", "records", "set", "number")


def version_name(version: int) -> str:
    return f"v{version:04d}"


def version_number(name: str) -> int | None:
    """The number of a version's folder, or None for any other name."""
    match = re.fullmatch(r"v([0-9]{4,9})", name)
    return int(match[1]) if match and version_name(int(match[1])) == name else None


def fold_name(fold: int) -> str:
    return f"fold{fold:02d}"


def fold_number(split: str) -> int | None:
    """The number of a fold, or None for a named split."""
    match = re.fullmatch(r"fold([0-9]{2,9})", split)
    return int(match[1]) if match else None


def split_order(split: str) -> tuple[int, int, str]:
    """Sort key: folds by number, then train, val, any others, test, and those in folders."""
    fold = fold_number(split)
    rank = {"train": 1, "val": 2, "test": 4}.get(split, 3) if fold is None else 0
    return 5 if folder_of(split) else rank, fold or 0, split


def home(split: str) -> str:
    """The fold whose validation-only rows a split holds, or else the split itself."""
    return split.removeprefix(VAL_ONLY)


def folder_of(split: str) -> str:
    """Where a split's shards are within a version, with its slash."""
    return next((f"{one}/" for one in SHARD_FOLDERS[1:] if split.startswith(f"{one}-")), "")


def trains(split: str) -> bool:
    """Whether a split is ever trained on, and so may get balancing copies."""
    return split == "train" or fold_number(split) is not None


class _Padded(int):
    """Three digits, unless the template asks for another width."""

    def __format__(self, spec: str) -> str:
        return format(int(self), spec or "03d")


def shard_name(template: str, split: str, shard: int, shards: int, records: int) -> str:
    """Name a shard. For a fold, {set} is "train" and {number} the fold; else split and shard."""
    fold = fold_number(split)
    name = f"{split}-" if folder_of(split) else split  # which may end in a fold's number
    return template.format(
        split=split,
        shard=_Padded(shard),
        shards=_Padded(shards),
        records=records,
        set=name if fold is None else "train",
        number=shard if fold is None else fold,
    )


def shard_files(shards: Sequence[tuple[str, bool, int]], template: str) -> list[str]:
    """Name shards, given in order as (split, is_copies, records). One with no record gets ""."""
    totals = Counter((split, is_copies) for split, is_copies, records in shards if records)
    numbers: Counter[tuple[str, bool]] = Counter()
    files = []
    for split, is_copies, records in shards:
        key = split, is_copies
        folder = f"{AUGMENTED}/" if is_copies else folder_of(split)
        name = shard_name(template, split, numbers[key], totals[key], records)
        files.append(folder + name if records else "")
        numbers[key] += bool(records)
    return files


def check_template(value: Any) -> str:
    used = {field for _, field, _, _ in string.Formatter().parse(value) if field is not None}
    if unknown := used - set(FIELDS):
        raise ValueError(f"{{{min(unknown)}}} isn't one of {', '.join(FIELDS)}")
    if "split" not in used and not {"set", "number"} <= used:
        raise ValueError("it needs {split}, or {set} and {number}, to tell the folds apart")
    if re.search(r"[/\\\x00-\x1f]|^\.", shard_name(value, "fold00", 0, 1, 1)):
        raise ValueError("it must give a plain file name, with no folder")
    return str(value)


def extra_split(ties: Iterable[str]) -> str:
    """The split of the extra rows that are tied to these splits: extra-all, or extra-not0-not3.

    No split of a user's has a hyphen, and no glob for a fold matches it.
    """
    ordered = sorted(ties, key=split_order)
    spelled = (split if (fold := fold_number(split)) is None else fold for split in ordered)
    return EXTRA + ("".join(f"-not{tie}" for tie in spelled) or "-all")


def extra_ties(split: str) -> list[str] | None:
    """The splits that must all be trained on if this extra split is. None for any other split."""
    if not split.startswith(f"{EXTRA}-"):
        return None
    return [fold_name(int(tie)) if tie.isdigit() else tie for tie in split.split("-not")[1:]]

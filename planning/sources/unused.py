"""What is set aside: rejected rows, and what gives no row. Nothing is lost unnoticed."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from foldpack.records.format.rows import TEXT
from foldpack.records.storage.paths import current_folder
from foldpack.records.wording import counted, listed, quoted

UNLISTED, UNMATCHED, NOT_AN_IMAGE = "unlisted", "unmatched", "not_an_image"
UNUSABLE, HIDDEN, SKIPPED_LINE = "unusable", "hidden", "skipped_line"
NOT_A_SHARD, DICOM, OTHER_FILE = "not_a_shard", "dicom", "other_file"
UNANNOTATED, OTHER_ANNOTATIONS, NO_SPLIT = "unannotated", "other_annotations", "in_no_split"
FILTERED = "filtered"  # until all tables are read, the reject kind of a row that isn't wanted
NOT_READ = "it's no part of the source's images or labels"
Cells: TypeAlias = "str | pd.Series[str]"  # one for all the rows, or one for each

# The kinds that may be a mistake, as one and as several; and what to do about them.
_IN_NONE = "in none of the source's splits"
_WARNINGS = {
    UNLISTED: ("image that no row names", "images that no row names"),
    UNANNOTATED: ("image with no annotation", "images with no annotation"),
    NO_SPLIT: (f"image that is {_IN_NONE}", f"images that are {_IN_NONE}"),
    UNMATCHED: ("image that fits no --path-pattern", "images that fit no --path-pattern"),
    NOT_AN_IMAGE: ("file that isn't named as an image", "files that aren't named as images"),
    DICOM: ("DICOM file among other images", "DICOM files among other images"),
    NOT_A_SHARD: ("file beside the shards", "files beside the shards"),
    UNUSABLE: ("entry that can't be read", "entries that can't be read"),
}
_REMEDIES = {
    UNLISTED: "is the table complete?",
    UNANNOTATED: "if they show no object, give --unannotated empty",
    NO_SPLIT: "if they belong to the set, add them to its train, val or test",
    UNMATCHED: "repeat the flag for another layout, or add unlabelled ones with --test-images",
    DICOM: "those may have been made from them; to read them, give a --path-pattern, such as "
    "'{label}/*.dcm'",
}

# The kinds of reject. A row keeps the first reason that it is given.
BLANK_ID, BAD_ROW = "blank_id", "bad_row"
MISSING, OUTSIDE, AMBIGUOUS, CONFLICT = "missing", "outside", "ambiguous", "conflict"
BAD_NAME, BAD_SPLIT, BAD_PATH, BAD_TIME = "bad_name", "bad_split", "bad_path", "bad_time"
VANISHED = MISSING, "the file vanished during the run"


class Unused(NamedTuple):
    entry: str  # a file, a folder or a line
    kind: str  # a short fixed word, for counting
    reason: str


_NONE = pd.DataFrame(columns=list(Unused._fields), dtype=TEXT)  # quicker to copy than to make


def table(entries: Iterable[Unused] = ()) -> pd.DataFrame:
    cells = [[storable(cell) for cell in entry] for entry in entries]
    return pd.DataFrame(cells, columns=_NONE.columns, dtype=TEXT) if cells else _NONE.copy()


def of_files(paths: "pd.Series[str]", kind: Cells, reason: Cells) -> pd.DataFrame:
    """Any number of files, as `storage.shown` has them."""
    if (here := current_folder()) != "/":
        paths = paths.str.removeprefix(f"{storable(here)}/")
    return pd.DataFrame({"entry": paths, "kind": kind, "reason": reason}, dtype=TEXT)


def storable(text: str) -> str:
    """Text without the undecodable bytes that a file's name may have."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def warnings(unused: pd.DataFrame) -> Iterator[str]:
    present = set(unused["kind"].unique())
    for kind in (kind for kind in _WARNINGS if kind in present):
        shown = (found := unused[unused["kind"] == kind])["entry"]
        if kind == UNUSABLE:
            shown = shown + " (" + found["reason"] + ")"
        line = f"left out {counted(len(found), *_WARNINGS[kind])}: {listed(shown, 3)}"
        yield f"{line}\n  {_REMEDIES[kind]}" if kind in _REMEDIES else line


def skipped_line(name: str, line: int, what: str, text: str) -> Unused:
    return Unused(f"line {line} of {name}", SKIPPED_LINE, f"{what}: {quoted(text)}")


def usable(frame: pd.DataFrame) -> "pd.Series[bool]":
    return (frame["reject_kind"] == "").astype(bool)


def reject(frame: pd.DataFrame, where: Any, kind: Cells, reason: Cells) -> None:
    """Reject the rows of a mask, in place. A kind or a reason may be given per row."""
    if (new := np.asarray(where, dtype=bool)).any() and (new := new & usable(frame)).any():
        frame["reject_kind"] = frame["reject_kind"].mask(new, kind).astype(TEXT)
        frame["reason"] = frame["reason"].mask(new, reason).astype(TEXT)

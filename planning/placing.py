"""Handing the fold solver a few numbers for each row, and taking each row's split from it."""

import dataclasses

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Hashes, Mask
from foldpack.planning.coding import as_coded, coded
from foldpack.planning.folds import Assignment, assign
from foldpack.planning.frames import flags
from foldpack.planning.refresh.borrowed_folds import Lender
from foldpack.planning.sorting_out import SortedOut
from foldpack.planning.sources.protocol import SourceFacts
from foldpack.planning.spreading.sheet import ORDER, Sheet, strip_of
from foldpack.planning.spreading.shelf import Shelf
from foldpack.records.format.rows import SOURCE, TEXT, conform
from foldpack.records.options import Options

_CODED = ("label", "group", "given_split", "earlier_split")


def place(
    found: SortedOut, facts: SourceFacts, options: Options, lender: Lender | None
) -> Assignment:
    """Assign the source's own rows. The result covers all the sound ones: the others are `test`."""
    sheet, anchors = found.sound, pd.concat([found.anchors, found.lent_anchors])
    folded = flags(sheet.coded("origin") == SOURCE)
    if lender:
        lender.check(sheet, folded, found.lent_anchors, options.run.reassign)
    if len(anchors):
        texts = dict.fromkeys([*_CODED, "image_name", "sha256", "phash"], TEXT)
        rows = conform(anchors.rename(columns={"split": "earlier_split"}), texts | {"time": float})
        rows[ORDER] = facts.seen + np.arange(len(rows))
        sheet = Sheet([*sheet.strips, strip_of(rows, Shelf())])
    chosen, count = np.append(folded, np.ones(len(anchors), bool)), int(folded.sum())
    rows = linked_rows(sheet, chosen, options.folds.duplicates, _CODED)
    rows = rows.rename(columns={"earlier_split": "previous_split"})
    rows["active"] = np.repeat([True, False], [count, len(anchors)])
    if options.folds.time_column:
        rows["time"] = sheet.numbers("time")[chosen]

    def hashes(free: Mask) -> Hashes:
        wanted = chosen.copy()
        wanted[chosen] = free
        return sheet.hashes(wanted, options.folds.seed, "fold")

    made = assign(rows, facts.annotation, options.folds, facts.edited_copies, hashes)
    del rows
    codes, splits = coded(made.place.iloc[:count])
    splits = list(dict.fromkeys([*splits, "test"]))
    places = np.full(len(folded), splits.index("test"), np.int32)
    sets = np.full(len(folded), -1, np.int32)
    places[folded], sets[folded] = codes, made.duplicate_set[:count]
    return dataclasses.replace(made, place=as_coded(places, splits), duplicate_set=sets)


def linked_rows(
    sheet: Sheet, chosen: Mask, duplicates: str, to_code: tuple[str, ...]
) -> pd.DataFrame:
    """The columns of some rows that `find_links` needs, and others in coded form."""
    columns = {}
    if duplicates == "edited":  # whose links are between digests
        columns["sha256"] = sheet.text("sha256")
    elif duplicates != "off":
        columns["sha256"] = pd.Series(sheet.equal("sha256"))
    if duplicates in ("near", "edited"):
        columns["phash"] = sheet.text("phash")
    columns |= {name: sheet.coded(name) for name in to_code}
    columns["image_name"] = sheet.text("image_name")
    arrays = {
        name: one.array if chosen.all() else one.array[chosen] for name, one in columns.items()
    }
    return pd.DataFrame(arrays, copy=False)

"""What ties rows together: a group, equal bytes, a near perceptual hash, or an edit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Ints, Mask, components, none, shared, stretches
from foldpack.planning.duplicates import crowds
from foldpack.planning.duplicates.near import near_sets
from foldpack.records.format.descriptor_files import EditedCopies
from foldpack.records.format.rows import FLAT


@dataclass(frozen=True)
class Links:
    """Codes for each row. Rows with the same code are linked, and -1 is no link."""

    group: Ints
    exact: Ints
    duplicate: Ints  # of any kind, removed rows included
    active_duplicate: Ints  # the same, had the removed rows never been there
    only_edited: Mask | None = None  # the rows whose copies have neither their bytes nor their hash
    warnings: tuple[str, ...] = ()


def find_links(
    rows: pd.DataFrame, active: Mask, duplicates: str, edited: EditedCopies | None = None
) -> Links:
    group = _repeats(rows["group"])
    exact = none(len(rows)) if duplicates == "off" else equal_digests(rows["sha256"])
    if duplicates == "edited":
        assert edited is not None
        return _with_edited(rows, active, group, exact, edited.links)
    if duplicates != "near":
        current = exact if active.all() else shared(np.where(active, exact, -1))
        return Links(group, exact, exact, current)
    duplicate = _with_near(exact, rows["phash"])
    # A removed image may be all that joins two others, so its set is searched again without it.
    again = active & (duplicate >= 0) & np.isin(duplicate, duplicate[~active])
    found = _with_near(exact[again], rows["phash"][again])
    current = np.where(active, duplicate, -1)
    current[again] = np.where(found >= 0, np.flatnonzero(again)[found], -1)
    return Links(group, exact, duplicate, current)


def _with_edited(
    rows: pd.DataFrame, active: Mask, group: Ints, exact: Ints, pairs: pd.DataFrame
) -> Links:
    at = np.flatnonzero(active)
    present = rows[["image_name", "sha256", "phash"]].iloc[at]
    near = near_codes(present["phash"])
    found = crowds.gather_sets(present["sha256"], exact[at], near, pairs)
    current, only_edited = np.full(len(rows), -1), np.zeros(len(rows), bool)
    current[at] = np.where(found.sets >= 0, at[found.sets], -1)
    only_edited[at] = ~pd.DataFrame({"set": found.sets, "near": near}).duplicated(keep=False)
    only_edited[at[near < 0]] = True
    duplicate = current
    if not active.all():
        ever = crowds.gather_sets(rows["sha256"], exact, near_codes(rows["phash"]), pairs)
        duplicate = shared(components(current, ever.sets))
    chain = crowds.harmful_chain(present, found.sets, exact[at], near, pairs)
    warnings = tuple(crowds.warnings(present["image_name"], found, chain))
    return Links(group, exact, duplicate, current, only_edited, warnings)


def _repeats(column: pd.Series) -> Ints:
    filled = (column != "").to_numpy(bool)
    if not filled.any():
        return none(len(column))
    is_coded = isinstance(column.dtype, pd.CategoricalDtype)
    codes = column.cat.codes.to_numpy() if is_coded else column.factorize()[0]
    return shared(np.where(filled, codes.astype(np.int32), -1))


def equal_digests(column: pd.Series) -> Ints:
    """The column may hold any numbers that tell equal files."""
    return shared(column.to_numpy(np.int32)) if column.dtype.kind == "i" else _repeats(column)


def near_codes(phash: pd.Series) -> Ints:
    comparable = ((phash != "") & (phash != FLAT)).to_numpy(bool)
    digits = ("".join(phash.iloc[s][comparable[s]].tolist()) for s in stretches(len(phash)))
    hashes = np.frombuffer(b"".join(map(bytes.fromhex, digits)), ">u8")
    near = np.full(len(phash), -1)
    near[comparable] = near_sets(hashes.astype(np.uint64))
    return near


def _with_near(exact: Ints, phash: pd.Series) -> Ints:
    return shared(components(exact, near_codes(phash)))

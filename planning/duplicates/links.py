"""What ties rows together: a group, equal bytes, a near fingerprint, or an edit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Ints, Mask, components, none, shared
from foldpack.planning.duplicates import crowds
from foldpack.planning.duplicates.near import NEAR


@dataclass(frozen=True)
class Links:
    """Codes for each row. Rows with the same code are linked, and -1 is no link."""

    group: Ints
    exact: Ints
    duplicate: Ints  # of any kind, removed rows included
    active_duplicate: Ints  # the same, had the removed rows never been there
    only_edited: Mask | None = None  # the rows whose copies have only their keypoints
    warnings: tuple[str, ...] = ()


def find_links(
    rows: pd.DataFrame, active: Mask, duplicates: str, pairs: pd.DataFrame | None = None
) -> Links:
    """`pairs` are the links between pictures, whose ends are values of the column `sha256`."""
    group = _repeats(rows["group"])
    exact = none(len(rows)) if duplicates == "off" else equal_digests(rows["sha256"])
    present = exact if active.all() else shared(np.where(active, exact, -1))
    if pairs is None or pairs.empty:
        return Links(group, exact, exact, present)
    found = ever = crowds.gather_sets(rows["sha256"], exact, pairs)
    duplicate = found.sets
    if not active.all():  # a removed image may be all that joins two others
        digests = rows["sha256"].where(active)
        found = crowds.gather_sets(digests, present, pairs)
        duplicate = shared(components(found.sets, ever.sets))
    near = found.edges.loc[found.edges["edit"] == NEAR, ["one", "other"]]
    only_edited = np.ones(len(rows), bool)
    only_edited[near.to_numpy().ravel()] = False
    chain = crowds.harmful_chain(rows, found.sets, present, pairs)
    warnings = tuple(crowds.warnings(rows["image_name"], found, chain))
    return Links(group, exact, duplicate, found.sets, only_edited, warnings)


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

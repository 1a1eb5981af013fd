"""What ties rows together: a group, equal bytes, or a near perceptual hash."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldpack.planning.arrays import Ints, Mask, components, shared
from foldpack.planning.duplicates.near import near_sets
from foldpack.records.format.rows import FLAT


@dataclass(frozen=True)
class Links:
    """Codes for each row. Rows with the same code are linked, and -1 is no link."""

    group: Ints
    exact: Ints
    duplicate: Ints  # exact or near, removed rows included
    active_duplicate: Ints  # the same, had the removed rows never been there


def find_links(rows: pd.DataFrame, active: Mask, duplicates: str) -> Links:
    group = _repeats(rows["group"])
    exact = np.full(len(rows), -1) if duplicates == "off" else _equal_digests(rows["sha256"])
    if duplicates != "near":
        return Links(group, exact, exact, shared(np.where(active, exact, -1)))
    duplicate = _with_near(exact, rows["phash"])
    # A removed image may be all that joins two others, so its set is searched again without it.
    again = active & (duplicate >= 0) & np.isin(duplicate, duplicate[~active])
    found = _with_near(exact[again], rows["phash"][again])
    current = np.where(active, duplicate, -1)
    current[again] = np.where(found >= 0, np.flatnonzero(again)[found], -1)
    return Links(group, exact, duplicate, current)


def _repeats(column: pd.Series) -> Ints:
    filled = (column != "").to_numpy(bool)
    if not filled.any():
        return np.full(len(column), -1)
    return shared(np.where(filled, column.factorize()[0], -1).astype(np.int64))


def _equal_digests(column: pd.Series) -> Ints:
    """Equal first digits nominate. That takes a fraction of the memory of a table of them all."""
    codes = np.full(len(column), -1)
    if len(column):
        digests = pa.table({"digests": column})["digests"]
        heads = pc.ascii_rpad(pc.utf8_slice_codeunits(digests, 0, 8), 8)
        packed = heads.cast(pa.binary(8)).combine_chunks()
        numbers = np.frombuffer(packed.buffers()[1], np.uint64, len(column))
        ordered = np.sort(numbers)
        nominated = pd.Series(numbers).isin(ordered[1:][ordered[1:] == ordered[:-1]]).to_numpy()
        codes[nominated] = _repeats(column[nominated])
    return codes


def _with_near(exact: Ints, phash: pd.Series) -> Ints:
    comparable = ((phash != "") & (phash != FLAT)).to_numpy(bool)
    hashes = np.frombuffer(bytes.fromhex("".join(phash[comparable].tolist())), ">u8")
    near = np.full(len(exact), -1)
    near[comparable] = near_sets(hashes.astype(np.uint64))
    return shared(components(exact, near))

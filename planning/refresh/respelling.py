"""Ids that spell a known path another way, as when a table is saved again on another system."""

import posixpath
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from foldpack.planning.frames import positions
from foldpack.planning.spreading.sheet import ORDER
from foldpack.records.format.rows import TEXT
from foldpack.records.wording import counted

_ODD = r"\\|(?:^|/)\.\.?(?:/|$)|//|/$|[^\x00-\x7f]"  # any other id is its own plain spelling


class Respelled(NamedTuple):
    """The first of some such ids, and their number."""

    order: int
    now: str
    was: str
    ids: int


def plain(ids: "pd.Series[str]") -> "pd.Series[str]":
    """What all the spellings of each id share."""
    if not (odd := ids.str.contains(_ODD)).any():
        return ids
    paths = (unicodedata.normalize("NFC", name.replace("\\", "/")) for name in ids[odd].tolist())
    return ids.mask(odd, pd.Series(list(map(posixpath.normpath, paths)), ids.index[odd], TEXT))


def as_known(rows: pd.DataFrame, known: pd.DataFrame) -> tuple[pd.DataFrame, Respelled | None]:
    """Give such ids their earlier spelling, so that a refresh sees the same images."""
    if known.empty or not any(t["image_name"].str.contains(_ODD).any() for t in (rows, known)):
        return rows, None
    new, gone = rows[positions(rows, known) < 0], known[positions(known, rows) < 0]
    gone = gone.assign(was=gone["image_name"], image_name=plain(gone["image_name"]))
    gone = gone.drop_duplicates(["origin", "image_name"], keep=False)
    new = new.assign(now=new["image_name"], image_name=plain(new["image_name"]))
    # Two spellings in one table may be two files.
    new = new[new.groupby(["origin", "image_name"])["now"].transform("nunique") == 1]
    found = positions(new, gone)
    if not (new := new[found >= 0]).size:
        return rows, None
    earlier = gone["was"].iloc[found[found >= 0]].set_axis(new.index)
    return (
        rows.assign(image_name=earlier.reindex(rows.index).fillna(rows["image_name"])),
        Respelled(int(new[ORDER].iloc[0]), new["now"].iloc[0], earlier.iloc[0], len(new)),
    )


def warnings(found: Sequence[Respelled]) -> Iterator[str]:
    if found:
        first = min(found)
        yield (
            f"the source spells {counted(sum(one.ids for one in found), 'id')} another way now, "
            f"such as {first.now} for {first.was}; records keep the earlier spelling"
        )

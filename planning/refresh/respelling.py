"""Ids that spell a known path another way, as when a table is saved again on another system."""

import dataclasses
import posixpath
import unicodedata

import pandas as pd

from foldpack.planning.frames import positions
from foldpack.planning.refresh.previous import index_of
from foldpack.planning.sources.protocol import SourceRows
from foldpack.records.format.rows import TEXT
from foldpack.records.wording import counted

_ODD = r"\\|(?:^|/)\./|//|[^\x00-\x7f]"  # any other id has only one spelling


def as_known(source: SourceRows, parent_folder: str | None, repair: bool) -> SourceRows:
    """Give such ids their earlier spelling, so that a refresh sees the same images."""
    if parent_folder is None:
        return source
    rows, known = source.rows, index_of(parent_folder, repair, ("image_name", "origin"))
    if not any(table["image_name"].str.contains(_ODD).any() for table in (rows, known)):
        return source
    new, gone = rows[positions(rows, known) < 0], known[positions(known, rows) < 0]
    gone = gone.assign(was=gone["image_name"], image_name=_plain(gone))
    gone = gone.drop_duplicates(["origin", "image_name"], keep=False)
    new = new.assign(now=new["image_name"], image_name=_plain(new))
    # Two spellings in one table may be two files.
    new = new[new.groupby(["origin", "image_name"])["now"].transform("nunique") == 1]
    found = positions(new, gone)
    if not (new := new[found >= 0]).size:
        return source
    earlier = gone["was"].iloc[found[found >= 0]].set_axis(new.index)
    warning = (
        f"the source spells {counted(len(new), 'id')} another way now, such as "
        f"{new['now'].iloc[0]} for {earlier.iloc[0]}; records keep the earlier spelling"
    )
    return SourceRows(
        rows.assign(image_name=earlier.reindex(rows.index).fillna(rows["image_name"])),
        dataclasses.replace(source.facts, warnings=(*source.facts.warnings, warning)),
    )


def _plain(table: pd.DataFrame) -> "pd.Series[str]":
    ids = (unicodedata.normalize("NFC", name.replace("\\", "/")) for name in table["image_name"])
    return pd.Series(list(map(posixpath.normpath, ids)), index=table.index, dtype=TEXT)

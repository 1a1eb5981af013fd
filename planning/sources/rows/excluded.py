"""--exclude: leaving out the rows that a table names, such as an audit's findings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Ints
from foldpack.planning.sources import table_formats
from foldpack.planning.sources.cell_table import Texts, places, texts
from foldpack.planning.spreading.shelf import Part, Shelf
from foldpack.records import storage
from foldpack.records.errors import InputError
from foldpack.records.format.rows import EXCLUDED, REPEAT, SOURCE, TEXT
from foldpack.records.options import Limits, Options
from foldpack.records.wording import counted, listed, quoted

_ESCAPED = r"^'([=+\-@])"
_ANSWERS = dict.fromkeys(("yes", "true", "1"), True) | dict.fromkeys(("no", "false", "0"), False)


def load(path: str, limits: Limits) -> "pd.Series[str]":
    """The finding, or nothing, for each id to leave out."""
    # Not with the source's options: its encoding and its sheet are its own.
    cells = table_formats.load(path, Options(limits=limits), may_be_empty=True).cells
    cells = cells.rename(columns=lambda name: name.lower().replace(" ", "_"))
    if "image_name" not in cells:
        raise InputError(
            f"--exclude needs a column image_name, and {storage.shown(path)} has "
            f"{listed(cells.columns)}\n  give the CSV file of foldpack audit, or a table like it"
        )
    if "exclude" in cells:
        cells = cells[(cells["image_name"] != "") | (cells["exclude"] != "")]
        answers = cells["exclude"].str.lower().map(_ANSWERS)
        for row, cell in cells.loc[answers.isna(), "exclude"].items():
            raise InputError(
                f"row {row} of {storage.shown(path)} has {quoted(cell)} under exclude: "
                "write yes or no"
            )
        cells = cells[answers.astype(bool)]
        for row in cells.index[cells["image_name"] == ""]:
            raise InputError(
                f"row {row} of {storage.shown(path)} is marked for leaving out, and has no "
                "image_name\n  name the image, or write no under exclude"
            )
    cells = cells[cells["image_name"] != ""].drop_duplicates("image_name").set_index("image_name")
    return cells["finding"] if "finding" in cells else pd.Series("", cells.index)


@dataclass(frozen=True)
class Exclusion:
    shown: str  # the table's name
    findings: Part
    # Our CSV files put an apostrophe before an id that a spreadsheet would run as a formula.
    literal: frozenset[str] = frozenset()  # the ids whose apostrophe is their own

    @classmethod
    def of(cls, options: Options, shelf: Shelf) -> "Exclusion | None":
        if not (path := options.source.exclude):
            return None
        findings = load(path, options.limits).astype(TEXT).rename("finding").reset_index()
        return cls(storage.name(path), shelf.for_rows(len(findings)).put(findings))

    def _findings(self) -> "pd.Series[str]":
        findings = self.findings.read().set_index("image_name")["finding"]
        unescaped = findings.index.str.replace(_ESCAPED, r"\1", regex=True)
        findings.index = findings.index.where(findings.index.isin(self.literal), unescaped)
        return findings[~findings.index.duplicated()]

    def literal_among(self, ids: Texts) -> set[str]:
        found = set(ids[ids.str.match(r"'[=+\-@]")])
        return found and found.intersection(self.findings.read()["image_name"])

    def leave_out(self, rows: pd.DataFrame) -> Ints:
        """Reject the rows that are named, in place. Return the places of their findings."""
        findings = self._findings()
        ours = (rows["origin"] == SOURCE) & (rows["reject_kind"] != REPEAT)
        at = places(rows["image_name"], findings.index)
        if (named := ours.to_numpy(bool) & (at >= 0)).any():
            why = f"left out by {self.shown}: " + texts(findings.array.take(at))
            rows["reject_kind"] = rows["reject_kind"].mask(named, EXCLUDED)
            rows["reason"] = rows["reason"].mask(named, why.str.removesuffix(": "))
            rows["sha256"] = rows["sha256"].mask(named, "")  # or a refresh would take it for bad
        return at[named]

    def warnings(self, used: Sequence[Ints]) -> list[str]:
        """`used` is what `leave_out` gave for each part."""
        ids = self._findings().index
        unknown = ids.delete(np.unique(np.concatenate(used)))
        if len(unknown) == len(ids) > 0:
            raise InputError(
                f"--exclude names no row of this source: {self.shown} has {listed(unknown, 3)}\n"
                "  give the ids as the source spells them, or drop --exclude"
            )
        lacks = f"the source lacks {counted(len(unknown), 'id')} of {self.shown}"
        return [f"{lacks}: {listed(unknown, 5)}"] * (len(unknown) > 0)

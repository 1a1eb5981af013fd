"""--exclude: leaving out the rows that a table names, such as an audit's findings."""

import dataclasses

import pandas as pd

from foldpack.planning.sources import table_formats
from foldpack.planning.sources.protocol import SourceRows
from foldpack.records import storage
from foldpack.records.errors import InputError
from foldpack.records.format.rows import EXCLUDED, REPEAT, SOURCE
from foldpack.records.options import Limits, Options
from foldpack.records.wording import counted, listed, quoted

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


def leave_out(source: SourceRows, options: Options) -> SourceRows:
    if not (path := options.source.exclude):
        return source
    findings, rows, shown = load(path, options.limits), source.rows, storage.name(path)
    # Our CSV files put an apostrophe before an id that a spreadsheet would run as a formula.
    unescaped = findings.index.str.replace(r"^'([=+\-@])", r"\1", regex=True)
    findings.index = findings.index.where(findings.index.isin(rows["image_name"]), unescaped)
    findings = findings[~findings.index.duplicated()]
    ours = (rows["origin"] == SOURCE) & (rows["reject_kind"] != REPEAT)
    named = ours & rows["image_name"].isin(findings.index)
    unknown = findings.index[~findings.index.isin(rows.loc[named, "image_name"])]
    if len(unknown) and not named.any():
        raise InputError(
            f"--exclude names no row of this source: {shown} has {listed(unknown, 3)}\n"
            "  give the ids as the source spells them, or drop --exclude"
        )
    why = findings.reindex(rows["image_name"], fill_value="").set_axis(rows.index).astype(str)
    rows = rows.assign(
        reject_kind=rows["reject_kind"].mask(named, EXCLUDED),
        reason=rows["reason"].mask(named, (f"left out by {shown}: " + why).str.removesuffix(": ")),
        sha256=rows["sha256"].mask(named, ""),  # or a refresh would take the image itself for bad
    )
    warning = f"the source lacks {counted(len(unknown), 'id')} of {shown}: {listed(unknown, 5)}"
    warnings = (*source.facts.warnings, *[warning] * (len(unknown) > 0))
    return SourceRows(rows, dataclasses.replace(source.facts, warnings=warnings))

"""--exclude: leaving out the rows that a table names, such as an audit's findings."""

import pandas as pd
import pyarrow as pa

from foldpack.planning.queries import Query, patched, query
from foldpack.planning.sources import table_formats
from foldpack.planning.sources.cell_table import TableOptions
from foldpack.records import storage
from foldpack.records.errors import InputError
from foldpack.records.format.rows import EXCLUDED, REPEAT, SOURCE, TEXT
from foldpack.records.options import Limits
from foldpack.records.wording import counted, listed, quoted

# The audit's findings about a label or a flaw. Validating without those would flatter a model.
DOUBTS = ("label_conflict", "suspect_label", "blank", "blurred", "dark", "tiny", "odd_shape")
_ESCAPED = r"^'([=+\-@])"
_ANSWERS = dict.fromkeys(("yes", "true", "1"), True) | dict.fromkeys(("no", "false", "0"), False)


def load(path: str, limits: Limits) -> "pd.Series[str]":
    """The finding, or nothing, for each id to leave out."""
    # Not with the source's options: its encoding and its sheet are its own.
    cells = table_formats.load(path, TableOptions(limits=limits), may_be_empty=True).cells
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
    cells = cells.assign(finding=cells.get("finding", ""))[cells["image_name"] != ""]
    cells = cells.sort_values("finding", key=lambda found: found.isin(DOUBTS), kind="stable")
    return cells.drop_duplicates("image_name").set_index("image_name")["finding"]


def leave_out(rows: Query, path: str, limits: Limits) -> tuple[Query, dict[int, str], list[str]]:
    """Reject the rows that the table names, but for those that only leave training.

    Their reasons are the second result, by `seq`. The third is any warning.
    """
    shown, given = storage.name(path), load(path, limits).astype(TEXT)
    findings = {"id": given.index.astype(TEXT), "finding": given, "seq": range(len(given))}
    # Our CSV files put an apostrophe before an id that a spreadsheet would run as a formula.
    named = query(
        r"""
        SELECT if(id IN (SELECT image_name FROM rows), id, regexp_replace(id, $escaped, '\1'))
            AS image_name, arg_min(finding, seq) AS finding, min(seq) AS seq
        FROM findings GROUP BY ALL
        """,
        findings=pa.table(findings),
        rows=rows,
        escaped=_ESCAPED,
    )
    # Without its hash, or a refresh would take the image for bad.
    verdicts = query(
        """
        SELECT rows.seq, image_name, $excluded AS reject_kind, NULL::VARCHAR AS sha256,
            concat_ws(': ', 'left out by ' || $shown, nullif(finding, '')) AS reason,
            finding IN $doubts AND rows.reject_kind IS NULL AS is_doubt
        FROM rows JOIN named USING (image_name)
        WHERE origin = $source AND reject_kind IS DISTINCT FROM $repeat
        """,
        rows=rows,
        named=named,
        excluded=EXCLUDED,
        shown=shown,
        source=SOURCE,
        repeat=REPEAT,
        doubts=list(DOUBTS),
    ).table()
    unknown = query("FROM named ANTI JOIN used USING (image_name)", named=named, used=verdicts)
    count, ids = unknown.first_ids(5 if len(verdicts) else 3)
    if count and not len(verdicts):
        raise InputError(
            f"--exclude names no row of this source: {shown} has {ids}\n"
            "  give the ids as the source spells them, or drop --exclude"
        )
    warnings = [f"the source lacks {counted(count, 'id')} of {shown}: {ids}"] if count else []
    doubted = query("SELECT seq, reason FROM verdicts WHERE is_doubt", verdicts=verdicts).lines()
    gone = query("FROM verdicts WHERE NOT is_doubt", verdicts=verdicts).table()
    return patched(rows, gone, ["reject_kind", "reason", "sha256"]), dict(doubted), warnings

"""What every check gives: a table with a line for each row that it points at."""

from typing import Any

import pandas as pd

# The kinds of finding, worst first, as the CSV and --json name them.
LEAK, GROUP_LEAK, CONFLICT, SHORTCUT = "leak", "group_leak", "label_conflict", "shortcut"
SUSPECT, UNUSABLE, HARMLESS = "suspect_label", "unusable", "copy"
BLANK, BLURRED, DARK, TINY, ODD_SHAPE = FLAWS = "blank", "blurred", "dark", "tiny", "odd_shape"
TITLES = {
    LEAK: "Copies across splits",
    GROUP_LEAK: "Groups across splits",
    CONFLICT: "Copies whose labels differ",
    SHORTCUT: "Shortcuts",
    SUSPECT: "Labels that look wrong",
    UNUSABLE: "Unusable rows",
    BLANK: "Blank images",
    BLURRED: "Blurred images",
    DARK: "Dark images",
    TINY: "Tiny images",
    ODD_SHAPE: "Oddly shaped images",
    HARMLESS: "Copies within a split",
}


def findings(kind: str, at: Any, detail: Any, other: Any = -1, suggested: Any = "") -> pd.DataFrame:
    """`at` and `other` are positions among the usable rows, worst first; -1 is no row."""
    table = pd.DataFrame({"at": list(at), "other": other}, dtype="int64")
    return table.assign(finding=kind, detail=detail, suggested_label=suggested)

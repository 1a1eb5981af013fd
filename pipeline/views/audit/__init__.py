"""`foldpack audit`: what would make a validation score lie, found without converting anything.

The images are read once, and each module here then makes one check on the table of results.
A check gives `findings`: a line for each row that it points at.
"""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from foldpack.transforms.job import Job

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


@dataclass(frozen=True)
class AuditJob(Job):
    """It has no target. The graph writes the page and the table, and leaves its `verdict`."""

    is_version: bool = False
    model: str | None = None
    page: str = ""
    table: str = ""

    @property
    def verdict(self) -> str:
        return f"{self.spare_folder}/audit.json"


def findings(kind: str, at: Any, detail: Any, other: Any = -1, suggested: Any = "") -> pd.DataFrame:
    """`at` and `other` are positions among the usable rows, worst first; -1 is no row."""
    table = pd.DataFrame({"at": list(at), "other": other}, dtype="int64")
    return table.assign(finding=kind, detail=detail, suggested_label=suggested)

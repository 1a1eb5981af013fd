"""Setting rows aside. A row keeps the first reason that it is given."""

from typing import Any

import numpy as np
import pandas as pd

from foldpack.planning.sources.cell_table import Texts
from foldpack.records.format.rows import TEXT

BLANK_ID, BAD_ROW = "blank_id", "bad_row"
MISSING, OUTSIDE, AMBIGUOUS, CONFLICT = "missing", "outside", "ambiguous", "conflict"
BAD_NAME, BAD_SPLIT, BAD_PATH = "bad_name", "bad_split", "bad_path"
BAD_TIME = "bad_time"
VANISHED = MISSING, "the file vanished during the run"


def usable(frame: pd.DataFrame) -> "pd.Series[bool]":
    return (frame["reject_kind"] == "").astype(bool)


def reject(frame: pd.DataFrame, where: Any, kind: "str | Texts", reason: "str | Texts") -> None:
    """Reject the rows of a mask, in place. A kind or a reason may be given per row."""
    if (new := np.asarray(where, dtype=bool) & usable(frame).to_numpy()).any():
        frame["reject_kind"] = frame["reject_kind"].mask(new, kind).astype(TEXT)
        frame["reason"] = frame["reason"].mask(new, reason).astype(TEXT)

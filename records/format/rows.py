"""The columns of the tables that pass between stages and end up in index.parquet.

In a DataFrame, absent text is "" and an absent number is -1. In a file or a query, each is null.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Final

if TYPE_CHECKING:
    import pandas as pd

# A fifth of the memory of Python strings. By name, since readers do without importing pandas.
TEXT: Any = "string[pyarrow]"

# What a source says of each of its rows.
SOURCE_COLUMNS: dict[str, Any] = {
    "image_name": TEXT,  # the id, as the source spells it
    "origin": TEXT,  # SOURCE, TEST_IMAGES, or EXTRA and a number; an id is unique within its origin
    "row": "int64",  # the line in the table as an editor shows it, or the place in name order
    "label": TEXT,  # a cell, as its `Annotation` spells it
    "detail": TEXT,  # what is too long for a cell, such as outlines; only its record needs it
    "own_number": TEXT,  # the source's number for the image, which a record stores with its detail
    "group": TEXT,
    "given_split": TEXT,  # the source's own split, or `fold_name(...)` for its own fold
    "time": "float64",  # of --time-column, as a number that sorts
    "path": TEXT,  # this and the next five are the image's `Locator`
    "source_offset": "int64",
    "source_length": "int64",
    "wrapping": TEXT,
    "size": "int64",
    "stamp": TEXT,
    "checksum": TEXT,
    "sha256": TEXT,  # in hex, where already known
    "fingerprint": TEXT,  # if pictures are compared; FLAT if there's nothing to compare
    "reject_kind": TEXT,  # a short fixed word, for counting
    "reason": TEXT,  # the same, for people
}

SOURCE, TEST_IMAGES, COPY = "source", "test_images", "copy"
EXTRA = "extra"  # starts the origin of each --extra, which its number ends
FLAT = "flat"
REPEAT = "repeat"  # the reject kind of a row that only repeats another
EXCLUDED = "excluded"  # of one that --exclude names
MISFIT: Final = "misfit"  # of one whose annotation is for an image of another size
LEAK = "leak"  # of one that would carry a held-out image into training
BLANK_LABEL, BAD_LABEL = "blank_label", "bad_label"  # of one with no usable label
NOT_BAD = (REPEAT, EXCLUDED, LEAK)
BY_STEP = "step"  # the reject kind of an image that a user's step set aside
BUILT_IN = frozenset(
    ("image", "image_name", "source_name", "label", "hotencode", "height", "width", "channels")
)
KEPT = "kept:"  # starts the name of each column that --keep-columns adds
CELLS = KEPT + "\n"  # a row's cells as JSON, for steps; kept, so that a refresh sees a change


def blank(dtype: Any) -> str | int:
    return "" if dtype == TEXT else -1


def conform(frame: "pd.DataFrame", columns: Mapping[str, Any]) -> "pd.DataFrame":
    """Return the given columns in their types, blank where absent, and then any kept ones."""
    absent = {name: blank(dtype) for name, dtype in columns.items() if name not in frame}
    kept = [name for name in frame.columns if name.startswith(KEPT)]
    return frame.assign(**absent)[[*columns, *kept]].astype(columns).reset_index(drop=True)

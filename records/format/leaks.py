"""Finding groups and duplicates whose records straddle splits."""

from typing import TYPE_CHECKING

from foldpack.records import names
from foldpack.records.format.index import WRITTEN
from foldpack.records.format.manifest import Leak
from foldpack.records.format.rows import SOURCE

if TYPE_CHECKING:
    import pandas as pd

# Which copies each value of --duplicates looks for. A count of leaks means nothing without it.
SOUGHT = {
    "off": "none",
    "exact": "byte-identical only",
    "near": "byte-identical, resized and recompressed",
    "edited": "byte-identical, resized, recompressed, mirrored, turned, tilted, cropped, padded, "
    "recoloured and captioned",
}
COLUMNS = ("image_name", "origin", "status", "split", "group", "sha256", "duplicate_set")


def find_leaks(index: "pd.DataFrame", duplicates: str) -> tuple[Leak, ...]:
    """The leaks among an index's records. `duplicates` is the option of that name."""
    rows = index.loc[(index["status"] == WRITTEN) & (index["origin"] == SOURCE), list(COLUMNS)]
    leaks = _straddling(rows[rows["group"] != ""], "group", "group", key="group")
    if duplicates != "off":
        in_set = rows["duplicate_set"] >= 0
        leaks += _straddling(rows[in_set], "duplicate_set", "duplicate", key="image_name")
        # Equal bytes are a leak whether or not the plan noticed them.
        hashed = rows[rows["sha256"] != ""]
        hashed = hashed[hashed["sha256"].duplicated(keep=False)]
        unnoticed = hashed["sha256"].isin(hashed.loc[hashed["duplicate_set"] < 0, "sha256"])
        leaks += _straddling(hashed[unnoticed], "sha256", "duplicate", key="image_name")
    return tuple(sorted(leaks, key=lambda leak: (leak.kind, leak.key)))


def _straddling(rows: "pd.DataFrame", link: str, kind: str, key: str) -> list[Leak]:
    rows = rows[rows.groupby(link)["split"].transform("nunique") > 1]
    members: dict[object, list[tuple[str, str]]] = {}
    for value, name, split in zip(*(rows[c].tolist() for c in (link, key, "split")), strict=True):
        members.setdefault(value, []).append((name, split))
    return [
        Leak(kind, min(found)[0], sorted({s for _, s in found}, key=names.split_order), len(found))
        for found in members.values()
    ]

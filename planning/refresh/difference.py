"""How the records of any two versions differ."""

import pandas as pd

from foldpack.planning.frames import flags, look_up, positions
from foldpack.records.format import index
from foldpack.records.format.manifest import read_manifest

_COMPARED = ("label", "split", "sha256", "kept_hash")


def between(before: str, after: str) -> dict[str, pd.DataFrame]:
    """By kind of change, each record's `image_name`, and what it had `before` and `after`."""
    was, now = map(_records, (before, after))
    old, stays = look_up(now, was, _COMPARED), positions(now, was) >= 0

    # Under other flags the hashes are of other columns, and all of them differ.
    hashed = {
        (options.source.keep_columns, bool(options.images.step))
        for options in (read_manifest(folder).options for folder in (before, after))
    }
    if len(hashed) > 1:
        old["kept_hash"] = ""

    def changed(column: str, needs_both: bool = False) -> pd.DataFrame:
        differs = stays & flags(old[column] != now[column])
        if needs_both:  # a version from `write` has no hashes, and one with no kept columns none
            differs &= flags((old[column] != "") & (now[column] != ""))
        return now[["image_name"]].assign(before=old[column], after=now[column])[differs]

    return {
        "added": now[["image_name"]].assign(before="", after=now["split"])[~stays],
        "removed": was[["image_name"]].assign(before=was["split"], after="")[
            positions(was, now) < 0
        ],
        "relabelled": changed("label"),
        "moved": changed("split"),
        "edited": changed("sha256", needs_both=True),
        "columns": changed("kept_hash", needs_both=True),
    }


def _records(folder: str) -> pd.DataFrame:
    rows = index.read_index(folder, ("origin", "image_name", "status", *_COMPARED))
    return rows[rows["status"] == index.WRITTEN]

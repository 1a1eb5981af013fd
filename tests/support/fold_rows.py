"""Tables for the fold assignment, and an independent measure of its balance."""

import json

import pandas as pd

from foldpack.planning.duplicates.near import NEAR
from foldpack.records.format.rows import TEXT

BLANK = dict.fromkeys(["group", "given_split", "sha256", "previous_split"], "")


def table(labels, active=True, **columns):
    names = [f"{n}.jpg" for n in range(len(labels))]
    rows = pd.DataFrame({"image_name": names, "label": list(labels), **BLANK, **columns})
    return rows.astype(str).astype(TEXT).assign(active=active)


def pairs(*linked, edit=NEAR):
    """Links between digests, as the search gives them."""
    return pd.DataFrame(map(tuple, linked), columns=["one", "other"]).assign(whole=True, edit=edit)


def refreshed(rows, assignment, *additions):
    """The rows of the next version."""
    return pd.concat([rows.assign(previous_split=assignment.split), *additions], ignore_index=True)


def added(labels, prefix="new", **columns):
    return table(labels, image_name=[f"{prefix}{n}.jpg" for n in range(len(labels))], **columns)


def spreads(labels, split, multi=False):
    """The widest spread of any class, and the spread of the sizes."""
    frame = pd.DataFrame({"label": list(labels), "split": list(split)})
    sizes = frame["split"].value_counts()
    if multi:
        frame = frame.assign(label=frame["label"].map(json.loads)).explode("label")
    counts = frame.value_counts().unstack(fill_value=0).reindex(columns=sizes.index, fill_value=0)
    return int((counts.max(axis=1) - counts.min(axis=1)).max()), int(sizes.max() - sizes.min())

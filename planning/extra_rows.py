"""Which splits an extra row is tied to, and so mustn't be trained beside when they validate."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Ints, Mask, shared
from foldpack.planning.duplicates.links import find_links
from foldpack.planning.frames import flags
from foldpack.records import names
from foldpack.records.format.descriptor_files import EditedCopies
from foldpack.records.format.rows import EXTRA, TEST_IMAGES, TEXT
from foldpack.records.wording import counted


def are_extra(rows: pd.DataFrame) -> Mask:
    return flags(rows["origin"].str.startswith(EXTRA))


def with_splits(rows: pd.DataFrame, duplicates: str, edited: EditedCopies | None) -> pd.DataFrame:
    """Give the extra rows their splits. They come after the folds, and never sway them."""
    if not are_extra(rows).any():
        return rows
    labelled = rows[rows["origin"] != TEST_IMAGES].reset_index()
    links = find_links(labelled, np.ones(len(labelled), bool), duplicates, edited)
    # One file in both sources is a leak even where duplicates aren't sought.
    same_file = shared(
        labelled.groupby(["path", "source_offset"]).ngroup().to_numpy().astype(np.int64)
    )
    is_extra = are_extra(labelled)
    ties: dict[int, set[str]] = defaultdict(set)
    for codes in (links.group, links.duplicate, same_file):
        for row, split in _tied(codes, is_extra, labelled["split"]):
            ties[row].add(split)
    splits = [names.extra_split(ties.get(row, ())) for row in np.flatnonzero(is_extra).tolist()]
    found = pd.Series(splits, labelled["index"][is_extra], TEXT)
    return rows.assign(split=found.reindex(rows.index).fillna(rows["split"]))


def _tied(codes: Ints, is_extra: Mask, splits: "pd.Series[str]") -> Iterator[tuple[int, str]]:
    linked = pd.DataFrame({"code": codes, "split": splits})[codes >= 0]
    extra = is_extra[codes >= 0]
    pairs = linked.loc[extra, ["code"]].reset_index().merge(linked[~extra].drop_duplicates())
    return zip(pairs["index"].tolist(), pairs["split"].tolist(), strict=True)


def warnings(rows: pd.DataFrame, is_timed: bool) -> Iterator[str]:
    counts = rows.loc[are_extra(rows), "split"].value_counts()
    if is_timed and len(counts):
        yield (
            "extra rows are trained on whatever their time, so later ones flatter validation\n"
            "  leave those out of --extra, or add them to the source itself"
        )
    idle = [
        n for s, n in counts.items() if not all(map(names.trains, names.extra_ties(str(s)) or ()))
    ]
    if idle:
        yield (
            f"{counted(sum(idle), 'extra row')} will never be trained on, for sharing a group or "
            "an image with a split that isn't"
        )

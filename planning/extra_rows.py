"""Which splits an extra row is tied to, and so mustn't be trained beside when they validate."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Ints, Mask, shared
from foldpack.planning.coding import as_coded, coded, distinct
from foldpack.planning.duplicates.links import find_links
from foldpack.planning.frames import flags
from foldpack.planning.placing import linked_rows
from foldpack.planning.spreading.sheet import Sheet
from foldpack.records import names
from foldpack.records.format.descriptor_files import EditedCopies
from foldpack.records.format.rows import EXTRA, TEST_IMAGES
from foldpack.records.wording import counted


def are_extra(origins: pd.Series) -> Mask:
    return flags(origins.isin([one for one in distinct(origins) if one.startswith(EXTRA)]))


def with_splits(
    sheet: Sheet, splits: pd.Series, duplicates: str, edited: EditedCopies | None
) -> pd.Series:
    """Give the extra rows their splits. They come after the folds, and never sway them."""
    origins = sheet.coded("origin")
    if not (extra := are_extra(origins)).any():
        return splits
    labelled = flags(origins != TEST_IMAGES)
    # One file in both sources is a leak even where duplicates aren't sought.
    same_file = shared(sheet.equal("path", "source_offset")[labelled])
    rows = linked_rows(sheet, labelled, duplicates, ("group",))
    links = find_links(rows, np.ones(len(rows), bool), duplicates, edited)
    places, texts = coded(splits)
    ties: dict[int, set[str]] = defaultdict(set)
    for codes in (links.group, links.duplicate, same_file):
        for row, place in _tied(codes, extra[labelled], places[labelled]):
            ties[row].add(texts[place])
    numbers = {text: at for at, text in enumerate(texts)}
    places[extra] = [
        numbers.setdefault(names.extra_split(ties.get(row, ())), len(numbers))
        for row in np.flatnonzero(extra[labelled]).tolist()
    ]
    return as_coded(places, list(numbers))


def _tied(codes: Ints, is_extra: Mask, places: Ints) -> Iterator[tuple[int, int]]:
    extra = np.flatnonzero(is_extra & (codes >= 0))
    own = ~is_extra & np.isin(codes, codes[extra])
    homes = pd.DataFrame({"code": codes[own], "place": places[own]}).drop_duplicates()
    pairs = pd.DataFrame({"row": extra, "code": codes[extra]}).merge(homes)
    return zip(pairs["row"].tolist(), pairs["place"].tolist(), strict=True)


def warnings(splits: pd.Series, is_timed: bool) -> Iterator[str]:
    """`splits` are those of the extra rows."""
    counts = splits.value_counts()
    counts = counts[counts > 0]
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

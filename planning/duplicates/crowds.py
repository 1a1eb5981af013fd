"""Sets of copies from links, without letting shots of one scene chain into a giant set.

One pair can't tell a captioned copy from a second shot by a fixed camera: in both, most of the
picture is the same and a part differs. Numbers can. A picture has a few such copies, and a scene
has a crowd. So links that are less than whole are dropped where they would gather a crowd.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldpack.planning.arrays import Ints, Mask, components, connect, none, shared
from foldpack.records.wording import counted, listed, printable

CROWD = 16  # a set may have this many pictures that aren't the same throughout
EXACT = "the same bytes"
# A set harms the folds from a quarter of the usual fold. A smaller one is evened out by the rest.
_HARMFUL_SHARE, _HARMFUL_ROWS = 0.05, 20
_LINKS_SHOWN = 6


@dataclass(frozen=True)
class Gathering:
    sets: Ints  # for each row; -1 if it has no copy
    crowds: Ints  # the same for the sets that were broken up, as they would have been
    edges: pd.DataFrame  # the links that hold, with rows in place of digests


def gather_sets(digests: pd.Series, exact: Ints, links: pd.DataFrame) -> Gathering:
    """`exact` has a code for each row, and `links` are pairs of digests."""
    known = pa.array(digests)
    rows = {
        end: pc.index_in(pa.array(links[end]).cast(known.type), known).fill_null(-1).to_numpy()
        for end in ("one", "other")
    }
    edges = links.assign(**rows)[(rows["one"] >= 0) & (rows["other"] >= 0)]
    one, other = (edges[end].to_numpy(np.int32) for end in ("one", "other"))
    whole = edges["whole"].to_numpy(bool)
    pictures = connect(components(exact), one[whole], other[whole])
    if whole.all():
        return Gathering(shared(pictures), none(len(exact)), edges)
    with_all = connect(pictures, one, other)
    crowded = _crowded(with_all, pictures)
    sets = shared(np.where(crowded, pictures, with_all))
    return Gathering(sets, np.where(crowded, with_all, -1), edges[whole | ~crowded[one]])


def _crowded(sets: Ints, pictures: Ints) -> Mask:
    distinct = sets[pictures == np.arange(len(pictures))]
    return np.bincount(distinct, minlength=len(sets))[sets] > CROWD


def harmful_chain(
    rows: pd.DataFrame, sets: Ints, exact: Ints, links: pd.DataFrame
) -> list[tuple[int, str]]:
    """Why the largest set is one, if it's large enough to harm the folds.

    That is a path between two of its far-apart rows: each row, and its link to the one before.
    """
    sizes = np.bincount(sets + 1, minlength=2)[1:]
    if sizes.max() < max(_HARMFUL_ROWS, _HARMFUL_SHARE * len(sets)):
        return []
    # In name order, so that the order of the rows changes nothing.
    at = np.flatnonzero((sets >= 0) & (sizes[sets] == sizes.max()))
    at = at[np.argsort(rows["image_name"].iloc[at].to_numpy(object))]
    same = pd.DataFrame({"one": components(exact[at]), "other": range(len(at)), "edit": EXACT})
    edges = pd.concat([same, gather_sets(rows["sha256"].iloc[at], exact[at], links).edges])
    return [(int(at[row]), edit) for row, edit in _longest_chain(edges, 0)]


def warnings(names: pd.Series, gathering: Gathering, chain: list[tuple[int, str]]) -> Iterator[str]:
    if chain:
        size = int((gathering.sets == gathering.sets[chain[0][0]]).sum())
        steps = [f"{printable(names.iloc[row])} ({edit})" for row, edit in chain[1:]]
        start = printable(names.iloc[chain[0][0]])
        yield (
            f"one set of copies holds {size:,} of the {len(names):,} images, which must share a "
            "fold, so the folds may be uneven\n"
            f"  a chain of {counted(len(steps), 'link')} joins {start} "
            f"to {listed(steps, _LINKS_SHOWN)}\n"
            "  foldpack audit shows them; thin them out, or use --duplicates exact"
        )
    if (crowded := gathering.crowds >= 0).any():
        examples = listed(names[crowded].sort_values(), 3)
        yield (
            f"{int(crowded.sum()):,} images look like shots of the same scene, and not like "
            f"copies, so they may be in different folds: {examples}\n"
            "  if each camera or scene should stay in one fold, name it with --group-column"
        )


def _longest_chain(edges: pd.DataFrame, start: int) -> list[tuple[int, str]]:
    beside: dict[int, dict[int, str]] = {}
    for one, other, edit in edges[["one", "other", "edit"]].itertuples(index=False):
        beside.setdefault(one, {}).setdefault(other, edit)
        beside.setdefault(other, {}).setdefault(one, edit)

    def farthest(origin: int) -> list[int]:
        came_from, waiting, row = {origin: origin}, deque([origin]), origin
        while waiting:
            row = waiting.popleft()
            waiting += (fresh := [step for step in beside.get(row, ()) if step not in came_from])
            came_from |= dict.fromkeys(fresh, row)
        path = [row]
        while path[-1] != origin:
            path.append(came_from[path[-1]])
        return path

    path = farthest(farthest(start)[0])
    return [(row, beside[row][path[at - 1]] if at else "") for at, row in enumerate(path)]

"""Rows that name the same image: one is kept if they agree, and none if they don't."""

from collections import defaultdict
from collections.abc import Callable

import pandas as pd

from foldpack.planning.sources.cell_table import texts
from foldpack.planning.sources.rejects import CONFLICT, reject, usable
from foldpack.records.annotations import Annotation, spelling
from foldpack.records.format import rows
from foldpack.records.wording import listed, quoted

_ROLES = {"label": "labels", "group": "groups", "given_split": "splits"}


def settle(frame: pd.DataFrame, annotation: Annotation, place: Callable[[int], str] = str) -> None:
    """Settle, in place, the usable rows that share an id or a file. `place` names a row."""
    _settle(frame, annotation, "image_name", place)
    if _may_share_files(frame):
        _settle(frame, annotation, "path", place)


def _may_share_files(frame: pd.DataFrame) -> bool:
    """Whether two ids, such as `a` and `a.jpg`, may name one file. Records share theirs anyway."""
    located = frame[frame["size"] >= 0] if (frame["size"] < 0).any() else frame
    if located.empty or (located["source_offset"] >= 0).any():
        return False
    folder = located["path"].iloc[0].removesuffix(located["image_name"].iloc[0])
    batches = (located.iloc[at : at + 100_000] for at in range(0, len(located), 100_000))
    return any((folder + part["image_name"] != part["path"]).any() for part in batches)


def _settle(
    frame: pd.DataFrame, annotation: Annotation, key: str, place: Callable[[int], str]
) -> None:
    keys = frame[key] if (ok := usable(frame)).all() else frame[key][ok]
    shared = frame.loc[keys.index[keys.duplicated(keep=False)]]
    if shared.empty:
        return
    merges = annotation.accumulates
    roles = {c: role for c, role in _ROLES.items() if not (merges and c == "label")}
    for column in (c for c in frame.columns if c.startswith(rows.KEPT) and c != rows.CELLS):
        roles[column] = f"values of {column.removeprefix(rows.KEPT)}"
    cells = {c: list(map(str, shared[c].tolist())) for c in (*roles, "label", "image_name")}
    for column in (c for c in roles if c.startswith(rows.KEPT)):  # 1 and 1.0 agree
        cells[column] = list(map(spelling.canonical, cells[column]))
    positions, numbers = shared.index.tolist(), shared["row"].tolist()
    sets = defaultdict(list)
    for at, value in enumerate(shared[key].tolist()):
        sets[value].append(at)
    kinds, reasons = [""] * len(frame), [""] * len(frame)
    merged = {}
    for members in sets.values():
        clash = next((c for c in roles if len({cells[c][at] for at in members}) > 1), None)
        if clash:
            said = (f"{quoted(cells[clash][at])} in row {place(numbers[at])}" for at in members)
            kind, reason = CONFLICT, f"it has different {roles[clash]}: {listed(said, 5)}"
            reason += "; to keep them all, give --label-kind multi" * (
                clash == "label" and not annotation.spatial
            )
        else:
            # By name, so that the order of the rows can't decide which id is written.
            first = min(members, key=cells["image_name"].__getitem__)
            if merges:
                merged[positions[first]] = annotation.merged([cells["label"][m] for m in members])
            members.remove(first)
            verb = "is merged with" if merges else "repeats"
            kind, reason = rows.REPEAT, f"it {verb} row {place(numbers[first])}"
        for at in members:
            kinds[positions[at]], reasons[positions[at]] = kind, reason
    if merged:
        labels_now = frame["label"].tolist()
        frame["label"] = texts([merged.get(at, label) for at, label in enumerate(labels_now)])
    verdicts = texts(kinds)
    reject(frame, verdicts != "", verdicts, texts(reasons))

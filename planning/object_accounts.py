"""What became of each object, and the guard against losing many."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from foldpack.planning.spreading import shelf as shelves
from foldpack.planning.spreading.shelf import Part, Shelf
from foldpack.records import storage
from foldpack.records.annotations.spatial.drawing import FATES, KEPT, read_outcome
from foldpack.records.errors import FoldpackError
from foldpack.records.format import index, spreadsheet
from foldpack.records.format.rows import TEXT
from foldpack.records.options import Options
from foldpack.records.versions.commit import Target
from foldpack.records.wording import counted, listed

_COLUMNS = ["image_name", "object", "class", "stored", "fate", "reason", "given"]
_SHOWN = 5


@dataclass(frozen=True)
class ObjectAccounts:
    fates: dict[str, int]  # none for labels of whole images
    listed: pd.DataFrame | None  # each object that wasn't simply kept
    warnings: tuple[str, ...] = ()
    turned: str = ""  # names the new images that EXIF turns, whose coordinates could mean either


@dataclass(frozen=True)
class SomeObjects:
    """The same for some of the records."""

    fates: Counter[str]
    listed: Part
    turned: list[str]  # the first few new images that EXIF turns
    turns: int


def see(records: pd.DataFrame, shelf: Shelf) -> SomeObjects | None:
    records = records.loc[records[index.OUTCOME] != "", ["image_name", index.OUTCOME, "fresh"]]
    if records.empty:
        return None
    fates, lines, turned = Counter({KEPT: 0}), [], []
    for name, text, fresh in records.sort_values("image_name", kind="stable").to_numpy().tolist():
        outcome = read_outcome(text)
        fates[KEPT] += outcome.kept
        if outcome.turned and fresh:
            turned.append(name)
        for number, class_name, fate, given in outcome.notes:
            stored, _, reason = FATES[fate]
            fates[fate] += 1
            fates[KEPT] -= stored
            lines.append((name, number, class_name, "yes" if stored else "no", fate, reason, given))
    table = pd.DataFrame(lines, columns=_COLUMNS).astype(TEXT)
    return SomeObjects(fates, shelf.put(table), turned[:_SHOWN], len(turned))


def settle(parts: Sequence[SomeObjects | None]) -> ObjectAccounts:
    if not (seen := list(filter(None, parts))):
        return ObjectAccounts({}, None)
    fates: Counter[str] = Counter()
    for one in seen:
        fates.update(one.fates)
    turned, turns = sorted(name for one in seen for name in one.turned), sum(o.turns for o in seen)
    named = f"{counted(turns, 'annotated image')}: {listed(turned, 3, turns)}"
    empty = "no image has any object"
    warnings = () if fates.total() else (empty,)
    table = shelves.read([one.listed for one in seen]).sort_values("image_name", kind="stable")
    return ObjectAccounts(dict(sorted(fates.items())), table, warnings, named if turns else "")


def check(accounts: ObjectAccounts, options: Options, target: Target) -> None:
    if accounts.turned:
        raise FoldpackError(
            f"EXIF turns {accounts.turned}; nothing was published\n"
            "  give --annotation-frame upright if they were labelled as a viewer shows them, as "
            "most tools do, or else stored; foldpack preview shows the result"
        )
    lost = {f: n for f, n in accounts.fates.items() if f in FATES and FATES[f].alarming}
    count, total, allowance = sum(lost.values()), sum(accounts.fates.values()), options.run.max_lost
    if accounts.listed is None or allowance.allows(count, total):
        return
    path = storage.join(target.work, f"objects.{target.run}.csv")
    storage.write(path, spreadsheet.to_csv(accounts.listed))
    first = accounts.listed[accounts.listed["fate"].isin(lost)].head(_SHOWN).to_numpy().tolist()
    kinds = ", ".join(f"{n:,} {fate.replace('_', ' ')}" for fate, n in lost.items())
    lines = [
        f"{count:,} of {total:,} objects are lost or misplaced ({kinds}), more than --max-lost "
        f"{allowance} allows; nothing was published",
        *(f"{row[0]}, {row[2]} at {row[6]}: {row[5]}" for row in first),
        f"the full list is in {storage.shown(path)}",
        "check how the boxes are written (--box-format, for a table), --annotation-frame and "
        f"--fit, or pass --max-lost {count} to go on",
    ]
    raise FoldpackError("\n  ".join(lines))

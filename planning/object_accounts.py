"""What became of each object, and the guard against losing many."""

from collections import Counter
from dataclasses import dataclass

import pandas as pd

from foldpack.records import storage
from foldpack.records.annotations.spatial.drawing import FATES, KEPT, read_outcome
from foldpack.records.errors import FoldpackError
from foldpack.records.format import index, spreadsheet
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


def settle(records: pd.DataFrame) -> ObjectAccounts:
    records = records.loc[records[index.OUTCOME] != "", ["image_name", index.OUTCOME]]
    if records.empty:
        return ObjectAccounts({}, None)
    fates, lines, turned = Counter({KEPT: 0}), [], []
    for name, text in records.sort_values("image_name").itertuples(index=False):
        outcome = read_outcome(text)
        fates[KEPT] += outcome.kept
        turned += [name] * outcome.turned
        for number, class_name, fate, given in outcome.notes:
            stored, _, reason = FATES[fate]
            fates[fate] += 1
            fates[KEPT] -= stored
            lines.append((name, number, class_name, "yes" if stored else "no", fate, reason, given))
    warning = (
        f"EXIF turns {counted(len(turned), 'annotated image')}, and coordinates were taken to be "
        f"in the upright one: {listed(turned, 3)}\n"
        "  look at foldpack preview, and then give --annotation-frame upright or stored"
    )
    empty = "no image has any object: is the source the right one, and are its annotations there?"
    warnings = (*[warning] * bool(turned), *[empty] * (not fates.total()))
    table = pd.DataFrame(lines, columns=_COLUMNS)
    return ObjectAccounts(dict(sorted(fates.items())), table, warnings)


def check(accounts: ObjectAccounts, options: Options, target: Target) -> None:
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

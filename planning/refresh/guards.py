"""The reasons to stop a run rather than publish."""

from collections.abc import Callable

import pandas as pd

from foldpack.planning.arrays import Mask
from foldpack.planning.refresh.changed_options import spelled
from foldpack.planning.spreading.sheet import Sheet
from foldpack.records.annotations import Annotation
from foldpack.records.errors import FoldpackError, InputError
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.rows import NOT_BAD, TEST_IMAGES
from foldpack.records.options import FoldOptions, Options
from foldpack.records.wording import listed

_SHOWN = 5


def check_fold_options(options: Options, previous: Manifest, folds: int | None = None) -> None:
    """Refuse options that would move images. `folds` is their effective number, once known."""
    if previous.source == "foldpack.write":
        raise InputError("the output holds records from foldpack.write: convert into another one")
    if not options.run.reassign and (differences := _differences(options, previous, folds)):
        raise InputError(
            f"the fold options differ from those of version {previous.version}, so images "
            f"would change folds\n{differences}\n"
            "  keep the old ones, or pass --reassign and stop comparing with earlier scores"
        )


def check_borrowed_options(options: Options, lender: Manifest, shown: str) -> None:
    if differences := _differences(options, lender, None):
        raise InputError(
            f"the fold options differ from those of {shown}, which --folds-from names\n"
            f"{differences}\n  leave them out, and they are taken from there"
        )


def _differences(options: Options, previous: Manifest, folds: int | None) -> str:
    then, now = previous.options.folds.to_json(), options.folds.to_json()
    if now["folds"] is None:
        now["folds"] = then["folds"] if folds is None or now["fold_column"] else folds or None
    return "\n".join(
        f"  {option.flag}: {spelled(option, then[option.name])} then, "
        f"{spelled(option, now[option.name])} now"
        for option in FoldOptions.declarations()
        if option.name != "balance" and then[option.name] != now[option.name]
    )


def check_changes(
    removed: pd.DataFrame,
    rows: Sheet,
    relabelled: Mask,
    annotation: Annotation,
    previous: Manifest,
    options: Options,
) -> None:
    changed = len(removed) + int(relabelled.sum())
    if options.run.max_changed.allows(changed, previous.records):
        return
    cause = "is the table complete, and the disk mounted?"
    if annotation.name != previous.label_kind:
        cause = f"the kind of label was {previous.label_kind}, and is now {annotation.name}."
    lines = [
        f"{changed:,} of version {previous.version}'s {previous.records:,} records would be "
        f"removed or relabelled, more than --max-changed {options.run.max_changed} allows",
        *(
            f"  {count:,} {what}: {listed(ids, _SHOWN, count)}"
            for what, count, ids in (
                ("removed", len(removed), removed["image_name"]),
                ("relabelled", changed - len(removed), rows.first(relabelled, _SHOWN)),
            )
            if count
        ),
        f"  {cause} If you mean it, pass --max-changed {changed}",
    ]
    raise FoldpackError("\n".join(lines))


def check_rejects(
    rejected: pd.DataFrame,
    sound: int,
    fresh_and_sound: int | None,
    options: Options,
    keep_list: Callable[[], str | None],
) -> None:
    """Stop a run that rejects too much. `fresh_and_sound` is None on a first run.

    `keep_list` saves the rejects, and says where.
    """
    bad = rejected[~rejected["reject_kind"].isin(NOT_BAD)]
    total, allowance = sound + len(bad), options.run.max_bad
    of_test, new = bad[bad["origin"] == TEST_IMAGES], bad[bad["fresh"]]
    batch = len(new) + (fresh_and_sound or 0)
    if len(of_test):
        bad, remedy = of_test, "repair or remove them: a submission needs a row for each"
        headline = f"{len(bad):,} of the test images can't be used"
    elif not sound:
        headline, remedy = f"none of the {total:,} rows can be used", "repair them, and run again"
    elif not allowance.allows(len(bad), total):
        headline = (
            f"{len(bad):,} of {total:,} rows were rejected, more than --max-bad {allowance} allows"
        )
        remedy = f"repair them, or pass --max-bad {len(bad)} to go on without them"
    elif (
        fresh_and_sound is not None
        and len(new) > max(1, fresh_and_sound)
        and not (allowance.is_share and allowance.allows(len(new), batch))
    ):
        bad, remedy = new, "repair them, or pass --max-bad 100% once to go on without them"
        headline = f"{len(new):,} of the {batch:,} new or changed images were rejected"
    else:
        return
    first = bad.head(_SHOWN)[["image_name", "reason", "row"]].itertuples(index=False)
    lines = [
        f"{headline}; nothing was published",
        *(f"  {name or '(no id)'} (row {row}): {reason}" for name, reason, row in first),
    ]
    if where := keep_list():
        lines.append(f"  the full list is in {where}")
    raise FoldpackError("\n".join([*lines, f"  {remedy}"]))


def check_accounts(seen: int, rows: int, unused: int) -> None:
    """Whatever was seen in the source is written, rejected, or listed as unused."""
    if seen != rows + unused:
        raise FoldpackError(
            f"{seen:,} entries were seen in the source, but {rows + unused:,} are accounted for; "
            "nothing was published\n  a step between the stages must pass on every element; if "
            "you added none, this is a fault in foldpack"
        )

"""The reasons to stop a run rather than publish."""

from collections.abc import Iterator

import pandas as pd

from foldpack.planning.queries import Query, Rows, query
from foldpack.planning.refresh.comparing import Comparison
from foldpack.planning.refresh.difference import spelled
from foldpack.planning.refresh.history import lacking
from foldpack.records import storage
from foldpack.records.annotations import Annotation
from foldpack.records.errors import FoldpackError, InputError
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.rows import NOT_BAD, TEST_IMAGES
from foldpack.records.options import FoldOptions, RunOptions
from foldpack.records.options.values import Allowance
from foldpack.records.versions.commit import Target
from foldpack.records.versions.publisher import csv_blocks
from foldpack.records.wording import counted

_SHOWN = 5


def check_fold_options(
    options: FoldOptions, reassign: bool, previous: Manifest, folds: int | None = None
) -> None:
    """Refuse options that would move images. `folds` is their effective number, once known."""
    if previous.source == "foldpack.write":
        raise InputError("the output holds records from foldpack.write: convert into another one")
    if not reassign and (differences := _differences(options, previous, folds)):
        raise InputError(
            f"the fold options differ from those of version {previous.version}, so images "
            f"would change folds\n{differences}\n"
            "  keep the old ones, or pass --reassign and stop comparing with earlier scores"
        )


def check_held_out(rows: Query, previous: Manifest) -> None:
    """Releases before 2.0 missed some names for held-out rows, and dealt those rows into folds."""
    trains = "regexp_full_match({}, 'train|fold[0-9]+')"
    pooled = rows.where(f"{trains.format('split')} AND NOT {trains.format('given_split')}")
    count, ids = pooled.first_ids(_SHOWN)
    if count:
        folds = previous.options.folds.folds
        raise InputError(
            f"the source holds out {counted(count, 'row')} that version {previous.version} trains "
            f"on: {ids}\n  to hold them out, pass --reassign once"
            + (f"; to go on pooling them, pass --folds {folds}" if folds else "")
        )


def check_borrowed_options(options: FoldOptions, lender: Manifest, shown: str) -> None:
    if differences := _differences(options, lender, None):
        raise InputError(
            f"the fold options differ from those of {shown}, which --folds-from names\n"
            f"{differences}\n  leave them out, and they are taken from there"
        )


def _differences(options: FoldOptions, previous: Manifest, folds: int | None) -> str:
    then, now = previous.options.folds.to_json(), options.to_json()
    if now["folds"] is None:
        now["folds"] = then["folds"] if folds is None or now["fold_column"] else folds or None
    return "\n".join(
        f"  {option.flag}: {spelled(option, then[option.name])} then, "
        f"{spelled(option, now[option.name])} now"
        for option in FoldOptions.declarations()
        if option.name not in ("balance", "leaks") and then[option.name] != now[option.name]
    )


def check_changes(
    found: Comparison, annotation: Annotation, previous: Manifest, allowance: Allowance
) -> int:
    """Return how many records are removed."""
    changes = {
        "removed": found.removed.first_ids(_SHOWN),
        "relabelled": found.sound.where("label_changed").first_ids(_SHOWN),
    }
    changed = sum(count for count, _ in changes.values())
    if allowance.allows(changed, previous.records):
        return changes["removed"][0]
    cause = "is the table complete, and the disk mounted?"
    if annotation.name != previous.label_kind:
        cause = f"the kind of label was {previous.label_kind}, and is now {annotation.name}."
    lines = [
        f"{changed:,} of version {previous.version}'s {previous.records:,} records would be "
        f"removed or relabelled, more than --max-changed {allowance} allows",
        *(f"  {count:,} {what}: {ids}" for what, (count, ids) in changes.items() if count),
        f"  {cause} If you mean it, pass --max-changed {changed}",
    ]
    raise FoldpackError("\n".join(lines))


def check_rejects(
    rejected: Query,
    sound: int,
    allowance: Allowance,
    target: Target | None = None,
    previous: Manifest | None = None,
    fresh_and_sound: int = 0,
    lost: Query | None = None,
) -> None:
    """Stop a run that rejects too much. `lost` are the records that would go."""
    bad = rejected.where("reject_kind NOT IN $not_bad", not_bad=list(NOT_BAD))
    counts = "SELECT count(*), count(*) FILTER (origin = $tests), count(*) FILTER (fresh) FROM bad"
    count, of_test, new = query(counts, bad=bad, tests=TEST_IMAGES).lines()[0]
    total, batch, accepted = sound + count, new + fresh_and_sound, 0
    # As many as were published may stay, unless a stricter limit is given, or records turn bad.
    is_strict = not allowance.is_share or allowance.amount < RunOptions().max_bad.amount
    if previous and not is_strict and (not lost or lacking(bad, lost).count() == count):
        accepted = sum(rows for kind, rows in previous.rejects.items() if kind not in NOT_BAD)
    if of_test:
        bad = bad.where("origin = $tests", tests=TEST_IMAGES)
        headline = f"{of_test:,} of the test images can't be used"
        remedy = "repair or remove them: a submission needs a row for each"
    elif not sound:
        headline, remedy = f"none of the {total:,} rows can be used", "repair them, and run again"
    elif count > accepted and not allowance.allows(count, total):
        headline = (
            f"{count:,} of {total:,} rows were rejected, more than --max-bad {allowance} allows"
        )
        remedy = f"repair them, or pass --max-bad {count} to go on without them"
    elif (
        previous
        and new > max(1, fresh_and_sound)
        and not (allowance.is_share and allowance.allows(new, batch))
    ):
        bad = bad.where("fresh")
        headline = f"{new:,} of the {batch:,} new or changed images were rejected"
        remedy = "repair them, or pass --max-bad 100% once to go on without them"
    else:
        return
    first = query(f'SELECT image_name, reason, "row" FROM bad ORDER BY seq LIMIT {_SHOWN}', bad=bad)
    lines = [
        f"{headline}; nothing was published",
        *(f"  {name or '(no id)'} (row {row or -1}): {why}" for name, why, row in first.lines()),
    ]
    if target:  # where the list stays until a run succeeds
        path = storage.join(target.work, f"rejected.{target.run}.csv")
        storage.write(path, b"".join(csv_blocks(rejects_table(rejected))))
        others = (
            ", with the rows that don't count, such as repeats," if rejected.count() > count else ""
        )
        lines.append(f"  the full list{others} is in {storage.shown(path)}")
    raise FoldpackError("\n".join([*lines, f"  {remedy}"]))


def count_rejects(rejected: Rows) -> dict[str, int]:
    by_kind = "SELECT reject_kind, count(*) FROM rejected GROUP BY ALL ORDER BY ALL"
    return dict(query(by_kind, rejected=rejected).lines())


def rejects_table(rejected: Query) -> Iterator[pd.DataFrame]:
    """The rows of rejected.csv."""
    return query(
        """
        SELECT image_name, reason, "row" FROM rejected
        ORDER BY origin, "row" NULLS FIRST, image_name NULLS FIRST, seq
        """,
        rejected=rejected,
    ).frames()


def check_accounts(seen: int, rows: int, unused: int) -> None:
    """Whatever was seen in the source is written, rejected, or listed as unused."""
    if seen != rows + unused:
        raise FoldpackError(
            f"{seen:,} entries were seen in the source, but {rows + unused:,} are accounted for; "
            "nothing was published\n  a step between the stages must pass on every element; if "
            "you added none, this is a fault in foldpack"
        )

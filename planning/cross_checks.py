"""What only all the written rows together can tell, such as what became of each object."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from foldpack.planning.queries import Query, query
from foldpack.records import storage
from foldpack.records.annotations import Annotation
from foldpack.records.annotations.spatial.drawing import FATES, KEPT, read_outcome
from foldpack.records.errors import FoldpackError
from foldpack.records.format import spreadsheet
from foldpack.records.format.index import UNSETTLED
from foldpack.records.format.leaks import find_leaks
from foldpack.records.format.manifest import Leak, Manifest
from foldpack.records.format.rows import COPY, SOURCE, TEST_IMAGES, TEXT
from foldpack.records.options.values import Allowance
from foldpack.records.versions.commit import Target
from foldpack.records.wording import counted, listed

_COLUMNS = ["image_name", "object", "class", "stored", "fate", "reason", "given"]
_SHOWN = 5


def with_copies_compared(rows: Query) -> Query:
    """Mark as UNSETTLED each image whose balancing copy, decoded apart, met other bytes."""
    changed = query(
        """
        SELECT coalesce(source_name, image_name) AS id FROM rows WHERE origin IN ($source, $copy)
        GROUP BY id HAVING min(coalesce(sha256, '')) <> max(coalesce(sha256, '')) ORDER BY id
        """,
        rows=rows,
        source=SOURCE,
        copy=COPY,
    )
    if not (ids := changed.values()):
        return rows
    is_changed = "image_name IN $ids AND sha256 NOTNULL"
    return query(
        f"""
        SELECT * REPLACE (
            if({is_changed}, $unsettled, stamp) AS stamp,
            if({is_changed}, NULL, checksum) AS checksum,
            if({is_changed}, NULL, fingerprint) AS fingerprint
        ) FROM rows
        """,
        rows=rows,
        ids=ids,
        unsettled=UNSETTLED,
    )


def leaks(written: Query, duplicates: str) -> tuple[Leak, ...]:
    return find_leaks(lambda text: query(text, records=written).lines(), duplicates)


def warnings(written: Query, bad: Query, draft: Manifest) -> Iterator[str]:
    filled = {shard.split for shard in draft.shards}
    if empty := [split.name for split in draft.splits if split.name not in filled]:
        yield f"no record is left in {', '.join(empty)}"
    read = query("FROM written UNION ALL BY NAME FROM bad", written=written, bad=bad)
    count, ids = read.where("stamp = $unsettled", unsettled=UNSETTLED).first_ids(order="position")
    if count:
        yield (
            f"{counted(count, 'image')} changed during the run: {ids}\n"
            "  run again, once nothing is writing to them"
        )
    if any(split.ordered for split in draft.splits):
        tests = written.where("origin = $tests", tests=TEST_IMAGES)
        labelled = written.where("origin NOT IN ($tests, $copy)", tests=TEST_IMAGES, copy=COPY)
        seen = query("FROM tests SEMI JOIN labelled USING (sha256)", tests=tests, labelled=labelled)
        count, ids = seen.first_ids(order="position")
        if count:
            yield (
                f"{count:,} of the {tests.count():,} test images are also labelled images, "
                f"byte for byte: {ids}"
            )


@dataclass(frozen=True)
class ObjectAccounts:
    fates: dict[str, int]  # none for labels of whole images
    listed: pd.DataFrame | None  # each object that wasn't simply kept
    warnings: tuple[str, ...] = ()
    turned: str = ""  # names the new images that EXIF turns, whose coordinates could mean either


def count_objects(records: Query, kind: Annotation) -> ObjectAccounts:
    if not kind.spatial:
        return ObjectAccounts({}, None)
    sql = "SELECT image_name, outcome, fresh FROM records ORDER BY image_name, position"
    outcomes = query(sql, records=records.where("outcome NOTNULL"))
    fates, lines, turned = Counter({KEPT: 0}), [], []
    for batch in outcomes.batches():
        for name, text, fresh in zip(*batch.to_pydict().values(), strict=True):
            outcome = read_outcome(text)
            fates[KEPT] += outcome.kept
            if outcome.turned and fresh:
                turned.append(name)
            for number, label, fate, given in outcome.notes:
                stored, _, reason = FATES[fate]
                fates[fate] += 1
                fates[KEPT] -= stored
                lines.append((name, number, label, "yes" if stored else "no", fate, reason, given))
    return ObjectAccounts(
        dict(sorted(fates.items())),
        pd.DataFrame(lines, columns=_COLUMNS).astype(TEXT),
        () if fates.total() else ("no image has any object",),
        f"{counted(len(turned), 'annotated image')}: {listed(turned, 3)}" if turned else "",
    )


def check_objects(accounts: ObjectAccounts, allowance: Allowance, target: Target) -> None:
    if accounts.turned:
        raise FoldpackError(
            f"EXIF turns {accounts.turned}; nothing was published\n"
            "  give --annotation-frame upright if they were labelled as a viewer shows them, as "
            "most tools do, or else stored; foldpack preview shows the result"
        )
    lost = {f: n for f, n in accounts.fates.items() if f in FATES and FATES[f].alarming}
    count, total = sum(lost.values()), sum(accounts.fates.values())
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

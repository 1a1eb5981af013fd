"""The last step: check the totals, describe what was written, and hand it to the publisher."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping

import pandas as pd

from foldpack.planning import object_accounts, range_warning
from foldpack.planning.refresh import guards
from foldpack.planning.shards import saved_plan
from foldpack.planning.shards.elements import Receipt
from foldpack.planning.shards.saved_plan import SavedPlan, keep_rejects, rejects_csv
from foldpack.planning.shards.settling import Accounts, settle
from foldpack.records import annotations, storage
from foldpack.records.format.index import UNSETTLED
from foldpack.records.format.leaks import find_leaks
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.rows import SOURCE, TEST_IMAGES, TEXT
from foldpack.records.names import SPILLED
from foldpack.records.options import RunOptions
from foldpack.records.versions import commit, pruning, publisher, verdicts
from foldpack.records.versions.commit import Target
from foldpack.records.versions.side_files import VersionTables, side_files
from foldpack.records.wording import counted, listed

_BATCH = 100_000  # rows of a side file that are converted at once


def publish(receipts: Mapping[str, Receipt], source: str, target: Target, run: RunOptions) -> str:
    """Publish the target's version, and return the newest one's folder. Safe to repeat."""
    if not verdicts.is_unchanged(target) and commit.finish_own(target):
        pruning.prune(target.output, run.keep_versions)
        return target.folder
    if (plan := saved_plan.load(target, run)) is None:
        # The run that published may have died before it pruned.
        pruning.prune(target.output, run.keep_versions)
        commit.discard_own_work(target)
        return target.parent_folder or ""
    accounts = settle(plan, receipts, target)
    guards.check_rejects(
        accounts.rejected,
        len(accounts.records),
        int(accounts.records["fresh"].sum()) if target.parent else None,
        plan.draft.options,
        lambda: keep_rejects(accounts.rejected, target),
    )
    objects = object_accounts.settle(accounts.records)
    object_accounts.check(objects, plan.draft.options, target)
    draft = _manifest(plan.draft, accounts, source)
    warnings = (*draft.warnings, *objects.warnings)
    draft = dataclasses.replace(draft, objects=objects.fates, warnings=warnings)
    unused = plan.table("unused")
    guards.check_accounts(draft.seen or 0, draft.records + draft.rejected, len(unused))
    tables = VersionTables(
        index=lambda: _batches(accounts.index),
        records=_batches(_in_source_order(accounts.records, draft)),
        rejected_csv=rejects_csv(accounts.rejected),
        unused=unused,
        objects=objects.listed,
        duplicates=_stored_duplicates(plan, accounts.records),
    )
    publisher.publish(
        target, draft, {**accounts.paths, **plan.side_paths}, functools.partial(side_files, tables)
    )
    return target.folder


def _batches(rows: pd.DataFrame) -> Iterator[pd.DataFrame]:
    return (rows.iloc[start : start + _BATCH] for start in range(0, len(rows) or 1, _BATCH))


def _manifest(draft: Manifest, accounts: Accounts, source: str) -> Manifest:
    rejects = accounts.rejected["reject_kind"].value_counts().sort_index()
    return dataclasses.replace(
        draft,
        source=SPILLED if storage.name(source) == SPILLED else source,
        source_bytes=int(accounts.records["size"].sum()),
        shards=tuple(accounts.shards),
        image_size=_common_size(accounts.index),
        augmented=tuple(accounts.copies),
        leaks=find_leaks(accounts.index, draft.options.folds.duplicates),
        rejects={str(kind): int(count) for kind, count in rejects.items()},
        changes=accounts.changes,
        warnings=(*draft.warnings, *_warnings(draft, accounts)),
    )


def _warnings(draft: Manifest, accounts: Accounts) -> Iterator[str]:
    """What only converting can tell."""
    filled = {shard.split for shard in accounts.shards}
    if empty := [split.name for split in draft.splits if split.name not in filled]:
        yield f"no record is left in {', '.join(empty)}"
    if len(swapped := accounts.index.loc[accounts.index["stamp"] == UNSETTLED, "image_name"]):
        yield (
            f"{counted(len(swapped), 'image')} changed during the run: {listed(swapped, 5)}\n"
            "  run again, once nothing is writing to them"
        )
    rows = accounts.records
    yield from range_warning.about(rows["levels"], draft.options.images)
    if (is_test := rows["origin"] == TEST_IMAGES).any():
        seen = rows.loc[is_test & rows["sha256"].isin(rows.loc[~is_test, "sha256"]), "image_name"]
        if len(seen):
            yield (
                f"{len(seen):,} of the {is_test.sum():,} test images are also labelled images, "
                f"byte for byte: {listed(seen, 5)}"
            )


def _common_size(rows: pd.DataFrame) -> tuple[int, int] | None:
    sides = rows.loc[rows["offset"] >= 0, ["width", "height"]].to_numpy()
    return (int(sides[0, 0]), int(sides[0, 1])) if (sides == sides[0]).all() else None


def _spelled(cells: "pd.Series[str]", manifest: Manifest) -> "pd.Series[str]":
    codes, distinct = pd.factorize(cells)
    kind = annotations.named(manifest.label_kind)
    spelled = pd.array(list(kind.for_table(distinct.tolist(), manifest.class_labels)), dtype=TEXT)
    return pd.Series(spelled.take(codes), index=cells.index)


def _in_source_order(records: pd.DataFrame, manifest: Manifest) -> pd.DataFrame:
    rows = records[["origin", "row", "image_name", "label", "split"]].sort_values(["origin", "row"])
    return rows.assign(label=_spelled(rows["label"], manifest))


def _stored_duplicates(plan: SavedPlan, records: pd.DataFrame) -> pd.DataFrame | None:
    if plan.draft.options.folds.duplicates == "off":
        return None
    duplicates = plan.table("duplicates")
    in_set = (records["origin"] == SOURCE) & (records["duplicate_set"] >= 0)
    stored = duplicates[duplicates["image_name"].isin(records.loc[in_set, "image_name"])]
    stored = stored[stored["set"].duplicated(keep=False)]
    return stored.assign(label=_spelled(stored["label"], plan.draft))

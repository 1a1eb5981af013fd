"""The last step: check the totals, write the side files and the manifest, and commit."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

import pandas as pd

from foldpack.planning.refresh import guards
from foldpack.planning.shards.elements import Receipt
from foldpack.planning.shards.saved_plan import SavedPlan, Unchanged, keep_rejects
from foldpack.planning.shards.settling import Accounts, settle
from foldpack.planning.side_files import side_files
from foldpack.records import names, storage
from foldpack.records.format.leaks import find_leaks
from foldpack.records.format.manifest import Manifest, SideFile
from foldpack.records.format.rows import TEST_IMAGES
from foldpack.records.versions import commit, pruning
from foldpack.records.versions.commit import Target
from foldpack.records.wording import listed
from foldpack.transforms.job import SPILLED


def publish(
    ledger: SavedPlan | Unchanged, receipts: Mapping[str, Receipt], source: str, target: Target
) -> str:
    """Publish the target's version, and return the newest one's folder. Safe to repeat."""
    if isinstance(ledger, Unchanged):
        if ledger.keep_versions:  # the run that published may have died before it pruned
            pruning.prune(target.output, ledger.keep_versions)
        commit.discard_own_work(target)
        return target.parent_folder or ""
    if not commit.finish_own(target):
        commit.publish(target, _write_files(ledger, receipts, source, target))
    if keep := ledger.draft.options.run.keep_versions:
        pruning.prune(target.output, keep)
    return target.folder


def _write_files(
    ledger: SavedPlan, receipts: Mapping[str, Receipt], source: str, target: Target
) -> dict[str, str]:
    """Return where each file of the version is, by name."""
    accounts = settle(ledger, receipts, target)
    guards.check_rejects(
        accounts.rejected,
        len(accounts.records),
        int(accounts.records["fresh"].sum()) if target.parent else None,
        ledger.draft.options,
        lambda: keep_rejects(accounts.rejected, target),
    )
    manifest = _manifest(ledger.draft, accounts, source, target)
    paths = dict(accounts.paths)

    def save(file: tuple[str, bytes]) -> SideFile:
        name, content = file
        paths[name] = target.scratch(storage.name(name))
        storage.write(paths[name], content)
        return SideFile(name, len(content), hashlib.sha256(content).hexdigest())

    beside = side_files(manifest, accounts, ledger.table("duplicates"))
    saved = tuple(storage.overlapped(save, beside, target.output, lambda file: len(file[1])))
    save((names.MANIFEST, dataclasses.replace(manifest, side_files=saved).to_bytes()))
    return paths


def _manifest(draft: Manifest, accounts: Accounts, source: str, target: Target) -> Manifest:
    rejects = accounts.rejected["reject_kind"].value_counts().sort_index()
    return dataclasses.replace(
        draft,
        version=target.version,
        parent=target.parent,
        run=target.run,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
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
    rows = accounts.records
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

"""What the last step needs from the plan. Its tables wait in work files, not in the graph."""

from dataclasses import dataclass

import pandas as pd

from foldpack.planning import packing
from foldpack.planning.shards.plan import Plan, PlannedShard
from foldpack.records import storage
from foldpack.records.format import spreadsheet
from foldpack.records.format.manifest import Manifest
from foldpack.records.versions.commit import Target

REJECT_COLUMNS = ["image_name", "origin", "row", "reject_kind", "reason", "fresh"]
_ROW_COLUMNS = [
    *("image_name", "origin", "row", "split", "group", "label", "source_name", "duplicate_set"),
    *("size", "stamp", "checksum", "sha256", "phash", "kept_hash"),
    *("had_record", "edited", "relabelled", "fresh"),
    *("old_split", "old_offset", "old_length", "old_height", "old_width"),
]


@dataclass(frozen=True)
class SavedPlan:
    draft: Manifest
    shards: list[PlannedShard]
    keys: list[str]  # of the shards' spans; "" for an untouched one
    stem: str

    def table(self, name: str) -> pd.DataFrame:
        """Read the plan's rows, rejected, absent or duplicates."""
        return packing.unpack_frame(storage.read(f"{self.stem}.{name}"))


@dataclass(frozen=True)
class Unchanged:
    """Stands for the ledger when there is nothing to publish."""

    keep_versions: int | None


def save(plan: Plan, keys: list[str], target: Target) -> SavedPlan | Unchanged:
    if not plan.changed:
        return Unchanged(plan.draft.options.run.keep_versions)
    ledger = SavedPlan(plan.draft, plan.shards, keys, target.scratch("plan"))
    tables = {
        "rows": plan.rows[_ROW_COLUMNS],
        "rejected": plan.rejected[REJECT_COLUMNS],
        "absent": plan.absent,
        "duplicates": plan.duplicates,
    }
    for name, table in tables.items():
        storage.write(f"{ledger.stem}.{name}", packing.pack(packing.to_table(table)))
    return ledger


def rejects_csv(rejected: pd.DataFrame) -> bytes:
    ordered = rejected.sort_values(["origin", "row", "image_name"], kind="stable")
    return spreadsheet.to_csv(ordered[["image_name", "reason", "row"]])


def keep_rejects(rejected: pd.DataFrame, target: Target) -> str:
    """Save the rejects of a run that fails, until a run succeeds. Return where."""
    path = storage.join(target.work, f"rejected.{target.run}.csv")
    storage.write(path, rejects_csv(rejected))
    return storage.shown(path)

"""How the plan reaches the sink: in work files, so that the graph's stream holds only images."""

import dataclasses
import json
from dataclasses import dataclass

import pandas as pd

from foldpack.planning import packing
from foldpack.planning.shards.elements import Receipt, Span
from foldpack.planning.shards.plan import Plan, PlannedShard
from foldpack.records import storage
from foldpack.records.format import spreadsheet
from foldpack.records.format.manifest import Manifest
from foldpack.records.options import RunOptions
from foldpack.records.versions import verdicts
from foldpack.records.versions.commit import Target

REJECT_COLUMNS = ["image_name", "origin", "row", "reject_kind", "reason", "fresh"]
_ROW_COLUMNS = [
    *("image_name", "origin", "row", "split", "group", "label", "source_name", "duplicate_set"),
    *("size", "stamp", "checksum", "sha256", "phash", "kept_hash"),
    *("had_record", "edited", "relabelled", "fresh"),
    *("old_split", "old_offset", "old_length", "old_height", "old_width", "old_outcome"),
]


@dataclass(frozen=True)
class SavedPlan:
    draft: Manifest
    shards: list[PlannedShard]
    keys: list[str]  # of the shards' spans; "" for an untouched one
    finished: list[Receipt]  # what an earlier run, since dead, wrote of those
    stem: str
    side_paths: dict[str, str]

    def table(self, name: str) -> pd.DataFrame:
        """Read the plan's rows, rejected, absent, duplicates or unused."""
        return packing.unpack_frame(storage.read(f"{self.stem}.{name}"))


def save(plan: Plan, keys: list[str], finished: list[Receipt], target: Target) -> None:
    """Leave the plan for the sink, or else the verdict that there is nothing to publish."""
    verdicts.clear_old(target.output)
    if not plan.changed:
        noticed = verdicts.Unchanged(plan.draft.warnings, plan.draft.ignored_moves)
        verdicts.leave_unchanged(target, noticed)
        return
    stem = target.scratch("plan")
    tables = {
        "rows": plan.rows[_ROW_COLUMNS],
        "rejected": plan.rejected[REJECT_COLUMNS],
        "absent": plan.absent,
        "duplicates": plan.duplicates,
        "unused": plan.unused,
    }
    for name, table in tables.items():
        storage.write(f"{stem}.{name}", packing.pack(packing.to_table(table)))
    stored = {"shards": plan.shards, "keys": keys, "finished": finished, "stem": stem}
    stored |= {"draft": plan.draft.to_bytes().decode(), "side_paths": plan.side_paths}
    storage.write(_path(target), json.dumps(stored, default=vars).encode())


def load(target: Target, run: RunOptions) -> SavedPlan | None:
    """The run's plan, or None if it found nothing to publish."""
    if verdicts.is_unchanged(target):
        return None
    stored = json.loads(storage.read(_path(target)))
    draft = Manifest.from_bytes(stored["draft"].encode(), storage.shown(_path(target)))
    return SavedPlan(
        dataclasses.replace(draft, options=dataclasses.replace(draft.options, run=run)),
        [PlannedShard(**shard) for shard in stored["shards"]],
        stored["keys"],
        [Receipt(Span(**receipt["span"]), receipt["stem"]) for receipt in stored["finished"]],
        stored["stem"],
        stored["side_paths"],
    )


def _path(target: Target) -> str:
    return storage.join(target.work, f"plan.{target.run}.json")


def rejects_csv(rejected: pd.DataFrame) -> bytes:
    ordered = rejected.sort_values(["origin", "row", "image_name"], kind="stable")
    return spreadsheet.to_csv(ordered[["image_name", "reason", "row"]])


def keep_rejects(rejected: pd.DataFrame, target: Target) -> str:
    """Save the rejects of a run that fails, until a run succeeds. Return where."""
    path = storage.join(target.work, f"rejected.{target.run}.csv")
    storage.write(path, rejects_csv(rejected))
    return storage.shown(path)

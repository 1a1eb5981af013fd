"""How the plan reaches the sink: in work files, so that the graph's stream holds only images."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from foldpack.planning.shards.elements import Receipt, Span
from foldpack.planning.shards.ordering import Ordered
from foldpack.planning.shards.plan import PlannedShard
from foldpack.planning.spreading.shelf import Part, Shelf
from foldpack.records import storage
from foldpack.records.format import spreadsheet
from foldpack.records.format.manifest import Manifest
from foldpack.records.options import RunOptions
from foldpack.records.versions import verdicts
from foldpack.records.versions.commit import Target


@dataclass(frozen=True)
class SavedSection:
    shards: Sequence[PlannedShard]
    keys: Sequence[str]  # of the shards' spans; "" for an untouched one
    rows: Part


@dataclass(frozen=True)
class SavedPlan:
    draft: Manifest
    sections: Sequence[SavedSection]
    finished: Sequence[Receipt]  # what an earlier run, since dead, wrote of their shards
    tables: Mapping[str, Part]  # as in a `Plan`
    side_paths: Mapping[str, str]


def save(ordered: Ordered, target: Target) -> None:
    """Leave the plan for the sink, or else the verdict that there is nothing to publish."""
    plan, sections = ordered.plan, ordered.sections
    verdicts.clear_old(target.output)
    if not plan.changed:
        noticed = verdicts.Unchanged(plan.draft.warnings, plan.draft.ignored_moves)
        verdicts.leave_unchanged(target, noticed)
        return
    held = {name: part.held for name, part in plan.tables.items() if part.held is not None}
    filed = dict(zip(held, Shelf(target.scratch).put_each(held.values()), strict=True))
    stored = {
        "draft": plan.draft.to_bytes().decode(),
        "sections": [(one.shards, one.keys, one.for_sink) for one in sections],
        "finished": [receipt for one in sections for done in one.done for receipt, _ in done],
        "tables": {**plan.tables, **filed},
        "side_paths": plan.side_paths,
    }
    storage.write(_path(target), json.dumps(stored, default=vars).encode())


def load(target: Target, run: RunOptions) -> SavedPlan | None:
    """The run's plan, or None if it found nothing to publish."""
    if verdicts.is_unchanged(target):
        return None
    stored = json.loads(storage.read(_path(target)))
    draft = Manifest.from_bytes(stored["draft"].encode(), storage.shown(_path(target)))
    return SavedPlan(
        dataclasses.replace(draft, options=dataclasses.replace(draft.options, run=run)),
        [
            SavedSection([PlannedShard(**shard) for shard in shards], keys, Part(**rows))
            for shards, keys, rows in stored["sections"]
        ],
        [Receipt(Span(**receipt["span"]), receipt["stem"]) for receipt in stored["finished"]],
        {name: Part(**part) for name, part in stored["tables"].items()},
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

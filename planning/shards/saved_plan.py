"""How the plan reaches the sink: in work files, so that the graph's stream holds only images."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from foldpack.planning import row_schemas
from foldpack.planning.shards.elements import Receipt, Span
from foldpack.planning.shards.plan import PlannedShard, SideTables
from foldpack.planning.work_files import WorkTable
from foldpack.records import storage
from foldpack.records.format.manifest import Manifest
from foldpack.records.options import RunOptions
from foldpack.records.versions import commit
from foldpack.records.versions.commit import Target

_SCHEMAS = {
    "rejected": row_schemas.REJECTED,
    "absent": row_schemas.ABSENT,
    "duplicates": row_schemas.DUPLICATES,
    "unused": row_schemas.UNUSED,
}


@dataclass(frozen=True)
class OrderedPlan:
    draft: Manifest
    rows: WorkTable  # shard by shard, and each in its position
    shards: Sequence[PlannedShard]
    finished: Sequence[Receipt]  # what an earlier run, since dead, wrote of them
    tables: SideTables
    kept: Sequence[str] = ()


def save(plan: OrderedPlan, target: Target) -> None:
    def plain(value: Any) -> Any:
        if isinstance(value, WorkTable):
            return {"files": value.files, "rows": value.rows}
        return value.to_bytes().decode() if isinstance(value, Manifest) else vars(value)

    storage.write(_path(target), json.dumps(plan, default=plain).encode())


def load(target: Target, run: RunOptions) -> OrderedPlan | None:
    """The run's plan, or None if it found nothing to publish."""
    if commit.is_unchanged(target):
        return None
    stored = json.loads(storage.read(_path(target)))
    draft = Manifest.from_bytes(stored["draft"].encode(), storage.shown(_path(target)))
    tables = {name: WorkTable(of, **stored["tables"][name]) for name, of in _SCHEMAS.items()}
    return OrderedPlan(
        dataclasses.replace(draft, options=dataclasses.replace(draft.options, run=run)),
        WorkTable(row_schemas.PLANNED_ROWS, **stored["rows"]),
        [PlannedShard(**shard) for shard in stored["shards"]],
        [Receipt(Span(**receipt["span"]), receipt["stem"]) for receipt in stored["finished"]],
        SideTables(**tables, paths=stored["tables"]["paths"]),
    )


def _path(target: Target) -> str:
    return storage.join(target.work, f"plan.{target.run}.json")

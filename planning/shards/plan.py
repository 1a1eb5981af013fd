"""What the planner decides, and the later stages carry out.

It reaches the sink in work files, so that the graph's stream holds only images.
"""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from foldpack.planning import row_schemas
from foldpack.planning.queries import Query
from foldpack.planning.refresh.previous import Previous
from foldpack.planning.row_schemas import ABSENT, DUPLICATES, UNUSED
from foldpack.planning.shards.elements import Receipt, Span
from foldpack.planning.work_files import Workspace, WorkTable
from foldpack.records import storage
from foldpack.records.format.manifest import Manifest
from foldpack.records.options import RunOptions
from foldpack.records.versions import commit
from foldpack.records.versions.commit import Target

# What to do for a row.
CONVERT = 0  # decode its source, and vary it if the row is a balancing copy
REUSE = 1  # take its record from the previous version
RELABEL = 2  # take its image from the previous version, and build the record anew
_SCHEMAS = {
    "rejected": row_schemas.REJECTED,
    "absent": row_schemas.ABSENT,
    "duplicates": row_schemas.DUPLICATES,
    "unused": row_schemas.UNUSED,
}


@dataclass(frozen=True)
class PlannedShard:
    split: str
    is_copies: bool
    rows: int
    untouched: str = ""  # the previous version's file that is this shard already
    crc32c: str = ""  # of that file, as checked
    key: str = ""  # for any other, once its rows are in order: a hash of all that decides its bytes


@dataclass(frozen=True)
class SideTables:
    """What a version tells of the rows that get no record, and of copies."""

    rejected: WorkTable
    absent: WorkTable = field(default=WorkTable(ABSENT))
    duplicates: WorkTable = field(default=WorkTable(DUPLICATES))
    unused: WorkTable = field(default=WorkTable(UNUSED))
    # Where the side files that the draft already lists are, by name.
    paths: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    draft: Manifest  # but for its files, and for what only converting can tell
    previous: Previous | None  # as far as its files have been checked
    work: Workspace
    tables: SideTables
    rows: Query | None = None  # those that get a record; None if there is nothing to publish
    shards: Sequence[PlannedShard] = ()  # each row's `shard_number` is a place here
    removed: Query | None = None
    kept: Sequence[str] = ()  # the features that --keep-columns adds


@dataclass(frozen=True)
class OrderedPlan:
    draft: Manifest
    rows: WorkTable  # shard by shard, and each in its position
    shards: Sequence[PlannedShard]
    finished: Sequence[Receipt]  # what an earlier run, since dead, wrote of them
    tables: SideTables
    kept: Sequence[str] = ()


def save_plan(plan: OrderedPlan, target: Target) -> None:
    def plain(value: Any) -> Any:
        if isinstance(value, WorkTable):
            return {"files": value.files, "rows": value.rows}
        return value.to_bytes().decode() if isinstance(value, Manifest) else vars(value)

    storage.write(_path(target), json.dumps(plan, default=plain).encode())


def load_plan(target: Target, run: RunOptions) -> OrderedPlan | None:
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

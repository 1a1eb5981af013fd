"""What the planner decides, and the later stages carry out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from foldpack.planning.queries import Query
from foldpack.planning.refresh.previous import Previous
from foldpack.planning.row_schemas import ABSENT, DUPLICATES, UNUSED
from foldpack.planning.work_files import Workspace, WorkTable
from foldpack.records.format.manifest import Manifest

# What to do for a row.
CONVERT = 0  # decode its source, and vary it if the row is a balancing copy
REUSE = 1  # take its record from the previous version
RELABEL = 2  # take its image from the previous version, and build the record anew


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

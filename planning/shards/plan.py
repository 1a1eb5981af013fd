"""What the planner decides, and the later stages carry out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from foldpack.planning.refresh.previous import Previous
from foldpack.planning.spreading.sheet import Sheet
from foldpack.planning.spreading.shelf import Part, Shelf
from foldpack.records.format.manifest import Manifest

# What to do for a row.
CONVERT = 0  # decode its source, and vary it if the row is a balancing copy
COPY = 1  # take its record from the previous version
RELABEL = 2  # take its image from the previous version, and build the record anew


@dataclass(frozen=True)
class PlannedShard:
    split: str
    is_copies: bool
    rows: int
    untouched: str = ""  # the previous version's file that is this shard already
    crc32c: str = ""  # of that file, as checked


@dataclass(frozen=True)
class Plan:
    draft: Manifest  # but for its files, and for what only converting can tell
    previous: Previous | None  # as far as its files have been checked
    changed: bool = True  # if not, it has nothing else but the table of rejects
    rows: Sheet = field(default_factory=lambda: Sheet([]))  # those that get a record
    shards: Sequence[PlannedShard] = ()  # each row's `shard_number` is a place here
    # rejected, absent, removed, duplicates and unused
    tables: Mapping[str, Part] = field(default_factory=dict)
    # Where the side files that the draft already lists are, by name.
    side_paths: Mapping[str, str] = field(default_factory=dict)
    shelf: Shelf = field(default_factory=Shelf)

"""What the planner decides, and the later stages carry out."""

from dataclasses import dataclass

import pandas as pd

from foldpack.records.format.manifest import Manifest

# What to do for a row.
CONVERT = 0  # decode its source, and vary it if the row is a balancing copy
COPY = 1  # take its record from the previous version
RELABEL = 2  # take its image from the previous version, and build the record anew


@dataclass(frozen=True)
class PlannedShard:
    split: str
    is_copies: bool
    start: int  # in the plan's rows
    stop: int
    untouched: str = ""  # the previous version's file that is this shard already
    crc32c: str = ""  # of that file, as checked


@dataclass(frozen=True)
class Plan:
    draft: Manifest  # but for its files, and for what only converting can tell
    rows: pd.DataFrame  # those that get a record, shard by shard
    shards: list[PlannedShard]
    rejected: pd.DataFrame
    absent: pd.DataFrame
    removed: "pd.Series[str]"
    duplicates: pd.DataFrame
    unused: pd.DataFrame
    changed: bool
    side_paths: dict[str, str]  # where the side files that the draft already lists are, by name

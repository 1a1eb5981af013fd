"""Settling the plan against what was written: the index, and the shards' descriptions."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from foldpack.planning import packing
from foldpack.planning.classes import count_classes
from foldpack.planning.frames import flags, select
from foldpack.planning.refresh.comparing import count_changes
from foldpack.planning.shards import piece_files
from foldpack.planning.shards.arranging import file_names
from foldpack.planning.shards.elements import Receipt
from foldpack.planning.shards.plan import PlannedShard
from foldpack.planning.shards.saved_plan import REJECT_COLUMNS, SavedPlan
from foldpack.records import storage
from foldpack.records.errors import FoldpackError
from foldpack.records.format import index
from foldpack.records.format.manifest import Changes, Manifest, Shard, read_manifest
from foldpack.records.format.rows import COPY, SOURCE, TEXT, conform
from foldpack.records.versions.commit import Target


@dataclass(frozen=True)
class Accounts:
    shards: list[Shard]
    copies: list[Shard]
    paths: dict[str, str]  # where each shard's bytes are now
    index: pd.DataFrame
    records: pd.DataFrame  # the rows that got a record, balancing copies apart
    rejected: pd.DataFrame
    changes: Changes


@dataclass(frozen=True)
class _File:
    path: str
    bytes: int
    sha256: str
    crc32c: str
    outcomes: pa.Table


def settle(plan: SavedPlan, receipts: Mapping[str, Receipt], target: Target) -> Accounts:
    rows = plan.table("rows")
    files = _files(plan, rows, receipts, target)
    outcomes = index.to_frame(pa.concat_tables(file.outcomes for file in files))
    rows = _as_decoded(rows, outcomes)
    is_written, is_copy = flags(rows["offset"] >= 0), flags(rows["origin"] == COPY)
    counts = [int(is_written[shard.start : shard.stop].sum()) for shard in plan.shards]
    filled = [found for found in zip(plan.shards, files, counts, strict=True) if found[2]]
    template = plan.draft.options.shards.name_template
    names = file_names([(shard.split, shard.is_copies, n) for shard, _, n in filled], template)
    written = select(rows, is_written)
    written["shard"] = pd.array(names, dtype=TEXT).repeat([n for n in counts if n])
    statuses = pd.array([index.WRITTEN, index.AUGMENTED], dtype=TEXT)
    written["status"] = statuses.take(is_copy[is_written].astype(int))
    described = _describe(names, filled, written, plan.draft)
    # A copy of a bad image is no input row, so it's simply not made.
    bad = select(rows, ~is_written & ~is_copy)
    records = select(written, ~is_copy[is_written])
    converted = int((records["decoded_by"] == target.run).sum())
    changes = count_changes(records, plan.draft.changes.removed + int(bad["had_record"].sum()))
    return Accounts(
        shards=[s for s, found in zip(described, filled, strict=True) if not found[0].is_copies],
        copies=[s for s, found in zip(described, filled, strict=True) if found[0].is_copies],
        paths={name: file.path for name, (_, file, _) in zip(names, filled, strict=True)},
        index=_index(written, bad, plan),
        records=records,
        rejected=pd.concat([plan.table("rejected"), bad[REJECT_COLUMNS]], ignore_index=True),
        changes=dataclasses.replace(changes, converted=converted, reused=len(records) - converted),
    )


def _as_decoded(rows: pd.DataFrame, outcomes: pd.DataFrame) -> pd.DataFrame:
    """Add the outcomes. An image that changed during the run gets a stamp that no file has."""
    hashed = (rows["sha256"] != "") & (outcomes["sha256"] != "")
    swapped = hashed & (rows["sha256"] != outcomes["sha256"])
    # Where there is a checksum, no stamp recurs, and an object may be unpacked as it's read.
    swapped |= (rows["checksum"] == "") & (rows["size"] != outcomes["size"])
    rows = rows.assign(**{name: outcomes[name] for name in outcomes.columns.drop("size")})
    if (is_copy := rows["origin"] == COPY).any():
        # A balancing copy is decoded apart from its source, and so may have met other bytes.
        copies, originals = rows[is_copy], rows[rows["origin"] == SOURCE].set_index("image_name")
        astray = copies["sha256"] != copies["source_name"].map(originals["sha256"])
        swapped |= rows["image_name"].isin(copies.loc[astray, "source_name"])
    stamps = {"stamp": index.UNSETTLED, "checksum": "", "phash": ""}
    return rows.assign(**{name: rows[name].mask(swapped, mark) for name, mark in stamps.items()})


def _files(
    plan: SavedPlan, rows: pd.DataFrame, receipts: Mapping[str, Receipt], target: Target
) -> list[_File]:
    if missing := [key for key in plan.keys if key and key not in receipts]:
        raise FoldpackError(
            f"{len(missing):,} planned shards never reached the sink\n"
            "  a step between the stages must pass on every element"
        )
    parent = target.parent_folder
    old = {file.file: file for file in read_manifest(parent).files} if parent else {}
    unchanged = rows[
        ["old_offset", "old_length", "old_height", "old_width", "size", "sha256", "old_outcome"]
    ]
    as_before = packing.to_table(unchanged)

    def file(planned: tuple[PlannedShard, str]) -> _File:
        shard, key = planned
        if parent and shard.untouched:
            part = as_before.slice(shard.start, shard.stop - shard.start)
            blanks = [pa.repeat(blank, len(part)) for blank in ("", "", "", 0)]
            outcomes = pa.table(
                [*part.columns[:-1], *blanks, part.columns[-1]], names=piece_files.OUTCOMES.names
            )
            then = old[shard.untouched]
            path = storage.join(parent, then.file)
            return _File(
                path, then.bytes, then.sha256, shard.crc32c, outcomes.cast(piece_files.OUTCOMES)
            )
        found = piece_files.read_written(receipts[key])
        if len(found.outcomes) != shard.stop - shard.start:
            raise FoldpackError(f"{receipts[key].stem} doesn't match the plan\n  delete it")
        return _File(
            receipts[key].stem + piece_files.RECORDS,
            found.bytes,
            found.sha256,
            found.crc32c,
            found.outcomes,
        )

    planned = zip(plan.shards, plan.keys, strict=True)
    return list(storage.overlapped(file, planned, target.output))


def _describe(
    names: Sequence[str],
    filled: Sequence[tuple[PlannedShard, _File, int]],
    written: pd.DataFrame,
    draft: Manifest,
) -> list[Shard]:
    counts = count_classes(_as_stored(written), [records for *_, records in filled], draft)
    return [
        Shard(name, shard.split, records, file.bytes, file.sha256, classes, file.crc32c)
        for name, (shard, file, records), classes in zip(names, filled, counts, strict=True)
    ]


def _as_stored(written: pd.DataFrame) -> "pd.Series[str]":
    table = packing.to_table(written[["label", index.OUTCOME]])
    return index.to_frame(index.with_stored_labels(table))["label"]


def _index(written: pd.DataFrame, bad: pd.DataFrame, plan: SavedPlan) -> pd.DataFrame:
    # An image that was never stored has no fold to keep. One that vanished wasn't judged, so it
    # keeps no stamp, and is tried again.
    bad = bad.assign(
        status=index.REJECTED,
        split=bad["old_split"].mask(np.full(len(bad), plan.draft.options.run.reassign), ""),
        stamp=bad["stamp"].mask(bad["sha256"] == "", ""),
        duplicate_set=-1,
    )
    parts = (written, bad, plan.table("absent"))
    return pd.concat([conform(part, index.COLUMNS) for part in parts], ignore_index=True)

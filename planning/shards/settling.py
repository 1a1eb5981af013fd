"""Settling one section of the plan against what was written: its index rows, and its shards."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from foldpack.planning import object_accounts, packing
from foldpack.planning.classes import count_classes
from foldpack.planning.frames import flags, select
from foldpack.planning.refresh.comparing import count_changes
from foldpack.planning.shards import piece_files
from foldpack.planning.shards.elements import Receipt
from foldpack.planning.shards.plan import PlannedShard
from foldpack.planning.shards.saved_plan import SavedSection
from foldpack.planning.sorting_out import REJECT_COLUMNS
from foldpack.planning.spreading.sheet import Strip, strip_of, with_key
from foldpack.planning.spreading.shelf import Part, Shelf
from foldpack.records import storage
from foldpack.records.errors import FoldpackError
from foldpack.records.format import index
from foldpack.records.format.manifest import Changes, Manifest, Shard
from foldpack.records.format.rows import COPY, SOURCE, TEXT, conform
from foldpack.records.versions.commit import Target

UNSETTLED = {"stamp": index.UNSETTLED, "checksum": "", "phash": ""}  # which no file has
_KNOWN = [name for name in index.COLUMNS if name != "shard"]
_BEFORE = ["old_offset", "old_length", "old_height", "old_width", "size", "sha256"]
_NOTES = ["old_outcome", "old_reads"]


@dataclass(frozen=True)
class Filled:
    """A shard with records. Its name depends on all the others, so `shard` has none yet."""

    shard: Shard
    is_copies: bool
    path: str


@dataclass(frozen=True)
class Settled:
    filled: list[Filled]
    written: Strip  # index rows, all but `shard`
    bad: Part  # index rows of the images that turned out bad, with REJECT_COLUMNS
    decoded: Strip | None  # with --balance: what bytes each image and each of its copies met
    for_table: dict[tuple[str, int], Part]  # the rows of folds.csv, by origin and stretch of rows
    objects: object_accounts.SomeObjects | None
    # These leave balancing copies out.
    changes: Changes
    fresh: int
    source_bytes: int
    sides: set[tuple[int, int]]  # two of the images' sizes, if there are so many


@dataclass(frozen=True)
class _File:
    path: str
    bytes: int
    sha256: str
    crc32c: str
    outcomes: pa.Table


def settle(
    section: SavedSection,
    receipts: Mapping[str, Receipt],
    old: Mapping[str, Shard],
    draft: Manifest,
    target: Target,
    shelf: Shelf,
    stretch: int,
) -> Settled:
    """`old` describes the section's untouched files, and `stretch` rows make a part of a table."""
    rows = section.rows.read()
    files = _files(section, rows, receipts, old, target)
    rows = _as_decoded(rows, index.to_frame(pa.concat_tables(file.outcomes for file in files)))
    is_written, is_copy = flags(rows["offset"] >= 0), flags(rows["origin"] == COPY)
    edges = np.cumsum([shard.rows for shard in section.shards])[:-1]
    counts = [int(part.sum()) for part in np.split(is_written, edges)]
    written = select(rows, is_written)
    statuses = pd.array([index.WRITTEN, index.AUGMENTED], dtype=TEXT)
    written["status"] = statuses.take(is_copy[is_written].astype(int))
    classes = count_classes(_as_stored(written), counts, draft)
    # A copy of a bad image is no input row, so it's simply not made.
    bad = select(rows, ~is_written & ~is_copy)
    records = select(written, ~is_copy[is_written])
    converted = int((records["decoded_by"] == target.run).sum())
    changes = count_changes(records, int(bad["had_record"].sum()))
    return Settled(
        [
            Filled(Shard("", s.split, n, f.bytes, f.sha256, c, f.crc32c), s.is_copies, f.path)
            for s, f, n, c in zip(section.shards, files, counts, classes, strict=True)
            if n
        ],
        strip_of(with_key(written[_KNOWN], "sha256"), shelf),
        shelf.put(_as_rejected(bad, draft.options.run.reassign)),
        strip_of(_bytes_met(rows), shelf) if draft.options.folds.balance else None,
        _by_stretch(records, stretch, shelf),
        object_accounts.see(records, shelf),
        dataclasses.replace(changes, converted=converted, reused=len(records) - converted),
        int(records["fresh"].sum()),
        int(records["size"].sum()),
        set(written[["width", "height"]].drop_duplicates().head(2).itertuples(False, None)),
    )


def _as_decoded(rows: pd.DataFrame, outcomes: pd.DataFrame) -> pd.DataFrame:
    """Add the outcomes, and mark each image that changed during the run."""
    hashed = (rows["sha256"] != "") & (outcomes["sha256"] != "")
    swapped = hashed & (rows["sha256"] != outcomes["sha256"])
    # Where there is a checksum, no stamp recurs, and an object may be unpacked as it's read.
    swapped |= (rows["checksum"] == "") & (rows["size"] != outcomes["size"])
    rows = rows.assign(**{name: outcomes[name] for name in outcomes.columns.drop("size")})
    return unsettled(rows, swapped)


def unsettled(rows: pd.DataFrame, swapped: "pd.Series[bool]") -> pd.DataFrame:
    if not swapped.any():
        return rows
    return rows.assign(**{name: rows[name].mask(swapped, mark) for name, mark in UNSETTLED.items()})


def _files(
    section: SavedSection,
    rows: pd.DataFrame,
    receipts: Mapping[str, Receipt],
    old: Mapping[str, Shard],
    target: Target,
) -> list[_File]:
    as_before = packing.to_table(rows[_BEFORE + _NOTES])

    def file(planned: tuple[PlannedShard, str, int]) -> _File:
        shard, key, stop = planned
        if (parent := target.parent_folder) and shard.untouched:
            part = as_before.slice(stop - shard.rows, shard.rows)
            blanks = [pa.repeat(blank, len(part)) for blank in ("", "", "")]
            outcomes = pa.table(
                [*part.columns[:-2], *blanks, *part.columns[-2:]], names=piece_files.OUTCOMES.names
            )
            then = old[shard.untouched]
            path = storage.join(parent, then.file)
            return _File(
                path, then.bytes, then.sha256, shard.crc32c, outcomes.cast(piece_files.OUTCOMES)
            )
        found = piece_files.read_written(receipts[key])
        if len(found.outcomes) != shard.rows:
            raise FoldpackError(f"{receipts[key].stem} doesn't match the plan\n  delete it")
        path = receipts[key].stem + piece_files.RECORDS
        return _File(path, found.bytes, found.sha256, found.crc32c, found.outcomes)

    stops = np.cumsum([shard.rows for shard in section.shards]).tolist()
    planned = zip(section.shards, section.keys, stops, strict=True)
    return list(storage.overlapped(file, planned, target.output))


def _bytes_met(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows[rows["origin"].isin([SOURCE, COPY])]
    ids = rows["image_name"].mask(rows["origin"] == COPY, rows["source_name"])
    rows = pd.DataFrame({"image_name": ids, "sha256": rows["sha256"]})
    return with_key(with_key(rows, "image_name"), "sha256")


def _as_stored(written: pd.DataFrame) -> "pd.Series[str]":
    table = packing.to_table(written[["label", index.OUTCOME]])
    return index.to_frame(index.with_stored_labels(table))["label"]


def _as_rejected(bad: pd.DataFrame, reassign: bool) -> pd.DataFrame:
    # An image that was never stored has no fold to keep. One that vanished wasn't judged, so it
    # keeps no stamp, and is tried again.
    rows = bad.assign(
        status=index.REJECTED,
        split=bad["old_split"].mask(np.full(len(bad), reassign), ""),
        stamp=bad["stamp"].mask(bad["sha256"] == "", ""),
        duplicate_set=-1,
    )
    return conform(rows, index.COLUMNS).assign(**{name: bad[name] for name in REJECT_COLUMNS})


def _by_stretch(records: pd.DataFrame, stretch: int, shelf: Shelf) -> dict[tuple[str, int], Part]:
    rows = records[["origin", "row", "image_name", "label", "split"]]
    codes, origins = pd.factorize(rows["origin"])
    dealt = shelf.deal(rows, rows["row"].to_numpy() // stretch * len(origins) + codes)
    return {(origins[key % len(origins)], key // len(origins)): p for key, p in dealt.items()}

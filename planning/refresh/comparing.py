"""How the source's rows differ from the previous version."""

import hashlib
from dataclasses import dataclass
from typing import get_args

import numpy as np
import pandas as pd

from foldpack.planning import outdated
from foldpack.planning.arrays import Mask
from foldpack.planning.frames import flags, locators, look_up, positions, select
from foldpack.planning.spreading.sheet import ORDER
from foldpack.records import images
from foldpack.records.format import index
from foldpack.records.format.manifest import Changes, Manifest
from foldpack.records.format.rows import BY_STEP, COPY, KEPT, MISFIT, REPEAT, SOURCE, TEXT, conform
from foldpack.records.images.faults import Kind
from foldpack.records.images.library_versions import OF_DICOM
from foldpack.records.options import Options

_REMEMBERED = (
    "status",
    "split",
    "group",
    "label",
    "shard",
    "offset",
    "length",
    "height",
    "width",
    index.OUTCOME,
    index.READS,
)
_OF_THE_FILE = ["size", "checksum", "sha256", "phash"]


@dataclass(frozen=True)
class Comparison:
    """The rows of some ids, sorted out against the previous version. Each table has ORDER.

    `sound` and `rejected` have the source's columns and `fresh`: not seen like this before.
    `sound` also has what `with_history` adds.
    """

    sound: pd.DataFrame
    rejected: pd.DataFrame
    absent: pd.DataFrame  # index rows of the ids that get no record: rejected, or removed
    removed: pd.DataFrame  # ids that had a record, and lose it
    rejects_differ: bool  # in their ids or their kinds


def with_history(rows: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    """Add the previous index's columns as old_*, and the flags had_record, edited, relabelled."""
    before = look_up(rows, known, (*_REMEMBERED, "sha256", "kept_hash"))
    had_record = flags(before["status"].isin([index.WRITTEN, index.AUGMENTED]))
    same_image = flags(before["sha256"] == rows["sha256"]) & flags(rows["sha256"] != "")
    same_image &= ~flags(rows["outdated"])
    differs = (before["label"] != rows["label"]) | (before["kept_hash"] != rows["kept_hash"])
    return rows.assign(
        **{f"old_{name}": before[name] for name in _REMEMBERED if name != "status"},
        had_record=had_record,
        edited=had_record & ~same_image,
        relabelled=had_record & flags(differs),
        fresh=~same_image,
    )


def compare(
    rows: pd.DataFrame, known: pd.DataFrame, then: Manifest | None, options: Options
) -> Comparison:
    rows = rows.assign(kept_hash=_kept_hashes(rows).mask(rows["reject_kind"] != "", ""))
    rows = rows.assign(outdated=_are_outdated(rows, known, then, options))
    if then and _judges_alike(then, options):
        rows = _with_standing_rejects(rows, known, then)
    is_sound = flags(rows["reject_kind"] == "")
    sound = with_history(select(rows, is_sound), known)
    rejected = select(rows, ~is_sound)
    before = look_up(rejected, known, ("status", "sha256"))
    unseen = before["status"].isin(["", index.REMOVED]) | (
        (rejected["sha256"] != "") & (rejected["sha256"] != before["sha256"])
    )
    rejected = rejected.assign(fresh=flags(unseen) & flags(rejected["image_name"] != ""))
    gone = select(known, (positions(known, sound) < 0) & flags(known["origin"] != COPY))
    refused = _rejected_ids(rejected, sound, known)
    dropped = select(gone, positions(gone, refused) < 0).assign(reject_kind="", reason="")
    absent = pd.concat(
        [
            without_record(part, status).assign(**{ORDER: part[ORDER]})
            for part, status in ((refused, index.REJECTED), (dropped, index.REMOVED))
        ],
        ignore_index=True,
    )
    return Comparison(
        sound,
        rejected,
        absent,
        removed=gone.loc[gone["status"] == index.WRITTEN, ["image_name", "origin", ORDER]],
        rejects_differ=_rejects_differ(refused, known),
    )


def _are_outdated(
    rows: pd.DataFrame, known: pd.DataFrame, then: Manifest | None, options: Options
) -> Mask:
    found = np.zeros(len(rows), bool)
    if then and outdated.may_be(then, options.images):
        before = look_up(rows, known, ("sha256", index.READS))
        same = flags((before["sha256"] == rows["sha256"]) & (rows["reject_kind"] == ""))
        reads = before[index.READS][same].tolist()
        found[same] = outdated.among(locators(rows[same]), reads, then)
    return found


def _judges_alike(then: Manifest, options: Options) -> bool:
    """Whether an image that was bad then is bad now: a new codec or limit may let it in."""
    return (
        then.options.images == options.images
        and then.options.limits.max_pixels == options.limits.max_pixels
        and then.options.limits.max_file_size == options.limits.max_file_size
        and _changed_libraries(then) <= set(OF_DICOM)
    )


def _changed_libraries(then: Manifest) -> set[str]:
    return {name for name, _ in then.libraries.items() ^ images.libraries().items()}


def _with_standing_rejects(rows: pd.DataFrame, known: pd.DataFrame, then: Manifest) -> pd.DataFrame:
    # Only an image that was itself found bad keeps its stamp: see `_rejected_ids`.
    bad = select(known, flags((known["status"] == index.REJECTED) & (known["stamp"] != "")))
    if _changed_libraries(then):
        bad = select(bad, ~flags(bad["reason"].str.contains("DICOM")))
    if not len(bad):
        return rows
    before = look_up(rows, bad, ("sha256", "reject_kind", "reason", "label", "kept_hash"))
    still = (rows["reject_kind"] == "") & (rows["sha256"] != "")
    still &= (rows["sha256"] == before["sha256"]) & ~rows["outdated"]
    same_row = (rows["label"] == before["label"]) & (rows["kept_hash"] == before["kept_hash"])
    still &= same_row | ~before["reject_kind"].isin([BY_STEP, MISFIT])
    # A source that hashes its members leaves a stamp on every reject, even for a blank label.
    still &= (rows["member"] == "") | before["reject_kind"].isin([*get_args(Kind), BY_STEP])
    return rows.assign(**{c: rows[c].mask(still, before[c]) for c in ("reject_kind", "reason")})


def _kept_hashes(rows: pd.DataFrame) -> "pd.Series[str]":
    columns = [rows[name].tolist() for name in rows.columns if name.startswith(KEPT)]
    hashes = [
        hashlib.blake2b(repr(values).encode(), digest_size=8).hexdigest()
        for values in zip(*columns, strict=True)
    ]
    kept = pd.Series(hashes if columns else "", index=rows.index, dtype=TEXT)
    return kept + rows["own_number"]  # so that a renumbered image's record is rewritten


def _rejected_ids(rejected: pd.DataFrame, sound: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    """A row for each id that has only rejected rows. It keeps the id's fold."""
    named = flags((rejected["image_name"] != "") & (rejected["reject_kind"] != REPEAT))
    rows = select(rejected, named & (positions(rejected, sound) < 0))
    rows = rows.drop_duplicates(["origin", "image_name"], ignore_index=True)
    before = look_up(rows, known, ("split", "group", index.READS, *_OF_THE_FILE))
    unread = rows["sha256"] == ""
    return rows.assign(
        split=before["split"],
        reads=before[index.READS],
        group=rows["group"].mask(rows["group"] == "", before["group"]),
        stamp=rows["stamp"].mask(unread, ""),
        **{name: rows[name].mask(unread, before[name]) for name in _OF_THE_FILE},
    )


def without_record(rows: pd.DataFrame, status: str) -> pd.DataFrame:
    of_records = ["shard", "offset", "length", "height", "width", "duplicate_set"]
    rows = rows.drop(columns=of_records, errors="ignore").assign(status=status)
    return conform(rows, index.COLUMNS)[list(index.COLUMNS)]


def _rejects_differ(refused: pd.DataFrame, known: pd.DataFrame) -> bool:
    then = known[known["status"] == index.REJECTED]
    columns = ["origin", "image_name", "reject_kind"]
    return set(refused[columns].itertuples(False)) != set(then[columns].itertuples(False))


def anchors(absent: pd.DataFrame) -> pd.DataFrame:
    """The absent ids that once had a fold, where they still draw their group and duplicates."""
    placed = np.logical_and(flags(absent["split"] != ""), flags(absent["origin"] == SOURCE))
    return select(absent, placed)


def count_changes(rows: pd.DataFrame, removed: int) -> Changes:
    return Changes(
        added=int((~rows["had_record"]).sum()),
        removed=removed,
        relabelled=int(rows["relabelled"].sum()),
        edited=int(rows["edited"].sum()),
    )

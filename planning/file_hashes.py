"""Hashing the files that need it: to tell a touch from an edit, and to find duplicates."""

import dataclasses
import hashlib
from collections.abc import Callable

import numpy as np
import pandas as pd

from foldpack.planning import sources
from foldpack.planning.arrays import Mask
from foldpack.planning.frames import flags, locators, look_up, positions
from foldpack.planning.refresh import borrowed_folds, respelling
from foldpack.planning.refresh.previous import index_of
from foldpack.planning.sources.protocol import SourceRows
from foldpack.planning.sources.rejects import VANISHED
from foldpack.records import extras, images, storage
from foldpack.records.format.rows import FLAT, SOURCE, TEST_IMAGES, TEXT
from foldpack.records.images.formats import identify
from foldpack.records.locator import Locator
from foldpack.records.options import Options
from foldpack.records.storage.read_ahead import hinted

_KNOWN = ("image_name", "origin", "status", "size", "stamp", "checksum", "sha256", "phash")
_FINDINGS = ("sha256", "phash", "reject_kind", "reason")


def nominate(rows: pd.DataFrame, parent_folder: str | None, options: Options) -> pd.DataFrame:
    """Fill in the hashes that the previous version knows, and mark in `unread` who needs more."""
    rows = within_size_limit(rows, options.limits.max_file_size)
    sound = flags(rows["reject_kind"] == "")
    touched = np.zeros(len(rows), dtype=bool)
    files = rows.loc[sound, ["size", "checksum"]]
    if parent_folder := parent_folder or borrowed_folds.folder_of(options):
        known = index_of(parent_folder, options.run.repair, _KNOWN)
        before = look_up(rows, known, ("size", "stamp", "sha256", "phash"))
        touched = flags(before["size"] == rows["size"]) & sound
        same = touched & flags(before["stamp"] == rows["stamp"]) & flags(before["sha256"] != "")
        rows = rows.assign(**{c: rows[c].mask(same, before[c]) for c in ("sha256", "phash")})
        # A renamed file must find the fold that it had under its old name.
        gone = (positions(known, rows[sound]) < 0) & flags(known["origin"] == SOURCE)
        files = pd.concat([files, known.loc[gone, ["size", "checksum"]]])
    unread = touched & flags(rows["sha256"] == "")
    folded = sound & flags(rows["origin"] != TEST_IMAGES)
    if options.folds.duplicates == "exact":
        alike = np.zeros(len(rows), dtype=bool)
        alike[sound] = _may_be_equal(files)[: sound.sum()]
        unread |= folded & alike & flags(rows["sha256"] == "")
    elif options.folds.compares_pictures:
        # A scan that an earlier version took for blank may only have been dark.
        unknown = ["", FLAT] if options.images.maps_values else [""]
        unread |= folded & flags(rows["phash"].isin(unknown))
    return rows.assign(unread=unread)


def within_size_limit(rows: pd.DataFrame, limit: int) -> pd.DataFrame:
    large = flags(rows["size"] > limit) & flags(rows["reject_kind"] == "")
    if not large.any():
        return rows
    reason = f"the file is over the limit of {limit:,} bytes; --max-file-size raises it"
    return rows.assign(
        reject_kind=rows["reject_kind"].mask(large, "too_large"),
        reason=rows["reason"].mask(large, reason),
    )


def _may_be_equal(files: pd.DataFrame) -> Mask:
    by = ["size", "checksum"] if (files["checksum"] != "").all() else ["size"]
    return flags(files.duplicated(by, keep=False))


def hash_nominated(
    rows: pd.DataFrame, options: Options, tick: Callable[[], None] = lambda: None
) -> pd.DataFrame:
    """Read and hash the rows that `nominate` marked."""
    unread = np.flatnonzero(rows["unread"])
    rows = rows.drop(columns="unread")
    if not len(unread):
        return rows
    wanted = locators(rows.iloc[unread])
    ahead = hinted(wanted, lambda locator: locator.extent)
    contents = storage.overlapped(Locator.read, ahead, wanted[0].path, lambda one: one.size)
    findings = []
    for locator, data in zip(wanted, contents, strict=True):
        findings.append(_examine(data, locator, options))
        tick()
    scanned = rows["sha256"]
    for name, found in zip(_FINDINGS, zip(*findings, strict=True), strict=True):
        column = rows[name].to_numpy(dtype=object, copy=True)
        column[unread] = found
        rows[name] = pd.array(column, dtype=TEXT)
    # A member that its source has hashed keeps that hash: raw pixels are examined here as a PNG.
    own = (rows["member"] != "") & (scanned != "")
    return rows.assign(sha256=rows["sha256"].mask(own, scanned))


def _examine(data: bytes | None, locator: Locator, options: Options) -> tuple[str, str, str, str]:
    if data is None:
        return "", "", *VANISHED
    sha256 = phash = ""
    try:
        data = sources.image_in(data, locator)
        sha256 = hashlib.sha256(data).hexdigest()
        if options.folds.compares_pictures:
            found = images.perceptual_hash(
                data, options.limits.max_pixels, options.images.maps_values
            )
            phash = FLAT if found is None else f"{found:016x}"
        else:
            # A thousand saved error pages are one set of duplicates. Were they placed together
            # and only then rejected, their fold would come out a thousand short.
            identify(data)
    except images.BadImage as bad:
        return sha256, "", bad.kind, bad.reason
    return sha256, phash, "", ""


def with_hashes(source: SourceRows, parent_folder: str | None, options: Options) -> SourceRows:
    """Both steps, and any search for edited copies, in this process."""
    source = respelling.as_known(source, parent_folder, options.run.repair)
    rows = hash_nominated(nominate(source.rows, parent_folder, options), options)
    if options.folds.duplicates != "edited":
        return SourceRows(rows, source.facts)
    extras.require_audit("--duplicates edited")
    from foldpack.planning.duplicates.edited import steps

    found = steps.find_here(rows, parent_folder, options.limits.max_pixels)
    return SourceRows(rows, dataclasses.replace(source.facts, edited_copies=found))

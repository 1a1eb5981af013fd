"""Hashing the files that need it: to tell a touch from an edit, and to find duplicates."""

import hashlib
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from foldpack.planning import progress, sources
from foldpack.planning.arrays import Mask, are_repeated
from foldpack.planning.frames import flags, locators, look_up, positions
from foldpack.planning.sources.rejects import MISSING
from foldpack.planning.spreading import shelf as shelves
from foldpack.planning.spreading.shelf import Part
from foldpack.records import images, storage
from foldpack.records.format.rows import FLAT, SOURCE, TEST_IMAGES, TEXT
from foldpack.records.images.formats import identify
from foldpack.records.locator import Locator
from foldpack.records.options import Options
from foldpack.records.storage.read_ahead import hinted

_FINDINGS = ["sha256", "phash", "reject_kind", "reason"]
_MOST_FILES, _MOST_BYTES = 20_000, 256 << 20  # for one task


def with_known(
    rows: pd.DataFrame, known: pd.DataFrame, options: Options
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Fill in the hashes that an index knows. Also give the numbers that `nominate` needs."""
    rows = within_size_limit(rows, options.limits.max_file_size)
    sound = flags(rows["reject_kind"] == "")
    touched, gone = np.zeros(len(rows), dtype=bool), known
    if len(known):
        before = look_up(rows, known, ("size", "stamp", "sha256", "phash"))
        touched = flags(before["size"] == rows["size"]) & sound
        same = touched & flags(before["stamp"] == rows["stamp"]) & flags(before["sha256"] != "")
        rows = rows.assign(**{c: rows[c].mask(same, before[c]) for c in ("sha256", "phash")})
        # A renamed file must find the fold that it had under its old name.
        present = rows.loc[sound, ["origin", "image_name"]]
        gone = known[(positions(known, present) < 0) & flags(known["origin"] == SOURCE)]
    unhashed, folded = flags(rows["sha256"] == ""), sound & flags(rows["origin"] != TEST_IMAGES)
    unread = touched & unhashed
    if options.folds.compares_pictures:
        # A scan that an earlier version took for blank may only have been dark.
        unknown = ["", FLAT] if options.images.maps_values else [""]
        unread |= folded & flags(rows["phash"].isin(unknown))
    if_alike = folded & unhashed & (options.folds.duplicates == "exact")
    files = [_files(rows, sound, unread, if_alike), _files(gone, True, False, False)]
    return rows, pd.concat(files, ignore_index=True)


def _files(
    rows: pd.DataFrame, counts: Mask | bool, unread: Mask | bool, if_alike: Mask | bool
) -> pd.DataFrame:
    checksums, given = np.zeros(len(rows), np.uint64), flags(rows["checksum"] != "")
    checksums[given] = shelves.fingerprints(rows["checksum"][given])
    marks = {"counts": counts, "unread": unread, "if_alike": if_alike}
    return pd.DataFrame({"size": rows["size"].to_numpy(), "checksum": checksums, **marks})


def nominate(parts: Sequence[Part]) -> list[tuple[Mask, int]]:
    """From `with_known`'s numbers for all buckets: each one's rows to read, and their bytes."""
    files = shelves.read(parts)
    unread, counts = files["unread"].to_numpy(copy=True), files["counts"].to_numpy()
    if files["if_alike"].any():
        keys, checksums = (files[name].to_numpy()[counts] for name in ("size", "checksum"))
        keys = keys.view(np.uint64) + (checksums if checksums.all() else np.uint64(0))
        del checksums
        unread[counts] |= files["if_alike"].to_numpy()[counts] & are_repeated(keys)
    edges = np.cumsum([part.rows for part in parts])[:-1]
    each = zip(np.split(unread, edges), np.split(files["size"].to_numpy(), edges), strict=True)
    return [(chosen, int(sizes[chosen].sum())) for chosen, sizes in each]


def tasks_for(files: int, size: int) -> int:
    return math.ceil(max(files / _MOST_FILES, size / _MOST_BYTES))


def within_size_limit(rows: pd.DataFrame, limit: int) -> pd.DataFrame:
    large = flags(rows["size"] > limit) & flags(rows["reject_kind"] == "")
    if not large.any():
        return rows
    reason = f"the file is over the limit of {limit:,} bytes; --max-file-size raises it"
    return rows.assign(
        reject_kind=rows["reject_kind"].mask(large, "too_large"),
        reason=rows["reason"].mask(large, reason),
    )


def examine(rows: pd.DataFrame, options: Options) -> pd.DataFrame:
    """Read and hash some rows' files. The findings say in `at` which rows they are of."""
    wanted, ticker = locators(rows), progress.Ticker(progress.HASHING)
    ahead = hinted(wanted, lambda locator: locator.extent)
    contents = storage.overlapped(Locator.read, ahead, wanted[0].path, lambda one: one.size)
    findings = []
    for locator, data in zip(wanted, contents, strict=True):
        findings.append(_examine(data, locator, options))
        ticker.tick()
    ticker.flush()
    return pd.DataFrame(findings, columns=_FINDINGS, dtype=TEXT).assign(at=rows.index)


def with_findings(rows: pd.DataFrame, findings: pd.DataFrame) -> pd.DataFrame:
    at = np.full(len(rows), -1)
    at[findings["at"].to_numpy()] = np.arange(len(findings))
    # A member that its source has hashed keeps that hash: raw pixels are examined here as a PNG.
    own = flags((rows["member"] != "") & (rows["sha256"] != ""))

    def merged(name: str) -> "pd.Series[str]":
        found = pd.Series(findings[name].array.take(np.maximum(at, 0)), rows.index)
        return rows[name].mask((at >= 0) & ~(own & (name == "sha256")), found)

    return rows.assign(**{name: merged(name) for name in _FINDINGS})


def _examine(data: bytes | None, locator: Locator, options: Options) -> tuple[str, str, str, str]:
    if data is None:
        return "", "", MISSING, locator.why_unread()
    sha256 = phash = ""
    try:
        data = sources.image_in(data, locator)
        sha256 = hashlib.sha256(data).hexdigest()
        if options.folds.compares_pictures:
            found = images.perceptual_hash(data, options.limits.max_pixels)
            phash = FLAT if found is None else f"{found:016x}"
        else:
            # A thousand saved error pages are one set of duplicates. Were they placed together
            # and only then rejected, their fold would come out a thousand short.
            identify(data)
    except images.BadImage as bad:
        return sha256, "", bad.kind, bad.reason
    return sha256, phash, "", ""

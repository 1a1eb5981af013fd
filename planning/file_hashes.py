"""Hashing the files that need it: to tell a touch from an edit, and to find duplicates."""

import hashlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, get_args

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldpack.planning import image_files, progress, sources
from foldpack.planning.queries import Query, Rows, query
from foldpack.planning.refresh.history import lacking
from foldpack.planning.row_schemas import AS_HASHED, ID_HASHES
from foldpack.planning.sources.relatives import InFiles
from foldpack.planning.sources.unused import MISSING
from foldpack.planning.work_files import RowRange, WorkTable, rows_per_task
from foldpack.records import images, storage
from foldpack.records.cores import hinted
from foldpack.records.format.index import conformed
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.rows import MISFIT, SOURCE, TEST_IMAGES
from foldpack.records.hashing import stable_hashes
from foldpack.records.images import revisions, similarity
from foldpack.records.images.faults import Kind
from foldpack.records.images.formats import identify
from foldpack.records.locator import Locator, locators
from foldpack.records.options import ImageOptions
from foldpack.records.options.images import Frame
from foldpack.records.steps import files

_FINDINGS = ("sha256", "fingerprint", "group", "reject_kind", "reason", "flawless", "crc32c")
_MOST_FILES, _MOST_BYTES = 20_000, 256 << 20  # for one task


def too_large(limit: int) -> tuple[str, str]:
    return "too_large", f"the file is over the limit of {limit:,} bytes; --max-file-size raises it"


def within_size_limit(rows: Rows, limit: int) -> Query:
    kind, reason = too_large(limit)
    return query(
        """
        SELECT * REPLACE (
            coalesce(reject_kind, if(size > $most, $kind, NULL)) AS reject_kind,
            coalesce(reason, if(size > $most, $reason, NULL)) AS reason
        ) FROM rows
        """,
        rows=rows,
        most=limit,
        kind=kind,
        reason=reason,
    )


def with_known_hashes(rows: Rows) -> Query:
    """A file whose size and stamp are as its history has them needn't be read."""
    is_same = "reject_kind IS NULL AND size = old_size AND stamp = old_stamp AND old_sha256 NOTNULL"
    sha256 = f"if({is_same}, old_sha256, sha256)"
    return query(
        f"""
        SELECT * REPLACE (
            {sha256} AS sha256, if({sha256} = old_sha256, old_fingerprint, NULL) AS fingerprint
        ) FROM rows
        """,
        rows=rows,
    )


def sizes_that_repeat(rows: Rows, known: Rows) -> Query:
    """Only a file with another's size, and checksum if all have one, can have its bytes.

    The files that have gone count too, since a renamed one must find the fold that it had.
    """
    sound = query("FROM rows WHERE reject_kind IS NULL", rows=rows)
    files = query(
        "SELECT size, checksum FROM sound UNION ALL SELECT size, checksum FROM gone",
        sound=sound,
        gone=lacking(known, sound).where("origin = $source", source=SOURCE),
    )
    return query(
        """
        SELECT size, if((SELECT count(*) = count(checksum) FROM files), checksum, NULL) AS checksum
        FROM files GROUP BY ALL HAVING count(*) > 1
        """,
        files=files,
    )


def with_unread(
    rows: Rows, repeating: Rows | None, compares_pictures: bool, rejects_stand: bool
) -> Query:
    """Mark the files to hash: those that were only touched, perhaps, and those that may be copies.

    `repeating` is from `sizes_that_repeat`. If `rejects_stand`, a bad image is still bad.
    """
    is_alike = """
        size IN (SELECT size FROM repeating WHERE checksum IS NULL)
        OR (size, checksum) IN (FROM repeating WHERE checksum NOTNULL)
    """
    return query(
        f"""
        SELECT *, reject_kind IS NULL AND coalesce(
            sha256 IS NULL AND size = old_size
            OR origin <> $tests AND (
                sha256 IS NULL AND ({is_alike if repeating else "false"})
                OR $compares_pictures AND fingerprint IS NULL AND path <> '' AND NOT coalesce(
                    sha256 = old_sha256 AND old_stamp NOTNULL
                    AND old_reject_kind IN $standing::VARCHAR[], false)
            ), false) AS unread
        FROM rows
        """,
        rows=rows,
        repeating=repeating,
        tests=TEST_IMAGES,
        compares_pictures=compares_pictures,
        standing=[kind for kind in get_args(Kind) if rejects_stand and kind != MISFIT],
    )


def tasks(rows: WorkTable, lanes: int | None) -> list[RowRange]:
    """Cut the rows into runs of about equal work. `lanes` workers get as many each."""
    sizes = pc.if_else(*rows.read(["unread", "size"]).columns, -1).fill_null(0).to_numpy()
    progress.announce(progress.HASHING, total=int((sizes >= 0).sum()))
    reading = np.where(sizes >= 0, np.maximum(sizes / _MOST_BYTES, 1 / _MOST_FILES), 0)
    ends = np.cumsum(np.maximum(reading, 1 / rows_per_task()))
    count = math.ceil(ends[-1])
    if lanes and reading.any():
        count = math.ceil(count / lanes) * lanes
    cuts = np.searchsorted(ends, ends[-1] * np.arange(1, count) / count, side="right")
    edges = sorted({0, *cuts.tolist(), rows.rows})
    return list(itertools.starmap(rows.range, itertools.pairwise(edges)))


def with_file_hashes(rows: pa.Table, examiner: "Examiner") -> pa.Table:
    """Read the `unread` files, and fill in what they show."""
    unread = rows["unread"].combine_chunks()
    rows = conformed(rows, pa.schema([*rows.schema, *AS_HASHED]))
    if not (wanted := locators(rows.filter(unread))):
        return rows
    ahead, ticker = hinted(wanted, lambda one: one.extent), progress.Ticker(progress.HASHING)
    contents = storage.overlapped(Locator.read, ahead, wanted[0].path, lambda one: one.size)
    findings, examiner = [], replace(examiner, fingerprints=_known_fingerprints(rows))
    given = (rows[name].filter(unread).to_pylist() for name in ("sha256", "image_name", "group"))
    for locator, data, known, name, group in zip(wanted, contents, *given, strict=True):
        # A wrapped image keeps any hash from its source: raw pixels are read here as a PNG.
        sha256 = known if locator.wrapping else None
        crc32c = None if locator.wrapping or not data else google_crc32c.value(data)
        findings.append((*examiner.examine(data, locator, sha256, name, group), crc32c))
        ticker.tick()
    ticker.flush()
    for name, found in zip(_FINDINGS, zip(*findings, strict=True), strict=True):
        column = rows[name].combine_chunks()
        column = pc.replace_with_mask(column, unread, pa.array(found, column.type))
        rows = rows.set_column(rows.column_names.index(name), name, column)
    return rows


def _known_fingerprints(rows: pa.Table) -> dict[str, str]:
    known = rows.filter(pc.and_(rows["unread"], rows["old_fingerprint"].is_valid()))
    return dict(
        zip(*(known[n].to_pylist() for n in ("old_sha256", "old_fingerprint")), strict=True)
    )


@dataclass(frozen=True)
class Examiner:
    groups: InFiles
    compares_pictures: bool
    max_pixels: int
    frame: Frame
    fingerprints: dict[str, str]  # by digest, so that no touched or repeated file is decoded again

    def examine(
        self, data: bytes | None, locator: Locator, sha256: str | None, name: str, group: str | None
    ) -> tuple[str | bool | None, ...]:
        flawless = False
        if data is None:
            return sha256, None, group, MISSING, locator.why_unread(), flawless
        try:
            data = sources.image_in(data, locator)
            sha256 = sha256 or hashlib.sha256(data).hexdigest()
            if not self.compares_pictures:
                # A thousand saved error pages are one set of duplicates. Were they placed together
                # and only then rejected, their fold would come out a thousand short.
                identify(data)
            elif sha256 not in self.fingerprints:
                grey = similarity.thumbnail(data, self.max_pixels, self.frame)
                self.fingerprints[sha256], flawless = similarity.of_thumbnail(grey), grey.flawless
        except images.BadImage as bad:
            return sha256, None, group, bad.kind, bad.reason, flawless
        group = self.groups.group_of(name, group, data)
        return sha256, self.fingerprints.get(sha256), group, None, None, flawless


def with_outdated(rows: pa.Table, previous: Manifest | None) -> pa.Table:
    """Mark the unchanged files whose stored pixels are out of date, if `previous` may have any.

    Either foldpack now decodes such a file otherwise, or a file that a step read for it changed.
    """
    found = np.zeros(len(rows), bool)
    if previous:
        same = pc.and_(pc.equal(rows["sha256"], rows["old_sha256"]), rows["reject_kind"].is_null())
        unchanged = rows.filter(same := same.fill_null(False).to_numpy())
        reads = unchanged["old_reads"].fill_null("").to_pylist()
        found[same] = _outdated_among(locators(unchanged), reads, previous)
    return rows.append_column("outdated", pa.array(found))


def with_kept_hash(rows: pa.Table, kept: Sequence[Sequence[Any]], has_steps: bool) -> pa.Table:
    """`kept` has each kept column's values. The hash is part of the format."""
    cells = [rows["cells"].fill_null("").to_pylist()] if has_steps else []
    hashes = [
        hashlib.blake2b(repr(values).encode(), digest_size=8).hexdigest()
        for values in zip(*kept, *cells, strict=True)
    ]
    numbers = rows["own_number"].cast(pa.string())  # so that a renumbered record is rewritten
    if hashes:
        numbers = pc.binary_join_element_wise(pa.array(hashes), numbers.fill_null(""), "")
    return rows.append_column("kept_hash", pc.if_else(rows["reject_kind"].is_null(), numbers, None))


def with_id_hashes(rows: pa.Table, seed: int) -> pa.Table:
    ids = rows["image_name"].fill_null("").to_pylist()
    for field in ID_HASHES:
        purpose = field.name.removesuffix("_hash")
        hashes = stable_hashes(ids, 0 if purpose == "sample" else seed, purpose)
        rows = rows.append_column(field, pa.array(hashes))
    return rows


def may_be_outdated(previous: Manifest, now: ImageOptions) -> bool:
    """Whether any file need be looked at. Other options convert every image anyway."""
    return previous.options.images == now and (
        bool(now.step) or previous.decoding < revisions.CURRENT
    )


def _outdated_among(
    locators: Sequence[Locator], reads: Sequence[str], previous: Manifest
) -> list[bool]:
    """For each unchanged image, with its `reads` in the index, whether to convert it again."""
    stale = files.have_changed(reads)
    if previous.decoding >= revisions.CURRENT or not locators:
        return stale
    images, limits = previous.options.images, previous.options.limits

    def differs(locator: Locator) -> bool:
        head, whole = image_files.head(locator), partial(image_files.whole, locator)
        return revisions.differs(previous.decoding, head, whole, images, limits.max_pixels)

    revised = storage.overlapped(differs, locators, locators[0].path)
    return [one or other for one, other in zip(stale, revised, strict=True)]

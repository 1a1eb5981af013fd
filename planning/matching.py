"""Bringing each row together with the others of its id, earlier ones too, and with its hashes."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from foldpack.planning import file_hashes, progress
from foldpack.planning.refresh import borrowed_folds, respelling
from foldpack.planning.refresh.previous import IndexParts, index_of
from foldpack.planning.refresh.respelling import Respelled
from foldpack.planning.sources.protocol import SourceFacts, SourceParts
from foldpack.planning.spreading import shelf as shelves
from foldpack.planning.spreading.rounds import Pending, Round, finish
from foldpack.planning.spreading.sheet import ORDER, Strip, frame_of, strip_of
from foldpack.planning.spreading.shelf import Part, Shelf
from foldpack.records import extras
from foldpack.records.format import index
from foldpack.records.format.descriptor_files import EditedCopies
from foldpack.records.format.rows import COPY, conform
from foldpack.records.locator import LOCATOR_COLUMNS
from foldpack.records.options import Options

ROUNDS = 2  # of `match`
_AFTER_THE_SOURCE = 1 << 32  # a step in ORDER for each part of an index


@dataclass(frozen=True)
class Bucket:
    """All that is known of some ids."""

    rows: Strip  # the source's, with their ORDER
    known: Sequence[Part]  # the previous version's index
    lent: Sequence[Part]  # that of --folds-from
    files: Part  # for `file_hashes.nominate`
    findings: Sequence[Part] = ()

    def hashed_rows(self) -> pd.DataFrame:
        rows = frame_of(self.rows)
        if not self.findings:
            return rows
        return file_hashes.with_findings(rows, shelves.read(self.findings))


@dataclass(frozen=True)
class Matched:
    buckets: Sequence[Bucket]
    facts: SourceFacts
    rows: int
    shelf: Shelf

    def with_edited(self, found: EditedCopies) -> "Matched":
        return dataclasses.replace(self, facts=dataclasses.replace(self.facts, edited_copies=found))


def index_rows(parts: Sequence[Part]) -> pd.DataFrame:
    if parts:
        return shelves.read(parts)
    return conform(pd.DataFrame(), index.COLUMNS | {ORDER: "int64"})


def match(
    source: SourceParts, parent_folder: str | None, options: Options, shelf: Shelf
) -> Pending[Matched]:
    lender_folder = borrowed_folds.folder_of(options)
    known = index_of(parent_folder, options.run.repair) if parent_folder else IndexParts()
    lent = index_of(lender_folder, False) if lender_folder else IndexParts()
    most = max(source.rows, known.rows, lent.rows)
    count, shelf = shelves.parts_for(most), shelf.for_rows(most)
    starts = itertools.accumulate((part.rows for part in source.parts), initial=0)
    sides = [
        [[(part.read, start)] for part, start in zip(source.parts, starts, strict=False)],
        *(_in_runs(one, count) for one in (known, lent)),
    ]
    tasks = [partial(_deal, readers, count, shelf) for side in sides for readers in side]
    matched = Matched((), source.facts, source.rows, shelf)
    then = partial(_recall_all, matched, list(map(len, sides)), bool(parent_folder), options)
    return Round(tasks, then) if count > 1 else then([task() for task in tasks])


Reader = tuple[Callable[[], pd.DataFrame], int]  # of some rows, and the ORDER of the first


def _in_runs(parts: IndexParts, count: int) -> list[list[Reader]]:
    readers = [(read, n * _AFTER_THE_SOURCE) for n, read in enumerate(parts.readers, 1)]
    step = math.ceil(len(readers) / count) or 1
    return [readers[start : start + step] for start in range(0, len(readers), step)]


def _deal(readers: Sequence[Reader], count: int, shelf: Shelf) -> tuple[dict[int, Part], Part]:
    """Rows by bucket, and a table like them with no rows."""
    frames = ((read(), start) for read, start in readers)
    rows = pd.concat([f.assign(**{ORDER: start + np.arange(len(f))}) for f, start in frames])
    ids = rows["image_name"]
    if count > 1:
        if "source_name" in rows:  # a balancing copy goes with its source
            ids = ids.mask(rows["origin"] == COPY, rows["source_name"])
        ids = respelling.plain(ids.reset_index(drop=True))
    return shelf.deal(rows, shelves.buckets(ids, count)), Shelf().put(rows.iloc[:0])


def _recall_all(
    matched: Matched, counts: list[int], is_refresh: bool, options: Options, dealt: list[Any]
) -> Pending[Matched]:
    each = (parts for parts, _ in dealt)
    rows, known, lent = (shelves.collect(itertools.islice(each, count)) for count in counts)
    tasks = [
        partial(
            _recall,
            *(rows.get(key, [dealt[0][1]]), known.get(key, []), lent.get(key, [])),
            *(is_refresh, options, matched.shelf),
        )
        for key in sorted({*rows, *known, *lent} or {0})
    ]
    return Round(tasks, partial(_recalled, matched))


def _recall(
    parts: Sequence[Part],
    known: Sequence[Part],
    lent: Sequence[Part],
    is_refresh: bool,
    options: Options,
    shelf: Shelf,
) -> tuple[Bucket, Respelled | None]:
    rows, earlier = shelves.read(parts), index_rows(known if is_refresh else lent)
    rows, respelled = respelling.as_known(rows, earlier) if is_refresh else (rows, None)
    rows, files = file_hashes.with_known(rows, earlier, options)
    return Bucket(strip_of(rows, shelf), known, lent, shelf.put(files)), respelled


def _recalled(matched: Matched, found: list[tuple[Bucket, Respelled | None]]) -> Matched:
    warnings = (*matched.facts.warnings, *respelling.warnings([one for _, one in found if one]))
    facts = dataclasses.replace(matched.facts, warnings=warnings)
    return dataclasses.replace(matched, buckets=[bucket for bucket, _ in found], facts=facts)


def hashed(matched: Matched, options: Options, lanes: int | None = None) -> Pending[Matched]:
    """Read the files that may have changed, or that may be duplicates. It takes one round."""
    nominated = file_hashes.nominate([bucket.files for bucket in matched.buckets])
    progress.announce(progress.HASHING, total=sum(int(chosen.sum()) for chosen, _ in nominated))
    tasks, owners = [], []
    for number, (bucket, (chosen, size)) in enumerate(zip(matched.buckets, nominated, strict=True)):
        unread = np.flatnonzero(chosen)
        count = file_hashes.tasks_for(len(unread), size)
        if lanes and len(nominated) < lanes:
            count = math.ceil(count / lanes) * lanes
        files = {name: bucket.rows[name] for name in LOCATOR_COLUMNS}
        for share in np.array_split(unread, min(count, len(unread))) if count else ():
            bits = np.packbits(chosen[share[0] : share[-1] + 1])
            tasks.append(partial(_hash, files, int(share[0]), bits, options, matched.shelf))
            owners.append(number)
    return Round(tasks, partial(_with_findings, matched, owners))


def _hash(files: Strip, start: int, bits: Any, options: Options, shelf: Shelf) -> Part:
    rows = frame_of(files).iloc[start + np.flatnonzero(np.unpackbits(bits))]
    return shelf.put(file_hashes.examine(rows, options))


def _with_findings(matched: Matched, owners: list[int], findings: list[Part]) -> Matched:
    found = shelves.collect({owner: part} for owner, part in zip(owners, findings, strict=True))
    buckets = [
        dataclasses.replace(bucket, findings=found.get(number, ()))
        for number, bucket in enumerate(matched.buckets)
    ]
    return dataclasses.replace(matched, buckets=buckets)


def match_here(
    source: SourceParts, parent_folder: str | None, options: Options, shelf: Shelf
) -> Matched:
    """Both steps, and any search for edited copies, in this process."""
    matched = finish(hashed(finish(match(source, parent_folder, options, shelf)), options))
    if options.folds.duplicates != "edited":
        return matched
    extras.require_audit("--duplicates edited")
    from foldpack.planning.duplicates.edited import steps

    found = steps.find_here(to_describe(matched), parent_folder, options.limits.max_pixels)
    return matched.with_edited(found)


def to_describe(matched: Matched) -> pd.DataFrame:
    """The images that --duplicates edited compares. Its search is one process's work."""
    from foldpack.planning.duplicates.edited import steps

    return pd.concat(steps.to_describe(bucket.hashed_rows()) for bucket in matched.buckets)

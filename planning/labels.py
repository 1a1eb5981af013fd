"""From a source to its hashed rows: the steps of ReadLabels, as plain functions.

A step that ends in a list of tasks is followed by the function that does one task. The graph
gives those to its workers, and `read_here` runs the same steps in one process.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pandas as pd

from foldpack.planning import file_hashes, matching, sources
from foldpack.planning.matching import ReadInput
from foldpack.planning.matching.files import ListingTask, list_files
from foldpack.planning.queries import Query, all_of, query
from foldpack.planning.refresh import history, renames
from foldpack.planning.refresh.comparing import judges_alike
from foldpack.planning.refresh.erased import ENTRY, Erased
from foldpack.planning.refresh.previous import index_of
from foldpack.planning.row_schemas import HASHED_ROWS, MATCHED_ROWS
from foldpack.planning.sources import folders, relatives, unused
from foldpack.planning.sources.protocol import Source, SourceFacts, SourceRows, SourceSpec
from foldpack.planning.sources.rows import corrections, kept
from foldpack.planning.work_files import RowRange, Workspace, WorkTable
from foldpack.records.cores import threads, usable_cores
from foldpack.records.format.index import filled
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.rows import KEPT, SOURCE_COLUMNS, TEXT
from foldpack.records.images import revisions
from foldpack.records.options import FoldOptions
from foldpack.records.versions import finding

_MOST_SCAN_TASKS = 256  # each carries its source, so very many would weigh on the shuffle

ScanTask = tuple[Source, Sequence[Any]]


@dataclass(frozen=True)
class Labels:
    """Every row that was read, with its file, its hashes and its history."""

    rows: WorkTable
    facts: SourceFacts
    spec: SourceSpec

    @property
    def work(self) -> Workspace:
        return self.spec.work


@dataclass(frozen=True)
class FoundSource:
    source: Source
    tasks: int  # how many of the scan's tasks are its own
    unscanned: Sequence[Any]  # a lone partition, whose scan needn't travel
    test_folder: Source | None


def find_source(source: Source) -> tuple[FoundSource, list[ScanTask]]:
    tests = folders.test_images_in(source.spec, source.spec.options.source.test_images)
    partitions = source.partitions()
    own = _scan_tasks(source, partitions) if len(partitions) > 1 else []
    found = FoundSource(source, len(own), () if own else partitions, tests)
    return found, own + (_scan_tasks(tests, tests.partitions()) if tests else [])


def _scan_tasks(source: Source, partitions: Sequence[Any]) -> list[ScanTask]:
    step = math.ceil(len(partitions) / _MOST_SCAN_TASKS)
    return [(source, partitions[at : at + step]) for at in range(0, len(partitions), step)]


def scan(task: ScanTask) -> list[Any]:
    return sources.scans_of(*task)


def read_rows(
    found: FoundSource, scanned: Sequence[list[Any]]
) -> tuple[list[ReadInput], list[ListingTask]]:
    """Write down the source's rows; then any unlabelled test images, and extra rows."""
    source, spec, inputs = found.source, found.source.spec, matching.Inputs()
    own = sources.scans_of(source, found.unscanned) + list(chain(*scanned[: found.tasks]))
    read = source.rows(own)
    read.check_one_test_split(spec.options.source)
    kind, test_folder = read.facts.annotation.name, read.test_folder
    inputs.add(spec, read, matching.MAIN)
    del own, read
    if tests := found.test_folder:
        inputs.add(spec, tests.rows(list(chain(*scanned[found.tasks :]))), matching.TEST_FOLDER)
    elif tests := folders.test_images_in(spec, test_folder):
        inputs.add(spec, sources.rows_of(tests), matching.TEST_FOLDER)
    if table := sources.test_spec(spec, test_folder):
        inputs.add(table, sources.further_rows(table), matching.TEST_TABLE)
    for extra in sources.extra_specs(spec, kind):
        inputs.add(extra, sources.further_rows(extra), matching.EXTRA_TABLE)
    return inputs.read, inputs.tasks


@dataclass(frozen=True)
class HashTask:
    rows: RowRange
    examiner: file_hashes.Examiner
    seed: int
    has_steps: bool
    kept: Sequence[kept.KeptColumn]
    stale: Manifest | None  # the previous version, if some of its pixels may be out of date
    work: Workspace


def match_files(
    inputs: Sequence[ReadInput], listed: Sequence[WorkTable], lanes: int | None = None
) -> tuple[Labels, list[HashTask]]:
    """Give each row its file and its history, and choose the files to hash."""
    spec, matched = inputs[0].spec, matching.match(inputs, listed)
    options, facts, rows = spec.options, matched.facts, matched.rows
    known = earlier = index_of(spec.previous, options.run.repair)
    then = finding.manifest_of(spec.previous) if spec.previous else None
    fitted, stale = facts.annotation.fitting(options.images), None
    if then and file_hashes.may_be_outdated(then, fitted):
        stale = dataclasses.replace(then, shards=(), augmented=())
    rejects_stand = bool(then and not stale and judges_alike(then, fitted, options.limits))
    if spec.previous:
        rows, warnings = history.spelled_as_known(rows, known)
        facts = dataclasses.replace(facts, warnings=(*facts.warnings, *warnings))
    elif options.source.folds_from:  # whose hashes will do as well
        lender = finding.require_version(options.source.folds_from)
        earlier, then = index_of(lender, repair=False), finding.manifest_of(lender)
    gone = history.lacking(known, rows)
    rows = file_hashes.within_size_limit(rows, options.limits.max_file_size)
    is_exact = spec.locate and options.folds.duplicates == "exact"
    repeating = file_hashes.sizes_that_repeat(rows, earlier) if is_exact else None
    rows = file_hashes.with_known_hashes(history.with_history(rows, earlier))
    compares_pictures = spec.locate and options.folds.compares_pictures
    rows = file_hashes.with_unread(rows, repeating, compares_pictures, rejects_stand)
    groups = relatives.InFiles(options.folds, options.limits.max_pixels, facts.group_columns)
    if spec.locate:
        rows = groups.with_known(rows, then.options.folds if then else None)
    if earlier is not known:
        rows = query(f"SELECT {history.WITHOUT_HISTORY} FROM rows", rows=rows)
        rows = history.with_history(rows, known)
    if spec.previous:
        rows = renames.with_suspects_unread(rows, gone, any(Erased.of_version(spec.previous).marks))
    saved = rows.save(spec.work, MATCHED_ROWS)
    limit, frame = options.limits.max_pixels, options.images.frame
    examiner = file_hashes.Examiner(groups, options.folds.compares_pictures, limit, frame, {})
    shared = examiner, options.folds.seed, bool(options.images.step), matched.kept, stale, spec.work
    tasks = [HashTask(some, *shared) for some in file_hashes.tasks(saved, lanes)]
    return Labels(saved, facts, spec), tasks


def hash_files(task: HashTask) -> WorkTable:
    """All that takes Python for each row is done here, where every worker shares it."""
    rows, values = kept.typed(task.rows.read(), task.kept)
    rows = file_hashes.with_file_hashes(rows, task.examiner)
    rows = file_hashes.with_outdated(rows, task.stale)
    rows = file_hashes.with_kept_hash(rows, values, task.has_steps)
    rows = file_hashes.with_id_hashes(rows, task.seed)
    return task.work.write(HASHED_ROWS, [rows])


def gather_hashes(labels: Labels, hashed: Sequence[WorkTable]) -> Labels:
    """With the hashes, leave out what was erased, follow renamed files, and correct labels."""
    spec, facts, saved = labels.spec, labels.facts, WorkTable.concat(HASHED_ROWS, hashed)
    rows = whole = all_of(saved)
    known = index_of(spec.previous, spec.options.run.repair)
    if (erased := Erased.of_version(spec.previous)).marks:
        rows = _without_erased(rows, erased, facts, spec.options.folds)
        hidden = facts.unused.assign(entry=facts.unused["entry"].map(erased.hide).astype(TEXT))
        entries = unused.table([ENTRY] * (saved.rows - rows.count()))
        facts = dataclasses.replace(facts, unused=hidden).with_unused(entries, 0)
    if spec.previous and len(renamed := renames.find(rows, known).table()):
        are_outdated = finding.manifest_of(spec.previous).decoding < revisions.CURRENT
        rows = renames.with_old_history(rows, renamed, known, are_outdated)
        known = renames.noted_in(known, renamed)
    warnings: list[str] = []
    if (given := spec.options.source).relabel:
        rows, warnings = corrections.apply(rows, facts, given, spec.options.limits, known)
    said = tuple(map(erased.hide, (*facts.warnings, *warnings)))
    saved = saved if rows is whole else rows.save(spec.work, HASHED_ROWS, order="seq")
    return Labels(saved, dataclasses.replace(facts, warnings=said), spec)


def _without_erased(rows: Query, erased: Erased, facts: SourceFacts, options: FoldOptions) -> Query:
    placed = query("SELECT *, old_split AS previous_split FROM rows", rows=rows)
    grouped = relatives.in_names(placed, (), facts.annotation.exclusive, options).rows
    gone = query("SELECT seq FROM rows WHERE is_erased", rows=erased.marking(grouped)).table()
    return query("FROM rows ANTI JOIN gone USING (seq)", rows=rows, gone=gone)


def read_here(spec: SourceSpec) -> Labels:
    workers = spec.options.run.workers or usable_cores()
    labels, tasks = match_files(*listed_here(sources.recognise(spec)), workers)
    with threads(workers) as pool:
        return gather_hashes(labels, list(pool.map(hash_files, tasks)))


def listed_here(source: Source) -> tuple[list[ReadInput], list[WorkTable]]:
    found, scans = find_source(source)
    inputs, listings = read_rows(found, list(map(scan, scans)))
    return inputs, list(map(list_files, listings))


def as_one_table(inputs: Sequence[ReadInput], listed: Sequence[WorkTable]) -> SourceRows:
    """A source's rows with their files, unhashed, for a caller that holds them all."""
    matched = matching.match(inputs, listed)
    found, facts, options = matched.rows, matched.facts, inputs[0].spec.options
    if options.source.relabel:
        known = index_of(None, repair=False)
        found, warnings = corrections.apply(found, facts, options.source, options.limits, known)
        facts = facts.warning(*warnings)
    rows, values = kept.typed(found.in_order().table(), matched.kept)
    named = {
        KEPT + one.feature.name: pd.Series(v) for one, v in zip(matched.kept, values, strict=True)
    }
    return SourceRows(filled(rows.select(list(SOURCE_COLUMNS))).assign(**named), facts)

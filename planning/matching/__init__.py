"""From what the sources say to one table of rows: their files, their repeats, what is left over."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd
import pyarrow as pa

from foldpack.planning.matching import files, repeats, side_rows
from foldpack.planning.matching.files import ListingTask
from foldpack.planning.matching.side_rows import MatchedInput
from foldpack.planning.queries import Query, all_of, patched, query
from foldpack.planning.row_schemas import SOURCE_ROWS
from foldpack.planning.sources import archived, unused
from foldpack.planning.sources.protocol import SourceFacts, SourceRows, SourceSpec
from foldpack.planning.sources.rows import class_names, excluded, kept
from foldpack.planning.work_files import WorkTable
from foldpack.records.format.manifest import read_manifest
from foldpack.records.format.rows import TEST_IMAGES
from foldpack.records.wording import counted

MAIN, TEST_FOLDER, TEST_TABLE, EXTRA_TABLE = "main", "test folder", "test table", "extra table"


@dataclass(frozen=True)
class ReadInput:
    """The source, or one of those beside it, once its rows are in a work file."""

    role: str
    spec: SourceSpec
    rows: WorkTable
    read: SourceRows  # without its rows
    listings: slice  # which of the listing's tasks are its own


@dataclass
class Inputs:
    """Numbers the rows of one input after another, and gathers their folders to be listed."""

    read: list[ReadInput] = field(default_factory=list)
    tasks: list[ListingTask] = field(default_factory=list)

    def add(self, spec: SourceSpec, read: SourceRows, role: str) -> None:
        first_task = len(self.tasks)
        if read.search:
            self.tasks += files.listing_tasks(read.search, read.rows["image_name"], spec.work)
        batches = read.batches(first_seq=sum(one.rows.rows for one in self.read))
        rows = spec.work.write(SOURCE_ROWS, batches)
        emptied = dataclasses.replace(read, rows=pd.DataFrame())
        own = slice(first_task, len(self.tasks))
        self.read.append(ReadInput(role, spec, rows, emptied, own))


@dataclass(frozen=True)
class Matched:
    rows: Query  # with the columns of SOURCE_ROWS
    facts: SourceFacts
    kept: Sequence[kept.KeptColumn]


def match(inputs: Sequence[ReadInput], listed: Sequence[WorkTable]) -> Matched:
    spec, extras = inputs[0].spec, 0
    whole = _matched(inputs[0], listed)
    for one in inputs[1:]:
        if one.role == TEST_FOLDER:
            whole = side_rows.with_test_images(whole, _matched(one, listed), spec.options.limits)
        elif one.role == TEST_TABLE:
            whole = side_rows.with_test_rows(whole, _matched(one, listed), one.spec)
        else:
            extras += 1
            more = _matched(one, listed), one.spec, extras, one.read.test_folder
            whole = side_rows.with_extra_rows(whole, *more, spec.options.source)
    rows, facts = whole
    if inputs[-1].role in (TEST_TABLE, EXTRA_TABLE):
        facts = side_rows.without_shared_files(rows, facts)
    given = spec.options.source
    left = unused.apart_from(
        facts.unused, (*facts.read_files, given.class_names, given.exclude, given.relabel)
    )
    facts = dataclasses.replace(facts, unused=left, seen=facts.seen - len(facts.unused) + len(left))

    rows, facts = _without_filtered(rows, facts)
    rows, strays = archived.with_ranges(rows, spec)
    if len(strays):
        first = sum(one.rows.rows for one in inputs)
        strays = strays.append_column("seq", pa.array(range(first, first + len(strays))))
        rows = query("FROM rows UNION ALL BY NAME FROM strays", rows=rows, strays=strays)
    warnings = [*facts.warnings, *unused.warnings(facts.unused)]
    if given.exclude:
        rows, untrained, noticed = excluded.leave_out(rows, given.exclude, spec.options.limits)
        facts = dataclasses.replace(facts, untrained=untrained)
        warnings += noticed
    before = {}  # the kept columns' types, which parsers may have come to rely on
    if facts.kept and spec.previous and not spec.options.run.retype:
        then = spec.from_earlier(read_manifest)
        before = {feature.name: feature.dtype for feature in then.schema.features} if then else {}
    columns, noticed = kept.choose_types(rows, facts, given.decimal_mark, before)
    facts = dataclasses.replace(
        facts,
        seen=facts.seen + len(strays),
        kept=tuple(column.feature for column in columns),
        warnings=(*warnings, *noticed),
    )
    return Matched(rows, facts, columns)


def _matched(one: ReadInput, listed: Sequence[WorkTable]) -> MatchedInput:
    spec, read, rows, facts = one.spec, one.read, all_of(one.rows), one.read.facts
    spec.stage()
    left = unused.table()
    if read.bulk:
        rows = files.with_bulk(rows, read.bulk, spec.work)
    if read.search:
        entries = WorkTable.concat(files.KEYED_FILES, listed[one.listings])
        rows = files.with_real_paths(rows, entries, read.search.finder, spec.work)
        rows = files.as_listed(rows, entries, spec.work)
        left = files.unlisted(rows, entries, read.search, spec)
    elif read.files:
        rows = files.as_listed(rows, read.files, spec.work)
    if one.role != TEST_FOLDER:
        rows = repeats.reject_repeats(rows, facts, read.places or str)
        if read.places:  # the rows are numbered straight through, so each reason says where to look
            rejected = query('SELECT seq, reason, "row" FROM rows WHERE reason NOTNULL', rows=rows)
            said = [(seq, f"{why} (row {read.places(row)})") for seq, why, row in rejected.lines()]
            rows = patched(rows, said, ["reason"])
        if path := spec.options.source.class_names:
            usable = query("SELECT DISTINCT label FROM rows WHERE reject_kind IS NULL", rows=rows)
            facts = class_names.apply(
                facts, usable.frame()["label"].tolist(), path, bool(spec.options.source.relabel)
            )
    return MatchedInput(rows, facts.with_unused(left, len(left)))


def _without_filtered(rows: Query, facts: SourceFacts) -> MatchedInput:
    """Move the rows that aren't wanted, as by --where, to the unused entries."""
    filtered = query(
        """
        SELECT concat(image_name, ' (row ', "row", ')') AS entry,
            reject_kind AS kind, reason, origin
        FROM rows WHERE reject_kind = $filtered ORDER BY seq
        """,
        rows=rows,
        filtered=unused.FILTERED,
    ).frame()
    if filtered.empty:
        return MatchedInput(rows, facts)
    if lost := int((filtered.pop("origin") == TEST_IMAGES).sum()):
        warning = (
            f"--where leaves out {counted(lost, 'unlabelled test image')}, which a submission needs"
            "\n  to keep them, make its test true for them too, or give them as --test-table"
        )
        facts = dataclasses.replace(facts, warnings=(*facts.warnings, warning))
    wanted = rows.where("reject_kind IS DISTINCT FROM $filtered", filtered=unused.FILTERED)
    return MatchedInput(wanted, facts.with_unused(filtered, 0))

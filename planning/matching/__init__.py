"""From what the sources say to one table of rows: their files, their repeats, what is left over."""

import dataclasses
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from foldpack.planning.matching import files, side_rows
from foldpack.planning.matching.files import ListingTask
from foldpack.planning.matching.side_rows import MatchedInput
from foldpack.planning.queries import Query, all_of, patched, query
from foldpack.planning.row_schemas import SOURCE_ROWS
from foldpack.planning.sources import archived, unused
from foldpack.planning.sources.protocol import SourceFacts, SourceRows, SourceSpec
from foldpack.planning.sources.rejects import CONFLICT
from foldpack.planning.sources.rows import class_names, corrections, kept
from foldpack.planning.sources.size_limits import check_rows
from foldpack.planning.sources.unused import FILTERED, Unused
from foldpack.planning.work_files import WorkTable
from foldpack.records import storage
from foldpack.records.annotations import spelling
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import read_manifest
from foldpack.records.format.rows import REPEAT, TEST_IMAGES
from foldpack.records.wording import counted, listed, quoted

MAIN, TEST_FOLDER, TEST_TABLE, EXTRA_TABLE = "main", "test folder", "test table", "extra table"
Row = dict[str, Any]
Verdict = tuple[int, str | None, str | None, str | None]  # seq, label, reject_kind and reason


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
        batches = read.batches(first_seq=sum(one.rows.rows for one in self.read))
        rows, first_task = spec.work.write(SOURCE_ROWS, batches), len(self.tasks)
        if read.search:
            self.tasks += files.listing_tasks(read.search, rows, spec.work)
        emptied = dataclasses.replace(read, rows=pd.DataFrame())
        own = slice(first_task, len(self.tasks))
        self.read.append(ReadInput(role, spec, rows, emptied, own))


@dataclass(frozen=True)
class Matched:
    rows: Query  # with the columns of SOURCE_ROWS
    facts: SourceFacts
    kept: Sequence[kept.KeptColumn]


def match(inputs: Sequence[ReadInput], listings: Sequence[WorkTable]) -> Matched:
    spec, given = inputs[0].spec, inputs[0].spec.options.source
    whole, extras = _matched(inputs[0], listings), itertools.count(1)
    for one in inputs[1:]:
        more, shown = _matched(one, listings), storage.shown(one.spec.path)
        if one.role == TEST_FOLDER:
            whole = side_rows.joined(whole, more, more.facts.description)
            check_rows("the source with its test images", whole.rows.count(), spec.options.limits)
        elif one.role == TEST_TABLE:
            whole = side_rows.with_test_rows(whole, more, shown)
        else:
            whole = side_rows.with_extra_rows(whole, more, shown, next(extras))
            is_guessed = more.facts.labels_in_columns and not one.spec.options.source.label_column
            if given.label_column and is_guessed:
                raise InputError(
                    f"{shown} lacks {listed(given.label_column)}, which --label-column names\n"
                    "  name its column of labels as the main source's is named"
                )
    rows, facts = whole
    if inputs[-1].role in (TEST_TABLE, EXTRA_TABLE):
        facts = side_rows.without_shared_files(rows, facts)
    read = *facts.read_files, given.class_names, given.exclude, given.relabel
    rows, facts = _without_filtered(rows, facts.without_unused(unused.are_read(facts.unused, read)))
    rows, strays = archived.with_ranges(rows, spec, first_seq=sum(one.rows.rows for one in inputs))
    facts = facts.with_unused(unused.table(), strays).warning(*unused.warnings(facts.unused))
    if given.exclude:
        rows, facts = corrections.leave_out(rows, facts, given.exclude, spec.options.limits)
    before = {}  # the kept columns' types, which parsers may have come to rely on
    if facts.kept and spec.previous and not spec.options.run.retype:
        then = spec.from_earlier(read_manifest)
        before = {feature.name: feature.dtype for feature in then.schema.features} if then else {}
    columns, noticed = kept.choose_types(rows, facts, given.decimal_mark, before)
    facts = dataclasses.replace(facts, kept=tuple(column.feature for column in columns))
    return Matched(rows, facts.warning(*noticed), columns)


def _matched(one: ReadInput, listings: Sequence[WorkTable]) -> MatchedInput:
    spec, read, rows, facts = one.spec, one.read, all_of(one.rows), one.read.facts
    spec.stage()
    if read.bulk:
        rows = files.with_bulk(rows, read.bulk, spec.work)
    if read.search:
        entries = WorkTable.concat(files.KEYED_FILES, listings[one.listings])
        rows = files.with_real_paths(rows, entries, read.search.finder, spec.work)
        rows = files.as_listed(rows, entries, spec.work)
        facts = facts.with_unused(files.unlisted(rows, entries, read.search, spec))
    elif read.files:
        rows = files.as_listed(rows, read.files, spec.work)
    if one.role == TEST_FOLDER:
        return MatchedInput(rows, facts)
    rows = _without_repeats(rows, facts, read.places or str)
    if read.places:  # the rows are numbered straight through, so each reason says where to look
        rejected = query('SELECT seq, reason, "row" FROM rows WHERE reason NOTNULL', rows=rows)
        said = [(seq, f"{why} (row {read.places(row)})") for seq, why, row in rejected.lines()]
        rows = patched(rows, said, ["reason"])
    if path := spec.options.source.class_names:
        labels = facts.classes_among(rows.where("reject_kind IS NULL"))
        facts = class_names.apply(facts, labels, path, bool(spec.options.source.relabel))
    if one.role == EXTRA_TABLE and read.test_folder:
        entry = Unused(storage.shown(read.test_folder), FILTERED, "its images have no labels")
        facts = facts.with_unused(unused.table([entry]))
    return MatchedInput(rows, facts)


def _without_filtered(rows: Query, facts: SourceFacts) -> MatchedInput:
    """Move the rows that aren't wanted, as by --where, to the unused entries."""
    filtered = query(
        """
        SELECT concat(image_name, ' (row ', "row", ')') entry, reject_kind kind, reason, origin
        FROM rows ORDER BY seq
        """,
        rows=rows.where("reject_kind = $filtered", filtered=FILTERED),
    ).frame()
    if lost := int((filtered.pop("origin") == TEST_IMAGES).sum()):
        facts = facts.warning(
            f"--where leaves out {counted(lost, 'unlabelled test image')}, which a submission needs"
            "\n  to keep them, make its test true for them too, or give them as --test-table"
        )
    wanted = rows.where("reject_kind IS DISTINCT FROM $filtered", filtered=FILTERED)
    return MatchedInput(wanted, facts.with_unused(filtered, 0))


def _without_repeats(rows: Query, facts: SourceFacts, place: Callable[[int], str]) -> Query:
    """Of rows that share an id or a file, one stays if they agree, and none if they don't."""
    # Two ids, such as `a` and `a.jpg`, may name one file. Records share theirs anyway.
    for key, among in (("origin, image_name", "true"), ("path", "source_offset IS NULL")):
        usable = rows.where(f"reject_kind IS NULL AND {among}")
        shared = query(
            f"""
            SELECT first_seq, seq, "row", image_name, label, "group", given_split, kept,
                "time"::VARCHAR AS "time"
            FROM usable JOIN (
                SELECT {key}, min(seq) AS first_seq FROM usable GROUP BY ALL HAVING count(*) > 1
            ) USING ({key})
            ORDER BY first_seq, seq
            """,
            usable=usable,
        )
        each = (row for batch in shared.batches() for row in batch.to_pylist())
        sets = itertools.groupby(each, operator.itemgetter("first_seq"))
        verdicts = [one for _, alike in sets for one in _judge(list(alike), facts, place)]
        rows = patched(rows, verdicts, ["label", "reject_kind", "reason"])
    return rows


def _judge(alike: list[Row], facts: SourceFacts, place: Callable[[int], str]) -> Iterator[Verdict]:
    kind = facts.annotation
    roles = {"labels": "label", "groups": "group", "splits": "given_split", "times": "time"}
    cells = {role: [row[column] or "" for row in alike] for role, column in roles.items()}
    labels = cells.pop("labels") if kind.accumulates else []
    for at, feature in enumerate(facts.kept):  # 1 and 1.0 agree
        values = [spelling.canonical(row["kept"][at] or "") for row in alike]
        cells[f"values of {feature.name}"] = values
    if clash := next((role for role in cells if len(set(cells[role])) > 1), None):
        pairs = zip(cells[clash], alike, strict=True)
        said = (f"{quoted(cell)} in row {place(row['row'])}" for cell, row in pairs)
        reason = f"it has different {clash}: {listed(said, 5)}"
        if clash == "labels" and not kind.spatial:
            reason += "; to keep them all, give --label-kind multi"
        yield from ((row["seq"], row["label"], CONFLICT, reason) for row in alike)
        return
    # By name, so that the order of the rows can't decide which id is written.
    first = min(alike, key=operator.itemgetter("image_name"))
    if kind.accumulates:
        yield first["seq"], kind.merged(labels) or None, None, None
    reason = f"it {'is merged with' if kind.accumulates else 'repeats'} row {place(first['row'])}"
    yield from ((row["seq"], row["label"], REPEAT, reason) for row in alike if row is not first)

"""From what the sources say to one table of rows: their files, their repeats, what is left over."""

import dataclasses
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from foldpack.planning.matching import files
from foldpack.planning.matching.files import ListingTask
from foldpack.planning.queries import Query, all_of, patched, query
from foldpack.planning.row_schemas import SOURCE_ROWS
from foldpack.planning.sources import archived, columns, unused
from foldpack.planning.sources.protocol import SourceFacts, SourceRows, SourceSpec
from foldpack.planning.sources.rows import class_names, corrections, kept
from foldpack.planning.sources.rows.kept import KeptColumn
from foldpack.planning.sources.size_limits import check_rows
from foldpack.planning.sources.unused import CONFLICT, FILTERED, OTHER_FILE, Unused
from foldpack.planning.work_files import WorkTable
from foldpack.records import storage
from foldpack.records.annotations import spelling
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import read_manifest
from foldpack.records.format.rows import EXTRA, REPEAT, SOURCE, TEST_IMAGES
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


class Matched(NamedTuple):
    rows: Query  # with the columns of SOURCE_ROWS
    facts: SourceFacts
    kept: Sequence[KeptColumn] = ()  # once all the inputs are in


def match(inputs: Sequence[ReadInput], listings: Sequence[WorkTable]) -> Matched:
    spec, given = inputs[0].spec, inputs[0].spec.options.source
    whole, extras = _matched(inputs[0], listings), itertools.count(1)
    for one in inputs[1:]:
        more, shown = _matched(one, listings), one.spec.shown
        if one.role == TEST_FOLDER:
            whole = _joined(whole, more, more.facts.description)
            check_rows("the source with its test images", whole.rows.count(), spec.options.limits)
        elif one.role == TEST_TABLE:
            whole = _with_test_rows(whole, more, shown)
        else:
            whole = _with_extra_rows(whole, more, shown, next(extras))
            is_guessed = more.facts.labels_in_columns and not one.spec.options.source.label_column
            if given.label_column and is_guessed:
                raise InputError(
                    f"{shown} lacks {listed(given.label_column)}, which --label-column names\n"
                    "  name its column of labels as the main source's is named"
                )
    rows, facts, _ = whole
    if inputs[-1].role in (TEST_TABLE, EXTRA_TABLE):
        facts = _without_shared_files(rows, facts)
    # Some other files were read after all, and two tables may both have found one.
    left, read = facts.unused, (*facts.read_files, given.class_names, given.exclude, given.relabel)
    is_read = left["entry"].isin([unused.storable(storage.shown(path)) for path in read if path])
    facts = facts.without_unused((left["kind"] == OTHER_FILE) & (is_read | left.duplicated()))
    rows, facts, _ = _without_filtered(rows, facts)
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


def _matched(one: ReadInput, listings: Sequence[WorkTable]) -> Matched:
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
        return Matched(rows, facts)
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
    return Matched(rows, facts)


def _without_filtered(rows: Query, facts: SourceFacts) -> Matched:
    """Move the rows that aren't wanted, as by --where, to the unused entries."""
    sql = """
        SELECT concat(image_name, ' (row ', "row", ')') entry, reject_kind kind, reason, origin
        FROM rows ORDER BY seq
    """
    filtered = query(sql, rows=rows.where("reject_kind = $filtered", filtered=FILTERED)).frame()
    if lost := int((filtered.pop("origin") == TEST_IMAGES).sum()):
        facts = facts.warning(
            f"--where leaves out {counted(lost, 'unlabelled test image')}, which a submission needs"
            "\n  to keep them, make its test true for them too, or give them as --test-table"
        )
    wanted = rows.where("reject_kind IS DISTINCT FROM $filtered", filtered=FILTERED)
    return Matched(wanted, facts.with_unused(filtered, 0))


def _without_repeats(rows: Query, facts: SourceFacts, place: Callable[[int], str]) -> Query:
    """Of rows that share an id or a file, one stays if they agree, and none if they don't."""
    # Two ids, such as `a` and `a.jpg`, may name one file. Records share theirs anyway.
    for key, among in (("origin, image_name", "true"), ("path", "source_offset IS NULL")):
        usable = rows.where(f"reject_kind IS NULL AND {among}")
        sql = f"SELECT {key}, min(seq) AS first_seq FROM usable GROUP BY ALL HAVING count(*) > 1"
        if not len(repeated := query(sql, usable=usable).table()):
            continue
        sql = f"""
            SELECT first_seq, seq, "row", image_name, label, "group", given_split, kept,
                "time"::VARCHAR AS "time"
            FROM usable JOIN repeated USING ({key}) ORDER BY first_seq, seq
        """
        shared = query(sql, usable=usable, repeated=repeated)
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


def _with_test_rows(read: Matched, tests: Matched, shown: str) -> Matched:
    rows, kept = _with_kept_as_in(read, tests)
    marked = """SELECT * REPLACE ($to AS origin, 'test' AS given_split, NULL AS "group") FROM r"""
    tests = tests._replace(rows=query(marked, r=rows, to=TEST_IMAGES))
    rows, facts, _ = _joined(read, tests, f"test images from {shown}")
    return Matched(rows, dataclasses.replace(facts, test_columns=kept))


def _with_extra_rows(read: Matched, extra: Matched, shown: str, n: int) -> Matched:
    """`n` numbers it among the others of --extra."""
    warnings = list(_about_labels(read, extra, shown))
    grouped = [one.rows.where('"group" NOTNULL').count() for one in (read, extra)]
    if grouped[0] and not grouped[1]:
        warnings.append(
            f"{shown} has no groups, so its rows are trained on even beside their group's fold\n"
            "  give it the column of --group-column"
        )
    rows, kept = _with_kept_as_in(read, extra)
    if lacking := [feature.name for feature in read.facts.kept if feature.name not in kept]:
        warnings.append(f"{shown} lacks {listed(lacking)}, which its records have as blanks")
    sql = f"""
        SELECT * REPLACE (
            coalesce(reject_kind, if(origin = $tests, '{FILTERED}', NULL)) AS reject_kind,
            coalesce(reason, if(origin = $tests, 'it has no label in ' || $shown, NULL))
                || ' (in ' || $shown || ')' AS reason,
            $origin AS origin, NULL AS given_split
        ) FROM r
    """
    rows = query(sql, r=rows, tests=TEST_IMAGES, shown=unused.storable(shown), origin=f"{EXTRA}{n}")
    rows, facts, _ = _joined(read, extra._replace(rows=rows), f"extra rows from {shown}")
    return Matched(rows, facts.warning(*warnings))


def _about_labels(read: Matched, extra: Matched, shown: str) -> Iterator[str]:
    kind, declared = read.facts.annotation, read.facts.declared_classes
    is_longer = not kind.has_classes and len(extra.facts.declared_classes) != len(declared)
    if extra.facts.annotation.name != kind.name or is_longer:
        problem = f"the labels of {shown} aren't of the source's kind"
        raise InputError(f"{problem}: give both the same columns")
    points = [source.facts.legend.keypoints for source in (read, extra)]
    if points[0] != points[1]:
        raise InputError(
            f"the keypoints of {shown} are {listed(points[1], 4)}, and the source's "
            f"{listed(points[0], 4)}\n  give both the same, in the same order"
        )
    own = (one.rows.where("reject_kind IS NULL AND origin = $s", s=SOURCE) for one in (read, extra))
    ours, found = map(read.facts.classes_among, own)
    ours.update(declared)
    if found and not found & ours:
        raise InputError(
            f"{shown} shares no class with the source: it has {listed(sorted(found), 4)}, and the "
            f"source {listed(sorted(ours), 4)}\n  spell its labels as the source does"
        )
    if new := sorted(found - ours):
        classes_only_there = counted(len(new), "class", "classes")
        yield f"{classes_only_there} of {shown} will never be validated: {listed(new, 5)}"


def _with_kept_as_in(read: Matched, other: Matched) -> tuple[Query, tuple[str, ...]]:
    """Put the other's kept cells in the first source's order. Also name those that it has."""
    theirs = [feature.name for feature in other.facts.kept]
    alike = {one.name: columns.named_like(one.name, theirs) for one in read.facts.kept}
    places = [theirs.index(names[0]) + 1 if names else 0 for names in alike.values()]
    chosen = "SELECT * REPLACE (list_select(kept, $places::BIGINT[]) AS kept) FROM rows"
    return query(chosen, rows=other.rows, places=places), tuple(filter(alike.get, alike))


def _joined(read: Matched, other: Matched, description: str) -> Matched:
    ours, theirs = read.rows, other.rows
    if presumes_empty := read.facts.presumes_empty or other.facts.presumes_empty:
        # Sources that share a folder would each take the other's images to show no object.
        ours = _giving_way(ours, other.rows.where("presumed_empty IS NOT true"))
        theirs = _giving_way(theirs, read.rows)
    facts = dataclasses.replace(
        read.facts.with_unused(other.facts.unused, other.facts.seen),
        read_files=(*read.facts.read_files, *other.facts.read_files),
        presumes_empty=presumes_empty,
        description=f"{read.facts.description}, {description}",
        warnings=tuple(dict.fromkeys((*read.facts.warnings, *other.facts.warnings))),
    )
    both = query("FROM ours UNION ALL BY NAME FROM theirs", ours=ours, theirs=theirs)
    return Matched(both, facts)


def _giving_way(rows: Query, others: Query) -> Query:
    sql = """
        SELECT seq, $filtered AS reject_kind, 'another of the sources has this image' AS reason
        FROM rows SEMI JOIN others USING (path) WHERE presumed_empty AND reject_kind IS NULL
    """
    verdicts = query(sql, rows=rows, others=others, filtered=FILTERED)
    return patched(rows, verdicts.table(), ["reject_kind", "reason"])


def _without_shared_files(rows: Query, facts: SourceFacts) -> SourceFacts:
    """Tables that share a folder each list the others' images, and any stray."""
    left = facts.unused
    paths = pa.table({"path": left["entry"].map(storage.normalise), "entry": left["entry"]})
    named = query("SELECT entry FROM paths SEMI JOIN rows USING (path)", paths=paths, rows=rows)
    again = left["entry"].isin(named.frame()["entry"]) | left.duplicated()
    return facts.without_unused(again & left["kind"].isin([unused.UNLISTED, unused.UNANNOTATED]))

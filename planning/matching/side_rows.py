"""Adding the rows of --test-images, --test-table and --extra to the source's."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from foldpack.planning.queries import Query, patched, query
from foldpack.planning.sources import columns, unused
from foldpack.planning.sources.protocol import SourceFacts
from foldpack.planning.sources.unused import FILTERED
from foldpack.records import storage
from foldpack.records.errors import InputError
from foldpack.records.format.rows import EXTRA, SOURCE, TEST_IMAGES
from foldpack.records.wording import counted, listed


class MatchedInput(NamedTuple):
    rows: Query
    facts: SourceFacts


def with_test_rows(read: MatchedInput, tests: MatchedInput, shown: str) -> MatchedInput:
    rows, kept = _with_kept_as_in(read, tests)
    marked = """SELECT * REPLACE ($to AS origin, 'test' AS given_split, NULL AS "group") FROM r"""
    tests = tests._replace(rows=query(marked, r=rows, to=TEST_IMAGES))
    rows, facts = joined(read, tests, f"test images from {shown}")
    return MatchedInput(rows, dataclasses.replace(facts, test_columns=kept))


def with_extra_rows(read: MatchedInput, extra: MatchedInput, shown: str, n: int) -> MatchedInput:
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
    rows = query(
        """
        SELECT * REPLACE (
            coalesce(reject_kind, if(origin = $tests, $filtered, NULL)) AS reject_kind,
            coalesce(reason, if(origin = $tests, 'it has no label in ' || $shown, NULL))
                || ' (in ' || $shown || ')' AS reason,
            $origin AS origin, NULL AS given_split
        ) FROM rows
        """,
        rows=rows,
        tests=TEST_IMAGES,
        filtered=FILTERED,
        shown=unused.storable(shown),
        origin=f"{EXTRA}{n}",
    )
    rows, facts = joined(read, extra._replace(rows=rows), f"extra rows from {shown}")
    return MatchedInput(rows, facts.warning(*warnings))


def _about_labels(read: MatchedInput, extra: MatchedInput, shown: str) -> Iterator[str]:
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


def _with_kept_as_in(read: MatchedInput, other: MatchedInput) -> tuple[Query, tuple[str, ...]]:
    """Put the other's kept cells in the first source's order. Also name those that it has."""
    theirs = [feature.name for feature in other.facts.kept]
    alike = {one.name: columns.named_like(one.name, theirs) for one in read.facts.kept}
    places = [theirs.index(names[0]) + 1 if names else 0 for names in alike.values()]
    chosen = "SELECT * REPLACE (list_select(kept, $places::BIGINT[]) AS kept) FROM rows"
    return query(chosen, rows=other.rows, places=places), tuple(filter(alike.get, alike))


def joined(read: MatchedInput, other: MatchedInput, description: str) -> MatchedInput:
    ours, theirs = read.rows, other.rows
    if read.facts.presumes_empty or other.facts.presumes_empty:
        # Sources that share a folder would each take the other's images to show no object.
        ours = _giving_way(ours, other.rows.where("presumed_empty IS NOT true"))
        theirs = _giving_way(theirs, read.rows)
    facts = dataclasses.replace(
        read.facts.with_unused(other.facts.unused, other.facts.seen),
        read_files=(*read.facts.read_files, *other.facts.read_files),
        presumes_empty=read.facts.presumes_empty or other.facts.presumes_empty,
        description=f"{read.facts.description}, {description}",
        warnings=tuple(dict.fromkeys((*read.facts.warnings, *other.facts.warnings))),
    )
    return MatchedInput(query("FROM ours UNION ALL FROM theirs", ours=ours, theirs=theirs), facts)


def _giving_way(rows: Query, others: Query) -> Query:
    verdicts = query(
        """
        SELECT seq, $filtered AS reject_kind, 'another of the sources has this image' AS reason
        FROM rows SEMI JOIN others USING (path) WHERE presumed_empty AND reject_kind IS NULL
        """,
        rows=rows,
        others=others,
        filtered=FILTERED,
    )
    return patched(rows, verdicts.table(), ["reject_kind", "reason"])


def without_shared_files(rows: Query, facts: SourceFacts) -> SourceFacts:
    """Tables that share a folder each list the others' images, and any stray."""
    left = facts.unused
    paths = pa.table({"path": left["entry"].map(storage.normalise), "entry": left["entry"]})
    named = query("SELECT entry FROM paths SEMI JOIN rows USING (path)", paths=paths, rows=rows)
    again = left["entry"].isin(named.frame()["entry"]) | left.duplicated()
    return facts.without_unused(again & left["kind"].isin([unused.UNLISTED, unused.UNANNOTATED]))

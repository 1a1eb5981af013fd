"""Handing the fold solver a few numbers for each row, and giving each row its split."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from foldpack.planning.arrays import Ints, Mask
from foldpack.planning.coding import coded
from foldpack.planning.duplicates import near
from foldpack.planning.duplicates.links import find_links
from foldpack.planning.folds import Assignment, assign
from foldpack.planning.queries import Query, all_of, patched, query
from foldpack.planning.refresh.borrowed_folds import Lender
from foldpack.planning.refresh.comparing import Comparison
from foldpack.planning.sources.protocol import SourceFacts
from foldpack.records import names
from foldpack.records.errors import InputError
from foldpack.records.format.rows import EXTRA, SOURCE, TEST_IMAGES
from foldpack.records.options import FoldOptions
from foldpack.records.wording import counted


@dataclass(frozen=True)
class Placed:
    rows: Query  # the sound ones, with `split` and `duplicate_set`
    assignment: Assignment  # of the source's own
    extra: dict[str, int]  # how many rows each split of extra rows has
    has_test_images: bool
    warnings: tuple[str, ...]


def place(
    found: Comparison,
    facts: SourceFacts,
    options: FoldOptions,
    reassign: bool,
    lender: Lender | None,
) -> Placed:
    rows = query(
        "SELECT *, if($reassign, NULL, old_split) AS previous_split FROM rows",
        rows=found.sound,
        reassign=reassign,
    )
    # An id with a fold and no record still draws its group and its duplicates to that fold.
    anchors = all_of(found.absent).where("split NOTNULL AND origin = $source", source=SOURCE)
    if lender:
        rows, anchors = lender.lend(rows, anchors, reassign)
    problem, pairs = _for_the_solver(rows, anchors, facts, options)
    hashes = problem.pop("fold_hash").to_numpy()
    made = assign(problem, facts.annotation, options, pairs, hashes.__getitem__)
    sets = made.duplicate_set
    solved = {
        "seq": problem["seq"],
        "split": made.place,
        "duplicate_set": pa.array(sets, mask=sets < 0),
    }
    rows = query(
        """
        SELECT rows.*, coalesce(solved.split, 'test') AS split, solved.duplicate_set
        FROM rows LEFT JOIN solved USING (seq)
        """,
        rows=rows,
        solved=pa.table(solved),
    )
    origins = {
        one for (one,) in query("SELECT DISTINCT origin FROM rows", rows=found.sound).lines()
    }
    if "test" in made.splits and TEST_IMAGES in origins:
        raise InputError(
            "there would be two splits named test: one labelled, and the unlabelled test images\n"
            "  drop --holdout, or give the labelled one another name, in --split or the source"
        )
    extra: dict[str, int] = {}
    if any(origin.startswith(EXTRA) for origin in origins):
        tied = _extra_splits(rows, facts, options)
        rows = patched(rows, tied, ["split"])
        extra = dict(query("SELECT split, count(*) FROM tied GROUP BY ALL", tied=tied).lines())
    warnings = (*made.warnings, *_about_extra_rows(extra, bool(options.time_column)))
    return Placed(rows, made, extra, TEST_IMAGES in origins, warnings)


def _for_the_solver(
    rows: Query, anchors: Query, facts: SourceFacts, options: FoldOptions
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    both = query(
        """
        SELECT seq, image_name, label, "group", sha256, fingerprint, previous_split, given_split,
            time, fold_hash, true AS active
        FROM rows WHERE origin = $source
        UNION ALL
        SELECT $seen + seq, image_name, label, "group", sha256, fingerprint, split, NULL, NULL,
            0::UBIGINT, false
        FROM anchors
        """,
        rows=rows,
        anchors=anchors,
        source=SOURCE,
        seen=facts.seen,
    )
    texts = ["label", "given_split", "previous_split"]
    columns = [*texts, "active", "fold_hash", *(["time"] if options.time_column else [])]
    return _with_links(both, columns, texts, facts, options)


def _with_links(
    rows: Query, columns: list[str], texts: list[str], facts: SourceFacts, options: FoldOptions
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """In order, some columns and all that `find_links` needs. Numbers stand for the digests."""
    numbers = query("SELECT sha256, min(seq) AS number FROM rows GROUP BY sha256", rows=rows)
    pairs = None
    if options.compares_pictures:
        edited = [facts.edited_copies.links] if facts.edited_copies else []
        pairs = pd.concat([near.among(rows), *edited], ignore_index=True)
    if pairs is not None and len(pairs):
        pairs = query(
            """
            SELECT ones.number AS one, others.number AS other, whole, edit
            FROM pairs JOIN numbers ones ON ones.sha256 = one
                JOIN numbers others ON others.sha256 = other
            ORDER BY pairs.one, pairs.other, edit
            """,
            pairs=pa.table(pairs),
            numbers=numbers,
        ).frame()
    numbered = query(
        f"""
        SELECT seq, image_name, "group", number AS sha256, {", ".join(columns)}
        FROM rows LEFT JOIN numbers USING (sha256) ORDER BY seq
        """,
        rows=rows,
        numbers=numbers,
    )
    return numbered.frame(coded=[*texts, "group"]), pairs


def _extra_splits(rows: Query, facts: SourceFacts, options: FoldOptions) -> pa.Table:
    """An extra row's split names those that it's tied to, and so mustn't be trained beside.

    Extra rows come after the folds, and never sway them.
    """
    # One file in both sources is a leak even where duplicates aren't sought.
    labelled = query(
        """
        SELECT *, starts_with(origin, $extra) AS is_extra, true AS active,
            min(seq) OVER (PARTITION BY path, source_offset) AS file
        FROM rows WHERE origin <> $tests
        """,
        rows=rows,
        extra=EXTRA,
        tests=TEST_IMAGES,
    )
    columns = ["split", "is_extra", "if(path IS NULL, NULL, file) AS file"]
    found, pairs = _with_links(labelled, columns, ["split"], facts, options)
    links = find_links(found, np.ones(len(found), bool), options.duplicates, pairs)
    (places, splits), is_extra = coded(found["split"]), found["is_extra"].to_numpy()
    ties: dict[int, set[str]] = defaultdict(set)
    for codes in (links.group, links.duplicate, found["file"].to_numpy()):
        for row, at in _tied(codes, is_extra, places):
            ties[row].add(splits[at])
    named = [names.extra_split(ties.get(row, ())) for row in np.flatnonzero(is_extra).tolist()]
    return pa.table({"seq": found["seq"][is_extra], "split": named})


def _tied(codes: Ints, is_extra: Mask, places: Ints) -> Iterator[tuple[int, int]]:
    extra = np.flatnonzero(is_extra & (codes >= 0))
    own = ~is_extra & np.isin(codes, codes[extra])
    homes = pd.DataFrame({"code": codes[own], "place": places[own]}).drop_duplicates()
    pairs = pd.DataFrame({"row": extra, "code": codes[extra]}).merge(homes)
    return zip(pairs["row"].tolist(), pairs["place"].tolist(), strict=True)


def _about_extra_rows(counts: dict[str, int], is_timed: bool) -> Iterator[str]:
    if is_timed and counts:
        yield (
            "extra rows are trained on whatever their time, so later ones flatter validation\n"
            "  leave those out of --extra, or add them to the source itself"
        )
    idle = [n for s, n in counts.items() if not all(map(names.trains, names.extra_ties(s) or ()))]
    if idle:
        yield (
            f"{counted(sum(idle), 'extra row')} will never be trained on, for sharing a group or "
            "an image with a split that isn't"
        )

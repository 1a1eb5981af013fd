"""Handing the fold solver a few numbers for each row, and giving each row its split."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from foldpack.planning.arrays import Ints, Mask, coded
from foldpack.planning.duplicates import near
from foldpack.planning.duplicates.links import find_links
from foldpack.planning.folds import Assignment, assign, leaking
from foldpack.planning.queries import Query, all_of, patched, query
from foldpack.planning.refresh.borrowed_folds import Lender
from foldpack.planning.refresh.comparing import Comparison
from foldpack.planning.refresh.history import home_of
from foldpack.planning.sources import relatives
from foldpack.planning.sources.protocol import SourceFacts
from foldpack.records import names
from foldpack.records.errors import InputError
from foldpack.records.format.rows import EXCLUDED, EXTRA, LEAK, SOURCE, TEST_IMAGES
from foldpack.records.options import FoldOptions
from foldpack.records.wording import counted


@dataclass(frozen=True)
class Placed:
    rows: Query  # those that get a record, with `split` and `duplicate_set`
    left_out: pa.Table  # the other sound ones: their seq, and the columns that change
    assignment: Assignment  # of the source's own
    grouped: relatives.Grouped
    splits: tuple[str, ...]  # all that have labelled rows
    has_test_images: bool
    warnings: tuple[str, ...]
    description: str  # how the source was read, and what became of its own splits


def place(
    found: Comparison,
    facts: SourceFacts,
    options: FoldOptions,
    reassign: bool,
    lender: Lender | None,
) -> Placed:
    rows = query(
        f"SELECT *, if($reassign, NULL, {home_of('old_split')}) AS previous_split FROM rows",
        rows=found.sound,
        reassign=reassign,
    )
    # An id with a fold and no record still draws its group and its duplicates to that fold.
    anchors = all_of(found.absent).where("split NOTNULL AND origin = $source", source=SOURCE)
    if lender:
        rows, anchors = lender.lend(rows, anchors, reassign)
    grouped = relatives.in_names(rows, facts.group_columns, facts.annotation.exclusive, options)
    rows, made, leaks = _solved(grouped.rows, anchors, facts, options)
    origins = query("SELECT DISTINCT origin FROM rows", rows=found.sound).values()
    if "test" in made.splits and TEST_IMAGES in origins:
        raise InputError(
            "there would be two splits named test: one labelled, and the unlabelled test images\n"
            "  drop --holdout, or give the labelled one another name, in --split or the source"
        )
    warnings, has_extra = made.warnings, any(origin.startswith(EXTRA) for origin in origins)
    if has_extra:
        tied, more = _extra_splits(_without(rows, leaks), facts, options, made.end_of_training)
        rows, leaks = patched(rows, tied, ["split"]), leaks | more
        warnings += tuple(_about_extra_rows(_without(rows, leaks), bool(options.time_column)))
    if leaks:
        _check_leaks(rows, leaks, options)
    rows, untrained = _with_untrained(rows, facts.untrained)
    reasons = {seq: (EXCLUDED, why) for seq, why in untrained.items()}
    reasons |= {seq: (LEAK, why) for seq, why in leaks.items()}
    left_out = _left_out(rows, reasons)
    rows, splits = _without(rows, reasons), made.splits
    if has_extra or facts.untrained:
        labelled = rows.where("origin <> $tests", tests=TEST_IMAGES)
        splits = tuple({*splits, *query("SELECT DISTINCT split FROM rows", rows=labelled).values()})
    description = facts.description
    if made.pooled:
        description += f"; new splits replace its {' and '.join(made.pooled)}"
    return Placed(
        rows, left_out, made, grouped, splits, TEST_IMAGES in origins, warnings, description
    )


def _solved(
    rows: Query, anchors: Query, facts: SourceFacts, options: FoldOptions
) -> tuple[Query, Assignment, dict[int, str]]:
    """The last result says, by `seq`, why some rows leak."""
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
    seqs = problem["seq"].iloc[made.leaking.index].tolist()
    return rows, made, dict(zip(seqs, made.leaking, strict=True))


def _without(rows: Query, seqs: Collection[int]) -> Query:
    if not seqs:
        return rows
    return query("FROM rows ANTI JOIN gone USING (seq)", rows=rows, gone=pa.table({"seq": [*seqs]}))


def _left_out(rows: Query, reasons: dict[int, tuple[str, str]]) -> pa.Table:
    """Each keeps the fold that it was dealt, or a refresh might deal it another."""
    if not reasons:
        return pa.table({})
    kinds, texts = zip(*reasons.values(), strict=True)
    return query(
        """
        SELECT why.*, "group", if(split = given_split, previous_split, split) AS old_split
        FROM rows JOIN why USING (seq)
        """,
        rows=rows,
        why=pa.table({"seq": [*reasons], "reject_kind": kinds, "reason": texts}),
    ).table()


def _check_leaks(rows: Query, leaks: dict[int, str], options: FoldOptions) -> None:
    sizes = query("SELECT split, count(*) FROM rows GROUP BY ALL", rows=rows).lines()
    training = sum(n for s, n in sizes if names.trains(s) or names.extra_ties(s) is not None)
    name = query("SELECT image_name FROM rows WHERE seq = $seq", rows=rows, seq=min(leaks)).value()
    leaking.check_share(len(leaks), training, f"{name}: {leaks[min(leaks)]}", options)


def _with_untrained(rows: Query, reasons: Mapping[int, str]) -> tuple[Query, dict[int, str]]:
    """A fold's row is still validated on, from a split of its own. Those of train are returned."""
    if not reasons:
        return rows, {}
    named = pa.table({"seq": [*reasons]})
    found = query("SELECT seq, split FROM rows JOIN named USING (seq)", rows=rows, named=named)
    places = found.lines()
    apart = [(seq, names.VAL_ONLY + s) for seq, s in places if names.fold_number(s) is not None]
    return patched(rows, apart, ["split"]), {seq: reasons[seq] for seq, s in places if s == "train"}


def _for_the_solver(
    rows: Query, anchors: Query, facts: SourceFacts, options: FoldOptions
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    both = query(
        f"""
        SELECT seq, image_name, label, "group", sha256, fingerprint, previous_split, given_split,
            time, fold_hash, true AS active, had_record
        FROM rows WHERE origin = $source
        UNION ALL
        SELECT $seen + seq, image_name, label, "group", sha256, fingerprint, {home_of("split")},
            NULL, NULL, 0::UBIGINT, false, false
        FROM anchors
        """,
        rows=rows,
        anchors=anchors,
        source=SOURCE,
        seen=facts.seen,
    )
    texts = ["label", "given_split", "previous_split"]
    timed = ["time"] if options.time_column else []
    columns = [*texts, "active", "had_record", "fold_hash", *timed]
    return _with_links(both, columns, texts, facts, options)


def _with_links(
    rows: Query, columns: list[str], texts: list[str], facts: SourceFacts, options: FoldOptions
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """In order, some columns and all that `find_links` needs. Numbers stand for the digests."""
    numbers = query("SELECT sha256, min(seq) AS number FROM rows GROUP BY sha256", rows=rows)
    pairs = None
    if options.compares_pictures:
        edited = [facts.edited_copies.links] if facts.edited_copies else []
        pairs = pd.concat([near.among(rows, look_alikes=bool(edited)), *edited], ignore_index=True)
    if pairs is not None and len(pairs):
        pairs = query(
            """
            SELECT ones.number AS one, others.number AS other, whole, edit
            FROM numbers ones JOIN (numbers others JOIN pairs ON others.sha256 = other)
                ON ones.sha256 = one
            ORDER BY pairs.one, pairs.other, edit
            """,
            pairs=pa.table(pairs),
            numbers=numbers,
        ).frame()
    numbered = query(
        f"""
        SELECT seq::INT AS seq, image_name, "group", number::INT AS sha256, {", ".join(columns)}
        FROM rows LEFT JOIN numbers USING (sha256) ORDER BY seq
        """,
        rows=rows,
        numbers=numbers,
    )
    return numbered.frame(coded=[*texts, "group"]), pairs


def _extra_splits(
    rows: Query, facts: SourceFacts, options: FoldOptions, end: float | None
) -> tuple[pa.Table, dict[int, str]]:
    """An extra row's split names those that it's tied to, and so mustn't be trained beside.

    Extra rows come after the folds, and never sway them. The second result says why some leak:
    they're tied to a split that is never trained on, or are from after `end`.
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
    columns = ["split", "is_extra", "time", "if(path IS NULL, NULL, file) AS file"]
    found, pairs = _with_links(labelled, columns, ["split"], facts, options)
    links = find_links(found, np.ones(len(found), bool), options.duplicates, pairs)
    (places, splits), is_extra = coded(found["split"]), found["is_extra"].to_numpy()
    ties: dict[int, set[str]] = defaultdict(set)
    leaks: dict[int, str] = {}
    for link, codes in (
        (leaking.OF_GROUP, links.group),
        (leaking.OF_COPY, links.duplicate),
        (leaking.OF_COPY, found["file"].to_numpy()),
    ):
        for row, other in _tied(codes, is_extra, places):
            ties[row].add(split := splits[places[other]])
            if not names.trains(split):
                leaks[row] = leaking.leak_reason(link, found["image_name"].iloc[other], split)
    if end is not None:
        leaks |= dict.fromkeys(
            np.flatnonzero(is_extra & (found["time"] > end)).tolist(), leaking.LATE
        )
    named = [names.extra_split(ties.get(row, ())) for row in np.flatnonzero(is_extra).tolist()]
    seqs = found["seq"].to_numpy()
    dropped = {int(seqs[row]): why for row, why in leaks.items() if options.leaks == "drop"}
    return pa.table({"seq": seqs[is_extra], "split": named}), dropped


def _tied(codes: Ints, is_extra: Mask, places: Ints) -> Iterator[tuple[int, int]]:
    """Each extra row, with a relative from each split that has any."""
    extra = np.flatnonzero(is_extra & (codes >= 0))
    own = np.flatnonzero(~is_extra & np.isin(codes, codes[extra]))
    homes = pd.DataFrame({"code": codes[own], "place": places[own], "other": own})
    pairs = pd.DataFrame({"row": extra, "code": codes[extra]})
    pairs = pairs.merge(homes.drop_duplicates(["code", "place"]))
    return zip(pairs["row"].tolist(), pairs["other"].tolist(), strict=True)


def _about_extra_rows(rows: Query, is_timed: bool) -> Iterator[str]:
    extra = rows.where("starts_with(origin, $extra)", extra=EXTRA)
    if is_timed and extra.where("time IS NULL").count():
        yield (
            "extra rows are trained on whatever their time, so later ones flatter validation\n"
            "  give them the column of --time-column, or leave those out of --extra"
        )
    counts = query("SELECT split, count(*) FROM extra GROUP BY ALL", extra=extra).lines()
    if idle := [n for s, n in counts if not all(map(names.trains, names.extra_ties(s) or ()))]:
        yield (
            f"{counted(sum(idle), 'extra row')} will never be trained on, for sharing a group or "
            "an image with a split that isn't"
        )

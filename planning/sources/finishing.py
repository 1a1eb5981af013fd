"""What becomes of any source's rows once they are all read, a part at a time."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Ints
from foldpack.planning.sources import archived, earlier, unused
from foldpack.planning.sources.protocol import (
    Slice,
    SlicedRows,
    SourceFacts,
    SourceParts,
    SourceSpec,
    made,
)
from foldpack.planning.sources.rows import kept
from foldpack.planning.sources.rows.excluded import Exclusion
from foldpack.planning.spreading import shelf as shelves
from foldpack.planning.spreading.rounds import Pending
from foldpack.planning.spreading.shelf import Part, Shelf
from foldpack.records.format.rows import TEST_IMAGES
from foldpack.records.wording import counted


class _Made(NamedTuple):
    part: Part
    filtered: Part  # the entries for what --where leaves out
    lost: int  # the test images among those
    strays: dict[str, pd.DataFrame]
    literal: set[str]
    findings: Ints
    surveys: list[kept.Survey]


@dataclass(frozen=True)
class _Maker:
    spec: SourceSpec
    facts: SourceFacts
    columns: tuple[str, ...]
    exclusion: Exclusion | None
    shelf: Shelf

    def make(self, slices: Sequence[Slice]) -> _Made:
        self.spec.stage()
        rows = made(slices, self.columns)
        left = rows[is_filtered := rows["reject_kind"] == unused.FILTERED]
        rows = rows[~is_filtered].reset_index(drop=True) if len(left) else rows
        rows, strays = archived.with_ranges(rows, self.spec)
        literal, findings = set(), np.zeros(0, np.int64)
        if self.exclusion:
            literal = self.exclusion.literal_among(rows["image_name"])
            findings = self.exclusion.leave_out(rows)
        surveys = [kept.survey(rows, f.name, self.facts, self.shelf) for f in self.facts.kept]
        part, filtered = self.shelf.put_each([rows, unused.of_filtered(left)])
        lost = int((left["origin"] == TEST_IMAGES).sum())
        return _Made(part, filtered, lost, strays, literal, findings, surveys)


def in_parts(spec: SourceSpec, shelf: Shelf, read: SlicedRows) -> Pending[SourceParts]:
    """It takes one round, and another if a kept column holds numbers."""
    shelf = shelf.for_rows(read.rows)
    few = dataclasses.replace(read.facts, unused=unused.table(), first_rows={})
    maker = _Maker(spec, few, read.kept, Exclusion.of(spec.options, shelf), shelf)
    each = _grouped(read.slices, shelves.rows_per_part(read.rows))
    tasks = [partial(maker.make, slices) for slices in each]
    return shelf.round(tasks, partial(_surveyed, maker, read.facts, each))


def _grouped(slices: Sequence[Slice], most: int) -> list[list[Slice]]:
    groups: list[list[Slice]] = [[]]
    for one in slices:
        if groups[-1] and one.rows + sum(other.rows for other in groups[-1]) > most:
            groups.append([])
        groups[-1].append(one)
    return groups


def _surveyed(
    maker: _Maker, facts: SourceFacts, each: list[list[Slice]], found: list[_Made]
) -> Pending[SourceParts]:
    if strays := {name: rows for one in found for name, rows in one.strays.items()}:
        each = [*each, [Slice(len(rows), rows.copy) for rows in strays.values()]]
        found = [*found, maker.make(each[-1])]
        facts = dataclasses.replace(facts, seen=facts.seen + found[-1].part.rows)
    if maker.exclusion and (literal := frozenset().union(*(one.literal for one in found))):
        # Too rare to keep a round for.
        exclusion = dataclasses.replace(maker.exclusion, literal=literal)
        maker = dataclasses.replace(maker, exclusion=exclusion)
        found = list(map(maker.make, each))
    flags = maker.spec.options.source
    read = *facts.read_files, flags.class_names, flags.exclude
    warnings, left = list(facts.warnings), unused.apart_from(facts.unused, read)
    facts = dataclasses.replace(facts, seen=facts.seen - len(facts.unused) + len(left))
    if lost := sum(one.lost for one in found):
        warnings.append(
            f"--where leaves out {counted(lost, 'unlabelled test image')}, which a submission needs"
            "\n  to keep them, make its test true for them too, or give them as --test-table",
        )
    if filtered := [one.filtered for one in found if one.filtered.rows]:
        left = pd.concat([left, shelves.read(filtered)], ignore_index=True)
    warnings += unused.warnings(left)
    if maker.exclusion:
        warnings += maker.exclusion.warnings([one.findings for one in found])
    typings: dict[int, kept.Typing] = {}
    features, mark = [], maker.spec.options.source.decimal_mark
    before = earlier.kept_types(maker.spec) if facts.kept else {}
    for at, given in enumerate(facts.kept):
        surveys = [one.surveys[at] for one in found]
        feature, typing, warned = kept.settle(
            given, surveys, mark, maker.shelf, before.get(given.name)
        )
        features.append(feature)
        typings |= {at: typing} if typing else {}
        warnings += warned
    facts = dataclasses.replace(facts, unused=left, kept=tuple(features), warnings=tuple(warnings))
    found = [one for one in found if one.part.rows] or found[:1]
    if not typings:
        return SourceParts([one.part for one in found], facts)
    tasks = [partial(_typed, one.part, one.surveys, typings, maker.shelf) for one in found]
    return maker.shelf.round(tasks, partial(SourceParts, facts=facts))


def _typed(
    part: Part, surveys: list[kept.Survey], typings: dict[int, kept.Typing], shelf: Shelf
) -> Part:
    rows = part.read()
    for at, typing in typings.items():
        typing.apply(rows, surveys[at])
    return shelf.put(rows)

"""Giving a table's rows their files, and settling repeats, in two rounds of tasks.

In the first, rows and listed files are dealt into shares by `locating.keys`. So in the second, a
share has every file that its ids could mean, and every row that could repeat one of its own.
"""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from foldpack.planning.sources import listing, locating
from foldpack.planning.sources.locating import Finder
from foldpack.planning.sources.protocol import Slice, SlicedRows, SourceRows, SourceSpec
from foldpack.planning.sources.rejects import usable
from foldpack.planning.sources.rows import class_names, repeats
from foldpack.planning.sources.tables import share, unlisted
from foldpack.planning.sources.tables.image_folders import ImageFolders
from foldpack.planning.spreading import shelf as shelves
from foldpack.planning.spreading.rounds import Pending
from foldpack.planning.spreading.shelf import Part, Shelf
from foldpack.records import storage
from foldpack.records.annotations import Annotation
from foldpack.records.format.rows import SOURCE_COLUMNS, TEXT, conform
from foldpack.records.storage import NameSpan

_AT = "at"  # the column of each row's place in the table


class _Dealt(NamedTuple):
    rows: Sequence[dict[int, Part]] = ()
    files: Sequence[dict[int, Part]] = ()
    holders: Sequence[str] = ()  # the folders of a span's files


class _Matched(NamedTuple):
    rows: dict[int, Part]  # by the slice that they return to
    labels: Part  # of the usable ones, if classes are to be named
    unnamed: unlisted.Unnamed


@dataclass(frozen=True)
class _Matcher:
    """What the tasks have in common."""

    spec: SourceSpec
    finder: Finder
    annotation: Annotation
    place: Callable[[int], str] | None
    shelf: Shelf
    shares: int
    step: int  # rows to a slice

    def _dealt(self, rows: pd.DataFrame, paths: "pd.Series[str]") -> dict[int, Part]:
        keys = locating.keys(paths) if self.shares > 1 else paths
        return self.shelf.deal(rows, shelves.buckets(keys, self.shares))

    def deal_rows(self, part: Part, start: int) -> _Dealt:
        rows = part.read().assign(**{_AT: np.arange(start, start + part.rows)})
        paths = ids = rows["image_name"]
        if self.spec.locate and self.shares > 1:
            paths = self.finder.paths(ids)
        return _Dealt([self._dealt(rows, paths.mask(paths == "", ids))])

    def deal_files(self, part: Part) -> _Dealt:
        files = part.read()
        return _Dealt(files=[self._dealt(files, files["path"])])

    def deal_span(self, root: str, span: NameSpan) -> _Dealt:
        dealt, holders = [], set()
        for files in listing.described(storage.within(root, span), 2 * self.step):
            dealt.append(self._dealt(files, files["path"]))
            holders.update(unlisted.folders_of(files["path"]).unique().tolist())
        return _Dealt(files=dealt, holders=list(holders))

    def match(
        self, rows: list[Part], files: list[Part], folders: Part, roots: list[str]
    ) -> _Matched:
        self.spec.stage()
        given = shelves.read(rows) if rows else pd.DataFrame({_AT: np.zeros(0, np.int64)})
        frame = conform(given, SOURCE_COLUMNS)
        entries = shelves.read(files) if files else listing.entries([])
        if self.spec.locate:  # rejected rows too, or their images would seem to have no row
            found = share.find(frame["image_name"], entries, self.finder, folders, roots)
            locating.set_files(frame, found)
        repeats.settle(frame, self.annotation, self.place or str)
        if self.place:  # the rows are numbered straight through, so each reason says where to look
            pairs = zip(frame["reason"].tolist(), frame["row"].tolist(), strict=True)
            reasons = [reason and f"{reason} (row {self.place(row)})" for reason, row in pairs]
            frame["reason"] = pd.array(reasons, dtype=TEXT)
        labels = frame.loc[usable(frame) & bool(self.spec.options.source.class_names), ["label"]]
        frame[_AT] = given[_AT]
        return _Matched(
            self.shelf.deal(frame, given[_AT].to_numpy() // self.step),
            Shelf().put(labels.drop_duplicates()),
            unlisted.among(entries, frame["path"], self.shelf),
        )


def match(
    spec: SourceSpec,
    read: SourceRows,
    finder: Finder,
    place: Callable[[int], str] | None,
    shelf: Shelf,
) -> Pending[SlicedRows]:
    """`read` is what `interpreting.without_files` gave. `place` names a row of joined tables."""
    ids, given = read.rows["image_name"], spec.options.source
    shelf, step = shelf.for_rows(len(ids)), shelves.rows_per_part(len(ids))
    shares, annotation = shelves.parts_for(len(ids)), read.facts.annotation
    matcher = _Matcher(
        spec, finder.through(locating.ONE_BY_ONE), annotation, place, shelf, shares, step
    )
    folders, whole = ImageFolders(shelf, step), spec.locate and bool(given.images or spec.is_folder)
    search = partial(
        unlisted.under, finder.root, folders, {spec.output, given.test_images, read.test_folder}
    )
    if spec.locate:
        folders.list_for(ids, finder, whole)
    if whole:
        search()
    tasks = [
        *(partial(matcher.deal_span, *span) for span in folders.spans(ids, finder, shares)),
        *(partial(matcher.deal_files, part) for part in folders.take_parts()),
        *(partial(matcher.deal_rows, p, n * step) for n, p in enumerate(shelf.cut(read.rows))),
    ]
    then = partial(_shared_out, matcher, SlicedRows.like(read), folders, search if whole else None)
    return shelf.round(tasks, then)


def _shared_out(
    matcher: _Matcher,
    read: SlicedRows,
    folders: ImageFolders,
    search: Callable[[], list[str]] | None,
    dealt: list[_Dealt],
) -> Pending[SlicedRows]:
    rows = shelves.collect(parts for one in dealt for parts in one.rows)
    files = shelves.collect(parts for one in dealt for parts in one.files)
    folders.add(folder for one in dealt for folder in one.holders)
    known = folders.shelved(), folders.roots
    tasks = [
        partial(matcher.match, rows.get(key, []), files.get(key, []), *known)
        for key in sorted({*rows, *files})
    ]
    then = partial(_matched, matcher.spec, read, folders, search() if search else None)
    return matcher.shelf.round(tasks, then)


def _matched(
    spec: SourceSpec,
    read: SlicedRows,
    folders: ImageFolders,
    searched: list[str] | None,
    found: list[_Matched],
) -> SlicedRows:
    facts = class_names.apply(
        read.facts, (one.labels.read()["label"] for one in found), spec.options
    )
    left = unlisted.entries([one.unnamed for one in found], folders, searched)
    slices = [
        Slice(sum(part.rows for part in parts), partial(_in_order, parts))
        for parts in shelves.collect(one.rows for one in found).values()
    ]
    return dataclasses.replace(read, slices=slices, facts=facts.with_unused(left, len(left)))


def _in_order(parts: list[Part]) -> pd.DataFrame:
    rows = shelves.read(parts)
    return rows.sort_values(_AT) if len(parts) > 1 else rows

"""A folder's images, as `walking.list_images` finds them, with only their names in one process."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pandas as pd

from foldpack.planning.sources import listing, locating, walking
from foldpack.planning.sources.cell_table import Texts, places, texts
from foldpack.planning.sources.protocol import Slice
from foldpack.planning.sources.rejects import VANISHED, reject
from foldpack.planning.sources.unused import DICOM, NOT_AN_IMAGE, Unused, storable
from foldpack.planning.spreading import shelf as shelves
from foldpack.planning.spreading.rounds import Pending
from foldpack.planning.spreading.shelf import Part, Shelf
from foldpack.records import storage
from foldpack.records.format.index import to_frame
from foldpack.records.format.rows import TEXT
from foldpack.records.storage import FileInfo, NameSpan, Unusable

_Entry = FileInfo | Unusable


class _Described(NamedTuple):
    """The images that a listing says more of than their names: all of a bucket's, or the faulty."""

    first: str
    last: str
    files: Part


class _Batch(NamedTuple):
    images: Part  # their names within the folder
    unused: Part
    described: list[_Described]
    faulty: list[str]


@dataclass(frozen=True)
class FolderFiles:
    folder: str
    images: Texts  # each one's path within the folder, in order
    unused: pd.DataFrame  # in the same order, with that path as its column `name`
    faulty: list[str]  # the images that will be rejected
    described: list[_Described]

    @property
    def others(self) -> pd.DataFrame:
        """The files that aren't named as images."""
        return self.unused[self.unused["kind"] == NOT_AN_IMAGE]

    def left_out(self, apart: str | None = None) -> pd.DataFrame:
        """The unused entries, but for those of an inner folder that is listed by itself."""
        own = ~self.unused["name"].str.startswith(f"{apart}/" if apart else "/")
        return self.unused.loc[own, list(Unused._fields)]

    def slices(self, rows: pd.DataFrame, shelf: Shelf) -> list[Slice]:
        """Rows whose ids are some of `images`, each with its file."""
        found, start = [], 0
        for part in shelf.cut(rows):
            first, last = (rows["image_name"].iloc[at] for at in (start, start + part.rows - 1))
            near = [one.files for one in self.described if one.first <= last and first <= one.last]
            found.append(Slice(part.rows, partial(_with_files, self.folder, part, near)))
            start += part.rows
        return found


def _with_files(folder: str, part: Part, described: list[Part]) -> pd.DataFrame:
    rows = part.read()
    names = rows["image_name"]
    known = shelves.read(described) if described else locating.tabulated([]).assign(name=texts([]))
    at = places(names, known["name"])
    rest = storage.join(storable(folder), "") + names[at < 0]
    files = [
        known.iloc[at[at >= 0]].set_axis(names.index[at >= 0]),
        locating.described(rest).set_axis(rest.index),
    ]
    locating.set_files(rows, pd.concat(files).sort_index())
    reject(rows, rows["size"] < 0, *VANISHED)
    return rows


def find(
    folder: str, excluded: tuple[str | None, ...], with_dicom: bool, shelf: Shelf
) -> Pending[FolderFiles]:
    """Only a large folder in a bucket takes a round."""
    then = partial(_gathered, folder, excluded, with_dicom)
    entrance = walking.Entrance(excluded)
    entries: Iterable[_Entry] = storage.walk_by_name(folder, entrance.enter)
    if shelf.scratch and listing.FolderLister().has_spans(folder):
        head = list(itertools.islice(entries, shelves.rows_per_part() + 1))
        if len(head) > shelves.rows_per_part() and head == sorted(head):  # as not all services list
            spans = listing.probed_spans(folder)
            return shelf.round([partial(_span, folder, excluded, shelf, s) for s in spans], then)
        entries = itertools.chain(head, entries)
    return then([(_batches(folder, entries, entrance, Shelf(), shelf), entrance.outputs)])


def _span(
    folder: str, excluded: tuple[str | None, ...], shelf: Shelf, span: NameSpan
) -> tuple[list[_Batch], set[str]]:
    entrance = walking.Entrance(excluded)
    entries = storage.within(folder, span, entrance.enter)
    return _batches(folder, entries, entrance, shelf, shelf), entrance.outputs


def _batches(
    folder: str, entries: Iterable[_Entry], entrance: walking.Entrance, near: Shelf, far: Shelf
) -> list[_Batch]:
    """The first part's worth of entries goes on the `near` shelf, as all names do."""
    entries, size = itertools.chain(entries, entrance.others), shelves.rows_per_part()
    found: list[_Batch] = []
    while (some := list(itertools.islice(entries, size))) or not found:
        found.append(_batch(folder, some, near, far if found else near))
    return found


def _batch(folder: str, entries: list[_Entry], for_names: Shelf, for_files: Shelf) -> _Batch:
    start = len(storable(folder).rstrip("/")) + 1
    images, left, files = [], [], {}
    for entry in filter(walking.is_in_a_folder, entries):
        path = storable(entry.path)
        name = path[start:]
        if why := walking.why_unused(entry, with_dicom=False):
            left.append((name, *map(storable, why)))
            if why.kind != DICOM:
                continue
        else:
            images.append(name)
        if isinstance(entry, Unusable) or entry.size >= 0 or path != entry.path:
            files[name] = entry
    table = locating.tabulated(files.values()).assign(name=texts(list(files)))
    names, entries_left = for_names.put_each(
        [texts(images).to_frame("name"), pd.DataFrame(left, None, ["name", *Unused._fields], TEXT)]
    )
    described = [_Described(min(files), max(files), for_files.put(table))] if files else []
    return _Batch(names, entries_left, described, table["name"][table["kind"] != ""].tolist())


def _gathered(
    folder: str,
    excluded: tuple[str | None, ...],
    with_dicom: bool,
    listed: Sequence[tuple[list[_Batch], set[str]]],
) -> FolderFiles:
    found = [batch for batches, _ in listed for batch in batches]
    outputs = walking.outputs_in(folder, {path for _, noted in listed for path in noted}, excluded)
    ours = tuple(storable(storage.relative(output, folder)) for output in outputs)

    def theirs(parts: list[Part]) -> Iterator[pd.DataFrame]:
        for rows in map(
            to_frame, shelves.tables([part for part in parts if part.rows] or parts[:1])
        ):
            yield rows[~rows["name"].str.startswith(ours)] if ours else rows

    images = [rows["name"] for rows in theirs([batch.images for batch in found])]
    left = pd.concat(theirs([batch.unused for batch in found]))
    left = left.drop_duplicates("name").sort_values("name")  # two spans may pass one hidden folder
    if with_dicom or not any(names.str.contains(r"\.[^/]*$").any() for names in images):
        images.append(left["name"][left["kind"] == DICOM])
        left = left[left["kind"] != DICOM]
    return FolderFiles(
        folder,
        _in_order(images),
        left,
        [name for batch in found for name in batch.faulty],
        [one for batch in found for one in batch.described],
    )


def _in_order(columns: list[Texts]) -> Texts:
    names = pd.concat(columns, ignore_index=True)
    later = names.iloc[1:].reset_index(drop=True)
    is_sorted = (names.iloc[:-1] <= later).all()  # as most listings already are
    return names if is_sorted else names.sort_values(ignore_index=True)

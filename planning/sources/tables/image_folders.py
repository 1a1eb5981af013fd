"""The folders where a table's images may lie, and the listing of their files into parts."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import pandas as pd

from foldpack.planning.sources import listing
from foldpack.planning.sources.cell_table import Texts, texts
from foldpack.planning.sources.locating import Finder
from foldpack.planning.sources.unused import storable
from foldpack.planning.spreading.shelf import Part, Shelf
from foldpack.records import storage
from foldpack.records.format.rows import TEXT
from foldpack.records.storage import FileInfo, Listing, NameSpan, archives

EMPTY_PARTS = r"([^:/]/)/+"  # which a bucket's names may have, as in cat//a.jpg
_IDS_PER_SPAN = 32  # that are sampled to cut a bucket's names evenly


@dataclass
class ImageFolders:
    """A tree that shows folders but no files: it puts those on the shelf as it lists them."""

    shelf: Shelf
    rows_per_part: int
    roots: list[str] = field(default_factory=list)  # in buckets, for workers to list by span
    known: dict[str, Listing] = field(default_factory=dict)
    _parts: list[Part] = field(default_factory=list)
    _waiting: list[pd.DataFrame] = field(default_factory=list)
    _paths: list[str] = field(default_factory=list)
    _names: listing.FolderLister = field(default_factory=listing.FolderLister)

    def stat(self, path: str) -> FileInfo | None:
        return None

    def children(self, folder: str) -> Listing:
        if folder not in self.known and not self._names.has_spans(folder):
            start = folder.rstrip("/") + "/"
            for batch in self._names.batches(folder):
                self._paths += [start + name for name in batch.files]
                if len(self._paths) >= min(self.rows_per_part, listing.BATCH):
                    self._shelve(self.rows_per_part)
            unusable = tuple(sorted(e for e in batch.unusable if e.reason != archives.LEAVES))
            self.known[folder] = Listing(sorted(batch.folders), [], unusable)
            if unusable:
                self._waiting.append(listing.entries(*zip(*unusable, strict=True)))
        return self.known.get(folder, Listing([], []))

    def _shelve(self, least: int) -> None:
        self._waiting.append(listing.entries(self._paths))
        self._paths = []
        if sum(map(len, self._waiting)) >= least:
            self._parts.append(self.shelf.put(pd.concat(self._waiting, ignore_index=True)))
            self._waiting = []

    def take_parts(self) -> list[Part]:
        """The files that have been listed here. There is at least one part."""
        self._shelve(0)
        parts, self._parts, self._names = self._parts, [], listing.FolderLister()
        return parts

    def list_for(self, ids: Texts, finder: Finder, whole: bool) -> None:
        """List the folders that the ids name. In a bucket, only note what they share."""
        finder, in_buckets = finder.through(self), []
        for parent in finder.parents(ids):
            if self._names.has_spans(parent):
                in_buckets.append(parent)
            elif real := parent if self._names.is_folder(parent) else finder.real_folder(parent):
                self.children(real)
        self.roots, root = finder.other_roots(in_buckets), finder.root
        is_needed = whole or any(storage.is_inside(parent, root) for parent in in_buckets)
        if is_needed and self._names.has_spans(root) and not is_under(root, self.roots):
            self.roots.append(root)

    def spans(self, ids: Texts, finder: Finder, count: int) -> list[tuple[str, NameSpan]]:
        """About `count` spans, which hold about as many of the ids each."""
        if not self.roots:
            return []
        step = max(1, len(ids) // (count * _IDS_PER_SPAN))
        sample = sorted(finder.paths(texts(ids.iloc[::step].tolist())).tolist())
        cuts = [sample[len(sample) * number // count] for number in range(1, count)]
        return [
            (root, span)
            for root in self.roots
            for span in listing.spans(cut for cut in cuts if cut.startswith(f"{root}/"))
        ]

    def add(self, holders: Iterable[str]) -> None:
        """Take in the folders in which the spans had files."""
        inner: dict[str, set[str]] = {root: set() for root in self.roots}
        for holder in holders:
            folder = re.sub(EMPTY_PARTS, r"\1", holder).rstrip("/")
            name = ""
            while folder not in inner:
                inner[folder] = {name}
                folder, _, name = folder.rpartition("/")
            inner[folder].add(name)
        self.known |= {f: Listing(sorted(names - {""}), []) for f, names in inner.items()}

    def shelved(self) -> Part:
        """Each folder that was listed, beside each folder in it, and beside a blank."""
        pairs = (
            (storable(folder), storable(name))
            for folder, found in self.known.items()
            for name in itertools.chain([""], found.folders)
        )
        return self.shelf.put(pd.DataFrame(pairs, columns=["folder", "inner"], dtype=TEXT))


def is_under(path: str, roots: Sequence[str]) -> bool:
    return any(storage.is_inside(path, root) for root in roots)

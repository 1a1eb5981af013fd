"""The folders where a table's images may lie, and the tasks that list their files."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from foldpack.planning.row_schemas import FILES
from foldpack.planning.sources import folder_files, listing, locating
from foldpack.planning.sources.cell_table import Texts, texts
from foldpack.planning.sources.protocol import ImageSearch, SourceSpec
from foldpack.planning.work_files import WorkTable, rows_per_task
from foldpack.records import names, storage
from foldpack.records.storage import FileInfo, Listing, NameSpan, archives

KEYED_FILES = FILES.append(pa.field("key", pa.large_string()))  # see `locating.keys`
EMPTY_PARTS = r"([^:/]/)/+"  # which a bucket's names may have, as in cat//a.jpg
_IDS_PER_SPAN = 32  # that are sampled to cut a bucket's names evenly


@dataclass(frozen=True)
class ListingTask:
    spec: SourceSpec
    files: WorkTable | tuple[str, NameSpan]  # names on a disk, or a span of a bucket's folder


class ListedFiles(NamedTuple):
    files: WorkTable
    holders: list[str]  # the folders that a span's files lie in


def list_files(task: ListingTask) -> ListedFiles:
    task.spec.stage()
    holders: set[str] = set()

    def keyed(files: pa.Table) -> pa.Table:
        if not isinstance(task.files, WorkTable):
            folders = pc.replace_substring_regex(files["path"], "/[^/]*$", "")
            holders.update(folders.unique().to_pylist())
        return files.append_column("key", pa.array(locating.keys(texts(files["path"]))))

    if isinstance(task.files, WorkTable):
        batches: Iterable[pa.Table] = [listing.described(task.files.read())]
    else:
        batches = listing.in_tables(storage.within(*task.files))
    return ListedFiles(task.spec.work.write(KEYED_FILES, map(keyed, batches)), sorted(holders))


class ImageFolders:
    """A tree that shows folders but no files. Those go to work files as they are listed."""

    def __init__(self, spec: SourceSpec, search: ImageSearch, test_folder: str | None) -> None:
        self.spec, self.search = spec, search
        self.roots: list[str] = []  # in buckets, for workers to list by span
        self.known: dict[str, Listing] = {}
        # Beside a table, which may lie in any folder, only its images' own folders are searched.
        self._is_whole = bool(spec.options.source.images or spec.is_folder)
        self._apart = {spec.output, spec.options.source.test_images, test_folder}
        self._names = listing.NameWriter(spec.work)
        self._lister = listing.FolderLister()

    def stat(self, path: str) -> FileInfo | None:
        return None

    def children(self, folder: str) -> Listing:
        if folder not in self.known and not self._lister.has_spans(folder):
            start = folder.rstrip("/") + "/"
            for batch in self._lister.batches(folder):
                self._names.add(listing.named([start + name for name in batch.files]))
            unusable = tuple(sorted(e for e in batch.unusable if e.reason != archives.LEAVES))
            self.known[folder] = Listing(sorted(batch.folders), [], unusable)
            if unusable:
                self._names.add(listing.tabulated(unusable))
        return self.known.get(folder, Listing([], []))

    def tasks(self, ids: Texts) -> list[ListingTask]:
        """List the names in the folders that the ids lead to. In a bucket, only cut spans."""
        finder, in_buckets = self.search.finder.through(self), []
        for parent in finder.parents(ids):
            if self._lister.has_spans(parent):
                in_buckets.append(parent)
            elif real := parent if self._lister.is_folder(parent) else finder.real_folder(parent):
                self.children(real)
        self.roots, root = finder.other_roots(in_buckets), finder.root
        is_needed = self._is_whole or any(storage.is_inside(one, root) for one in in_buckets)
        if is_needed and self._lister.has_spans(root) and not self.is_in_a_root(root):
            self.roots.append(root)
        self.searched()
        self._lister = listing.FolderLister()  # without the archives, which can't be pickled
        found: list[WorkTable | tuple[str, NameSpan]] = [*self._names.finish(), *self._spans(ids)]
        return [ListingTask(self.spec, files) for files in found]

    def _spans(self, ids: Texts) -> list[tuple[str, NameSpan]]:
        """Spans that hold about a task's worth of the ids each."""
        if not self.roots:
            return []
        count = min(-(-len(ids) // rows_per_task()), listing.MOST_SPANS)
        step = max(1, len(ids) // (count * _IDS_PER_SPAN))
        sample = sorted(self.search.finder.paths(texts(ids.iloc[::step].tolist())).tolist())
        cuts = [sample[len(sample) * number // count] for number in range(1, count)]
        return [
            (root, span)
            for root in self.roots
            for span in listing.spans(cut for cut in cuts if cut.startswith(f"{root}/"))
        ]

    def with_listing(self, listed: Sequence[ListedFiles]) -> WorkTable:
        """Take in the folders in which the spans had files, and return all the files."""
        inner: dict[str, set[str]] = {root: set() for root in self.roots}
        for holder in (holder for one in listed for holder in one.holders):
            folder, name = re.sub(EMPTY_PARTS, r"\1", holder).rstrip("/"), ""
            while folder not in inner:
                inner[folder] = {name}
                folder, _, name = folder.rpartition("/")
            inner[folder].add(name)
        self.known |= {f: Listing(sorted(found - {""}), []) for f, found in inner.items()}
        return WorkTable.concat(KEYED_FILES, (one.files for one in listed))

    def is_in_a_root(self, path: str) -> bool:
        return any(storage.is_inside(path, root) for root in self.roots)

    def searched(self) -> list[str] | None:
        """All the folders of the images, apart from clutter and any output of foldpack."""
        if not self._is_whole:
            return None
        root = self.search.finder.root
        waiting, visited, found = [root], set(), []
        for folder in waiting:
            inside = self.children(folder).folders
            # A link to a folder above would otherwise be followed round and round.
            visited.add(os.path.realpath(folder))
            is_output = any(name in inside for name in folder_files.OURS)
            if is_output and folder != root:
                continue
            found.append(folder)
            for name in inside:
                inner = storage.join(folder, name)
                ours = is_output and (
                    name in folder_files.OURS or names.version_number(name) is not None
                )
                is_wanted = not (ours or folder_files.is_clutter(name) or inner in self._apart)
                if is_wanted and os.path.realpath(inner) not in visited:
                    waiting.append(inner)
        return found

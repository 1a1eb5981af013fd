"""A folder's images, and the clutter around them."""

import functools
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from foldpack.planning.row_schemas import FILES
from foldpack.planning.sources import listing, unused
from foldpack.planning.sources.cell_table import Texts
from foldpack.planning.sources.listing import CLUTTER, IS_CLUTTER, OURS, Part, Walk, is_clutter
from foldpack.planning.sources.unused import DICOM, HIDDEN, NOT_AN_IMAGE, UNUSABLE, storable
from foldpack.planning.work_files import Workspace, WorkTable, rows_per_task
from foldpack.records import storage, vocabulary
from foldpack.records.errors import InputError
from foldpack.records.format.index import filled
from foldpack.records.format.rows import TEXT
from foldpack.records.names import version_number
from foldpack.records.storage import archives

PICTURE_ENDING = rf"(?i)\.(?:{'|'.join(sorted(vocabulary.IMAGE_EXTENSIONS))})$"
_OURS = rf"(?:^|/)(?:{'|'.join(OURS)})(?:/.*)?$"
# DICOM as it's exported: named by its UID, perhaps after the modality, or with Siemens' ending.
_FROM_A_SCANNER = re.compile(r"([A-Z]+\.?)?[012](\.\d+){4,}|.+\.ima", re.IGNORECASE)


def is_image_file(name: str) -> bool:
    """A file with no extension may be an image too: decoding goes by content."""
    return (vocabulary.is_image_name(name) or "." not in name) and not is_clutter(name)


def unwrapped(path: str) -> str:
    """The one folder that an archive holds, as packing a folder leaves it. Else the path itself."""
    if not (archive := archives.holding(path)) or archive.path != path or storage.stat(path):
        return path
    top = storage.children(path)
    if archive.directory.strays and not archive.directory.members:
        raise InputError(
            f"every name in {storage.shown(path)} leads out of it, such as "
            f"{archive.directory.strays[0].name!r}\n  pack it again from inside the folder"
        )
    found = [name for name in (*top.folders, *top.files) if not is_clutter(name)]
    return storage.join(path, *found) if len(found) == 1 and found[0] in top.folders else path


def _why_unused(name: str, fault: str) -> tuple[str, str]:
    """Why an entry gives no row. One that is named as an image gives a row, if only a reject."""
    if is_clutter(name):
        return HIDDEN, IS_CLUTTER
    if vocabulary.is_dicom_name(name) or _FROM_A_SCANNER.fullmatch(name):
        return DICOM, "it's a DICOM file among other images"
    if fault and not vocabulary.is_image_name(name):
        return UNUSABLE, fault
    if archives.SUFFIX.search(name):
        return NOT_AN_IMAGE, "an archive is read only if it's the source: unpack it"
    return ("", "") if is_image_file(name) else (NOT_AN_IMAGE, "it isn't named as an image")


@dataclass(frozen=True)
class FolderFiles:
    folder: str
    images: Texts  # each one's path within the folder, in order
    unused: pd.DataFrame  # in the same order, and indexed by that path

    @functools.cached_property
    def others(self) -> list[str]:
        """The files that aren't named as images."""
        return list(self.unused.index[self.unused["kind"] == NOT_AN_IMAGE].tolist())


@dataclass(frozen=True)
class Folder:
    """It's listed apart from the `excluded` folders, and from any output of foldpack.

    Unless `with_dicom`, DICOM files count as images only where there are no others.
    """

    path: str
    excluded: tuple[str | None, ...] = ()
    with_dicom: bool = False

    @property
    def start(self) -> str:
        return storable(storage.join(self.path, ""))

    def _listed(self) -> Iterable[pa.Table]:
        return listing.tables(Walk(self.excluded).entries(self.path))

    def by_name(self) -> FolderFiles:
        """List it here, without asking a disk about each file."""
        return self.sorted_out(self._listed())

    def paths(self) -> Texts:
        """Of all the entries, in order."""
        return self.start + self.own(self._listed())["name"]

    def partitions(self, work: Workspace) -> list[Part]:
        walk = Walk(self.excluded)
        entries = walk.entries(self.path)
        if walk.has_spans(self.path):
            head = list(itertools.islice(entries, rows_per_task() + 1))
            if len(head) > rows_per_task() and head == sorted(head):  # as not all services list
                return listing.probed_spans(self.path)
            entries = itertools.chain(head, entries)
        return listing.in_parts(entries, work) or [WorkTable(FILES)]

    def own(self, files: Iterable[pa.Table]) -> pd.DataFrame:
        """The `name` and any `reason` of the entries, in order. A hidden folder is one entry."""
        parts = []
        for some in itertools.chain(files, [FILES.empty_table()]):
            found = filled(some.select(["path", "reason"]))
            is_inside = found["path"].str.startswith(self.start)
            if apart := [f"{one}/" for one in self.excluded if one and one.startswith(self.start)]:
                is_inside &= ~found["path"].str.startswith(tuple(map(storable, apart)))
            names = found.pop("path")[is_inside].str.slice(len(self.start))
            hidden = names.str.replace(rf"((?:^|/){CLUTTER})/.*", r"\1", regex=True)
            parts.append(found[is_inside].assign(name=hidden))
        found = pd.concat(parts).sort_values("name", ignore_index=True)
        names = found["name"]
        is_ours = names.str.contains(_OURS)
        outputs = set(names[is_ours].str.replace(_OURS, "", regex=True).tolist())
        if "" in outputs or self.path in self.excluded:  # the output shares the folder
            inner = storage.children(self.path).folders
            outputs |= {name for name in inner if version_number(name) is not None}
        if starts := tuple(f"{output}/" for output in outputs - {""}):
            is_ours |= names.str.startswith(starts)
        return found[~is_ours & (names != names.shift(fill_value=""))]

    def sorted_out(self, files: Iterable[pa.Table]) -> FolderFiles:
        found = self.own(files)
        names = found["name"]
        is_plain = names.str.contains(PICTURE_ENDING) & ~names.str.contains(f"(?:^|/){CLUTTER}$")
        rest = found[~is_plain]
        reasons = map(_why_unused, map(storage.name, rest["name"]), rest["reason"])
        left = pd.DataFrame(reasons, rest.index, ["kind", "reason"], TEXT)
        is_image = is_plain | (left["kind"] == "").reindex(found.index, fill_value=False)
        if self.with_dicom or not names[is_image].str.contains(r"\.[^/]*$").any():
            is_image |= (left["kind"] == DICOM).reindex(found.index, fill_value=False)
        left, others = left[~is_image[left.index]], names[~is_image]
        entries = unused.of_files(self.start + others, left["kind"], left["reason"])
        images = names[is_image].reset_index(drop=True)
        return FolderFiles(self.path, images, entries.set_axis(others.array))

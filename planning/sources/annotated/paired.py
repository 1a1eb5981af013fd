"""The formats in which each image has files of its own, which workers share the reading of."""

import abc
import dataclasses
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from pathlib import PurePosixPath
from typing import ClassVar

from foldpack.planning.sources.annotated import recognising
from foldpack.planning.sources.annotated.source import AnnotatedImage, AnnotatedSource, Contents
from foldpack.planning.sources.cell_table import in_batches
from foldpack.planning.sources.folder_files import FolderFiles
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.records import storage, vocabulary
from foldpack.records.annotations.spatial.drawing import Drawing
from foldpack.records.images import BadImage

Drawn = tuple[Drawing, Sequence[Hashable]]  # and what to add to the source's tally


class PairedSource(AnnotatedSource):
    per_partition: ClassVar[int] = 2500

    @abc.abstractmethod
    def paired(self) -> Contents:
        """All the images, each with its files and no drawing yet."""

    @abc.abstractmethod
    def drawing(self, entry: AnnotatedImage) -> Drawn:
        """Read an image's files. BadImage gives the reason if they can't be used."""

    def contents(self, folder: str, apart: str | None = None) -> FolderFiles:
        return self.spec.folder(folder, apart, with_dicom=True).by_name()  # whose masks are PNG

    def partitions(self) -> list[Contents]:
        whole = self.paired()
        whole.entries, *others = list(in_batches(whole.entries, self.per_partition)) or [[]]
        return [whole, *(Contents(whole.root, entries) for entries in others)]

    def read(self, partition: Contents) -> Contents:
        scanned = dataclasses.replace(partition, entries=[], tally=Counter())
        for entry, seen in storage.overlapped(self._read_one, partition.entries, self.spec.path):
            scanned.entries.append(entry)
            scanned.tally.update(seen)
        return scanned

    def _read_one(self, entry: AnnotatedImage) -> tuple[AnnotatedImage, Sequence[Hashable]]:
        if entry.files is None:
            return entry, ()
        try:
            drawing, seen = (Drawing(), ()) if entry.fault else self.drawing(entry)
        except BadImage as bad:
            return entry._replace(fault=bad.reason).drawn(Drawing()), ()
        return entry.drawn(drawing), seen


class ListedSplits:
    """What the lists in ImageSets say. Each holds for the folder around it, such as VOC2007."""

    def __init__(self, spec: SourceSpec, files: Iterable[str], task: str) -> None:
        pattern = re.compile(rf"(.*?/)??(?:imagesets/(?:{task}/)?)?(\w+)\.txt", re.IGNORECASE)
        lists = [found for found in map(pattern.fullmatch, sorted(files)) if found]
        lists = [found for found in lists if "imagesets/" not in (found[1] or "").lower()]
        self._splits: dict[tuple[PurePosixPath, str], str] = {}
        self._whole: set[PurePosixPath] = set()  # the folders whose lists say what is trained on
        self.files: list[str] = []
        # The first is for what the others lack.
        for wanted in ("trainval", *dict.fromkeys(vocabulary.SPLITS.values())):
            split = vocabulary.usual_split(wanted) or "train"
            for file in (f for f in lists if (vocabulary.usual_split(f[2]) or f[2]) == wanted):
                self.files.append(path := storage.join(spec.path, file[0]))
                home, lines = PurePosixPath(file[1] or ""), recognising.read_lines(path, spec)
                self._splits |= {(home, _stem_in(line)): split for line in lines}
                if split == "train" and lines:
                    self._whole.add(home)

    def leave_out(self, path: str) -> bool:
        """Whether a file that no list names is thereby no part of the set."""
        return not self._whole.isdisjoint(PurePosixPath(path).parents)

    def of(self, path: str) -> str:
        file = PurePosixPath(path)
        found = (self._splits.get((home, file.stem)) for home in file.parents)
        return next(filter(None, found), "") if self._splits else ""


def _stem_in(line: str) -> str:
    """A line is a name, or an image's path, perhaps with its annotation's after it."""
    first = line.split()[0]
    name = storage.name((first if vocabulary.is_image_name(first) else line).replace("\\", "/"))
    return recognising.stem(name) if vocabulary.is_image_name(name) else name

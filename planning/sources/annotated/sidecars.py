"""The formats with an annotation file for each image, which is named after it."""

import abc
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

from foldpack.planning.sources import folder_files
from foldpack.planning.sources.annotated import recognising
from foldpack.planning.sources.annotated.entries import AnnotatedImage, AnnotatedImages
from foldpack.planning.sources.annotated.source import AnnotatedSource, Partition, in_partitions
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.unused import NOT_READ, OTHER_FILE, Unused
from foldpack.records import storage, vocabulary
from foldpack.records.annotations.spatial.drawing import Drawing

_YEAR = re.compile(r"VOC\d{4}")


class Sidecar(NamedTuple):
    name: str  # the image's id
    split: str | None  # None if the lists of the splits leave it out
    file: str  # blank for an unlabelled image
    has_image: bool = True


@dataclass(frozen=True)
class SidecarSource(AnnotatedSource):
    suffix: ClassVar[str]

    @staticmethod
    @abc.abstractmethod
    def starts_one(start: bytes) -> bool:
        """Whether a file that starts so is in this format."""

    @abc.abstractmethod
    def drawing(self, data: bytes) -> Drawing:
        """Raise ValueError if the file isn't in this format."""

    @classmethod
    def find(cls, spec: SourceSpec) -> Self | None:
        if not spec.is_folder or not cls._is_in(spec, spec.path, 2):
            return None
        by_year = any(map(_YEAR.fullmatch, recognising.folders_in(spec, spec.path)))
        return None if recognising.has_classes_of_its_own(spec, not by_year) else cls(spec)

    @classmethod
    def _is_in(cls, spec: SourceSpec, folder: str, depth: int) -> bool:
        names = sorted(n for n in storage.children(folder).files if n.lower().endswith(cls.suffix))
        for name in [name for name in names if not folder_files.is_clutter(name)][:3]:
            if cls.starts_one(storage.read(storage.join(folder, name), 0, 4096)):
                return True
        inner = recognising.folders_in(spec, folder) if depth else []
        if not recognising.is_asked(spec):
            usual = vocabulary.says_no_class, vocabulary.is_companion, _YEAR.fullmatch
            inner = [name for name in inner if any(test(name) for test in usual)]
        return any(cls._is_in(spec, storage.join(folder, name), depth - 1) for name in inner[:20])

    @property
    def _root(self) -> str:
        return self.spec.options.source.images or self.spec.path

    def partitions(self) -> list[Partition[Sidecar]]:
        """Files pair up by their own names, since the name inside is often another image's."""
        spec = self.spec
        contents = recognising.contents(spec, spec.path)
        pictures = contents if self._root == spec.path else recognising.contents(spec, self._root)
        images = defaultdict(list)
        for name in pictures.images.tolist():
            if not recognising.is_voc_mask(name):
                images[recognising.stem(storage.name(name))].append(name)
        lists = recognising.ListedSplits(spec, contents.others, "main")
        pairs = []
        for file in (name for name in contents.others if name.lower().endswith(self.suffix)):
            alike = images[recognising.stem(storage.name(file))]
            name = _nearest(file, alike) or recognising.stem(file)
            split = lists.of(file) or vocabulary.split_in(name) or vocabulary.split_in(file)
            place = None if not split and lists.leave_out(file) else split
            pairs.append(Sidecar(name, place, storage.join(spec.path, file), bool(alike)))
        if all(pair.split != "test" for pair in pairs):  # a competition's, without annotations
            named = ((name, lists.of(name)) for names in images.values() for name in names)
            taken = {pair.name for pair in pairs}
            tests = (n for n, split in named if (split or vocabulary.split_in(n)) == "test")
            pairs += [Sidecar(name, "test", "") for name in sorted(tests) if name not in taken]
        return in_partitions(pairs, lists.files)

    def read(self, partition: Partition[Sidecar]) -> AnnotatedImages:
        scanned = AnnotatedImages(self._root, files=partition.files)
        entries = storage.overlapped(self._entry, partition.items, self.spec.path)
        for pair, entry in zip(partition.items, entries, strict=True):
            scanned.accounted.append(pair.file)
            if pair.split is None and pair.has_image:
                scanned.leave_out(storage.join(self._root, pair.name), [pair.file])
            elif pair.split is None:
                scanned.leave_out(pair.file, [])
            elif entry.fault and not pair.has_image:
                scanned.unused.append(Unused(storage.shown(pair.file), OTHER_FILE, NOT_READ))
            else:
                scanned.entries.append(entry)
        return scanned

    def _entry(self, pair: Sidecar) -> AnnotatedImage:
        name, split, file, _ = pair
        if not file or split is None:
            return AnnotatedImage(name, split=split or "")
        data = storage.read(file, 0, self.spec.options.limits.max_file_size)
        try:
            return AnnotatedImage.of(name, self.drawing(data), split)
        except ValueError as error:
            why = f"{storage.shown(file)} isn't {self.title.removeprefix('Pascal ')} ({error})"
            return AnnotatedImage.faulty(name, split, why)


def _nearest(file: str, images: list[str]) -> str:
    """Of several images with one name, the one that shares the most folders with the file."""
    if len(images) < 2:
        return "".join(images)
    folders = set(file.split("/")[:-1])
    shared = [len(folders.intersection(name.split("/")[:-1])) for name in images]
    best = [name for name, count in zip(images, shared, strict=True) if count == max(shared)]
    if len(best) > 1 and len(set(map(recognising.stem, best))) == 1:
        return recognising.stem(best[0])  # which is then rejected, as it could be either
    return best[0] if len(best) == 1 else ""

"""Pascal VOC: its own layout, or an XML file beside each image."""

import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from foldpack.planning.sources import vocabulary, walking
from foldpack.planning.sources.annotated import recognising, voc_layout
from foldpack.planning.sources.annotated.entries import AnnotatedImage, AnnotatedImages, numbers
from foldpack.planning.sources.annotated.source import AnnotatedSource, in_partitions
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.records import storage
from foldpack.records.annotations.spatial.drawing import Drawing, Shape
from foldpack.records.annotations.spelling import canonical

_YEAR = re.compile(r"VOC\d{4}")
_EDGES = ("xmin", "ymin", "xmax", "ymax")

Pair = tuple[str, str, str]  # an image's id, its split, and its XML file if it has one


@dataclass(frozen=True)
class VocSource(AnnotatedSource):
    name, title = "voc", "Pascal VOC's XML"

    @classmethod
    def find(cls, spec: SourceSpec) -> Self | None:
        found = spec.is_folder and _has_xml(spec, spec.path, 2)
        if not found:
            return None
        by_year = any(map(_YEAR.fullmatch, recognising.folders_in(spec, spec.path)))
        return None if recognising.has_classes_of_its_own(spec, not by_year) else cls(spec)

    @property
    def _root(self) -> str:
        return self.spec.options.source.images or self.spec.path

    def partitions(self) -> Sequence[Sequence[Pair]]:
        """Files pair up by their own names, since an XML's `filename` is often another's."""
        spec = self.spec
        contents = recognising.contents(spec, spec.path)
        pictures = contents if self._root == spec.path else recognising.contents(spec, self._root)
        images = defaultdict(list)
        for name in pictures.images:
            if not voc_layout.is_mask(name):
                images[recognising.stem(storage.name(name))].append(name)
        lists = voc_layout.ListedSplits(spec, contents.others, "main")
        pairs = []
        for file in (name for name in contents.others if name.lower().endswith(".xml")):
            stem = recognising.stem(storage.name(file))
            name = _nearest(file, images[stem]) or recognising.stem(file)
            split = lists.of(file) or recognising.split_in(name) or recognising.split_in(file)
            pairs.append((name, split, storage.join(spec.path, file)))
        if all(split != "test" for _, split, _ in pairs):  # a competition's, without annotations
            named = ((name, lists.of(name)) for names in images.values() for name in names)
            taken = {name for name, _, _ in pairs}
            tests = (n for n, split in named if (split or recognising.split_in(n)) == "test")
            pairs += [(name, "test", "") for name in sorted(tests) if name not in taken]
        return in_partitions(pairs)

    def scan(self, partition: Sequence[Pair]) -> AnnotatedImages:
        read = functools.partial(_entry, self.spec)
        return AnnotatedImages(
            self._root, list(storage.overlapped(read, partition, self.spec.path))
        )


def _has_xml(spec: SourceSpec, folder: str, depth: int) -> bool:
    names = sorted(n for n in storage.children(folder).files if n.lower().endswith(".xml"))
    for name in [name for name in names if not walking.is_clutter(name)][:3]:
        start = storage.read(storage.join(folder, name), 0, 4096).replace(b"\0", b"")
        if b"<annotation" in start and b"<annotations" not in start:
            return True
    inner = recognising.folders_in(spec, folder) if depth else []
    if not recognising.is_asked(spec):
        usual = vocabulary.says_no_class, vocabulary.is_companion, _YEAR.fullmatch
        inner = [name for name in inner if any(test(name) for test in usual)]
    return any(_has_xml(spec, storage.join(folder, name), depth - 1) for name in inner[:20])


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


def _entry(spec: SourceSpec, pair: Pair) -> AnnotatedImage:
    name, split, file = pair
    if not file:
        return AnnotatedImage(name, split=split)
    try:
        root = ElementTree.fromstring(storage.read(file, 0, spec.options.limits.max_file_size))
        if root.tag != "annotation":
            raise ValueError(f"it starts with <{root.tag}>")
    except (ParseError, ValueError, LookupError) as error:
        return AnnotatedImage.faulty(
            name, split, f"{storage.shown(file)} isn't VOC's XML ({error})"
        )
    drawing = Drawing([_shape(one) for one in root.findall("object")])  # not an object's parts
    try:
        width, height = numbers(root.findtext(f"size/{side}", "") for side in ("width", "height"))
        drawing.size = (int(width), int(height)) if min(width, height) >= 1 else None
    except ValueError:
        drawing.size = None
    return AnnotatedImage.of(name, drawing, split)


def _shape(one: Element) -> Shape:
    name = canonical(one.findtext("name", ""))
    edges = [one.findtext(f"bndbox/{edge}", "").strip() for edge in _EDGES]
    try:
        left, top, right, bottom = numbers(edges)
    except ValueError:
        return Shape.unreadable(name or "?", " ".join(edges).strip() or "it has no bndbox")
    if not name:
        return Shape.unreadable("?", "it has no name")
    difficult = one.findtext("difficult", "").strip().lower() in ("1", "true")
    return Shape(name, (left, top, right, bottom), difficult=difficult)

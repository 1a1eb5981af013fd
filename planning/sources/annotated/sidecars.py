"""Pascal VOC and LabelMe: an annotation file for each image, which is named after it."""

import abc
import base64
import codecs
import math
import re
from collections import defaultdict
from typing import ClassVar, Self
from xml.etree.ElementTree import Element

import msgspec

from foldpack.planning.sources.annotated import figures, layouts
from foldpack.planning.sources.annotated.figures import declared_size, numbers
from foldpack.planning.sources.annotated.layouts import Drawn, ListedSplits, PairedSource
from foldpack.planning.sources.annotated.source import VOC_MASK_PATH, AnnotatedImage, Contents
from foldpack.planning.sources.folder_files import is_clutter
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.records import storage, vocabulary
from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.drawing import Drawing, Shape
from foldpack.records.annotations.spelling import canonical
from foldpack.records.images import BadImage
from foldpack.records.images.geometry import Size

_YEAR = re.compile(r"VOC\d{4}")
_EDGES = ("xmin", "ymin", "xmax", "ymax")
_ROTATION = "attributes/attribute[name='rotation']/value"  # which CVAT adds


class SidecarSource(PairedSource):
    suffix: ClassVar[str]
    start: ClassVar[bytes]  # a pattern for how such a file starts

    @abc.abstractmethod
    def parse(self, data: bytes) -> Drawing:
        """Raise ValueError if the file isn't in this format."""

    @classmethod
    def find(cls, spec: SourceSpec) -> Self | None:
        if not spec.is_folder or not cls._is_in(spec, spec.path, 2):
            return None
        by_year = any(map(_YEAR.fullmatch, spec.folders_in(spec.path)))
        return None if layouts.has_classes_of_its_own(spec, not by_year) else cls(spec)

    @classmethod
    def _is_in(cls, spec: SourceSpec, folder: str, depth: int) -> bool:
        names = sorted(n for n in storage.children(folder).files if n.lower().endswith(cls.suffix))
        for name in [name for name in names if not is_clutter(name)][:3]:
            start = storage.read(storage.join(folder, name), 0, 4096)
            if re.match(cls.start, start.replace(b"\0", b"")):  # which UTF-16 has
                return True
        inner = spec.folders_in(folder) if depth else []
        if not spec.asks_for_shapes:
            usual = vocabulary.says_no_class, vocabulary.is_companion, _YEAR.fullmatch
            inner = [name for name in inner if any(test(name) for test in usual)]
        return any(cls._is_in(spec, storage.join(folder, name), depth - 1) for name in inner[:20])

    def paired(self) -> Contents:
        """Files pair up by their own names, since the name inside is often another image's."""
        spec, root = self.spec, self.spec.images_root
        contents, images = self.contents(spec.path), defaultdict(list)
        for name in (contents if root == spec.path else self.contents(root)).images.tolist():
            if not re.search(VOC_MASK_PATH, name):
                images[layouts.stem(storage.name(name))].append(name)
        lists = ListedSplits(spec, contents.others, "main")
        scanned, taken = Contents(root, files=lists.files), set()
        for file in (name for name in contents.others if name.lower().endswith(self.suffix)):
            alike = images[layouts.stem(storage.name(file))]
            path = storage.join(spec.path, file)
            taken.add(name := _nearest(file, alike) or layouts.stem(file))
            split = lists.of(file) or vocabulary.split_in(name) or vocabulary.split_in(file)
            if split or not lists.leave_out(file):
                scanned.entries.append(AnnotatedImage(name, split, [path], hint=bool(alike)))
            elif alike:
                scanned.leave_out(storage.join(root, name), [path])
            else:
                scanned.leave_out(path, [])
        if all(entry.split != "test" for entry in scanned.entries):  # a competition's, unannotated
            rest = sorted(name for names in images.values() for name in names if name not in taken)
            tests = (n for n in rest if (lists.of(n) or vocabulary.split_in(n)) == "test")
            scanned.entries += [AnnotatedImage(name, "test", None) for name in tests]
        return scanned

    def drawing(self, entry: AnnotatedImage) -> Drawn:
        (file,) = entry.files or ()
        data = storage.read(file, 0, self.spec.options.limits.max_file_size)
        try:
            return self.parse(data), ()
        except ValueError as error:
            why = f"{storage.shown(file)} isn't {self.title.removeprefix('Pascal ')} ({error})"
            raise BadImage("corrupt", why) from None

    def read(self, partition: Contents) -> Contents:
        """A file that can't be read and has no image, as its `hint` says, is just another file."""
        scanned = super().read(partition)
        scanned.entries = [entry for entry in scanned.entries if entry.hint or not entry.fault]
        return scanned


def _nearest(file: str, images: list[str]) -> str:
    """Of several images with one name, the one that shares the most folders with the file."""
    if len(images) < 2:
        return "".join(images)
    folders = set(file.split("/")[:-1])
    shared = [len(folders.intersection(name.split("/")[:-1])) for name in images]
    best = [name for name, count in zip(images, shared, strict=True) if count == max(shared)]
    if len(best) > 1 and len(set(map(layouts.stem, best))) == 1:
        return layouts.stem(best[0])  # which is then rejected, as it could be either
    return best[0] if len(best) == 1 else ""


class VocSource(SidecarSource):
    title, suffix = "Pascal VOC's XML", ".xml"
    start = rb"(?s)(?!.*<annotations).*<annotation"

    def parse(self, data: bytes) -> Drawing:
        root = layouts.parse_xml(data, "annotation")
        size = declared_size(root.findtext("size/width"), root.findtext("size/height"))
        return Drawing(list(map(_voc_shape, root.findall("object"))), size=size)  # not its parts


def _voc_shape(one: Element) -> Shape:
    name = canonical(one.findtext("name", ""))
    edges = [one.findtext(f"bndbox/{edge}", "").strip() for edge in _EDGES]
    try:
        left, top, right, bottom, degrees = numbers([*edges, one.findtext(_ROTATION) or 0])
    except ValueError:
        return Shape.unreadable(name or "?", " ".join(edges).strip() or "it has no bndbox")
    if not name:
        return Shape.unreadable("?", "it has no name")
    difficult = one.findtext("difficult", "").strip().lower() in ("1", "true")
    return Shape(name, figures.around((left, top, right, bottom), degrees), difficult=difficult)


class _Figure(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None  # old files have only polygons
    group_id: int | str | None = None
    mask: str | None = None


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Figure]
    image_width: float | None = None
    image_height: float | None = None


class LabelMeSource(SidecarSource):
    title, suffix = "LabelMe's JSON", ".json"
    if_no_objects = "LabelMe's flags aren't read: for classes of whole images, give a table"
    # The image itself, or a long list of shapes, may come before any other key.
    start = rb'(?s)\W*\{(?=.*"(shapes|imageData)"\s*:)(?=.*"(flags|imagePath|points)"\s*:)'

    def parse(self, data: bytes) -> Drawing:
        try:
            file = msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8), type=_File, strict=False)
        except RecursionError:
            raise ValueError("it's nested too deeply") from None
        size = declared_size(file.image_width, file.image_height)
        shapes = ((self._shape(one, size), one.group_id) for one in file.shapes)
        return Drawing(figures.grouped(shapes), size=size)

    def _shape(self, one: _Figure, size: Size | None) -> Shape:
        name, kind = canonical(str(one.label)), one.shape_type or "polygon"
        if not name:
            return Shape.unreadable("?", "it has no label")
        try:
            points = numbers(value for point in one.points for value in point)
            match kind:
                case "rectangle":  # from the corner where the drag began
                    return Shape(name, regions.bounds([points]))
                case "polygon" | "rotation" | "oriented_rectangle":
                    return figures.polygon(name, points)
                case "circle":
                    (x, y), on_rim = one.points
                    reach = math.dist((x, y), on_rim)
                    box = x - reach, y - reach, x + reach, y + reach
                    return figures.polygon(name, figures.ellipse(box))
                case "mask":
                    pixels = regions.from_png(base64.b64decode(one.mask or ""))
                    corner = int(min(points[::2])), int(min(points[1::2]))
                    most = self.spec.options.limits.max_pixels
                    return figures.patch(name, pixels, corner, size, most)
        except ValueError as error:
            return Shape.unreadable(name, f"{kind}: {error}")
        return Shape.unreadable(name, f"{kind}: it's neither a box nor an outline")

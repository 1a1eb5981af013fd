"""CVAT's own XML, as its export "CVAT for images" writes it."""

import re
from collections import defaultdict
from typing import Self
from xml.etree.ElementTree import Element

from foldpack.planning.sources.annotated import figures, layouts
from foldpack.planning.sources.annotated.figures import declared_size, numbers
from foldpack.planning.sources.annotated.source import AnnotatedImage, AnnotatedSource, Contents
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.unused import OTHER_ANNOTATIONS, Unused
from foldpack.records import storage, vocabulary
from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.drawing import Drawing, Shape
from foldpack.records.annotations.spelling import canonical
from foldpack.records.errors import InputError
from foldpack.records.images.geometry import Size
from foldpack.records.wording import listed

_START = re.compile(rb"(?s)<annotations\b.*<(version|meta|image|track)\b")
_SIDES = ("width", "height")
_SAID = ("name", "subset")  # the attributes of an image that give its id and its split
_NO_OBJECT = "a tag has no place in its image"


class CvatSource(AnnotatedSource):
    title = "CVAT's XML"
    lists_names = True
    if_no_objects = "CVAT's tags aren't read: for classes of whole images, export it as ImageNet"

    @classmethod
    def is_own_file(cls, path: str) -> bool:
        return bool(_START.search(layouts.start_of(path, (".xml",), 4096)))

    @classmethod
    def find(cls, spec: SourceSpec) -> Self | None:
        found = list(filter(cls.is_own_file, layouts.files_near(spec, ".xml")))
        if not found or layouts.has_classes_of_its_own(spec):
            return None
        if len(found) > 1:
            raise InputError(
                f"several CVAT files could be meant: {listed(map(storage.shown, found))}\n"
                "  give one as the source, or export the whole project as one"
            )
        return cls(spec, tuple(found))

    def read(self, partition: str) -> Contents:
        shown, data = storage.shown(self.files[0]), layouts.read_whole(self.files[0], self.spec)
        try:
            root = layouts.parse_xml(data, "annotations")
        except ValueError as error:
            raise InputError(f"{shown} isn't CVAT's XML ({error})\n  export it again") from None
        if root.find("track") is not None:
            raise InputError(f'{shown} is of a video\n  export it as "CVAT for images"')
        scanned = Contents(self.spec.images_root)
        labels = (label for label in root.iterfind("meta//label") if not label.findtext("parent"))
        names = (label.findtext("name", "") for label in labels if label.findtext("type") != "tag")
        scanned.classes = tuple(dict.fromkeys(filter(None, map(canonical, names))))
        subsets = defaultdict(list)
        for image in root.iterfind("image"):
            subsets[image.get("subset", "")].append(image)
        for subset, images in subsets.items():
            start = _start_of_ids(scanned.root, subset, [one.get("name", "") for one in images])
            split = vocabulary.split_named(subset) or ("" if subset == "default" else subset)
            for image in images:
                name, size = image.get("name", ""), declared_size(*map(image.get, _SIDES))
                drawn = sorted((one for one in image if one.tag != "tag"), key=_depth)
                shapes = ((self._shape(one, size), one.get("group_id")) for one in drawn)
                drawing = Drawing(figures.grouped(shapes), size=size)
                columns = {key: value for key, value in image.items() if key not in _SAID}
                entry = AnnotatedImage(start + name, split, columns=columns)
                scanned.entries.append(entry.drawn(drawing))
                for tag in image.iterfind("tag"):
                    what = f"the tag {tag.get('label')} of {name} in {shown}"
                    scanned.unused.append(Unused(what, OTHER_ANNOTATIONS, _NO_OBJECT))
        return scanned

    def _shape(self, one: Element, size: Size | None) -> Shape:
        def read(*keys: str) -> list[float]:
            return numbers(one.get(key, "") for key in keys)

        if not (name := canonical(one.get("label", ""))):
            return Shape.unreadable("?", "it has no label")
        try:
            (degrees,) = numbers([one.get("rotation", 0)])
            match one.tag:
                case "box":
                    left, top, right, bottom = read("xtl", "ytl", "xbr", "ybr")
                    box, kind = (left, top, right, bottom), self.spec.stated_shapes
                    if degrees % 360 and kind and kind.has_regions:  # it's its own outline
                        return figures.polygon(name, figures.corners(box, degrees))
                    return Shape(name, figures.around(box, degrees))
                case "polygon":
                    return figures.polygon(name, numbers(re.split("[,;]", one.get("points", ""))))
                case "ellipse":
                    x, y, across, down = read("cx", "cy", "rx", "ry")
                    box = x - across, y - down, x + across, y + down
                    return figures.polygon(name, figures.ellipse(box, degrees))
                case "mask":
                    x0, y0, width, height = map(int, read("left", "top", *_SIDES))
                    if width * height > (most := self.spec.options.limits.max_pixels):
                        raise ValueError("it's over --max-pixels")
                    # Its runs go along the rows, where COCO's go down the columns.
                    counts = list(map(int, numbers(one.get("rle", "").split(","))))
                    regions.check(runs := regions.RunLengths((width, height), counts))
                    return figures.patch(name, regions.to_bitmap(runs).T, (x0, y0), size, most)
        except ValueError as error:
            return Shape.unreadable(name, f"{one.tag}: {error}")
        return Shape.unreadable(name, f"{one.tag}: export it as COCO, or COCO Keypoints")


def _depth(shape: Element) -> int:
    order = shape.get("z_order", "")
    return int(order) if re.fullmatch(r"-?[0-9]{1,9}", order) else 0


def _start_of_ids(root: str, subset: str, names: list[str]) -> str:
    """An export has its images in images/, or for a project in a folder there for each subset."""
    inner = [f"images/{subset}", subset] if re.fullmatch(r"\w[\w .-]*", subset) else []
    found = layouts.first_holding((storage.join(root, n) for n in (*inner, "images")), names)
    return f"{storage.relative(found, root)}/" if found else ""

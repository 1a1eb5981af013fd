"""Pascal VOC: its own layout, or an XML file beside each image."""

from dataclasses import dataclass
from xml.etree.ElementTree import Element

from foldpack.planning.sources.annotated import figures, recognising
from foldpack.planning.sources.annotated.figures import declared_size, numbers
from foldpack.planning.sources.annotated.sidecars import SidecarSource
from foldpack.records.annotations.spatial.drawing import Drawing, Shape
from foldpack.records.annotations.spelling import canonical

_EDGES = ("xmin", "ymin", "xmax", "ymax")
_ROTATION = "attributes/attribute[name='rotation']/value"  # which CVAT adds


@dataclass(frozen=True)
class VocSource(SidecarSource):
    name, title, suffix = "voc", "Pascal VOC's XML", ".xml"

    @staticmethod
    def starts_one(start: bytes) -> bool:
        start = start.replace(b"\0", b"")
        return b"<annotation" in start and b"<annotations" not in start

    def drawing(self, data: bytes) -> Drawing:
        root = recognising.parse_xml(data, "annotation")
        size = declared_size(root.findtext("size/width"), root.findtext("size/height"))
        return Drawing([_shape(one) for one in root.findall("object")], size=size)  # not its parts


def _shape(one: Element) -> Shape:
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

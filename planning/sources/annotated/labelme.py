"""LabelMe: a JSON file for each image."""

import base64
import codecs
import math
import re
from dataclasses import dataclass

import msgspec

from foldpack.planning.sources.annotated import figures
from foldpack.planning.sources.annotated.figures import declared_size, numbers
from foldpack.planning.sources.annotated.sidecars import SidecarSource
from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.drawing import Drawing, Shape
from foldpack.records.annotations.spelling import canonical
from foldpack.records.images.geometry import Size

# The image itself, or a long list of shapes, may come before any other key.
_START = re.compile(rb'(?s)\W*\{(?=.*"(shapes|imageData)"\s*:)(?=.*"(flags|imagePath|points)"\s*:)')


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


@dataclass(frozen=True)
class LabelMeSource(SidecarSource):
    name, title, suffix = "labelme", "LabelMe's JSON", ".json"
    if_no_objects = "LabelMe's flags aren't read: for classes of whole images, give a table"

    @staticmethod
    def starts_one(start: bytes) -> bool:
        return bool(_START.match(start))

    def drawing(self, data: bytes) -> Drawing:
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

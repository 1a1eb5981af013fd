"""What the kinds with a place in the image share: their cells, and how folds balance them.

A cell is short, whatever is drawn: `{"cat":2,"dog":1} #3f9a…`, the objects of each class and a hash
of the drawing. That is all that the solver, the index and a refresh see. The drawing itself is the
row's `detail`, which only the worker that writes the record reads, joined to the end of the cell.
"""

import abc
import dataclasses
import functools
import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import ClassVar

import msgspec
from msgspec.structs import replace

from foldpack.records.annotations import annotation, label_warnings
from foldpack.records.annotations.annotation import Annotation, Codes, LabelColumns, ParsedLabels
from foldpack.records.annotations.spatial import drawing as drawings
from foldpack.records.annotations.spatial.drawing import Drawing, Outcome, Shape
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import BYTES, Feature
from foldpack.records.images.geometry import Geometry
from foldpack.records.options import RecordOptions

_CELL = re.compile(r"\{.*\} #[0-9a-f]{16}")
_decode_counts = msgspec.json.Decoder(dict[str, int]).decode


@functools.lru_cache(maxsize=2)  # each of a record's features asks in turn
def drawing_in(cell: str) -> Drawing:
    """Of a cell that has its detail. It's shared, so it must not be changed."""
    return drawings.decode(cell.partition("\n")[2]) if cell else Drawing()


class Spatial(Annotation, abc.ABC):
    has_classes = spatial = True
    has_regions: ClassVar[bool] = False
    has_points: ClassVar[bool] = False

    # Parsing

    def spelled(self, drawing: Drawing) -> tuple[str, str]:
        """A source's drawing as a cell and its detail, without what this kind doesn't store."""
        drawing = replace(drawing, shapes=[self._trimmed(shape) for shape in drawing.shapes])
        if not self.has_points:
            drawing.keypoints, drawing.mirrored = (), ()
        if not self.has_background:
            drawing.background = None
        # Without the image's number, or two copies of an image would never have the same label.
        marked = drawings.encode(replace(drawing, image_id=None))
        digest = hashlib.blake2b(marked, digest_size=8).hexdigest()
        return f"{self._counted(drawing)} #{digest}", f"\n{drawings.encode(drawing).decode()}"

    def _trimmed(self, shape: Shape) -> Shape:
        if shape.region and shape.box and not self.has_regions:
            shape = replace(shape, region="")
        if shape.points and not self.has_points:
            shape = replace(shape, points=())
        if (box := shape.box) and (box[0] == box[2] or box[1] == box[3]):
            shape = replace(shape, fate=shape.fate or drawings.NO_AREA)
        return shape

    def _counted(self, drawing: Drawing) -> str:
        return self.cell_of([s.name for s in drawing.shapes if s.name and not s.fate])

    def parse(self, given: LabelColumns) -> ParsedLabels:
        cells = given.counts(given.columns[0])
        if len(given.columns) > 1 or not all(map(_CELL.fullmatch, cells)):
            raise InputError(
                f"--label-kind {self.name} needs annotations, and {given.table} has none\n"
                "  give COCO JSON, a Pascal VOC or YOLO folder, a table of boxes or run lengths, "
                "or --masks"
            )
        names = {name for cell in cells for name in self.objects_in(cell)}
        return ParsedLabels(given.columns[0], warnings=tuple(label_warnings.about_spelling(names)))

    def objects_in(self, cell: str) -> dict[str, int]:
        head = cell.partition("\n")[0]
        return _decode_counts(head[: head.rindex("}") + 1]) if cell else {}

    def classes_in(self, cell: str) -> list[str]:
        return list(self.objects_in(cell))

    def cell_of(self, labels: Sequence[str]) -> str:
        counts = dict.fromkeys(sorted(labels), 0)  # quicker than a Counter, for a few
        for label in labels:
            counts[label] += 1
        return drawings.encode(counts).decode()

    # Stratifying

    def strata(self, cells: Sequence[str], counts: Codes, seed: int) -> annotation.Strata:
        """An image is once in the stratum of each class's images, and per object in another."""
        lists = []
        for found in map(self.objects_in, cells):
            lists.append(own := list(found) or [""])
            for name, count in found.items():
                own += ["\n" + name] * count
        strata = annotation.Strata.of_classes(lists, seed)
        names = ["" if name.startswith("\n") else name for name in strata.names]
        return dataclasses.replace(strata, names=names)

    def ranks(self, cells: Sequence[str], counts: Codes) -> Codes:
        """Bring together the images of each rare class."""
        found = [self.objects_in(cell) for cell in cells]
        totals = Counter(name for one in found for name in one)
        keys = (sorted((totals[name], name, n) for name, n in one.items()) for one in found)
        return annotation.ranks_by(list(zip(keys, cells, strict=True)))

    # Storing

    def moved(self, cell: str, geometry: Geometry) -> str:
        if not cell:
            return cell
        drawing = drawings.move(drawing_in(cell), geometry, self.has_regions)
        return self._with_detail(self._as_stored(drawing))

    def _as_stored(self, drawing: Drawing) -> Drawing:
        """A moved drawing, with a note in place of each shape that a record wouldn't show."""
        return drawing

    def _with_detail(self, drawing: Drawing) -> str:
        return f"{self._counted(drawing)}\n{drawings.encode(drawing).decode()}"

    def outcome(self, cell: str) -> str:
        if not cell:
            return ""
        drawing = drawing_in(cell)
        assert drawing.geometry
        kept = sum(shape.name != drawings.IGNORED for shape in drawing.shapes)
        turned = drawing.geometry.turn != 1 and not drawing.frame and bool(kept)
        outcome = Outcome(drawing.geometry, kept, drawing.notes, turned)
        return "\n".join((cell.partition("\n")[0], drawings.encode(outcome).decode()))

    def moved_as_before(self, cell: str, outcome: str) -> str | None:
        if cell and not outcome:
            return None
        return cell and self.moved(cell, drawings.read_outcome(outcome).geometry)

    def image_number(self, cell: str) -> int | None:
        return drawing_in(cell).image_id

    def features(self, width: int, options: RecordOptions) -> list[Feature]:
        if options.one_hot or options.label_dtype != "int" or {"height", "width"} & {*options.omit}:
            flags = "--one-hot, --label-dtype float, or --omit of the height and width"
            remedy = f"choose --preset {self.preset} or tfds" if options.preset else "drop it"
            raise InputError(f"{self.plural} can't be stored with {flags}\n  {remedy}")
        return self._features(width, options.preset == self.preset)

    @abc.abstractmethod
    def _features(self, classes: int, under_preset: bool) -> list[Feature]: ...

    def image_features(self, options: RecordOptions) -> list[Feature]:
        named = {"source_id": "source_id"}
        if options.preset == self.preset:
            named = {
                "source_id": "image/source_id",
                "image_format": "image/format",
                "image_sha256": "image/key/sha256",
            }
        return [Feature(name, key, BYTES, encoding="text") for name, key in named.items()]

    # Showing

    def caption(self, cell: str, class_names: Mapping[str, str]) -> str:
        found = sorted(self.objects_in(cell).items(), key=lambda pair: -pair[1])
        parts = (class_names.get(c, c) + (f" ×{n}" if n > 1 else "") for c, n in found)
        return ", ".join(parts) or ("no object" if cell else "")

    def for_table(self, cells: Sequence[str], class_labels: Sequence[str]) -> Sequence[str]:
        return [cell[: cell.rfind("}") + 1] for cell in cells]

"""What scanning an annotated source gives: an entry for each image."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import pyarrow as pa

from foldpack.planning.sources.cell_table import Table
from foldpack.planning.sources.unused import NO_SPLIT, OTHER_FILE, Unused
from foldpack.planning.work_files import RowRange, Workspace, WorkTable
from foldpack.records import storage
from foldpack.records.annotations.spatial import drawing as drawings
from foldpack.records.annotations.spatial.drawing import Drawing
from foldpack.records.annotations.spatial.kind import Spatial
from foldpack.records.format.manifest import Legend

_DRAWINGS = pa.schema([("drawing", pa.large_binary())])


class AnnotatedImage(NamedTuple):
    name: str  # the image's id
    drawing: bytes = b""  # encoded, which takes far less memory; none for an unlabelled image
    split: str = ""
    fault: str = ""  # why the image's annotation can't be read
    shapes: int = 0
    regions: int = 0  # how many of the shapes have one
    columns: Mapping[str, str] = {}
    number: str = ""  # the source's own for the image
    presumed: bool = False  # whether only --unannotated says that it has no object

    @classmethod
    def of(
        cls, name: str, drawing: Drawing, split: str = "", columns: Mapping[str, str] = {}
    ) -> "AnnotatedImage":
        sound = [shape for shape in drawing.shapes if not shape.fate]
        regions = sum(bool(shape.region) for shape in sound)
        return cls(name, drawings.encode(drawing), split, "", len(sound), regions, columns)

    @classmethod
    def faulty(cls, name: str, split: str, fault: str) -> "AnnotatedImage":
        return cls.of(name, Drawing(), split)._replace(fault=fault)


@dataclass
class AnnotatedImages:
    root: str  # what the ids are relative to
    entries: list[AnnotatedImage] = field(default_factory=list)
    unused: list[Unused] = field(default_factory=list)
    classes: tuple[str, ...] = ()  # where the source lists them, in the order of their ids
    legend: Legend = field(default_factory=Legend)
    kind: Spatial | None = None  # of label, where the format suggests one
    notes: tuple[str, ...] = ()  # for the description
    warnings: tuple[str, ...] = ()
    accounted: list[str] = field(default_factory=list)  # files with no row, such as masks
    files: Sequence[str] = ()  # those that are about all the images, such as lists
    names: Mapping[str, str] = field(default_factory=dict)  # of classes that are spelled otherwise
    # Of a table with a row for each object: itself, and the first row of each row's image.
    table: Table | None = None
    first_rows: Mapping[int, int] = field(default_factory=dict)
    image_column: str = "image"
    drawings: WorkTable = field(default=WorkTable(_DRAWINGS))  # taken out of the first entries

    def leave_out(self, image: str, labels: Iterable[str]) -> None:
        """Account for an image that is in none of the source's splits, and for its labels."""
        self.accounted.append(image)
        self.unused.append(Unused(storage.shown(image), NO_SPLIT, "no split names it"))
        why = "its image is in no split"
        self.unused += [Unused(storage.shown(file), OTHER_FILE, why) for file in labels]

    def in_work_file(self, work: Workspace) -> Self:
        """The same, without its drawings in memory."""
        drawn = {"drawing": [entry.drawing for entry in self.entries]}
        self.drawings = work.write(_DRAWINGS, [pa.table(drawn, _DRAWINGS)])
        self.entries = [entry._replace(drawing=b"") for entry in self.entries]
        return self

    def with_drawings(self) -> Iterator[tuple[AnnotatedImage, bytes]]:
        files = (RowRange(file, 0, self.drawings.rows).read() for file in self.drawings.files)
        stored = (drawing for table in files for drawing in table["drawing"].to_pylist())
        return ((entry, next(stored, entry.drawing)) for entry in self.entries)

"""From any format's entries to a source's rows: one for each image."""

import abc
import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import pandas as pd
import pyarrow as pa

from foldpack.planning.row_schemas import BULK
from foldpack.planning.sources import columns, unused
from foldpack.planning.sources.cell_table import HEAD, Table, Texts, in_batches, places, texts
from foldpack.planning.sources.columns import Columns
from foldpack.planning.sources.folder_files import is_clutter
from foldpack.planning.sources.protocol import Source, SourceRows, SourceSpec
from foldpack.planning.sources.rows.interpreting import interpret
from foldpack.planning.sources.size_limits import check_rows
from foldpack.planning.sources.unused import Unused, reject
from foldpack.planning.work_files import RowRange, WorkTable
from foldpack.records import annotations, storage, vocabulary
from foldpack.records.annotations import Annotation
from foldpack.records.annotations.spatial import drawing as drawings
from foldpack.records.annotations.spatial.cells import Spatial
from foldpack.records.annotations.spatial.drawing import Drawing
from foldpack.records.annotations.spatial.kinds import BOXES, INSTANCES, KEYPOINTS
from foldpack.records.errors import InputError
from foldpack.records.format.index import with_nulls
from foldpack.records.format.manifest import Legend, read_manifest
from foldpack.records.format.rows import BAD_LABEL, TEXT
from foldpack.records.wording import counted

_BACKGROUND, _LABEL, _SPLIT = "background", "objects", "split"
VOC_MASK_PATH = r"(?i)(?:^|/)segmentation(?:class|object)\w*/"
_DRAWINGS = pa.schema([("drawing", pa.large_binary())])


class AnnotatedImage(NamedTuple):
    name: str  # the image's id
    split: str = ""
    files: Sequence[str] | None = ()  # that are about it alone; None for an unlabelled image
    hint: Any = None  # what its format needs to know, to read those
    columns: Mapping[str, str] = {}
    number: str = ""  # the source's own for the image
    fault: str = ""  # why its annotation can't be read
    presumed: bool = False  # whether only --unannotated says that it has no object
    drawing: bytes = b""  # encoded, which takes far less memory
    shapes: int = 0
    regions: int = 0  # how many of the shapes have one

    def drawn(self, drawing: Drawing) -> Self:
        sound = [shape for shape in drawing.shapes if not shape.fate]
        regions = sum(bool(shape.region) for shape in sound)
        return self._replace(drawing=drawings.encode(drawing), shapes=len(sound), regions=regions)


@dataclass
class Contents:
    """What a partition holds. The first also says what holds for the whole source."""

    root: str  # what the ids are relative to
    entries: list[AnnotatedImage] = field(default_factory=list)
    unused: list[Unused] = field(default_factory=list)
    files: Sequence[str] = ()  # further ones that are about many images, such as lists
    classes: tuple[str, ...] = ()  # where the source lists them, in the order of their ids
    names: Mapping[str, str] = field(default_factory=dict)  # of classes that are spelled otherwise
    meanings: Mapping[str, str] = field(default_factory=dict)  # of shapes that are named by a value
    background: str = ""  # the class of a mask's other pixels, where the format tells it
    legend: Legend = field(default_factory=Legend)
    kind: Spatial | None = None  # of label, where the format suggests one
    notes: tuple[str, ...] = ()  # for the description
    warnings: tuple[str, ...] = ()
    tally: Counter[Any] = field(default_factory=Counter)  # of what a format judges as a whole
    # Of a table with a row for each object: itself, and the first row of each row's image.
    table: Table | None = None
    first_rows: Mapping[int, int] = field(default_factory=dict)
    image_column: str = "image"
    drawings: WorkTable = field(default=WorkTable(_DRAWINGS))  # taken out of the first entries

    def leave_out(self, image: str, labels: Iterable[str]) -> None:
        """Account for an image that is in none of the source's splits, and for its labels."""
        self.unused.append(Unused(storage.shown(image), unused.NO_SPLIT, "no split names it"))
        why = "its image is in no split"
        self.unused += [Unused(storage.shown(file), unused.OTHER_FILE, why) for file in labels]

    def accounted(self) -> list[str]:
        """The files that have no row, and were read or are listed already, as they are shown."""
        read = (storage.shown(file) for entry in self.entries for file in entry.files or ())
        return list(map(unused.storable, (*read, *(one.entry for one in self.unused))))


@dataclass(frozen=True)
class AnnotatedSource(Source):
    title: ClassVar[str]  # of the format
    lists_names: ClassVar[bool] = False  # whether a class called 100 is a name, and not an id
    if_no_objects: ClassVar[str] = ""  # where the format has labels that aren't objects too
    files: tuple[str, ...] = ()  # those of the format's that are about many images

    @classmethod
    def recognise(cls, spec: SourceSpec) -> Self | None:
        is_own = not spec.is_folder and cls.is_own_file(spec.path)
        if is_own and not spec.allows_shapes:
            raise InputError(
                f"{spec.shown} is {cls.title}, and the flags ask for labels of whole images\n"
                "  drop them, or give --label-kind boxes"
            )
        try:
            found = cls(spec, (spec.path,)) if is_own else spec.allows_shapes and cls.find(spec)
        except InputError:
            if stays_whole(spec):
                return None
            raise
        return found if found and not stays_whole(spec) else None

    @classmethod
    def is_own_file(cls, path: str) -> bool:
        """Whether it's a file that no other kind of source could read."""
        return False

    @classmethod
    @abc.abstractmethod
    def find(cls, spec: SourceSpec) -> Self | None:
        """The source, if a path that is no file of its own is in this format."""

    @abc.abstractmethod
    def read(self, partition: Any) -> Contents: ...

    def scan(self, partition: Any) -> Contents:
        scanned = self.read(partition)
        drawn = pa.table({"drawing": [entry.drawing for entry in scanned.entries]}, _DRAWINGS)
        scanned.drawings = self.spec.work.write(_DRAWINGS, [drawn])
        scanned.entries = [entry._replace(drawing=b"") for entry in scanned.entries]
        return scanned

    def joined(self, scans: Sequence[Contents]) -> Contents:
        return dataclasses.replace(
            scans[0],
            entries=[entry for scan in scans for entry in scan.entries],
            drawings=WorkTable.concat(_DRAWINGS, (scan.drawings for scan in scans)),
            tally=sum((scan.tally for scan in scans), Counter()),
        )

    def folders(self) -> list[str]:
        """Those that are the source's own, so that any file there has to be accounted for."""
        return [self.spec.path] if self.spec.is_folder else []

    def column_names(self) -> list[str]:
        entries = self.read(self.partitions()[0]).entries
        return list(dict.fromkeys(name for entry in entries for name in entry.columns))

    def check(self) -> None:
        """Only a flag that names a column makes it worth reading a part of the source."""
        self._refuse_other_flags()
        if self.spec.options.source.keep_columns or self.spec.table_options.placing_columns:
            self._table(self.read(self.partitions()[0]))

    def _refuse_other_flags(self) -> None:
        given = self.spec.options.source
        others = [*given.shape_flags, *(["--label-column"] if given.label_column else [])]
        if others := [flag for flag in others if flag not in self.flags]:
            problem = f"{self.spec.shown} is read as {self.title}"
            raise InputError(f"{problem}, so {others[0]} has no use: drop it")

    def cells(self, scans: Sequence[Contents]) -> pd.DataFrame:
        if table := scans[0].table:
            return table.cells
        scanned, kind = self._whole(scans)
        labels, _ = self._spelled(scanned, kind)
        cells = self._table(scanned, labels)[0].cells
        return cells.assign(**{_LABEL: kind.for_table(labels, scanned.classes)})

    def rows(self, scans: Sequence[Contents]) -> SourceRows:
        spec, (scanned, kind) = self.spec, self._whole(scans)
        labels, details = self._spelled(scanned, kind)
        table, roles = self._table(scanned, labels)
        read = interpret(table, roles, spec.table_options, kind)
        read.rows["own_number"] = texts([entry.number for entry in scanned.entries])
        read.rows["presumed_empty"] = [entry.presumed for entry in scanned.entries]
        faults = texts([entry.fault for entry in scanned.entries])
        reject(read.rows, faults != "", BAD_LABEL, faults)
        if search := spec.search(table, roles.image):
            others = [one for one in self.folders() if not search.whole or one != scanned.root]
            restate = functools.partial(_restated, texts(scanned.accounted()))
            search = dataclasses.replace(search, other_folders=others, restate=restate)
        about = [
            f"{kind.plural} from {self.title}" + "".join(f" ({note})" for note in scanned.notes),
            f"groups from {table.origin(roles.group)}" if roles.group else "",
            "splits from the source" if roles.split or roles.fold else "",
        ]
        ids_only = Legend(category_ids=scanned.legend.category_ids)
        facts = dataclasses.replace(
            read.facts.with_unused(unused.table(scanned.unused)),
            legend=scanned.legend if kind.has_points else ids_only,
            description=", ".join(filter(None, about)),
            labels_in_columns=False,
            warnings=(*read.facts.warnings, *scanned.warnings),
            first_rows=scanned.first_rows,
            read_files=(*self.files, *scanned.files),
            presumes_empty=bool(read.rows["presumed_empty"].any()),
        )
        if not spec.options.source.class_names:
            classes = filter(None, (scanned.background, *scanned.classes))
            facts = facts.declaring(classes, scanned.names)
            as_names = self.lists_names and bool(scanned.classes)
            facts = dataclasses.replace(facts, declared_as_names=as_names)
        return SourceRows(read.rows, facts, bulk=details, search=search)

    def _whole(self, scans: Sequence[Contents]) -> tuple[Contents, Spatial]:
        """All the images, and their kind of label."""
        scanned, shown = self.joined(scans), self.spec.shown
        self._refuse_other_flags()
        if not scanned.entries:
            raise InputError(f"{shown} names no image, as {self.title}")
        if self.if_no_objects and not any(e.shapes or e.fault for e in scanned.entries):
            raise InputError(f"no image of {shown} has a box or an outline\n  {self.if_no_objects}")
        if self.spec.locate and self.spec.options.source.unannotated == "empty":
            scanned.entries += self.without_annotation(scanned)
        check_rows(shown, len(scanned.entries), self.spec.options.limits)
        kind, classes = self._kind(scanned), scanned.classes
        are_ids = classes and all(map(str.isdigit, classes)) and not self.lists_names
        usual = "0" if are_ids and "0" not in classes else _BACKGROUND
        scanned.background = (scanned.background or usual) if kind.has_background else ""
        return scanned, kind

    def _kind(self, scanned: Contents) -> Spatial:
        """The stated kind, or else the one that loses least. Any doubt is added to the warnings."""
        shapes = sum(entry.shapes for entry in scanned.entries)
        regions = sum(entry.regions for entry in scanned.entries)
        if stated := self.spec.stated_shapes:
            no_points = stated.has_points and not scanned.legend.keypoints
            if no_points or (stated.has_regions and shapes and not regions):
                lacks = "keypoints" if no_points else "outlines"
                raise InputError(
                    f"--label-kind {stated.name} needs {lacks}, and {self.spec.shown} has none\n"
                    f"  give --label-kind boxes{', or --masks' if stated.has_regions else ''}"
                )
            return stated
        outlined = INSTANCES if 0 < regions == shapes else BOXES
        kind = scanned.kind or (KEYPOINTS if scanned.legend.keypoints else outlined)
        before = _guessed_before(self.spec)
        before = before if isinstance(before, Spatial) and before.name != kind.name else None
        if before and before.has_points == kind.has_points and (regions or not before.has_regions):
            scanned.warnings += (
                f"the labels stay {before.plural}, as in the last version\n"
                f"  a first run would now give --label-kind {kind.name}",
            )
            return before
        if regions and not kind.has_regions and not kind.has_points:
            scanned.warnings += (
                f"only {regions:,} of {counted(shapes, 'object')} have an outline, so boxes alone "
                "are stored\n  with --label-kind instances, the others' masks fill their boxes",
            )
        return kind

    def _spelled(self, scanned: Contents, kind: Spatial) -> tuple[list[str], WorkTable]:
        """Each image's label, and a work file of the details that are too long for one."""
        files = (RowRange(file, 0, scanned.drawings.rows).read() for file in scanned.drawings.files)
        stored = (drawing for table in files for drawing in table["drawing"].to_pylist())
        labels = []

        def detail(entry: AnnotatedImage) -> str:
            label = text = ""
            if encoded := next(stored, entry.drawing):
                drawing = drawings.decode(encoded)
                for shape in drawing.shapes if scanned.meanings else ():
                    shape.name = scanned.meanings[shape.name]
                drawing.image_id = int(entry.number) if entry.number else None
                drawing.frame = self.spec.options.source.annotation_frame or ""
                drawing.keypoints = scanned.legend.keypoints
                drawing.mirrored = scanned.legend.mirrored
                drawing.background = scanned.background or None
                label, text = kind.spelled(drawing)
            labels.append(label)
            return text

        details = ({"detail": some} for some in in_batches(map(detail, scanned.entries)))
        return labels, self.spec.work.write(BULK, (with_nulls(some, BULK) for some in details))

    def without_annotation(self, scanned: Contents) -> Iterable[AnnotatedImage]:
        """The images that lie in the same folders as annotated ones, and have no entry."""
        names = [entry.name for entry in scanned.entries[:HEAD]]
        finder = self.spec.finder(scanned.root, names)
        found = ((finder.find(one.name), one.split) for one in scanned.entries if one.name)
        splits = {path: split for path, split in found if isinstance(path, str)}
        homes = defaultdict(set)
        for path, split in splits.items():
            homes[storage.parent(path)].add(split)
        taken = {*scanned.accounted(), *map(storage.shown, splits)}
        for folder in sorted(home for home in homes if storage.is_inside(home, finder.root)):
            split = min(homes[folder]) if len(homes[folder]) == 1 else ""
            for name in filter(vocabulary.names_an_image, storage.children(folder).files):
                if not is_clutter(name) and storage.shown(path := f"{folder}/{name}") not in taken:
                    name = storage.relative(path, finder.root)
                    yield AnnotatedImage(name, split, presumed=True).drawn(Drawing())

    def _table(self, scanned: Contents, labels: Sequence[str] = ()) -> tuple[Table, Columns]:
        """A row for each image. The quick check does without their labels."""
        options, entries, image = self.spec.table_options, scanned.entries, scanned.image_column
        own = {image: [entry.name for entry in entries], _LABEL: labels or [""] * len(entries)}
        others = pd.DataFrame([entry.columns for entry in entries], dtype=TEXT).fillna("")
        cells = pd.DataFrame(own, dtype=TEXT).join(others.drop(columns=list(own), errors="ignore"))
        splits, derived = [entry.split for entry in entries], frozenset[str]()
        # One split alone is a set to be dealt into folds, and not a choice of the source's.
        if len(set(splits)) > 1 and not options.source.path_pattern:
            cells[_SPLIT], derived = texts(splits), frozenset([_SPLIT])
        rows = list(dict.fromkeys(scanned.first_rows.values()))
        last = max(scanned.first_rows, default=0)
        rows += range(last + 1, last + 1 + len(entries) - len(rows))
        cells.index = pd.Index(rows, name="row")
        whole = scanned.table or Table(self.spec.shown, cells)
        table = Table(whole.name, cells, scanned.root, derived=derived, skipped=whole.skipped)
        roles = columns.choose(table, options, image, (_LABEL,))
        return columns.from_ids(table, roles, options)


def _restated(accounted: Texts, left: pd.DataFrame) -> pd.DataFrame:
    """The files that no id leads to. The `accounted` ones were read, or are listed already."""
    left = left[places(left["entry"], accounted) < 0]
    is_unlisted = left["kind"] == unused.UNLISTED
    left.loc[is_unlisted, ["kind", "reason"]] = unused.UNANNOTATED, "it has no annotation"
    others = left["entry"].str.contains(VOC_MASK_PATH)
    left.loc[others, ["kind", "reason"]] = unused.OTHER_ANNOTATIONS, "see --masks"
    return left


def _guessed_before(spec: SourceSpec) -> Annotation | None:
    """The kind of label of the version that is being refreshed, unless a flag chose it."""
    then = spec.from_earlier(read_manifest)
    if then and not then.options.source.label_kind:
        return annotations.named(then.label_kind)
    return None


def stays_whole(spec: SourceSpec) -> bool:
    """A source that was read for its classes goes on being so, until a flag says otherwise."""
    before = None if spec.asks_for_shapes else _guessed_before(spec)
    return bool(before and not before.spatial)

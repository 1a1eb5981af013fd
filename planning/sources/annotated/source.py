"""From any format's entries to a source's rows: one for each image."""

import abc
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import pandas as pd
import pyarrow as pa

from foldpack.planning.row_schemas import BULK
from foldpack.planning.sources import columns, folder_files, path_fields, tables, unused
from foldpack.planning.sources.annotated import figures, recognising
from foldpack.planning.sources.annotated.entries import AnnotatedImage, AnnotatedImages
from foldpack.planning.sources.cell_table import BATCH, Table, places, texts
from foldpack.planning.sources.protocol import ImageSearch, Source, SourceRows, SourceSpec
from foldpack.planning.sources.rejects import reject
from foldpack.planning.sources.size_limits import too_many_rows
from foldpack.planning.sources.tables import in_folders, probing
from foldpack.planning.work_files import WorkTable
from foldpack.records import storage, vocabulary
from foldpack.records.annotations.label_columns import BAD_LABEL
from foldpack.records.annotations.spatial import drawing as drawings
from foldpack.records.annotations.spatial.drawing import Drawing, Shape
from foldpack.records.annotations.spatial.kind import Spatial
from foldpack.records.annotations.spatial.objects import BOXES, INSTANCES, KEYPOINTS
from foldpack.records.errors import InputError
from foldpack.records.format.index import with_nulls
from foldpack.records.format.manifest import Legend
from foldpack.records.format.rows import TEXT
from foldpack.records.images.geometry import Box
from foldpack.records.wording import counted

FILES_PER_PARTITION = 2500
BACKGROUND = "background"
_LABEL, _SPLIT = "objects", "split"


_Item = TypeVar("_Item")


class Partition(NamedTuple, Generic[_Item]):
    items: Sequence[_Item]
    files: Sequence[str]  # in the first, those that were read to find all the items


@dataclass(frozen=True)
class AnnotatedSource(Source):
    title: ClassVar[str]  # of the format
    lists_names: ClassVar[bool] = False  # whether a class called 100 is a name, and not an id
    if_no_objects: ClassVar[str] = ""  # where the format has labels that aren't objects too

    @classmethod
    def recognise(cls, spec: SourceSpec) -> Self | None:
        if not recognising.is_possible(spec):
            if not spec.is_folder and cls.is_own_file(spec.path):
                raise InputError(
                    f"{storage.shown(spec.path)} is {cls.title}, and the flags ask for labels of "
                    "whole images\n  drop them, or give --label-kind boxes"
                )
            return None
        try:
            found = cls.find(spec)
        except InputError:
            if recognising.stays_whole(spec):
                return None
            raise
        return None if found and recognising.stays_whole(spec) else found

    @classmethod
    def is_own_file(cls, path: str) -> bool:
        """Whether it's a file that no other kind of source could read."""
        return False

    @classmethod
    @abc.abstractmethod
    def find(cls, spec: SourceSpec) -> Self | None:
        """The source, if the path is in this format."""

    @abc.abstractmethod
    def read(self, partition: Any) -> AnnotatedImages: ...

    def scan(self, partition: Any) -> AnnotatedImages:
        return self.read(partition).in_work_file(self.spec.work)

    def with_classes(self, scanned: AnnotatedImages, drawing: Drawing) -> Drawing:
        """An entry's drawing, once all of the source is known."""
        return drawing

    def joined(self, scans: Sequence[AnnotatedImages]) -> AnnotatedImages:
        return dataclasses.replace(
            scans[0],
            entries=[entry for scan in scans for entry in scan.entries],
            drawings=WorkTable.concat(scans[0].drawings.schema, (one.drawings for one in scans)),
            unused=[entry for scan in scans for entry in scan.unused],
            accounted=[file for scan in scans for file in scan.accounted],
        )

    def folders(self) -> list[str]:
        """Those that are the source's own, so that any file there has to be accounted for."""
        return [self.spec.path] if self.spec.is_folder else []

    def turned(self, name: str, box: Box, degrees: float) -> Shape:
        """A box that may be turned. It's its own outline only where masks are asked for."""
        if degrees % 360 and (kind := recognising.stated_kind(self.spec)) and kind.has_regions:
            return figures.polygon(name, figures.corners(box, degrees))
        return Shape(name, figures.around(box, degrees))

    def column_names(self) -> list[str]:
        entries = self.read(self.partitions()[0]).entries
        return list(dict.fromkeys(name for entry in entries for name in entry.columns))

    def check(self) -> None:
        """Only a flag that names a column makes it worth reading a part of the source."""
        source, folds = self.spec.options.source, self.spec.options.folds
        self._refuse_other_flags()
        if source.keep_columns or folds.named_group or folds.fold_column or folds.split_column:
            scanned = self.read(self.partitions()[0])
            self._joined_table(scanned, [""] * len(scanned.entries))

    def _refuse_other_flags(self) -> None:
        given = self.spec.options.source
        others = [*given.shape_flags, *(["--label-column"] if given.label_column else [])]
        if others := [flag for flag in others if flag not in self.flags]:
            raise InputError(
                f"{storage.shown(self.spec.path)} is read as {self.title}, so {others[0]} has no "
                "use: drop it"
            )

    def cells(self, scans: Sequence[AnnotatedImages]) -> pd.DataFrame:
        if table := scans[0].table:
            return table.cells
        scanned, kind, _, loaded, _ = self._loaded(self.joined(scans))
        cells = loaded.table.cells
        return cells.assign(**{_LABEL: kind.for_table(cells[_LABEL].tolist(), scanned.classes)})

    def rows(self, scans: Sequence[AnnotatedImages]) -> SourceRows:
        scanned, kind, warnings, loaded, details = self._loaded(self.joined(scans))
        spec, given = self.spec, self.spec.options.source
        read = tables.rows_of(spec, loaded, kind)
        read.rows["place"] = range(1, len(read.rows) + 1)
        read.rows["own_number"] = texts([entry.number for entry in scanned.entries])
        faults = texts([entry.fault for entry in scanned.entries])
        reject(read.rows, faults != "", BAD_LABEL, faults)
        read.rows["presumed_empty"] = [entry.presumed for entry in scanned.entries]
        accounted = [unused.storable(storage.shown(file)) for file in scanned.accounted if file]
        accounted += [unused.storable(entry.entry) for entry in scanned.unused]
        searched = scanned.root if given.images or spec.is_folder else None
        others = [folder for folder in self.folders() if folder != searched]
        restate, facts = partial(_restated, texts(accounted)), read.facts
        search = read.search and ImageSearch(read.search.finder, others, restate)
        roles, ids_only = loaded.columns, Legend(category_ids=scanned.legend.category_ids)
        about = [
            f"{kind.plural} from {self.title}" + "".join(f" ({note})" for note in scanned.notes),
            f"groups from {loaded.table.origin(roles.group)}" if roles.group else "",
            "splits from the source" if roles.split or roles.fold else "",
        ]
        facts = dataclasses.replace(
            facts,
            description=", ".join(filter(None, about)),
            labels_in_columns=False,
            warnings=(*facts.warnings, *scanned.warnings, *warnings),
            legend=scanned.legend if kind.has_points else ids_only,
            first_rows=scanned.first_rows,
            read_files=(*scanned.files, *(scanned.table.files if scanned.table else ())),
            presumes_empty=bool(read.rows["presumed_empty"].any()),
        )
        if not given.class_names:
            background = self.background(scanned, kind)
            classes = dict.fromkeys(
                [background, *scanned.classes] if background else scanned.classes
            )
            facts = dataclasses.replace(
                facts,
                declared_classes=tuple(map(str, classes)),
                declared_in_order=True,
                class_names=dict(scanned.names),
                declared_as_names=self.lists_names and bool(scanned.classes),
            )
        facts = facts.with_unused(unused.table(scanned.unused), len(scanned.unused))
        return SourceRows(read.rows, facts, bulk=details, search=search)

    def _loaded(
        self, scanned: AnnotatedImages
    ) -> tuple[AnnotatedImages, Spatial, list[str], in_folders.Joined, WorkTable]:
        options, shown = self.spec.table_options, storage.shown(self.spec.path)
        self._refuse_other_flags()
        if not scanned.entries:
            raise InputError(f"{shown} names no image, as {self.title}")
        if self.if_no_objects and not any(e.shapes or e.fault for e in scanned.entries):
            raise InputError(f"no image of {shown} has a box or an outline\n  {self.if_no_objects}")
        if self.spec.locate and options.source.unannotated == "empty":
            scanned.entries += self.without_annotation(scanned)
        if len(scanned.entries) > options.limits.max_rows:
            raise too_many_rows(shown, options.limits.max_rows)
        kind, warnings = self._kind(scanned)
        background = self.background(scanned, kind)
        labels: list[str] = []

        def details() -> Iterator[pa.Table]:
            drawn = scanned.with_drawings()
            while some := list(itertools.islice(drawn, BATCH)):
                spelled = [self._spelled(scanned, *pair, kind, background) for pair in some]
                labels.extend(label for label, _ in spelled)
                yield with_nulls({"detail": [detail for _, detail in spelled]}, BULK)

        bulk = self.spec.work.write(BULK, details())
        return scanned, kind, warnings, self._joined_table(scanned, labels), bulk

    def _spelled(
        self,
        scanned: AnnotatedImages,
        entry: AnnotatedImage,
        encoded: bytes,
        kind: Spatial,
        background: str | None,
    ) -> tuple[str, str]:
        if not encoded:
            return "", ""
        drawing = self.with_classes(scanned, drawings.decode(encoded))
        drawing.image_id = int(entry.number) if entry.number else None
        drawing.frame = self.spec.options.source.annotation_frame or ""
        drawing.keypoints, drawing.mirrored = scanned.legend.keypoints, scanned.legend.mirrored
        drawing.background = background
        return kind.spelled(drawing)

    def background(self, scanned: AnnotatedImages, kind: Spatial) -> str | None:
        if not kind.has_background:
            return None
        are_ids = scanned.classes and all(map(str.isdigit, scanned.classes))
        return (
            "0" if are_ids and not self.lists_names and "0" not in scanned.classes else BACKGROUND
        )

    def _kind(self, scanned: AnnotatedImages) -> tuple[Spatial, list[str]]:
        """The stated kind, or else the one that loses least."""
        shapes = sum(entry.shapes for entry in scanned.entries)
        regions = sum(entry.regions for entry in scanned.entries)
        if stated := recognising.stated_kind(self.spec):
            no_points = stated.has_points and not scanned.legend.keypoints
            if no_points or (stated.has_regions and shapes and not regions):
                lacks = "keypoints" if no_points else "outlines"
                raise InputError(
                    f"--label-kind {stated.name} needs {lacks}, and "
                    f"{storage.shown(self.spec.path)} has none\n"
                    f"  give --label-kind boxes{', or --masks' if stated.has_regions else ''}"
                )
            return stated, []
        outlined = INSTANCES if 0 < regions == shapes else BOXES
        kind = scanned.kind or (KEYPOINTS if scanned.legend.keypoints else outlined)
        before = recognising.guessed_before(self.spec)
        if (
            isinstance(before, Spatial)
            and before.name != kind.name
            and before.has_points == kind.has_points
            and (regions or not before.has_regions)
        ):
            return before, [
                f"the labels stay {before.plural}, as in the last version\n"
                f"  a first run would now give --label-kind {kind.name}"
            ]
        if regions and not kind.has_regions and not kind.has_points:
            return kind, [
                f"only {regions:,} of {counted(shapes, 'object')} have an outline, so boxes alone "
                "are stored\n  with --label-kind instances, the others' masks fill their boxes"
            ]
        return kind, []

    def without_annotation(self, scanned: AnnotatedImages) -> list[AnnotatedImage]:
        """The images that lie in the same folders as annotated ones, and have no entry."""
        names = [entry.name for entry in scanned.entries]
        table = Table("", pd.DataFrame({"image": texts(names)}), scanned.root)
        finder = probing.finder(table, "image", self.spec.options.source, self.spec.output, True)
        found = (finder.find(name) if name else None for name in names)
        pairs = zip(found, scanned.entries, strict=True)
        splits = {file.path: e.split for file, e in pairs if isinstance(file, storage.FileInfo)}
        homes: dict[str, set[str]] = {}
        for path, split in splits.items():
            homes.setdefault(storage.parent(path), set()).add(split)
        taken = {*splits, *scanned.accounted}
        return [
            AnnotatedImage.of(
                storage.relative(path, finder.root), Drawing(), min(used) if len(used) == 1 else ""
            )._replace(presumed=True)
            for folder, used in sorted(homes.items())
            for name in sorted(finder.listing(folder).files)
            if vocabulary.names_an_image(name) and not folder_files.is_clutter(name)
            if (path := storage.join(folder, name)) not in taken
            if storage.is_inside(path, finder.root)
        ]

    def _joined_table(self, scanned: AnnotatedImages, labels: list[str]) -> in_folders.Joined:
        options, entries, image = self.spec.table_options, scanned.entries, scanned.image_column
        cells = pd.DataFrame([entry.columns for entry in entries], dtype=TEXT).fillna("")
        cells[image], cells[_LABEL] = texts([e.name for e in entries]), texts(labels)
        derived = set()
        splits = [entry.split for entry in entries]
        # One split alone is a set to be dealt into folds, and not a choice of the source's.
        if len(set(splits)) > 1 and not options.source.path_pattern:
            cells[_SPLIT], derived = texts(splits), {_SPLIT}
        rows = list(dict.fromkeys(scanned.first_rows.values()))
        last = max(scanned.first_rows, default=0)
        rows += range(last + 1, last + 1 + len(entries) - len(rows))
        own = [image, _LABEL]
        cells = cells[[*own, *cells.columns.drop(own)]].set_axis(pd.Index(rows, name="row"))
        name = scanned.table.name if scanned.table else storage.shown(self.spec.path)
        skipped = scanned.table.skipped if scanned.table else ()
        table = Table(name, cells, scanned.root, derived=frozenset(derived), skipped=skipped)
        roles = columns.choose(table, options, image, (_LABEL,))
        table, roles = path_fields.from_ids(table, roles, options)
        return in_folders.Joined(table, roles)


def in_partitions(
    items: Sequence[_Item], files: Sequence[str], most: int = FILES_PER_PARTITION
) -> list[Partition[_Item]]:
    starts = range(0, len(items) or 1, most)
    return [Partition(items[at : at + most], () if at else files) for at in starts]


def _restated(accounted: "pd.Series[str]", left: pd.DataFrame) -> pd.DataFrame:
    """The files that no id leads to. The `accounted` ones were read, or are listed already."""
    left = left[places(left["entry"], accounted) < 0]
    is_unlisted = left["kind"] == unused.UNLISTED
    left.loc[is_unlisted, ["kind", "reason"]] = unused.UNANNOTATED, "it has no annotation"
    others = left["entry"].str.contains(recognising.VOC_MASK_PATH)
    left.loc[others, ["kind", "reason"]] = unused.OTHER_ANNOTATIONS, "see --masks"
    return left

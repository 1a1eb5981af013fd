"""Finding the files of an annotated source, and pairing each image with its own."""

import abc
import dataclasses
import posixpath
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import ClassVar
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from foldpack.planning.sources import table_formats
from foldpack.planning.sources.annotated.source import AnnotatedImage, AnnotatedSource, Contents
from foldpack.planning.sources.cell_table import in_batches
from foldpack.planning.sources.folder_files import FolderFiles, is_clutter
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.table_formats import json_rows
from foldpack.planning.sources.tables import box_columns, own_table
from foldpack.records import storage, vocabulary
from foldpack.records.annotations.spatial.drawing import Drawing
from foldpack.records.errors import InputError
from foldpack.records.images import BadImage

_LAYOUT_FOLDERS = re.compile("imagesets|segmentation(class|object)|runs|xmls|labeltxt")
_LOOK = 1 << 16  # bytes
_VIA = rb'"shape_attributes"|"_via_|,region_shape_attributes,'
_CREATE_ML = rb'(?s)"annotations?"\s*:\s*\[\s*\{[^\]]*"coordinates"\s*:\s*\{'
_LVIS = rb'"(not_exhaustive|neg)_category_ids"'
_LABEL_STUDIO = rb'"(rectangle|polygon|brush|keypoint|ellipse)labels"|"original_width"'
_DOTA = rb"(?m)\A(imagesource:|gsd:|(-?[\d.]+[ \t]+){8}[A-Za-z]\S*([ \t]+\d)?\s*$)"
_LABELME = rb'(?s)\A(?=.*"shapes"\s*:\s*\[).*"imagePath"\s*:'
_OTHER_TOOLS = {
    _VIA: "an export of the VGG Image Annotator (VIA)\n"
    '  open it in VIA 2, and choose "Export Annotations (COCO format)"',
    _CREATE_ML: "in CreateML's format\n  export it as COCO JSON or Pascal VOC; or save a row for "
    "each object, and give --box-format center_xywh",
    _LVIS: "in LVIS's format, which leaves some objects unmarked\n  to read it as COCO JSON all "
    "the same, give each image a file_name: the last two parts of its coco_url",
    _LABEL_STUDIO: f"an export of Label Studio's regions\n  {json_rows.LABEL_STUDIO_ADVICE}",
    _DOTA: "in DOTA's format\n  convert it to COCO JSON, or to YOLO's oriented boxes as "
    "Ultralytics' convert_dota_to_yolo_obb does",
    _LABELME: "one of LabelMe's files\n  give the folder of all of them as the source",
}
VOC_MASKS = "SegmentationClass"
Drawn = tuple[Drawing, Sequence[Hashable]]  # and what to add to the source's tally


def files_near(spec: SourceSpec, suffix: str) -> Iterator[str]:
    """Those that could be about many images: at the top, or in a split's or a like folder."""
    if not spec.is_folder:
        return
    inner = spec.folders_in(spec.path)
    inner = [n for n in inner if vocabulary.folder_split(n) or vocabulary.is_companion(n)]
    for folder in (spec.path, *(storage.join(spec.path, name) for name in inner)):
        names = [n for n in storage.children(folder).files if n.lower().endswith(suffix)]
        if len(names) <= 50:  # more are a file for each image
            yield from (storage.join(folder, n) for n in sorted(names) if not is_clutter(n))


def has_classes_of_its_own(spec: SourceSpec, in_folders_too: bool = True) -> bool:
    """Class folders and label tables keep their meaning, whatever lies beside their images."""
    if spec.asks_for_shapes:
        return False
    folders, options = [spec.path, *spec.split_folders()], spec.table_options
    names = (name for folder in folders for name in spec.folders_in(folder))
    if options.source.label_column or (in_folders_too and sum(map(_may_be_a_class, names)) > 1):
        return True
    tables = (own_table(folder, options) for folder in folders)
    return any(table and not box_columns.lists_objects(table, options) for table in tables)


def _may_be_a_class(folder: str) -> bool:
    said = vocabulary.says_no_class(folder) or vocabulary.is_companion(folder)
    return not said and not _LAYOUT_FOLDERS.fullmatch(vocabulary.key(folder))


def stem(path: str) -> str:
    return posixpath.splitext(path)[0]


def first_holding(folders: Iterable[str], names: Sequence[str]) -> str | None:
    """The first of some usual places that has any of a sample of the images."""
    sample = [posixpath.normpath(name) for name in names[:: len(names) // 20 + 1]]
    sample = [name for name in sample if not name.startswith((".", "/"))]
    for folder in filter(storage.is_folder, dict.fromkeys(folders)):
        if any(storage.stat(storage.join(folder, name)) for name in sample):
            return folder
    return None


def read_whole(path: str, spec: SourceSpec) -> bytes:
    """An annotation file's bytes, unless it's absurdly large."""
    most = spec.options.limits.max_file_size
    if (info := storage.stat(path)) and info.size > most:
        raise InputError(f"{storage.shown(path)} is over {most:,} bytes: raise --max-file-size")
    return storage.read(path)


def read_lines(path: str, spec: SourceSpec) -> list[str]:
    lines = table_formats.decode_text(read_whole(path, spec), storage.shown(path)).splitlines()
    return [line.strip() for line in lines if line.strip()]


def parse_xml(data: bytes, tag: str) -> Element:
    """Raise ValueError unless it's XML of that kind."""
    try:
        root: Element = ElementTree.fromstring(data)
    except (ParseError, LookupError) as error:
        raise ValueError(error) from None
    if root.tag != tag:
        raise ValueError(f"it starts with <{root.tag}>")
    return root


def refuse_other_tool(path: str, start: bytes) -> None:
    """Given a file's first bytes."""
    for sign, what in _OTHER_TOOLS.items():
        if re.search(sign, start[:_LOOK]):
            raise InputError(f"{storage.shown(path)} is {what}")


def start_of(path: str, suffixes: tuple[str, ...], size: int = _LOOK) -> bytes:
    """Nothing, unless there is such a file."""
    is_one = path.lower().endswith(suffixes) and storage.stat(path)
    return storage.read(path, 0, size) if is_one else b""


class PairedSource(AnnotatedSource):
    per_partition: ClassVar[int] = 2500

    @abc.abstractmethod
    def paired(self) -> Contents:
        """All the images, each with its files and no drawing yet."""

    @abc.abstractmethod
    def drawing(self, entry: AnnotatedImage) -> Drawn:
        """Read an image's files. BadImage gives the reason if they can't be used."""

    def contents(self, folder: str, apart: str | None = None) -> FolderFiles:
        return self.spec.folder(folder, apart, with_dicom=True).by_name()  # whose masks are PNG

    def partitions(self) -> list[Contents]:
        whole = self.paired()
        whole.entries, *others = list(in_batches(whole.entries, self.per_partition)) or [[]]
        return [whole, *(Contents(whole.root, entries) for entries in others)]

    def read(self, partition: Contents) -> Contents:
        scanned = dataclasses.replace(partition, entries=[], tally=Counter())
        for entry, seen in storage.overlapped(self._read_one, partition.entries, self.spec.path):
            scanned.entries.append(entry)
            scanned.tally.update(seen)
        return scanned

    def _read_one(self, entry: AnnotatedImage) -> tuple[AnnotatedImage, Sequence[Hashable]]:
        if entry.files is None:
            return entry, ()
        try:
            drawing, seen = (Drawing(), ()) if entry.fault else self.drawing(entry)
        except BadImage as bad:
            return entry._replace(fault=bad.reason).drawn(Drawing()), ()
        return entry.drawn(drawing), seen


class ListedSplits:
    """What the lists in ImageSets say. Each holds for the folder around it, such as VOC2007."""

    def __init__(self, spec: SourceSpec, files: Iterable[str], task: str) -> None:
        pattern = re.compile(rf"(.*?/)??(?:imagesets/(?:{task}/)?)?(\w+)\.txt", re.IGNORECASE)
        lists = [found for found in map(pattern.fullmatch, sorted(files)) if found]
        lists = [found for found in lists if "imagesets/" not in (found[1] or "").lower()]
        self._splits: dict[tuple[PurePosixPath, str], str] = {}
        self._whole: set[PurePosixPath] = set()  # the folders whose lists say what is trained on
        self.files: list[str] = []
        # The first is for what the others lack.
        for wanted in ("trainval", *dict.fromkeys(vocabulary.SPLITS.values())):
            split = vocabulary.usual_split(wanted) or "train"
            for file in (f for f in lists if (vocabulary.usual_split(f[2]) or f[2]) == wanted):
                self.files.append(path := storage.join(spec.path, file[0]))
                home, lines = PurePosixPath(file[1] or ""), read_lines(path, spec)
                self._splits |= {(home, _stem_in(line)): split for line in lines}
                if split == "train" and lines:
                    self._whole.add(home)

    def leave_out(self, path: str) -> bool:
        """Whether a file that no list names is thereby no part of the set."""
        return not self._whole.isdisjoint(PurePosixPath(path).parents)

    def of(self, path: str) -> str:
        file = PurePosixPath(path)
        found = (self._splits.get((home, file.stem)) for home in file.parents)
        return next(filter(None, found), "") if self._splits else ""


def _stem_in(line: str) -> str:
    """A line is a name, or an image's path, perhaps with its annotation's after it."""
    first = line.split()[0]
    name = storage.name((first if vocabulary.is_image_name(first) else line).replace("\\", "/"))
    return stem(name) if vocabulary.is_image_name(name) else name

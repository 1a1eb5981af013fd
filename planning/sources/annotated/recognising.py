"""Looking at a path: its layout, and when to take one that could also be read for its classes."""

import contextlib
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from foldpack.planning.sources import earlier, folder_files, table_formats
from foldpack.planning.sources.annotated import table_columns
from foldpack.planning.sources.folder_files import FolderFiles
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.table_formats import json_rows
from foldpack.planning.sources.tables import in_folders
from foldpack.records import annotations, storage, vocabulary
from foldpack.records.annotations import Annotation
from foldpack.records.annotations.spatial.kind import Spatial
from foldpack.records.errors import FoldpackError, InputError
from foldpack.records.format.manifest import read_manifest

_LAYOUT_FOLDERS = (
    "imagesets",
    "segmentationclass",
    "segmentationobject",
    "runs",
    "xmls",
    "labeltxt",
)
_LOOK = 1 << 16  # bytes
_OTHER_TOOLS = (
    (
        rb'"shape_attributes"|"_via_|,region_shape_attributes,',
        "an export of the VGG Image Annotator (VIA)",
        'open it in VIA 2, and choose "Export Annotations (COCO format)"',
    ),
    (
        rb'(?s)"annotations?"\s*:\s*\[\s*\{[^\]]*"coordinates"\s*:\s*\{',
        "in CreateML's format",
        "export it as COCO JSON or Pascal VOC; or save a row for each object, and give "
        "--box-format center_xywh",
    ),
    (
        rb'"(not_exhaustive|neg)_category_ids"',
        "in LVIS's format, which leaves some objects unmarked",
        "to read it as COCO JSON all the same, give each image a file_name: the last two parts of "
        "its coco_url",
    ),
    (
        rb'"(rectangle|polygon|brush|keypoint|ellipse)labels"|"original_width"',
        "an export of Label Studio's regions",
        json_rows.LABEL_STUDIO_ADVICE,
    ),
    (
        rb"(?m)\A(imagesource:|gsd:|(-?[\d.]+[ \t]+){8}[A-Za-z]\S*([ \t]+\d)?\s*$)",
        "in DOTA's format",
        "convert it to COCO JSON, or to YOLO's oriented boxes as Ultralytics' "
        "convert_dota_to_yolo_obb does",
    ),
    (
        rb'(?s)\A(?=.*"shapes"\s*:\s*\[).*"imagePath"\s*:',
        "one of LabelMe's files",
        "give the folder of all of them as the source",
    ),
)
VOC_MASKS = "SegmentationClass"
VOC_MASK_PATH = r"(?i)(?:^|/)segmentation(?:class|object)\w*/"


def stated_kind(spec: SourceSpec) -> Spatial | None:
    kind = annotations.stated(spec.options.source)
    return kind if isinstance(kind, Spatial) else None


def is_asked(spec: SourceSpec) -> bool:
    """Whether a flag says that the labels have a place in the image."""
    return bool(spec.options.source.shape_flags or stated_kind(spec))


def guessed_before(spec: SourceSpec) -> Annotation | None:
    """The kind of label of the version that is being refreshed, unless a flag chose it."""
    with contextlib.suppress(FoldpackError):  # which the refresh itself will report
        if folder := earlier.folder(spec):
            manifest = read_manifest(folder)
            if not manifest.options.source.label_kind:
                return annotations.named(manifest.label_kind)
    return None


def stays_whole(spec: SourceSpec) -> bool:
    """A source that was read for its classes goes on being so, until a flag says otherwise."""
    before = None if is_asked(spec) else guessed_before(spec)
    return bool(before and not before.spatial)


def is_possible(spec: SourceSpec) -> bool:
    given = spec.options.source
    kind = annotations.stated(given)
    return not given.labels_from_paths and (kind is None or kind.spatial)


def folders_in(spec: SourceSpec, folder: str) -> list[str]:
    apart = (spec.output, spec.options.source.test_images)
    names = (name for name in storage.children(folder).folders if not folder_files.is_clutter(name))
    return sorted(
        n for n in names if n not in folder_files.OURS and storage.join(folder, n) not in apart
    )


def files_near(spec: SourceSpec, suffix: str) -> Iterator[str]:
    """Those that could be about many images: at the top, or in a split's or a like folder."""
    inner = folders_in(spec, spec.path)
    inner = [n for n in inner if vocabulary.folder_split(n) or vocabulary.is_companion(n)]
    for folder in (spec.path, *(storage.join(spec.path, name) for name in inner)):
        names = [n for n in storage.children(folder).files if n.lower().endswith(suffix)]
        if len(names) <= 50:  # more are a file for each image
            yield from (
                storage.join(folder, n) for n in sorted(names) if not folder_files.is_clutter(n)
            )


def contents(spec: SourceSpec, folder: str, apart: str | None = None) -> FolderFiles:
    return spec.folder(folder, apart, with_dicom=True).by_name()  # whose masks are PNG files


def has_classes_of_its_own(spec: SourceSpec, in_folders_too: bool = True) -> bool:
    """Class folders and label tables keep their meaning, whatever lies beside their images."""
    if is_asked(spec):
        return False
    top = folders_in(spec, spec.path)
    splits = [storage.join(spec.path, name) for name in top if vocabulary.folder_split(name)]
    names = [*top, *(name for split in splits for name in folders_in(spec, split))]
    if spec.options.source.label_column or (
        in_folders_too and sum(map(_may_be_a_class, names)) > 1
    ):
        return True
    tables = (in_folders.own_table(folder, spec.table_options) for folder in (spec.path, *splits))
    return any(
        table and not table_columns.lists_objects(table, spec.table_options) for table in tables
    )


def _may_be_a_class(folder: str) -> bool:
    said = vocabulary.says_no_class(folder) or vocabulary.is_companion(folder)
    return not said and vocabulary.key(folder) not in _LAYOUT_FOLDERS


def stem(path: str) -> str:
    return posixpath.splitext(path)[0]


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
    for sign, what, remedy in _OTHER_TOOLS:
        if re.search(sign, start[:_LOOK]):
            raise InputError(f"{storage.shown(path)} is {what}\n  {remedy}")


def refuse_other_tools(paths: Iterable[str]) -> None:
    for path in paths:
        if path.lower().endswith((".json", ".csv", ".txt")) and storage.stat(path):
            refuse_other_tool(path, storage.read(path, 0, _LOOK))


def is_voc_mask(path: str) -> bool:
    return bool(re.search(VOC_MASK_PATH, path))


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
            for file in (f for f in lists if (vocabulary.usual_split(f[2]) or f[2]) == wanted):
                home, split = (
                    PurePosixPath(file[1] or ""),
                    vocabulary.usual_split(wanted) or "train",
                )
                self.files.append(storage.join(spec.path, file[0]))
                lines = read_lines(self.files[-1], spec)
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

"""Looking at a path, and when to take one that could also be read for its classes."""

import contextlib
import posixpath
from collections.abc import Iterator
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from foldpack.planning.sources import earlier, vocabulary, walking
from foldpack.planning.sources.annotated import table_columns
from foldpack.planning.sources.folder_files import FolderFiles
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.table_formats import text
from foldpack.planning.sources.tables import in_folders
from foldpack.records import annotations, storage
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
    names = (name for name in storage.children(folder).folders if not walking.is_clutter(name))
    return sorted(
        n for n in names if n not in walking.OURS and storage.join(folder, n) not in apart
    )


def files_near(spec: SourceSpec, suffix: str) -> Iterator[str]:
    """Those that could be about many images: at the top, or in a split's or a like folder."""
    inner = folders_in(spec, spec.path)
    inner = [n for n in inner if vocabulary.folder_split(n) or vocabulary.is_companion(n)]
    for folder in (spec.path, *(storage.join(spec.path, name) for name in inner)):
        names = [n for n in storage.children(folder).files if n.lower().endswith(suffix)]
        if len(names) <= 50:  # more are a file for each image
            yield from (storage.join(folder, n) for n in sorted(names) if not walking.is_clutter(n))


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
    lines = text.decode(read_whole(path, spec), storage.shown(path)).splitlines()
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

"""When a source of drawings may take a path that could also be read for its classes."""

import posixpath

from foldpack.planning.sources import vocabulary, walking
from foldpack.planning.sources.annotated import table_columns
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.tables import in_folders
from foldpack.records import annotations, storage

_LAYOUT_FOLDERS = ("imagesets", "segmentationclass", "segmentationobject", "runs", "xmls")


def is_asked(spec: SourceSpec) -> bool:
    """Whether a flag says that the labels are drawn."""
    given = spec.options.source
    return bool(
        given.masks
        or given.box_format
        or given.box_columns
        or ((k := annotations.stated(given)) and k.spatial)
    )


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


def has_classes_of_its_own(spec: SourceSpec) -> bool:
    """Class folders and label tables keep their meaning, whatever lies beside their images."""
    if is_asked(spec):
        return False
    top = folders_in(spec, spec.path)
    splits = [storage.join(spec.path, name) for name in top if vocabulary.folder_split(name)]
    names = [*top, *(name for split in splits for name in folders_in(spec, split))]
    if spec.options.source.label_column or sum(map(_may_be_a_class, names)) > 1:
        return True
    tables = (in_folders.own_table(folder, spec.options) for folder in (spec.path, *splits))
    return any(table and not table_columns.lists_objects(table, spec.options) for table in tables)


def _may_be_a_class(folder: str) -> bool:
    said = vocabulary.says_no_class(folder) or vocabulary.is_companion(folder)
    return not said and vocabulary.key(folder) not in _LAYOUT_FOLDERS


def split_in(path: str) -> str:
    """The split that the innermost such folder of a relative path names."""
    folders = reversed(path.split("/")[:-1])
    return next(filter(None, map(vocabulary.folder_split, folders)), "")


def stem(path: str) -> str:
    return posixpath.splitext(path)[0]

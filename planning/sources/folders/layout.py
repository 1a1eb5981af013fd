"""What a folder's layout says of each image's class and split."""

from collections import defaultdict
from dataclasses import dataclass

import pandas as pd

from foldpack.planning.sources import table_formats, vocabulary
from foldpack.planning.sources.cell_table import Table, texts
from foldpack.planning.sources.columns import Columns
from foldpack.planning.sources.locating import storable
from foldpack.planning.sources.rows import splits
from foldpack.planning.sources.rows.labelling import from_names
from foldpack.planning.sources.walking import FolderContents
from foldpack.records import annotations, storage
from foldpack.records.errors import InputError
from foldpack.records.format import rows
from foldpack.records.options import Options
from foldpack.records.wording import listed

_NO_CLASS = {"unknown", "unlabeled", "unlabelled", "all"}


@dataclass(frozen=True)
class FolderLayout:
    table: Table  # a row per image, in name order
    columns: Columns
    names: list[str]  # each row's key in `Contents.images`
    unlabelled: str | None  # a folder of test images that have no labels


def check_options(folder: str, options: Options) -> None:
    source, folds = options.source, options.folds
    given = {
        "--images": source.images not in (None, folder),
        "--image-column": source.image_column,
        "--label-column": source.label_column,
        "--keep-columns": source.keep_columns,
        "--group-column": folds.group_column,
        "--fold-column": folds.fold_column,
        "--split-column": folds.split_column,
    }
    for flag in (flag for flag, value in given.items() if value):
        raise InputError(
            f"{flag} needs a table, and {storage.shown(folder)} is a folder of images\n"
            f"  give the table as the source, or drop {flag}"
        )


def lay_out(folder: str, contents: FolderContents, options: Options) -> FolderLayout:
    shown = storage.shown(folder)
    if not contents.images:
        raise _unreadable(f"there are no images in {shown}", folder, contents, "check the path")
    inside = defaultdict(list)
    for name in contents.images:
        inside[name.rpartition("/")[0]].append(name)
    places = _places([tuple(filter(None, inner.split("/"))) for inner in inside], shown)
    unlabelled = _unlabelled_test(places, inside, options)
    places = {parts: place for parts, place in places.items() if parts[:1] != (unlabelled,)}
    by_folder = not options.source.label_pattern and annotations.are_wanted(options.source)
    warnings = _check_classes(places, folder, contents, options) if by_folder else []
    named = {"/".join(parts): place for parts, place in places.items()}
    names = [name for name in contents.images if name.rpartition("/")[0] in named]
    found = [named[name.rpartition("/")[0]] for name in names]
    cells = {"image": [storable(name) for name in names]}
    if by_folder:
        cells["label"] = [storable(place.label) for place in found]
    if any(place.split for place in places.values()):
        cells["split"] = [storable(place.split) for place in found]
    frame = pd.DataFrame(cells, pd.RangeIndex(1, len(names) + 1, name="row"), dtype=rows.TEXT)
    columns = Columns("image", ("label",) * by_folder, split="split" if "split" in cells else None)
    table = Table(shown, frame, folder, derived=frozenset(cells), warnings=tuple(warnings))
    return FolderLayout(table, columns, names, unlabelled)


@dataclass(frozen=True)
class _Place:
    split: str
    below: tuple[str, ...]  # the class's folder, and any inside it

    @property
    def label(self) -> str:
        return self.below[0] if self.below else ""


def _places(paths: list[tuple[str, ...]], shown: str) -> dict[tuple[str, ...], _Place]:
    tops = {parts[0]: vocabulary.folder_split(parts[0]) for parts in paths if parts}
    nested = {parts[0] for parts in paths if len(parts) > 1}
    named = {top for top, split in tops.items() if split}
    # One flat folder "train" among cars and boats is a class.
    if not named or (len(named) == 1 < len(tops) and not named & nested):
        if all(len(parts) > 1 and vocabulary.usual_split(parts[1]) for parts in paths if parts):
            return {p: _Place(p[1] if p else "", p[:1] + p[2:]) for p in paths}
        return {parts: _Place("", parts) for parts in paths}
    if strays := sorted(tops.keys() - named - nested):
        raise InputError(
            f"{shown} mixes splits ({listed(sorted(named))}) with other folders of images "
            f"({listed(strays)})\n  move those out, or give one split's folder as the source"
        )

    def place(parts: tuple[str, ...]) -> _Place:
        if not parts:
            return _Place("", ())
        doubled = (
            parts[1:2] == parts[:1]
            and all(  # as unpacking an archive leaves it
                other[1:2] == parts[:1] for other in paths if other[:1] == parts[:1]
            )
        )
        wrapped = doubled and (len(parts) > 2 or tops[parts[0]] == "test")
        return _Place(tops[parts[0]] or splits.split_name(parts[0]), parts[1 + wrapped :])

    return {parts: place(parts) for parts in paths}


def _unlabelled_test(
    places: dict[tuple[str, ...], _Place], inside: dict[str, list[str]], options: Options
) -> str | None:
    tests = {parts: place for parts, place in places.items() if place.split == "test"}
    tops = {parts[0] for parts in tests}
    if len(tops) != 1 or len(tests) == len(places) or not annotations.are_wanted(options.source):
        return None
    if pattern := options.source.label_pattern:
        names = texts([storable(name) for parts in tests for name in inside["/".join(parts)]])
        return None if (from_names(names, pattern) != "").any() else tops.pop()
    classes = {place.label for place in places.values() if place.split != "test"}
    labels = {place.label for place in tests.values()} - {""}
    real = [
        label
        for label in labels
        if label in classes
        or not (
            label.lower() in _NO_CLASS
            or vocabulary.is_container(label)
            or vocabulary.folder_split(label)
        )
    ]
    return None if real else tops.pop()


def _check_classes(
    places: dict[tuple[str, ...], _Place], folder: str, contents: FolderContents, options: Options
) -> list[str]:
    shown = storage.shown(folder)
    classes = {place.label for place in places.values()} - {""}
    deeper = sorted(parts for parts, place in places.items() if len(place.below) > 1)
    if not classes:
        remedy = "give --label-pattern to read labels from file names, or --label-kind none"
        raise _unreadable(
            f"the images in {shown} aren't in class folders", folder, contents, remedy
        )
    containers = sorted(filter(vocabulary.is_container, classes))
    has_table = any(name.lower().endswith(table_formats.EXTENSIONS) for name in contents.others)
    lone = len(classes) == 1 and (deeper or has_table)
    if not options.source.label_kind and (lone or (containers and (has_table or len(classes) < 3))):
        name = (containers or sorted(classes))[0]
        remedy = (
            "give the folder that directly holds the class folders, or --label-kind class if "
            f"{name} is a class"
        )
        raise _unreadable(f"{name}/ in {shown} doesn't look like a class", folder, contents, remedy)
    if not deeper:
        return []
    return [
        f"images in deeper folders, such as {'/'.join(deeper[0])!r}, were given the class of the "
        f"outer one, {places[deeper[0]].label!r}"
    ]


def _unreadable(problem: str, folder: str, contents: FolderContents, remedy: str) -> InputError:
    found = [name for name in contents.others if name.lower().endswith(table_formats.EXTENSIONS)]
    lines = [problem, remedy]
    if found:
        table = min(found, key=lambda name: ("train" not in name.lower(), len(name)))
        path = storage.shown(storage.join(folder, table))
        lines.insert(1, f"if the labels are in {path}, give that as the source; otherwise")
    elif contents.others and not contents.images:
        lines.insert(1, f"it holds other files, such as {contents.others[0]}")
    return InputError("\n  ".join(lines))

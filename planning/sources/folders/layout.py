"""What a folder's layout says of each image's class and split."""

import dataclasses
import shlex
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldpack.planning.sources import path_fields, table_formats, unused
from foldpack.planning.sources.cell_table import Table, TableOptions, Texts, batches, numbered
from foldpack.planning.sources.columns import Columns
from foldpack.planning.sources.folder_files import FolderFiles
from foldpack.planning.sources.folders.inside import Inside
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.rows import labelling
from foldpack.planning.sources.rows.labelling import from_names
from foldpack.planning.sources.size_limits import check_rows
from foldpack.planning.sources.unused import HIDDEN, UNMATCHED, storable
from foldpack.records import annotations, storage, vocabulary
from foldpack.records.annotations import spelling
from foldpack.records.errors import InputError
from foldpack.records.storage import archives
from foldpack.records.wording import listed

_NO_CLASS = {"unknown", "unlabeled", "unlabelled", "all"}


Layout = tuple[Table, Columns, pd.DataFrame]  # a row for each image, and the unused entries


def check_options(folder: str, options: TableOptions) -> None:
    source = options.source
    given = {
        "--images": source.images not in (None, folder),
        "--image-column": source.image_column,
        "--label-column": source.label_column,
        "--keep-columns": source.keep_columns,
        **options.placing_columns,
    }
    for flag in (flag for flag, value in given.items() if value):
        raise InputError(
            f"{flag} needs a table, and {storage.shown(folder)} is a folder of images\n"
            f"  give the table as the source, or drop {flag}"
        )


def lay_out(spec: SourceSpec, contents: FolderFiles) -> Layout:
    folder, options = spec.path, spec.table_options
    shown = storage.shown(folder)
    check_rows(shown, len(contents.images), options.limits)
    if contents.images.empty:
        raise _unreadable(f"there are no images in {shown}", contents, ["check the path"])
    if options.source.path_pattern:
        return _as_stated(contents, options)
    inside = Inside(contents.images)
    paths = [tuple(filter(None, inner.split("/"))) for inner in inside.counts]
    places = _places(paths, contents, inside)
    unlabelled = _unlabelled_test(places, contents, inside, options)
    places = {parts: place for parts, place in places.items() if parts[:1] != (unlabelled,)}
    by_folder = not options.source.label_pattern and annotations.are_wanted(options.source)
    warnings = _check_classes(places, contents, inside, spec) if by_folder else []
    named = {"/".join(parts): place for parts, place in places.items()}
    own = inside.among(named)
    cells = {"image": contents.images if own.all() else contents.images[own]}
    if by_folder:
        cells["label"] = inside.cells({name: place.label for name, place in named.items()}, own)
    if any(place.split for place in places.values()):
        cells["split"] = inside.cells({name: place.split for name, place in named.items()}, own)
    labels = ("label",) if by_folder else ()
    columns = Columns("image", labels, split="split" if "split" in cells else None)
    table = dataclasses.replace(
        _table(folder, cells),
        warnings=tuple(warnings),
        test_folder=unlabelled and storage.join(folder, unlabelled),
    )
    left = contents.unused  # the test folder's own are listed with it
    return table, columns, left[~left.index.str.startswith(f"{unlabelled or ''}/")]


def _table(folder: str, cells: dict[str, Texts]) -> Table:
    frame = pd.DataFrame({name: column.array for name, column in cells.items()}, copy=False)
    return Table(storage.shown(folder), numbered(frame), folder, derived=frozenset(cells))


@dataclass(frozen=True)
class _Place:
    split: str
    below: tuple[str, ...]  # the class's folder, and any inside it

    @property
    def label(self) -> str:
        return self.below[0] if self.below else ""


def _as_stated(contents: FolderFiles, options: TableOptions) -> Layout:
    folder, given = contents.folder, options.source
    shown = storage.shown(folder)
    if annotations.are_wanted(given) and not given.labels_from_paths:
        raise InputError(
            "--path-pattern has no {label}, and a folder has no other labels\n"
            "  add it, or give --label-pattern or --label-kind none"
        )
    images, patterns = contents.images, given.path_pattern
    every = (name for batch in batches(images) for name in batch.tolist())
    fits = np.fromiter((bool(path_fields.match(name, patterns)) for name in every), bool)
    if not fits.any():
        raise path_fields.no_match(shown, images.iloc[0], patterns)
    table = _table(folder, {"image": images if fits.all() else images[fits]})
    others = storage.join(storable(folder), "") + images[~fits]
    left = [contents.unused, unused.of_files(others, UNMATCHED, "it fits no --path-pattern")]
    table, roles = path_fields.apply(table, Columns("image"), table.cells["image"], options)
    return table, roles, pd.concat(left)


def _places(
    paths: list[tuple[str, ...]], contents: FolderFiles, inside: Inside
) -> dict[tuple[str, ...], _Place]:
    tops = {parts[0]: vocabulary.folder_split(parts[0]) for parts in paths if parts}
    if all(len(parts) > 1 for parts in paths if parts and vocabulary.is_fold_name(parts[0])):
        tops |= {top: labelling.split_name(top) for top in tops if vocabulary.is_fold_name(top)}
    nested = {parts[0] for parts in paths if len(parts) > 1}
    named = {top for top, split in tops.items() if split}
    # One flat folder "train" among cars and boats is a class.
    if not named or (len(named) == 1 < len(tops) and not named & nested):
        if all(len(parts) > 1 and vocabulary.usual_split(parts[1]) for parts in paths if parts):
            return {p: _Place(p[1] if p else "", p[:1] + p[2:]) for p in paths}
        return {parts: _Place("", parts) for parts in paths}
    if strays := sorted(tops.keys() - named - nested):
        raise _unreadable(
            f"{storage.shown(contents.folder)} mixes splits ({listed(sorted(named))}) with other "
            f"folders of images ({listed(strays)})",
            contents,
            [
                *inside.readings(),
                "move those out, or give one split's folder as the source",
            ],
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
        return _Place(tops[parts[0]] or labelling.split_name(parts[0]), parts[1 + wrapped :])

    return {parts: place(parts) for parts in paths}


def _unlabelled_test(
    places: dict[tuple[str, ...], _Place],
    contents: FolderFiles,
    inside: Inside,
    options: TableOptions,
) -> str | None:
    tests = {parts: place for parts, place in places.items() if place.split == "test"}
    tops = {parts[0] for parts in tests}
    if len(tops) != 1 or len(tests) == len(places) or not annotations.are_wanted(options.source):
        return None
    if pattern := options.source.label_pattern:
        names = contents.images[inside.among({"/".join(parts) for parts in tests})]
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
    places: dict[tuple[str, ...], _Place],
    contents: FolderFiles,
    inside: Inside,
    spec: SourceSpec,
) -> list[str]:
    """Stop unless the outer folders are the only level that could be the classes."""
    shown = storage.shown(contents.folder)
    deeper = sorted(parts for parts, place in places.items() if len(place.below) > 1)
    if not any(place.label for place in places.values()):
        remedy = "give --label-pattern to read labels from file names, or --label-kind none"
        raise _unreadable(f"the images in {shown} aren't in class folders", contents, [remedy])
    has_table = bool(_tables(contents))
    is_stated = bool(spec.options.source.label_kind)
    doubt = _doubt(list(places.values()), has_table, is_stated)
    if not doubt and not (is_stated and _is_even(list(places.values()))):
        doubt = _rival_level(places, contents, inside, spec)
    if doubt:
        ways = inside.readings() or [_without_classes(inside)]
        raise _unreadable(f"can't tell the classes in {shown}: {doubt}", contents, ways)
    if not deeper:
        return []
    return [
        f"images in deeper folders, such as {'/'.join(deeper[0])!r}, were given the class of the "
        f"outer one, {places[deeper[0]].label!r}\n  --path-pattern can say otherwise"
    ]


def _is_even(places: list[_Place]) -> bool:
    return len({len(place.below) for place in places if place.below}) == 1


def _doubt(places: list[_Place], has_table: bool, kind_is_stated: bool) -> str | None:
    classes = sorted({place.label for place in places} - {""})
    containers = list(filter(vocabulary.is_container, classes))
    is_even = _is_even(places)
    if folds := list(filter(vocabulary.is_fold_name, classes)):
        return f"{folds[0]}/ looks like a fold"
    if containers and (companions := list(filter(vocabulary.is_companion, classes))):
        return f"{containers[0]}/ and {companions[0]}/ don't look like classes"
    if any(place.below[1:] and vocabulary.is_companion(place.below[-1]) for place in places):
        return "some folders seem to hold masks or annotations"
    if kind_is_stated and is_even:  # which has always said that the outer folders are the classes
        return None
    if containers and (has_table or len(classes) < 3 or not is_even):
        return f"{containers[0]}/ doesn't look like a class"
    inner = {place.below[:2] for place in places if len(place.below) > 1}
    if len(classes) == 1 and (inner or has_table):
        return f"{classes[0]}/ doesn't look like a class"
    return None


def _rival_level(
    places: dict[tuple[str, ...], _Place], contents: FolderFiles, inside: Inside, spec: SourceSpec
) -> str | None:
    """Inner folders whose names recur could be the classes. A refresh goes on as it began."""
    inner = {place.below[:2] for place in places.values() if len(place.below) > 1}
    repeats = Counter(name for _, name in inner if not vocabulary.is_container(name))
    if not (repeated := sorted(name for name, count in repeats.items() if count > 1)):
        return None
    labels = {"/".join(parts): spelling.canonical(place.label) for parts, place in places.items()}
    known, _ = spec.earlier_labels(contents.images)
    known = known[inside.among(labels)[known.index]]
    if len(known) and (inside.cells(labels, known.index.to_numpy()) == known.array).all():
        return None
    return f"several folders hold one called {repeated[0]}/, so either level could be"


def _without_classes(inside: Inside) -> str:
    folder = max(
        inside.counts,
        key=lambda name: (vocabulary.is_container(name.rpartition("/")[2]), inside.counts[name]),
    )
    pattern = shlex.quote(f"{folder}/*" if folder else "*")
    return (
        f"--path-pattern {pattern} --label-kind none takes those images without labels; for other "
        "layouts, write the pattern with {label} where the class is"
    )


def _unreadable(problem: str, contents: FolderFiles, remedies: list[str]) -> InputError:
    left = contents.unused
    lines = [problem, *remedies]
    packed = next(filter(archives.SUFFIX.search, contents.others), None)
    if packed and contents.images.empty:
        lines[1:] = [f"it holds {left['entry'][packed]}, but {left['reason'][packed]}"]
    elif found := _tables(contents):
        table = min(found, key=lambda name: ("train" not in name.lower(), len(name)))
        path = storage.shown(storage.join(contents.folder, table))
        lines.insert(1, f"if the labels are in {path}, give that as the source; otherwise")
    elif contents.images.empty and len(seen := left[left["kind"] != HIDDEN]):
        first = seen.iloc[0]
        lines.insert(1, f"it holds others, such as {first['entry']}, but {first['reason']}")
    return InputError("\n  ".join(lines))


def _tables(contents: FolderFiles) -> list[str]:
    return [name for name in contents.others if name.lower().endswith(table_formats.EXTENSIONS)]

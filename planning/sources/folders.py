"""A folder of images as a source, whose layout gives their classes; and one of test images."""

import dataclasses
import itertools
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Mask
from foldpack.planning.row_schemas import FILES
from foldpack.planning.sources import cell_table, folder_files, table_formats, unused
from foldpack.planning.sources.cell_table import Table, TableOptions, Texts, numbered, texts
from foldpack.planning.sources.columns import Columns, from_paths, match_path
from foldpack.planning.sources.folder_files import Folder, FolderFiles, Part
from foldpack.planning.sources.protocol import Source, SourceFacts, SourceRows, SourceSpec
from foldpack.planning.sources.rows.interpreting import from_names, interpret, split_name
from foldpack.planning.sources.size_limits import check_rows
from foldpack.planning.sources.unused import HIDDEN, UNMATCHED, storable
from foldpack.planning.work_files import WorkTable
from foldpack.records import annotations, storage, vocabulary
from foldpack.records.annotations import spelling
from foldpack.records.errors import InputError
from foldpack.records.format.rows import TEST_IMAGES
from foldpack.records.storage import archives
from foldpack.records.wording import counted, listed

_NO_CLASS = {"unknown", "unlabeled", "unlabelled", "all"}

Layout = tuple[Table, Columns, pd.DataFrame]  # a row for each image, and the unused entries


@dataclass(frozen=True)
class FolderSource(Source):
    @classmethod
    def recognise(cls, spec: SourceSpec) -> Self | None:
        return cls(spec) if spec.is_folder else None

    @property
    def folder(self) -> Folder:
        spec, given = self.spec, self.spec.options.source
        flags = {
            "--images": given.images not in (None, spec.path),
            "--image-column": given.image_column,
            "--label-column": given.label_column,
            "--keep-columns": given.keep_columns,
            **spec.table_options.placing_columns,
        }
        for flag in filter(flags.get, flags):
            raise InputError(
                f"{flag} needs a table, and {spec.shown} is a folder of images\n"
                f"  give the table as the source, or drop {flag}"
            )
        return spec.folder(spec.path, with_dicom=bool(given.path_pattern))

    def check(self) -> None:
        folder, given = self.folder, self.spec.options.source
        top = storage.children(folder.path)
        is_named = given.label_pattern or given.path_pattern
        by_folder = not is_named and annotations.are_wanted(given)
        if not top.folders and (by_folder or not top.files):
            _lay_out(self.spec, folder.by_name())  # which says what is lacking

    def partitions(self) -> list[Part]:
        return self.folder.partitions(self.spec.work)

    def scan(self, partition: Part) -> WorkTable:
        return self.spec.work.write(FILES, folder_files.described(partition))

    def _contents(self, scans: Sequence[WorkTable]) -> FolderFiles:
        tables = storage.overlapped(lambda s: s.read(["path", "reason"]), scans, self.spec.path)
        return self.folder.sorted_out(tables)

    def cells(self, scans: Sequence[WorkTable]) -> pd.DataFrame:
        return _lay_out(self.spec, self._contents(scans))[0].cells

    def rows(self, scans: Sequence[WorkTable]) -> SourceRows:
        table, roles, left = _lay_out(self.spec, self._contents(scans))
        read = interpret(table, roles, self.spec.table_options)
        files = WorkTable.concat(FILES, scans) if self.spec.locate else None
        facts = read.facts.with_unused(left)
        return dataclasses.replace(read, facts=facts, files=files, folder=self.folder.start)


@dataclass(frozen=True)
class TestImageFolder(FolderSource):
    path: str

    @property
    def folder(self) -> Folder:
        return Folder(self.path, (self.spec.output,))

    def rows(self, scans: Sequence[WorkTable]) -> SourceRows:
        found, shown = self._contents(scans), storage.shown(self.path)
        if not (count := len(found.images)):
            raise InputError(f"there are no images in {shown}, which --test-images names")
        rows = pd.DataFrame({"image_name": found.images, "row": np.arange(1, count + 1)})
        rows["origin"] = cell_table.repeated(TEST_IMAGES, count)
        rows["given_split"] = cell_table.repeated("test", count)
        facts = SourceFacts(annotations.UNLABELLED, f"test images from {shown}")
        facts = facts.with_unused(found.unused, count + len(found.unused))
        files = WorkTable.concat(FILES, scans)
        return SourceRows(rows, facts, files=files, folder=self.folder.start)


def test_images_in(spec: SourceSpec, folder: str | None) -> TestImageFolder | None:
    """Where a table describes the test images, that is read instead."""
    if folder and not storage.is_folder(folder):
        problem = f"there is no folder {storage.shown(folder)}, which --test-images names"
        hint = "\n  give a table, Parquet or shards as --test-table" if storage.stat(folder) else ""
        raise InputError(problem + hint)
    is_wanted = spec.locate and not spec.options.source.test_table
    return TestImageFolder(spec, folder) if folder and is_wanted else None


def _lay_out(spec: SourceSpec, contents: FolderFiles) -> Layout:
    shown = spec.shown
    check_rows(shown, len(contents.images), spec.options.limits)
    if contents.images.empty:
        raise _unreadable(f"there are no images in {shown}", contents, "check the path")
    if spec.options.source.path_pattern:
        return _as_stated(contents, spec.table_options)
    return _Tree(spec, contents).layout()


def _table(folder: str, cells: dict[str, Texts]) -> Table:
    frame = pd.DataFrame({name: column.array for name, column in cells.items()}, copy=False)
    return Table(storage.shown(folder), numbered(frame), folder, derived=frozenset(cells))


def _as_stated(contents: FolderFiles, options: TableOptions) -> Layout:
    if annotations.are_wanted(options.source) and not options.source.labels_from_paths:
        raise InputError(
            "--path-pattern has no {label}, and a folder has no other labels\n"
            "  add it, or give --label-pattern or --label-kind none"
        )
    table = _table(contents.folder, {"image": contents.images})
    table, roles = from_paths(table, Columns("image"), contents.images, options)
    is_odd = table.cells.index.isin(table.unmatched)
    others = storage.join(storable(contents.folder), "") + contents.images[is_odd]
    left = [contents.unused, unused.of_files(others, UNMATCHED, "it fits no --path-pattern")]
    table = replace(table, cells=numbered(table.cells[~is_odd]), unmatched=())
    return table, roles, pd.concat(left)


@dataclass
class _Inner:
    """A folder that holds images, and what its place in the tree says of them."""

    parts: tuple[str, ...]
    first: str  # of its images
    count: int
    split: str = ""
    below: tuple[str, ...] = ()  # the class's folder, and any inside it

    @property
    def label(self) -> str:
        return self.below[0] if self.below else ""


class _Tree:
    def __init__(self, spec: SourceSpec, contents: FolderFiles) -> None:
        self._spec, self._contents, self._shown = spec, contents, spec.shown
        self._codes, names = pd.factorize(contents.images.str.replace(r"[^/]*$", "", regex=True))
        _, firsts, counts = np.unique(self._codes, return_index=True, return_counts=True)
        # A bucket's names may have empty parts, as in cat//a.jpg.
        parts = (tuple(filter(None, name.split("/"))) for name in names.tolist())
        self._all = list(map(_Inner, parts, contents.images.iloc[firsts].tolist(), counts.tolist()))

    def _column(self, cell: Callable[[_Inner], str]) -> Texts:
        """For each image, its folder's cell."""
        return texts(texts(list(map(cell, self._all))).array.take(self._codes))

    def layout(self) -> Layout:
        given, folder = self._spec.options.source, self._spec.path
        self._find_splits()
        test = self._unlabelled_test() if annotations.are_wanted(given) else None
        is_own = np.array([one.parts[:1] != (test,) for one in self._all])
        own = list(itertools.compress(self._all, is_own))
        cells, warnings = {"image": self._contents.images}, []
        if annotations.are_wanted(given) and not given.label_pattern:
            warnings = self._check_classes(own, is_own[self._codes])
            cells["label"] = self._column(lambda one: one.label)
        if any(one.split for one in own):
            cells["split"] = self._column(lambda one: one.split)
        labels = ("label",) if "label" in cells else ()
        roles = Columns("image", labels, split="split" if "split" in cells else None)
        left = self._contents.unused
        if test:  # which is read and accounted for by itself
            cells = {name: column[is_own[self._codes]] for name, column in cells.items()}
            left, test = left[~left.index.str.startswith(f"{test}/")], storage.join(folder, test)
        table = replace(_table(folder, cells), warnings=tuple(warnings), test_folder=test)
        return table, roles, left

    def _find_splits(self) -> None:
        inner = [one for one in self._all if one.parts]
        tops = {one.parts[0]: vocabulary.folder_split(one.parts[0]) for one in inner}
        if all(one.parts[1:] for one in inner if vocabulary.is_fold_name(one.parts[0])):
            tops |= {top: split_name(top) for top in tops if vocabulary.is_fold_name(top)}
        nested = {one.parts[0] for one in inner if one.parts[1:]}
        named = {top for top, split in tops.items() if split}
        # One flat folder "train" among cars and boats is a class.
        if not named or (len(named) == 1 < len(tops) and not named & nested):
            are_second = all(vocabulary.usual_split("".join(one.parts[1:2])) for one in inner)
            for one in inner:
                one.split = one.parts[1] if are_second else ""
                one.below = one.parts[:1] + one.parts[2:] if are_second else one.parts
            return
        if strays := sorted(tops.keys() - named - nested):
            problem = f"{self._shown} mixes splits ({listed(sorted(named))}) with other folders"
            ways = *self._readings(), "move those out, or give one split's folder as the source"
            raise _unreadable(f"{problem} of images ({listed(strays)})", self._contents, *ways)
        # The others have all their images in a namesake, as unpacking an archive leaves them.
        plain = {one.parts[0] for one in inner if one.parts[1:2] != one.parts[:1]}
        for one in inner:
            top, *rest = one.parts
            is_wrapped = top not in plain and (len(rest) > 1 or tops[top] == "test")
            one.split = tops[top] or split_name(top)
            one.below = tuple(rest[1:] if is_wrapped else rest)

    def _unlabelled_test(self) -> str | None:
        tests = [one for one in self._all if one.split == "test"]
        if len(tops := {one.parts[0] for one in tests}) != 1 or len(tests) == len(self._all):
            return None
        if pattern := self._spec.options.source.label_pattern:
            names = self._contents.images[self._column(lambda one: one.split) == "test"]
            return None if (from_names(names, pattern) != "").any() else tops.pop()
        classes = {one.label for one in self._all if one.split != "test"}
        for label in filter(None, (one.label for one in tests)):
            is_holder = vocabulary.is_container(label) or vocabulary.folder_split(label)
            if label in classes or not (is_holder or label.lower() in _NO_CLASS):
                return None
        return tops.pop()

    def _check_classes(self, own: list[_Inner], is_own: Mask) -> list[str]:
        """Stop unless the outer folders are the only level that could be the classes."""
        if not any(one.label for one in own):
            problem = f"the images in {self._shown} aren't in class folders"
            remedy = "give --label-pattern to read labels from file names, or --label-kind none"
            raise _unreadable(problem, self._contents, remedy)
        if doubt := self._doubt(own, is_own):
            ways = self._readings() or [self._without_classes()]
            problem = f"can't tell the classes in {self._shown}: {doubt}"
            raise _unreadable(problem, self._contents, *ways)
        deeper = sorted(("/".join(one.parts), one.label) for one in own if one.below[1:])
        return [
            f"images in deeper folders, such as {path!r}, were given the class of the outer one, "
            f"{label!r}\n  --path-pattern can say otherwise"
            for path, label in deeper[:1]
        ]

    def _doubt(self, own: list[_Inner], is_own: Mask) -> str | None:
        classes, has_table = sorted({one.label for one in own} - {""}), _tables(self._contents)
        containers = list(filter(vocabulary.is_container, classes))
        is_even = len({len(one.below) for one in own if one.below}) == 1
        if folds := list(filter(vocabulary.is_fold_name, classes)):
            return f"{folds[0]}/ looks like a fold"
        if containers and (companions := list(filter(vocabulary.is_companion, classes))):
            return f"{containers[0]}/ and {companions[0]}/ don't look like classes"
        if any(one.below[1:] and vocabulary.is_companion(one.below[-1]) for one in own):
            return "some folders seem to hold masks or annotations"
        if self._spec.options.source.label_kind and is_even:  # so the outer ones are the classes
            return None
        if containers and (has_table or len(classes) < 3 or not is_even):
            return f"{containers[0]}/ doesn't look like a class"
        inner = {one.below[:2] for one in own if one.below[1:]}
        if len(classes) == 1 and (inner or has_table):
            return f"{classes[0]}/ doesn't look like a class"
        # Inner folders whose names recur could be the classes. A refresh goes on as it began.
        repeats = Counter(name for _, name in inner if not vocabulary.is_container(name))
        if not (rivals := [name for name, count in repeats.items() if count > 1]):
            return None
        known, _ = self._spec.earlier_labels(self._contents.images[is_own])
        labels = self._column(lambda one: spelling.canonical(one.label))[is_own]
        if len(known) and (labels.iloc[known.index] == known.array).all():
            return None
        return f"several folders hold one called {min(rivals)}/, so either level could be"

    def _readings(self) -> list[str]:
        """The ways to read the folders that give classes, each as the flag that says so."""
        shapes: Counter[tuple[str, ...]] = Counter()
        for one in self._all:
            shape = tuple(map(_role, one.parts))
            if "*" in shape and not vocabulary.is_companion(shape[-1]):
                shapes[shape] += one.count
        shape, lines = max(shapes, key=lambda one: (shapes[one], one), default=()), []
        for at in (at for at, role in enumerate(shape) if role == "*"):
            pattern = "/".join((*shape[:at], "{label}", *shape[at + 1 :], "*"))
            found = [(match_path(one.first, [pattern]), one.count) for one in self._all]
            classes = sorted({match["label"] for match, _ in found if match})
            if len(classes) > 1 and not any(map(vocabulary.says_no_class, classes)):
                left = sum(count for match, count in found if not match)
                lines.append(
                    f"--path-pattern {shlex.quote(pattern)} gives the classes {listed(classes, 4)}"
                    + (f", and leaves out {counted(left, 'image')}" if left else "")
                )
        return lines

    def _without_classes(self) -> str:
        holders = [one for one in self._all if vocabulary.is_container("".join(one.parts[-1:]))]
        best = max(holders or self._all, key=lambda one: one.count)
        return (
            f"--path-pattern {shlex.quote('/'.join((*best.parts, '*')))} --label-kind none takes "
            "those images without labels; for another layout, put {label} where the class is"
        )


def _role(name: str) -> str:
    if vocabulary.folder_split(name) or vocabulary.is_fold_name(name):
        return "{split}" if vocabulary.folder_split(name) else "{fold}"
    is_plain = vocabulary.key(name) in ("images", "imgs", "img", "data", "jpegimages")
    return name if is_plain or vocabulary.is_companion(name) else "*"


def _unreadable(problem: str, contents: FolderFiles, *remedies: str) -> InputError:
    lines, seen = [problem, *remedies], contents.unused[contents.unused["kind"] != HIDDEN]
    packed = next(filter(archives.SUFFIX.search, contents.others), None)
    if packed and contents.images.empty:
        lines[1:] = [f"it holds {seen['entry'][packed]}, but {seen['reason'][packed]}"]
    elif found := _tables(contents):
        table = min(found, key=lambda name: ("train" not in name.lower(), len(name)))
        path = storage.shown(storage.join(contents.folder, table))
        lines.insert(1, f"if the labels are in {path}, give that as the source; otherwise")
    elif contents.images.empty and len(seen):
        lines.insert(1, "it holds others, such as {entry}, but {reason}".format_map(seen.iloc[0]))
    return InputError("\n  ".join(lines))


def _tables(contents: FolderFiles) -> list[str]:
    return [name for name in contents.others if name.lower().endswith(table_formats.EXTENSIONS)]

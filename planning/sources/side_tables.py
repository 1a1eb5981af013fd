"""--test-table and --extra: further sources, read as any other, whose rows join the first's."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

from foldpack.planning.sources import columns, unused
from foldpack.planning.sources.protocol import Source, SourceFacts, SourceRows, SourceSpec
from foldpack.planning.sources.rejects import reject, usable
from foldpack.planning.sources.rows.submission import appended
from foldpack.planning.sources.unused import FILTERED, Unused
from foldpack.records import annotations, storage
from foldpack.records.errors import InputError, UndecidedError
from foldpack.records.format.rows import EXTRA, KEPT, SOURCE, TEST_IMAGES
from foldpack.records.options import FoldOptions, SourceOptions
from foldpack.records.wording import counted, listed

Recognise = Callable[[SourceSpec], Source]

_SHARED = (
    "class_names",
    "label_separator",
    "decimal_mark",
    "blank_means",
    "minus_one_means",
    "annotation_frame",
    "unannotated",
)
_OF_TABLES = ("box_format", "box_columns", "run_order")


def _fitted(main: SourceSpec, path: str, source: SourceOptions, recognise: Recognise) -> SourceSpec:
    """Give a further source the first one's column flags, as far as it has those columns."""
    given, folds = main.options.source, FoldOptions(duplicates=main.options.folds.duplicates)
    spec = dataclasses.replace(
        main, path=path, options=dataclasses.replace(main.options, source=source, folds=folds)
    )
    found, group = recognise(spec), main.options.folds.group_column
    flagged = given.image_column, given.label_column, given.keep_columns, given.shape_flags, group
    names = found.column_names() if any(flagged) else []  # which may take reading all of it
    if "--mask-values" in found.flags:
        source = dataclasses.replace(source, mask_values=given.mask_values)

    def there(name: str | None) -> str | None:
        return name if name and columns.named_like(name, names) else None

    labels = given.label_column if annotations.are_wanted(source) else ()
    source = dataclasses.replace(
        source,
        image_column=there(given.image_column),
        label_column=labels if all(there(p) for n in labels for p in n.split(",")) else (),
        keep_columns=tuple(filter(there, given.keep_columns)),
    )
    is_alike = given.shape_flags and names and names == recognise(main).column_names()
    if is_alike and annotations.are_wanted(source):  # so it writes its boxes or runs the same way
        source = dataclasses.replace(source, **{n: getattr(given, n) for n in _OF_TABLES})
    folds = dataclasses.replace(folds, group_column=there(group))
    return dataclasses.replace(
        spec, options=dataclasses.replace(spec.options, source=source, folds=folds)
    )


def test_spec(main: SourceSpec, own_folder: str | None, recognise: Recognise) -> SourceSpec | None:
    given = main.options.source
    if not given.test_table or not main.locate:
        return None
    source = SourceOptions(
        images=given.test_images or own_folder or given.images,
        label_kind=annotations.UNLABELLED.name,
        decimal_mark=given.decimal_mark,
    )
    return _fitted(main, given.test_table, source, recognise)


def extra_specs(main: SourceSpec, kind: str | None, recognise: Recognise) -> Iterator[SourceSpec]:
    given = main.options.source
    for number, path in enumerate(given.extra if main.locate else ()):
        folders = given.extra_images
        source = SourceOptions(
            images=folders[number % len(folders)] if folders else None,
            label_kind=kind,
            **{name: getattr(given, name) for name in _SHARED},
        )
        yield _fitted(main, path, source, recognise)


@contextlib.contextmanager
def advising() -> Iterator[None]:
    """A further source has no column flags of its own, so advice to give one would mislead."""
    try:
        yield
    except UndecidedError as error:
        advice = "name its columns as the main source's are named"
        raise InputError(f"{error.problem}\n  {advice}") from None


def with_test_rows(read: SourceRows, test: SourceRows, spec: SourceSpec) -> SourceRows:
    test, kept = _with_names_of(read, test)
    facts = dataclasses.replace(_joined(read, test, "test images", spec), test_columns=kept)
    rows = test.rows.assign(origin=TEST_IMAGES, given_split="test", group="")
    return SourceRows(appended(read.rows, rows), facts)


def with_extra_rows(
    read: SourceRows, extra: SourceRows, spec: SourceSpec, number: int, main: SourceSpec
) -> SourceRows:
    shown = storage.shown(spec.path)
    extra, kept = _with_names_of(read, extra)
    rows = extra.rows
    reject(rows, rows["origin"] == TEST_IMAGES, FILTERED, f"it has no label in {shown}")
    warnings = list(_about_labels(read, extra, shown))
    is_guessed = main.options.source.label_column and not spec.options.source.label_column
    if is_guessed and extra.facts.labels_in_columns:
        raise InputError(
            f"{shown} lacks {listed(main.options.source.label_column)}, which --label-column names"
            "\n  name its column of labels as the main source's is named"
        )
    if (read.rows["group"] != "").any() and not (rows["group"] != "").any():
        warnings.append(
            f"{shown} has no groups, so its rows are trained on even beside their group's fold\n"
            "  give it the column of --group-column"
        )
    if lacking := [feature.name for feature in read.facts.kept if feature.name not in kept]:
        warnings.append(f"{shown} lacks {listed(lacking)}, which its records have as blanks")
    facts = _joined(read, extra, "extra rows", spec)
    if extra.test_folder:
        entry = Unused(storage.shown(extra.test_folder), FILTERED, "its images have no labels")
        facts = facts.with_unused(unused.table([entry]), 1)
    reasons = rows["reason"].mask(rows["reason"] != "", rows["reason"] + f" (in {shown})")
    rows = rows.assign(origin=f"{EXTRA}{number}", given_split="", reason=reasons)
    facts = dataclasses.replace(facts, warnings=(*facts.warnings, *warnings))
    return SourceRows(appended(read.rows, rows), facts)


def _about_labels(read: SourceRows, extra: SourceRows, shown: str) -> Iterator[str]:
    kind, declared = read.facts.annotation, read.facts.declared_classes

    def classes(source: SourceRows) -> set[str]:
        cells = source.rows["label"][usable(source.rows) & (source.rows["origin"] == SOURCE)]
        return {name for cell in cells.unique().tolist() for name in kind.classes_in(cell)}

    theirs = extra.facts.declared_classes
    if extra.facts.annotation.name != kind.name or (
        not kind.has_classes and len(theirs) != len(declared)
    ):
        raise InputError(
            f"the labels of {shown} aren't of the source's kind: give both the same columns"
        )
    points = [source.facts.legend.keypoints for source in (read, extra)]
    if points[0] != points[1]:
        raise InputError(
            f"the keypoints of {shown} are {listed(points[1], 4)}, and the source's "
            f"{listed(points[0], 4)}\n  give both the same, in the same order"
        )
    ours, found = classes(read) | set(declared), classes(extra)
    if found and not found & ours:
        raise InputError(
            f"{shown} shares no class with the source: it has {listed(sorted(found), 4)}, and the "
            f"source {listed(sorted(ours), 4)}\n  spell its labels as the source does"
        )
    if new := sorted(found - ours):
        classes_only_there = counted(len(new), "class", "classes")
        yield f"{classes_only_there} of {shown} will never be validated: {listed(new, 5)}"


def _with_names_of(read: SourceRows, other: SourceRows) -> tuple[SourceRows, tuple[str, ...]]:
    """Spell the kept columns as the first source does. Return those that the other has."""
    theirs = [feature.name for feature in other.facts.kept]
    found = {
        f.name: alike[0] for f in read.facts.kept if (alike := columns.named_like(f.name, theirs))
    }
    rows = other.rows.rename(columns={KEPT + old: KEPT + new for new, old in found.items()})
    return dataclasses.replace(other, rows=rows), tuple(found)


def _settle_presumed(read: SourceRows, other: SourceRows) -> frozenset[str]:
    """Sources that share a folder would each take the other's images to show no object."""
    ours, theirs = read.facts.presumed_empty, other.facts.presumed_empty
    if not ours and not theirs:
        return ours
    named, had = set(other.rows["path"]) - theirs, set(read.rows["path"])
    for rows, paths in ((read.rows, ours & named), (other.rows, theirs & had)):
        reject(rows, rows["path"].isin(paths), FILTERED, "another of the sources has this image")
    return (ours - named) | (theirs - had)


def _joined(read: SourceRows, other: SourceRows, what: str, spec: SourceSpec) -> SourceFacts:
    return dataclasses.replace(
        read.facts.with_unused(other.facts.unused, other.facts.seen),
        read_files=(*read.facts.read_files, *other.facts.read_files),
        presumed_empty=_settle_presumed(read, other),
        description=f"{read.facts.description}, {what} from {storage.shown(spec.path)}",
        warnings=tuple(dict.fromkeys((*read.facts.warnings, *other.facts.warnings))),
    )

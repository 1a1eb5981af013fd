"""--test-table and --extra: further sources, which are read as any other."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

from foldpack.planning.sources import columns
from foldpack.planning.sources.protocol import Source, SourceSpec
from foldpack.records import annotations
from foldpack.records.errors import InputError, UndecidedError
from foldpack.records.options import FoldOptions, SourceOptions
from foldpack.records.options.folds import NO_GROUPS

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
    given, theirs = main.options.source, main.options.folds
    unnamed = NO_GROUPS if theirs.named_group else theirs.group_column
    folds = FoldOptions(duplicates=theirs.duplicates, group_column=unnamed)
    time = theirs.time_column if path in given.extra and theirs.leaks == "drop" else None
    spec = dataclasses.replace(main, path=path).with_options(source=source, folds=folds)
    found, group = recognise(spec), theirs.named_group
    flagged = given.image_column, given.label_column, given.keep_columns, given.shape_flags, group
    names = found.column_names() if any(flagged) or time else []  # which may take reading all of it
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
    folds = dataclasses.replace(
        folds, group_column=there(group) or unnamed, time_column=there(time)
    )
    return spec.with_options(source=source, folds=folds)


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

"""What gives each row its image, label, group and split: a column, or a part of its path.

Two candidates are an error, not a guess.
"""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from foldpack.planning.sources import cell_table
from foldpack.planning.sources.cell_table import Table, TableOptions, Texts, texts
from foldpack.records import annotations, vocabulary
from foldpack.records.annotations import Annotation, spelling
from foldpack.records.annotations.spelling import mostly
from foldpack.records.errors import InputError, suggestion, undecided
from foldpack.records.format.rows import BUILT_IN
from foldpack.records.options.source import path_fields, path_regex
from foldpack.records.vocabulary import key
from foldpack.records.wording import listed

_NO_LABELS = vocabulary.FILE_COLUMNS | vocabulary.IMAGE_COLUMNS | vocabulary.LABELLING_COLUMNS
_SPLIT = "{split}"


@dataclass(frozen=True)
class Columns:
    image: str
    labels: tuple[str, ...] = ()  # none, one, or several of 0 and 1
    group: str | None = None
    fold: str | None = None
    split: str | None = None
    kept: tuple[str, ...] = ()
    time: str | None = None


def choose(
    table: Table,
    options: TableOptions,
    image: str | None = None,
    labels: tuple[str, ...] = (),
    own_split: str | None = None,
) -> Columns:
    """A format may fix `image` and `labels`. `own_split` holds unless a flag names another."""

    def flagged(name: str | None, flag: str) -> str | None:
        return find(table, name, flag) if name else None

    source, folds = options.source, options.folds
    named = (p for n in source.label_column for p in ([n] if n in table.names else n.split(",")))
    labels = labels or tuple(dict.fromkeys(find(table, name, "--label-column") for name in named))
    image = image or image_column(table, source.image_column, labels)
    if image in labels:
        raise InputError(
            f"column {image} of {table.name} can't be both the image and the label\n"
            "  to take the label from the file's name, use --label-pattern"
        )
    group = flagged(folds.named_group, "--group-column")
    fold = flagged(folds.fold_column, "--fold-column")
    kept = tuple(dict.fromkeys(find(table, n, "--keep-columns") for n in source.keep_columns))
    check_kept(kept, table.name)
    split = flagged(folds.split_column, "--split-column") or own_split
    split = split or _split(table, {image, group, fold, *labels})
    time = flagged(folds.time_column, "--time-column")
    if not labels and not source.labels_from_paths and annotations.are_wanted(source):
        free = [name for name in table.names if name not in (image, group, fold, split, time)]
        labels = _labels(table, image, free, kept, annotations.stated(source))
    return Columns(image, labels, group, fold, split, kept, time)


def check_kept(names: tuple[str, ...], shown: str) -> None:
    for name in sorted(BUILT_IN.intersection(names)):
        raise InputError(
            f"--keep-columns can't store column {name}: records have a feature of that name\n"
            f"  leave it out, or rename the column in {shown}"
        )


def _overview(table: Table, names: list[str]) -> str:
    examples = ((n, next((repr(c[:30]) for c in table.sample(n)), "blank")) for n in names[:100])
    return listed(f"{name} ({example})" for name, example in examples)


def named_like(name: str, names: list[str]) -> list[str]:
    """The columns that a flag could mean."""
    alike = [n for n in names if n.casefold() == name.strip().casefold()]
    alike = alike or [n for n in names if key(n) == key(name) != ""]
    return [name] if name in names else alike


def find(table: Table, name: str, flag: str) -> str:
    if len(alike := named_like(name, table.names)) == 1:
        return alike[0]
    headerless = len(table.unnamed) == len(table.names)
    raise InputError(
        f"{table.name} has no column {name}, which {flag} names"
        f"{suggestion(name, alike or table.names)}\n"
        f"  {'it has no header, so its columns are numbered:' if headerless else 'its columns are'}"
        f" {_overview(table, table.names)}"
    )


def _undecided(table: Table, role: str, names: list[str], remedy: str = "") -> InputError:
    problem = f"can't tell which column of {table.name} is the {role}"
    return undecided(f"{problem}\n  it could be {_overview(table, names)}", role, remedy)


def holds_files(table: Table, name: str) -> bool:
    return mostly(table.sample(name), vocabulary.is_image_name)


def is_counter(table: Table, name: str) -> bool:
    """Whether a column is the row numbers that pandas or R wrote."""
    if name not in table.unnamed and not re.fullmatch(r"unnamed\d*|index|level0", key(name)):
        return False
    cells = table.sample(name)
    if len(table.unnamed) == len(table.names) and name != table.names[0]:
        return False
    return all(map(str.isdigit, cells)) and len(set(cells)) == len(cells)


def names_images(table: Table, options: TableOptions) -> bool:
    """Whether this is a table of images at all, and not notes or a list of classes."""
    flagged = options.source.image_column
    usual = {key(flagged)} if flagged else vocabulary.IMAGE_COLUMNS | {"id", "idcode"}
    return any(key(n) in usual or holds_files(table, n) for n in table.names)


def image_column(table: Table, flagged: str | None, labels: tuple[str, ...] = ()) -> str:
    if flagged:
        return find(table, flagged, "--image-column")
    names = [n for n in table.names if n not in labels] or table.names
    files = [n for n in names if holds_files(table, n)]
    files = [n for n in files if not table.sample(n)[0].startswith("http")]
    usual = [n for n in names if key(n) in vocabulary.IMAGE_COLUMNS and table.sample(n)]
    if both := [n for n in files if n in usual]:
        candidates = both
    elif files:  # beside `image_id`, file names might as well be masks
        candidates = [*files, *(n for n in usual if not _spells_out(table, files[0], n))]
    else:
        scans = (n for n in names if mostly(table.sample(n), vocabulary.is_dicom_name))
        candidates = usual or _ids(table, names) or list(scans)
    if len(candidates) != 1 and not _all_equal(table, candidates):
        raise _undecided(table, "image", candidates or names)
    return candidates[0]


def _spells_out(table: Table, files: str, ids: str) -> bool:
    stems = [re.split(r"[/\\]", cell)[-1].rpartition(".")[0] for cell in table.sample(files)]
    return stems == table.sample(ids) and not re.search("mask|seg|thumb", key(files))


def _all_equal(table: Table, names: list[str]) -> bool:
    return bool(names) and all(table.cells[n].equals(table.cells[names[0]]) for n in names)


def _ids(table: Table, names: list[str]) -> list[str]:
    """Candidates for ids that have no extension."""
    if usual := [n for n in names if key(n) in vocabulary.ID_COLUMNS]:
        return usual
    names = [n for n in names if key(n) not in vocabulary.LABEL_COLUMNS]
    names = [n for n in names if not _holds_splits(table, n)]
    distinct = [n for n in names if len(set(cells := table.sample(n))) > 0.9 * len(cells)]
    if names and names[0] in table.unnamed and (len(table.names) == 2 or len(table.unnamed) > 1):
        return names[:1]
    if len(distinct) > 1:
        distinct = [n for n in distinct if not is_counter(table, n)]
    return [n for n in distinct if n in table.unnamed] or distinct or names[: len(names) == 1]


def _holds_splits(table: Table, name: str) -> bool:
    words = {cell.lower() for cell in table.sample(name)} - {"unassigned"}
    if key(name) in vocabulary.SPLIT_SWITCHES:
        return bool(words) and all(spelling.mark(word) in (0, 1) for word in words)
    if key(name) in vocabulary.SPLIT_COLUMNS:
        return any(map(vocabulary.usual_split, words))
    if key(name) in vocabulary.LABEL_COLUMNS or vocabulary.is_fold_column(name):
        return False
    return bool(words) and all(map(vocabulary.usual_split, words))


def _split(table: Table, used: set[str | None]) -> str | None:
    found = [n for n in table.names if n not in used and _holds_splits(table, n)]
    if len(found) > 1 and not _all_equal(table, found):
        raise _undecided(table, "split", found)
    return found[0] if found else None


def holds_marks(table: Table, name: str) -> bool:
    """Whether a column is 0 and 1, but for the odd line such as a total."""
    cells = table.sample(name)
    odd = sum(n for cell, n in Counter(cells).items() if spelling.mark(cell) is None)
    return odd <= max(len(cells) > 3, len(cells) // 100)


def is_bookkeeping(table: Table, name: str) -> bool:
    is_placing = vocabulary.is_fold_column(name) or vocabulary.is_group_column(name)
    is_named = is_placing or key(name) in _NO_LABELS | {"id", "isvalid"}
    return is_named or is_counter(table, name) or holds_files(table, name)


def _is_coordinate(table: Table, name: str, beside: list[str]) -> bool:
    """`y` and `dx` are usual names for a label, but beside `x` or `dy` they place a box."""
    is_one = vocabulary.OTHER_AXIS.get(key(name)) in set(map(key, beside))
    return is_one and mostly(table.sample(name), spelling.is_number)


def _ways_to_labels(table: Table, image: str) -> str:
    ids = [re.split(r"[/\\]", cell) for cell in table.sample(image)]
    folders = {parts[-2] for parts in ids if len(parts) > 1}
    if len(folders) > 1 and not any(map(vocabulary.says_no_class, folders)):
        pattern = "{label}/*" if all(len(parts) == 2 for parts in ids) else "**/{label}/*"
        return f"--path-pattern '{pattern}' for the classes {listed(sorted(folders), 3)}"
    return "--label-column, --label-pattern to read labels from file names"


def _labels(
    table: Table, image: str, free: list[str], kept: tuple[str, ...], kind: Annotation | None
) -> tuple[str, ...]:
    usual = [n for n in free if key(n) in vocabulary.LABEL_COLUMNS]
    usual = [n for n in usual if not _is_coordinate(table, n, free)]
    usual = [n for n in usual if n not in kept] or usual
    others = [n for n in free if n not in kept and not is_bookkeeping(table, n)]
    filled = [n for n in others if table.sample(n)]
    if any(spelling.mark(cell) != 1 for n in filled for cell in set(table.sample(n))):
        others = filled  # only where just the ones are filled in can a blank column be a class
    if kind:
        others = [n for n in others if kind.suits(table.sample(n))] or others
    marks = len(others) > 1 and all(holds_marks(table, n) for n in others)
    if marks and len(usual) == 1 and len(others) > 2:
        rows = table.cells[others].iloc[:100].to_numpy().tolist()
        if all(sum(spelling.mark(cell) == 1 for cell in row) == 1 for row in rows):
            usual = []  # one of the classes happens to be called "tag" or "target"
    if len(usual) == 1 or _all_equal(table, usual):
        return (usual[0],)
    if not usual and (len(others) == 1 or (marks and filled)):
        return tuple(others)
    if not usual and not others:
        raise InputError(
            f"{table.name} has no label column\n"
            f"  its columns are {_overview(table, table.names)}, and {image} is the image\n"
            f"  give {_ways_to_labels(table, image)}, or --label-kind none"
        )
    candidates = usual or others
    marked = [name for name in candidates if holds_marks(table, name)]
    if several := len(marked) > 1:  # last, lest they crowd the others out of the message
        candidates = [*(name for name in candidates if name not in marked), *marked]
    remedy = ", once for each column of 0 and 1" if several else ""
    raise _undecided(table, "label", candidates, remedy)


def about_unused(table: Table, columns: Columns, grouped: bool, guessed: bool) -> Iterator[str]:
    """Warn of columns that could decide the folds; and if one class was `guessed`, of boxes."""
    used = {columns.image, columns.group, columns.fold, columns.split, *columns.labels}
    for name in (n for n in table.names if n not in used):
        if not columns.fold and vocabulary.is_fold_column(name) and table.sample(name):
            yield f"column {name} isn't used: to keep its folds, add --fold-column {name}"
        elif not columns.split and key(name) in {*vocabulary.SPLIT_SWITCHES, "split"}:
            yield f"column {name} isn't used: to keep it, add --split-column {name}"
        elif not grouped and vocabulary.is_group_column(name):
            cells = table.cells[name]
            if cells[cells != ""].duplicated().any():
                yield (
                    f"column {name} repeats, so one {name} can land in several folds and flatter "
                    f"the validation score: add --group-column {name}"
                )
    free = {key(name) for name in table.names if name not in (*columns.labels, *columns.kept)}
    boxes = ("xmin ymin xmax ymax", "x1 y1 x2 y2", "x y w h", "x y width height", "bbox")
    if guessed and any(free.issuperset(names.split()) for names in boxes):
        yield (
            f"the boxes in {table.name} aren't used: add --label-kind boxes to store them, or "
            "--label-kind class to go without"
        )


def match_path(path: str, patterns: Sequence[str]) -> re.Match[str] | None:
    return next(filter(None, (path_regex(p).fullmatch(path) for p in patterns)), None)


def from_paths(
    table: Table, roles: Columns, paths: Texts, options: TableOptions
) -> tuple[Table, Columns]:
    """Add a column for each field, in its role. A row that fits no pattern is marked."""
    patterns = options.source.path_pattern
    fields = path_fields(patterns)
    for field in fields:
        if f"--{field}-column" in options.placing_columns:
            raise InputError(
                f"--path-pattern's {{{field}}} and --{field}-column each give the {field}: drop one"
            )
    cells: dict[str, list[Texts]] = {field: [] for field in fields}
    unmatched = []
    for batch in cell_table.batches(paths.set_axis(table.cells.index)):
        found = [match_path(path, patterns) for path in batch.tolist()]
        unmatched += batch.index[[not one for one in found]].tolist()
        named = [one.groupdict() if one else {} for one in found]
        for field in fields:
            cells[field].append(texts([one.get(field, "") for one in named]))
    if len(unmatched) == len(paths):
        raise InputError(
            f"--path-pattern {listed(map(repr, patterns))} matches no path in {table.name}\n"
            f"  it must match the whole of one such as {paths.iloc[0]}\n"
            "  * stands for any one name, and ** for any number of folders"
        )
    names: dict[str, Any] = {field: f"{{{field}}}" for field in fields}
    added = {names[field]: pd.concat(cells[field]).array for field in fields}
    table = dataclasses.replace(
        table,
        cells=table.cells.assign(**added),
        derived=table.derived | set(added),
        origins={**table.origins, **dict.fromkeys(added, "paths")},
        unmatched=tuple(unmatched),
    )
    labels = (names.pop("label"),) if "label" in names else roles.labels
    return table, dataclasses.replace(roles, labels=labels, **names)


def from_ids(table: Table, roles: Columns, options: TableOptions) -> tuple[Table, Columns]:
    if (ids := table.cells[roles.image]).str.contains("\\", regex=False).any():
        ids = ids.str.replace("\\", "/", regex=False)
    if prefix := options.source.strip_prefix:
        ids = ids.str.removeprefix(prefix.replace("\\", "/")).str.lstrip("/")
    if options.source.path_pattern:
        return from_paths(table, roles, ids.str.removeprefix("./"), options)
    if roles.split or roles.fold or not ids.str.contains("/", regex=False).any():
        return table, roles
    # One table above train/ and val/ or test/: dealing those into the folds would leak them.
    folders = ids.str.replace(r"[^/]*$", "", regex=True)
    splits = cell_table.map_distinct(folders, vocabulary.split_in)
    found = set(splits.unique().tolist())
    if "train" not in found or found <= {"", "train"}:
        return table, roles
    if found <= {"", "train", "test"}:  # so the rest is dealt into folds
        splits = splits.where(splits == "test", "")
    cells = table.cells.assign(**{_SPLIT: splits})
    table = dataclasses.replace(table, cells=cells, derived=table.derived | {_SPLIT})
    return table, dataclasses.replace(roles, split=_SPLIT)

"""From label cells to each row's label, and to the kind of label that a source has."""

import math
import re
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pandas as pd

from foldpack.planning.sources.cell_table import Table, Texts, map_distinct, texts
from foldpack.planning.sources.columns import Columns
from foldpack.planning.sources.rejects import BAD_LABEL, BLANK_LABEL, reject, usable
from foldpack.records.annotations import label_lists, label_warnings, spelling
from foldpack.records.errors import InputError
from foldpack.records.format import rows
from foldpack.records.options import SourceOptions
from foldpack.records.wording import listed, quoted

_LARGEST_FLOAT = float(np.finfo(np.float32).max)  # records hold 32 bits
_BLANK, _OTHER = 2, 3  # beside the marks 1, 0 and -1
# Up to this share of rows with several marks are slips in one-hot columns; more are multi-label.
_SLIPS = 0.01


@dataclass(frozen=True)
class Labelling:
    kind: str
    description: str
    declared: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def add_labels(
    frame: pd.DataFrame, table: Table, columns: Columns, options: SourceOptions
) -> Labelling:
    """Fill in `label`, and reject the rows that have no usable one."""
    if options.label_kind == "none":
        return Labelling("none", "no labels")
    if len(columns.labels) > 1:
        return _from_mark_columns(frame, table, columns.labels, options)
    if options.label_pattern:
        cells = from_names(frame["image_name"], options.label_pattern)
        origin = "file names"
        blank = "its name doesn't match --label-pattern"
    else:
        cells = table.column(columns.labels[0])
        origin, blank = table.origin(columns.labels[0]), "its label is blank"
        if columns.labels[0] in table.derived:
            blank = "it isn't in a class folder"
        elif options.label_kind == "multi":
            blank += " (write [] for an image with no class)"
    reject(frame, cells == "", BLANK_LABEL, blank)
    if not usable(frame).any():
        raise _no_labels(frame, table, origin, options)
    errors = cells.str.fullmatch(spelling.SPREADSHEET_ERROR.pattern)
    _reject_cells(frame, errors, cells, "is a spreadsheet's error")
    return _from_cells(frame, cells, f"{origin} of {table.name}", f"labels from {origin}", options)


def from_names(ids: Texts, pattern: str) -> Texts:
    """The first group that the pattern matches in each file's own name, or else the match."""
    search = re.compile(pattern).search

    def label(name: str) -> str:
        if not (match := search(name.replace("\\", "/").rpartition("/")[2])):
            return ""
        return next(filter(None, match.groups()), "" if match.groups() else match[0]).strip()

    return texts([label(name) for name in ids.tolist()])


def _no_labels(
    frame: pd.DataFrame, table: Table, origin: str, options: SourceOptions
) -> InputError:
    if options.label_pattern:
        return InputError(
            f"--label-pattern {options.label_pattern} matches no file name in {table.name}\n"
            f"  it's tried on the name without its folder, as of {frame['image_name'].iloc[0]}"
        )
    return InputError(
        f"no row of {table.name} is usable, with labels from {origin}\n"
        f"  row {frame['row'].iloc[0]}: {frame['reason'].iloc[0]}\n"
        "  name another column with --label-column, or give --label-kind none"
    )


def _reject_cells(frame: pd.DataFrame, where: "pd.Series[bool]", cells: Texts, why: str) -> None:
    if where.any():
        reasons = map_distinct(cells.where(where, ""), lambda c: f"its label {quoted(c)} {why}")
        reject(frame, where, BAD_LABEL, reasons)


def _from_cells(
    frame: pd.DataFrame, cells: Texts, what: str, description: str, options: SourceOptions
) -> Labelling:
    kind = options.label_kind or ("multi" if options.label_separator else None)
    distinct = cells[usable(frame)].unique().tolist()
    if kind == "regression":
        _add_numbers(frame, cells, distinct, what, options.decimal_mark)
        return Labelling(kind, description)
    if vectors := label_lists.as_vectors(distinct):
        width = len(vectors[distinct[0]])
        codes, found = pd.factorize(cells)
        marks = np.array([vectors.get(cell, [0] * width) for cell in found], np.int8)[codes]
        return _from_marks(frame, marks, tuple(map(str, range(width))), description, kind)
    if kind == "multi" or (kind is None and label_lists.are_bracketed(distinct)):
        repeats = bool(frame["image_name"].duplicated().any())
        split = label_lists.splitter(distinct, options.label_separator, repeats, what)
        frame["label"] = map_distinct(cells, lambda c: rows.join_labels(split(c)) if c else "")
        classes = {name for cell in distinct for name in split(cell)}
        return Labelling(
            "multi", description, warnings=tuple(label_warnings.about_spelling(classes))
        )
    frame["label"] = map_distinct(cells, spelling.canonical)
    reject(frame, frame["label"] == "", BLANK_LABEL, "its label is blank")
    counts = {str(k): int(n) for k, n in frame["label"][usable(frame)].value_counts().items()}
    if {label for label in counts if spelling.is_whole(label)} == {"-1", "1"} and len(counts) == 2:
        frame["label"] = frame["label"].replace("-1", "0")
        return Labelling("class", f"{description} (-1 as 0)")
    warnings = [] if kind else label_warnings.about_kind(counts, what)
    warnings += [*label_warnings.about_spelling(counts), *label_warnings.about_strays(counts)]
    return Labelling("class", description, warnings=tuple(warnings))


def _add_numbers(
    frame: pd.DataFrame, cells: Texts, distinct: list[str], what: str, mark: str | None
) -> None:
    read = spelling.number_reader(distinct, mark, what)

    def spell(cell: str) -> str:
        number = read(cell)
        return "" if math.isnan(number) or abs(number) > _LARGEST_FLOAT else repr(number + 0.0)

    frame["label"] = map_distinct(cells, spell)
    if distinct and not (frame["label"] != "").any():
        raise InputError(
            f"{what} holds no numbers, but text such as {quoted(distinct[0])}\n"
            "  name another column with --label-column, or drop --label-kind regression"
        )
    _reject_cells(frame, frame["label"] == "", cells, "isn't a number that a record can hold")


def _marks(cells: Texts) -> npt.NDArray[np.int8]:
    codes, distinct = pd.factorize(cells)
    read = [spelling.mark(cell) if cell else _BLANK for cell in distinct.tolist()]
    return np.array([_OTHER if mark is None else mark for mark in read], np.int8)[codes]


def _from_mark_columns(
    frame: pd.DataFrame, table: Table, names: tuple[str, ...], options: SourceOptions
) -> Labelling:
    if options.label_kind == "regression":
        raise InputError(
            f"--label-kind regression takes one column, not {listed(names)}\n"
            "  name it with --label-column, and store the others with --keep-columns"
        )
    marks = np.column_stack([_marks(table.column(name)) for name in names])
    zeros, minuses = bool((marks == 0).any()), bool((marks == -1).any())
    for name, column in zip(names, marks.T, strict=True):
        if (other := column == _OTHER).mean() > 0.5:
            raise InputError(
                f"column {name} of {table.name} holds {quoted(table.column(name)[other].iloc[0])}"
                "\n  several label columns must each hold 0 and 1: give --label-column once, "
                "and store the others with --keep-columns"
            )
        _reject_cells(frame, pd.Series(other), table.column(name), f"under {name} isn't 0 or 1")
        if zeros and minuses:
            unsure = f"{name} is -1, which beside 0 and 1 may mean unsure: write 0 or 1"
            reject(frame, column == -1, BAD_LABEL, unsure)
        if zeros or minuses:  # otherwise only the ones were filled in
            reject(frame, column == _BLANK, BLANK_LABEL, f"its cell under {name} is blank")
    numbered = table.unnamed.issuperset(names)  # their names are only positions in the table
    classes = tuple(str(at) if numbered else spelling.canonical(n) for at, n in enumerate(names))
    origin = f"columns {listed(names, 6)}"
    labelling = _from_marks(frame, marks, classes, f"labels from {origin}", options.label_kind)
    if not usable(frame).any():
        raise _no_labels(frame, table, origin, options)
    return labelling


def _from_marks(
    frame: pd.DataFrame,
    marks: npt.NDArray[np.int8],
    classes: tuple[str, ...],
    description: str,
    kind: str | None,
) -> Labelling:
    ones = marks == 1
    counts = ones.sum(axis=1)
    several = int(((counts > 1) & usable(frame).to_numpy()).sum())
    warnings: tuple[str, ...] = ()
    if kind is None and several > _SLIPS * len(frame):
        kind = "multi"
        warnings = (
            f"{several:,} of {len(frame):,} rows have several classes, so the labels were read as "
            "multi-label; settle it with --label-kind multi or --label-kind class",
        )
    if kind == "multi":
        patterns, codes = np.unique(np.packbits(ones, axis=1), axis=0, return_inverse=True)
        present = (np.flatnonzero(np.unpackbits(pattern)) for pattern in patterns)
        labels = [rows.join_labels(classes[i] for i in found) for found in present]
    else:
        kind, labels = "class", [*classes, ""]
        codes = np.where(counts == 1, ones.argmax(axis=1), len(classes))
        remedy = "; if that's meant, give --label-kind multi"
        reject(frame, counts == 0, BLANK_LABEL, f"no class is marked{remedy}")
        reject(frame, counts > 1, BAD_LABEL, f"several classes are marked{remedy}")
    frame["label"] = pd.array(labels, dtype=rows.TEXT).take(codes.ravel())
    return Labelling(kind, description, tuple(dict.fromkeys(classes)), warnings)

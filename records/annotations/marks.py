"""Classes that are marked with 0 and 1: a column for each, or one column of such lists."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from foldpack.records.annotations import label_lists, spelling
from foldpack.records.annotations.label_columns import (
    BAD_LABEL,
    BLANK_LABEL,
    CodedText,
    LabelColumns,
    RowMask,
)
from foldpack.records.errors import InputError
from foldpack.records.wording import quoted

_BLANK, _OTHER = 2, 3  # beside the marks 1, 0 and -1


class Marks(NamedTuple):
    ones: RowMask  # rows by classes
    classes: tuple[str, ...]


def read(given: LabelColumns) -> Marks | None:
    """None if the labels aren't marks."""
    if len(given.columns) > 1:
        return _from_columns(given)
    column = given.columns[0]
    if not (vectors := label_lists.as_vectors(list(given.counts(column)))):
        return None
    width = len(next(iter(vectors.values())))
    ones = np.array([vectors.get(value, [0] * width) for value in column.values], bool)
    return Marks(ones[column.codes], tuple(map(str, range(width))))


def _marks(column: CodedText) -> npt.NDArray[np.int8]:
    read = [spelling.mark(value) if value else _BLANK for value in column.values]
    return np.array([_OTHER if mark is None else mark for mark in read], np.int8)[column.codes]


def _from_columns(given: LabelColumns) -> Marks:
    marks = np.column_stack([_marks(column) for column in given.columns])
    zeros, minuses = bool((marks == 0).any()), bool((marks == -1).any())
    for mark, meaning in ((_BLANK, given.options.blank_means), (-1, given.options.minus_one_means)):
        if meaning:
            marks[marks == mark] = int(meaning)
    if zeros and np.isin(marks, (_BLANK, -1)).any(axis=1).all():
        _refuse_undecided(given, marks)
    for name, column, marked in zip(given.names, given.columns, marks.T, strict=True):
        if (other := marked == _OTHER).mean() > 0.5:
            example = quoted(column.values[column.codes[other.argmax()]])
            raise InputError(
                f"column {name} of {given.table} holds {example}\n"
                "  several label columns must each hold 0 and 1: give --label-column once, "
                "and store the others with --keep-columns"
            )
        given.reject_values(other, column, f"under {name} isn't 0 or 1")
        if zeros and minuses:
            unsure = f"{name} is -1, which may mean unsure: give --minus-one-means 0 or 1"
            given.reject(marked == -1, BAD_LABEL, unsure)
        if zeros or minuses:  # otherwise only the ones were filled in
            blank = f"its cell under {name} is blank: give --blank-means 0 or 1"
            given.reject(marked == _BLANK, BLANK_LABEL, blank)
    names = map(str, range(len(given.names))) if given.named_by_position else given.names
    return Marks(marks == 1, tuple(map(spelling.canonical, names)))


def _refuse_undecided(given: LabelColumns, marks: npt.NDArray[np.int8]) -> None:
    found = {_BLANK: ("a blank", "--blank-means"), -1: ("a -1", "--minus-one-means")}
    if there := [found[mark] for mark in found if (marks == mark).any()]:
        raise InputError(
            f"every row has {' or '.join(what for what, _ in there)} under {given.what}\n"
            f"  say what that means with {' and '.join(f'{flag} 0' for _, flag in there)}, "
            "or 1 in place of 0"
        )

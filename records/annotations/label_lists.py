"""Labels of several classes: `a b`, `a|b`, `["a", "b"]`, `[0, 1, 0]` or columns of 0 and 1."""

import contextlib
import json
import re
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from foldpack.records.annotations import spelling
from foldpack.records.annotations.annotation import CodedText, LabelColumns, RowMask
from foldpack.records.errors import InputError
from foldpack.records.format.rows import BAD_LABEL, BLANK_LABEL
from foldpack.records.wording import quoted

SEPARATORS = ("|", ";", ",")
_QUOTED_LIST = re.compile(r"""\[\s*['"].*['"],?\s*\]""", re.DOTALL)
_STRUCTURE = re.compile(
    r"""[\[(\s]*\{\s*(['"][^'"]*['"]\s*:|\d+\s*:|\})|[\[(]\s*[\[(][^A-Za-z]|"""
    r"""\[.*,\s*(\[\s*'|\{\s*'[^']*'\s*:)|b['"].*\\x|.*[\x00-\x08\x0e-\x1b]"""
)
_INNER_LIST = re.compile(r"""\s*\[\s*['"\d\]-]""")
_ITEM = re.compile(r"""(?:np\.\w+\()?(?:'([^']*)'|"([^"]*)"|([^,\s()]+))\)?""")
_BLANK, _OTHER = 2, 3  # beside the marks 1, 0 and -1
_UNDECIDED = {_BLANK: ("a blank", "--blank-means"), -1: ("a -1", "--minus-one-means")}


def _is_bracketed(cell: str) -> bool:
    return cell[:1] + cell[-1:] == "[]" or bool(re.fullmatch(r"[({]['\"].*[)}]", cell))


def _choices(cell: str) -> list[str] | None:
    """The classes of a cell as Label Studio exports it, where an image has several."""
    if cell.startswith("{") and "choices" in cell:
        with contextlib.suppress(ValueError, RecursionError, LookupError, TypeError):
            found = json.loads(cell, parse_int=str, parse_float=str)["choices"]
            return list(map(_text, found)) if isinstance(found, list) else None
    return None


def items(cell: str) -> list[str] | None:
    """The items of a cell that can be nothing but a list, as `[rare]` might be a class's name."""
    return _items(cell) if _QUOTED_LIST.fullmatch(cell) else _choices(cell)


def are_lists(cells: list[str]) -> bool:
    return spelling.mostly(cells, _is_bracketed) or any(items(c) is not None for c in cells)


def is_structure(cell: str) -> bool:
    """Whether a cell holds objects, nested lists or raw bytes, none of which is a class."""
    inner = _choices(cell)
    if inner is None and _STRUCTURE.match(cell):
        return True
    inner = _items(cell) if inner is None and cell.startswith("[") else inner
    return any(_STRUCTURE.match(item) or _INNER_LIST.match(item) for item in inner or ())


def _text(item: object) -> str:
    if isinstance(item, list | dict):
        return json.dumps(item, ensure_ascii=False)
    return "" if item is None or item != item else str(item)  # NaN is blank too


def _items(cell: str) -> list[str]:
    """The items of a list as JSON, Python or NumPy prints it."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(cell, parse_int=str, parse_float=str), list):
            return [_text(item).encode(errors="backslashreplace").decode() for item in parsed]
    inside = cell[1:-1]
    if re.search(r"[^\W\d]", inside) and not re.search(r"""['"(]""", inside):
        return inside.split(",")
    return ["".join(groups) for groups in _ITEM.findall(inside)]


def as_vectors(cells: list[str]) -> dict[str, list[int]]:
    """Each cell's marks, if all are 0/1 lists of one length, and can't be lists of classes."""
    vectors: dict[str, list[int]] = {}
    for cell in cells:
        items = [spelling.canonical(item) for item in _items(cell)] if _is_bracketed(cell) else []
        if len(items) < 2 or not set(items) <= {"0", "1"}:
            return {}
        vectors[cell] = list(map(int, items))
    one_length = len(set(map(len, vectors.values()))) == 1
    return vectors if one_length and any(v != [0, 1] for v in vectors.values()) else {}


def combination(labels: Collection[str], separator: str) -> str | None:
    """A label that is made wholly of others, such as `a b` beside `a` and `b`."""
    for label in labels:
        parts = {part.strip() for part in label.split(separator)} - {""}
        if len(parts) > 1 and all(part in labels for part in parts):
            return label
    return None


def splitter(
    cells: list[str], given: str | None, ids_repeat: bool, what: str
) -> Callable[[str], list[str]]:
    # Label Studio gives a lone choice as it is, spaces and commas included.
    whole = "\0" if any(_choices(cell) is not None for cell in cells) else None
    plain = [cell for cell in cells if not _is_bracketed(cell)]
    separator = given or whole or _separator(plain, ids_repeat, what)

    def split(cell: str) -> list[str]:
        parts = _choices(cell)
        if parts is None:
            parts = _items(cell) if _is_bracketed(cell) else cell.split(separator)
        return [name for name in map(spelling.canonical, parts) if name]

    return split


def _separator(cells: list[str], ids_repeat: bool, what: str) -> str | None:
    """The separator of a column's lists; None is any white space."""
    found = {s: cell for s in SEPARATORS for cell in cells if s in cell}
    if len(found) > 1:
        raise _unclear(what, f"has both {' and '.join(map(quoted, dict.fromkeys(found.values())))}")
    for separator in found:
        parts = {part.strip() for cell in cells for part in cell.split(separator)}
        spaced = combination(parts, " ")
        if spaced and sum(" " in p for p in parts) > sum(separator in cell for cell in cells):
            raise _unclear(what, f"has both {quoted(found[separator])} and {quoted(spaced)}")
        return separator
    spaced_cells = [cell for cell in cells if " " in cell]
    alone = set(cells)
    words = (word for cell in spaced_cells for word in cell.split())
    if ids_repeat and spaced_cells and not any(w in alone or w.isdigit() for w in words):
        raise _unclear(what, f"has {quoted(spaced_cells[0])}, which could be one class or several")
    return None


def _unclear(what: str, seen: str) -> InputError:
    return InputError(
        f"can't tell what parts the labels: {what} {seen}\n"
        "  give --label-separator, such as ' ' or '|'; one that no cell has leaves cells whole"
    )


def set_structures_aside(given: LabelColumns) -> None:
    """Reject the odd cell that is no label at all, and refuse a column of them."""
    column = given.columns[0]
    found = column.where(is_structure) & given.usable
    if found.sum() > given.usable.sum() / 2:
        raise InputError(
            f"{given.what} holds structured or binary data, such as "
            f"{quoted(column.values[column.codes[found.argmax()]])}\n"
            "  name a column of classes with --label-column, or save each label as plain text; "
            "for boxes or outlines, export them as COCO JSON"
        )
    given.reject_values(found, column, "is structured or binary data, not a class")


def bracketed_items(cell: str) -> list[str]:
    """The numbers of a list as JSON, Python or NumPy prints it."""
    return ["".join(groups) for groups in _ITEM.findall(cell[1:-1])] if _is_bracketed(cell) else []


class Marks(NamedTuple):
    ones: RowMask  # rows by classes
    classes: tuple[str, ...]


def marks_in(given: LabelColumns) -> Marks | None:
    """None if the labels aren't marks."""
    if len(given.columns) > 1:
        return _marks_in_columns(given)
    column = given.columns[0]
    if not (vectors := as_vectors(list(given.counts(column)))):
        return None
    width = len(next(iter(vectors.values())))
    ones = np.array([vectors.get(value, [0] * width) for value in column.values], bool)
    return Marks(ones[column.codes], tuple(map(str, range(width))))


def _column_marks(column: CodedText) -> npt.NDArray[np.int8]:
    read = [spelling.mark(value) if value else _BLANK for value in column.values]
    return np.array([_OTHER if mark is None else mark for mark in read], np.int8)[column.codes]


def _marks_in_columns(given: LabelColumns) -> Marks:
    marks = np.column_stack([_column_marks(column) for column in given.columns])
    zeros, minuses = bool((marks == 0).any()), bool((marks == -1).any())
    for mark, meaning in ((_BLANK, given.options.blank_means), (-1, given.options.minus_one_means)):
        if meaning:
            marks[marks == mark] = int(meaning)
    there = [_UNDECIDED[mark] for mark in _UNDECIDED if zeros and (marks == mark).any()]
    if there and np.isin(marks, list(_UNDECIDED)).any(axis=1).all():
        raise InputError(
            f"every row has {' or '.join(what for what, _ in there)} under {given.what}\n"
            f"  say what that means with {' and '.join(f'{flag} 0' for _, flag in there)}, "
            "or 1 in place of 0"
        )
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

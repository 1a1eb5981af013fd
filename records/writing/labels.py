"""What the key `label` means: class ids, a number to regress, or just another feature."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from foldpack.records.annotations import MULTI_LABEL, ONE_CLASS, REGRESSION, UNLABELLED
from foldpack.records.errors import InputError, suggestion
from foldpack.records.writing import cells
from foldpack.records.writing.cells import Cell, Misfit
from foldpack.records.writing.columns import Column

KEY = "label"
_MOST_UNNAMED = 100_000  # a larger number is hardly a class id, and would swell the manifest


class LabelKey:
    def __init__(self, classes: Sequence[str] | None) -> None:
        self._names = None if classes is None else tuple(map(str, classes))
        self._ids = {name: id_ for id_, name in enumerate(self._names or ())}
        if self._names is not None and (isinstance(classes, str) or not self._names):
            raise InputError(f"classes can't be {classes!r}: give a list of names, in id order")
        self._repeated = {name for name, n in Counter(self._names).items() if n > 1}
        self._highest = -1
        self._all_ids = True

    def is_absent(self, value: Any) -> bool:
        """Hugging Face marks a test set's labels with -1."""
        return value is None or (self._names is not None and isinstance(value, int) and value == -1)

    def as_ids(self, cell: Cell) -> Cell:
        """With named classes, turn names into ids, and check ids."""
        if self._names is None:
            return cell
        if cell.kind in (cells.IMAGE, cells.BYTES) or len(cell.shape) > 1:
            raise Misfit("must be a class's name or id, or a list of them")
        ids = [self._id(value) for value in cell.values]
        if len(set(ids)) < len(ids):
            raise Misfit("lists a class twice: give the classes it has, not a 0 or 1 for each")
        return Cell(cells.INT, cell.shape, np.array(ids, np.int64))

    def _id(self, value: Any) -> int:
        if isinstance(value, bytes):
            if (name := value.decode()) not in self._ids:
                raise Misfit(f"is {name!r}, which isn't in classes{suggestion(name, self._ids)}")
            if name in self._repeated:
                raise Misfit(f"is {name!r}, which is in classes twice: give the id")
            return self._ids[name]
        count = len(self._names or ())
        if not (0 <= value < count and value == int(value)):
            raise Misfit(f"is {value}, but the ids of the classes go from 0 to {count - 1}")
        return int(value)

    def note(self, cell: Cell, column: Column) -> tuple[list[int], str]:
        """Return a written label's class ids, and its spelling in the index."""
        if self._names is not None:
            ids = [int(value) for value in cell.values]
            spelled = sorted(self._names[id_] for id_ in ids)
            return ids, MULTI_LABEL.cell_of(spelled) if cell.shape else spelled[0]
        if column.kind == cells.INT and not cell.shape and 0 <= cell.values[0] < _MOST_UNNAMED:
            self._highest = max(self._highest, id_ := int(cell.values[0]))
            return [id_], str(id_)
        self._all_ids = False
        if cell.shape or column.kind not in (cells.TEXT, cells.INT, cells.FLOAT):
            return [], ""
        value = cell.values[0]
        return [], value.decode() if column.kind == cells.TEXT else str(value)

    def describe(self, column: Column | None) -> tuple[str, tuple[str, ...]]:
        """The manifest's label kind and classes, once every record is written."""
        if column is None:
            return UNLABELLED.name, ()
        if self._names is not None:
            return (MULTI_LABEL if column.shape else ONE_CLASS).name, self._names
        if self._all_ids:
            return ONE_CLASS.name, tuple(map(str, range(self._highest + 1)))
        is_number = (column.kind, column.shape) == (cells.FLOAT, ())
        return (REGRESSION if is_number else UNLABELLED).name, ()

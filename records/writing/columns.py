"""One key of the records: its kind and shape, and what the key `label` means."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from foldpack.records import images
from foldpack.records.annotations import MULTI_LABEL, ONE_CLASS, REGRESSION, UNLABELLED
from foldpack.records.errors import InputError, suggestion
from foldpack.records.format import example, manifest
from foldpack.records.reading import features
from foldpack.records.reading.selection import is_whole
from foldpack.records.writing import cells
from foldpack.records.writing.cells import BYTES, FLOAT, IMAGE, INT, TEXT, UINT8, Cell, Misfit

Shape = tuple[int | None, ...]

_DTYPES: dict[str | None, str] = {INT: manifest.INT64, FLOAT: manifest.FLOAT}
_SYNONYMS = {"str": TEXT, "string": TEXT, "bool": INT, "int32": INT, "int64": INT, "float32": FLOAT}
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
LABEL = "label"
_MOST_UNNAMED = 100_000  # a larger number is hardly a class id, and would swell the manifest


@dataclass
class Column:
    """A shape that wasn't declared widens as records come. A kind can't, once it's written."""

    key: str
    kind: str | None = None
    shape: Shape | None = None
    kind_declared: bool = False
    shape_declared: bool = False
    _written: bool = False
    _had_empty: bool = False
    # Of an image column. Each set stops growing at two, as it only tells whether all are equal.
    encodings: set[str] = field(default_factory=set)
    sizes: set[tuple[int, int]] = field(default_factory=set)
    channels: set[int] = field(default_factory=set)

    @classmethod
    def declared(cls, key: str, spec: Any) -> "Column":
        """`spec` is a kind, or a kind and a shape."""
        kind, shape = spec if isinstance(spec, tuple) and len(spec) == 2 else (spec, None)
        name = str(getattr(kind, "__name__", kind))
        name = _SYNONYMS.get(name, name)
        if name not in cells.KINDS or not (shape is None or _is_shape(name, shape)):
            raise InputError(
                f"the schema of {key} can't be {spec!r}\n  give one of {', '.join(cells.KINDS)}, "
                'or a kind and a shape with at most one None, such as ("float", (None, 4))'
            )
        return cls(key, name, None if shape is None else tuple(shape), True, shape is not None)

    def learn(self, cell: Cell) -> None:
        """Take a value into account before it is written: 1 and then 2.5 make a float column."""
        if self.kind is None:
            self.kind = self._kind_of(cell)
            if self._written and self.kind == UINT8:  # only empty lists so far, stored as lists
                self.kind = INT
        elif not (self.kind_declared or self._written) and self._are_numbers(cell):
            self.kind = max(self.kind, str(cell.kind), key=cells.NUMBERS.index)

    def _are_numbers(self, cell: Cell) -> bool:
        return self.kind in cells.NUMBERS and cell.kind in cells.NUMBERS

    def _kind_of(self, cell: Cell) -> str | None:
        if cell.kind == BYTES and not cell.shape:
            found = images.sniff(cell.values[0])
            return IMAGE if found in ("jpeg", "png") or (found and self.key == "image") else BYTES
        return IMAGE if self.key == "image" and cells.is_picture_shaped(cell) else cell.kind

    def image_entry(self, picture: cells.ImageFile) -> bytes:
        self.encodings.add(picture.encoding)
        self.channels.add(picture.shape[2])
        if len(self.sizes) < 2:
            self.sizes.add((picture.shape[1], picture.shape[0]))
        return example.entry(self.key, manifest.BYTES, [picture.data])

    def entry(self, cell: Cell) -> bytes:
        values = self._values(cell)
        self._fit_shape(cell.shape)
        self._written = True
        return example.entry(self.key, self.kind and _DTYPES.get(self.kind, manifest.BYTES), values)

    def _values(self, cell: Cell) -> Sequence[Any]:
        if cell.kind is None:
            return [b""] if self.kind == UINT8 else []
        if self._are_numbers(cell):
            return self._numbers(cell)
        if cell.kind == self.kind or (cell.kind, self.kind) == (TEXT, BYTES):
            return list(cell.values)
        if (cell.kind, self.kind) == (BYTES, TEXT):
            with contextlib.suppress(UnicodeDecodeError):
                return [value.decode().encode() for value in cell.values]
        raise Misfit(f"is {cell.kind}, but {self._expected} {self.kind}")

    def _numbers(self, cell: Cell) -> Sequence[Any]:
        values = cell.values
        if isinstance(values, list) and cell.kind == self.kind and abs(values[0]) < _LARGEST_FLOAT:
            return values  # a plain Python number: NumPy would take ten times as long
        values = np.asarray(values)
        dtype = {UINT8: np.uint8, INT: np.int64, FLOAT: np.float32}[str(self.kind)]
        with np.errstate(invalid="ignore", over="ignore"):
            stored = values.astype(dtype, copy=False)
        if self.kind == FLOAT:
            if (np.isinf(stored) & ~np.isinf(values)).any():
                raise Misfit("is too large for a 32-bit float, which is all that an Example has")
        elif cell.kind != self.kind and (wrong := values[stored != values]).size:
            raise Misfit(
                f"holds {wrong[0]}, but {self._expected} {self.kind}: "
                f'declare schema={{"{self.key}": "{cell.kind}"}}'
            )
        return [stored.tobytes()] if self.kind == UINT8 else list(stored.tolist())

    @property
    def _expected(self) -> str:
        return "the schema says" if self.kind_declared else "earlier records have"

    def _fit_shape(self, shape: tuple[int, ...]) -> None:
        known = self.shape
        if shape == known:
            return
        if shape == (0,) and known is None:  # an empty list doesn't tell how deep it would be
            self._had_empty = True
            return
        if known is None:
            known = (None, *shape[1:]) if self._had_empty else shape
        fitted = (0, *known[1:]) if shape == (0,) else shape
        wider = tuple(a if a == b else None for a, b in zip(known, fitted, strict=False))
        if len(fitted) != len(known) or (self.shape_declared and wider != known):
            source = "the schema says" if self.shape_declared else "earlier records have"
            raise Misfit(f"has the shape {shape}, but {source} {known}")
        if wider.count(None) > 1:
            remedy = f'declare schema={{"{self.key}": "image"}}' if self.kind == UINT8 else "pad it"
            raise Misfit(
                f"has the shape {shape} after {known}, and only one side may vary: {remedy}"
            )
        self.shape = wider

    def feature(self) -> manifest.Feature:
        if self.kind == IMAGE:
            encoding = min(self.encodings) if len(self.encodings) == 1 else "image"
            return manifest.Feature(self.key, self.key, manifest.BYTES, (), encoding)
        shape = (None,) if self.shape is None else self.shape
        described = {TEXT: "text", UINT8: features.UINT8}.get(self.kind or "")
        dtype = _DTYPES.get(self.kind or INT, manifest.BYTES)
        return manifest.Feature(self.key, self.key, dtype, shape, described)


def _is_shape(kind: str, shape: Any) -> bool:
    if kind == IMAGE or not isinstance(shape, tuple | list):
        return False
    return shape.count(None) <= 1 and all(side is None or is_whole(side, 1) for side in shape)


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

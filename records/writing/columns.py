"""One key of a user's records: each value as an Example can hold it, and their kind and shape."""

import contextlib
import io
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from foldpack.records import images
from foldpack.records.annotations import MULTI_LABEL, ONE_CLASS, REGRESSION, UNLABELLED
from foldpack.records.errors import InputError, suggestion
from foldpack.records.format import example, manifest
from foldpack.records.images import colour
from foldpack.records.options import ImageOptions, Limits
from foldpack.records.reading.selection import is_whole

IMAGE, TEXT, BYTES, UINT8, INT, FLOAT = "image", "text", "bytes", "uint8", "int", "float"
KINDS = (IMAGE, TEXT, BYTES, INT, FLOAT, UINT8)
NUMBERS = (UINT8, INT, FLOAT)  # each holds those before it
_MAX_PIXELS = Limits().max_pixels
Shape = tuple[int | None, ...]

_DTYPES: dict[str | None, str] = {INT: manifest.INT64, FLOAT: manifest.FLOAT}
_SYNONYMS = {"str": TEXT, "string": TEXT, "bool": INT, "int32": INT, "int64": INT, "float32": FLOAT}
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
LABEL = "label"
_MOST_UNNAMED = 100_000  # a larger number is hardly a class id, and would swell the manifest


class Misfit(Exception):
    """A value can't be stored. The message follows its key, as in "label is None"."""


@dataclass(frozen=True, slots=True)
class Cell:
    """A copy of the value, since a generator may fill the same buffer again."""

    kind: str | None  # None for an empty list
    shape: tuple[int, ...]
    values: Any  # flat: a list, or an array of numbers; or one PIL image

    @property
    def size(self) -> int:
        """Roughly the bytes that it takes."""
        if self.kind == IMAGE:
            return int(4 * self.values.width * self.values.height)
        if self.kind in (TEXT, BYTES):
            return sum(64 + len(value) for value in self.values)
        return 64 + 8 * len(self.values)


def flatten(record: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[Any, Any]]:
    """Join nested keys with a slash, as TensorFlow Datasets does."""
    for key, value in record.items():
        name = prefix + key if isinstance(key, str) else key
        if isinstance(value, list) and value and isinstance(value[0], Mapping):
            first = value[0].keys()
            if all(isinstance(item, Mapping) and item.keys() == first for item in value):
                value = {inner: [item[inner] for item in value] for inner in first}
        if isinstance(value, Mapping):
            yield from flatten(value, f"{name}/")
        else:
            yield name, value


def cell(value: Any) -> Cell:
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise Misfit("doesn't fit in 64 bits: store it as text")
        return Cell(INT, (), [int(value)])
    if isinstance(value, float):
        return Cell(FLOAT, (), [value])
    if isinstance(value, str):
        return Cell(TEXT, (), [_utf8(value)])
    if isinstance(value, bytes | bytearray | memoryview):
        return Cell(BYTES, (), [bytes(value)])
    if isinstance(value, Image.Image):
        try:
            return Cell(IMAGE, (), value.copy())
        except (OSError, SyntaxError, ValueError) as error:
            raise Misfit(f"is an image that doesn't load: {error}") from None
    if value is None:
        raise Misfit("is None, and an Example has no null: give a default, or leave the record out")
    return _array(value)


def _utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise Misfit("is text that isn't valid Unicode: give it as bytes") from None


def _array(value: Any) -> Cell:
    listed = isinstance(value, list | tuple)
    if listed and not value:
        return Cell(None, (0,), [])
    try:
        array = np.asarray(value)
    except ValueError:
        raise Misfit("holds lists of different lengths: pad them, or flatten them") from None
    except (RuntimeError, TypeError) as error:
        raise Misfit(f"doesn't convert to an array: {error}") from None
    code = array.dtype.kind
    if code == "u" and array.size and array.max() >= 2**63:
        raise Misfit("doesn't fit in 64 bits: store it as text")
    if array.dtype == np.uint8 and array.ndim:
        return Cell(UINT8, array.shape, array.flatten())
    if code in "biu":
        return Cell(INT, array.shape, array.astype(np.int64).ravel())
    if code == "f":
        return Cell(FLOAT, array.shape, array.flatten())
    # From the original, since NumPy's strings drop trailing zeros and swallow numbers.
    items = np.asarray(value, dtype=object).ravel().tolist() if listed else array.ravel().tolist()
    if code in "OSUT" and all(isinstance(item, str) for item in items):
        return Cell(TEXT, array.shape, [_utf8(item) for item in items])
    if code in "OS" and all(isinstance(item, bytes) for item in items):
        return Cell(BYTES, array.shape, items)
    found = " and ".join(sorted({type(item).__name__ for item in items}))
    raise Misfit(
        f"holds {found}: give numbers, text, bytes, one image, or an array of one of those"
    )


class ImageFile(NamedTuple):
    data: bytes
    encoding: str
    shape: tuple[int, int, int]


def is_picture_shaped(cell: Cell) -> bool:
    shape = cell.shape
    flat = len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))
    return cell.kind == UINT8 and flat and all(shape)


def image_file(cell: Cell, encoding: str, quality: int) -> ImageFile:
    """`encoding` is for pixels. A JPEG or PNG file is checked, and keeps its bytes."""
    if cell.kind == BYTES and not cell.shape:
        try:
            return _checked_file(cell.values[0], encoding, quality)
        except images.BadImage as error:
            raise Misfit(f"is a bad image: {error}") from None
    if cell.kind == IMAGE:
        image = ImageOps.exif_transpose(cell.values)
    elif is_picture_shaped(cell):
        pixels = cell.values.reshape(cell.shape)
        image = Image.fromarray(pixels[..., 0] if cell.shape[2:] == (1,) else pixels)
    else:
        raise Misfit(
            f"is {cell.kind or 'empty'} of shape {cell.shape}, not an image: give a PIL image, "
            "a file's bytes, or uint8 pixels of height × width × 1, 3 or 4"
        )
    file = io.BytesIO()
    try:
        if image.mode not in ("L", "RGB"):
            grey = colour.is_grey(image)
            image = colour.on_white(*colour.split(image)).convert("L" if grey else "RGB")
        image.info = {}
        image.save(file, encoding, quality=quality)
    except (images.BadImage, OSError, SystemError, ValueError) as error:
        raise Misfit(f"is an image that can't be stored as {encoding}: {error}") from None
    shape = image.height, image.width, len(image.mode)
    return ImageFile(file.getvalue(), encoding, shape)


def _checked_file(data: bytes, encoding: str, quality: int) -> ImageFile:
    found, stored_shape = images.sniff(data), images.dimensions(data)
    # Keeping re-encodes a JPEG only if TensorFlow would refuse it, or show it turned.
    asked, encoding = ("keep", "jpeg") if found == "jpeg" else (encoding, encoding)
    options = ImageOptions(encoding=asked, quality=quality, channels=stored_shape[2])
    picture = images.decode(data, options, _MAX_PIXELS)
    if found == "png":
        return ImageFile(data, found, stored_shape)
    shape = picture.height, picture.width, picture.channels
    return ImageFile(images.encode(picture, options), encoding, shape)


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
        if name not in KINDS or not (shape is None or _is_shape(name, shape)):
            raise InputError(
                f"the schema of {key} can't be {spec!r}\n  give one of {', '.join(KINDS)}, "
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
            self.kind = max(self.kind, str(cell.kind), key=NUMBERS.index)

    def _are_numbers(self, cell: Cell) -> bool:
        return self.kind in NUMBERS and cell.kind in NUMBERS

    def _kind_of(self, cell: Cell) -> str | None:
        if cell.kind == BYTES and not cell.shape:
            found = images.sniff(cell.values[0])
            return IMAGE if found in ("jpeg", "png") or (found and self.key == "image") else BYTES
        return IMAGE if self.key == "image" and is_picture_shaped(cell) else cell.kind

    def image_entry(self, picture: ImageFile) -> bytes:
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
        described = {TEXT: "text", UINT8: UINT8}.get(self.kind or "")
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
        if cell.kind in (IMAGE, BYTES) or len(cell.shape) > 1:
            raise Misfit("must be a class's name or id, or a list of them")
        ids = [self._id(value) for value in cell.values]
        if len(set(ids)) < len(ids):
            raise Misfit("lists a class twice: give the classes it has, not a 0 or 1 for each")
        return Cell(INT, cell.shape, np.array(ids, np.int64))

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
        if column.kind == INT and not cell.shape and 0 <= cell.values[0] < _MOST_UNNAMED:
            self._highest = max(self._highest, id_ := int(cell.values[0]))
            return [id_], str(id_)
        self._all_ids = False
        if cell.shape or column.kind not in (TEXT, INT, FLOAT):
            return [], ""
        value = cell.values[0]
        return [], value.decode() if column.kind == TEXT else str(value)

    def describe(self, column: Column | None) -> tuple[str, tuple[str, ...]]:
        """The manifest's label kind and classes, once every record is written."""
        if column is None:
            return UNLABELLED.name, ()
        if self._names is not None:
            return (MULTI_LABEL if column.shape else ONE_CLASS).name, self._names
        if self._all_ids:
            return ONE_CLASS.name, tuple(map(str, range(self._highest + 1)))
        is_number = (column.kind, column.shape) == (FLOAT, ())
        return (REGRESSION if is_number else UNLABELLED).name, ()

"""From a user's dicts, or a Hugging Face dataset, to Examples, learning the schema on the way."""

import dataclasses
import difflib
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from foldpack.records import storage
from foldpack.records.errors import InputError
from foldpack.records.format import example, framing
from foldpack.records.format.manifest import Split
from foldpack.records.options import ImageOptions
from foldpack.records.writing import columns
from foldpack.records.writing.columns import Cell, Column, Misfit

NAME = "image_name"

# Kinds are inferred from this many records, or as many as fit in this many bytes.
_LOOK_AHEAD, _LOOK_AHEAD_BYTES = 1000, 32 << 20


class Row(NamedTuple):
    """A record, and what the index says of it."""

    payload: bytes
    name: str
    ids: list[int]
    label: str
    sides: tuple[int | None, int | None]  # height first


def misfit(split: str, position: int, what: str) -> InputError:
    return InputError(
        f"record {position} of {split} doesn't fit, so nothing was published\n  {what}"
    )


class Encoder:
    """Takes the splits one after another. The first one's first record fixes the keys."""

    def __init__(
        self, declared: Mapping[str, Any], classes: Sequence[str] | None, images: ImageOptions
    ) -> None:
        self.columns = {key: Column.declared(key, spec) for key, spec in declared.items()}
        self.labels = columns.LabelKey(classes)
        self.splits: list[Split] = []
        self._images = images

    def rows(self, split: str, records: Iterable[Any]) -> Iterator[Row]:
        stream = (self._cells(split, n, record) for n, record in enumerate(records))
        ahead, size = [], 0
        for record in stream:
            ahead.append(record)
            size += sum(cell.size for cell in record.values())
            if len(ahead) == _LOOK_AHEAD or size > _LOOK_AHEAD_BYTES:
                break
        if not ahead:
            raise InputError(f"there are no records in {split}, so nothing was published")
        keys = self._open(split, list(ahead[0]))
        for record in ahead:
            for key in record.keys() & keys.keys():
                keys[key].learn(record[key])
        for position, record in enumerate(itertools.chain(ahead, stream)):
            if record.keys() != keys.keys():
                raise misfit(split, position, _difference(record, keys))
            yield self._row(split, position, record, keys)

    def _open(self, split: str, keys: list[str]) -> dict[str, Column]:
        """The columns of a split, in key order. One without labels may lack other keys too."""
        labelled = columns.LABEL in keys
        first = not self.splits
        if first:
            self.columns = {key: Column(key) for key in keys} | self.columns
        self.splits.append(Split(split, labelled, ordered=True))
        present = (key for key in self.columns if first or labelled or key in keys)
        return {key: self.columns[key] for key in sorted(present)}

    def _cells(self, split: str, position: int, record: Any) -> dict[str, Cell]:
        if not isinstance(record, Mapping) or not record:
            found = "empty" if isinstance(record, Mapping) else f"a {type(record).__name__}"
            raise misfit(split, position, f"it is {found}: give a dict of each key's value")
        made: dict[str, Cell] = {}
        for key, value in columns.flatten(record):
            try:
                if not isinstance(key, str) or not key or "{split}" in key or key in made:
                    raise Misfit("can't be a key: give distinct names, without {split}")
                if key != columns.LABEL:
                    made[key] = columns.cell(value)
                elif not self.labels.is_absent(value):
                    made[key] = self.labels.as_ids(columns.cell(value))
            except Misfit as error:
                raise misfit(split, position, f"{key!r} {error}") from None
        return made

    def _row(
        self, split: str, position: int, record: Mapping[str, Cell], keys: Mapping[str, Column]
    ) -> Row:
        entries, name, sides = [], f"{split}/{position}", None
        for key, column in keys.items():
            cell = record[key]
            try:
                if column.kind is None:
                    column.learn(cell)
                if column.kind == columns.IMAGE:
                    picture = columns.image_file(cell, self._images.encoding, self._images.quality)
                    entries.append(column.image_entry(picture))
                    sides = picture.shape[:2] if key == "image" or not sides else sides
                else:
                    entries.append(column.entry(cell))
                name = _name(cell, column) if key == NAME else name
            except Misfit as error:
                raise misfit(split, position, f"{key!r} {error}") from None
        if sum(map(len, entries)) > framing.LARGEST - 1024:
            raise misfit(split, position, "it is over 2 GB, which is protobuf's limit")
        label = record.get(columns.LABEL)
        ids, spelled = self.labels.note(label, keys[columns.LABEL]) if label else ([], "")
        return Row(example.assemble(entries), name, ids, spelled, sides or (None, None))

    def image_options(self, main: str) -> ImageOptions:
        """Describe the main image as conversion would, so that `load` knows its shape."""
        column = self.columns[main]
        return dataclasses.replace(
            self._images,
            size=min(column.sizes) if len(column.sizes) == 1 else None,
            channels=max(column.channels),
        )


def _name(cell: Cell, column: Column) -> str:
    if cell.shape or column.kind not in (columns.TEXT, columns.BYTES, columns.INT):
        raise Misfit("names the record, so it must be text or a whole number")
    value = cell.values[0]
    name = value.decode(errors="replace") if isinstance(value, bytes) else str(int(value))
    if not name:
        raise Misfit("is empty: give each record a name of its own")
    return name


def _difference(record: Mapping[str, Cell], keys: Mapping[str, Column]) -> str:
    extra = record.keys() - keys.keys()
    if missing := keys.keys() - record.keys():
        key = min(missing)
        source = "the schema has" if keys[key].kind_declared else "earlier records have"
        near = (f"; this one has {one!r}" for one in difflib.get_close_matches(key, extra, 1))
        return f"{key!r} is missing, and {source} it{''.join(near)}"
    return f"{min(extra)!r} is here, and the first record lacks it"


def _hf_features(records: Any) -> Mapping[str, Any]:
    """Those of a Hugging Face dataset, without importing that library."""
    library = sys.modules.get("datasets")
    kinds = tuple(getattr(library, name, ()) for name in ("Dataset", "IterableDataset"))
    return (records.features or {}) if isinstance(records, kinds) else {}


def hf_class_names(records: Any) -> list[str] | None:
    label = _hf_features(records).get(columns.LABEL)
    return getattr(getattr(label, "feature", label), "names", None)


def with_hf_files(records: Any) -> Iterable[Any]:
    """Give images as their files' bytes: decoded, a JPEG would be stored at many times its size."""
    images = {
        key: feature
        for key, feature in _hf_features(records).items()
        if type(feature).__name__ == "Image" and not feature.mode
    }
    inner = {
        key: getattr(feature, "feature", None) for key, feature in _hf_features(records).items()
    }
    lists = {key: feature for key, feature in inner.items() if isinstance(feature, Mapping)}
    # A transform or a format expects decoded images, and only a whole dataset tells if it has one.
    plain = bool(images) and hasattr(records, "format") and records.format["type"] is None
    for key in images if plain else ():
        records = records.cast_column(key, type(images[key])(decode=False))
    for record in records:
        if isinstance(record, dict):
            files = {k: _hf_file(record[k], images[k]) for k in images if plain and k in record}
            # An empty list of dicts doesn't show its keys, but the dataset's features do.
            empty = {k: dict.fromkeys(lists[k], ()) for k in lists if record.get(k) == []}
            record = record | files | empty
        yield record


def _hf_file(stored: Mapping[str, Any] | None, feature: Any) -> Any:
    if stored is None or stored["bytes"] is not None:
        return stored and stored["bytes"]
    if "://" not in stored["path"] and storage.stat(path := storage.normalise(stored["path"])):
        return storage.read(path)
    return type(feature)().decode_example(stored)

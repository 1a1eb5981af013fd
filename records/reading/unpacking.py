"""A version's records as plain Python and NumPy values: in order, at random or as a table."""

import bisect
import dataclasses
import functools
import hashlib
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from foldpack.records import annotations, images, names, storage
from foldpack.records.annotations.spatial.stored import StoredShapes, fitted, in_keras_form
from foldpack.records.errors import DamageError, InputError
from foldpack.records.format import example, framing, index
from foldpack.records.format.manifest import BYTES, FLOAT, INT64, Feature, Manifest, Shard
from foldpack.records.format.rows import BUILT_IN
from foldpack.records.options import ImageOptions
from foldpack.records.reading import features
from foldpack.records.reading.selection import Run, Settings
from foldpack.records.versions import finding

if TYPE_CHECKING:
    import pandas as pd

Record = dict[str, Any]
_Stored = Mapping[str, example.Values]
_ENTRY = np.dtype([("digest", "V16"), ("position", "u4")])
_SORTABLE = np.dtype(f"S{_ENTRY.itemsize}")  # the same bytes, which NumPy sorts far quicker


def pruned(folder: str) -> str:
    return (
        f"{storage.shown(folder)} was pruned or deleted while it was being read\n"
        "  open the output again for its newest version; a higher --keep-versions leaves readers "
        "more time"
    )


def damaged(folder: str, what: str) -> DamageError:
    if not finding.is_version(folder):
        return DamageError(pruned(folder))
    return DamageError(f"{what}\n  foldpack verify {storage.shown(folder)} lists all the damage")


def read_run(folder: str, run: Run, compression: str | None) -> Iterator[bytes]:
    path = storage.join(folder, run.shard.file)
    shown = storage.shown(path)
    found = 0
    try:
        with storage.open_read(path) as file:
            records = framing.read_records(file, shown, compression=compression)
            for _, payload in itertools.islice(records, run.skip, run.skip + run.take):
                found += 1
                yield payload
    except FileNotFoundError:
        raise damaged(folder, f"{shown} is missing") from None
    except DamageError as error:
        raise damaged(folder, str(error)) from None
    if found < run.take:
        raise damaged(folder, f"{shown} holds fewer than its {run.shard.records:,} records")


def read_record(
    folder: str, shard: Shard, place: tuple[int, int], compression: str | None, where: str
) -> bytes:
    """The payload at the offset and length that the index gives. `where` names it in an error."""
    path, (offset, length) = storage.join(folder, shard.file), place
    try:
        if not 0 <= offset < offset + length <= shard.bytes:
            raise DamageError("the index places it outside the shard")
        return framing.unframe(storage.read(path, offset, length), compression)
    except FileNotFoundError:
        raise damaged(folder, f"{storage.shown(path)} is missing") from None
    except DamageError as error:
        raise damaged(folder, f"{where}: {error}") from None


class Unpacker:
    """Turns the records of some splits into dicts. It pickles, for worker processes."""

    def __init__(
        self,
        folder: str,
        manifest: Manifest,
        splits: Sequence[str],
        keys: Iterable[str] | None,
        decode: bool,
        settings: Settings,
    ) -> None:
        """Of `settings`, it takes copies, size, fit, box_format and max_objects."""
        self.folder, self.manifest, self._decode = folder, manifest, decode
        self._compression = manifest.options.records.compression
        self._settings = settings = settings.for_labels(annotations.named(manifest.label_kind))
        self._resized = ImageOptions(encoding="raw", size=settings.size, fit=settings.fit)
        self._shape_features = features.shape_features(manifest)
        if keys is None:
            usual = [
                f
                for f in manifest.schema.features
                if f.name == "label" or f.name not in self._shape_features
                if settings.copies or not manifest.marks_copies(f)
            ]
            self._wanted = {
                split: {f.name: f for f in usual if not features.lacks(manifest, f, split)}
                for split in splits
            }
        else:
            listed = [keys] if isinstance(keys, str) else keys
            chosen = {key: features.find(manifest, key, splits) for key in listed}
            self._wanted = dict.fromkeys(splits, chosen)
        for wanted in self._wanted.values() if settings.size else ():
            features.refuse_unmoved(manifest, wanted.values())

    def read(self, run: Run) -> Iterator[Record]:
        for number, payload in enumerate(read_run(self.folder, run, self._compression), run.skip):
            yield self._unpack(payload, run.shard.split, f"{run.shard.file}: record {number}")

    def read_one(self, shard: Shard, number: int, offset: int, length: int) -> Record:
        where = f"{storage.join(self.folder, shard.file)}: record {number} at offset {offset}"
        payload = read_record(self.folder, shard, (offset, length), self._compression, where)
        return self._unpack(payload, shard.split, where)

    def _unpack(self, payload: bytes, split: str, where: str) -> Record:
        """`where` names the record in an error."""
        record: Record = {}
        try:
            stored = example.parse(payload)
            for name, feature in self._wanted[split].items():
                if feature.key_in(split) in stored:
                    record[name] = self._value(feature, stored, split)
                elif self.manifest.marks_copies(feature):
                    record[name] = ""  # so that a batch's records all have the same keys
                elif not self.manifest.may_lack(feature, split):
                    raise DamageError(f"it lacks {feature.key_in(split)}")
        except InputError:
            raise
        except (DamageError, images.BadImage, LookupError, TypeError, ValueError) as error:
            raise DamageError(f"{where} doesn't fit the schema: {error}") from error
        return record

    def _value(self, feature: Feature, stored: _Stored, split: str) -> Any:
        if feature.name in features.MOVING and feature.name in self._shape_features:
            found = self._shapes(stored, split)
            return found if feature.name in ("label", "mask") else found[feature.name]
        values = stored[feature.key_in(split)].values
        shape = [-1 if side is None else side for side in feature.shape]
        if feature.is_image():
            return self._image(feature, values[0], stored, split) if self._decode else values[0]
        if feature.encoding == features.UINT8:
            return np.frombuffer(values[0], np.uint8).reshape(shape).copy()
        if feature.dtype == BYTES:
            items = [value.decode() if feature.encoding == "text" else value for value in values]
            return np.array(items, dtype=object).reshape(shape).tolist() if shape else items[0]
        whole = feature.dtype == INT64 or features.holds_class_ids(self.manifest, feature)
        if not shape:
            return int(values[0]) if whole else values[0]
        return np.array(values, np.int64 if whole else np.float32).reshape(shape)

    def _size(self, stored: _Stored, split: str) -> tuple[int, int]:
        sides = (features.find(self.manifest, side, [split]) for side in ("width", "height"))
        width, height = (stored[side.key_in(split)].values[0] for side in sides)
        return width, height

    def _image(self, feature: Feature, data: bytes, stored: _Stored, split: str) -> Any:
        options = self.manifest.options.images
        if feature.encoding == "raw":
            width, height = self.manifest.fixed_size() or self._size(stored, split)
            flat = np.frombuffer(data, f"<u{options.bit_depth // 8}")
            pixels = flat.reshape(height, width, options.channels).copy()
        else:
            is_main = feature == self.manifest.main_image()
            pixels = images.to_array(data, options.channels if is_main else None, options.bit_depth)
        if not self._resized.size:
            return pixels
        resized = dataclasses.replace(self._resized, channels=pixels.shape[2])
        return images.fitted(pixels, resized).pixels.copy()

    def _shapes(self, stored: _Stored, split: str) -> Any:
        settings, shapes = self._settings, StoredShapes.of(stored, self.manifest, split)
        assert shapes
        found = shapes.arrays(size := self._size(stored, split))
        if settings.size:
            found, size = fitted(found, size, settings.size, settings.fit)
        return in_keras_form(found, size, settings.box_format, settings.max_objects)


class RandomAccess:
    """A map-style dataset for PyTorch's DataLoader, and a data source for Grain.

    It holds no open file, and no Python object per record, so it is cheap to fork or pickle.
    """

    def __init__(
        self, unpacker: Unpacker, shards: Sequence[Shard], transform: Callable[[Record], Any] | None
    ) -> None:
        self._folder, self._shards = unpacker.folder, list(shards)
        self._unpacker, self._transform = unpacker, transform
        self._starts = [0, *itertools.accumulate(shard.records for shard in shards)]
        self._offsets = np.zeros(len(self), np.int64)
        self._lengths = np.zeros(len(self), np.uint32)  # an Example is under 2 GB
        for start, rows in _runs(self._folder, shards, ("offset", "length")):
            self._offsets[start : start + len(rows)] = rows["offset"]
            self._lengths[start : start + len(rows)] = np.clip(rows["length"], 0, 2**32 - 1)

    @functools.cached_property
    def _names(self) -> pa.ChunkedArray:
        return index_rows(self._folder, self._shards, ("image_name",))["image_name"]

    @property
    def names(self) -> list[str]:
        """Each record's name, by position."""
        return list(self._names.to_pylist())

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self._positions(name))

    def __getitem__(self, which: SupportsIndex | str | slice) -> Any:
        if isinstance(which, slice):
            return [self[position] for position in range(len(self))[which]]
        position = self._find(which) if isinstance(which, str) else operator.index(which)
        if not -len(self) <= position < len(self):
            raise IndexError(f"there is no record {position}: there are {len(self):,}")
        at = bisect.bisect_right(self._starts, position := position % len(self)) - 1
        place = int(self._offsets[position]), int(self._lengths[position])
        record = self._unpacker.read_one(self._shards[at], position - self._starts[at], *place)
        return self._transform(record) if self._transform else record

    def __repr__(self) -> str:
        # Grain compares this when it restores a checkpoint, so it holds no address.
        splits = ", ".join(dict.fromkeys(shard.split for shard in self._shards))
        return f"<{len(self):,} records of {splits} in {self._folder}>"

    @functools.cached_property
    def _directory(self) -> npt.NDArray[np.void]:
        directory = np.zeros(len(self), _ENTRY)
        directory["position"] = np.arange(len(self), dtype=np.uint32)
        for start, rows in _runs(self._folder, self._shards, ("image_name",)):
            digests = [_digest(name or "") for name in rows["image_name"].to_pylist()]
            directory["digest"][start : start + len(rows)] = digests
        directory.view(_SORTABLE).sort()
        return directory

    def _positions(self, name: str) -> list[int]:
        """Where the records of that name are; no more than two."""
        digest = _digest(name)
        first = self._directory.view(_SORTABLE).searchsorted(np.array(digest, _SORTABLE))
        return [at for found, at in self._directory[first : first + 2].tolist() if found == digest]

    def _find(self, name: str) -> int:
        positions = self._positions(name)
        if not positions:
            raise KeyError(f"no record is named {name} among {self!r}")
        if len(positions) > 1:
            raise InputError(f"more than one split has a record named {name}: choose the split")
        return positions[0]


def _digest(name: str) -> bytes:
    # Long enough to stand for the name, so that a look-up needn't read the index again.
    return hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=16).digest()


def _runs(
    folder: str, shards: Sequence[Shard], columns: Sequence[str]
) -> Iterator[tuple[int, pa.Table]]:
    """Runs of these shards' rows in the index, each with the position of its first record."""
    left = {shard.file: shard.records for shard in shards}
    ends = dict(zip(left, itertools.accumulate(left.values()), strict=True))
    try:
        for file, rows in index.shard_runs(folder, columns):
            if file in left:
                if len(rows) <= left[file]:
                    yield ends[file] - left[file], rows
                left[file] -= len(rows)
    except DamageError as error:
        raise damaged(folder, str(error)) from None
    for file, unlisted in left.items():
        if unlisted:
            raise damaged(folder, f"{names.INDEX} doesn't list the records of {file}")


def index_rows(folder: str, shards: Sequence[Shard], columns: Sequence[str]) -> pa.Table:
    """What the index says of these shards' records, in their order."""
    runs = [rows for _, rows in sorted(_runs(folder, shards, columns), key=operator.itemgetter(0))]
    return pa.concat_tables(runs) if runs else index.ARROW_SCHEMA.empty_table().select(columns)


def record_table(folder: str, manifest: Manifest, shards: Sequence[Shard]) -> "pd.DataFrame":
    """The index knows a conversion's names and labels. Only other columns take reading shards."""
    import pandas as pd

    known = index_rows(folder, shards, ("image_name", "split", "label"))
    table = pd.DataFrame({name: known[name].to_pylist() for name in ("image_name", "split")})
    if manifest.is_converted() and any(manifest.is_labelled(shard.split) for shard in shards):
        table["label"] = _table_labels(known["label"].fill_null("").to_pylist(), manifest)
    kind, records = annotations.named(manifest.label_kind), manifest.options.records
    own = set(BUILT_IN if manifest.is_converted() else ["image_name"]) | {"split"}
    if manifest.is_converted():
        own |= {f.name for f in (*kind.features(0, records), *kind.image_features(records))}
    columns = [f for f in manifest.schema.features if not (f.name in own or f.is_image())]
    if not columns:
        return table
    found: list[Record] = []
    for shard in shards:
        keys = [f.name for f in columns if not features.lacks(manifest, f, shard.split)]
        unpacker = Unpacker(folder, manifest, [shard.split], keys, False, Settings())
        found += unpacker.read(Run(shard, 0, shard.records))
    stored = pd.DataFrame(found, index=table.index)
    return table.assign(**{f.name: stored[f.name] for f in columns if f.name in stored})


def _table_labels(cells: list[str], manifest: Manifest) -> list[Any]:
    """As `records` gives them."""
    kind = annotations.named(manifest.label_kind)
    ids = {label: id_ for id_, label in enumerate(manifest.class_labels)}
    if kind.spatial:  # the class of each object, in the order of the ids
        found = (Counter(kind.objects_in(cell)).elements() for cell in cells)
        return [np.array(sorted(ids[label] for label in labels), np.int64) for labels in found]
    if not (feature := manifest.schema.get("label")):
        return list(cells)
    dtype = np.float32 if feature.dtype == FLOAT and not kind.has_classes else np.int64
    arrays = {cell: np.array(kind.values(feature, cell, ids, {}), dtype) for cell in set(cells)}
    return [arrays[cell] if feature.shape else arrays[cell].item() for cell in cells]

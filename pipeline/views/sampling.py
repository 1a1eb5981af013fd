"""Choosing the records to show. Classes take turns, so that rare ones are seen too."""

import itertools
import math
import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from foldpack.planning.queries import Query, query
from foldpack.planning.sources.cell_table import texts
from foldpack.planning.sources.unused import storable
from foldpack.records import names, storage
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.errors import InputError, suggestion
from foldpack.records.images import BadImage
from foldpack.records.reading import foreign, selection
from foldpack.records.vocabulary import split_named
from foldpack.records.wording import listed
from foldpack.views import stored
from foldpack.views.stored import Subject

# Files with no index are sampled from the first records of a few of them.
_POOL_RECORDS, _POOL_BYTES, _POOL_FILES = 2000, 64 << 20, 16


@dataclass(frozen=True)
class Choice:
    count: int
    splits: Sequence[str] = ()
    classes: Sequence[str] = ()  # each a name, a label or an id
    seed: int = 0
    ids: Sequence[str] = ()  # if given, these images in this order, and no others


@dataclass(frozen=True)
class Sampled:
    image: bytes | BadImage
    label: str
    name: str
    split: str
    shapes: StoredShapes | None = None


def choose(subject: Subject, choice: Choice) -> list[Sampled]:
    subject.reader.require_images()
    if choice.ids:
        return _by_id(subject, choice)
    if manifest := subject.indexed:
        samples = _from_index(stored.StoredVersion(subject.path, manifest), choice)
    else:
        samples = _from_stream(subject.reader, choice)
    if not samples:
        asked = " and ".join(filter(None, (listed([*choice.splits]), listed([*choice.classes]))))
        raise InputError(f"no record of {storage.shown(subject.path)} is in {asked or 'reach'}")
    return sorted(samples, key=_by_label)


def _by_id(subject: Subject, choice: Choice) -> list[Sampled]:
    if choice.splits or choice.classes:
        raise InputError("ids choose the images by themselves: drop the split and the classes")
    place, reader = {name: at for at, name in enumerate(choice.ids)}, subject.reader
    if manifest := subject.indexed:
        version = stored.StoredVersion(subject.path, manifest)
        samples = _read(version, _among(version.records, "image_name", place).in_order().frame())
    else:
        records = (record for path in reader.paths for record in reader.records(path))
        samples = [_sample(reader, record) for record in records if record.name in place]
    if unknown := sorted(place.keys() - {sample.name for sample in samples}):
        raise InputError(f"no record is named {listed(unknown)}: give each id whole, as stored")
    return sorted(samples, key=lambda sample: place[sample.name])


def _by_label(sample: Sampled) -> tuple[float, str]:
    return (float(sample.label) if is_number(sample.label) else math.inf), sample.label


def is_number(label: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?", label))


def _no_such(what: str, asked: str, known: Sequence[str]) -> InputError:
    there = f"there are {listed(list(known))}" if known else "the records have none"
    return InputError(f"there is no {what} {asked}{suggestion(asked, known)}\n  {there}")


def _class_id(version: stored.StoredVersion, asked: str) -> int:
    manifest = version.manifest
    ids = tuple(map(str, range(len(manifest.classes))))
    for spellings in (manifest.classes, manifest.class_labels, ids):
        if asked in spellings:
            return spellings.index(asked)
    raise _no_such("class", asked, manifest.classes)


def _split_name(asked: str) -> str:
    return names.fold_name(int(asked)) if asked.isdecimal() else asked


def _from_index(version: stored.StoredVersion, choice: Choice) -> list[Sampled]:
    splits = selection.choose(version.manifest, [*map(_split_name, choice.splits)] or None)
    wanted = {_class_id(version, asked) for asked in choice.classes}

    pool = _among(version.records, "split", splits)
    if wanted:
        cells = query("SELECT DISTINCT label FROM pool", pool=pool).frame()["label"]
        pool = _among(pool, "label", (c for c in cells if wanted & {*version.class_ids(c)}))
    elif not choice.splits and (labelled := pool.where("label <> ''")).count() >= choice.count:
        pool = labelled
    turns = stored.in_turns(pool, choice.seed)
    first = query("FROM turns ORDER BY turn, rank LIMIT $count", turns=turns, count=choice.count)
    return _read(version, first.frame())


def _among(rows: Query, column: str, wanted: Iterable[str]) -> Query:
    given = pa.table({"cell": texts(list(map(storable, wanted)))})
    return rows.where(f"{column} IN (FROM given)", given=given)


def _read(version: stored.StoredVersion, rows: pd.DataFrame) -> list[Sampled]:
    details = zip(rows["label"], rows["image_name"], rows["split"], strict=True)
    return [
        Sampled(image, version.label_text(label), name, split, shapes)
        for (image, shapes), (label, name, split) in zip(
            version.images_and_shapes(rows), details, strict=True
        )
    ]


class _Filter:
    """Passes the records asked for, noting what there is for the message if none is."""

    def __init__(self, reader: foreign.Reader, choice: Choice) -> None:
        self._reader = reader
        self._splits = {split_named(asked) or _split_name(asked) for asked in choice.splits}
        self._classes = set(choice.classes)
        self._seen_splits: set[str] = set()
        self._seen_classes: dict[str, str] = {}

    def records(self, path: str) -> Iterator[foreign.Record]:
        for record in self._reader.records(path):
            split, labels = self._reader.split_of(record), record.labels
            self._seen_splits.add(split)
            if self._splits and split not in self._splits:
                if "split" in record.features:
                    continue
                return  # the whole file is of another split
            if self._classes and len(self._seen_classes) < _POOL_RECORDS:
                self._seen_classes.update(labels)
            if not self._classes or self._classes.intersection([*labels, *labels.values()]):
                yield record

    def explain_nothing(self) -> None:
        for split in sorted(self._splits - self._seen_splits):
            raise _no_such("split", split, sorted(self._seen_splits - {""}))
        for name in sorted(self._classes):
            raise _no_such("class", name, sorted(self._seen_classes.values()))


def _from_stream(reader: foreign.Reader, choice: Choice) -> list[Sampled]:
    chance, wanted = random.Random(choice.seed), _Filter(reader, choice)
    paths = chance.sample(reader.paths, len(reader.paths))
    shares = min(len(paths), _POOL_FILES)
    pool: list[foreign.Record] = []
    for number, path in enumerate(paths):
        if number >= shares and len(pool) >= choice.count:
            break
        size = 0
        for taken, record in enumerate(wanted.records(path), 1):
            pool.append(record)
            size += len(record.payload)
            full = taken * shares >= _POOL_RECORDS or size * shares >= _POOL_BYTES
            if len(pool) >= choice.count and (full or choice.classes):
                break
    if not pool:
        wanted.explain_nothing()
    chance.shuffle(pool)
    return [_sample(reader, r) for r in itertools.islice(_in_turns(pool), choice.count)]


def _in_turns(pool: Sequence[foreign.Record]) -> list[foreign.Record]:
    seen: Counter[tuple[str, ...]] = Counter()

    def turn(record: foreign.Record) -> int:
        seen[labels := tuple(record.labels)] += 1
        return seen[labels]

    return sorted(pool, key=turn)


def _sample(reader: foreign.Reader, record: foreign.Record) -> Sampled:
    image: bytes | BadImage
    try:
        image = record.image_file()
    except BadImage as error:
        image = error
    shapes = stored.shapes_of(record, reader)
    name = record.name or f"record {record.number}"
    label = ", ".join(record.labels.values() or dict.fromkeys(shapes.names if shapes else ()))
    return Sampled(image, label, name, reader.split_of(record), shapes)

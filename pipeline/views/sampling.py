"""Choosing the records to show. Classes take turns, so that rare ones are seen too."""

import itertools
import math
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from foldpack.planning.queries import Query, query
from foldpack.planning.sources.unused import storable
from foldpack.records import names, storage
from foldpack.records.errors import InputError, suggestion
from foldpack.records.reading import foreign, selection
from foldpack.records.vocabulary import split_named
from foldpack.records.wording import listed
from foldpack.views.stored import Shown, StoredVersion, Subject, shuffled

# Files with no index are sampled from the first records of a few of them.
_POOL_RECORDS, _POOL_BYTES, _POOL_FILES = 2000, 64 << 20, 16


@dataclass(frozen=True)
class Choice:
    count: int
    splits: Sequence[str] = ()
    classes: Sequence[str] = ()  # each a name, a label or an id
    seed: int = 0
    ids: Sequence[str] = ()  # if given, these images in this order, and no others


def choose(subject: Subject, choice: Choice) -> list[Shown]:
    subject.reader.require_images()
    if choice.ids:
        return _by_id(subject, choice)
    found = _from_index(subject.version, choice) if subject.version else _streamed(subject, choice)
    if not found:
        asked = " and ".join(map(listed, filter(None, (choice.splits, choice.classes))))
        raise InputError(f"no record of {storage.shown(subject.path)} is in {asked or 'reach'}")
    return sorted(found, key=lambda one: label_order(one.label))


def label_order(label: str) -> tuple[float, str]:
    """Numbers come first, by value."""
    is_number = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?", label)
    return (float(label) if is_number else math.inf), label


def _by_id(subject: Subject, choice: Choice) -> list[Shown]:
    if choice.splits or choice.classes:
        raise InputError("ids choose the images by themselves: drop the split and the classes")
    place, reader = {name: at for at, name in enumerate(choice.ids)}, subject.reader
    if version := subject.version:
        found = list(version.read(_among(version.records, "image_name", place).in_order().frame()))
    else:
        records = (record for path in reader.paths for record in reader.records(path))
        found = [subject.shown(record) for record in records if record.name in place]
    if unknown := sorted(place.keys() - {one.name for one in found}):
        raise InputError(f"no record is named {listed(unknown)}: give each id whole, as stored")
    return sorted(found, key=lambda one: place[one.name])


def _no_such(what: str, asked: str, known: Sequence[str]) -> InputError:
    there = f"there are {listed(known)}" if known else "the records have none"
    return InputError(f"there is no {what} {asked}{suggestion(asked, known)}\n  {there}")


def _split_name(asked: str) -> str:
    return names.fold_name(int(asked)) if asked.isdecimal() else asked


def _among(rows: Query, column: str, wanted: Iterable[str]) -> Query:
    given = pa.table({"cell": pa.array(list(map(storable, wanted)), pa.string())})
    return rows.where(f"{column} IN (FROM given)", given=given)


def _from_index(version: StoredVersion, choice: Choice) -> list[Shown]:
    manifest = version.manifest
    splits = selection.choose(manifest, [*map(_split_name, choice.splits)] or None)
    ids = {str(id_): id_ for id_ in version.ids.values()} | version.ids
    ids |= {name: id_ for id_, name in enumerate(manifest.classes)}
    for asked in sorted(set(choice.classes) - ids.keys()):
        raise _no_such("class", asked, manifest.classes)
    pool = _among(version.records, "split", splits)
    if wanted := {ids[asked] for asked in choice.classes}:
        cells = query("SELECT DISTINCT label FROM pool", pool=pool).frame()["label"]
        pool = _among(pool, "label", (c for c in cells if wanted & {*version.class_ids(c)}))
    elif not choice.splits and (labelled := pool.where("label <> ''")).count() >= choice.count:
        pool = labelled
    first = "FROM pool ORDER BY turn, rank LIMIT $count"
    rows = query(first, pool=shuffled(pool, choice.seed), count=choice.count)
    return list(version.read(rows.frame()))


def _streamed(subject: Subject, choice: Choice) -> list[Shown]:
    reader, chance = subject.reader, random.Random(choice.seed)
    splits = {split_named(asked) or _split_name(asked) for asked in choice.splits}
    shares, pool = min(len(reader.paths), _POOL_FILES), list[foreign.Record]()
    seen_splits, seen_classes = set[str](), dict[str, str]()  # for the message, if none is wanted
    for number, path in enumerate(chance.sample(reader.paths, len(reader.paths))):
        if number >= shares and len(pool) >= choice.count:
            break
        taken = size = 0
        for record in reader.records(path):
            seen_splits.add(split := reader.split_of(record))
            if splits and split not in splits:
                if "split" in record.features:
                    continue
                break  # the whole file is of another split
            if choice.classes and not {*record.labels, *record.labels.values()} & {*choice.classes}:
                seen_classes |= record.labels if len(seen_classes) < _POOL_RECORDS else {}
                continue
            pool.append(record)
            taken, size = taken + 1, size + len(record.payload)
            is_full = taken * shares >= _POOL_RECORDS or size * shares >= _POOL_BYTES
            if len(pool) >= choice.count and (is_full or choice.classes):
                break
    if not pool and (unseen := splits - seen_splits):
        raise _no_such("split", min(unseen), sorted(seen_splits - {""}))
    if not pool and choice.classes:
        raise _no_such("class", min(choice.classes), sorted(seen_classes.values()))
    chance.shuffle(pool)
    turns: dict[tuple[str, ...], Iterator[int]] = defaultdict(itertools.count)
    pool.sort(key=lambda record: next(turns[tuple(record.labels)]))
    return list(map(subject.shown, pool[: choice.count]))

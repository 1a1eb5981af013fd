"""The table of classes: counts overall and by split, before and after balancing, with samples."""

import bisect
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from foldpack.planning.queries import query
from foldpack.records import names
from foldpack.records.format.manifest import Shard
from foldpack.views.report.parts import Thumbnail, thumbnails
from foldpack.views.stored import StoredVersion, in_turns, sample

# What keeps the page quick to make and to open, however large the dataset is.
_MOST_CLASSES, _MOST_CELLS, _MOST_SAMPLES, _SAMPLES_PER_CLASS = 2000, 25_000, 2000, 5
_GALLERY = 24


@dataclass(frozen=True)
class ClassRow:
    id: int
    name: str
    records: int
    copies: int
    by_split: list[tuple[int, int]]  # records and copies
    spread: int  # its largest count in a fold less its smallest
    samples: list[Thumbnail]


@dataclass(frozen=True)
class ClassTable:
    rows: list[ClassRow]
    splits: list[str]
    totals: list[tuple[int, int]]
    has_folds: bool
    longest: int  # records and copies, of the class with the most
    labelled: int
    smallest: int
    largest: int
    spread: int
    empty: int  # classes with no record
    hidden_splits: int


def by_split(shards: Iterable[Shard]) -> dict[str, Counter[int]]:
    counts: dict[str, Counter[int]] = {}
    for shard in shards:
        counts.setdefault(shard.split, Counter()).update(shard.class_counts)
    return counts


def overall(shards: Iterable[Shard]) -> Counter[int]:
    return sum(by_split(shards).values(), Counter())


def table(version: StoredVersion) -> ClassTable:
    manifest = version.manifest
    records, copies = by_split(manifest.shards), by_split(manifest.augmented)
    total, copied = overall(manifest.shards), overall(manifest.augmented)
    labelled = [s.name for s in manifest.splits if s.labelled and s.name in records]
    folds = [records[name] for name in labelled if names.fold_number(name) is not None]
    spreads = {id_: _spread([fold[id_] for fold in folds]) for id_ in total}
    ids = _shown_classes(total)
    splits = labelled[: _MOST_CELLS // max(1, len(ids))]
    samples = _samples(version, ids)
    rows = [
        ClassRow(
            id_,
            manifest.classes[id_],
            total[id_],
            copied[id_],
            [(records[s][id_], copies[s][id_] if s in copies else 0) for s in splits],
            spreads[id_],
            samples.get(id_, []),
        )
        for id_ in ids
    ]
    return ClassTable(
        rows,
        splits,
        totals=[(_records(manifest.shards, s), _records(manifest.augmented, s)) for s in splits],
        has_folds=len(folds) > 1,
        longest=max((row.records + row.copies for row in rows), default=1),
        labelled=sum(shard.records for shard in manifest.shards if shard.split in labelled),
        smallest=min(total.values(), default=0),
        largest=max(total.values(), default=0),
        spread=max(spreads.values(), default=0),
        empty=len(manifest.classes) - len(total),
        hidden_splits=len(labelled) - len(splits),
    )


def gallery(version: StoredVersion) -> list[Thumbnail]:
    """Samples of a dataset without classes, from the lowest label to the highest if it has any."""
    chosen = sample(version.records, _GALLERY)
    if version.annotation.continuous:
        chosen = chosen.sort_values("label", key=lambda c: pd.to_numeric(c, errors="coerce"))
    return thumbnails(version, chosen, 200, "crop")


def _records(shards: Iterable[Shard], split: str) -> int:
    return sum(shard.records for shard in shards if shard.split == split)


def _spread(counts: list[int]) -> int:
    return max(counts) - min(counts) if counts else 0


def _shown_classes(total: Counter[int]) -> list[int]:
    """All that have records; of very many, the largest and the smallest."""
    ids = [id_ for id_, _ in total.most_common()]
    half = _MOST_CLASSES // 2
    return sorted(ids if len(ids) <= _MOST_CLASSES else ids[:half] + ids[-half:])


def _samples(version: StoredVersion, ids: list[int]) -> dict[int, list[Thumbnail]]:
    each = max(1, min(_SAMPLES_PER_CLASS, _MOST_SAMPLES // max(1, len(ids))))
    best: dict[int, list[tuple[int, int, int]]] = {id_: [] for id_ in ids}
    text = "SELECT label, rank, seq FROM rows WHERE turn <= $each"
    for rows in query(text, rows=in_turns(version.records, seed=0), each=each).frames():
        for label, rank, seq in rows.itertuples(index=False):
            for id_ in best.keys() & (classes := version.class_ids(label)):
                # An image with few labels shows each of them best.
                bisect.insort(best[id_], (len(classes), rank, seq))
                del best[id_][each:]
    wanted = [seq for found in best.values() for *_, seq in found]
    chosen = version.records.where("seq IN (SELECT unnest($wanted))", wanted=wanted).frame()
    made = thumbnails(version, chosen, 112 if len(ids) <= 100 else 56, "crop")
    by_seq = dict(zip(chosen["seq"], made, strict=False))
    return {id_: [by_seq[seq] for *_, seq in best[id_] if seq in by_seq] for id_ in ids}

"""Counts by split and class, and tables of them as text."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from foldpack.records import annotations, names
from foldpack.records.format.manifest import Manifest, Shard
from foldpack.records.wording import printable

_MOST_CLASSES, _MOST_SPLITS = 12, 10


class ClassCounts:
    """Of some shards. `column` may count several splits as one."""

    def __init__(self, shards: Iterable[Shard] = (), column: Callable[[str], str] = str) -> None:
        self.records = Counter[str]()  # by split
        self.totals = Counter[int]()  # by class id
        self.splits: dict[str, Counter[int]] = defaultdict(Counter)
        for shard in shards:
            self.add(column(shard.split), shard.records, shard.class_counts)

    def add(self, split: str, records: int, classes: Mapping[int, int]) -> None:
        self.records[split] += records
        self.totals.update(classes)
        self.splits[split].update(classes)

    @property
    def folds(self) -> list[str]:
        return [split for split in self.records if names.fold_number(split) is not None]

    def largest(self) -> list[int]:
        return sorted(self.totals, key=lambda id_: (-self.totals[id_], id_))

    def spreads(self) -> dict[int, int]:
        """Each class's largest count in a fold less its smallest."""
        folds = [self.splits[fold] for fold in self.folds]
        return {id_: _spread([fold[id_] for fold in folds]) for id_ in self.totals}


def _spread(counts: Sequence[int]) -> int:
    return max(counts, default=0) - min(counts, default=0)


def class_table(manifest: Manifest) -> list[str]:
    """Records by class and split, with each class's spread over the folds."""

    def column(split: str) -> str:
        return names.home(split) if names.extra_ties(split) is None else names.EXTRA

    counts = ClassCounts(manifest.shards, column)
    splits, folds = list(dict.fromkeys(column(s.name) for s in manifest.splits)), counts.folds
    if len(splits) > _MOST_SPLITS and len(folds) > 5:
        splits = [*folds[:3], "…", folds[-1], *(split for split in splits if split not in folds)]

    def row(name: str, cells: Counter[str]) -> list[str]:
        shown = ("…" if split == "…" else f"{cells[split]:,}" for split in splits)
        spread = [f"{_spread([cells[fold] for fold in folds]):,}"] if folds else []
        return [name, *shown, f"{cells.total():,}", *spread]

    heading = "images with" if annotations.named(manifest.label_kind).spatial else "class"
    rows = [[heading if counts.totals else "", *splits, "total", *(["spread"] if folds else [])]]
    for id_ in sorted(counts.largest()[:_MOST_CLASSES]):
        cells = Counter({split: classes[id_] for split, classes in counts.splits.items()})
        rows.append(row(printable(manifest.classes[id_], 40), cells))
    if len(counts.totals) > _MOST_CLASSES:
        rows.append([f"… {len(counts.totals) - _MOST_CLASSES:,} smaller classes"])
    if empty := len(manifest.classes) - len(counts.totals):
        rows.append([f"… {empty:,} without records"])
    return columns([*rows, row("all", counts.records)])


def columns(rows: Sequence[Sequence[str]], left: Collection[int] = (0,)) -> list[str]:
    """Line cells up: some columns to the left, and the others to the right."""
    widths = [max(len(row[at]) for row in rows if at < len(row)) for at in range(len(rows[0]))]
    forms = [f"{'<' if at in left else '>'}{width}" for at, width in enumerate(widths)]
    return ["  ".join(map(format, row, forms)).rstrip() for row in rows]

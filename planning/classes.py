"""Class ids. Once given, an id never changes, unless --class-names drops a class before it."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from foldpack.planning.queries import Query, query
from foldpack.planning.sources.protocol import SourceFacts
from foldpack.records import annotations
from foldpack.records.annotations import spelling
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import Manifest
from foldpack.records.wording import listed, quoted

# Above this, numbers with wide gaps are codes (years, product numbers), not class ids.
_SMALL = 10_000


@dataclass(frozen=True)
class Classes:
    labels: tuple[str, ...] = ()  # as the source spells them; the position is the id
    names: tuple[str, ...] = ()
    rule: str = "sorted"
    reserved: tuple[str, ...] = ()  # the labels that the next ids are kept for


def _value(label: str) -> int | None:
    return int(label) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", label) else None


def resolve(
    cells: Iterable[str], facts: SourceFacts, previous: Manifest | None, may_drop: bool = False
) -> Classes:
    if not facts.annotation.has_classes:
        return Classes()
    found = {label for cell in cells for label in facts.annotation.classes_in(cell)}
    found |= set(facts.declared_classes)
    labels = list(previous.class_labels) if previous else []
    reserved = previous.later_classes if previous else ()
    if not found <= set(labels):
        labels, reserved = [*labels, *reserved], ()
    largest = max(_SMALL, 4 * len(found))
    small = {label for label in found if (v := _value(label)) is not None and 0 <= v < largest}
    are_ids = small == found and not facts.declared_as_names
    rule = previous.class_rule if previous and labels else "value" if are_ids else "sorted"
    if may_drop:
        labels = _without_dropped(labels, found, facts, rule == "value" and are_ids)
    if rule == "value":
        # Numbers fill the ids up to the largest, but for one that another class already has.
        taken = set(labels)
        for id_ in range(len(labels), max(map(int, small - taken), default=-1) + 1):
            labels.append(str(id_))
    new = found - set(labels)
    if facts.declared_in_order:
        labels += [label for label in facts.declared_classes if label in new]
        new -= set(facts.declared_classes)
    by_number = all(_value(label) is not None for label in new)
    labels += sorted(new, key=int) if by_number else sorted(new)
    names = tuple(facts.class_names.get(label, label) for label in labels)
    return Classes(tuple(labels), names, rule, reserved)


def _without_dropped(
    labels: list[str], found: set[str], facts: SourceFacts, are_ids: bool
) -> list[str]:
    """Later ids close the gap only where --class-names itself gives the ids."""
    found = found | set(labels[:1] if facts.annotation.has_background else ())
    if are_ids and any(_value(label) is None for label in labels):
        return []  # with the last word gone, each number can be its own id
    if facts.declared_in_order and not are_ids:
        return [label for label in labels if label in found]
    last = max((id_ for id_, label in enumerate(labels) if label in found), default=-1)
    return labels[: last + 1]


def check_spelling(cells: Mapping[str, int], facts: SourceFacts, previous: Manifest | None) -> None:
    """Refuse a new class that seems to be another one misspelt, since it would stay for good."""
    kind, declared = facts.annotation, set(facts.declared_classes)
    counts: Counter[str] = Counter()
    for cell, rows in cells.items():
        counts.update(dict.fromkeys(kind.classes_in(cell), rows))
    settled = set(previous.class_labels if previous else ())
    # A labelling tool lists whatever was typed, in any case. Other lists were made on purpose.
    cased = settled if kind.spatial else settled | declared
    alike = [names for names in spelling.lookalikes(counts) if not cased.issuperset(names)]
    alike += [pair for pair in spelling.typos(counts) if pair[0] not in settled | declared]
    if alike:
        sets = (" and ".join(f"{quoted(n)} ({counts[n]:,})" for n in names) for names in alike)
        raise InputError(
            f"these labels look like one class, spelled in several ways: {listed(sets, 5)}\n"
            "  correct them, in the source or with --relabel; or if each is a class, list all the "
            "classes in --class-names"
        )


def label_counts(rows: Query, facts: SourceFacts) -> dict[str, int]:
    """How many rows have each cell, if labels have classes."""
    cells = "SELECT coalesce(label, ''), count(*) FROM rows GROUP BY ALL ORDER BY min(seq)"
    return dict(query(cells, rows=rows).lines()) if facts.annotation.has_classes else {}


def count_classes(rows: Query, shards: int, manifest: Manifest) -> list[dict[int, int]]:
    """Count the class ids in each shard. The rows have `shard_number` and `label`."""
    counts: list[Counter[int]] = [Counter() for _ in range(shards)]
    if manifest.class_labels:
        id_of = {label: id_ for id_, label in enumerate(manifest.class_labels)}
        classes_in = functools.cache(annotations.named(manifest.label_kind).classes_in)
        cells = "SELECT shard_number, coalesce(label, ''), count(*) FROM rows GROUP BY ALL"
        for batch in query(cells, rows=rows).batches():
            for shard, cell, count in zip(*batch.to_pydict().values(), strict=True):
                for label in classes_in(cell):
                    counts[shard][id_of[label]] += count
    return [dict(sorted(found.items())) for found in counts]

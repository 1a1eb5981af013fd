"""Finding groups and duplicates whose records straddle splits."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from foldpack.records import names
from foldpack.records.format.index import WRITTEN
from foldpack.records.format.manifest import Leak, Manifest
from foldpack.records.format.rows import SOURCE
from foldpack.records.format.suspects import Sightings
from foldpack.records.options.folds import NO_GROUPS
from foldpack.records.wording import counted, printable

# Which copies each value of --duplicates looks for. A count of leaks means nothing without it.
SOUGHT = {
    "off": "none",
    "exact": "byte-identical only",
    "near": "byte-identical, resized, recompressed, brightened, grey, mirrored and turned",
    "edited": "byte-identical, resized, recompressed, mirrored, turned, tilted, cropped, padded, "
    "recoloured and captioned",
}
COLUMNS = ("image_name", "origin", "status", "split", "group", "sha256", "duplicate_set")
_BLANKS = frozenset((None, "", -1))


def about_groups(manifest: Manifest) -> Iterator[str]:
    """What was kept together, or couldn't be, though no flag named it."""
    if manifest.relatives:
        kinds = ", ".join(f"{n:,} by {printable(kind)}" for kind, n in manifest.relatives.items())
        yield f"Groups: {kinds}; --group-column {NO_GROUPS} turns this off"
    if manifest.loose_frames:
        yield (
            f"Videos: {counted(manifest.loose_frames, 'frame')} came from too few videos to keep "
            "each in one split, so scores won't hold for a new video"
        )


@dataclass(slots=True)
class _Linked:
    """The records that share one value of a link."""

    key: str
    splits: set[str] = field(default_factory=set)
    records: int = 0
    all_in_sets: bool = True


def leaks_in_parts(parts: Callable[[], Iterable[pa.Table]], duplicates: str) -> tuple[Leak, ...]:
    """The leaks among an index's records. Each call of `parts` gives its COLUMNS anew."""
    links = ("group",) if duplicates == "off" else ("group", "duplicate_set", "sha256")
    seen = {link: Sightings() for link in links}
    for part in parts():
        for link, _, values, splits in _links(part, links):
            seen[link].add(values, splits)
    suspects = {link: found for link in links if (found := seen[link].straddling())}
    linked: dict[str, dict[Any, _Linked]] = {link: {} for link in suspects}
    for part in parts() if suspects else ():
        ids, sets = (part[name].to_pylist() for name in ("image_name", "duplicate_set"))
        for link, rows, values, splits in _links(part, suspects):
            for at in suspects[link].among(values):
                key = values[at] if link == "group" else ids[rows[at]] or ""
                one = linked[link].setdefault(values[at], _Linked(key))
                one.key = min(one.key, key)
                one.splits.add(splits[at])
                one.records += 1
                one.all_in_sets &= sets[rows[at]] not in _BLANKS
    leaks = (
        Leak(
            "group" if link == "group" else "duplicate",
            one.key,
            sorted(one.splits, key=names.split_order),
            one.records,
        )
        for link, found in linked.items()
        for one in found.values()
        # Equal bytes are a leak whether or not the plan noticed them, but only one leak.
        if len(one.splits) > 1 and not (link == "sha256" and one.all_in_sets)
    )
    return tuple(sorted(leaks, key=lambda leak: (leak.kind, leak.key)))


def _links(
    part: pa.Table, links: Iterable[str]
) -> Iterator[tuple[str, list[int], list[Any], list[str]]]:
    """For each link, the source's records that have one: their rows, values and splits."""
    if not (links := [link for link in links if part[link].null_count < len(part)]):
        return
    # In lists, since making an Arrow value imports pandas, which `verify` does without.
    statuses, origins, splits = (part[name].to_pylist() for name in ("status", "origin", "split"))
    own = [n for n, status in enumerate(statuses) if status == WRITTEN and origins[n] == SOURCE]
    for link in links:
        values = part[link].to_pylist()
        rows = [n for n in own if values[n] not in _BLANKS]
        yield link, rows, [values[n] for n in rows], [names.home(splits[n] or "") for n in rows]

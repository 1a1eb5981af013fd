"""Finding groups and duplicates whose records straddle splits."""

from collections.abc import Callable, Iterator
from typing import Any

from foldpack.records import names
from foldpack.records.format.manifest import Leak, Manifest
from foldpack.records.format.rows import SOURCE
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
# What links records: the kind of leak, the column, what names a leak, and when it counts.
_LINKS = (
    ("group", "nullif(\"group\", '')", '"group"', "true"),
    ("duplicate", "nullif(duplicate_set, -1)", "image_name", "true"),
    # Equal bytes are a leak whether or not the plan noticed them, but only one leak.
    ("duplicate", "nullif(sha256, '')", "image_name", "min(coalesce(duplicate_set, -1)) < 0"),
)
_OWN = f"""(
    SELECT {{link}} AS link, regexp_replace(coalesce(split, ''), '^{names.VAL_ONLY}', '') AS home,
        {{name}} AS name, duplicate_set
    FROM records WHERE origin = '{SOURCE}' AND link NOTNULL
)"""
# Hashes only nominate, since a table of them is a fraction of the size.
_SUSPECTS = f"SELECT hash(link) FROM {_OWN} GROUP BY ALL HAVING min(hash(home)) <> max(hash(home))"
_STRADDLING = f"""
    SELECT min(coalesce(name, '')), list(DISTINCT home), count(*) FROM {_OWN}
    WHERE hash(link) IN ({_SUSPECTS}) GROUP BY link HAVING min(home) <> max(home) AND {{condition}}
"""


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


def find_leaks(run: Callable[[str], list[tuple[Any, ...]]], duplicates: str) -> tuple[Leak, ...]:
    """`run` gives the result of a query on `records`: the index's rows that have a record."""
    found = (
        Leak(kind, key, sorted(homes, key=names.split_order), count)
        for kind, link, name, condition in _LINKS[: 1 if duplicates == "off" else None]
        if run(f"{_SUSPECTS} LIMIT 1".format(link=link, name=name))
        for key, homes, count in run(_STRADDLING.format(link=link, name=name, condition=condition))
    )
    return tuple(sorted(found, key=lambda leak: (leak.kind, leak.key)))

"""The hashes that spare a refresh reading the row groups of a file that hasn't changed."""

import contextlib
from collections import defaultdict

from foldpack.planning.sources.protocol import SourceSpec
from foldpack.records import names
from foldpack.records.errors import DamageError
from foldpack.records.format import index
from foldpack.records.format.manifest import read_manifest
from foldpack.records.versions import soundness


def of_row_groups(spec: SourceSpec, lengths: dict[str, int]) -> dict[str, list[tuple[int, str]]]:
    """Each image's size and hash, by the start of their stamps. `lengths` counts their rows.

    An image that isn't staged is slow to fetch, so none is given where many may be needed.
    """
    options = spec.options
    found: dict[str, dict[int, tuple[int, str]]] = defaultdict(dict)
    if not spec.previous or options.run.repair or options.run.reassign:
        return {}
    if options.source.extra and options.folds.duplicates == "off":
        return {}  # only where an image is staged shows that an extra row is the same one
    with contextlib.suppress(DamageError):  # which the plan reports
        previous = read_manifest(spec.previous)
        # A manifest has the number of folds even where no flag gave it.
        differ = previous.options.to_json() | {"folds": 0} != options.to_json() | {"folds": 0}
        if differ or soundness.suspects(spec.previous, previous):
            return {}
        sha256 = next((f.sha256 for f in previous.side_files if f.file == names.INDEX), None)
        known = index.read_index(spec.previous, ("stamp", "size", "sha256"), sha256)
        for stamp, size, sha256 in zip(*(known[c].tolist() for c in known), strict=True):
            group, _, at = stamp.partition(":")
            if sha256 and group in lengths:
                found[group][int(at)] = size, sha256
    whole = {
        group: [found[group][at] for at in range(length)]
        for group, length in lengths.items()
        if len(found[group]) == length
    }
    # With these, a new row can have old images converted again.
    may_spread = options.folds.balance or options.images.step
    has_changed = (
        len(whole) < len(lengths) or sum(lengths.values()) != previous.records + previous.rejected
    )
    return {} if may_spread and has_changed else whole

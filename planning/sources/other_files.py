"""The files in a source's folder that it makes no use of."""

from collections.abc import Set

from foldpack.planning.sources import walking
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.unused import NOT_READ, OTHER_FILE, Unused, storable
from foldpack.records import storage


def paths(spec: SourceSpec, folder: str) -> list[str]:
    contents = walking.list_images(folder, (spec.output, spec.options.source.test_images))
    return [storage.join(folder, name) for name in sorted([*contents.images, *contents.unused])]


def under(spec: SourceSpec, folder: str, known: Set[str]) -> list[Unused]:
    """`known` has the files that are accounted for, as `storage.shown` spells them."""
    found = (storable(storage.shown(path)) for path in paths(spec, folder))
    return [Unused(entry, OTHER_FILE, NOT_READ) for entry in found if entry not in known]

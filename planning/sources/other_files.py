"""The files in a source's folder that it makes no use of."""

from collections.abc import Set

from foldpack.planning.sources import walking
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.unused import NOT_READ, OTHER_FILE, Unused, storable
from foldpack.records import storage


def under(spec: SourceSpec, folder: str, known: Set[str]) -> list[Unused]:
    """`known` has the files that are accounted for, as `storage.shown` spells them."""
    contents = walking.list_images(folder, (spec.output, spec.options.source.test_images))
    names = sorted([*contents.images, *contents.unused])
    found = (storable(storage.shown(storage.join(folder, name))) for name in names)
    return [Unused(entry, OTHER_FILE, NOT_READ) for entry in found if entry not in known]

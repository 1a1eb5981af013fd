"""The images that lie beside a table's own, and that no row names."""

import os
from collections.abc import Iterator

import pandas as pd

from foldpack.planning.sources import unused, vocabulary, walking
from foldpack.planning.sources.cell_table import Texts, texts
from foldpack.planning.sources.locating import Finder
from foldpack.planning.sources.unused import UNLISTED, UNUSABLE, Unused
from foldpack.records import names, storage
from foldpack.records.storage.archives import LEAVES


def find(named: Texts, finder: Finder, whole: bool, excluded: set[str | None]) -> pd.DataFrame:
    """`named` has the paths that rows lead to.

    With `whole`, all of the finder's folder is searched. Otherwise only the folders that hold a
    named image are, since a table may lie in any folder, even a home folder.
    """
    named = named[named != ""]
    if whole:
        listings = _under(finder.root, finder, excluded)
    else:
        folders = named.str.replace(r"/[^/]*$", "", regex=True).unique().tolist()
        listings = ((folder, finder.listing(folder or "/")) for folder in sorted(folders))
    # Beside a table's pictures, DICOM files are probably what those were made from.
    of_dicom = named.str.contains(vocabulary.DICOM_ENDING).any()
    is_image = vocabulary.names_an_image if of_dicom else vocabulary.is_image_name
    images, unreadable = [], []
    for folder, listing in listings:
        found = filter(is_image, listing.files)
        images.append(
            texts([unused.storable(f"{folder}/{n}") for n in found if not walking.is_clutter(n)])
        )
        unreadable += [
            entry
            for entry in listing.unusable
            if entry.reason != LEAVES and not walking.is_clutter(storage.name(entry.path))
        ]
    there = pd.concat(images or [texts([])], ignore_index=True)
    left = there[~there.isin(named)].sort_values().tolist()
    taken = set(named[named.isin([unused.storable(entry.path) for entry in unreadable])])
    return unused.table(
        [
            *(Unused(storage.shown(path), UNLISTED, "no row names it") for path in left),
            *(Unused(storage.shown(p), UNUSABLE, why) for p, why in unreadable if p not in taken),
        ]
    )


def _under(
    root: str, finder: Finder, excluded: set[str | None]
) -> Iterator[tuple[str, storage.Listing]]:
    """Folders by name alone, which is several times quicker than describing each file."""
    waiting, visited = [root], set()
    for folder in waiting:
        listing = finder.listing(folder)
        # A link to a folder above would otherwise be followed round and round.
        visited.add(os.path.realpath(folder))
        is_output = any(name in listing.folders for name in walking.OURS)
        if is_output and folder != root:
            continue
        yield folder, listing
        for name in listing.folders:
            inner = storage.join(folder, name)
            ours = is_output and (name in walking.OURS or names.version_number(name) is not None)
            if not (ours or walking.is_clutter(name) or inner in excluded):
                waiting += [inner] * (os.path.realpath(inner) not in visited)

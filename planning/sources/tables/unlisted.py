"""The images that lie beside a table's own, and that no row names."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from foldpack.planning.sources import unused, vocabulary, walking
from foldpack.planning.sources.cell_table import Texts, places, texts
from foldpack.planning.sources.tables.image_folders import ImageFolders
from foldpack.planning.sources.unused import UNLISTED, UNUSABLE, Unused, storable
from foldpack.planning.spreading import shelf as shelves
from foldpack.planning.spreading.shelf import Part, Shelf
from foldpack.records import names, storage


class Unnamed(NamedTuple):
    """What one share of the listing has that its rows don't lead to."""

    images: Part
    faults: list[str]
    holders: list[str]  # the folders of the files that they do lead to
    of_dicom: bool  # whether any of those is DICOM


def among(entries: pd.DataFrame, named: Texts, shelf: Shelf) -> Unnamed:
    named = named[named != ""]
    left = entries[places(entries["path"], named) < 0]
    paths = left["path"][left["fault"] == ""].tolist()
    images = texts([path for path in paths if _is_image(path.rpartition("/")[2])])
    return Unnamed(
        shelf.put(images.to_frame("path")),
        left["path"][left["fault"] != ""].tolist(),
        folders_of(named).unique().tolist(),
        bool(named.str.contains(vocabulary.DICOM_ENDING).any()),
    )


def _is_image(name: str) -> bool:
    return vocabulary.names_an_image(name) and not walking.is_clutter(name)


def folders_of(paths: Texts) -> Texts:
    return paths.str.replace(r"/[^/]*$", "", regex=True)


def entries(
    shares: Sequence[Unnamed], folders: ImageFolders, searched: list[str] | None
) -> pd.DataFrame:
    """Without `searched`, only the folders that hold a named image count.

    That is because a table may lie in any folder, even a home folder.
    """
    if searched is None:
        searched = sorted({folder or "/" for share in shares for folder in share.holders})
    wanted, found = texts([storable(folder).rstrip("/") for folder in searched]), [texts([])]
    for table in shelves.tables([share.images for share in shares if share.images.rows]):
        paths = texts(table["path"])
        found.append(paths[places(folders_of(paths), wanted) >= 0])
    left = pd.concat(found).sort_values()
    # Beside a table's pictures, DICOM files are probably what those were made from.
    if not any(share.of_dicom for share in shares):
        left = left[~left.str.contains(vocabulary.DICOM_ENDING)]
    untaken = {path for share in shares for path in share.faults}
    unreadable = (
        Unused(storage.shown(path), UNUSABLE, why)
        for folder in searched
        if folder in folders.known
        for path, why in folders.known[folder].unusable
        if storable(path) in untaken and not walking.is_clutter(storage.name(path))
    )
    unlisted = unused.of_files(left, UNLISTED, "no row names it")
    return pd.concat([unlisted, unused.table(unreadable)], ignore_index=True)


def under(root: str, folders: ImageFolders, excluded: set[str | None]) -> list[str]:
    """All the folders to search, apart from clutter and any output of foldpack."""
    waiting, visited, found = [root], set(), []
    for folder in waiting:
        listing = folders.children(folder)
        # A link to a folder above would otherwise be followed round and round.
        visited.add(os.path.realpath(folder))
        is_output = any(name in listing.folders for name in walking.OURS)
        if is_output and folder != root:
            continue
        found.append(folder)
        for name in listing.folders:
            inner = storage.join(folder, name)
            ours = is_output and (name in walking.OURS or names.version_number(name) is not None)
            if not (ours or walking.is_clutter(name) or inner in excluded):
                waiting += [inner] * (os.path.realpath(inner) not in visited)
    return found

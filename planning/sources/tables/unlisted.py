"""The files that lie beside a table's images, and that no row names."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from foldpack.planning.sources import unused, vocabulary, walking
from foldpack.planning.sources.cell_table import Texts, places, texts
from foldpack.planning.sources.tables.image_folders import EMPTY_PARTS, ImageFolders
from foldpack.planning.sources.unused import OTHER_FILE, UNLISTED, UNUSABLE, Unused, storable
from foldpack.planning.spreading import shelf as shelves
from foldpack.planning.spreading.shelf import Part, Shelf
from foldpack.records import names, storage


class Unnamed(NamedTuple):
    """What one share of the listing has that its rows don't lead to."""

    files: Part
    faults: list[str]
    holders: list[str]  # the folders of the files that they do lead to
    of_dicom: bool  # whether any of those is DICOM


def among(entries: pd.DataFrame, named: Texts, shelf: Shelf) -> Unnamed:
    named = named[named != ""]
    left = entries[places(entries["path"], named) < 0]
    files = left.loc[left["fault"] == "", ["path"]]
    return Unnamed(
        shelf.put(files),
        left["path"][left["fault"] != ""].tolist(),
        folders_of(named).unique().tolist(),
        bool(named.str.contains(vocabulary.DICOM_ENDING).any()),
    )


def _is_image(name: str) -> bool:
    return vocabulary.names_an_image(name) and not walking.is_clutter(name)


def folders_of(paths: Texts) -> Texts:
    return paths.str.replace(r"/[^/]*$", "", regex=True)


def _plain(folders: Texts) -> Texts:
    return folders.str.replace(EMPTY_PARTS, r"\1", regex=True).str.rstrip("/")


def entries(
    shares: Sequence[Unnamed], folders: ImageFolders, searched: list[str] | None
) -> pd.DataFrame:
    """Without `searched`, only the folders that hold a named image count.

    That is because a table may lie in any folder, even a home folder.
    """
    if searched is None:
        searched = sorted({folder or "/" for share in shares for folder in share.holders})
    wanted, found = texts([storable(folder).rstrip("/") for folder in searched]), [texts([])]
    for table in shelves.tables([share.files for share in shares if share.files.rows]):
        paths = texts(table["path"])
        found.append(
            paths[places(_plain(folders_of(paths)), _plain(wanted).drop_duplicates()) >= 0]
        )
    left = pd.concat(found).sort_values(ignore_index=True)
    is_image = pd.Series([_is_image(storage.name(path)) for path in left], left.index, bool)
    # Beside a table's pictures, DICOM files are probably what those were made from.
    if not any(share.of_dicom for share in shares):
        is_image &= ~left.str.contains(vocabulary.DICOM_ENDING)
    untaken = {path for share in shares for path in share.faults}
    unreadable = (
        Unused(storage.shown(path), UNUSABLE, why)
        for folder in searched
        if folder in folders.known
        for path, why in folders.known[folder].unusable
        if storable(path) in untaken and not walking.is_clutter(storage.name(path))
    )
    hidden = (
        Unused(storage.shown(storage.join(folder, name)), OTHER_FILE, walking.IS_CLUTTER)
        for folder in searched
        if folder in folders.known
        for name in filter(walking.is_clutter, folders.known[folder].folders)
    )
    unlisted = unused.of_files(left[is_image], UNLISTED, "no row names it")
    others = unused.of_files(left[~is_image], OTHER_FILE, unused.NOT_READ)
    return pd.concat([unlisted, others, unused.table([*unreadable, *hidden])], ignore_index=True)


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

"""Finding ids among one share of a listing: the files with the same `locating.keys` as theirs."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from foldpack.planning.sources import locating, vocabulary
from foldpack.planning.sources.cell_table import Texts, places
from foldpack.planning.sources.locating import Finder
from foldpack.planning.sources.tables.image_folders import is_under
from foldpack.planning.sources.unused import storable
from foldpack.planning.spreading.shelf import Part
from foldpack.records import storage
from foldpack.records.storage import FileInfo, Listing, Unusable, archives

_EXTENSION = rf"(?i)\.({'|'.join(sorted(vocabulary.IMAGE_EXTENSIONS))})$"


class _Share:
    """A tree of some listed files. It asks the store about a folder that nobody listed."""

    def __init__(self, entries: pd.DataFrame, folders: pd.DataFrame, roots: Sequence[str]) -> None:
        self._roots = roots
        self._folders: dict[str, list[str]] = defaultdict(list)
        for folder, inner in zip(*(folders[c].tolist() for c in folders), strict=True):
            self._folders[folder] += [inner] if inner else []
        self._files: dict[str, FileInfo] = {}
        self._names: dict[str, list[str]] = defaultdict(list)
        self._faults: dict[str, list[Unusable]] = defaultdict(list)
        columns = (entries[name].tolist() for name in entries)
        for path, size, stamp, checksum, fault in zip(*columns, strict=True):
            folder, _, name = path.rpartition("/")
            if fault:
                self._faults[folder or "/"].append(Unusable(path, fault))
            else:
                self._names[folder or "/"].append(name)
            if size >= 0:
                self._files[path] = FileInfo(path, size, stamp, checksum, 0)

    def stat(self, path: str) -> FileInfo | None:
        if self._roots and is_under(path, self._roots):
            return self._files.get(path)
        return storage.store_of(path).stat(path)

    def children(self, folder: str) -> Listing:
        if (key := storable(folder)) in self._folders or is_under(folder, self._roots):
            faults = tuple(sorted(self._faults[key]))
            return Listing(self._folders.get(key, []), sorted(self._names[key]), faults)
        return storage.children(folder)


def find(
    ids: Texts, entries: pd.DataFrame, finder: Finder, folders: Part, roots: Sequence[str]
) -> pd.DataFrame:
    """Each id's file, as `locating.tabulated` has it. Few need the finder.

    Most are exactly a listed name, or lack the extension of one that has no namesake.
    """
    paths, files = finder.paths(ids), entries[entries["fault"] == ""]
    if ((at := places(paths, files["path"])) < 0).any():
        keys = locating.keys(entries["path"]).set_axis(entries.index)
        alone = files["path"].where(~keys.duplicated(keep=False)[files.index], "")
        stems = alone.str.replace(_EXTENSION, "", regex=True)
        at = np.where(at < 0, places(paths.mask(paths == ""), stems), at)
    at = np.where(finder.in_output(paths), -1, at)
    exact = files.iloc[at[at >= 0]].set_axis(ids.index[at >= 0])
    exact = exact.rename(columns={"fault": "kind"}).assign(reason=lambda found: found["kind"])
    # A disk's listing has only names. A file that has gone since then is left to the finder.
    named = exact["path"][exact["size"] < 0]
    described = locating.described(named).set_axis(named.index)
    found = [exact[exact["size"] >= 0], described[described["size"] >= 0]]
    if len(rest := ids.drop(found[0].index.append(found[1].index))):
        near = places(locating.keys(entries["path"]), locating.keys(paths[rest.index])) >= 0
        tree = archives.ThroughArchives(_Share(entries[near], folders.read(), roots))
        seek = finder.through(tree).find
        sought = (seek(name) if name else None for name in rest.tolist())
        found.append(locating.tabulated(sought).set_axis(rest.index))
    return pd.concat(found).sort_index()

"""The files that lie beside a table's images, and that no row names."""

import pandas as pd
import pyarrow as pa

from foldpack.planning.matching.image_folders import EMPTY_PARTS, ImageFolders
from foldpack.planning.queries import Query, query
from foldpack.planning.sources import folder_files, unused
from foldpack.planning.sources.cell_table import Texts, places, texts
from foldpack.planning.sources.unused import OTHER_FILE, UNLISTED, UNUSABLE, Unused, storable
from foldpack.planning.work_files import WorkTable
from foldpack.records import storage, vocabulary

_NAME = r"/[^/]*$"


def among(files: WorkTable, rows: Query, folders: ImageFolders) -> pd.DataFrame:
    if (searched := folders.searched()) is None:
        holders = "SELECT DISTINCT regexp_replace(path, $name, '') FROM rows WHERE path NOTNULL"
        searched = sorted(one or "/" for (one,) in query(holders, rows=rows, name=_NAME).lines())
    unnamed = query(
        "SELECT path, reason FROM files ANTI JOIN rows USING (path) ORDER BY path",
        files=files,
        rows=rows,
    ).frame()
    wanted = _plain(texts(list(map(storable, searched))))
    unnamed = unnamed[
        places(_plain(unnamed["path"].str.replace(_NAME, "", regex=True)), wanted) >= 0
    ]
    left, faulty = unnamed["path"][unnamed["reason"] == ""], unnamed[unnamed["reason"] != ""]
    is_image = pd.Series([_is_image(storage.name(path)) for path in left], left.index, bool)
    # Beside a table's pictures, DICOM files are probably what those were made from.
    is_dicom, ending = left.str.contains(vocabulary.DICOM_ENDING), vocabulary.DICOM_ENDING
    if is_dicom.any() and not rows.where("regexp_matches(path, $dicom)", dicom=ending).count():
        is_image &= ~is_dicom
    unreadable = (
        Unused(storage.shown(path), UNUSABLE, why)
        for path, why in faulty.to_numpy().tolist()
        if not folder_files.is_clutter(storage.name(path))
    )
    hidden = (
        Unused(storage.shown(storage.join(folder, name)), OTHER_FILE, folder_files.IS_CLUTTER)
        for folder in searched
        if folder in folders.known
        for name in filter(folder_files.is_clutter, folders.known[folder].folders)
    )
    entries = [
        unused.of_files(left[is_image], UNLISTED, "no row names it"),
        unused.of_files(left[~is_image], OTHER_FILE, unused.NOT_READ),
        unused.table([*unreadable, *hidden]),
    ]
    found = pd.concat(entries, ignore_index=True)
    for folder in folders.search.other_folders:
        paths = folders.spec.folder(folder).by_name().paths
        others = query(
            "FROM paths ANTI JOIN rows USING (path) ORDER BY path",
            paths=pa.table({"path": paths}),
            rows=rows,
        )
        more = unused.of_files(others.frame()["path"], OTHER_FILE, unused.NOT_READ)
        found = pd.concat([found, more[places(more["entry"], found["entry"]) < 0]])
    return folders.search.restate(found)


def _plain(folders: Texts) -> Texts:
    return folders.str.replace(EMPTY_PARTS, r"\1", regex=True).str.rstrip("/")


def _is_image(name: str) -> bool:
    return vocabulary.names_an_image(name) and not folder_files.is_clutter(name)

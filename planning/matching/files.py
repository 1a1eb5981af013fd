"""Giving each row its file, from a listing."""

from collections import defaultdict

import pyarrow as pa

from foldpack.planning.matching.image_folders import ImageFolders
from foldpack.planning.queries import Query, Rows, all_of, numbered, query
from foldpack.planning.row_schemas import BULK, FILES, SOURCE_ROWS
from foldpack.planning.sources import listing, locating
from foldpack.planning.sources.cell_table import texts
from foldpack.planning.sources.rejects import VANISHED
from foldpack.planning.sources.unused import storable
from foldpack.planning.work_files import Workspace, WorkTable
from foldpack.records import storage, vocabulary
from foldpack.records.storage import FileInfo, Listing, archives

_FOUND = FILES.append(pa.field("seq", pa.int64()))
_EXTENSION = rf"(?i)\.({'|'.join(sorted(vocabulary.IMAGE_EXTENSIONS))})$"


def with_bulk(rows: Query, bulk: WorkTable, work: Workspace) -> Query:
    """Add the columns that the source's scans left in work files."""
    taken = ", ".join(f"coalesce(bulk.{name}, rows.{name}) AS {name}" for name in BULK.names)
    joined = f"SELECT rows.* REPLACE ({taken}) FROM rows LEFT JOIN bulk ON place = bulk.seq"
    return all_of(query(joined, rows=rows, bulk=numbered(bulk)).save(work, SOURCE_ROWS))


def as_listed(rows: Query, files: WorkTable, work: Workspace) -> Query:
    """For rows that were made from the listing, so that each one's path is exact."""
    found = query(
        """
        SELECT * REPLACE (
            coalesce(reject_kind, if(size IS NULL, $kind, NULL)) AS reject_kind,
            coalesce(reason, if(size IS NULL, $reason, NULL)) AS reason
        ), path AS sought
        FROM files
        """,
        files=files,
        kind=VANISHED[0],
        reason=VANISHED[1],
    )
    return all_of(_with_files(rows, found, "rows.path = sought").save(work, SOURCE_ROWS))


def find(rows: Query, files: WorkTable, folders: ImageFolders) -> Query:
    """For rows whose `path` is only what their id spells.

    Most are exactly a listed name, or lack the extension of one that has no namesake. The finder
    takes the few others, one by one.
    """
    work = folders.spec.work
    exact = query("SELECT *, path AS sought FROM files WHERE size NOTNULL", files=files)
    rows = all_of(_with_files(rows, exact, "rows.path = sought").save(work, SOURCE_ROWS))
    if not (rest := rows.where("size IS NULL AND image_name NOTNULL")).count():
        return rows
    stems = query(
        """
        SELECT *, regexp_replace(path, $extension, '') AS sought
        FROM files SEMI JOIN (SELECT key FROM files GROUP BY key HAVING count(*) = 1) USING (key)
        WHERE size NOTNULL
        """,
        files=files,
        extension=_EXTENSION,
    )
    by_stem = query(
        "SELECT seq, stems.* EXCLUDE (key, sought) FROM rest JOIN stems ON rest.path = sought",
        rest=rest,
        stems=stems,
    ).save(work, _FOUND)
    others = query(
        "SELECT seq, image_name FROM rest ANTI JOIN by_stem USING (seq)", rest=rest, by_stem=by_stem
    )
    loose = work.write(_FOUND, (_one_by_one(ids, files, folders) for ids in others.batches()))
    found = WorkTable.concat(_FOUND, [by_stem, loose])
    return all_of(_with_files(rows, found, "rows.seq = files.seq").save(work, SOURCE_ROWS))


def _with_files(rows: Rows, files: Rows, condition: str) -> Query:
    """A row keeps the first reason that it was given."""
    return query(
        f"""
        SELECT rows.* REPLACE (
            if(files.size IS NULL AND files.reject_kind IS NULL, rows.path, files.path) AS path,
            coalesce(files.size, rows.size) AS size,
            coalesce(files.stamp, rows.stamp) AS stamp,
            coalesce(files.checksum, rows.checksum) AS checksum,
            coalesce(rows.reject_kind, files.reject_kind) AS reject_kind,
            coalesce(rows.reason, files.reason) AS reason
        ) FROM rows LEFT JOIN files ON {condition}
        """,
        rows=rows,
        files=files,
    )


def _one_by_one(rows: pa.Table, files: WorkTable, folders: ImageFolders) -> pa.Table:
    ids, finder = texts(rows["image_name"]), folders.search.finder
    keys = pa.table({"key": locating.keys(finder.paths(ids))})
    near = query(
        "SELECT path, size, stamp, checksum FROM files SEMI JOIN keys USING (key) "
        "WHERE reject_kind IS NULL",
        files=files,
        keys=keys,
    )
    seek = finder.through(archives.ThroughArchives(_NearFiles(near, folders))).find
    return listing.tabulated(map(seek, ids.tolist())).append_column("seq", rows["seq"])


class _NearFiles:
    """A tree of the files that some ids could mean. It asks the store about an unlisted folder."""

    def __init__(self, files: Query, folders: ImageFolders) -> None:
        self._folders = folders
        self._files: dict[str, FileInfo] = {}
        self._names: dict[str, list[str]] = defaultdict(list)
        for path, size, stamp, checksum in files.lines():
            folder, _, name = path.rpartition("/")
            self._names[folder or "/"].append(name)
            self._files[path] = FileInfo(path, size, stamp, checksum or "", 0)

    def stat(self, path: str) -> FileInfo | None:
        if self._folders.is_in_a_root(path):
            return self._files.get(path)
        return storage.store_of(path).stat(path)

    def children(self, folder: str) -> Listing:
        if folder in self._folders.known or self._folders.is_in_a_root(folder):
            known = self._folders.known.get(folder, Listing([], []))
            return known._replace(files=sorted(self._names[storable(folder)]))
        return storage.children(folder)

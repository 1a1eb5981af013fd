"""Listing the folders where a table's images may lie, and giving each row its file."""

import dataclasses
import itertools
import math
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from foldpack.planning.queries import Query, Rows, all_of, numbered, query
from foldpack.planning.row_schemas import BULK, FILES, SOURCE_ROWS
from foldpack.planning.sources import folder_files, locating, unused
from foldpack.planning.sources.cell_table import places, texts
from foldpack.planning.sources.folder_files import PICTURE_ENDING, Entry, Part, Walk, is_clutter
from foldpack.planning.sources.locating import Finder
from foldpack.planning.sources.protocol import ImageSearch, SourceSpec
from foldpack.planning.sources.unused import NOT_READ, OTHER_FILE, VANISHED, storable
from foldpack.planning.work_files import Workspace, WorkTable, rows_per_task
from foldpack.records import storage, vocabulary
from foldpack.records.storage import Listing

KEYED_FILES = FILES.append(pa.field("key", pa.large_string()))  # see `locating.keys`
_FOUND = pa.schema(map(SOURCE_ROWS.field, ("seq", "path", "reject_kind", "reason")))
_IDS_PER_SPAN = 32  # that are sampled to cut a bucket's names evenly
_FOLDER = "regexp_replace(path, '/+[^/]*$', '')"


class ListingTask(NamedTuple):
    part: Part
    work: Workspace


def list_files(task: ListingTask) -> WorkTable:
    found = folder_files.described(task.part)
    keyed = (t.append_column("key", pa.array(locating.keys(texts(t["path"])))) for t in found)
    return task.work.write(KEYED_FILES, keyed)


def listing_tasks(search: ImageSearch, rows: WorkTable, work: Workspace) -> list[ListingTask]:
    """List the names in the folders that the rows lead to. In a bucket, only cut spans."""
    finder, whole = dataclasses.replace(search.finder), search.whole
    walk, in_buckets = Walk(whole.excluded if whole else ()), []

    def batches() -> Iterator[Iterator[Entry]]:
        for folder in [finder.root, *_holders(rows)] if whole else _holders(rows):
            if walk.has_spans(folder):
                in_buckets.append(folder)
            elif folder not in walk.seen:
                real = folder if walk.is_folder(folder) else finder.real_folder(folder)
                while not walk.is_folder(real) and real.startswith(f"{finder.root}/"):
                    real = storage.parent(real)  # where a name may have a backslash
                if real not in walk.seen:
                    yield walk.entries(real, is_deep=bool(whole) and real == finder.root)

    parts = folder_files.in_parts(itertools.chain.from_iterable(batches()), work)
    if in_buckets:  # whose spans hold about a task's worth of the ids each
        count = min(math.ceil(rows.rows / rows_per_task()), folder_files.MOST_SPANS)
        step = max(1, rows.rows // (count * _IDS_PER_SPAN))
        some = query("SELECT path FROM rows WHERE seq % $n = 0 ORDER BY ALL", rows=rows, n=step)
        paths = some.frame()["path"]
        cuts = [paths[len(paths) * number // count] for number in range(1, count)]
        # Under the root, an id may spell its folder otherwise, so all of that is listed.
        roots = _roots([one for one in in_buckets if not storage.is_inside(one, finder.root)])
        if not all(any(storage.is_inside(one, root) for root in roots) for one in in_buckets):
            roots.append(finder.root)
        for root in roots:
            parts += folder_files.spans(root, cuts)
    return [ListingTask(part, work) for part in parts]


def _roots(folders: list[str]) -> list[str]:
    """The folder that those of each bucket share, to list it only once."""
    found = defaultdict(list)
    for scheme, _, bucket, *inner in (folder.split("/") for folder in folders):
        found[f"{scheme}//{bucket}"].append("/".join(inner).lstrip("/"))
    return [f"{top}/{posixpath.commonpath(inner)}".rstrip("/") for top, inner in found.items()]


def with_bulk(rows: Query, bulk: WorkTable, work: Workspace) -> Query:
    """Add the columns that the source's scans left in work files."""
    taken = ", ".join(f"coalesce(bulk.{name}, rows.{name}) AS {name}" for name in BULK.names)
    joined = f"SELECT rows.* REPLACE ({taken}) FROM rows LEFT JOIN bulk ON place = bulk.seq"
    return all_of(query(joined, rows=rows, bulk=numbered(bulk)).save(work, SOURCE_ROWS))


def as_listed(rows: Query, files: WorkTable, work: Workspace) -> Query:
    """For rows whose paths are exactly as listed. A row keeps the first reason that it's given."""
    sql = """
        SELECT rows.* REPLACE (
            coalesce(files.size, rows.size) AS size,
            coalesce(files.stamp, rows.stamp) AS stamp,
            coalesce(files.checksum, rows.checksum) AS checksum,
            coalesce(rows.reject_kind, files.reject_kind, if(is_gone, $kind, NULL)) AS reject_kind,
            coalesce(rows.reason, files.reason, if(is_gone, $reason, NULL)) AS reason
        ) FROM rows LEFT JOIN (SELECT *, size IS NULL AS is_gone FROM files) AS files
            ON if(source_offset IS NULL, rows.path, NULL) = files.path
    """
    found = query(sql, rows=rows, files=files, kind=VANISHED[0], reason=VANISHED[1])
    blank = rows.blank_among([name for name in SOURCE_ROWS.names if name not in FILES.names])
    return all_of(found.save(work, SOURCE_ROWS, "seq", blank))  # the order in which they're read


def with_real_paths(rows: Query, files: WorkTable, finder: Finder, work: Workspace) -> Query:
    """For rows whose `path` is only what their id spells.

    Most are exactly a listed name, or lack the extension of one that has no namesake. The finder
    takes the few others, one by one.
    """
    sql = """
        SELECT seq, image_name, path FROM rows
        ANTI JOIN (FROM files WHERE size NOTNULL) USING (path)
        WHERE image_name NOTNULL AND source_offset IS NULL
    """
    rest = query(sql, rows=rows, files=files)
    if not rest.count():
        return rows
    sql = """
        SELECT seq, files.path, reject_kind, reason
        FROM files SEMI JOIN (SELECT key FROM files GROUP BY key HAVING count(*) = 1) USING (key)
        JOIN rest ON rest.path = regexp_replace(files.path, $ending, '') WHERE size NOTNULL
    """
    by_stem = query(sql, files=files, rest=rest, ending=PICTURE_ENDING).save(work, _FOUND)
    others = query("FROM rest ANTI JOIN by_stem USING (seq)", rest=rest, by_stem=by_stem)
    loose = work.write(_FOUND, _one_by_one(others, files, finder))
    sql = """
        SELECT rows.* REPLACE (
            if(found.seq IS NULL, rows.path, found.path) AS path,
            coalesce(rows.reject_kind, found.reject_kind) AS reject_kind,
            coalesce(rows.reason, found.reason) AS reason
        ) FROM rows LEFT JOIN found USING (seq)
    """
    return query(sql, rows=rows, found=WorkTable.concat(_FOUND, [by_stem, loose]))


def _holders(files: Rows) -> list[str]:
    found = query(f"SELECT DISTINCT {_FOLDER} FROM files WHERE path NOTNULL", files=files)
    return sorted(folder or "/" for folder in found.values())


def _one_by_one(rows: Query, files: WorkTable, finder: Finder) -> Iterator[pa.Table]:
    """The finder is shown all the folders, but only the files that a batch of ids could mean."""
    inner: dict[str, set[str]] = defaultdict(set)
    for batch in filter(len, rows.batches()):
        for folder in () if inner else _holders(files):
            while "/" in folder.rstrip("/"):
                folder, _, name = folder.rpartition("/")
                inner[folder or "/"].add(name)
        ids, names = texts(batch["image_name"]), defaultdict(list)
        keys = pa.table({"key": locating.keys(finder.paths(ids))})
        near = query("SELECT path FROM files SEMI JOIN keys USING (key)", files=files, keys=keys)
        for path in near.values():
            names[storage.parent(path)].append(storage.name(path))

        def children(folder: str, names: dict[str, list[str]] = names) -> Listing:
            return Listing(sorted(inner[storable(folder)]), sorted(names[storable(folder)]))

        found = map(dataclasses.replace(finder, children=children).find, ids.tolist())
        cells = ((one, None, None) if isinstance(one, str) else (None, *one[:2]) for one in found)
        columns = ([cell and storable(cell) for cell in one] for one in zip(*cells, strict=True))
        yield pa.table([batch["seq"], *columns], names=_FOUND.names)


def _without(files: Rows, rows: Query) -> Query:
    return query("FROM files ANTI JOIN rows USING (path)", files=files, rows=rows)


def unlisted(rows: Query, files: WorkTable, search: ImageSearch, spec: SourceSpec) -> pd.DataFrame:
    """The entries that lie beside the images, and that no row names."""
    sql = "SELECT path, reason FROM files WHERE reason IS DISTINCT FROM $loop"
    unnamed = query(sql, files=_without(files, rows), loop=folder_files.LOOP).table()
    if not (len(unnamed) or search.other_folders):
        return search.restate(unused.table())
    if search.whole:
        left = search.whole.own([unnamed])
        paths = search.whole.start + left["name"]
    else:
        holders = pa.table({"folder": pa.array(_holders(rows), pa.string())})
        beside = f"FROM unnamed SEMI JOIN holders ON {_FOLDER} = rtrim(folder, '/') ORDER BY path"
        left = query(beside, unnamed=unnamed, holders=holders).frame()
        left = left[~left["path"].map(storage.name).isin(folder_files.OURS)]
        paths = left["path"]
    is_hidden = pd.Series([is_clutter(storage.name(path)) for path in paths], left.index, bool)
    is_sound, dicom = left["reason"] == "", vocabulary.DICOM_ENDING
    is_image, is_dicom = paths.str.contains(PICTURE_ENDING), paths.str.contains(dicom)
    # Beside a table's pictures, DICOM files are probably what those were made from.
    if is_dicom.any() and rows.where("regexp_matches(path, $dicom)", dicom=dicom).count():
        is_image |= is_dicom
    is_image, is_faulty = is_image & is_sound & ~is_hidden, ~is_sound & ~is_hidden
    entries = [
        unused.of_files(paths[is_image], unused.UNLISTED, "no row names it"),
        unused.of_files(paths[~is_image & ~is_faulty], OTHER_FILE, NOT_READ),
        unused.of_files(paths[is_faulty], unused.UNUSABLE, left["reason"][is_faulty]),
    ]
    found = pd.concat(entries, ignore_index=True)
    for folder in search.other_folders:
        every = pa.table({"path": spec.folder(folder).paths()})
        others = _without(every, rows).frame()["path"].sort_values()
        more = unused.of_files(others, OTHER_FILE, NOT_READ)
        found = pd.concat([found, more[places(more["entry"], found["entry"]) < 0]])
    return search.restate(found)

"""The groups that the input names by itself: in a column, inside its files, or in their names.

A row has one group, so the widest comes first: a patient, another column, a day, a video, a photo.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from foldpack.planning.queries import Query, Rows, all_of, query
from foldpack.planning.sources.cell_table import Table, Texts, map_distinct
from foldpack.planning.sources.folder_files import PICTURE_ENDING
from foldpack.records.annotations import spelling
from foldpack.records.format.rows import SOURCE, TEST_IMAGES
from foldpack.records.images import provenance
from foldpack.records.options import FoldOptions
from foldpack.records.options.folds import BY_DAY, DEFAULT_FOLDS
from foldpack.records.vocabulary import DICOM_ENDING, SPLITS, key

_PEOPLE = ("patient", "subject", "participant")
_KINDS = (*_PEOPLE, "study", "video", "sequence", "lesion")
_COLUMN = re.compile(rf"({'|'.join(_KINDS)})(id|uid|instanceuid|no|number|name)?")
_NOBODY = {*spelling.MISSING, "unknown", "-1", "-", "?"}

PATIENT, DAY, VIDEO = "patient:", "day:", "video:"  # each starts the groups of its kind
_NAMES = {PATIENT: "DICOM patient", DAY: "shooting day", VIDEO: "video"}
_FRAME = r"(?i)(?:^|/)([^/]*[._](?:mp4|mov|avi|mkv|webm|m4v|mpe?g|wmv|mts))[-_](?:frame_?)?\d[^/]*$"
# Roboflow names each augmented copy after the photo that it was made from.
_COPY = r"(?:^|/)([^/]+?)(?:_(?i:jpe?g|png|bmp|webp|tiff?)[._]rf[._]|\.rf\.\w{20})[^/]+$"


def columns_among(names: Iterable[str], options: FoldOptions) -> list[str]:
    """Those that plainly name relatives, the widest first."""
    found = ((_COLUMN.fullmatch(key(name)), name) for name in names if options.finds_groups)
    return [name for _, name in sorted((_KINDS.index(m[1]), name) for m, name in found if m)]


def from_columns(table: Table, flagged: str | None, found: list[str]) -> Texts:
    """Each row's value in the flagged column, or else in the first that has one for it."""

    def spelled(cell: str) -> str:
        return "" if not flagged and cell.lower() in _NOBODY else spelling.canonical(cell)

    groups = map_distinct(table.column(flagged or found[0]), spelled)
    for name in found[1:]:
        values = map_distinct(table.column(name), spelled)
        groups = groups.mask((groups == "") & (values != ""), f"{name}:" + values)
    return groups


@dataclass(frozen=True)
class InFiles:
    """The groups that it takes a look at the files to find."""

    folds: FoldOptions
    max_pixels: int
    columns: tuple[str, ...]  # those that gave the rows their groups

    @property
    def _overrules(self) -> bool:
        """Whether a file's patient is wider than the group that a column gives."""
        return bool(self.columns) and not key(self.columns[0]).startswith(_PEOPLE)

    def group_of(self, name: str, given: str | None, data: bytes) -> str | None:
        folds, limit = self.folds, self.max_pixels
        if not folds.finds_groups or (given and not self._overrules):
            return given
        if patient := provenance.patient(data, limit):
            return PATIENT + patient
        if given or folds.group_column != BY_DAY:
            return given
        return (day := provenance.day_taken(name, data, limit)) and DAY + day

    def with_known(self, rows: Query, then: FoldOptions | None) -> Query:
        """Give unchanged files the groups that they had, and mark the others `unread`.

        `then` are the options under which the rows' history was made.
        """
        if not (folds := self.folds).finds_groups:
            return rows
        return query(
            """
            SELECT * EXCLUDE (is_open, is_known) REPLACE (
                if(is_open AND is_known AND regexp_matches(old_group, $found), old_group, "group")
                    AS "group",
                unread OR coalesce(is_open AND NOT is_known AND path <> '' AND (
                    $by_day OR regexp_matches(image_name, $dicom) OR wrapping IS NULL
                    AND NOT regexp_matches(path, $picture)
                    AND NOT regexp_matches(image_name, $picture)
                ), false) AS unread
            ) FROM (
                SELECT *, $alike AND coalesce(sha256 = old_sha256, false) AS is_known,
                    reject_kind IS NULL AND origin <> $tests AND ("group" IS NULL OR $overrules)
                        AS is_open
                FROM rows
            )
            """,
            rows=rows,
            alike=bool(then and then.group_column == folds.group_column),
            tests=TEST_IMAGES,
            overrules=self._overrules,
            found=f"^({PATIENT}|{DAY})",
            by_day=folds.group_column == BY_DAY,
            dicom=DICOM_ENDING,
            picture=PICTURE_ENDING,
        )


@dataclass(frozen=True)
class Grouped:
    rows: Query
    counts: dict[str, int]  # the groups of several rows, by what names them
    loose_frames: int = 0  # of videos that are too few to be groups


def in_names(
    given: Rows, columns: tuple[str, ...], by_class: bool, options: FoldOptions
) -> Grouped:
    """Give a row that has no group its video or its photo. It has `previous_split` and `old_group`.

    `by_class` says that a folder may be a class, whose photos are its own whatever their names.
    """
    if not options.finds_groups:
        return Grouped(all_of(given), {})
    sql = """
        SELECT *, "group" AS given_group, "group" IS NULL AND origin <> $tests AS is_open,
            if(is_open, nullif(regexp_extract(image_name, $frame, 1), ''), NULL) AS video,
            if(is_open AND contains(image_name, 'rf'),
               nullif(regexp_extract(image_name, $copy, 1), ''), NULL) AS photo
        FROM rows
    """
    named = query(sql, rows=given, tests=TEST_IMAGES, frame=_FRAME, copy=_COPY)
    sql = 'SELECT count(coalesce(video, photo)), count("group") FROM named'
    by_name, grouped = query(sql, named=named).lines()[0]
    if not by_name:
        return Grouped(all_of(given), _counts(named, columns) if grouped else {})
    sql = f"""
        SELECT * EXCLUDE (is_open, video, photo, folder) REPLACE (coalesce(
            "group", if($loose > 0, NULL, '{VIDEO}' || video),
            if($by_class AND lower(folder) NOT IN $no_class, folder, '') || photo
        ) AS "group")
        FROM (SELECT *, regexp_extract(image_name, '([^/]+/)[^/]+$', 1) AS folder FROM named)
    """
    loose, no_class = _loose_frames(named, options), [f"{name}/" for name in (*SPLITS, "images")]
    rows = query(sql, named=named, loose=loose, by_class=by_class, no_class=no_class)
    without = query("SELECT * EXCLUDE (given_group) FROM rows", rows=rows)
    return Grouped(without, _counts(rows, columns), loose)


def _loose_frames(rows: Query, options: FoldOptions) -> int:
    """All the frames, if whole videos can't fill the folds. A refresh goes on as it began."""
    sql = """
        SELECT count(*) AS frames,
            bool_or(old_group IS NOT DISTINCT FROM $video || video)
                FILTER (previous_split NOTNULL AND old_split NOTNULL) AS was_whole
        FROM rows WHERE video NOTNULL GROUP BY video
    """
    sizes = query(sql, rows=(own := rows.where("origin = $source", source=SOURCE)), video=VIDEO)
    totals = "SELECT count(*), sum(frames), max(frames), bool_or(was_whole) FROM sizes"
    videos, frames, longest, were_whole = query(totals, sizes=sizes).lines()[0]
    wanted = len(options.split) or (options.folds or DEFAULT_FOLDS) + bool(options.holdout)
    if were_whole or not videos:
        return 0
    are_enough = videos >= wanted or longest * wanted <= own.count()
    return 0 if are_enough and were_whole is None else int(frames)


def _counts(rows: Query, columns: tuple[str, ...]) -> dict[str, int]:
    sql = """
        SELECT regexp_extract("group", $kinds) AS start, count(given_group) > 0 AS is_given
        FROM rows WHERE "group" NOTNULL GROUP BY "group" HAVING count(*) > 1
    """
    groups = query(sql, rows=rows, kinds=f"^({'|'.join(_NAMES)})")
    counts, own = Counter[str](), f"column {' or '.join(columns)}" if columns else ""
    for start, is_given, n in query("SELECT *, count(*) FROM g GROUP BY ALL", g=groups).lines():
        counts[_NAMES.get(start, own if is_given else "Roboflow photo")] += n
    return {kind: counts[kind] for kind in sorted(counts) if kind}

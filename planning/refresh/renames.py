"""Files that were only renamed: an id that has gone, and a new one with the same bytes."""

from foldpack.planning.queries import Query, Rows, numbered, query
from foldpack.planning.refresh import history
from foldpack.records.format import index
from foldpack.records.format.rows import COPY, REPEAT


def with_suspects_unread(rows: Rows, gone: Query, any_size: bool) -> Query:
    """Have each new file hashed that has the size of one which has gone, or `any_size`."""
    return query(
        """
        SELECT * REPLACE (unread OR coalesce(
            reject_kind IS NULL AND sha256 IS NULL
            AND ($any_size OR size IN (SELECT size FROM gone)), false
        ) AS unread) FROM rows
        """,
        rows=rows,
        gone=gone,
        any_size=any_size,
    )


def pairs(gone: Rows, new: Rows) -> Query:
    """Each new id with the one that it was `renamed_from`. Equal files pair off in order."""
    ranked = """
        SELECT origin, image_name, sha256,
            row_number() OVER (PARTITION BY origin, sha256 ORDER BY label, image_name) AS rank
        FROM rows
    """
    return query(
        """
        SELECT origin, new.image_name, gone.image_name AS renamed_from
        FROM new JOIN gone USING (origin, sha256, rank)
        """,
        new=query(ranked, rows=new),
        gone=query(ranked, rows=gone),
    )


def find(rows: Query, known: Query) -> Query:
    """The `pairs` of some hashed rows and the previous version's index."""
    gone = history.lacking(known, rows).where(
        "status <> $removed AND origin <> $copy", removed=index.REMOVED, copy=COPY
    )
    new = rows.where(
        "coalesce(old_status = $removed, true) AND reject_kind IS DISTINCT FROM $repeat",
        removed=index.REMOVED,
        repeat=REPEAT,
    )
    return pairs(gone, new)


def with_old_history(rows: Rows, found: Rows, known: Query, are_outdated: bool) -> Query:
    """Give the renamed rows the history of their earlier ids."""
    renamed = query(
        f"""
        SELECT {history.WITHOUT_HISTORY} FROM (SELECT rows.* REPLACE (
            found.renamed_from AS renamed_from,
            outdated OR $are_outdated AND found.renamed_from NOTNULL AS outdated
        ) FROM rows LEFT JOIN found USING (origin, image_name))
        """,
        rows=rows,
        found=found,
        are_outdated=are_outdated,
    )
    return history.with_history(renamed, known, "coalesce(renamed_from, rows.image_name)")


def noted_in(known: Query, found: Rows) -> Query:
    """The index, in which each earlier id of a file is removed, and has its present one."""
    return query(
        """
        SELECT known.* EXCLUDE (seq) REPLACE (
            if(known.image_name = renamed_from, $removed, status) AS status,
            coalesce(found.image_name, source_name) AS source_name
        ) FROM known LEFT JOIN found
            ON known.origin = found.origin
            AND renamed_from = coalesce(source_name, known.image_name)
        ORDER BY known.seq
        """,
        known=numbered(known),
        found=query("SELECT DISTINCT origin, image_name, renamed_from FROM rows", rows=found),
        removed=index.REMOVED,
    )

"""Bringing each row together with what an earlier index says of its id."""

import posixpath
import unicodedata

import pyarrow as pa

from foldpack.planning.queries import Query, Rows, all_of, patched, query
from foldpack.planning.row_schemas import HISTORY
from foldpack.records import names
from foldpack.records.format import index
from foldpack.records.wording import counted

_ODD = r"\\|(?:^|/)\.\.?(?:/|$)|//|/$|[^\x00-\x7f]"  # any other id is its own plain spelling
_OLD = [field.name for field in HISTORY]
WITHOUT_HISTORY = f"* EXCLUDE ({', '.join(_OLD)})"


def home_of(column: str) -> str:
    """`names.home` for a query."""
    return f"regexp_replace({column}, '^{names.VAL_ONLY}', '')"


def with_history(rows: Rows, known: Rows, id_: str = "rows.image_name") -> Query:
    """Add the index's columns, as old_label and so on."""
    old = (f'known."{name.removeprefix("old_")}" AS {name}' for name in _OLD)
    return query(
        f"""
        SELECT rows.*, {", ".join(old)}
        FROM rows LEFT JOIN known ON known.origin = rows.origin AND known.image_name = {id_}
        """,
        rows=rows,
        known=known,
    )


def with_changes(rows: Rows) -> Query:
    """Add how each row differs from its history. It's `fresh` if its image is new to us."""
    return query(
        """
        SELECT *,
            coalesce(old_status IN ($written, $augmented), false) AS had_record,
            NOT coalesce(sha256 = old_sha256, false) OR outdated AS fresh,
            had_record AND fresh AS edited,
            had_record AND label IS DISTINCT FROM old_label AS label_changed,
            label_changed OR had_record AND kept_hash IS DISTINCT FROM old_kept_hash AS relabelled
        FROM rows
        """,
        rows=rows,
        written=index.WRITTEN,
        augmented=index.AUGMENTED,
    )


def lacking(rows: Rows, among: Rows) -> Query:
    """The rows whose id another table doesn't have."""
    return query("FROM rows ANTI JOIN among USING (origin, image_name)", rows=rows, among=among)


def spelled_as_known(rows: Rows, known: Rows) -> tuple[Query, list[str]]:
    """Give an id its earlier spelling, as when a table was saved again on another system.

    So a refresh sees the same images. The second result is any warning.
    """
    if not (odd := _odd_ids(rows, known).values()):
        return all_of(rows), []
    paths = (unicodedata.normalize("NFC", name.replace("\\", "/")) for name in odd)
    plain = pa.table({"image_name": odd, "plain": list(map(posixpath.normpath, paths))})

    def unambiguous(ids: Query) -> Query:  # since two spellings in one table may be two files
        return query(
            """
            SELECT ids.*, coalesce(plain, image_name) AS path_key
            FROM ids LEFT JOIN plain USING (image_name)
            QUALIFY count(DISTINCT image_name) OVER (PARTITION BY origin, path_key) = 1
            """,
            ids=ids,
            plain=plain,
        )

    respelled = query(
        """
        SELECT seq, gone.image_name, new.image_name AS now
        FROM new JOIN gone USING (origin, path_key) ORDER BY seq
        """,
        new=unambiguous(lacking(rows, known)),
        gone=unambiguous(lacking(known, rows)),
    ).table()
    if not len(respelled):
        return all_of(rows), []
    warning = (
        f"the source spells {counted(len(respelled), 'id')} another way now, such as "
        f"{respelled['now'][0]} for {respelled['image_name'][0]}; records keep the earlier spelling"
    )
    return patched(rows, respelled, ["image_name"]), [warning]


def _odd_ids(rows: Rows, known: Rows) -> Query:
    """Those that only one of the tables has."""
    return query(
        """
        SELECT DISTINCT image_name
        FROM (SELECT origin, image_name, 1 AS side FROM rows
              UNION ALL SELECT origin, image_name, 2 FROM known)
        WHERE regexp_matches(image_name, $odd)
        GROUP BY origin, image_name HAVING min(side) = max(side)
        """,
        rows=rows,
        known=known,
        odd=_ODD,
    )

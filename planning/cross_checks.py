"""What only all the written rows together can tell."""

from collections.abc import Iterator

from foldpack.planning.queries import Query, query
from foldpack.records.format.index import UNSETTLED
from foldpack.records.format.leaks import find_leaks
from foldpack.records.format.manifest import Leak, Manifest
from foldpack.records.format.rows import COPY, SOURCE, TEST_IMAGES
from foldpack.records.wording import counted


def with_copies_compared(rows: Query) -> Query:
    """Mark as UNSETTLED each image whose balancing copy, decoded apart, met other bytes."""
    changed = query(
        """
        SELECT coalesce(source_name, image_name) AS id FROM rows WHERE origin IN ($source, $copy)
        GROUP BY id HAVING min(coalesce(sha256, '')) <> max(coalesce(sha256, '')) ORDER BY id
        """,
        rows=rows,
        source=SOURCE,
        copy=COPY,
    )
    if not (ids := [name for (name,) in changed.lines()]):
        return rows
    is_changed = "image_name IN $ids AND sha256 NOTNULL"
    return query(
        f"""
        SELECT * REPLACE (
            if({is_changed}, $unsettled, stamp) AS stamp,
            if({is_changed}, NULL, checksum) AS checksum,
            if({is_changed}, NULL, fingerprint) AS fingerprint
        ) FROM rows
        """,
        rows=rows,
        ids=ids,
        unsettled=UNSETTLED,
    )


def leaks(written: Query, duplicates: str) -> tuple[Leak, ...]:
    return find_leaks(lambda text: query(text, records=written).lines(), duplicates)


def warnings(written: Query, bad: Query, draft: Manifest) -> Iterator[str]:
    filled = {shard.split for shard in draft.shards}
    if empty := [split.name for split in draft.splits if split.name not in filled]:
        yield f"no record is left in {', '.join(empty)}"
    read = query("FROM written UNION ALL FROM bad", written=written, bad=bad)
    count, ids = read.where("stamp = $unsettled", unsettled=UNSETTLED).first_ids(order="position")
    if count:
        yield (
            f"{counted(count, 'image')} changed during the run: {ids}\n"
            "  run again, once nothing is writing to them"
        )
    if any(split.ordered for split in draft.splits):
        tests = written.where("origin = $tests", tests=TEST_IMAGES)
        labelled = written.where("origin NOT IN ($tests, $copy)", tests=TEST_IMAGES, copy=COPY)
        seen = query("FROM tests SEMI JOIN labelled USING (sha256)", tests=tests, labelled=labelled)
        count, ids = seen.first_ids(order="position")
        if count:
            yield (
                f"{count:,} of the {tests.count():,} test images are also labelled images, "
                f"byte for byte: {ids}"
            )

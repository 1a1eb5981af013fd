"""Rows that name the same image: one is kept if they agree, and none if they don't."""

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from foldpack.planning.queries import Query, patched, query
from foldpack.planning.sources.protocol import SourceFacts
from foldpack.planning.sources.rejects import CONFLICT
from foldpack.records.annotations import spelling
from foldpack.records.format.rows import REPEAT
from foldpack.records.wording import listed, quoted

Row = dict[str, Any]
Verdict = tuple[int, str | None, str | None, str | None]  # seq, label, reject_kind and reason


def reject_repeats(rows: Query, facts: SourceFacts, place: Callable[[int], str]) -> Query:
    """Among the usable rows that share an id or a file. `place` names a row."""
    # Two ids, such as `a` and `a.jpg`, may name one file. Records share theirs anyway.
    for key, among in (("origin, image_name", "true"), ("path", "source_offset IS NULL")):
        usable = rows.where(f"reject_kind IS NULL AND {among}")
        shared = query(
            f"""
            SELECT first_seq, seq, "row", image_name, label, "group", given_split, kept,
                "time"::VARCHAR AS "time"
            FROM usable JOIN (
                SELECT {key}, min(seq) AS first_seq FROM usable GROUP BY ALL HAVING count(*) > 1
            ) USING ({key})
            ORDER BY first_seq, seq
            """,
            usable=usable,
        )
        each = (row for batch in shared.batches() for row in batch.to_pylist())
        sets = (
            list(alike) for _, alike in itertools.groupby(each, operator.itemgetter("first_seq"))
        )
        verdicts = [verdict for alike in sets for verdict in _judge(alike, facts, place)]
        rows = patched(rows, verdicts, ["label", "reject_kind", "reason"])
    return rows


def _judge(alike: list[Row], facts: SourceFacts, place: Callable[[int], str]) -> Iterator[Verdict]:
    kind = facts.annotation
    roles = {"labels": "label", "groups": "group", "splits": "given_split", "times": "time"}
    cells = {role: [row[column] or "" for row in alike] for role, column in roles.items()}
    labels = cells.pop("labels") if kind.accumulates else []
    for at, feature in enumerate(facts.kept):  # 1 and 1.0 agree
        kept = [spelling.canonical(row["kept"][at] or "") for row in alike]
        cells[f"values of {feature.name}"] = kept
    if clash := next((role for role in cells if len(set(cells[role])) > 1), None):
        pairs = zip(cells[clash], alike, strict=True)
        said = (f"{quoted(cell)} in row {place(row['row'])}" for cell, row in pairs)
        reason = f"it has different {clash}: {listed(said, 5)}"
        if clash == "labels" and not kind.spatial:
            reason += "; to keep them all, give --label-kind multi"
        yield from ((row["seq"], row["label"], CONFLICT, reason) for row in alike)
        return
    # By name, so that the order of the rows can't decide which id is written.
    first = min(alike, key=operator.itemgetter("image_name"))
    if kind.accumulates:
        yield first["seq"], kind.merged(labels) or None, None, None
    reason = f"it {'is merged with' if kind.accumulates else 'repeats'} row {place(first['row'])}"
    yield from ((row["seq"], row["label"], REPEAT, reason) for row in alike if row is not first)

"""Tables about a source's rows: --relabel corrects labels, and --exclude leaves rows out."""

import dataclasses
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from foldpack.planning.queries import Query, patched, query
from foldpack.planning.sources import table_formats
from foldpack.planning.sources.cell_table import TableOptions
from foldpack.planning.sources.protocol import SourceFacts
from foldpack.records import storage
from foldpack.records.annotations.annotation import CodedText, LabelColumns
from foldpack.records.errors import InputError
from foldpack.records.format import spreadsheet
from foldpack.records.format.rows import EXCLUDED, REPEAT, SOURCE, TEXT
from foldpack.records.options import Limits, SourceOptions
from foldpack.records.wording import counted, listed, quoted

_DIGITS_KEPT = 1e-6  # a spreadsheet saves a number as it shows it
# The audit's findings about a label or a flaw. Validating without those would flatter a model.
DOUBTS = ("label_conflict", "suspect_label", "blank", "blurred", "dark", "tiny", "odd_shape")
_ESCAPED = r"^'([=+\-@])"
_ANSWERS = dict.fromkeys(("yes", "true", "1"), True) | dict.fromkeys(("no", "false", "0"), False)


def _load(path: str, limits: Limits) -> pd.DataFrame:
    """Not with the source's options: its encoding and its sheet are its own."""
    cells = table_formats.load(path, TableOptions(limits=limits), may_be_empty=True).cells
    return cells.rename(columns=_key)


def _key(name: str) -> str:
    return name.lower().replace(" ", "_")


def _own(rows: Query) -> Query:
    """The main source's rows, each image once."""
    return rows.where(f"origin = '{SOURCE}' AND reject_kind IS DISTINCT FROM '{REPEAT}'")


def _fixes(given: SourceOptions, limits: Limits) -> pd.DataFrame:
    """The corrections as text, by their row: `id`, `new`, and `old`, which may be blank."""
    path = given.relabel or ""
    cells = spreadsheet.unescaped(_load(path, limits))
    labels = [*map(_key, given.label_column[:1]), "label"]
    new, *old = [n for n in ("suggested_label", "new_label", *labels) if n in cells] or [""]
    old = ["old_label"] if "old_label" in cells else [name for name in old if name != new]
    ids = [n for n in ("image_name", _key(given.image_column or ""), *cells) if n in cells]
    if not new or ids[0] in (new, *old):
        raise InputError(
            f"--relabel needs the columns image_name and label, and {storage.shown(path)} has "
            f"{listed(cells.columns)}\n  it may have old_label too, as a score's mistakes do"
        )
    found = {"id": cells[ids[0]], "new": cells[new], "old": cells[old[0]] if old else ""}
    table = pd.DataFrame(found)[cells[new] != ""]
    for row in table.index[table["id"] == ""]:
        raise InputError(f"row {row} of {storage.shown(path)} has a label and no {ids[0]}")
    return table


def apply(
    rows: Query, facts: SourceFacts, given: SourceOptions, limits: Limits, known: Query
) -> tuple[Query, list[str]]:
    """Correct the rows. `known` is an index that notes renames. The second result is warnings."""
    kind, shown = facts.annotation, storage.name(given.relabel or "")
    if kind.spatial or not kind.labelled:
        raise InputError(
            f"--relabel corrects classes and numbers, and the kind of label is {kind.name}: drop it"
        )
    own, fixes = _own(rows), _fixes(given, limits)
    new, old = _parsed(fixes, facts.classes_among(own), facts, given, shown)
    found = _rows_named(fixes["id"].tolist(), own, known)
    labels: dict[int, str] = {}
    gone, stale = [], []
    for name, (seq, label), to, was in zip(fixes["id"], found, new, old, strict=True):
        if seq is None:
            gone.append(name)
        elif label is None or (was and not _is_same(label, was, kind.has_classes)):
            stale += [] if label == to else [f"{name} (now {label or 'blank'})"]
        elif not kind.has_classes and to.count(",") != label.count(","):
            raise InputError(f"{shown} gives {name} {to}: give as many numbers as in {label}")
        elif labels.setdefault(seq, to) != to:
            raise InputError(f"{shown} gives {name} two labels, {labels[seq]} and {to}: keep one")
    rows = patched(rows, list(labels.items()), ["label"])
    if given.class_names:
        classes = facts.classes_among(rows.where("reject_kind IS NULL"))
        if unnamed := sorted(classes - set(facts.declared_classes)):
            raise InputError(
                f"--class-names lacks {listed(map(quoted, unnamed), 5)}, even after --relabel\n"
                "  add what is missing, or correct those labels"
            )
    return rows, [
        f"{counted(len(ids), 'correction')} in {shown} can't apply, since {why}: {listed(ids, 5)}"
        for ids, why in ((gone, "the image is gone"), (stale, "the old label has changed"))
        if ids
    ]


def _parsed(
    fixes: pd.DataFrame, classes: set[str], facts: SourceFacts, given: SourceOptions, shown: str
) -> tuple[list[str], list[str]]:
    """The new and the old labels as cells. A class may be given by its name."""
    kind, texts = facts.annotation, [*fixes["new"], *fixes["old"]]
    if not texts:
        return [], []
    # Our own tables part a row's classes with | where their names have spaces.
    between = "|" if not kind.exclusive and any(" " in name for name in classes) else None
    options = SourceOptions(label_separator=between, decimal_mark=given.decimal_mark)
    codes, distinct = pd.factorize(np.array(texts, object))
    column = CodedText(codes, distinct.tolist())
    columns = LabelColumns(["label"], [column], column.where(bool), shown, shown, options)
    parsed = kind.parse(columns)
    for where, _, _ in columns.rejects:
        at = int(where.argmax())
        problem = f"row {fixes.index[at % len(fixes)]} of {shown} has {quoted(texts[at])}"
        raise InputError(f"{problem}, which is no label of the kind {kind.name}")
    cells = parsed.cells
    if parsed.remark and "-1" in classes:  # which -1 and 1 alone would turn into 0 and 1
        cells = cells.mapped(lambda cell: "-1" if cell == "0" else cell)
    if by_name := {name: label for label, name in facts.class_names.items() if name not in classes}:
        cells = cells.mapped(
            lambda c: c and kind.cell_of([by_name.get(n, n) for n in kind.classes_in(c)])
        )
    spelled = [cells.values[code] for code in cells.codes]
    return spelled[: len(fixes)], spelled[len(fixes) :]


def _rows_named(ids: Sequence[str], rows: Query, known: Query) -> list[tuple[Any, ...]]:
    """Each id's `seq` and label. It may be an earlier id, or have lost its leading zeros."""
    sql = """
        SELECT image_name AS id, seq, label, 0 AS rank FROM rows
        UNION ALL SELECT known.image_name, seq, rows.label, 1 FROM rows JOIN known
            ON rows.image_name = source_name AND known.origin = rows.origin
        UNION ALL SELECT ltrim(image_name, '0'), seq, label, 2 FROM rows
            WHERE regexp_full_match(image_name, '0+[1-9][0-9]*')
            QUALIFY count(*) OVER (PARTITION BY ltrim(image_name, '0')) = 1
    """
    names = query(sql, rows=rows, known=known)
    sql = """
        SELECT seq, label FROM wanted LEFT JOIN names USING (id)
        QUALIFY row_number() OVER (PARTITION BY place ORDER BY rank) = 1 ORDER BY place
    """
    wanted = pa.table({"id": pa.array(ids, pa.string()), "place": np.arange(len(ids))})
    return query(sql, wanted=wanted, names=names).lines()


def _is_same(one: str, other: str, are_classes: bool) -> bool:
    if are_classes:
        return one == other
    pairs = zip(*(np.ravel(json.loads(cell)) for cell in (one, other)), strict=False)
    return all(math.isclose(*pair, rel_tol=_DIGITS_KEPT) for pair in pairs)


def exclusions(path: str, limits: Limits) -> "pd.Series[str]":
    """The finding, or nothing, for each id to leave out."""
    cells, shown = _load(path, limits), storage.shown(path)
    if "image_name" not in cells:
        raise InputError(
            f"--exclude needs a column image_name, and {shown} has {listed(cells.columns)}\n"
            "  give the CSV file of foldpack audit, or a table like it"
        )
    if "exclude" in cells:
        cells = cells[(cells["image_name"] != "") | (cells["exclude"] != "")]
        answers = cells["exclude"].str.lower().map(_ANSWERS)
        for row, cell in cells.loc[answers.isna(), "exclude"].items():
            problem = f"row {row} of {shown} has {quoted(cell)} under exclude"
            raise InputError(f"{problem}: write yes or no")
        cells = cells[answers.astype(bool)]
        for row in cells.index[cells["image_name"] == ""]:
            problem = f"row {row} of {shown} is marked for leaving out, and has no image_name"
            raise InputError(f"{problem}\n  name the image, or write no under exclude")
    cells = cells.assign(finding=cells.get("finding", ""))[cells["image_name"] != ""]
    cells = cells.sort_values("finding", key=lambda found: found.isin(DOUBTS), kind="stable")
    return cells.drop_duplicates("image_name").set_index("image_name")["finding"]


def leave_out(
    rows: Query, facts: SourceFacts, path: str, limits: Limits
) -> tuple[Query, SourceFacts]:
    """Reject the rows that the table names, but for those that only leave training."""
    shown, given = storage.name(path), exclusions(path, limits).astype(TEXT)
    findings = {"id": given.index.astype(TEXT), "finding": given, "seq": range(len(given))}
    # Our CSV files put an apostrophe before an id that a spreadsheet would run as a formula.
    sql = r"""
        SELECT if(id IN (SELECT image_name FROM rows), id, regexp_replace(id, $escaped, '\1'))
            AS image_name, arg_min(finding, seq) AS finding, min(seq) AS seq
        FROM findings GROUP BY ALL
    """
    named = query(sql, findings=pa.table(findings), rows=rows, escaped=_ESCAPED)
    # Without its hash, or a refresh would take the image for bad.
    sql = f"""
        SELECT own.seq, image_name, '{EXCLUDED}' AS reject_kind, NULL::VARCHAR AS sha256,
            concat_ws(': ', 'left out by ' || $shown, nullif(finding, '')) AS reason,
            finding IN $doubts AND own.reject_kind IS NULL AS is_doubt
        FROM own JOIN named USING (image_name)
    """
    verdicts = query(sql, own=_own(rows), named=named, shown=shown, doubts=list(DOUBTS)).table()
    unknown = query("FROM named ANTI JOIN used USING (image_name)", named=named, used=verdicts)
    count, ids = unknown.first_ids(5 if len(verdicts) else 3)
    if count and not len(verdicts):
        raise InputError(
            f"--exclude names no row of this source: {shown} has {ids}\n"
            "  give the ids as the source spells them, or drop --exclude"
        )
    if count:
        facts = facts.warning(f"the source lacks {counted(count, 'id')} of {shown}: {ids}")
    doubted = query("SELECT seq, reason FROM verdicts WHERE is_doubt", verdicts=verdicts).lines()
    gone = query("FROM verdicts WHERE NOT is_doubt", verdicts=verdicts).table()
    rows = patched(rows, gone, ["reject_kind", "reason", "sha256"])
    return rows, dataclasses.replace(facts, untrained=dict(doubted))
